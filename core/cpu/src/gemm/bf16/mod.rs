//! GEMMs whose operands are rounded to bf16, on x86, for users who ask for that. Accumulators stay f32.
//!
//! Weights stay f32 in memory too: a task rounds what it needs next while the tiles work.

#![allow(unsafe_code)]

mod round;
mod square;

use std::arch::x86_64::__m512;

use arrayvec::ArrayVec;

use self::round::{CHUNKS_IN_STEP, Piece, Rounder};
use super::Left;
use crate::context::share;
use crate::epilogue::Target;
use crate::simd::{Amx, Avx512, Simd, TILE};

/// The rows of a block, the columns of a strip, and the K of a step.
pub const SIDE: usize = 2 * TILE;
/// The words in one step of a block or a strip.
const SQUARE: usize = SIDE * TILE;
/// The most steps in a slice of K. A task's squares of that many stay in the second-level cache.
const SLICE: usize = 12;

#[derive(Clone, Copy)]
pub struct Bf16 {
    simd: Avx512,
    amx: Option<Amx>,
}

impl Bf16 {
    /// `Some` if bf16 is the faster for a whole GEMM, whose K is `segments` of `run`.
    pub fn choose<S: Simd>(simd: S, height: usize, width: usize, segments: usize, run: usize) -> Option<Self> {
        let simd = simd.as_avx512().filter(|simd| simd.rounds_to_bf16())?;
        let dispatch = Self { simd, amx: simd.amx() };
        // Cycles for each unit of K.
        let (rows, columns) = (height.next_multiple_of(TILE) as f64, width.next_multiple_of(SIDE) as f64);
        let bf16_cycles = rows * columns / if dispatch.amx.is_some() { 256.0 } else { 64.0 } + (rows + columns) / 8.0;
        let padded = (segments * run.div_ceil(TILE)).next_multiple_of(2) * TILE;
        let f32_cycles = height as f64 * width.next_multiple_of(TILE) as f64 / 28.0;
        (bf16_cycles * ((padded + SIDE / 2) as f64) < f32_cycles * (segments * run) as f64).then_some(dispatch)
    }

    /// The floats that [`Bf16::multiply`] needs for so many rows.
    pub fn scratch_len(self, rows: usize) -> usize {
        (rows.div_ceil(SIDE) + 2) * SLICE * SQUARE + SIDE * SIDE
    }

    /// Like [`super::multiply`].
    pub fn multiply(self, left: &Left, panels: &[f32], target: &Target, scratch: &mut [f32]) {
        left.check::<Avx512>(panels, target);
        let scratch = &mut scratch[..self.scratch_len(target.rows)];
        self.simd.run(
            #[inline(always)]
            || self.slices(left, panels, target, scratch),
        )
    }

