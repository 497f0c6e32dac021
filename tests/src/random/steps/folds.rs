//! Steps along an axis.

use tensorweft_graph::ReduceOp::{self, Max, Mean, Min, Product, Sum};
use tensorweft_graph::{DType, MapOp, NormKind, Op, Result, Value};

use super::Draw;

fn op_for(draw: &mut Draw, x: Value) -> ReduceOp {
    if draw.graph.dtype(x) == DType::Bool { draw.pick(&[Min, Max]) } else { draw.pick(&[Sum, Sum, Product, Min, Max]) }
}

/// Half of them are joined with `x` again.
pub fn reduce(draw: &mut Draw, x: Value) -> Result<Value> {
    let (x, axis) = draw.with_axis(x)?;
    let op = if draw.graph.dtype(x).is_float() && draw.one_in(4) { Mean } else { op_for(draw, x) };
    if matches!(op, Min | Max) && draw.len(&draw.graph.shape(x)[axis]) > 0 && draw.one_in(4) {
        let last = draw.rng.bool();
        return draw.graph.arg_extreme(op, x, axis, last);
    }
    let axes: Vec<usize> = (0..draw.graph.rank(x)).filter(|&other| other == axis || draw.one_in(4)).collect();
    let folded = draw.graph.reduce(op, x, &axes)?;
    if draw.graph.dtype(x) == DType::Bool || draw.rng.bool() {
        return Ok(folded);
    }
    draw.share(folded);
    let join = draw.pick(&[MapOp::Sub, MapOp::Mul]);
    draw.graph.map(join, &[x, folded])
}

pub fn scan(draw: &mut Draw, x: Value) -> Result<Value> {
    let ((x, axis), op) = (draw.with_axis(x)?, op_for(draw, x));
    draw.graph.scan(op, x, axis)
}

/// A softmax or a norm.
pub fn rows(draw: &mut Draw, x: Value) -> Result<Value> {
    let (x, axis) = draw.as_float(x).and_then(|x| draw.with_axis(x))?;
    let (kind, epsilon) = (draw.pick(&[NormKind::Layer, NormKind::Rms]), draw.pick(&[1e-5, 0.1]));
    if draw.rng.bool() { draw.graph.softmax(x, axis) } else { draw.graph.norm(kind, x, axis, epsilon) }
}

/// The positions of the first few, or those elements themselves.
pub fn top_k(draw: &mut Draw, x: Value) -> Result<Value> {
    let (x, axis) = draw.with_axis(x)?;
    let (dim, descending) = (draw.shape_of(x).remove(axis), draw.rng.bool());
    let len = draw.len(&dim);
    if len * draw.count(x) > 100_000 {
        return Ok(x);
    }
    let count = if draw.one_in(3) { dim } else { draw.rng.usize(len.min(1)..=len).into() };
    let positions = draw.graph.top_k_along(x, axis, count, descending)?;
    if draw.one_in(3) { Ok(positions) } else { draw.graph.push(Op::Gather { axis }, &[x, positions]) }
}
