//! The inverse trigonometric functions.

use std::f64::consts::{FRAC_PI_2, PI};

use super::elementwise::{magnitude, with_sign_of};
use super::prelude::*;

pub fn atan(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.input(0)?;
    let wide = cx.widen(x)?;
    let size = angle(cx, magnitude(wide), 1.0.into())?;
    cx.narrow(with_sign_of(wide, size), x)
}

/// Of `y` and `x`, as C defines it for zeros of either sign and for infinities.
pub fn atan2(cx: &mut Context) -> ImportResult<Value> {
    let given = cx.input(0)?;
    let y = cx.widen(given)?;
    let x = cx.widen(cx.input(1)?)?;
    let is_below = sign_bit(cx, y)?;
    let is_left = sign_bit(cx, x)?;
    let rise = select(is_below, neg(y), y);
    let run = select(is_left, neg(x), x);
    // Two zeros or two infinities have no quotient.
    let is_origin = and(equal(&rise, 0.0), equal(&run, 0.0));
    let is_corner = equal(min(&rise, &run), f64::INFINITY);
    let rise = cx.build(select(&is_corner, 1.0, select(&is_origin, 0.0, rise)))?;
    let run = cx.build(select(or(is_origin, is_corner), 1.0, run))?;
    let acute = angle(cx, rise.into(), run.into())?;
    let size = cx.build(select(is_left, sub(PI, &acute), &acute))?;
    cx.narrow(select(is_below, neg(size), size), given)
}

/// Whether `x` is negative or minus zero.
fn sign_bit(cx: &mut Context, x: Value) -> ImportResult<Value> {
    let single = cx.graph.cast(x, DType::F32)?;
    let bits = cx.graph.bitcast(single, DType::I32)?;
    cx.build(less(bits, 0.0))
}

pub fn asin(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.input(0)?;
    let wide = cx.widen(x)?;
    let size = angle(cx, magnitude(wide), sqrt(mul(sub(1.0, wide), add(1.0, wide))))?;
    cx.narrow(with_sign_of(wide, size), x)
}

/// By the half angle, since `π/2 - asin(x)` would lose every digit near 1.
pub fn acos(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.input(0)?;
    let wide = cx.widen(x)?;
    let half = angle(cx, sqrt(sub(1.0, wide)), sqrt(add(1.0, wide)))?;
    cx.narrow(mul(half, 2.0), x)
}

/// The angle of a point that has no negative coordinate.
fn angle(cx: &mut Context, rise: Formula, run: Formula) -> ImportResult<Formula> {
    // At a tie, `min` and `max` would both give their gradient to the same side.
    let is_steep = cx.build(less(&run, &rise))?;
    let mut slope = cx.build(div(select(is_steep, &run, &rise), select(is_steep, &rise, &run)))?;
    // Halving the angle twice leaves a slope under 0.2, where each term of the series gains 1.4 digits.
    for _ in 0..2 {
        slope = cx.build(div(slope, add(sqrt(add(mul(slope, slope), 1.0)), 1.0)))?;
    }
    let (square, terms) = (cx.build(mul(slope, slope))?, if cx.graph.dtype(slope) == DType::F64 { 11 } else { 5 });
    let coefficient = |term: i32| 4.0 / f64::from(2 * term + 1);
    let series = (0..terms - 1)
        .rev()
        .fold(coefficient(terms - 1).into(), |rest, term| sub(coefficient(term), mul(square, rest)));
    let shallow = cx.build(mul(slope, series))?;
    Ok(select(is_steep, sub(FRAC_PI_2, shallow), shallow))
}
