//! Complex numbers, as pairs of real values.

use super::arithmetic::{angle, truncated};
use super::movement::stack;
use super::prelude::*;

pub fn parts<'a>(c: &Call<'a>) -> Result<[Value<'a>; 2]> {
    c.leading::<1>()?.0[0].parts().ok_or_else(|| Error::invalid("its operand must be complex"))
}

/// ONNX keeps the parts along a last axis.
pub fn stacked<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    Ok(stack(c.builder, &parts(c)?, -1))
}

pub fn unstacked(x: Value) -> Value {
    x.at(-1, 0).complex(x.at(-1, 1))
}

/// Parts whose squares would overflow or underflow are scaled, by a power of two, which loses nothing.
pub fn magnitude<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [x, y] = parts(c)?;
    let larger = x.map("Abs").max(y.map("Abs"));
    let scale = x.number(1.0).unless(larger.greater(2f64.powi(60)), 2f64.powi(-70));
    let scale = scale.unless(larger.less(2f64.powi(-50)), 2f64.powi(100));
    let [x, y] = [x, y].map(|part| part * scale);
    Ok((x * x + y * y).map("Sqrt") / scale)
}

/// The divisor is never squared, as that may overflow.
fn quotient<'a>([a, b]: [Value<'a>; 2], [c, d]: [Value<'a>; 2]) -> (Value<'a>, Value<'a>) {
    let larger = c.map("Abs").max(d.map("Abs"));
    let [small_c, small_d] = [c, d].map(|part| part / larger);
    let divisor = c * small_c + d * small_d;
    ((a * small_c + b * small_d) / divisor, (b * small_c - a * small_d) / divisor)
}

pub fn phase<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    parts(c).map(|[x, y]| angle(y, x))
}

pub fn cast<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let x = c.only()?;
    let truncates = c.flag("Truncate")?;
    let convert = |x: Value<'a>, dtype| Ok(if truncates { truncated(x, dtype)? } else { x }.cast(dtype));
    match (x.parts(), c.is_complex("DstT")) {
        (Some(_), true) => Ok(x),
        (None, true) => Ok(convert(x, DType::F32)?.complex(c.builder.scalar(DType::F32, 0.0).expand(x.shape()))),
        (parts, false) => convert(parts.map_or(x, |[real, _]| real), c.dtype("DstT", None)?),
    }
}

/// `None` unless `op` is arithmetic, and its operands are complex.
pub fn arithmetic<'a>(op: &str, inputs: &[Value<'a>]) -> Option<Value<'a>> {
    let parts: Vec<[Value; 2]> = inputs.iter().map(|x| x.parts()).collect::<Option<_>>()?;
    let (real, imaginary) = match (op, &parts[..]) {
        ("Add" | "AddV2", &[[a, b], [c, d]]) => (a + c, b + d),
        ("Sub", &[[a, b], [c, d]]) => (a - c, b - d),
        ("Mul", &[[a, b], [c, d]]) => (a * c - b * d, a * d + b * c),
        ("RealDiv", &[dividend, divisor]) => quotient(dividend, divisor),
        ("Exp", &[[a, b]]) => (a.map("Exp") * b.map("Cos"), a.map("Exp") * b.map("Sin")),
        ("Neg", &[[a, b]]) => (-a, -b),
        _ => return None,
    };
    Some(real.complex(imaginary))
}
