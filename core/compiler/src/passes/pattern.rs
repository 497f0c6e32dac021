//! Small questions that passes ask of a graph.

use tensorweft_graph::{Array, Graph, MapOp, Op, Value};

/// The operands of `value`, if it is this map.
pub(super) fn map_of<const N: usize>(graph: &Graph, value: Value, op: MapOp) -> Option<[Value; N]> {
    let node = graph.node(value);
    node.inputs[..].try_into().ok().filter(|_| node.op == Op::Map(op))
}

/// The operands of a commutative map, in both orders.
pub(super) fn either_way(graph: &Graph, value: Value, op: MapOp) -> impl Iterator<Item = [Value; 2]> + use<> {
    map_of(graph, value, op).into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
}

/// The constant that `value` is a view of.
pub(super) fn constant_under(graph: &Graph, mut value: Value) -> Option<&Array> {
    while graph.node(value).op.is_view() {
        value = graph.node(value).inputs[0];
    }
    graph.as_constant(value)
}

/// The one number that every element of `value` has.
pub(super) fn splat(graph: &Graph, value: Value) -> Option<f64> {
    constant_under(graph, value).filter(|array| array.len() == 1).map(|array| array.get(0).as_f64())
}

pub(super) fn before_broadcast(graph: &Graph, value: Value) -> Value {
    match graph.node(value) {
        node if matches!(node.op, Op::Broadcast(_)) => node.inputs[0],
        _ => value,
    }
}

/// `value` as something times a number, if it is a product with a splat or a quotient by one.
pub(super) fn scaled(graph: &Graph, value: Value) -> Option<(Value, f64)> {
    either_way(graph, value, MapOp::Mul)
        .find_map(|[x, factor]| Some((x, splat(graph, factor)?)))
        .or_else(|| map_of(graph, value, MapOp::Div).and_then(|[x, divisor]| Some((x, 1.0 / splat(graph, divisor)?))))
}
