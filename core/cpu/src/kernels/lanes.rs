//! Vectorised folds and normalisations of one row. All are to be called inside [`Simd::run`].

use tensorweft_graph::{NormKind, ReduceOp};

use super::reduce::join;
use crate::math;
use crate::simd::{Quad, Simd};

/// Partial results kept apart, enough to fill the widest vectors twice. It is the same for every instruction set, so
/// that they add in the same order.
const PARTIALS: usize = 32;
/// Sums are carried in f64 from one stretch of this length to the next, so that long rows lose no accuracy.
const STRETCH: usize = 4096;

/// `join_vectors` is `join` for each lane.
#[inline(always)]
fn fold<S: Simd>(
    simd: S,
    row: &[f32],
    identity: f32,
    term: impl Fn(f32) -> f32,
    join: impl Fn(f32, f32) -> f32,
    join_vectors: impl Fn(S::Vector, S::Vector) -> S::Vector,
) -> f32 {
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
        let partials = std::hint::black_box(partials);
        let mut vectors = [simd.splat(identity); PARTIALS / 4];
        for (vector, lanes) in vectors.iter_mut().zip(partials.chunks_exact(S::LANES)) {
            *vector = simd.read(lanes);
        }
        for half in [4, 2, 1] {
            for vector in 0..if half * S::LANES < PARTIALS { half } else { 0 } {
                vectors[vector] = join_vectors(vectors[vector], vectors[vector + half]);
            }
        }
        total = across(simd, vectors[0], join_vectors);
    }
    for &x in tail {
        total = join(total, term(x));
    }
    total
}

#[inline(always)]
fn sum<S: Simd>(simd: S, row: &[f32], term: impl Fn(f32) -> f32) -> f64 {
    let mut total = 0.0;
    for stretch in row.chunks(STRETCH) {
        total += f64::from(fold(
            simd,
            stretch,
            0.0,
            &term,
            |a, b| a + b,
            #[inline(always)]
            |a, b| simd.add(a, b),
        ));
    }
    total
}

/// The greatest of `sign · x`. The order does not matter here, so more partial results are kept apart.
#[inline(always)]
fn greatest<S: Simd>(simd: S, row: &[f32], sign: f32) -> f32 {
    let (mut peaks, chunks) = ([simd.splat(f32::NEG_INFINITY); 4], row.chunks_exact(4 * S::LANES));
    let tail = chunks.remainder().iter().fold(f32::NEG_INFINITY, |peak, &x| math::max(peak, sign * x));
    for chunk in chunks {
        for (peak, lanes) in peaks.iter_mut().zip(chunk.chunks_exact(S::LANES)) {
            *peak = simd.max_or_nan(*peak, simd.mul(simd.splat(sign), simd.read(lanes)));
        }
    }
    let peak = simd.max_or_nan(simd.max_or_nan(peaks[0], peaks[1]), simd.max_or_nan(peaks[2], peaks[3]));
    math::max(
        across(
            simd,
            peak,
            #[inline(always)]
            |a, b| simd.max_or_nan(a, b),
        ),
        tail,
    )
}

/// Joins the lanes of a vector, half with half.
#[inline(always)]
fn across<S: Simd>(simd: S, mut vector: S::Vector, join: impl Fn(S::Vector, S::Vector) -> S::Vector) -> f32 {
    for _ in 0..S::LANES.ilog2() {
        let [low, high] = simd.interleave(vector, vector);
        vector = join(low, high);
    }
    let mut lanes = [0.0; 16];
    simd.write(&mut lanes, vector);
    lanes[0]
}

/// A mean is left as its sum.
#[inline(always)]
pub fn reduce<S: Simd>(simd: S, op: ReduceOp, row: &[f32]) -> f64 {
    match op {
        ReduceOp::Sum | ReduceOp::Mean => sum(simd, row, |x| x),
        ReduceOp::Product => row.iter().map(|&x| f64::from(x)).product(),
        ReduceOp::Min => (-greatest(simd, row, -1.0)).into(),
        ReduceOp::Max => greatest(simd, row, 1.0).into(),
    }
}

