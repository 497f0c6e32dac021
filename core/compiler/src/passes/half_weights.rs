//! Keeps the f16 and bf16 weights of matmuls at 16 bits on a device that computes in f32.

use tensorweft_graph::{Composite, DType, Dim, Graph, MapOp, Op, Result, TensorType, Value, WeightFormat};

use super::pattern::{before_broadcast, is_weight, map_of, same_view_of};
use crate::{Backend, Placement};

/// Takes the f32 matmuls whose weights are cast from halves. Expects a graph whose constants have not been folded.
pub fn keep_half_weights(graph: Graph, device: &dyn Backend) -> Result<Graph> {
    let matmul = Op::Composite(Composite::MatMul);
    let halves_under = |graph: &Graph, weights: Value| {
        let [halves] = map_of(graph, graph.under(weights), MapOp::Cast(DType::F32))?;
        let ty = TensorType::new(graph.dtype(halves), Vec::new());
        (is_weight(graph, halves) && device.placement(&matmul, &[], &ty) == Placement::Widened).then_some(halves)
    };
    if !graph.nodes().any(|(_, node)| node.op == matmul && halves_under(&graph, node.inputs[1]).is_some()) {
        return Ok(graph);
    }
    graph.rewrite(|new, value, moved| {
        let node = graph.node(value);
        if node.op != matmul {
            return Ok(None);
        }
        let x = moved.get(node.inputs[0]);
        let weights = moved.get(node.inputs[1]);
        let Some(halves) = halves_under(new, weights) else { return Ok(None) };
        let weights = same_view_of(new, weights, halves)?;
        with_half_weights(new, x, weights)?.map(|result| new.reshape(result, &node.ty.shape)).transpose()
    })
}

/// The f32 matmul, as a matrix, if `weights` is one constant matrix of halves. That then keeps its size in memory.
pub(super) fn with_half_weights(graph: &mut Graph, x: Value, weights: Value) -> Result<Option<Value>> {
    let (weights, last) = (before_broadcast(graph, weights), graph.rank(x) - 1);
    let format = match graph.dtype(weights) {
        DType::F16 => WeightFormat::F16,
        DType::BF16 => WeightFormat::BF16,
        _ => return Ok(None),
    };
    let shape = graph.ty(weights).known_shape().filter(|_| is_weight(graph, weights));
    let Some(&[ref batch @ .., k @ (2..), n @ (2..)]) = shape.as_deref() else { return Ok(None) };
    if batch.iter().any(|&size| size != 1) {
        return Ok(None);
    }
    let rows = graph
        .cast(x, DType::F32)
        .and_then(|x| graph.reshape(x, &[graph.shape(x)[..last].iter().product(), k.into()]))?;
    let [zeros, ones] = [0, 1].map(|number| graph.full(DType::F32, number, &[Dim::ONE, n.into()]));
    let operands = [rows, graph.reshape(weights, &[k.into(), n.into()])?, zeros?, ones?];
    graph.push(Op::Composite(Composite::MatMul.quantised(format)), &operands).map(Some)
}