    #[inline(always)]
    fn slices(self, left: &Left, panels: &[f32], target: &Target, scratch: &mut [f32]) {
        let (simd, tiles, partial) = (self.simd, self.amx.map(Amx::tiles), target.partial());
        let in_segment = left.run.div_ceil(TILE);
        let k = left.segments.len() * left.run;
        let piece = |number: usize| {
            let (segment, at) = (number / in_segment, number % in_segment * TILE);
            left.segments.get(segment).map_or_else(Piece::default, |offset| Piece {
                offset: offset + at,
                k: segment * left.run + at,
                len: TILE.min(left.run - at),
            })
        };
        let all_steps = (left.segments.len() * in_segment).div_ceil(2);
        let (slices, blocks, strips) =
            (all_steps.div_ceil(SLICE), target.rows.div_ceil(SIDE), target.columns.div_ceil(SIDE));
        let strip_at = |strip: usize| panels.as_ptr().wrapping_add(strip / 2 * k * Avx512::PANEL + strip % 2 * SIDE);
        let (acc, room) = scratch.split_at_mut(SIDE * SIDE);
        let room = room.as_mut_ptr();
        for slice in 0..slices {
            let slice_steps = share(all_steps, slices, slice);
            let steps: ArrayVec<_, SLICE> =
                slice_steps.clone().map(|step| [piece(2 * step), piece(2 * step + 1)]).collect();
            let (chunks, unit) = (steps.len() * CHUNKS_IN_STEP, steps.len() * SQUARE);
            // The strip in use and the next are double-buffered.
            let (rows_at, columns_at) = (
                |block: usize| room.wrapping_add((2 + block) * unit),
                |strip: usize| room.wrapping_add(strip % 2 * unit),
            );
            let rounder = Rounder { simd, left, steps: &steps };
            let last = slice + 1 == slices;
            let first_k = steps[0][0].k;
            let next_k = if last { k } else { piece(2 * slice_steps.end).k };
            // SAFETY: `multiply` checked the operands and the room, and the blocks and strips partition the target.
            unsafe {
                for chunk in 0..chunks {
                    rounder.columns(strip_at(0), chunk, columns_at(0));
                    rounder.rows(0, chunk, rows_at(0));
                }
                for strip in 0..strips {
                    // The strip after the next is prefetched: of this slice, the following one, or the following task.
                    let mut prefetch_at = match (strip + 2).checked_sub(strips) {
                        None => strip_at(strip + 2).wrapping_add(first_k * Avx512::PANEL),
                        Some(_) if last => strip_at(strip + 2),
                        Some(over) => strip_at(over).wrapping_add(next_k * Avx512::PANEL),
                    };
                    let fetches = SIDE.div_ceil(blocks);
                    for block in 0..blocks {
                        let at = [block * SIDE, strip * SIDE];
                        let size = [SIDE.min(target.rows - at[0]), SIDE.min(target.columns - at[1])];
                        let mut rows = if strip == 0 && block + 1 < blocks { 0..chunks } else { 0..0 };
                        let mut columns = if strip + 1 < strips { share(chunks, blocks, block) } else { 0..0 };
                        let (due, pauses) = (rows.len() + columns.len(), steps.len());
                        let (finished, mut owed) = (if last { target } else { &partial }, 0);
                        let mut unfetched = at[0]..at[0] + size[0];
                        let rows_in_pause = SIDE.div_ceil(pauses);
                        let mut meanwhile = std::convert::identity(
                            #[inline(always)]
                            || {
                                for _ in 0..fetches {
                                    simd.prefetch(prefetch_at);
                                    simd.prefetch(prefetch_at.wrapping_add(TILE));
                                    prefetch_at = prefetch_at.wrapping_add(Avx512::PANEL);
                                }
                                for row in unfetched.by_ref().take(rows_in_pause) {
                                    finished.prefetch::<Avx512, 1, 2>(simd, [row, at[1]]);
                                }
                                owed += due;
                                while owed >= pauses {
                                    owed -= pauses;
                                    if let Some(chunk) = rows.next() {
                                        rounder.rows(at[0] + SIDE, chunk, rows_at(block + 1));
                                    } else if let Some(chunk) = columns.next() {
                                        rounder.columns(strip_at(strip + 1), chunk, columns_at(strip + 1));
                                    }
                                }
                            },
                        );
                        let squares = [rows_at(block).cast_const(), columns_at(strip)];
                        match &tiles {
                            Some(tiles) if size[0] > TILE => {
                                square::on_tiles::<true>(tiles, squares, steps.len(), acc, meanwhile)
                            }
                            Some(tiles) => square::on_tiles::<false>(tiles, squares, steps.len(), acc, meanwhile),
                            None => {
                                (0..pauses).for_each(|_| meanwhile());
                                square::on_vectors(squares, steps.len(), size[0], acc);
                            }
                        }
                        store(simd, finished, acc, at, size, slice > 0);
                    }
                }
            }
        }
    }
}

/// # Safety
/// `size` rows and columns `at` a row and column lie within the target.
#[inline(always)]
unsafe fn store(simd: Avx512, target: &Target, acc: &[f32], at: [usize; 2], size: [usize; 2], accumulate: bool) {
    const ROWS: usize = 8;
    let whole = if size[1] == SIDE { size[0] / ROWS * ROWS } else { 0 };
    for row in (0..whole).step_by(ROWS) {
        let block: [[__m512; 2]; ROWS] =
            bytemuck::pod_read_unaligned(bytemuck::cast_slice(&acc[row * SIDE..][..ROWS * SIDE]));
        // SAFETY: the caller vouches for these rows.
        unsafe { target.store(simd, block, [at[0] + row, at[1]], TILE, accumulate) };
    }
    for row in whole..size[0] {
        for column in (0..size[1]).step_by(TILE) {
            let vector = simd.read(&acc[row * SIDE + column..][..TILE]);
            let lanes = TILE.min(size[1] - column);
            // SAFETY: as above.
            unsafe { target.store(simd, [[vector]], [at[0] + row, at[1] + column], lanes, accumulate) };
        }
    }
}
