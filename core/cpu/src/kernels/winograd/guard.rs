//! Decides which patches Winograd's method may take, so that an output's error is bounded by its own window.
//!
//! The transforms mix a whole patch, so each output's error grows with the most that any of its 36 pixels could add to
//! that filter. A patch passes if this is within [`MAX_RATIO`] of the least that each of its 3×3 windows could add. Both
//! are sums of a pixel's magnitudes, weighted by its channels' *gains*: the greatest and the least share that a channel
//! has in any filter's magnitude. So a large channel that some filter all but ignores hides no outlier in the others.

use super::{POINTS, TAPS};
use crate::simd::Simd;

/// Seeded data reaches about 1, and ResNet-50 on photos seldom passes 17.
const MAX_RATIO: f32 = 32.0;
/// Every channel counts for this much, so that a value that would overflow the transforms is seen in any of them.
const MIN_GAIN: f32 = 1e-12;
/// With these limits on a pixel and on a filter's magnitude, no transform or product overflows.
const MAX_PIXEL: f32 = 1e24;
const FILTER_MAGNITUDES: std::ops::Range<f32> = 1e-30..1e9;
/// The least part of a filter's magnitude that each tap must have, since a window's nine pixels all count alike.
const MIN_TAP_SHARE: f32 = 1.0 / 256.0;
/// A filter may be whole or fixed-point, and its direct sums exact, if no weight has more than so many significant bits,
/// or if all lie within so many places.
const FEW_BITS: u32 = 8;
const FEW_PLACES: f32 = 16.0;
/// A filter that reaches down to the least f16 has lost its bits to underflow, as the faint ones of f16 models have.
const LEAST_HALF: f32 = 1.0 / (1 << 24) as f32;
/// The widest panel of any instruction set.
const MAX_PANEL: usize = 64;

/// The floats that hold [`Gains`].
pub fn gains_len(channels: usize) -> usize {
    2 * channels.next_multiple_of(16)
}

/// By channel, over some filters.
pub struct Gains<'a> {
    greatest: &'a mut [f32],
    least: &'a mut [f32],
}

impl<'a> Gains<'a> {
    pub fn of_no_filter(room: &'a mut [f32]) -> Self {
        let (greatest, least) = room.split_at_mut(room.len() / 2);
        greatest.fill(MIN_GAIN);
        least.fill(1.0);
        Self { greatest, least }
    }

    /// Takes in the filters of other gains, given as the room that those were made in.
    pub fn include(&mut self, other: &[f32]) {
        let (greatest, least) = other.split_at(other.len() / 2);
        self.greatest.iter_mut().zip(greatest).for_each(|(gain, other)| *gain = gain.max(*other));
        self.least.iter_mut().zip(least).for_each(|(gain, other)| *gain = gain.min(*other));
    }

    /// Takes in a panel of the direct kernel. A filter that needs that kernel makes the gains infinite, which no patch
    /// passes. Filters of zeros, which also pad a panel, are exact either way.
    pub fn include_panel<S: Simd>(&mut self, simd: S, panel: &[f32]) {
        const { assert!(S::PANEL <= MAX_PANEL) };
        let channels = panel.len() / TAPS / S::PANEL;
        simd.run(
            #[inline(always)]
            || {
                let Some(scales) = inverse_magnitudes::<S>(panel) else { return self.greatest.fill(f32::INFINITY) };
                for channel in 0..channels {
                    let mut sums = [0f32; MAX_PANEL];
                    let mut has_zero = [0u32; MAX_PANEL];
                    for tap in 0..TAPS {
                        let weights = &panel[(tap * channels + channel) * S::PANEL..][..S::PANEL];
                        for (filter, weight) in weights.iter().enumerate() {
                            sums[filter] += weight.abs();
                            has_zero[filter] |= u32::from(*weight == 0.0);
                        }
                    }
                    // The bits of magnitudes are in their order, and a reduction of integers is vectorised.
                    let mut greatest = self.greatest[channel].to_bits();
                    let mut least = self.least[channel].to_bits();
                    for filter in 0..S::PANEL {
                        let share = (sums[filter] * scales[filter]).to_bits();
                        // A window's values in this channel could all lie on zero taps.
                        let certain = if has_zero[filter] == 0 { share } else { 0 };
                        greatest = greatest.max(share);
                        least = least.min(if scales[filter] > 0.0 { certain } else { u32::MAX });
                    }
                    self.greatest[channel] = f32::from_bits(greatest);
                    self.least[channel] = f32::from_bits(least);
                }
            },
        );
    }

