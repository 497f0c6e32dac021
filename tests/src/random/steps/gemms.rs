//! Steps with GEMMs and windows.

use tensorweft_graph::{
    Array, Composite, DType, Dim, MapOp, Op, PoolOp, Result, Scalar, Value, WeightFormat, Window, dims,
};

use super::Draw;

/// The reference makes a copy for each tap of a window.
const MOST_TAPPED: usize = 20_000;

/// The size of an axis that takes the place of the last of `x`.
pub fn columns(draw: &mut Draw, x: Value) -> usize {
    let k = draw.graph.shape(x).last().map_or(1, |dim| draw.len(dim).max(1));
    draw.extent((draw.count(x) / k).max(k))
}

pub fn matmul(draw: &mut Draw, x: Value) -> Result<Value> {
    let x = draw.as_number(x).and_then(|x| draw.with_rank(x, 2))?;
    let (mut shape, last) = (draw.shape_of(x), draw.graph.rank(x) - 1);
    let other = if draw.one_in(5) && draw.count(x) * draw.len(&shape[last - 1]) < 100_000 {
        draw.shaped(draw.graph.dtype(x), &shape).and_then(|twin| draw.graph.transpose(twin))?
    } else {
        let (columns, may_vary, first) = (columns(draw, x), draw.one_in(4), draw.pick(&[0, last - 1, last - 1]));
        (shape[last - 1], shape[last]) = (shape[last].clone(), draw.dim(columns, may_vary));
        draw.shaped(draw.graph.dtype(x), &shape[first..])?
    };
    if draw.one_in(5) {
        let [a, b] = [other, x].map(|each| draw.graph.transpose(each));
        return draw.graph.matmul(a?, b?);
    }
    draw.graph.matmul(x, other)
}

/// `x` with a last axis that is known and not empty, and the size of that.
pub fn with_channels(draw: &mut Draw, x: Value) -> Result<(Value, usize)> {
    let shape = draw.shape_of(x);
    match shape.iter().rposition(|dim| dim.known().is_some_and(|size| size > 0)) {
        Some(axis) => Ok((draw.graph.move_axis(x, axis, shape.len() - 1)?, draw.len(&shape[axis]))),
        None => Ok((draw.graph.unsqueeze(x, shape.len())?, 1)),
    }
}

/// `x` as images, their channels, and a window that fits them.
pub fn images(draw: &mut Draw, x: Value) -> Result<(Value, usize, Window)> {
    let rank = draw.pick(&[3, 4, 4]);
    let (x, channels) = draw.with_rank(x, rank).and_then(|x| with_channels(draw, x))?;
    let shape = draw.shape_of(x);
    let (mut window, mut room) = (Window::new(&vec![1; shape.len() - 2]), (MOST_TAPPED / draw.count(x)).clamp(1, 12));
    for (axis, dim) in shape[1..shape.len() - 1].iter().enumerate() {
        window.size[axis] = draw.pick(&[1, 2, 3, 3, 5]).min(room);
        room /= window.size[axis];
        (window.strides[axis], window.dilations[axis]) = (draw.pick(&[1, 1, 1, 2, 3]), draw.pick(&[1, 1, 1, 2]));
        let span = (window.size[axis] - 1) * window.dilations[axis] + 1;
        let before = draw.rng.usize(..span);
        window.pads[axis] = (before, draw.rng.usize(..span).max(span.saturating_sub(before + draw.len(dim))));
    }
    Ok((x, channels, window))
}

/// Perhaps with the maps of a batch norm after it, or the gradient of its filter instead.
pub fn conv(draw: &mut Draw, x: Value) -> Result<Value> {
    let (x, channels, window) = draw.as_number(x).and_then(|x| images(draw, x))?;
    let groups = Some(draw.pick(&[1, 1, 1, 2, 3, channels])).filter(|groups| channels % groups == 0).unwrap_or(1);
    let filters = if groups > 1 { groups * draw.pick(&[1, 1, 2]) } else { columns(draw, x).min(70) };
    let dtype = draw.graph.dtype(x);
    let w = draw.fresh(dtype, &dims(&[&[filters], &window.size[..], &[channels / groups]].concat()))?;
    let mut y = draw.graph.push(Op::Composite(Composite::Conv { window: window.clone(), groups }), &[x, w])?;
    if dtype.is_float() && draw.one_in(8) {
        return draw.graph.push(Op::Composite(Composite::FilterGradient { window, groups, split_k: 1 }), &[x, y]);
    }
    for _ in 0..draw.pick(&[0, 0, 1, 2, 3]) {
        let (op, by) = (draw.pick(&[MapOp::Add, MapOp::Sub, MapOp::Mul]), draw.array(dtype, &[filters]));
        let by = draw.graph.constant(by);
        y = draw.graph.map(op, &[y, by])?;
    }
    Ok(y)
}

pub fn pool(draw: &mut Draw, x: Value) -> Result<Value> {
    let (x, _, window) = draw.as_number(x).and_then(|x| images(draw, x))?;
    let op = draw.pick(&[PoolOp::Max, PoolOp::Sum]);
    let y = draw.graph.push(Op::Composite(Composite::Pool { op, window: window.clone() }), &[x])?;
    if !draw.graph.dtype(x).is_float() || !draw.one_in(5) {
        return Ok(y);
    }
    let gradient = draw.fresh(draw.graph.dtype(x), &draw.shape_of(y))?;
    draw.graph.push(Op::Composite(Composite::PoolGradient { op, window }), &[x, gradient])
}

