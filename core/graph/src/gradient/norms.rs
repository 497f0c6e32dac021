//! Recognises what is under the root of a norm, a distance or a standard deviation.
//!
//! At a zero vector the root's slope is infinite and that of the squares is zero. PyTorch takes the subgradient 0 there.

use crate::{Composite, Graph, MapOp, Op, PoolOp, ReduceOp, Value};

/// No exporter's spelling of a variance has more steps, views aside.
const MAX_DEPTH: usize = 10;

/// Whether `value` adds up squares, or other powers of magnitudes, with any scale.
pub(super) fn is_sum_of_powers(graph: &Graph, value: Value) -> bool {
    is_sum_within(graph, value, MAX_DEPTH)
}

fn is_sum_within(graph: &Graph, value: Value, depth: usize) -> bool {
    let node = graph.node(graph.under(value));
    let is_sum = |part: Value| depth > 0 && is_sum_within(graph, part, depth - 1);
    match (&node.op, &node.inputs[..]) {
        (Op::Map(MapOp::Mul) | Op::Composite(Composite::MatMul), &[a, b]) if graph.under(a) == graph.under(b) => true,
        (Op::Map(MapOp::Pow), &[_, exponent]) => is_above_one(graph, exponent),
        (Op::Map(MapOp::Add), &[a, b]) => is_sum(a) && is_sum(b),
        (Op::Map(MapOp::Mul), &[a, b]) => is_sum(a) || is_sum(b),
        (Op::Map(MapOp::Div | MapOp::Cast(_) | MapOp::Abs), &[terms, ..])
        | (Op::Reduce { op: ReduceOp::Sum | ReduceOp::Mean, .. }, &[terms])
        | (Op::Composite(Composite::Pool { op: PoolOp::Sum, .. }), &[terms]) => is_sum(terms),
        _ => false,
    }
}

fn is_above_one(graph: &Graph, exponent: Value) -> bool {
    let node = graph.node(graph.under(exponent));
    match &node.op {
        Op::Constant(array) => array.scalars().all(|power| power.as_f64() > 1.0),
        Op::Map(MapOp::Cast(_)) => is_above_one(graph, node.inputs[0]),
        _ => false,
    }
}
