//! The packed filter. Each block of filters holds its panels at each of the 36 points, then the same as the direct
//! kernel has them, and then its channels' gains, for the guard.

use std::ops::Range;

use super::guard::{self, Gains};
use super::transform::{self, both_axes};
use super::{POINTS, TAPS, block_width};
use crate::gemm::Panels;
use crate::simd::Simd;

/// One block, as [`pack_filter`] wrote it.
pub struct FilterBlock<'a> {
    pub points: &'a [f32],
    pub taps: &'a [f32],
    pub gains: &'a [f32],
    /// Its filters, in whole vectors.
    pub width: usize,
}

impl<'a> FilterBlock<'a> {
    pub fn of<S: Simd>(filter: &'a [f32], channels: usize, filters: usize, block: usize) -> Self {
        let plane = channels * block_width::<S>();
        let len = block_len::<S>(channels);
        let (points, rest) = filter[block * len..][..len].split_at(POINTS * plane);
        let (taps, gains) = rest.split_at(TAPS * plane);
        let width = block_width::<S>().min(filters - block * block_width::<S>()).next_multiple_of(S::LANES);
        Self { points, taps, gains, width }
    }
}

fn block_len<S: Simd>(channels: usize) -> usize {
    (POINTS + TAPS) * channels * block_width::<S>() + guard::gains_len(channels)
}

/// The number of blocks that a packed filter has, and the length of each.
pub fn filter_blocks<S: Simd>(panels: &Panels) -> (usize, usize) {
    (panels.columns().div_ceil(block_width::<S>()), block_len::<S>(panels.k / TAPS))
}

/// Writes `blocks` of the filter to `out`. Panels past the last filter are left as they are, and their products are
/// never stored.
pub fn pack_filter<S: Simd>(simd: S, panels: &Panels, source: &[u8], blocks: Range<usize>, out: &mut [f32]) {
    let per_block = block_width::<S>() / S::PANEL;
    let channels = panels.k / TAPS;
    let plane = channels * block_width::<S>();
    for (block, out) in blocks.zip(out.chunks_exact_mut(block_len::<S>(channels))) {
        let (points, rest) = out.split_at_mut(POINTS * plane);
        let (taps, gains) = rest.split_at_mut(TAPS * plane);
        let mut gains = Gains::of_no_filter(gains);
        let panel_range = block * per_block..panels.count().min((block + 1) * per_block);
        for (panel, taps) in panel_range.zip(taps.chunks_exact_mut(panels.panel_len())) {
            panels.pack(simd, source, panel..panel + 1, taps);
            gains.include_panel(simd, taps);
            transform_panel(simd, taps, &mut points[panel % per_block * channels * S::PANEL..], plane);
        }
    }
}

/// The points' panels are `plane` apart.
fn transform_panel<S: Simd>(simd: S, taps: &[f32], points: &mut [f32], plane: usize) {
    let tap_len = taps.len() / TAPS;
    simd.run(
        #[inline(always)]
        || {
            for at in (0..tap_len).step_by(S::LANES) {
                both_axes(
                    simd,
                    #[inline(always)]
                    |values| transform::filter(simd, values),
                    #[inline(always)]
                    |tap| simd.read(&taps[tap * tap_len + at..][..S::LANES]),
                    #[inline(always)]
                    |point, value| simd.write(&mut points[point * plane + at..][..S::LANES], value),
                );
            }
        },
    );
}
