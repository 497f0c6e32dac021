//! Quantises activations to signed bytes, with a scale for each step.

use bytemuck::{Pod, Zeroable};
use tensorweft_graph::STEP_WORDS;

use super::{BlockWeights, STEP, micro};
use crate::simd::{Simd, folded};

/// Adding this leaves the nearest integer in the low bits.
const ROUNDER: f32 = (3 << 22) as f32;

/// One step of one row. Where a group of weights is a whole step, only the first of each pair is used.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    pub(super) bytes: [u32; STEP_WORDS],
    pub(super) scale: f32,
    /// By group: the i32 that a dot starts from, which takes off the weights' zero point.
    pub(super) starts: [u32; 2],
    /// By group: the sum of its values, which the weights' min multiplies.
    pub(super) sums: [f32; 2],
}

impl Record {
    pub const FLOATS: usize = size_of::<Self>() / size_of::<f32>();
}

/// Gives `put` the number and the record of each step of `row`.
pub fn quantise<S: Simd>(simd: S, weights: &BlockWeights, row: &[f32], mut put: impl FnMut(usize, Record)) {
    let per_sum = micro::dot_lowers(simd, weights) - weights.coding.zero;
    let is_halved = weights.coding.group < STEP;
    simd.run(
        #[inline(always)]
        || {
            // A vector's worth of steps at a time, so that their maxima and their sums are each found together.
            for (bunch, values) in row.chunks(S::LANES * STEP).enumerate() {
                let steps = values.as_chunks::<STEP>().0;
                let mut peaks = [simd.splat(0.0); 16];
                for (at, peak) in peaks[..S::LANES].iter_mut().enumerate() {
                    for lanes in steps[at.min(steps.len() - 1)].chunks_exact(S::LANES) {
                        *peak = simd.max_or_nan(*peak, simd.abs(simd.read(lanes)));
                    }
                }
                let peaks = folded(
                    simd,
                    peaks,
                    #[inline(always)]
                    |a, b| simd.max_or_nan(a, b),
                );
                let (mut scales, mut inverses) = ([0.0; 16], [0.0; 16]);
                simd.write(&mut scales, simd.div(peaks, simd.splat(127.0)));
                // The inverse of a tiny scale would overflow.
                simd.write(&mut inverses, simd.div(simd.splat(127.0), simd.max(peaks, simd.splat(1e-36))));

                let mut bytes = [0u8; 16 * STEP + 64];
                let mut halves = [[simd.splat(0.0); 16]; 2];
                for (at, step) in steps.iter().enumerate() {
                    let mut rounded = [simd.splat(0.0); STEP_WORDS];
                    let mut sums = [simd.splat(0.0); 2];
                    for (vector, lanes) in step.chunks_exact(S::LANES).enumerate() {
                        rounded[vector] = simd.mul_add(simd.read(lanes), simd.splat(inverses[at]), simd.splat(ROUNDER));
                        let sum = &mut sums[vector * S::LANES / (STEP / 2)];
                        *sum = simd.add(*sum, simd.sub(rounded[vector], simd.splat(ROUNDER)));
                    }
                    halves[0][at] = if is_halved { sums[0] } else { simd.add(sums[0], sums[1]) };
                    halves[1][at] = sums[1];
                    for (four, vectors) in rounded.as_chunks().0[..STEP.div_ceil(4 * S::LANES)].iter().enumerate() {
                        simd.write_bytes(&mut bytes[at * STEP + four * 4 * S::LANES..], *vectors);
                    }
                }
                let mut totals = [[0.0; 16]; 2];
                for (totals, halves) in totals.iter_mut().zip(halves).take(1 + usize::from(is_halved)) {
                    let total = folded(
                        simd,
                        halves,
                        #[inline(always)]
                        |a, b| simd.add(a, b),
                    );
                    simd.write(totals, total);
                }
                for (at, bytes) in bytes.as_chunks::<STEP>().0[..steps.len()].iter().enumerate() {
                    let (scale, totals) = (scales[at], [totals[0][at], totals[1][at]]);
                    let start =
                        |total: f32| (total * per_sum as f32 + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits());
                    let starts = [start(totals[0]), start(totals[1])];
                    let sums = [totals[0] * scale, totals[1] * scale];
                    put(bunch * S::LANES + at, Record { bytes: bytemuck::cast(*bytes), scale, starts, sums });
                }
            }
        },
    );
}
