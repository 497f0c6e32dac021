//! Families for what only the CPU has kernels of its own for, at sizes that threads share.

use tensorweft_graph::formula::{less, mul, select};
use tensorweft_graph::{Array, Composite, DType, MapOp, NormKind, Op, ReduceOp, Result, Scalar, Value, dims};

use super::blocks::exact_block_tiles;
use super::chains::chains;
use super::elementwise::{OPS, edges, epilogue, partner};
use crate::{Builder, Family};

pub const CPU_FAMILIES: &[Family] = &[
    Family { name: "chains", count: 300, build: chains },
    Family { name: "integer_maps", count: 48, build: integer_maps },
    Family { name: "single_passes", count: 16, build: single_passes },
    Family { name: "bitcasts", count: 13, build: bitcasts },
    Family { name: "plain_gathers", count: 32, build: plain_gathers },
    Family { name: "joining_scatters", count: 30, build: joining_scatters },
    Family { name: "pixel_layouts", count: 40, build: pixel_layouts },
    Family { name: "short_rows", count: 24, build: short_rows },
    Family { name: "pooling_folds", count: 18, build: pooling_folds },
    Family { name: "leaky_maps", count: 18, build: leaky_maps },
    Family { name: "long_sorts", count: 10, build: long_sorts },
    Family { name: "block_products", count: 24, build: exact_block_tiles },
];

/// An input of a dtype's awkward values.
fn awkward(case: &mut Builder, dtype: DType, shape: &[usize]) -> Result<Value> {
    let edges: Vec<Scalar> = edges(dtype).scalars().collect();
    let array = Array::from_scalars(dtype, shape, (0..shape.iter().product()).map(|_| case.pick(&edges)))?;
    Ok(case.input(array))
}

/// Any ops on one integer dtype and on bools.
fn integer_maps(case: &mut Builder) -> Result<Vec<Value>> {
    use DType::*;
    let dtype = [U8, I8, U32, I32, Bool, U64, I64, I16][case.number % 8];
    let shape = if case.number < 8 { [3, 9000] } else { [case.rng.usize(1..40), case.rng.usize(1..200)] };
    let mut x = awkward(case, dtype, &shape)?;
    let ops: Vec<MapOp> = OPS.iter().copied().filter(|op| op.result(dtype).is_some()).collect();
    let mut outputs = Vec::new();
    for _ in 0..case.rng.usize(1..6) {
        let op = case.pick(&ops);
        let other = if case.rng.bool() { awkward(case, dtype, &shape)? } else { partner(case, dtype, x)? };
        let y = case.graph.map(op, &[x, other][..op.arity()])?;
        x = match case.rng.usize(..3) {
            0 => case.graph.cast(y, Bool).and_then(|take| case.graph.map(MapOp::Select, &[take, x, other]))?,
            _ => case.graph.cast(y, dtype)?,
        };
        outputs.extend(Some(y).filter(|_| case.one_in(4)));
    }
    Ok([outputs, vec![x]].concat())
}

/// One op on long operands, of which the second may be a number or a column.
fn single_passes(case: &mut Builder) -> Result<Vec<Value>> {
    let dtype = [DType::F32, DType::F64, DType::I64, DType::F16][case.number % 4];
    let shape = [3, case.rng.usize(2000..9000)];
    let x = case.dense(dtype, &dims(&shape));
    let (op, other) = match case.number / 4 % 4 {
        0 => (MapOp::Abs, x),
        1 => (MapOp::Sub, case.dense(dtype, &dims(&shape))),
        2 => (MapOp::Max, case.graph.scalar(dtype, 0)),
        _ => (MapOp::Sub, case.dense(dtype, &dims(&[shape[0], 1]))),
    };
    Ok(vec![case.graph.map(op, &[other, x][..op.arity()])?])
}

fn bitcasts(case: &mut Builder) -> Result<Vec<Value>> {
    let from = DType::ALL[case.number % DType::ALL.len()];
    let edges: Vec<Scalar> = edges(from).scalars().filter(|edge| !edge.as_f64().is_nan()).collect();
    let x = case.input(Array::from_scalars(from, &[edges.len()], edges)?);
    let mut outputs = vec![x];
    for &to in DType::ALL[1..].iter().filter(|to| to.size() == from.size()) {
        let bits = case.graph.map(MapOp::Bitcast { from, to }, &[x])?;
        outputs.push(case.graph.cast(bits, DType::F64)?);
    }
    case.magnitude = 0.0;
    Ok(outputs)
}

/// Of rows, of the columns of a padded line, of any columns, and of elements.
fn plain_gathers(case: &mut Builder) -> Result<Vec<Value>> {
    let dtype = [DType::U8, DType::F16, DType::F32, DType::I64][case.number % 4];
    let kind = case.number / 4 % 4;
    let shape = [case.rng.usize(20..60), case.pick(&[5, 70, 300, 1100])];
    let data = case.operand(dtype, &dims(&shape))?;
    let axis = usize::from(kind == 1 || kind == 2 || (kind == 3 && case.rng.bool()));
    let len = shape[axis] as i64;
    let margin = i64::from(case.number >= 16);
    let picks = if kind == 3 { shape.to_vec() } else { vec![shape[axis] + 3] };
    let draw = |at: usize| match kind {
        1 => (at as i64 - 2).abs().min(len - 1 + margin),
        _ => case.rng.i64(-(len + 1) * margin..len + margin),
    };
    let indices = Array::from_vec((0..picks.iter().product()).map(draw).collect(), &picks)?;
    let indices = case.input(indices);
    Ok(vec![match kind {
        3 => case.graph.push(Op::Gather { axis }, &[data, indices])?,
        _ => case.graph.take(data, indices, axis)?,
    }])
}

