//! One thread's part of a GEMM: cuts it to fit the caches, and feeds the micro-kernel.

#![allow(unsafe_code)]

use std::ops::Range;

use super::micro::{self, KSlice, NARROW_TILE_ROWS, STREAMS, Tiles, UNROLL};
use crate::context::share;
use crate::epilogue::Target;
use crate::simd::Simd;

/// The most bytes of a panel that are taken at a time. Partial sums that are carried from one slice to the next cost
/// more than reading the panel from the second-level cache does, so slices are long.
const SLICE_BYTES: usize = 96 << 10;
/// The rounding error of a running sum grows with its length, so narrow panels are cut no longer than this.
const MAX_SLICE_K: usize = 384;
/// Up to this K a GEMM is mostly storing, and goes along the rows of its results so that stores are sequential.
const SMALL_K: usize = 256;

/// Left rows that are read where they lie: row `r` is, for each segment `s`, `run` elements at `rows[r] + segments[s]`.
pub struct Left<'a> {
    pub data: &'a [f32],
    pub rows: &'a [usize],
    pub segments: &'a [usize],
    pub run: usize,
}

impl Left<'_> {
    /// Panics unless a GEMM into `target` stays within both operands.
    pub(super) fn check<S: Simd>(&self, panels: &[f32], target: &Target) {
        let k = self.segments.len() * self.run;
        let furthest = |offsets: &[usize]| offsets.iter().copied().max().unwrap_or(0);
        assert!(self.rows.len() == target.rows && target.columns.next_multiple_of(S::PANEL) * k <= panels.len());
        assert!(k == 0 || furthest(self.rows) + furthest(self.segments) + self.run <= self.data.len());
    }
}

/// The packed weights that the next task expands. They are prefetched in place of panels that are in cache already.
#[derive(Clone, Copy)]
pub struct Upcoming {
    pub words: *const f32,
    /// The weights in each word.
    pub density: usize,
}

/// Fills `target` with `left` times the matrix whose `panels` are given.
pub fn multiply<S: Simd>(simd: S, left: &Left, panels: &[f32], target: &Target) {
    multiply_needed(simd, left, panels, target, &|_| true, None);
}

/// Likewise, but segments that are not needed hold zeros and may be left out. At least one is needed.
pub fn multiply_needed<S: Simd>(
    simd: S,
    left: &Left,
    panels: &[f32],
    target: &Target,
    is_needed: &dyn Fn(usize) -> bool,
    upcoming: Option<Upcoming>,
) {
    let density = upcoming.map_or(1, |upcoming| upcoming.density);
    let k = left.segments.len() * left.run;
    let tiles = left.rows.len().div_ceil(if target.columns <= S::LANES { NARROW_TILE_ROWS } else { S::TILE_ROWS });
    let panel_len = k * S::PANEL;
    let panel_count = target.columns.div_ceil(S::PANEL);
    let whole = target.columns / S::PANEL;
    left.check::<S>(panels, target);

    // K is cut into slices of whole segments, or of equal parts of one.
    let most = (SLICE_BYTES / size_of::<f32>() / S::PANEL).min(MAX_SLICE_K);
    let run_slices = left.run.div_ceil(most).max(1);
    let groups = left.segments.len().div_ceil((most / left.run.max(1)).max(1));
    // Tiles are of nearly equal height: a last one of a single row would wait on its own accumulators.
    let (height, taller) = (left.rows.len() / tiles, left.rows.len() % tiles);
    let partial = target.partial();
    let by_rows = k <= SMALL_K;
    let last_needed = (0..left.segments.len()).rfind(|&segment| is_needed(segment)).unwrap_or(0);
    let mut accumulate = false;
    for slice in 0..groups * run_slices {
        // The slices are the same whatever is left out, so the sums are too.
        let mut needed = share(left.segments.len(), groups, slice / run_slices).filter(|&segment| is_needed(segment));
        let Some(first) = needed.next() else { continue };
        let end = needed.next_back().unwrap_or(first) + 1;
        let segments = &left.segments[first..end];
        let run = share(left.run, run_slices, slice % run_slices);
        let slice_k = segments.len() * run.len();
        let done = first * left.run + run.start;
        let last = end > last_needed && run.end == left.run;
        let k_slice = KSlice {
            left: left.data.as_ptr().wrapping_add(run.start),
            rows: left.rows,
            segments,
            run: run.len(),
            panels: panels.as_ptr().wrapping_add(done * S::PANEL),
            panel_len,
            // The tiles of one panel share the prefetching of the panel that comes after them.
            prefetch_down: (slice_k * S::PANEL).div_ceil(tiles * density),
            prefetch_step: (UNROLL * S::PANEL).div_ceil(tiles * density).min(3 * micro::prefetched_lines::<S>() * 16),
            target: if last { target } else { &partial },
            accumulate,
        };
        let sweep = |panel_range: Range<usize>, next: usize| {
            let width = S::PANEL.min(target.columns - panel_range.start * S::PANEL);
            let next = match upcoming {
                Some(Upcoming { words, .. }) => {
                    words.wrapping_add((panel_range.start * panel_len + done * S::PANEL) / density)
                }
                None => panels.as_ptr().wrapping_add(next),
            };
            for (first, count, height) in [(0, taller, height + 1), (taller, tiles - taller, height)] {
                let prefetch_at = next.wrapping_add(first * k_slice.prefetch_down);
                let tiles = Tiles { top: first * (height + 1), count, panels: panel_range.clone(), prefetch_at };
                if count > 0 {
                    // SAFETY: the check above covers every row, segment and panel, and tiles partition the target.
                    unsafe { micro::multiply(simd, &k_slice, &tiles, [height, width]) };
                }
            }
        };
        let streamed = if left.rows.len() == 1 { whole / STREAMS * STREAMS } else { 0 };
        for first in (0..streamed).step_by(STREAMS) {
            // SAFETY: likewise.
            unsafe { micro::gemv(simd, &k_slice, first) };
        }
        if by_rows {
            for panel_range in [streamed..whole, whole..panel_count].into_iter().filter(|range| !range.is_empty()) {
                sweep(panel_range.clone(), (panel_range.start + panel_count) * panel_len + done * S::PANEL);
            }
        } else {
            for panel in streamed..panel_count {
                let next = match (panel + 1 == panel_count, last) {
                    (false, _) => (panel + 1) * panel_len + done * S::PANEL,
                    (true, false) => (done + slice_k) * S::PANEL,
                    (true, true) => panel_count * panel_len,
                };
                sweep(panel..panel + 1, next);
            }
        }
        accumulate = true;
    }
}
