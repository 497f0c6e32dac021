//! Scatters, TopK and sorts.

use tensorweft_graph::{Array, Composite, DType, Op, ReduceOp, Result, Scalar, Value};

use crate::Builder;

/// Its indices repeat, and some are out of range.
pub fn scatter(case: &mut Builder) -> Result<Vec<Value>> {
    let dtype = case.pick(&[DType::F32, DType::F32, DType::I32, DType::I64]);
    let join = case.pick(&[None, None, Some(ReduceOp::Sum), Some(ReduceOp::Max), Some(ReduceOp::Min)]);
    let [outer, len, count, inner] = [3, 12, 20, 9].map(|most| case.size(most));
    let (whole, part) = (case.dims(&[outer, len, inner], 1), case.dims(&[outer, count, inner], 1));
    let operands = [case.operand(dtype, &whole)?, case.operand(DType::I64, &part)?, case.operand(dtype, &part)?];
    Ok(vec![case.graph.push(Op::Composite(Composite::Scatter { join }), &operands)?])
}

pub fn rank(case: &mut Builder) -> Result<Vec<Value>> {
    let (dtype, shape) = (case.pick(&[DType::F32, DType::F16, DType::I32, DType::I64]), [case.size(4), case.size(60)]);
    let (x, count) = (case.operand(dtype, &case.dims(&shape, 1))?, case.rng.usize(..=shape[1]).into());
    Ok(vec![case.graph.push(Op::Composite(Composite::TopK { count, descending: case.rng.bool() }), &[x])?])
}

/// Rows of one run and of several merges, whose values repeat and include each dtype's extremes, both zeros and NaN.
pub fn top_k(case: &mut Builder) -> Result<Vec<Value>> {
    let (dtype, [rows, len, count]) = [
        (DType::F32, [2, 1000, 5]),
        (DType::F32, [1, 35_000, 50]),
        (DType::F16, [2, 4500, 4500]),
        (DType::I64, [2, 2100, 300]),
        (DType::U8, [300, 7, 2]),
        (DType::U64, [3, 1025, 1]),
        (DType::I8, [1, 2049, 2049]),
        (DType::Bool, [5, 33, 20]),
    ][case.number % 8];
    let mut edges = vec![Scalar::lowest(dtype), Scalar::highest(dtype), 0.into()];
    if dtype.is_float() {
        edges.extend([-0.0, f64::NAN, -f64::NAN].map(Scalar::Float));
    }
    let drawn = case.array(dtype, &[rows, len]);
    let rarity = len / count.min(len / 4).max(1) * 2;
    let values: Vec<Scalar> =
        drawn.scalars().map(|value| if case.one_in(rarity) { case.pick(&edges) } else { value }).collect();
    let shape = case.dims(&[rows, len], 2);
    let x = case.input_as(&shape, Array::from_scalars(dtype, &[rows, len], values)?);
    let count = if count == len { shape[1].clone() } else { count.into() };
    let positions = case.graph.top_k_along(x, 1, count.clone(), true)?;
    let least = case.graph.top_k_along(x, 1, count, false)?;
    Ok(vec![positions, case.graph.push(Op::Gather { axis: 1 }, &[x, least])?])
}

/// Rows of less than a vector, of one tile and of several, most of them with neither NaN nor a negative zero.
pub fn sort(case: &mut Builder) -> Result<Vec<Value>> {
    let dtype = case.pick(&[DType::F32, DType::F32, DType::F32, DType::F16, DType::I32]);
    let (rows, len) = (case.size(4), case.size([15, 100, 1000, 14_000][case.number % 4]));
    let mut edges = vec![Scalar::lowest(dtype), Scalar::highest(dtype), 0.into()];
    if dtype.is_float() && case.one_in(4) {
        edges.extend([-0.0, f64::NAN].map(Scalar::Float));
    }
    let drawn = case.array(dtype, &[rows, len]);
    let values: Vec<Scalar> =
        drawn.scalars().map(|value| if case.one_in(20) { case.pick(&edges) } else { value }).collect();
    let shape = case.dims(&[rows, len], 2);
    let x = case.input_as(&shape, Array::from_scalars(dtype, &[rows, len], values)?);
    Ok(vec![case.graph.sort_along(x, 1, case.rng.bool())?])
}
