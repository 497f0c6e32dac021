//! The micro-kernel: up to six rows by one panel, accumulated in registers.
//!
//! Each step broadcasts one element of each left row and multiplies it into one row of the panel. The left matrix is
//! never packed: a row is found through an offset and may be scattered in segments, and so a conv needs no im2col.

#![allow(unsafe_code)]

use std::ops::Range;

use crate::epilogue::Target;
use crate::simd::Simd;

pub const UNROLL: usize = 4;
/// The rows of a tile that is one vector wide: enough accumulators to hide their latency.
pub const NARROW_TILE_ROWS: usize = if cfg!(target_family = "wasm") { 4 } else { 8 };
pub const STREAMS: usize = 4;
/// How far ahead of each stream its floats are prefetched.
const GEMV_PREFETCH_DISTANCE: usize = 256;

/// In every [`UNROLL`] steps. Where few tiles share a panel, each prefetches three times as many.
pub const fn prefetched_lines<S: Simd>() -> usize {
    S::PANEL.div_ceil(32)
}

/// What the calls over one slice of K share.
pub struct KSlice<'a> {
    /// Row `r` of the left matrix is, for each segment `s`, `run` elements from `left + rows[r] + segments[s]`.
    pub left: *const f32,
    pub rows: &'a [usize],
    pub segments: &'a [usize],
    pub run: usize,
    /// The slice's first row in the first panel, and the distance to the next panel.
    pub panels: *const f32,
    pub panel_len: usize,
    /// How far prefetching advances every `UNROLL` steps, and from one tile to the one below.
    pub prefetch_step: usize,
    pub prefetch_down: usize,
    pub target: &'a Target<'a>,
    pub accumulate: bool,
}

/// Tiles of one size. One call takes many, since a tile of small K is hardly longer than a call.
pub struct Tiles {
    /// The first row, and the number of tiles down from there.
    pub top: usize,
    pub count: usize,
    pub panels: Range<usize>,
    /// Where the first tile prefetches, which may be anywhere.
    pub prefetch_at: *const f32,
}

/// Computes `tiles` of `size` rows and columns, row by row.
///
/// # Safety
/// `k_slice` is valid for the reads described, the tiles lie within the target, and each is at least one by one and at
/// most `S::TILE_ROWS` by `S::PANEL`, or [`NARROW_TILE_ROWS`] by a vector.
#[inline(always)]
pub unsafe fn multiply<S: Simd>(simd: S, k_slice: &KSlice, tiles: &Tiles, [rows, columns]: [usize; 2]) {
    macro_rules! choose {
        ($($m:literal)*) => {
            match (rows, columns.div_ceil(S::LANES)) {$(
                ($m, 1) if const { S::TILE_ROWS >= $m } => sweep::<S, $m, 1>,
                ($m, 2) if const { S::TILE_ROWS >= $m } => sweep::<S, $m, 2>,
                ($m, 3) if const { S::TILE_ROWS >= $m && S::TILE_VECTORS > 2 } => sweep::<S, $m, 3>,
                ($m, 4) if const { S::TILE_ROWS >= $m && S::TILE_VECTORS > 3 } => sweep::<S, $m, 4>,
            )*
                (7, 1) if const { NARROW_TILE_ROWS >= 7 } => sweep::<S, 7, 1>,
                (8, 1) if const { NARROW_TILE_ROWS >= 8 } => sweep::<S, 8, 1>,
                _ => unreachable!("the block fits a tile"),
            }
        };
    }
    // SAFETY: the caller's duties are the same.
    unsafe { choose!(1 2 3 4 5 6)(simd, k_slice, tiles, (columns - 1) % S::LANES + 1) }
}

/// Computes a single row with [`STREAMS`] whole panels from `first` on. It is as fast as the panels can be read, and
/// several streams keep more reads in flight than one does.
///
/// # Safety
/// As for [`multiply`].
pub unsafe fn gemv<S: Simd>(simd: S, k_slice: &KSlice, first: usize) {
    simd.run(
        #[inline(always)]
        // SAFETY: the caller vouches for every address.
        || unsafe {
            let mut acc = [[simd.splat(0.0); 4]; STREAMS];
            let mut panels = k_slice.panels.add(first * k_slice.panel_len);
            for &segment in k_slice.segments {
                for offset in segment..segment + k_slice.run {
                    let left = simd.splat(*k_slice.left.add(k_slice.rows[0] + offset));
                    for (stream, acc) in acc.iter_mut().enumerate() {
                        let row = panels.add(stream * k_slice.panel_len);
                        for line in 0..S::PANEL.div_ceil(16) {
                            simd.prefetch(row.wrapping_add(GEMV_PREFETCH_DISTANCE + 16 * line));
                        }
                        for (vector, sum) in acc[..S::TILE_VECTORS].iter_mut().enumerate() {
                            *sum = simd.mul_add(left, simd.load(row.add(vector * S::LANES), S::LANES), *sum);
                        }
                    }
                    panels = panels.add(S::PANEL);
                }
            }
            for (panel, acc) in (first..).zip(acc) {
                for (pair, acc) in acc[..S::TILE_VECTORS].as_chunks::<2>().0.iter().enumerate() {
                    k_slice.target.store(
                        simd,
                        [*acc],
                        [0, panel * S::PANEL + 2 * pair * S::LANES],
                        S::LANES,
                        k_slice.accumulate,
                    );
                }
            }
        },
    );
}