/// `x` as queries, with keys and values, which pairs of heads may share.
pub fn heads(draw: &mut Draw, x: Value) -> Result<[Value; 3]> {
    let q = draw.as_float(x).and_then(|x| draw.with_rank(x, 2))?;
    let (mut shape, rows, dtype) = (draw.shape_of(q), draw.graph.rank(q) - 2, draw.graph.dtype(q));
    if draw.count(q) > 500 || draw.rng.bool() {
        let (keys, may_vary) = (draw.extent(draw.count(q) / 8), draw.rng.bool());
        shape[rows] = draw.dim(keys, may_vary);
    }
    let pairs = shape[..rows].last().and_then(|heads| heads.div_exact(&2.into())).filter(|_| draw.rng.bool());
    let mut other = || {
        let Some(pairs) = &pairs else { return draw.shaped(dtype, &shape) };
        let split = |each: usize| [&shape[..rows - 1], &[pairs.clone(), each.into()], &shape[rows..]].concat();
        let repeated = draw.fresh(dtype, &split(1)).and_then(|x| draw.graph.broadcast(x, &split(2)))?;
        draw.graph.reshape(repeated, &shape)
    };
    Ok([q, other()?, other()?])
}

pub fn attention(draw: &mut Draw, x: Value) -> Result<Value> {
    let qkv @ [q, k, _] = heads(draw, x)?;
    let (dtype, scores) = (draw.graph.dtype(q), draw.graph.transpose(k).and_then(|k| draw.graph.matmul(q, k))?);
    let bias = match draw.rng.usize(..3) {
        0 => None,
        1 => Some(draw.partner(dtype, scores)?),
        _ => {
            let (keep, fill) = (draw.partner(DType::Bool, scores)?, draw.pick(&[f64::NEG_INFINITY, -3e38]));
            let [zero, fill] = [0.0, fill].map(|number| draw.graph.scalar(dtype, number));
            Some(draw.graph.map(MapOp::Select, &[keep, zero, fill])?)
        }
    };
    let (scale, zero_nan) = (draw.pick(&[1.0, 0.3]), draw.rng.bool());
    draw.graph.attention(qkv, bias, scale, zero_nan)
}

/// A constant of whole numbers below `end`, times `unit`.
pub fn quants(draw: &mut Draw, dtype: DType, shape: &[usize], end: i64, unit: f64) -> Result<Value> {
    let quant = |_| match draw.rng.i64(0..end) {
        quant if dtype.is_float() => Scalar::from(quant as f64 * unit),
        quant => quant.into(),
    };
    let array = Array::from_scalars(dtype, shape, (0..shape.iter().product()).map(quant))?;
    Ok(draw.graph.constant(array))
}

/// A GEMM with quantised weights, of floats or of bytes.
pub fn quantised(draw: &mut Draw, x: Value) -> Result<Value> {
    let (gemm, x, mut stored, [k, n]) = if draw.one_in(3) {
        let (x, channels, window) = images(draw, x)?;
        let n = columns(draw, x).clamp(1, 70);
        let stored = [&[n], &window.size[..], &[channels]].concat();
        let k = channels * window.taps().len();
        (Composite::Conv { window, groups: 1 }, x, stored, [k, n])
    } else {
        let (x, k) = with_channels(draw, x)?;
        let (n, rows): (_, Dim) = (columns(draw, x).max(1), draw.graph.shape(x).iter().rev().skip(1).product());
        (Composite::MatMul, draw.graph.reshape(x, &[rows, k.into()])?, vec![k, n], [k, n])
    };
    let (x, byte) = (draw.graph.cast(x, DType::F32)?, draw.pick(&[DType::U8, DType::I8]));
    if draw.one_in(3) {
        let x_dtype = draw.pick(&[DType::U8, DType::I8]);
        let x = draw.graph.map_scalar(MapOp::Mul, x, 100).and_then(|x| draw.graph.cast(x, x_dtype))?;
        let [zeros, zero] = [&[1, n][..], &[]].map(|shape| quants(draw, DType::F32, shape, 100, 1.0));
        let operands = [x, quants(draw, byte, &stored, 256, 1.0)?, zeros?, zero?];
        return draw.graph.push(Op::Composite(Composite::Integer { gemm: gemm.into() }), &operands);
    }
    let packs = |bits: &usize| gemm == Composite::MatMul && k % (8 / bits) == 0;
    let bits = Some(draw.pick(&[2, 4, 4, 8])).filter(packs).unwrap_or(8);
    let block = if gemm == Composite::MatMul { draw.pick(&[16, 32, usize::MAX]) } else { usize::MAX };
    stored[0] /= 8 / bits;
    let weights = quants(draw, if bits == 8 { byte } else { DType::U8 }, &stored, 256, 1.0)?;
    let shape = [k.div_ceil(block), n];
    let zeros = quants(draw, DType::F32, &shape, 1 << (bits - 1), 1.0)?;
    let scales = quants(draw, DType::F32, &shape, 100, 0.01 / f64::from(1 << bits))?;
    let format = WeightFormat::integers(bits, block).expect("each width has a format");
    draw.graph.push(Op::Composite(gemm.quantised(format)), &[x, weights, zeros, scales])
}
