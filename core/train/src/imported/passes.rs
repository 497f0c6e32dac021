//! What becomes of a model's graph before it is part of a network.

use tensorweft_compiler::passes;
use tensorweft_graph::formula::{and, less, select};
use tensorweft_graph::{BandMask, Composite, DType, Graph, MapOp, Op, Result, Value};

/// With `logits`, the first output loses its last softmax or sigmoid.
pub fn prepare(graph: Graph, precision: DType, logits: bool) -> Result<Graph> {
    // Attention, norms and GELU have better gradients whole than in pieces.
    let mut graph = passes::raise(passes::simplify(graph)?)?;
    let first = graph.outputs[0];
    let last_op = &graph.node(graph.under(first)).op;
    if logits && matches!(last_op, Op::Composite(Composite::Softmax) | Op::Map(MapOp::Sigmoid)) {
        graph.outputs[0] = under_views(&mut graph, first, &|graph, squashed| Ok(graph.node(squashed).inputs[0]))?;
    }
    with_precision(&graph, precision)
}

fn with_precision(graph: &Graph, precision: DType) -> Result<Graph> {
    graph.rewrite(|new, value, moved| {
        let node = graph.node(value);
        let is_gemm =
            matches!(node.op, Op::Composite(Composite::MatMul | Composite::Conv { .. } | Composite::Attention { .. }));
        if !is_gemm || node.ty.dtype != DType::F32 || precision == DType::F32 {
            return Ok(None);
        }
        let mut operands = moved.all(&node.inputs);
        if let Some(bias) = operands.get_mut(3) {
            *bias = under_views(new, *bias, &|graph, bias| kept_finite(graph, bias, precision))?;
        }
        // A weight that a batch shares is cast once, and stays one matrix.
        let narrow = |x| under_views(new, x, &|graph, x| graph.cast(x, precision));
        let operands = operands.into_iter().map(narrow).collect::<Result<Vec<_>>>()?;
        new.push(node.op.clone(), &operands).and_then(|y| new.cast(y, DType::F32)).map(Some)
    })
}

/// A finite mask must stay so in a narrower type, or a query whose keys are all padding would get NaN.
fn kept_finite(graph: &mut Graph, bias: Value, precision: DType) -> Result<Value> {
    let lowest = if precision == DType::F16 { f64::from(BandMask::HIGHEST_FILL) } else { -2f64.powi(127) };
    graph.formula(select(and(less(bias, lowest), less(f64::NEG_INFINITY, bias)), lowest, bias))
}

/// The view `x`, of what `change` makes of the value under it.
fn under_views(graph: &mut Graph, x: Value, change: &dyn Fn(&mut Graph, Value) -> Result<Value>) -> Result<Value> {
    let node = graph.node(x).clone();
    if !node.op.is_view() {
        return change(graph, x);
    }
    under_views(graph, node.inputs[0], change).and_then(|operand| graph.push(node.op, &[operand]))
}

/// The position of the input that is the right operand of `value`, if that is a matmul.
pub fn matrix_of(graph: &Graph, value: Value) -> Option<usize> {
    let matmul = Some(graph.node(value)).filter(|node| node.op == Op::Composite(Composite::MatMul))?;
    let mut operand = graph.node(graph.under(matmul.inputs[1]));
    while let Op::Map(MapOp::Cast(_)) = operand.op {
        operand = graph.node(graph.under(operand.inputs[0]));
    }
    if let Op::Input(position) = operand.op { Some(position) } else { None }
}

/// The graph from the input at `position` to the `output` that is made from it alone.
pub fn function_of(graph: &Graph, position: usize, output: Value) -> Result<Graph> {
    let mut whole = graph.clone();
    whole.outputs = vec![output];
    let mut function = Graph::new();
    let input = function.input(graph.ty(graph.inputs()[position]).clone());
    function.outputs = function.inline(&whole, &vec![input; graph.inputs().len()])?;
    Ok(function)
}
