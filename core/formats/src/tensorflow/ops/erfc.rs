//! The complementary error function, with the relative accuracy that `1 - erf(x)` loses for a large `x`.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::prelude::*;

/// From here on, a continued fraction takes over.
const TAIL_START: f64 = 1.5;
/// The result is zero from here on, even in f64.
const TAIL_END: f64 = 28.0;

pub fn erfc(x: Value) -> Value {
    let wide = x.cast(x.dtype().accumulator());
    let near = (-wide).map("Erf") + 1.0;
    near.unless(wide.greater(TAIL_START), tail(wide.clip(TAIL_START, TAIL_END))).cast(x.dtype())
}

/// `2x·exp(-x²)/√π` over `2x² + 1 - 1·2/(2x² + 5 - 3·4/(2x² + 9 - …))`.
fn tail(x: Value) -> Value {
    // Enough for the dtype at the start of the tail, where the fraction converges most slowly.
    let levels = if x.dtype() == DType::F64 { 40 } else { 9 };
    let square = x * x;
    let doubled = square * 2.0;
    let mut denominator = doubled + f64::from(4 * levels + 1);
    for level in (1..=levels).rev() {
        let numerator = x.number(f64::from((2 * level - 1) * 2 * level));
        denominator = doubled + f64::from(4 * level - 3) - numerator / denominator;
    }
    (-square).map("Exp") * (x * FRAC_2_SQRT_PI / denominator)
}

/// TensorFlow writes GELU as `(0.5·x)·erfc(-x·√½)`. That needs no tail, and is spared its cost.
pub fn product<'a>(a: Value<'a>, b: Value<'a>) -> Value<'a> {
    a * gelu_factor(a, b).unwrap_or(b)
}

fn gelu_factor<'a>(half: Value<'a>, erfc: Value<'a>) -> Option<Value<'a>> {
    let operand = |value: Value<'a>, op, position: usize| value.made_by(op)?.get(position).copied();
    let near = operand(erfc, "Where", 2)?;
    let scaled = operand(operand(operand(near, "Add", 0)?, "Erf", 0)?, "Neg", 0)?;
    let x = operand(operand(scaled, "Mul", 0)?, "Neg", 0)?;
    let is_erfc = operand(operand(erfc, "Where", 0)?, "Greater", 0)? == scaled;
    let is_gelu = operand(half, "Mul", 1)? == x && operand(half, "Mul", 0)?.as_number()? == 0.5;
    let scale = operand(scaled, "Mul", 1)?.as_number()?;
    (is_erfc && is_gelu && scale as f32 == FRAC_1_SQRT_2 as f32).then_some(near)
}
