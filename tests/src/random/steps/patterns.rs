//! What the compiler's passes look for. Parts of each may be shared, which can end the match.

use std::f64::consts::FRAC_1_SQRT_2;

use tensorweft_graph::formula::{
    add, cast, dequantised, div, erf, is_nan, mul, pow, quantised, select, sqrt, sub, tanh,
};
use tensorweft_graph::{Composite, DType, Op, ReduceOp, Result, Value};

use super::Draw;
use super::gemms::{columns, heads, images, quants, with_channels};

fn leak(draw: &mut Draw, part: Value) -> Value {
    if draw.one_in(6) {
        draw.share(part);
    }
    part
}

pub fn gelu(draw: &mut Draw, x: Value) -> Result<Value> {
    let x = draw.as_float(x)?;
    let cubic = add(x, mul(pow(x, 3.0), 0.044715));
    let curve = if draw.rng.bool() { erf(mul(x, FRAC_1_SQRT_2)) } else { tanh(mul(cubic, 0.797_884_560_8)) };
    let gate = draw.graph.formula(add(curve, 1.0)).map(|gate| leak(draw, gate))?;
    draw.graph.formula(mul(mul(x, 0.5), gate))
}

pub fn norm(draw: &mut Draw, x: Value) -> Result<Value> {
    let (mut x, axis) = draw.as_float(x).and_then(|x| draw.with_axis(x))?;
    let axes: Vec<usize> = (0..draw.graph.rank(x)).filter(|&other| other == axis || draw.one_in(4)).collect();
    if draw.rng.bool() {
        let mean = draw.graph.reduce(ReduceOp::Mean, x, &axes)?;
        x = draw.graph.formula(sub(x, mean)).map(|centred| leak(draw, centred))?;
    }
    let variance =
        draw.graph.formula(mul(x, x)).and_then(|squares| draw.graph.reduce(ReduceOp::Mean, squares, &axes))?;
    let deviation = sqrt(add(leak(draw, variance), 1.0 / 64.0));
    let normal = if draw.rng.bool() { div(x, deviation) } else { mul(div(1.0, deviation), x) };
    draw.graph.formula(normal)
}

pub fn attention(draw: &mut Draw, x: Value) -> Result<Value> {
    let [q, k, v] = heads(draw, x)?;
    let mut scores = draw.graph.transpose(k).and_then(|k| draw.graph.matmul(q, k))?;
    for _ in 0..draw.rng.usize(..4) {
        let next = match draw.rng.usize(..3) {
            0 => mul(scores, draw.pick(&[0.3, -2.0])),
            1 => add(scores, draw.partner(draw.graph.dtype(q), scores)?),
            _ => select(draw.partner(DType::Bool, scores)?, scores, draw.pick(&[f64::NEG_INFINITY, -3e38])),
        };
        scores = draw.graph.formula(next).map(|scores| leak(draw, scores))?;
    }
    let mut weights = draw.graph.push(Op::Composite(Composite::Softmax), &[scores])?;
    if draw.rng.bool() {
        weights = draw.graph.formula(select(is_nan(weights), 0.0, weights))?;
    }
    draw.graph.matmul(weights, v)
}

/// Three matmuls of the same rows.
pub fn siblings(draw: &mut Draw, x: Value) -> Result<Value> {
    let (x, k) = draw.as_number(x).and_then(|x| draw.with_rank(x, 2)).and_then(|x| with_channels(draw, x))?;
    let dtype = draw.graph.dtype(x);
    let n = columns(draw, x).min(k);
    let mut projections = Vec::new();
    for _ in 0..3 {
        let [weights, bias] = [&[k, n][..], &[n]].map(|shape| draw.array(dtype, shape));
        let [weights, bias] = [weights, bias].map(|array| draw.graph.constant(array));
        let matmul = draw.graph.matmul(x, weights)?;
        let y = if draw.rng.bool() { draw.graph.formula(add(matmul, bias))? } else { matmul };
        projections.push(leak(draw, y));
    }
    draw.graph.formula(add(mul(projections[0], projections[1]), projections[2]))
}

/// As a quantised model has it: dequantised weights, and perhaps bytes on both sides.
pub fn dequantised_gemm(draw: &mut Draw, x: Value) -> Result<Value> {
    let (x, channels, window) = draw.graph.cast(x, DType::F32).and_then(|x| images(draw, x))?;
    let (n, is_conv, on_bytes) = (columns(draw, x).min(70), draw.rng.bool(), draw.rng.bool());
    let stored = if is_conv { [&[n], &window.size[..], &[channels]].concat() } else { vec![channels, n] };
    let mut each = vec![1; stored.len()];
    if draw.rng.bool() {
        each[usize::from(!is_conv)] = n;
    }
    let (byte, zero) = draw.pick(&[(DType::U8, 120.0), (DType::I8, 0.0)]);
    let weights = quants(draw, byte, &stored, 256, 1.0)?;
    let scales = quants(draw, DType::F32, &each, 100, 1e-4)?;
    let weights = draw.graph.formula(dequantised(cast(weights, DType::F32), scales, zero))?;
    let through_bytes = |x| dequantised(cast(cast(quantised(x, 0.03, zero), byte), DType::F32), 0.03, zero);
    let x = if on_bytes { draw.graph.formula(through_bytes(x))? } else { x };
    let y = match is_conv {
        true => draw.graph.push(Op::Composite(Composite::Conv { window, groups: 1 }), &[x, weights])?,
        false => draw.graph.matmul(x, weights)?,
    };
    if on_bytes { draw.graph.formula(through_bytes(y)) } else { Ok(y) }
}
