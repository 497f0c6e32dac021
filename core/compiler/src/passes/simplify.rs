//! Local clean-ups, which also bring exporters' many spellings to the one that later passes look for.

use tensorweft_graph::{Composite, Dim, Graph, MapOp, Op, Result, Value};

use super::fold_constants::{allowance, fold, fold_copy, uniform};
use super::pattern::{before_broadcast, constant_under, splat};
use crate::View;

pub fn simplify(graph: Graph) -> Result<Graph> {
    let left = &mut allowance(&graph);
    let simplified = graph.rewrite(|new, value, moved| {
        let node = graph.node(value);
        add(new, &node.op, &moved.all(&node.inputs), left).map(Some)
    })?;
    simplified.rewrite(|_, _, _| Ok(None))
}

fn add(graph: &mut Graph, op: &Op, operands: &[Value], left: &mut u64) -> Result<Value> {
    let value = graph.push(op.clone(), operands)?;
    match op {
        Op::Constant(_) => uniform(graph, value),
        _ if op.is_view() => view(graph, value),
        _ if op.is_mark() => Ok(operands[0]),
        Op::Map(op) => map(graph, *op, value, left),
        // A mask without padding gives such a bias.
        Op::Composite(Composite::Attention { .. })
            if operands.get(3).is_some_and(|&bias| splat(graph, bias) == Some(0.0)) =>
        {
            add(graph, op, &operands[..3], left)
        }
        _ => fold(graph, value, left),
    }
}

/// Shortens the chain of views that ends in `value`.
fn view(graph: &mut Graph, value: Value) -> Result<Value> {
    let (node, shape) = (graph.node(value), graph.shape(value).to_vec());
    let operand = graph.node(node.inputs[0]);
    if let Some(array) = constant_under(graph, value).filter(|array| array.len() == 1) {
        let scalar = graph.constant(array.reshaped(&[])?);
        return graph.broadcast(scalar, &shape);
    }
    if let Some((origin, order)) = as_permutation(graph, value) {
        return graph.permute(origin, &order);
    }
    match (&node.op, &operand.op) {
        (Op::Reshape(_), Op::Reshape(_)) => graph.reshape(operand.inputs[0], &shape).and_then(|x| fold_copy(graph, x)),
        (Op::Reshape(_), _) => fold_copy(graph, value),
        (Op::Slice { axis, start, step: 1, len }, Op::Concat { axis: joined }) if axis == joined => {
            let mut offset = Dim::ZERO;
            let is_the_part = |part: &&Value| {
                let part_len = &graph.shape(**part)[*axis];
                let next = &offset + part_len;
                std::mem::replace(&mut offset, next) == *start && part_len == len
            };
            // A long stack would make this quadratic.
            Ok(*operand.inputs.iter().take(4).find(is_the_part).unwrap_or(&value))
        }
        (Op::Broadcast(_), Op::Broadcast(_)) => graph.broadcast(operand.inputs[0], &shape),
        _ => Ok(value),
    }
}

/// The earliest value of which `value` is, through reshapes and permutations, just a permutation.
fn as_permutation(graph: &Graph, value: Value) -> Option<(Value, Vec<usize>)> {
    const LONGEST_CHAIN: usize = 6;
    let rearranges = |value: &Value| matches!(graph.node(*value).op, Op::Reshape(_) | Op::Permute(_));
    let earlier = |value: &Value| Some(graph.node(*value).inputs[0]).filter(rearranges);
    let chain: Vec<Value> =
        std::iter::successors(Some(value).filter(rearranges), earlier).take(LONGEST_CHAIN).collect();
    (0..chain.len()).rev().find_map(|first| {
        let origin = graph.node(chain[first]).inputs[0];
        let whole = View::dense(graph.shape(origin));
        let seen = chain[..=first].iter().rev().try_fold(whole.clone(), |view, &link| match &graph.node(link).op {
            Op::Permute(order) => Some(view.permute(order)),
            _ => view.reshape(graph.shape(link)),
        })?;
        let mut unused: Vec<usize> = (0..whole.shape.len()).collect();
        let order = seen.shape.iter().zip(&seen.strides).map(|(size, stride)| {
            let same = |&axis: &usize| whole.shape[axis] == *size && whole.strides[axis] == *stride;
            Some(unused.remove(unused.iter().position(same)?))
        });
        let order: Vec<usize> = order.collect::<Option<_>>()?;
        unused.is_empty().then_some((origin, order))
    })
}

fn map(graph: &mut Graph, op: MapOp, value: Value, left: &mut u64) -> Result<Value> {
    let (operands, shape) = (graph.node(value).inputs.clone(), graph.shape(value).to_vec());
    match (op, &operands[..]) {
        (MapOp::Cast(dtype), &[x]) if graph.dtype(x) == dtype => return Ok(x),
        (MapOp::Mul | MapOp::Div | MapOp::Pow, &[x, y]) | (MapOp::Mul, &[y, x]) if splat(graph, y) == Some(1.0) => {
            return Ok(x);
        }
        (MapOp::Pow, &[x, y]) if splat(graph, y) == Some(2.0) => {
            return add(graph, &Op::Map(MapOp::Mul), &[x, x], left);
        }
        (MapOp::Pow, &[x, y]) if splat(graph, y) == Some(3.0) => {
            let square = add(graph, &Op::Map(MapOp::Mul), &[x, x], left)?;
            return add(graph, &Op::Map(MapOp::Mul), &[square, x], left);
        }
        _ => {}
    }

    // Along an axis where every operand repeats, compute once and repeat the result.
    let sources: Vec<Value> = operands.iter().map(|&x| before_broadcast(graph, x)).collect();
    let repeats = |axis: usize| sources.iter().all(|&x| graph.shape(x)[axis] == 1);
    let small: Vec<Dim> =
        (0..shape.len()).map(|axis| if repeats(axis) { Dim::ONE } else { shape[axis].clone() }).collect();
    if small == shape {
        return fold(graph, value, left);
    }
    let operands = sources.iter().map(|&x| graph.broadcast(x, &small)).collect::<Result<Vec<_>>>()?;
    let once = graph.push(Op::Map(op), &operands)?;
    let once = fold(graph, once, left)?;
    add(graph, &Op::Broadcast(shape), &[once], left)
}
