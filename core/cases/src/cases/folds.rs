//! Reductions, scans, softmax and norms, with maps on both sides.

use tensorweft_graph::ReduceOp::{Max, Mean, Min, Product, Sum};
use tensorweft_graph::{Array, DType, MapOp, NormKind, Result, Scalar, Value, dims};

use super::elementwise::{epilogue, maps};
use crate::Builder;

fn source(case: &mut Builder, dtype: DType, shape: &[usize], most_maps: usize) -> Result<Value> {
    case.operand(dtype, &case.dims(shape, 2)).and_then(|x| maps(case, x, most_maps))
}

pub fn reduce(case: &mut Builder) -> Result<Vec<Value>> {
    let dtype = if case.one_in(4) { case.pick(DType::ALL) } else { DType::F32 };
    let shape = if case.one_in(3) { case.shape(2..=2, 300) } else { case.shape(1..=4, 10) };
    let op = case.pick(match dtype {
        DType::Bool => &[Min, Max],
        _ if dtype.is_float() => &[Sum, Sum, Mean, Mean, Min, Max, Product],
        _ => &[Sum, Min, Max, Product],
    });
    let mut axes: Vec<usize> = (0..shape.len()).filter(|_| case.rng.bool()).collect();
    axes.resize(axes.len().max(1), shape.len() - 1);
    let len: usize = axes.iter().map(|&axis| shape[axis]).product();
    // A product of mapped values could overflow in one order and not in another.
    let x = source(case, dtype, &shape, if op == Product { 0 } else { 2 })?;
    if matches!(op, Min | Max) && len > 0 && case.one_in(4) {
        let (exact, last) = (source(case, dtype, &shape, 0)?, case.rng.bool());
        return Ok(vec![case.graph.arg_extreme(op, exact, axes[0], last)?, x]);
    }
    case.magnitude = if op == Sum { (len as f64).sqrt().max(1.0) } else { 1.0 };
    let folded = case.graph.reduce(op, x, &axes)?;
    if len == 0 { Ok(vec![folded]) } else { epilogue(case, folded) }
}

pub fn long_reduce(case: &mut Builder) -> Result<Vec<Value>> {
    let shapes = [[1, 100_003], [3, 40_001], [70_001, 2], [2_000, 33]];
    let (shape, dtype) = (shapes[case.number % 4], if case.number % 8 == 5 { DType::I64 } else { DType::F32 });
    let x = case.dense(dtype, &case.dims(&shape, 2));
    // With a mean of one half, a sum that is accumulated carelessly drifts.
    let x = case.graph.map(MapOp::Abs, &[x])?;
    [Sum, Max].into_iter().map(|op| case.graph.reduce(op, x, &[usize::from(shape[1] > shape[0])])).collect()
}

fn row_shape(case: &mut Builder) -> Vec<usize> {
    let most = case.pick(&[20, 20, 200, 2500]);
    [case.shape(0..=2, 5), vec![case.size(most)]].concat()
}

pub fn scan(case: &mut Builder) -> Result<Vec<Value>> {
    let (dtype, shape) =
        (case.pick(&[DType::F32, DType::F32, DType::F16, DType::I32, DType::I64, DType::U8]), row_shape(case));
    let (op, axis) = (case.pick(&[Sum, Sum, Max, Min, Product]), case.rng.usize(..shape.len()));
    case.magnitude = (shape[axis] as f64).sqrt().max(1.0);
    let x = source(case, dtype, &shape, 0)?;
    case.graph.scan(op, x, axis).and_then(|x| epilogue(case, x))
}

/// Zeros of `shape`, a third of them replaced with `fill`.
pub fn mask(case: &mut Builder, dtype: DType, shape: &[usize], fill: f64) -> Result<Array> {
    let draw = |_| Scalar::from(if case.one_in(3) { fill } else { 0.0 });
    Array::from_scalars(dtype, shape, (0..shape.iter().product()).map(draw))
}

pub fn softmax(case: &mut Builder) -> Result<Vec<Value>> {
    let (dtype, shape) = (case.float(), row_shape(case));
    let axis = if case.one_in(3) { case.rng.usize(..shape.len()) } else { shape.len() - 1 };
    let mut x = source(case, dtype, &shape, 2)?;
    if case.one_in(3) {
        let fill = case.pick(&[f64::NEG_INFINITY, -3e38, 6e4]);
        let mask = mask(case, dtype, &shape, fill)?;
        let (mask, zero) = (case.input(mask), case.graph.scalar(dtype, 0));
        let kept = case.graph.map(MapOp::Equal, &[mask, zero])?;
        x = case.graph.map(MapOp::Select, &[kept, x, mask])?;
        case.magnitude = 1e-3;
        return Ok(vec![case.graph.softmax(x, axis)?]);
    }
    // Scaled up to about one, so that the tolerance means as much for a long row as for a short one.
    let weights = case.graph.softmax(x, axis)?;
    case.graph.map_scalar(MapOp::Mul, weights, shape[axis] as f64).and_then(|x| epilogue(case, x))
}

pub fn norm(case: &mut Builder) -> Result<Vec<Value>> {
    let (dtype, mut shape) = (case.float(), row_shape(case));
    let (kind, last) = (case.pick(&[NormKind::Layer, NormKind::Rms]), shape.len() - 1);
    if case.one_in(5) {
        // Squares that overflow f16, about a mean that cancels most of their digits.
        shape[last] += 30;
        let noise = case.array(dtype, &shape);
        let values = noise.scalars().map(|x| Scalar::from(1000.0 + 100.0 * x.as_f64()));
        let x = case.input_as(&dims(&shape), Array::from_scalars(dtype, &shape, values)?);
        return Ok(vec![case.graph.norm(kind, x, last, 1e-5)?]);
    }
    let (x, first) = (source(case, dtype, &shape, 2)?, if case.one_in(4) { 0 } else { last });
    // Epsilon bounds how much a row of nearly equal values amplifies the errors of its source.
    case.graph.norm(kind, x, first, 0.1).and_then(|x| epilogue(case, x))
}