/// # Safety
/// As for [`multiply`].
unsafe fn sweep<S: Simd, const M: usize, const V: usize>(simd: S, k_slice: &KSlice, tiles: &Tiles, last_lanes: usize) {
    simd.run(
        #[inline(always)]
        || {
            for down in 0..tiles.count {
                let top = tiles.top + down * M;
                let mut prefetch_at = tiles.prefetch_at.wrapping_add(down * k_slice.prefetch_down);
                let offsets = &k_slice.rows[top..][..M];
                let rows: [*const f32; M] = std::array::from_fn(|row| k_slice.left.wrapping_add(offsets[row]));
                for panel in tiles.panels.clone() {
                    let at = [top, panel * S::PANEL];
                    k_slice.target.prefetch::<S, M, V>(simd, at);
                    // So few tiles share a panel that they wait for memory.
                    if k_slice.prefetch_step >= S::PANEL {
                        simd.fetch_now(
                            prefetch_at,
                            k_slice.segments.len() * k_slice.run / UNROLL * k_slice.prefetch_step,
                        );
                    }
                    // SAFETY: `multiply`'s caller vouches for every address.
                    unsafe {
                        let acc = sum::<S, M, V>(
                            simd,
                            k_slice,
                            rows,
                            k_slice.panels.add(panel * k_slice.panel_len),
                            prefetch_at,
                        );
                        // Two copies, so that the usual one has no masked loads or stores in it.
                        if last_lanes == S::LANES {
                            k_slice.target.store(simd, acc, at, S::LANES, k_slice.accumulate);
                        } else {
                            k_slice.target.store(simd, acc, at, last_lanes, k_slice.accumulate);
                        }
                    }
                    prefetch_at = prefetch_at.wrapping_add(k_slice.panel_len);
                }
            }
        },
    );
}

/// # Safety
/// The slice is readable in each of `rows` and at `panel`, which is padded, so that its rows are whole vectors.
#[inline(always)]
unsafe fn sum<S: Simd, const M: usize, const V: usize>(
    simd: S,
    k_slice: &KSlice,
    rows: [*const f32; M],
    mut panel: *const f32,
    mut prefetch_at: *const f32,
) -> [[S::Vector; V]; M] {
    let mut acc = [[simd.splat(0.0); V]; M];
    let prefetch_step = k_slice.prefetch_step;
    for &segment in k_slice.segments {
        let mut offset = segment;
        let end = segment + k_slice.run;
        macro_rules! advance {
            ($by:expr) => {
                // SAFETY: the caller vouches for this step of K.
                unsafe {
                    let mut right = [simd.splat(0.0); V];
                    for (vector, right) in right.iter_mut().enumerate() {
                        *right = simd.load(panel.add($by * S::PANEL + vector * S::LANES), S::LANES);
                    }
                    for (acc, row) in acc.iter_mut().zip(rows) {
                        let left = simd.splat(*row.add(offset).add($by));
                        for (sum, right) in acc.iter_mut().zip(right) {
                            *sum = simd.mul_add(left, right, *sum);
                        }
                    }
                }
            };
        }
        while S::UNROLLS && offset + UNROLL <= end {
            let lines = prefetched_lines::<S>();
            for line in 0..lines {
                simd.prefetch(prefetch_at.wrapping_add(line * 16));
            }
            if prefetch_step > lines * 16 {
                for line in lines..3 * lines {
                    simd.prefetch(prefetch_at.wrapping_add(line * 16));
                }
            }
            prefetch_at = prefetch_at.wrapping_add(prefetch_step);
            advance!(0);
            advance!(1);
            advance!(2);
            advance!(3);
            (offset, panel) = (offset + UNROLL, panel.wrapping_add(UNROLL * S::PANEL));
        }
        while offset < end {
            advance!(0);
            (offset, panel) = (offset + 1, panel.wrapping_add(S::PANEL));
        }
    }
    acc
}
