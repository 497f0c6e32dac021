//! Vectorised folds and normalisations of one row. All are to be called inside [`Simd::run`].

use tensorweft_graph::{NormKind, ReduceOp};

use crate::math;
use crate::simd::Simd;

/// Partial results kept apart, enough to fill the widest vectors twice. It is the same for every instruction set, so
/// that they add in the same order.
const PARTIALS: usize = 32;
/// Sums are carried in f64 from one stretch of this length to the next, so that long rows lose no accuracy.
const STRETCH: usize = 4096;

#[inline(always)]
fn fold(row: &[f32], identity: f32, term: impl Fn(f32) -> f32, join: impl Fn(f32, f32) -> f32) -> f32 {
    let (whole, tail) = row.as_chunks::<PARTIALS>();
    let mut total = identity;
    if !whole.is_empty() {
        let mut partials = [identity; PARTIALS];
        for chunk in whole {
            for lane in 0..PARTIALS {
                partials[lane] = join(partials[lane], term(chunk[lane]));
            }
        }
        // The partials go through memory, or the compiler shapes the loop above around this narrowing.
        let mut partials = std::hint::black_box(partials);
        for half in [16, 8, 4, 2, 1] {
            for lane in 0..half {
                partials[lane] = join(partials[lane], partials[lane + half]);
            }
        }
        total = partials[0];
    }
    for &x in tail {
        total = join(total, term(x));
    }
    total
}

#[inline(always)]
fn sum(row: &[f32], term: impl Fn(f32) -> f32) -> f64 {
    let mut total = 0.0;
    for stretch in row.chunks(STRETCH) {
        total += f64::from(fold(stretch, 0.0, &term, |a, b| a + b));
    }
    total
}

/// A mean is left as its sum.
#[inline(always)]
pub fn reduce(op: ReduceOp, row: &[f32]) -> f64 {
    match op {
        ReduceOp::Sum | ReduceOp::Mean => sum(row, |x| x),
        ReduceOp::Product => row.iter().map(|&x| f64::from(x)).product(),
        ReduceOp::Min => fold(row, f32::INFINITY, |x| x, math::min).into(),
        ReduceOp::Max => fold(row, f32::NEG_INFINITY, |x| x, math::max).into(),
    }
}

/// Replaces each element with `e^(x - max)`, and returns what to multiply by for the softmax. That is NaN if the
/// softmax is.
#[inline(always)]
pub fn exponentiate<S: Simd>(simd: S, row: &mut [f32]) -> f32 {
    // A NaN that this maximum misses still reaches the sum.
    let peak = fold(row, f32::NEG_INFINITY, |x| x, |a, b| if a > b { a } else { b });
    for x in row.iter_mut() {
        *x = math::exp(simd, *x - peak);
    }
    sum(row, |x| x).recip() as f32
}

/// The mean is taken out before squaring, so a large offset costs no accuracy.
#[inline(always)]
pub fn normalise(kind: NormKind, epsilon: f32, row: &mut [f32]) {
    let len = row.len() as f64;
    let (origin, shift) = match kind {
        NormKind::Layer => {
            let origin = row[0];
            (origin, (sum(row, |x| x - origin) / len) as f32)
        }
        NormKind::Rms => (0.0, 0.0),
    };
    let variance = sum(row, |x| (x - origin - shift) * (x - origin - shift)) / len;
    let scale = (variance + f64::from(epsilon)).sqrt().recip() as f32;
    for x in row {
        *x = (*x - origin - shift) * scale;
    }
}
