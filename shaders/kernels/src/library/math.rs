//! Elementary functions of an `F32`, from arithmetic alone: PTX has no libm, and WGSL's built-ins promise little and
//! overflow differently from one vendor to the next.
//!
//! Each bound is on the relative error, for results in the normal range; smaller ones may become zero.
//! `tests/tests/wgpu/math.rs` holds them.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E};

use crate::ir::{Type, Val};

const SIGN: u32 = 0x8000_0000;
const INFINITY: u32 = f32::INFINITY.to_bits();

/// The bits without the sign. They order floats by size, with NaN above infinity.
fn size(x: Val<'_>) -> Val<'_> {
    x.bits() & !SIGN
}

fn has_sign(x: Val<'_>) -> Val<'_> {
    x.bits().at_least(SIGN)
}

/// For a `value` that has no sign of its own.
pub(super) fn with_sign_of<'b>(value: Val<'b>, x: Val<'b>) -> Val<'b> {
    (value.bits() | (x.bits() & SIGN)).as_float()
}

/// Coefficients start with the constant one.
fn polynomial(x: Val<'_>, coefficients: impl DoubleEndedIterator<Item = f64>) -> Val<'_> {
    let terms = coefficients.rev().map(|coefficient| x.builder.f32(coefficient as f32));
    terms.reduce(|sum, term| sum.mul_add(x, term)).unwrap_or(x.builder.f32(0.0))
}

fn factorial(n: i32) -> f64 {
    (1..=n).map(f64::from).product()
}

/// Within 3e-7.
pub(crate) fn exp(x: Val<'_>) -> Val<'_> {
    // ln 2 in two parts. The first is short enough that its product with `n` is exact.
    const HIGH: f32 = 0.693_359_4;
    const LOW: f32 = (std::f64::consts::LN_2 - HIGH as f64) as f32;
    const LEAST: f32 = -87.336_54;
    const GREATEST: f32 = 88.722_83;
    let bounded = x.max(LEAST).min(GREATEST);
    let n = (bounded * LOG2_E).round();
    let rest = n.mul_add(-LOW, n.mul_add(-HIGH, bounded).opaque());
    let series = polynomial(rest, (0..8).map(|k| 1.0 / factorial(k)));
    let scaled = series.bits() + (((n + 128.0).to(Type::U32) - 128) << 23);
    let result = x.below(LEAST).select(scaled.like(0), x.at_most(GREATEST).select(scaled, INFINITY));
    x.is_nan().select(x, result.as_float())
}

/// Within 4e-7.
pub(crate) fn log(x: Val<'_>) -> Val<'_> {
    // The bits of a subnormal, read as an integer, are the number times 2^149.
    let subnormal = size(x).below(0x80_0000);
    let bits = subnormal.select(size(x).to(Type::F32).bits(), size(x));
    // x = m · 2^e with m between √½ and √2, and ln m = 2 artanh((m - 1) / (m + 1)).
    let moved = bits + (1f32.to_bits() - FRAC_1_SQRT_2.to_bits());
    let m = ((moved & 0x7f_ffff) + FRAC_1_SQRT_2.to_bits()).as_float();
    let e = (moved >> 23).to(Type::F32) - subnormal.select(x.builder.f32(127.0 + 149.0), 127.0);
    let s = (m - 1.0) / (m + 1.0);
    let finite = e.mul_add(LN_2, s * polynomial(s * s, (0..5).map(|k| 2.0 / f64::from(2 * k + 1))));
    let positive = size(x).below(INFINITY).select(finite, x);
    size(x).above(0).select((!has_sign(x)).select(positive, f32::NAN), f32::NEG_INFINITY)
}

/// Within 6e-7.
pub(crate) fn tanh(x: Val<'_>) -> Val<'_> {
    const SERIES: [f64; 7] =
        [1.0, -1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0, 62.0 / 2835.0, -1382.0 / 155_925.0, 21_844.0 / 6_081_075.0];
    let a = x.abs().min(10.0);
    let near = a * polynomial(a * a, SERIES.into_iter());
    let far = x.builder.f32(-2.0) / (exp(a * 2.0) + 1.0) + 1.0;
    x.is_nan().select(x, with_sign_of(a.below(0.45).select(near, far), x))
}

/// Within 5e-7.
pub(crate) fn sigmoid(x: Val<'_>) -> Val<'_> {
    let small = exp(-x.abs());
    has_sign(x).select(small, 1.0) / (small + 1.0)
}

/// `1 - erf(a)` for `a ≥ 0`, as `t · p(t) · exp(-a²)` with `t = 1 / (1 + a/2)`.
fn erfc(a: Val<'_>) -> Val<'_> {
    /// A least-squares fit in `t - ½`, within 7e-8 of the exact factor for `a` up to 10.
    const FIT: [f64; 9] = [
        0.510_791_36,
        0.687_160_85,
        0.558_939_16,
        0.145_749_42,
        -0.171_870_92,
        -0.103_142_44,
        0.095_470_32,
        0.049_010_96,
        -0.060_107_18,
    ];
    let a = a.min(10.0);
    let t = a.builder.f32(1.0) / a.mul_add(0.5, 1.0);
    t * polynomial(t - 0.5, FIT.into_iter()) * exp(-(a * a))
}

fn erf_series(a: Val<'_>, terms: i32) -> Val<'_> {
    let term = |k| std::f64::consts::FRAC_2_SQRT_PI * (-1f64).powi(k) / (factorial(k) * f64::from(2 * k + 1));
    a * polynomial(a * a, (0..terms).map(term))
}

/// Within 5e-7.
pub(crate) fn erf(x: Val<'_>) -> Val<'_> {
    let a = x.abs();
    x.is_nan().select(x, with_sign_of(a.below(0.8).select(erf_series(a, 9), -erfc(a) + 1.0), x))
}

/// Within 1e-6, and below zero within `1e-6 · (1 + x²/4)`.
pub(crate) fn gelu(x: Val<'_>) -> Val<'_> {
    let a = x.abs() * FRAC_1_SQRT_2;
    // Near zero, `erfc` is less exact than the formula that GELU stands in for.
    let tail = a.below(0.25).select(-erf_series(a, 4) + 1.0, erfc(a)) * 0.5;
    x * has_sign(x).select(tail, -tail + 1.0)
}

/// Through `1 + tanh u = 2 sigmoid 2u`, which does not cancel.
pub(crate) fn gelu_tanh(x: Val<'_>) -> Val<'_> {
    const SCALE: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    let bounded = x.max(-20.0).min(20.0);
    x * sigmoid(bounded * (bounded * bounded).mul_add(0.044_715 * SCALE, SCALE))
}

/// Within 5e-7, for arguments of any size.
pub(crate) fn sin(x: Val<'_>) -> Val<'_> {
    (shifted_sine(x, 0).bits() ^ (x.bits() & SIGN)).as_float()
}

/// Within 5e-7, for arguments of any size.
pub(crate) fn cos(x: Val<'_>) -> Val<'_> {
    shifted_sine(x, 1)
}

/// `sin(|x| + quarters · π/2)`.
fn shifted_sine(x: Val<'_>, quarters: u32) -> Val<'_> {
    let (turns, angle) = in_quarter_turns(x);
    let series = |first: i32| polynomial(angle * angle, (0..6).map(|k| (-1f64).powi(k) / factorial(2 * k + first)));
    let turns = turns + quarters;
    let value = (turns & 1).equals(0).select(angle * series(1), series(0));
    size(x).below(INFINITY).select((value.bits() ^ ((turns & 2) << 30)).as_float(), f32::NAN)
}

/// `|x|` as quarter turns and an angle of at most π/4. The mantissa is multiplied, as an integer, by the 96 bits of
/// 2/π that matter at its exponent, so that no compiler's reordering of float arithmetic can spoil the result.
fn in_quarter_turns(x: Val<'_>) -> (Val<'_>, Val<'_>) {
    const TWO_OVER_PI: [u32; 8] =
        [0, 0xa2f9_836e, 0x4e44_1529, 0xfc27_57d1, 0xf534_ddc0, 0xdb62_9599, 0x3c43_9041, 0xfe51_63ab];
    let start = (size(x) >> 23).max(126) - 120;
    let word = |after: u32| {
        let entry = |at: u32| x.builder.u32(TWO_OVER_PI[(at + after) as usize]);
        (1..5).fold(entry(0), |word, at| (start >> 5).equals(at).select(entry(at), word))
    };
    let window = |at| ((word(at) << (start & 31)) | ((word(at + 1) >> 1) >> ((start & 31) ^ 31))).to(Type::U64);
    let mantissa = ((x.bits() & 0x7f_ffff) | 0x80_0000).to(Type::U64);
    // Fixed point, with two bits before the point.
    let product = ((mantissa * window(0)) << 32) + mantissa * window(1) + ((mantissa * window(2)) >> 32);
    let past_half = ((product >> 61).to(Type::U32) & 1).equals(1);
    let angle = past_half.select(-(product << 2), product << 2).to(Type::F32) * (FRAC_PI_2 / 2f32.powi(64));
    let turns = (product >> 62).to(Type::U32) + past_half.to(Type::U32);
    let reduced = size(x).above(FRAC_PI_4.to_bits());
    (reduced.select(turns, 0), reduced.select(past_half.select(-angle, angle), x.abs()))
}

/// Within `4e-7 · (2 + |y ln x|)`. Whole exponents below 8 are multiplied out, so that `3²` is exactly 9.
pub(crate) fn pow<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let (one, base, count) = (x.builder.f32(1.0), x.abs(), y.abs());
    let whole = !y.is_nan() & count.floor().equals(count);
    let bits = count.min(2f32.powi(24)).to(Type::U32);

    let factor = has_sign(y).select(one / base, base);
    let squares = [factor, factor * factor, (factor * factor) * (factor * factor)];
    let product = (0..)
        .zip(squares)
        .fold(one, |product, (bit, square)| ((bits >> bit) & 1).equals(1).select(product * square, product));
    let general = size(x).equals(1f32.to_bits()).select(one, exp(y * log(base)));
    let result = (whole & bits.below(8)).select(product, general);

    let signed = (whole & (bits & 1).equals(1)).select(with_sign_of(result, x), result);
    let undefined = has_sign(x) & !whole & (y.is_nan() | (size(x).above(0) & size(x).below(INFINITY)));
    (!undefined).select(signed, f32::NAN)
}

/// Exact: long division of the mantissas, eight bits at a time.
pub(crate) fn remainder<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let b = x.builder;
    let parts = |x: Val<'b>| {
        let exponent = (size(x) >> 23).max(1);
        (size(x) - ((exponent - 1) << 23), exponent)
    };
    let ((dividend, high), (divisor, low)) = (parts(x), parts(y));
    let (divisor, gap) = (divisor.max(1), high - low.min(high));
    let rest = b.var(dividend % divisor);
    b.repeat(32, |step| {
        b.when((step * 8).below(gap), || rest.update(|rest| (rest << (gap - step * 8).min(8)) % divisor));
    });
    // The remainder counts units of 2^(low - 150).
    let normal = rest.get().to(Type::F32).bits() + ((low - 150) << 23);
    let is_normal = rest.get().above(0) & (normal - 0x80_0000).below(INFINITY);
    let reduced = is_normal.select(normal, rest.get() << ((low - 1) & 31)).as_float();
    let defined = size(x).below(INFINITY) & size(y).above(0) & !y.is_nan();
    defined.select(size(x).below(size(y)).select(x, with_sign_of(reduced, x)), f32::NAN)
}
