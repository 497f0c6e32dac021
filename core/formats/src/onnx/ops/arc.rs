//! The inverse trigonometric functions.

use std::f64::consts::FRAC_PI_2;

use super::prelude::*;

pub fn atan(cx: &mut Context) -> Step<Value> {
    let x = cx.input(0)?;
    let wide = cx.widen(x)?;
    let size = angle(cx, abs(wide), 1.0.into())?;
    cx.narrow(mul(size, sign(wide)), x)
}

pub fn asin(cx: &mut Context) -> Step<Value> {
    let x = cx.input(0)?;
    let wide = cx.widen(x)?;
    let size = angle(cx, abs(wide), sqrt(mul(sub(1.0, wide), add(1.0, wide))))?;
    cx.narrow(mul(size, sign(wide)), x)
}

/// By the half angle, since `π/2 - asin(x)` would lose every digit near 1.
pub fn acos(cx: &mut Context) -> Step<Value> {
    let x = cx.input(0)?;
    let wide = cx.widen(x)?;
    let half = angle(cx, sqrt(sub(1.0, wide)), sqrt(add(1.0, wide)))?;
    cx.narrow(mul(half, 2.0), x)
}

/// The angle of a point that has no negative coordinate.
fn angle(cx: &mut Context, rise: Formula, run: Formula) -> Step<Formula> {
    let mut slope = cx.build(div(min(&rise, &run), max(&rise, &run)))?;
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
    Ok(select(less(run, rise), sub(FRAC_PI_2, shallow), shallow))
}