/// Joins the rows of `values`, which are as long as `totals` and `stride` apart, to those. It makes its own call of [`Simd::run`].
pub fn fold_rows<S: Simd>(simd: S, op: ReduceOp, totals: &mut [f64], values: &[f32], stride: usize) {
    macro_rules! by {
        ($op:ident, $join:ident) => {
            simd.run(
                #[inline(always)]
                || {
                    fold_columns(
                        simd,
                        ReduceOp::$op,
                        totals,
                        values,
                        stride,
                        #[inline(always)]
                        |a, b| simd.$join(a, b),
                    )
                },
            )
        };
    }
    match op {
        ReduceOp::Sum | ReduceOp::Mean if values.len() > totals.len() => by!(Sum, add),
        ReduceOp::Max if values.len() > totals.len() => by!(Max, max_or_nan),
        _ => simd.run(
            #[inline(always)]
            || {
                for row in (0..=values.len() - totals.len()).step_by(stride).map(|start| &values[start..]) {
                    let pairs = totals.iter_mut().zip(row);
                    match op {
                        ReduceOp::Sum | ReduceOp::Mean => pairs.for_each(|(total, &x)| *total += f64::from(x)),
                        ReduceOp::Product => pairs.for_each(|(total, &x)| *total *= f64::from(x)),
                        ReduceOp::Min => pairs.for_each(|(total, &x)| *total = join(ReduceOp::Min, *total, x.into())),
                        ReduceOp::Max => pairs.for_each(|(total, &x)| *total = join(ReduceOp::Max, *total, x.into())),
                    }
                }
            },
        ),
    }
}

/// The rows, which are few, are joined in f32 first.
#[inline(always)]
fn fold_columns<S: Simd>(
    simd: S,
    op: ReduceOp,
    totals: &mut [f64],
    values: &[f32],
    stride: usize,
    join_vectors: impl Fn(S::Vector, S::Vector) -> S::Vector,
) {
    let later_rows = (stride..=values.len() - totals.len()).step_by(stride);
    let mut first = 0;
    while first < totals.len() {
        let mut lanes = [0.0; 64];
        let width = if first + Quad::<S>::LEN <= totals.len() {
            let mut partial = Quad::read(simd, &values[first..][..Quad::<S>::LEN]);
            for start in later_rows.clone() {
                let row = Quad::read(simd, &values[start + first..][..Quad::<S>::LEN]);
                for (partial, vector) in partial.vectors.iter_mut().zip(row.vectors) {
                    *partial = join_vectors(*partial, vector);
                }
            }
            partial.write(&mut lanes);
            Quad::<S>::LEN
        } else {
            let width = S::LANES.min(totals.len() - first);
            let mut partial = simd.read(&values[first..][..width]);
            for start in later_rows.clone() {
                partial = join_vectors(partial, simd.read(&values[start + first..][..width]));
            }
            simd.write(&mut lanes, partial);
            width
        };
        totals[first..][..width].iter_mut().zip(&lanes).for_each(|(total, &x)| *total = join(op, *total, x.into()));
        first += width;
    }
}

/// What a softmax takes off its row. A NaN that this maximum misses still reaches the sum.
#[inline(always)]
pub fn peak<S: Simd>(simd: S, row: &[f32]) -> f32 {
    fold(
        simd,
        row,
        f32::NEG_INFINITY,
        |x| x,
        |a, b| if a > b { a } else { b },
        #[inline(always)]
        |a, b| simd.max(a, b),
    )
}

/// Replaces each element of rows that are `width` long with `e^(x - max)`, and gives what to multiply each row by for
/// the softmax. That is NaN if the softmax is. Each stage takes all rows, so that they overlap.
#[inline(always)]
pub fn exponentiate<S: Simd>(simd: S, rows: &mut [f32], width: usize, scales: &mut [f32]) {
    for (row, greatest) in rows.chunks_exact(width).zip(&mut *scales) {
        *greatest = peak(simd, row);
    }
    // Short rows would leave most lanes empty, so they are taken as one.
    let is_short = width < 2 * Quad::<S>::LEN && !width.is_multiple_of(Quad::<S>::LEN);
    if is_short {
        for (row, peak) in rows.chunks_exact_mut(width).zip(&mut *scales) {
            let shift = simd.splat(std::mem::take(peak));
            row.chunks_mut(S::LANES).for_each(|lanes| simd.write(lanes, simd.sub(simd.read(lanes), shift)));
        }
    }
    for (row, &peak) in rows.chunks_exact_mut(if is_short { rows.len() } else { width }).zip(&*scales) {
        Quad::map(
            simd,
            None,
            row,
            #[inline(always)]
            |x| math::exp(x - peak),
        );
    }
    for (row, scale) in rows.chunks_exact(width).zip(scales) {
        *scale = sum(simd, row, |x| x).recip() as f32;
    }
}

/// The mean is taken out before squaring, so a large offset costs no accuracy.
#[inline(always)]
pub fn normalise<S: Simd>(simd: S, kind: NormKind, epsilon: f32, row: &mut [f32]) {
    let len = row.len() as f64;
    let (origin, shift) = match kind {
        NormKind::Layer => {
            let origin = row[0];
            (origin, (sum(simd, row, |x| x - origin) / len) as f32)
        }
        NormKind::Rms => (0.0, 0.0),
    };
    let variance = sum(simd, row, |x| (x - origin - shift) * (x - origin - shift)) / len;
    let scale = (variance + f64::from(epsilon)).sqrt().recip() as f32;
    for x in row {
        *x = (*x - origin - shift) * scale;
    }
}
