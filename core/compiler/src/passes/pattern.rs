//! Small questions that passes ask of a graph.

use tensorweft_graph::{Array, Composite, Graph, MapOp, Node, Op, Result, Value};

use crate::View;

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
pub(super) fn constant_under(graph: &Graph, value: Value) -> Option<&Array> {
    graph.as_constant(graph.under(value))
}

/// The views that lead to `value`, from the first.
pub(super) fn view_chain(graph: &Graph, mut value: Value) -> impl Iterator<Item = Value> + use<> {
    let mut chain = Vec::new();
    while graph.node(value).op.is_view() {
        chain.push(value);
        value = graph.node(value).inputs[0];
    }
    chain.into_iter().rev()
}

/// How `value` sees what is under it, if strides can say.
pub(super) fn view_of(graph: &Graph, value: Value) -> Option<View> {
    view_from(graph, graph.under(value), value)
}

/// The same for a dense copy of `origin`, which is among the views that lead to `value` or is under them.
pub(super) fn view_from(graph: &Graph, origin: Value, value: Value) -> Option<View> {
    view_chain(graph, value).filter(|&link| link > origin).try_fold(View::dense(graph.shape(origin)), |view, link| {
        match &graph.node(link).op {
            Op::Permute(order) => Some(view.permute(order)),
            Op::Broadcast(shape) => Some(view.broadcast(shape)),
            Op::Slice { axis, start, step, len } => Some(view.slice(*axis, start, *step, len)),
            _ => view.reshape(graph.shape(link)),
        }
    })
}

/// `view`, with `other` in place of what is under it.
pub(super) fn same_view_of(graph: &mut Graph, view: Value, other: Value) -> Result<Value> {
    view_chain(graph, view).try_fold(other, |operand, link| graph.push(graph.node(link).op.clone(), &[operand]))
}

/// The operands that a quantised GEMM's kernel takes in when it is loaded.
pub(super) fn packed_operands(node: &Node) -> &[Value] {
    match node.op {
        Op::Composite(Composite::Quantised { .. }) => &node.inputs[1..],
        Op::Composite(Composite::Integer { .. }) => &node.inputs[1..3],
        _ => &[],
    }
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

/// Whether `value` is a view of a constant that a back end can pack before it knows any size.
pub(super) fn is_weight(graph: &Graph, value: Value) -> bool {
    constant_under(graph, value).is_some() && view_of(graph, value).is_some_and(|view| view.offset.known().is_some())
}
