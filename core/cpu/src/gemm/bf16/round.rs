//! Rounds f32 operands to bf16, in the layout that tiles are loaded from.
//!
//! A *step* is 32 along K: two pieces of at most 16 floats that adjoin in a left row. Word `i` of a line holds
//! float `i` of each piece. A *square* is one step of 32 rows or columns, and has 32 lines: a row each on
//! the left, and on the right, for each 16 columns, a line for each `i`.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{SIDE, SQUARE};
use crate::gemm::Left;
use crate::simd::{Avx512, Simd, TILE};

/// Lines that are made at a time, between tile multiplications.
const CHUNK: usize = 8;
pub const CHUNKS_IN_STEP: usize = SIDE / CHUNK;

/// Where a piece starts in a left row and along K. One past the end has no length.
#[derive(Clone, Copy, Default)]
pub struct Piece {
    pub offset: usize,
    pub k: usize,
    pub len: usize,
}

pub struct Rounder<'a> {
    pub simd: Avx512,
    pub left: &'a Left<'a>,
    pub steps: &'a [[Piece; 2]],
}

impl Rounder<'_> {
    /// Makes one chunk of the squares at `out`, of the rows from `first` on. Rows past the last are left as they are.
    ///
    /// # Safety
    /// Every piece of every row is readable, and `out` has room for the squares of all steps.
    #[target_feature(enable = "avx512f,avx512dq,avx512bw,avx512vl,avx512bf16")]
    #[inline(never)]
    pub unsafe fn rows(&self, first: usize, chunk: usize, out: *mut f32) {
        let (step, line) = (chunk / CHUNKS_IN_STEP, chunk % CHUNKS_IN_STEP * CHUNK);
        let pieces = self.steps[step];
        let masks = pieces.map(|piece| ((1u32 << piece.len) - 1) as __mmask16);
        for (line, &row) in (line..line + CHUNK).zip(self.left.rows.iter().skip(first + line)) {
            // SAFETY: the caller vouches for the pieces and the room.
            unsafe {
                let [low, high] = pieces.map(|piece| self.left.data.as_ptr().add(row + piece.offset));
                self.simd.prefetch(low.wrapping_add(2 * SIDE));
                self.simd.prefetch(high.wrapping_add(2 * SIDE));
                let pair = [_mm512_maskz_loadu_ps(masks[0], low), _mm512_maskz_loadu_ps(masks[1], high)];
                write(pair, out.add(step * SQUARE + line * TILE));
            }
        }
    }

    /// Likewise for 32 columns of a panel, which start at `columns`.
    ///
    /// # Safety
    /// They are readable all along K, and `out` has room for the squares of all steps.
    #[target_feature(enable = "avx512f,avx512dq,avx512bw,avx512vl,avx512bf16")]
    #[inline(never)]
    pub unsafe fn columns(&self, columns: *const f32, chunk: usize, out: *mut f32) {
        let (step, first) = (chunk / CHUNKS_IN_STEP, chunk % CHUNKS_IN_STEP * CHUNK / 2);
        let pieces = self.steps[step];
        for at in first..first + CHUNK / 2 {
            for half in 0..2 {
                let mut pair = [_mm512_setzero_ps(); 2];
                for (floats, piece) in pair.iter_mut().zip(pieces).filter(|(_, piece)| at < piece.len) {
                    // SAFETY: the caller vouches for this row of the panel.
                    *floats = unsafe { _mm512_loadu_ps(columns.add((piece.k + at) * Avx512::PANEL + half * TILE)) };
                }
                // SAFETY: the caller vouches for the room.
                unsafe { write(pair, out.add(step * SQUARE + (half * TILE + at) * TILE)) };
            }
        }
    }
}

/// # Safety
/// The line at `out` is writable.
#[target_feature(enable = "avx512f,avx512dq,avx512bw,avx512vl,avx512bf16")]
#[inline]
unsafe fn write(pair: [__m512; 2], out: *mut f32) {
    const INTERLEAVED: [u16; 32] = {
        let (mut order, mut at) = ([0; 32], 0);
        while at < 32 {
            order[at] = (at / 2 + at % 2 * 16) as u16;
            at += 1;
        }
        order
    };
    // SAFETY: the caller vouches for the line, and both types are plain vectors of one size.
    unsafe {
        let rounded = std::mem::transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(pair[1], pair[0]));
        _mm512_storeu_si512(out.cast(), _mm512_permutexvar_epi16(cast(INTERLEAVED), rounded));
    }
}
