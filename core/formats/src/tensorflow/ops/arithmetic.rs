//! Elementwise ops that ONNX lacks, or defines otherwise.

use std::f64::consts::PI;

use super::prelude::*;

pub fn unary<'a>(c: &Call<'a>, op: impl FnOnce(Value<'a>) -> Value<'a>) -> Result<Value<'a>> {
    c.only().map(op)
}

pub fn binary<'a>(c: &Call<'a>, op: impl FnOnce(Value<'a>, Value<'a>) -> Value<'a>) -> Result<Value<'a>> {
    c.operands().map(|[x, y]| op(x, y))
}

pub fn leaky_relu(x: Value, slope: f64) -> Value {
    x.node("LeakyRelu", &[]).float("alpha", slope).one()
}

pub fn gelu(x: Value, approximate: bool) -> Value {
    x.node("Gelu", &[]).text("approximate", if approximate { "tanh" } else { "none" }).one()
}

/// It has the sign of `x`.
pub fn remainder<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    x.node("Mod", &[y]).int("fmod", 1).one()
}

/// It has the sign of `y`.
pub fn floor_mod<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    if !x.dtype().is_float() {
        return x.with("Mod", y);
    }
    let rest = remainder(x, y);
    rest.unless((rest * y.map("Sign")).less(0.0), rest + y)
}

pub fn floor_div<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    if x.dtype().is_float() { (x / y).map("Floor") } else { (x - floor_mod(x, y)) / y }
}

pub fn truncate_div<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    let quotient = x / y;
    if x.dtype().is_float() { quotient.map("Floor").unless(quotient.less(0.0), quotient.map("Ceil")) } else { quotient }
}

/// ONNX shifts only unsigned integers. The count is held within the type's width.
pub fn shift<'a>(x: Value<'a>, by: Value<'a>, left: bool) -> Value<'a> {
    let by = by.max(0.0).min((x.dtype().size() * 8 - 1) as f64);
    if !x.dtype().is_signed() {
        return x.node("BitShift", &[by]).text("direction", if left { "LEFT" } else { "RIGHT" }).one();
    }
    let factor = x.builder.int(2).with("Pow", by.i64());
    if left { x.i64() * factor } else { floor_div(x.i64(), factor) }.cast(x.dtype())
}

/// The factor undoes the rounding of the sum, which would swamp a small `x`.
pub fn log_1p(x: Value) -> Value {
    let sum = x + 1.0;
    (sum.map("Log") * (x / (sum - 1.0))).unless(sum.equal(1.0).with("Or", x.equal(f64::INFINITY)), x)
}

/// Also of -0, whose reciprocal tells.
fn is_negative(x: Value) -> Value {
    x.less(0.0).with("Or", x.map("Reciprocal").less(0.0))
}

/// C's `atan2`, in which the signs of zeros choose the side.
pub fn angle<'a>(y: Value<'a>, x: Value<'a>) -> Value<'a> {
    let is_infinite = |x: Value<'a>| x.map("Abs").equal(f64::INFINITY);
    let ratio = (y / x).unless(is_infinite(x).with("And", is_infinite(y)), y.map("Sign") * x.map("Sign"));
    let near = ratio.unless(y.equal(0.0).with("And", x.equal(0.0)), y).map("Atan");
    let half_turn = y.number(PI).unless(is_negative(y), -PI);
    let is_upright = x.equal(0.0).with("And", y.map("Abs").greater(0.0));
    near.unless(is_negative(x), near + half_turn).unless(is_upright, half_turn * 0.5)
}

/// Zeroes the bits of a float's mantissa that `dtype` has no room for, in the casts where TensorFlow does.
pub fn truncated(x: Value, dtype: DType) -> Result<Value> {
    let (bits, spare) = match (x.dtype(), dtype) {
        (DType::F32, DType::BF16) => (DType::I32, 16),
        (DType::F32, DType::F16) => (DType::I32, 13),
        (DType::F64, DType::F32) => (DType::I64, 29),
        (DType::F64, DType::F16) => (DType::I64, 42),
        _ => return Ok(x),
    };
    let kept = reinterpret(x, bits)?.with("BitwiseAnd", -((1i64 << spare) as f64));
    Ok(reinterpret(kept, x.dtype())?.unless(x.map("IsNaN"), x))
}

pub fn bucket<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    Ok(reached(c.only()?, c.builder.vector(c.floats("boundaries")?)))
}

/// How many of the f32 `boundaries` each element has reached.
pub fn reached<'a>(x: Value<'a>, boundaries: Value<'a>) -> Value<'a> {
    x.cast(DType::F32).unsqueeze(&[-1]).less(boundaries).map("Not").cast(DType::I32).reduce("ReduceSum", &[-1], false)
}

/// Rounds to the levels of a range, which is first moved so that zero is one of them.
pub fn fake_quantise<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [x, low, high] = match c.inputs[..] {
        [x] => [x, x.number(c.float("min", -6.0)?), x.number(c.float("max", 6.0)?)],
        _ => c.operands()?,
    };
    let bits @ 2..=16 = c.int("num_bits", 8)? else { return Err(damaged("num_bits must be from 2 to 16")) };
    let (first, last) = (f64::from(c.flag("narrow_range")?), f64::from((1 << bits) - 1));
    let step = (high - low) / (last - first);
    let zero = ((-low / step + first).clip(first, last) + 0.5).map("Floor");
    let (bottom, top) = ((-zero + first) * step, (-zero + last) * step);
    let quantised = ((x.min(top).max(bottom) - bottom) * step.map("Reciprocal") + 0.5).map("Floor");
    Ok((quantised * step + bottom).unless(step.equal(0.0), 0.0))
}

/// The weights that TensorFlow 1's tools pack into bytes.
pub fn dequantise<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [quantised, low, high] = c.operands()?;
    let (step, first) = ((high - low) / 255.0, if quantised.dtype().is_signed() { -128.0 } else { 0.0 });
    let low = match c.text("mode", "MIN_COMBINED")? {
        _ if c.int("axis", -1)? != -1 => return unsupported("Dequantize along an axis"),
        "MIN_COMBINED" => low,
        "MIN_FIRST" => {
            (((low / step).map("Abs") + 0.5).map("Floor") * low.map("Sign") * step).unless(step.equal(0.0), low)
        }
        other => return unsupported(format!("mode {other:?} of Dequantize")),
    };
    Ok(((quantised.cast(DType::F32) - first) * step + low).cast(c.dtype("dtype", DType::F32)?))
}

pub fn reinterpret(x: Value, dtype: DType) -> Result<Value> {
    if x.dtype().size() != dtype.size() {
        return unsupported("Bitcast to another width");
    }
    Ok(x.node("BitCast", &[]).dtype("to", dtype).one())
}

pub fn cross<'a>(a: Value<'a>, b: Value<'a>) -> Value<'a> {
    let [next, last] = [[1, 2, 0], [2, 0, 1]].map(|order| a.builder.ints(&order));
    a.take(-1, next) * b.take(-1, last) - a.take(-1, last) * b.take(-1, next)
}
