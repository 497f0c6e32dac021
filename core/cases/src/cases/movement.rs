//! Ops that only move elements, on every dtype.

use tensorweft_graph::{Array, DType, Dim, MapOp, Op, Result, Scalar, Value};

use super::elementwise::maps;
use crate::Builder;

fn any_dtype(case: &mut Builder) -> DType {
    if case.rng.bool() { case.pick(DType::ALL) } else { DType::F32 }
}

/// One random view of `x`.
pub fn view(case: &mut Builder, x: Value) -> Result<Value> {
    let mut shape = case.graph.shape(x).to_vec();
    let axis = case.rng.usize(..shape.len().max(1));
    match (case.rng.usize(..5), shape.get(axis).map(Dim::as_usize)) {
        (0, _) if axis + 1 < shape.len() => {
            shape[axis] = shape.remove(axis) * &shape[axis];
            case.graph.reshape(x, &shape)
        }
        (1, Some(Some(size))) => {
            let factor = [2, 3, 5].into_iter().find(|factor| size % factor == 0).unwrap_or(1);
            shape.splice(axis..=axis, [(size / factor).into(), factor.into()]);
            case.graph.reshape(x, &shape)
        }
        (2, Some(Some(size @ 2..))) => {
            let (step, len) = (case.pick(&[1, 2, -1, -2]), case.rng.usize(1..=size / 2));
            case.graph.slice(x, axis, if step < 0 { size - 1 } else { 1 }.into(), step, len.into())
        }
        (3, _) if shape.len() < 4 => {
            let wider = case.graph.unsqueeze(x, axis)?;
            shape.insert(axis, case.rng.usize(1..4).into());
            case.graph.broadcast(wider, &shape)
        }
        _ => {
            let mut order: Vec<usize> = (0..shape.len()).collect();
            case.rng.shuffle(&mut order);
            case.graph.permute(x, &order)
        }
    }
}

pub fn views(case: &mut Builder) -> Result<Vec<Value>> {
    let (dtype, shape) = (any_dtype(case), case.shape(1..=4, 8));
    let input = case.dense(dtype, &case.dims(&shape, 1));
    let mut x = input;
    for _ in 0..case.rng.usize(1..6) {
        x = view(case, x).and_then(|x| maps(case, x, 1))?;
    }
    let (positions, size) = (case.graph.iota_along(x, 0)?, case.graph.push(Op::Size(case.graph.ty(x).count()), &[])?);
    let counted = case.graph.map(MapOp::Add, &[positions, size])?;
    // An output may repeat, be an input or be a constant.
    Ok(if case.one_in(4) { vec![x, input, x, counted, case.graph.scalar(dtype, 1)] } else { vec![x] })
}

pub fn concat(case: &mut Builder) -> Result<Vec<Value>> {
    let (dtype, mut shape) = (any_dtype(case), case.shape(1..=3, 9));
    let (axis, count) = (case.rng.usize(..shape.len()), if case.one_in(10) { 12 } else { case.rng.usize(1..4) });
    let mut parts = Vec::new();
    for _ in 0..count {
        shape[axis] = case.size(7);
        parts.push(case.operand(dtype, &case.dims(&shape, 1)).and_then(|x| maps(case, x, 1))?);
    }
    let mut x = case.graph.concat(&parts, axis)?;
    if case.one_in(3) {
        let (fill, axis) = (case.graph.scalar(dtype, 1), case.rng.usize(..shape.len()));
        x = case.graph.pad(x, axis, case.rng.usize(..3).into(), case.rng.usize(..3).into(), fill)?;
    }
    Ok(vec![maps(case, x, 1)?])
}

pub fn gather(case: &mut Builder) -> Result<Vec<Value>> {
    let (dtype, shape) = (any_dtype(case), case.shape(1..=3, 20));
    let (axis, elementwise) = (case.rng.usize(..shape.len()), case.one_in(3));
    let data = case.weights(dtype, &case.dims(&shape, 0))?;
    let mut picks = if elementwise { shape.clone() } else { case.shape(0..=2, 6) };
    if elementwise {
        picks[axis] = case.size(9);
    }
    let (len, index_dtype) = (shape[axis] as i64, case.pick(&[DType::I32, DType::I64]));
    let draw = |_| Scalar::from(if case.one_in(30) { (1 << 32) + 1 } else { case.rng.i64(-len - 1..=len) });
    let indices = Array::from_scalars(index_dtype, &picks, (0..picks.iter().product()).map(draw))?;
    let indices = case.input_as(&case.dims(&picks, if elementwise { 0 } else { 2 }), indices);
    let x = if elementwise {
        case.graph.push(Op::Gather { axis }, &[data, indices])
    } else {
        case.graph.take(data, indices, axis)
    };
    Ok(vec![x.and_then(|x| maps(case, x, 2))?])
}
