//! Elementwise ops.

use tensorweft_graph::{DType, Error, Misuse, Result, Scalar};

use super::floating;
use super::parameters::Branch;
use crate::tensor::operators::Side;
use crate::tensor::promotion::{compared, float_for, is_integral, promoted, result_dtype};
use crate::tensor::{Operand, Tensor, ty};

declare! {
    Method "";
    /// The negative.
    neg as negative(x: Tensor) -> Same { -x }
    /// The same values.
    positive(x: Tensor) -> Same { x.identity() }
    /// The absolute value, which for a complex number is real.
    abs(x: Tensor) -> Real { if x.dtype()? == DType::Bool { x } else { x.abs() } }
    /// -1, 0 or 1. For a complex number, that over its absolute value.
    sign(x: Tensor) -> Same { x.sign() }
    /// True where an element is negative, or minus zero.
    signbit(x: Tensor) -> Bool { x.signbit() }
    /// The next whole number down.
    floor(x: Tensor) -> Same { x.floor() }
    /// The next whole number up.
    ceil(x: Tensor) -> Same { x.ceil() }
    /// The next whole number toward zero.
    trunc(x: Tensor) -> Same { x.trunc() }
    /// The nearest number with that many `decimals`; halves go to the even one.
    round(x: Tensor; RoundOptions { decimals: i64 = 0 }) -> Same { rounded(&x, decimals)? }
    /// Each element times itself.
    square(x: Tensor) -> Same { x.cast(numeric(x.dtype()?)).pow(2) }
    /// One over each element.
    reciprocal(x: Tensor) -> Floating { 1.0 / floating(&x) }
    /// The square root.
    sqrt(x: Tensor) -> Floating { floating(&x).sqrt() }
    /// e to the power of each element.
    exp(x: Tensor) -> Floating { floating(&x).exp() }
    /// `exp(x) - 1`, which keeps its digits near zero.
    expm1(x: Tensor) -> Floating { floating(&x).expm1() }
    /// The natural logarithm.
    log(x: Tensor) -> Floating { floating(&x).log() }
    /// `log(1 + x)`, which keeps its digits near zero.
    log1p(x: Tensor) -> Floating { floating(&x).log1p() }
    /// The logarithm in base 2.
    log2(x: Tensor) -> Floating { floating(&x).log2() }
    /// The logarithm in base 10.
    log10(x: Tensor) -> Floating { floating(&x).log10() }
    /// The sine.
    sin(x: Tensor) -> Floating { floating(&x).sin() }
    /// The cosine.
    cos(x: Tensor) -> Floating { floating(&x).cos() }
    /// The tangent.
    tan(x: Tensor) -> Floating { floating(&x).tan() }
    /// The inverse sine.
    asin(x: Tensor) -> Floating { floating(&x).asin() }
    /// The inverse cosine.
    acos(x: Tensor) -> Floating { floating(&x).acos() }
    /// The inverse tangent.
    atan(x: Tensor) -> Floating { floating(&x).atan() }
    /// The hyperbolic sine.
    sinh(x: Tensor) -> Floating { floating(&x).sinh() }
    /// The hyperbolic cosine.
    cosh(x: Tensor) -> Floating { floating(&x).cosh() }
    /// The hyperbolic tangent.
    tanh(x: Tensor) -> Floating { floating(&x).tanh() }
    /// The inverse hyperbolic sine.
    asinh(x: Tensor) -> Floating { floating(&x).asinh() }
    /// The inverse hyperbolic cosine.
    acosh(x: Tensor) -> Floating { floating(&x).acosh() }
    /// The inverse hyperbolic tangent.
    atanh(x: Tensor) -> Floating { floating(&x).atanh() }
    /// The error function.
    erf(x: Tensor) -> Floating { floating(&x).erf() }
    /// `1 / (1 + exp(-x))`.
    sigmoid(x: Tensor) -> Floating { floating(&x).sigmoid() }
    /// GELU in its exact form, with `erf`.
    gelu(x: Tensor) -> Floating { floating(&x).gelu() }
    /// `max(x, 0)`.
    relu(x: Tensor) -> Same { x.relu() }
    /// True where an element is NaN.
    is_nan as isnan(x: Tensor) -> Bool { x.is_nan() }
    /// True where an element is infinite.
    is_inf as isinf(x: Tensor) -> Bool { x.is_inf() }
    /// True where an element is neither infinite nor NaN.
    is_finite as isfinite(x: Tensor) -> Bool { x.is_finite() }
    /// The same values, which `grad` takes for constants.
    stop_gradient(x: Tensor) -> Same { x.stop_gradient() }
    /// The complex conjugate.
    conj(x: Tensor) -> Same { x.conj() }
    /// The angle from the positive real axis, from -pi to pi.
    angle(x: Tensor) -> Any { floating(&x).angle() }
    /// A complex tensor as real numbers, with a last axis for its two parts.
    view_as_real(x: Tensor) -> Real { x.view_as_real() }
    /// Complex numbers from a last axis that holds their two parts.
    view_as_complex(x: Tensor) -> Any { x.view_as_complex() }
    /// Flips each bit of integers, and negates bools.
    bitwise_invert(x: Tensor) -> Same { !x }
    /// True where an element is zero or false.
    logical_not(x: Tensor) -> Bool { !x.cast(DType::Bool) }

    /// The sum. Dtypes mix as in NumPy, and a number takes the tensor's unless it is of a higher kind.
    add(x: Operand, other: Operand) -> Promoted { of_two(x, other, same, |x, y| if is_bool(x) { x | y } else { x + y })? }
    /// The difference.
    sub as subtract(x: Operand, other: Operand) -> Promoted { of_two(x, other, same, |x, y| x - y)? }
    /// The product.
    mul as multiply(x: Operand, other: Operand) -> Promoted { of_two(x, other, same, |x, y| if is_bool(x) { x & y } else { x * y })? }
    /// True division. Integers of up to 16 bits give `f32`, and wider ones `f64`.
    div as divide(x: Operand, other: Operand) -> Quotient { of_two(x, other, float_for, |x, y| x / y)? }
    /// The quotient, rounded down.
    floor_divide(x: Operand, other: Operand) -> Promoted { of_two(x, other, numeric, |x, y| x.floor_divide(y))? }
    /// What the quotient leaves if it is rounded down. It has the divisor's sign.
    remainder(x: Operand, other: Operand) -> Promoted { of_two(x, other, numeric, |x, y| x.remainder(y))? }
    /// Each element to a power.
    pow(x: Operand, other: Operand) -> Promoted { power(x, other)? }
    /// The lesser of each pair; NaN wins.
    minimum(x: Operand, other: Operand) -> Promoted { of_two(x, other, same, |x, y| x.minimum(y))? }
    /// The greater of each pair; NaN wins.
    maximum(x: Operand, other: Operand) -> Promoted { of_two(x, other, same, |x, y| x.maximum(y))? }
    /// The angle of the point whose `y` is the first and whose `x` is the other, from -pi to pi.
    atan2(x: Operand, other: Operand) -> Quotient { of_two(x, other, float_for, |y, x| y.atan2(x))? }
    /// `sqrt(x * x + other * other)`, with no overflow on the way.
    hypot(x: Operand, other: Operand) -> Quotient { of_two(x, other, float_for, |x, y| x.hypot(y))? }
    /// `log(exp(x) + exp(other))`, with no overflow on the way.
    logaddexp(x: Operand, other: Operand) -> Quotient { of_two(x, other, float_for, |x, y| x.logaddexp(y))? }
    /// The magnitude of the first with the sign of the other.
    copysign(x: Operand, other: Operand) -> Quotient { of_two(x, other, float_for, |x, y| x.copysign(y))? }
    /// The next float in the direction of the other.
    nextafter(x: Operand, other: Operand) -> Quotient { of_two(x, other, float_for, |x, y| x.nextafter(y))? }
    /// The bits that both have.
    bitwise_and(x: Operand, other: Operand) -> Promoted { of_two(x, other, same, |x, y| x & y)? }
    /// The bits that either has.
    bitwise_or(x: Operand, other: Operand) -> Promoted { of_two(x, other, same, |x, y| x | y)? }
    /// The bits that differ.
    bitwise_xor(x: Operand, other: Operand) -> Promoted { of_two(x, other, same, |x, y| x ^ y)? }
    /// Moves the bits up.
    bitwise_left_shift(x: Operand, other: Operand) -> Promoted { of_two(x, other, numeric, |x, y| x << y)? }
    /// Moves the bits down, and keeps the sign.
    bitwise_right_shift(x: Operand, other: Operand) -> Promoted { of_two(x, other, numeric, |x, y| x >> y)? }
    /// True where both are.
    logical_and(x: Operand, other: Operand) -> Bool { truth(x)? & truth(other)? }
    /// True where either is.
    logical_or(x: Operand, other: Operand) -> Bool { truth(x)? | truth(other)? }
    /// True where only one is.
    logical_xor(x: Operand, other: Operand) -> Bool { truth(x)? ^ truth(other)? }
    /// True where the elements are equal.
    equal(x: Operand, other: Operand) -> Bool { compared(x, other, |x, y| x.equal(y))? }
    /// True where the elements differ.
    not_equal(x: Operand, other: Operand) -> Bool { compared(x, other, |x, y| x.not_equal(y))? }
    /// True where the first is the lesser.
    less(x: Operand, other: Operand) -> Bool { compared(x, other, |x, y| x.less(y))? }
    /// True where the first is the lesser, or they are equal.
    less_equal(x: Operand, other: Operand) -> Bool { compared(x, other, |x, y| x.less_equal(y))? }
    /// True where the first is the greater.
    greater(x: Operand, other: Operand) -> Bool { compared(x, other, |x, y| x.greater(y))? }
    /// True where the first is the greater, or they are equal.
    greater_equal(x: Operand, other: Operand) -> Bool { compared(x, other, |x, y| x.greater_equal(y))? }
    /// `yes` where the condition is true, and `no` elsewhere.
    select as where(x: Tensor, yes: Branch, no: Operand) -> Chosen {
        let [yes, no] = promoted(yes.0, no, same)?;
        x.cast(DType::Bool).select(&yes, no)
    }
    /// Each element, but at least `min` and at most `max`.
    clip(x: Tensor, min: Option<Operand>, max: Option<Operand>) -> Same { clipped(x, [min, max])? }
}

