//! Integers that are affine in a score's row and column, and the element of each value that a score reads.

use tensorweft_graph::{Array, DType, Dim, Graph, MapOp, Op, Value};

/// `row · i + column · j + offset`, for the score of query `i` and key `j`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Affine {
    pub(super) row: i64,
    pub(super) column: i64,
    pub(super) offset: Dim,
}

/// The coordinate along each axis of a value, where it is known.
pub(super) type Position = Vec<Option<Affine>>;

/// Offsets are sizes of tensors and windows. Beyond this they might wrap in an i32.
const LARGEST: i64 = 1 << 30;

impl Affine {
    pub(super) fn fixed(offset: Dim) -> Self {
        Self { row: 0, column: 0, offset }
    }

    /// `self + factor · other`.
    pub(super) fn plus(&self, factor: i64, other: &Self) -> Option<Self> {
        let sum = Self {
            row: self.row.checked_add(other.row.checked_mul(factor)?)?,
            column: self.column.checked_add(other.column.checked_mul(factor)?)?,
            offset: &self.offset + &other.offset * factor,
        };
        [sum.row, sum.column, sum.offset.estimate()]
            .iter()
            .all(|term| (-LARGEST..LARGEST).contains(term))
            .then_some(sum)
    }
}

/// Of the scores themselves.
pub(super) fn of_scores(shape: &[Dim]) -> Position {
    let mut position = vec![None; shape.len() - 2];
    position.extend([(1, 0), (0, 1)].map(|(row, column)| Some(Affine { row, column, offset: Dim::ZERO })));
    position
}

/// The position in the operand of a view.
pub(super) fn under_view(graph: &Graph, view: Value, at: &Position) -> Position {
    let node = graph.node(view);
    let (outer, inner) = (&node.ty.shape, graph.shape(node.inputs[0]));
    let coordinate = |axis: usize| match &node.op {
        Op::Permute(order) => at[order.iter().position(|&from| from == axis)?].clone(),
        Op::Slice { axis: sliced, start, step, .. } if *sliced == axis => {
            Affine::fixed(start.clone()).plus(*step, at[axis].as_ref()?)
        }
        Op::Slice { .. } => at[axis].clone(),
        Op::Broadcast(_) if inner[axis] == outer[axis] => at[axis].clone(),
        _ if inner[axis] == 1 => Some(Affine::fixed(Dim::ZERO)),
        Op::Broadcast(_) => None,
        // A reshape keeps an axis that has the same size and the same stride.
        _ => {
            let stride = |shape: &[Dim], axis: usize| shape[axis + 1..].iter().product::<Dim>();
            let is_same = |&outer_axis: &usize| {
                outer[outer_axis] == inner[axis] && stride(outer, outer_axis) == stride(inner, axis)
            };
            at[(0..outer.len()).find(is_same)?].clone()
        }
    };
    (0..inner.len()).map(coordinate).collect()
}

/// An integer `value` as a function of the score's row and column. Each node that is visited uses up one of `steps`.
pub(super) fn affine(graph: &Graph, value: Value, at: &Position, steps: &mut usize) -> Option<Affine> {
    *steps = steps.checked_sub(1)?;
    let node = graph.node(value);
    if !matches!(node.ty.dtype, DType::I32 | DType::I64) {
        return None;
    }
    let mut operand = |number: usize| affine(graph, node.inputs[number], at, steps);
    match &node.op {
        Op::Iota(_) => at[0].clone(),
        Op::Size(size) => Some(Affine::fixed(size.clone())),
        Op::Constant(array) => progression(array, at),
        Op::Map(MapOp::Cast(_)) => operand(0),
        Op::Map(MapOp::Add) => operand(0)?.plus(1, &operand(1)?),
        Op::Map(MapOp::Sub) => operand(0)?.plus(-1, &operand(1)?),
        Op::Map(MapOp::Neg) => Affine::fixed(Dim::ZERO).plus(-1, &operand(0)?),
        view if view.is_view() => affine(graph, node.inputs[0], &under_view(graph, value, at), steps),
        _ => None,
    }
}

/// A constant that is one number, or counts in equal steps along its only long axis.
fn progression(array: &Array, at: &Position) -> Option<Affine> {
    let number = |index: usize| array.get(index).as_int() as i64;
    let start = Affine::fixed(Dim::ZERO).plus(1, &Affine::fixed((!array.is_empty()).then(|| number(0))?.into()))?;
    if array.len() == 1 {
        return Some(start);
    }
    let axis = array.shape().iter().position(|&size| size == array.len())?;
    let step = number(1).checked_sub(number(0))?;
    let is_even = (2..array.len()).all(|index| number(index).checked_sub(number(index - 1)) == Some(step));
    start.plus(step, at[axis].as_ref()?).filter(|_| is_even)
}
