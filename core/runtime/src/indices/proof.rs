//! Tells from how indices are made that they are in range, which saves their check a launch and a wait.

use tensorweft_graph::{Composite, DType, Dim, Graph, Guard, MapOp, Op, Value};

/// How many ops are followed back.
const DEPTH: usize = 8;

pub(super) fn fits(graph: &Graph, indices: Value, len: &Dim, from_end: bool) -> bool {
    let least = if from_end { -len } else { Dim::ZERO };
    let is_room = |room: Dim| room.is_non_negative() || graph.guards().contains(&Guard::NonNegative(room));
    let holds = |side, limit: Dim| {
        limits(graph, indices, side, DEPTH).iter().any(|bound| is_room((&limit - bound) * side as i64))
    };
    holds(Side::Upper, len - 1) && holds(Side::Lower, least)
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Lower = -1,
    Upper = 1,
}

/// Dims, each of which no element of `value` goes past on this side. There are several since not all dims compare.
fn limits(graph: &Graph, value: Value, side: Side, depth: usize) -> Vec<Dim> {
    let node = graph.node(origin(graph, value));
    if depth == 0 || !matches!(node.ty.dtype, DType::I32 | DType::I64) {
        return Vec::new();
    }
    let of = |operand: usize| limits(graph, node.inputs[operand], side, depth - 1);
    let positions = |len: &Dim| vec![if side == Side::Upper { len - 1 } else { Dim::ZERO }];
    match &node.op {
        Op::Constant(array) => {
            let farthest = array.scalars().map(|each| each.as_int() * side as i128).max();
            // Sums of these few cannot overflow.
            let small = farthest.and_then(|farthest| i32::try_from(farthest * side as i128).ok());
            small.map(|small| i64::from(small).into()).into_iter().collect()
        }
        Op::Size(dim) => vec![dim.clone()],
        Op::Iota(len) => positions(len),
        Op::Composite(Composite::TopK { .. }) => graph.shape(node.inputs[0]).last().map(positions).unwrap_or_default(),
        Op::Map(MapOp::Cast(_)) => of(0),
        Op::Map(MapOp::Min) if side == Side::Upper => [of(0), of(1)].concat(),
        Op::Map(MapOp::Max) if side == Side::Lower => [of(0), of(1)].concat(),
        Op::Map(MapOp::Min | MapOp::Max) => {
            let (first, second) = (of(0), of(1));
            let covers = |bound: &&Dim, others: &[Dim]| {
                others.iter().any(|other| ((*bound - other) * side as i64).is_non_negative())
            };
            let covering = first.iter().filter(|bound| covers(bound, &second));
            covering.chain(second.iter().filter(|bound| covers(bound, &first))).cloned().collect()
        }
        Op::Map(MapOp::Add) => of(0).first().zip(of(1).first()).map(|(a, b)| a + b).into_iter().collect(),
        _ => Vec::new(),
    }
}

/// What holds all elements of `value`. Exporters stack coordinates for a GatherND, which takes them apart again.
fn origin(graph: &Graph, mut value: Value) -> Value {
    while graph.node(value).op.is_view() {
        value = sliced_part(graph, value).unwrap_or(graph.node(value).inputs[0]);
    }
    value
}

/// The operand of a concatenation that `slice` takes back out.
fn sliced_part(graph: &Graph, slice: Value) -> Option<Value> {
    let Op::Slice { axis, start, step: 1, len } = &graph.node(slice).op else { return None };
    let joined = graph.node(graph.node(slice).inputs[0]);
    if joined.op != (Op::Concat { axis: *axis }) {
        return None;
    }
    let mut first = Dim::ZERO;
    joined.inputs.iter().copied().find(|&part| {
        let part_len = &graph.shape(part)[*axis];
        let is_taken = first == *start && part_len == len;
        first = &first + part_len;
        is_taken
    })
}
