//! One thread's part of a product: cuts it to fit the caches, and feeds the micro-kernel.

#![allow(unsafe_code)]

use super::micro::{self, Step, UNROLL};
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

/// Fills `target` with `left` times the matrix whose `panels` are given.
pub fn multiply<S: Simd>(simd: S, left: &Left, panels: &[f32], target: &Target) {
    let (depth, tiles) = (left.segments.len() * left.run, left.rows.len().div_ceil(S::TILE_ROWS));
    let (panel_len, panel_count) = (depth * S::PANEL, target.columns.div_ceil(S::PANEL));
    let furthest = |offsets: &[usize]| offsets.iter().copied().max().unwrap_or(0);
    assert!(left.rows.len() == target.rows && panel_count * panel_len <= panels.len());
    assert!(depth == 0 || furthest(left.rows) + furthest(left.segments) + left.run <= left.data.len());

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
            ahead_step: (UNROLL * S::PANEL).div_ceil(tiles).min(S::PANEL.div_ceil(32) * 16),
            target: if last { target } else { &partial },
            accumulate: slice > 0,
        };
        let per_tile = (slice_depth * S::PANEL).div_ceil(tiles);
        let (outer, inner) = if by_rows { (tiles, panel_count) } else { (panel_count, tiles) };
        for outer in 0..outer {
            for inner in 0..inner {
                let (tile, panel) = if by_rows { (outer, inner) } else { (inner, outer) };
                // The tiles of one panel share the prefetching of the panel that comes after them.
                let here = panel * panel_len + done * S::PANEL;
                let next = match (panel + 1 == panel_count, last) {
                    _ if by_rows => here + panel_count * panel_len,
                    (false, _) => here + panel_len,
                    (true, false) => (done + slice_depth) * S::PANEL,
                    (true, true) => panel_count * panel_len,
                };
                let [here, ahead] = [here, next + tile * per_tile].map(|at| panels.as_ptr().wrapping_add(at));
                let at = [tile * height + tile.min(taller), panel * S::PANEL];
                let size = [height + usize::from(tile < taller), S::PANEL.min(target.columns - at[1])];
                // SAFETY: the assertions above cover every row, segment and panel, and tiles partition the target.
                unsafe { micro::multiply(simd, &step, here, ahead, at, size) };
            }
        }
        done += slice_depth;
    }
}