/// Along a line, by rows, and by elements.
fn joining_scatters(case: &mut Builder) -> Result<Vec<Value>> {
    use DType::*;
    let dtype = [F32, F64, I32, I64, U16, I8, U8, I16, U32, U64][case.number % 10];
    let join = Some(case.pick(&[ReduceOp::Sum, ReduceOp::Product, ReduceOp::Min, ReduceOp::Max]));
    let kind = case.number % 3;
    let [outer, inner] = if kind == 0 { [300, 1] } else { [3, 150] };
    let part = dims(&[outer, 40, inner]);
    let indices = case.dense(DType::I64, &dims(&[outer, 40, if kind == 1 { 1 } else { inner }]));
    let indices = case.graph.broadcast(indices, &part)?;
    let operands = [case.dense(dtype, &dims(&[outer, 8, inner])), indices, case.dense(dtype, &part)];
    Ok(vec![case.graph.push(Op::Composite(Composite::Scatter { join }), &operands)?])
}

/// Between planes and pixels of a few channels, and of many.
fn pixel_layouts(case: &mut Builder) -> Result<Vec<Value>> {
    let dtype = [DType::F32, DType::F16, DType::U8, DType::I8, DType::I32][case.number % 5];
    let mut shape = [2, [2, 3, 4, 37][case.number % 4], case.rng.usize(20..900)];
    shape[1..].rotate_left(case.number / 20 % 2);
    let x = awkward(case, dtype, &shape)?;
    let x = case.graph.permute(x, &[0, 2, 1])?;
    Ok(vec![x, case.graph.scan(ReduceOp::Max, x, 1)?])
}

fn short_rows(case: &mut Builder) -> Result<Vec<Value>> {
    let shape = [case.rng.usize(1..200), case.rng.usize(1..120)];
    let x = case.operand(DType::F32, &case.dims(&shape, 1))?;
    let y = match case.number % 3 {
        0 => case.graph.softmax(x, 1).and_then(|y| case.graph.map_scalar(MapOp::Mul, y, shape[1] as f64))?,
        1 => case.graph.map_scalar(MapOp::Add, x, 300).and_then(|x| case.graph.norm(NormKind::Layer, x, 1, 0.1))?,
        _ => case.graph.norm(NormKind::Rms, x, 1, 0.1)?,
    };
    epilogue(case, y)
}

/// A global pool of many channels, or of many pixels, after a map.
fn pooling_folds(case: &mut Builder) -> Result<Vec<Value>> {
    let dtype = [DType::F32, DType::F32, DType::I32][case.number % 3];
    let shape = match case.number % 2 {
        0 => [2, case.rng.usize(2..50), case.rng.usize(130..1400)],
        _ => [5, case.rng.usize(100..1500), case.rng.usize(2..34)],
    };
    let x = case.dense(dtype, &dims(&shape));
    let x = case.graph.map(MapOp::Abs, &[x])?;
    let op = case.pick(&[ReduceOp::Sum, ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min]);
    Ok(vec![case.graph.reduce(op, x, &[1])?])
}

/// In both spellings, with a slope that is a number, given, or computed.
fn leaky_maps(case: &mut Builder) -> Result<Vec<Value>> {
    let shape = [case.rng.usize(1..20), case.rng.usize(1..200)];
    let x = awkward(case, DType::F32, &shape)?;
    let x = if case.rng.bool() { x } else { case.graph.map(MapOp::Neg, &[x])? };
    let slope = match case.number % 3 {
        0 => case.graph.scalar(DType::F32, 0.25),
        1 => partner(case, DType::F32, x)?,
        _ => partner(case, DType::F32, x).and_then(|slope| case.graph.map(MapOp::Neg, &[slope]))?,
    };
    let y = case.graph.formula(match case.number % 2 {
        0 => select(less(x, 0.0), mul(x, slope), x),
        _ => select(less(0.0, x), x, mul(slope, x)),
    })?;
    Ok(vec![if case.rng.bool() { y } else { case.graph.map_scalar(MapOp::Add, y, 1)? }])
}

/// Values of any size, with repeats and awkward ones among them. All are wanted, or a tenth.
fn long_sorts(case: &mut Builder) -> Result<Vec<Value>> {
    let dtype = [DType::F32, DType::F64, DType::I64, DType::U8, DType::F16][case.number % 5];
    let shape = [1 + case.number % 2, case.rng.usize(33_000..36_000)];
    let edges: Vec<Scalar> = edges(dtype).scalars().collect();
    let draw = |_| match case.rng.usize(..50) {
        0 => case.pick(&edges),
        1 => case.rng.i64(..).into(),
        _ => ((case.rng.f64() - 0.5) * 3e4).into(),
    };
    let values = Array::from_scalars(dtype, &shape, (0..shape[0] * shape[1]).map(draw))?;
    let x = case.input(values);
    let count = if case.number % 3 == 2 { shape[1] / 10 } else { shape[1] };
    Ok(vec![case.graph.top_k_along(x, 1, count.into(), case.rng.bool())?])
}