    /// Writes the most and the least that each pixel could add to a filter, relative to that filter's magnitude.
    pub fn measure<S: Simd>(&self, simd: S, pixels: &[f32], channels: usize, out: &mut [[f32; 2]]) {
        simd.run(
            #[inline(always)]
            || {
                for (pixel, out) in pixels.chunks_exact(channels).zip(out) {
                    let mut most = simd.splat(0.0);
                    let mut least = simd.splat(0.0);
                    for at in (0..channels).step_by(S::LANES) {
                        let magnitudes = simd.abs(simd.read(&pixel[at..]));
                        most = simd.mul_add(magnitudes, simd.read(&self.greatest[at..][..S::LANES]), most);
                        least = simd.mul_add(magnitudes, simd.read(&self.least[at..][..S::LANES]), least);
                    }
                    *out = sum_lanes(simd, most, least);
                }
            },
        );
    }
}

/// The sum of each vector's lanes.
#[inline(always)]
fn sum_lanes<S: Simd>(simd: S, first: S::Vector, second: S::Vector) -> [f32; 2] {
    let [low, high] = simd.interleave(first, second);
    let mut sums = simd.add(low, high);
    // Each round adds the two halves, and doubles each lane. In the end each sum fills half of the vector.
    for _ in 1..S::LANES.ilog2() {
        let [low, high] = simd.interleave(sums, sums);
        sums = simd.add(low, high);
    }
    let mut lanes = [0.0; 16];
    simd.write(&mut lanes[..S::LANES], sums);
    [lanes[0], lanes[S::LANES / 2]]
}

/// One over the sum of each filter's magnitudes, or zero for a filter of zeros. `None` if one needs the direct kernel.
#[inline(always)]
fn inverse_magnitudes<S: Simd>(panel: &[f32]) -> Option<[f32; MAX_PANEL]> {
    let mut totals = [0f32; MAX_PANEL];
    let mut lightest_taps = [f32::INFINITY; MAX_PANEL];
    let mut all_bits = [0u32; MAX_PANEL];
    let mut largest = [0f32; MAX_PANEL];
    let mut last_places = [f32::INFINITY; MAX_PANEL];
    // Bit 0 for a negative weight, and bit 1 for a positive one.
    let mut signs = [0u32; MAX_PANEL];
    for tap in panel.chunks_exact(panel.len() / TAPS) {
        let mut sums = [0f32; MAX_PANEL];
        for weights in tap.chunks_exact(S::PANEL) {
            for (filter, &weight) in weights.iter().enumerate() {
                sums[filter] += weight.abs();
                all_bits[filter] |= weight.to_bits();
                largest[filter] = if weight.abs() > largest[filter] { weight.abs() } else { largest[filter] };
                let place = last_place(weight);
                last_places[filter] = if place < last_places[filter] { place } else { last_places[filter] };
                signs[filter] |= u32::from(weight < 0.0) | u32::from(weight > 0.0) << 1;
            }
        }
        for filter in 0..S::PANEL {
            totals[filter] += sums[filter];
            lightest_taps[filter] = lightest_taps[filter].min(sums[filter]);
        }
    }
    let mut scales = [0.0; MAX_PANEL];
    for filter in (0..S::PANEL).filter(|&filter| totals[filter] != 0.0) {
        let has_few_bits = all_bits[filter] & ((1 << (24 - FEW_BITS)) - 1) == 0
            || largest[filter] < last_places[filter] * FEW_PLACES.exp2();
        let is_ordinary = FILTER_MAGNITUDES.contains(&totals[filter])
            && lightest_taps[filter] >= MIN_TAP_SHARE * totals[filter]
            && (!has_few_bits || last_places[filter] == LEAST_HALF)
            && signs[filter] == 0b11;
        scales[filter] = is_ordinary.then(|| totals[filter].recip())?;
    }
    Some(scales)
}

/// What the lowest set bit of a weight is worth, or infinity for zero.
#[inline(always)]
fn last_place(weight: f32) -> f32 {
    let bits = weight.abs().to_bits();
    let without_it = if bits & 0x7f_ffff == 0 { 0 } else { bits & bits.wrapping_sub(1) };
    if bits == 0 { f32::INFINITY } else { weight.abs() - f32::from_bits(without_it) }
}

/// Whether a patch passes, given [`Gains::measure`] of its pixels, and how many of its rows and columns of outputs exist.
pub fn admits(pixels: &[[f32; 2]; POINTS], rows: usize, columns: usize) -> bool {
    let mut least_window = f32::INFINITY;
    for row in 0..rows {
        let down: [f32; 6] = std::array::from_fn(|column| (row..row + 3).map(|y| pixels[y * 6 + column][1]).sum());
        for across in down.windows(3).take(columns) {
            least_window = least_window.min(across.iter().sum());
        }
    }
    let limit = (MAX_RATIO * least_window).min(MAX_PIXEL);
    // A NaN fails this too.
    pixels.iter().fold(true, |all, [most, _]| all & (*most <= limit))
}
