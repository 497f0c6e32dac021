//! Quotients and roots for WGSL, whose own may be off in their last bits: `floor(a / b)` would then be off by one.
//!
//! Each is corrected once by its residual. A result that a float holds exactly is then exact, and any other is the
//! nearest float, unless it is within a thousandth of a step of a tie.

use crate::ir::Val;

pub(crate) fn quotient<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    // A device multiplies by the reciprocal, which for so large a divisor is below the normal range.
    let scale = (y.bits() << 1).above(2f32.powi(125).to_bits() << 1).select(x.builder.f32(0.125), 1.0);
    let (x, y) = ((x * scale).opaque(), (y * scale).opaque());
    let rough = (x / y).opaque();
    corrected(rough, residual(x, rough, y) / y)
}

pub(crate) fn root(x: Val<'_>) -> Val<'_> {
    let rough = x.sqrt().opaque();
    corrected(rough, residual(x, rough, rough) * 0.5 / rough)
}

/// Zeros keep their signs, and what is not finite has no residual.
fn corrected<'b>(rough: Val<'b>, correction: Val<'b>) -> Val<'b> {
    let is_usable = ((correction.bits() << 1) - 1).below((f32::INFINITY.to_bits() << 1) - 1);
    is_usable.select(rough + correction.opaque(), rough)
}

/// `x - a · b` where that nearly cancels. WGSL's `fma` may round twice, so the factors are cut into halves of 12 bits,
/// whose products are exact.
fn residual<'b>(x: Val<'b>, a: Val<'b>, b: Val<'b>) -> Val<'b> {
    let halves = |whole: Val<'b>| {
        let high = (whole.bits() & 0xffff_f000).as_float();
        [high, (whole - high).opaque()]
    };
    let ([a_high, a_low], [b_high, b_low]) = (halves(a), halves(b));
    let products = [(a_high, b_high), (a_high, b_low), (a_low, b_high), (a_low, b_low)];
    products.into_iter().fold(x, |rest, (a, b)| (-a).mul_add(b, rest).opaque())
}
