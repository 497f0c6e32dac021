//! One thread's part of a product: cuts it to fit the caches, and feeds the micro-kernel.

#![allow(unsafe_code)]

use std::ops::Range;

use super::micro::{self, STREAMS, Step, Tiles, UNROLL};
use crate::context::share;
use crate::epilogue::Target;
use crate::simd::Simd;

/// The most bytes of a panel that are taken at a time. Sums that are carried from one slice to the next cost more than
/// reading the panel from the second-level cache does, so slices are long.
const SLICE_BYTES: usize = 96 << 10;
/// The rounding error of a running sum grows with its length, so narrow panels are cut no longer than this.
const LONGEST_SUM: usize = 384;
/// Up to this depth a product is mostly storing, and goes along the rows of its results so that stores are sequential.
const SHALLOW: usize = 256;

/// Left rows that are read where they lie: row `r` is, for each segment `s`, `run` elements at `rows[r] + segments[s]`.
pub struct Left<'a> {
    pub data: &'a [f32],
    pub rows: &'a [usize],
    pub segments: &'a [usize],
    pub run: usize,
}

impl Left<'_> {
    /// Panics unless a product into `target` stays within both operands.
    pub(super) fn check<S: Simd>(&self, panels: &[f32], target: &Target) {
        let (depth, furthest) =
            (self.segments.len() * self.run, |offsets: &[usize]| offsets.iter().copied().max().unwrap_or(0));
        assert!(self.rows.len() == target.rows && target.columns.next_multiple_of(S::PANEL) * depth <= panels.len());
        assert!(depth == 0 || furthest(self.rows) + furthest(self.segments) + self.run <= self.data.len());
    }
}

/// Fills `target` with `left` times the matrix whose `panels` are given.
pub fn multiply<S: Simd>(simd: S, left: &Left, panels: &[f32], target: &Target) {
    let (depth, tiles) = (left.segments.len() * left.run, left.rows.len().div_ceil(S::TILE_ROWS));
    let (panel_len, panel_count) = (depth * S::PANEL, target.columns.div_ceil(S::PANEL));
    let whole = target.columns / S::PANEL;
    left.check::<S>(panels, target);

    // The depth is cut into slices of whole segments, or of equal parts of one.
    let most = (SLICE_BYTES / size_of::<f32>() / S::PANEL).min(LONGEST_SUM);
    let (parts, groups) =
        (left.run.div_ceil(most).max(1), left.segments.len().div_ceil((most / left.run.max(1)).max(1)));
    // Tiles are of nearly equal height: a last one of a single row would wait on its own sums.
    let (height, taller) = (left.rows.len() / tiles, left.rows.len() % tiles);
    let (partial, by_rows, mut done) = (target.partial(), depth <= SHALLOW, 0);
    for slice in 0..groups * parts {
        let segments = &left.segments[share(left.segments.len(), groups, slice / parts)];
        let run = share(left.run, parts, slice % parts);
        let (slice_depth, last) = (segments.len() * run.len(), slice + 1 == groups * parts);
        let step = Step {
            left: left.data.as_ptr().wrapping_add(run.start),
            rows: left.rows,
            segments,
            run: run.len(),
            panels: panels.as_ptr().wrapping_add(done * S::PANEL),
            panel_len,
            // The tiles of one panel share the prefetching of the panel that comes after them.
            ahead_down: (slice_depth * S::PANEL).div_ceil(tiles),
            ahead_step: (UNROLL * S::PANEL).div_ceil(tiles).min(S::PANEL.div_ceil(32) * 16),
            target: if last { target } else { &partial },
            accumulate: slice > 0,
        };
        let sweep = |own: Range<usize>, next: usize| {
            let width = S::PANEL.min(target.columns - own.start * S::PANEL);
            for (first, count, height) in [(0, taller, height + 1), (taller, tiles - taller, height)] {
                let ahead = panels.as_ptr().wrapping_add(next + first * step.ahead_down);
                let tiles = Tiles { top: first * (height + 1), count, panels: own.clone(), ahead };
                if count > 0 {
                    // SAFETY: the check above covers every row, segment and panel, and tiles partition the target.
                    unsafe { micro::multiply(simd, &step, &tiles, [height, width]) };
                }
            }
        };
        let streamed = if left.rows.len() == 1 { whole / STREAMS * STREAMS } else { 0 };
        for first in (0..streamed).step_by(STREAMS) {
            // SAFETY: likewise.
            unsafe { micro::multiply_row(simd, &step, first) };
        }
        if by_rows {
            for own in [streamed..whole, whole..panel_count].into_iter().filter(|own| !own.is_empty()) {
                sweep(own.clone(), (own.start + panel_count) * panel_len + done * S::PANEL);
            }
        } else {
            for panel in streamed..panel_count {
                let next = match (panel + 1 == panel_count, last) {
                    (false, _) => (panel + 1) * panel_len + done * S::PANEL,
                    (true, false) => (done + slice_depth) * S::PANEL,
                    (true, true) => panel_count * panel_len,
                };
                sweep(panel..panel + 1, next);
            }
        }
        done += slice_depth;
    }
}
