//! One thread's part of a product: cuts it to fit the caches, and feeds the micro-kernel.

#![allow(unsafe_code)]

use super::micro::{self, Step, TILE_ROWS, UNROLL};
use crate::context::share;
use crate::epilogue::Target;
use crate::simd::Simd;

pub fn knob(name: &'static str, default: usize) -> usize {
    std::env::var(name).map_or(default, |v| v.parse().unwrap())
}
static KC: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| knob("KC", 384));
static ORDER: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| knob("ORDER", 0));

/// Left rows that are read where they lie: row `r` is, for each segment `s`, `run` elements at `rows[r] + segments[s]`.
pub struct Left<'a> {
    pub data: &'a [f32],
    pub rows: &'a [usize],
    pub segments: &'a [usize],
    pub run: usize,
}

/// Fills `target` with `left` times the matrix whose `panels` are given.
pub fn multiply<S: Simd>(simd: S, left: &Left, panels: &[f32], target: &Target) {
    let (depth, tiles) = (left.segments.len() * left.run, left.rows.len().div_ceil(TILE_ROWS));
    let (panel_len, panel_count) = (depth * S::PANEL, target.columns.div_ceil(S::PANEL));
    let furthest = |offsets: &[usize]| offsets.iter().copied().max().unwrap_or(0);
    assert!(left.rows.len() == target.rows && panel_count * panel_len <= panels.len());
    assert!(depth == 0 || furthest(left.rows) + furthest(left.segments) + left.run <= left.data.len());

    // The depth is cut into slices of whole segments, or of equal parts of one.
    let parts = left.run.div_ceil(*KC).max(1);
    let groups = left.segments.len().div_ceil((*KC / left.run.max(1)).max(1));
    let (partial, mut done) = (target.partial(), 0);
    for slice in 0..groups * parts {
        let segments = &left.segments[share(left.segments.len(), groups, slice / parts)];
        let run = share(left.run, parts, slice % parts);
        let (slice_depth, last) = (segments.len() * run.len(), slice + 1 == groups * parts);
        let per_tile = (slice_depth * S::PANEL).div_ceil(tiles);
        let ahead_step = (UNROLL * S::PANEL).div_ceil(tiles).min(S::PANEL.div_ceil(32) * 16);
        let by_rows = depth <= *ORDER;
        let one = |panel: usize, tile: usize| {
            let here = panel * panel_len + done * S::PANEL;
            let next = match (by_rows || panel + 1 == panel_count, last) {
                (false, _) => here + panel_len,
                (true, _) if by_rows => here + panel_count * panel_len,
                (true, false) => (done + slice_depth) * S::PANEL,
                (true, true) => panel_count * panel_len,
            };
            let own = share(left.rows.len(), tiles, tile);
            let row =
                |row: usize| left.data.as_ptr().wrapping_add(left.rows[(own.start + row).min(own.end - 1)] + run.start);
            let step = Step {
                rows: std::array::from_fn(row),
                segments,
                run: run.len(),
                panel: panels.as_ptr().wrapping_add(here),
                ahead: panels.as_ptr().wrapping_add(next + tile * per_tile),
                ahead_step,
                target: if last { target } else { &partial },
                at: [own.start, panel * S::PANEL],
                accumulate: slice > 0,
            };
            // SAFETY: the assertions above cover every row, segment and panel, and tiles partition the target.
            unsafe { micro::multiply(simd, &step, own.len(), S::PANEL.min(target.columns - panel * S::PANEL)) };
        };
        if by_rows {
            (0..tiles).for_each(|tile| (0..panel_count).for_each(|panel| one(panel, tile)));
        } else {
            (0..panel_count).for_each(|panel| (0..tiles).for_each(|tile| one(panel, tile)));
        }
        done += slice_depth;
    }
}