fn same(dtype: DType) -> DType {
    dtype
}

/// For an op that bools lack.
fn numeric(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::I8 } else { dtype }
}

fn is_bool(x: &Tensor) -> bool {
    x.dtype().is_ok_and(|dtype| dtype == DType::Bool)
}

fn of_two(x: Operand, y: Operand, adjust: fn(DType) -> DType, op: fn(&Tensor, &Tensor) -> Tensor) -> Result<Tensor> {
    promoted(x, y, adjust).map(|[x, y]| op(&x, &y))
}

fn truth(x: Operand) -> Result<Tensor> {
    let dtype = result_dtype(&[&x])?;
    Ok(x.or_of(dtype).cast(DType::Bool))
}

fn power(base: Operand, exponent: Operand) -> Result<Tensor> {
    let dtype = numeric(result_dtype(&[&base, &exponent])?);
    let base = base.into_dtype(dtype);
    match exponent.0 {
        Side::Number(number) if is_integral(dtype) && number.as_f64() < 0.0 => {
            Err(Error::invalid(format!("{dtype} cannot be raised to the power {number}"))
                .with_help("cast the tensor to a float dtype"))
        }
        Side::Number(_) => Ok(base.pow(exponent)),
        _ => Ok(base.pow(exponent.into_dtype(dtype))),
    }
}

fn clipped(x: Tensor, bounds: [Option<Operand>; 2]) -> Result<Tensor> {
    let given = Operand::from(&x);
    let dtype = result_dtype(&Vec::from_iter(bounds.iter().flatten().chain([&given])))?;
    let [low, high] = bounds.map(|bound| match bound?.0 {
        // A bound may lie past what the dtype holds.
        Side::Number(Scalar::Int(bound)) if dtype.is_integer() => {
            let held = bound.clamp(Scalar::lowest(dtype).as_int(), Scalar::highest(dtype).as_int());
            Some(Operand::from(Scalar::Int(held)).or_of(dtype))
        }
        other => Some(Operand(other).into_dtype(dtype)),
    });
    let above = low.map_or_else(|| x.cast(dtype), |low| x.cast(dtype).maximum(low));
    Ok(high.map_or_else(|| above.clone(), |high| above.minimum(high)))
}

fn rounded(x: &Tensor, decimals: i64) -> Result<Tensor> {
    let dtype = x.dtype()?;
    let scale = 10f64.powi(decimals.unsigned_abs().min(400) as i32);
    match decimals {
        0.. if is_integral(dtype) => Ok(x.clone()),
        0 => Ok(x.round()),
        _ if dtype.is_storage() => Err(Error::misused(Misuse::DType, format!("{} cannot be rounded", ty(x)?))),
        1.. => Ok(((x.cast(dtype.accumulator()) * scale).round() / scale).cast(dtype)),
        _ => Ok(((floating(x) / scale).round() * scale).cast(dtype)),
    }
}
