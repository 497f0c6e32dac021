//! Accumulates 32 rows by 32 columns over the steps of a slice, on AMX or with AVX-512's bf16 dot product.

use std::arch::x86_64::*;

use super::{SIDE, SQUARE};
use crate::simd::{TILE, Tiles};

/// The lower half is computed only if it is `TALL`. The vector units are idle here, and `meanwhile` gives them work.
///
/// # Safety
/// `left` and `right` hold the squares of `steps`.
#[inline(always)]
pub unsafe fn on_tiles<const TALL: bool>(
    tiles: &Tiles,
    [mut left, mut right]: [*const f32; 2],
    steps: usize,
    acc: &mut [f32],
    mut meanwhile: impl FnMut(),
) {
    tiles.zero_square();
    for _ in 0..steps {
        // SAFETY: the caller vouches for these squares.
        unsafe {
            tiles.load::<4>(left, TILE);
            tiles.load::<6>(right, TILE);
            tiles.add_bf16::<0, 4, 6>();
            tiles.load::<7>(right.add(SQUARE / 2), TILE);
            tiles.add_bf16::<1, 4, 7>();
            if TALL {
                tiles.load::<5>(left.add(SQUARE / 2), TILE);
                tiles.add_bf16::<2, 5, 6>();
                tiles.add_bf16::<3, 5, 7>();
            }
        }
        meanwhile();
        (left, right) = (left.wrapping_add(SQUARE), right.wrapping_add(SQUARE));
    }
    tiles.store_square(acc, SIDE, TALL);
}

/// For at least the first `rows`.
///
/// # Safety
/// `left` and `right` hold the squares of `steps`.
#[target_feature(enable = "avx512f,avx512dq,avx512bw,avx512vl,avx512bf16")]
pub unsafe fn on_vectors([left, right]: [*const f32; 2], steps: usize, rows: usize, acc: &mut [f32]) {
    const ROWS: usize = 8;
    for (first, out) in (0..rows).step_by(ROWS).zip(acc.chunks_exact_mut(ROWS * SIDE)) {
        let mut block = [[_mm512_setzero_ps(); 2]; ROWS];
        // SAFETY: the caller vouches for the squares, `out` holds the block, and any bits are a vector of bf16.
        unsafe {
            let pairs = std::mem::transmute::<__m512, __m512bh>;
            for step in 0..steps {
                let (left, right) = (left.add(step * SQUARE + first * TILE), right.add(step * SQUARE));
                for at in 0..TILE {
                    let halves = [0, 1].map(|half| pairs(_mm512_loadu_ps(right.add((half * TILE + at) * TILE))));
                    for (row, acc) in block.iter_mut().enumerate() {
                        let word = pairs(_mm512_set1_ps(*left.add(row * TILE + at)));
                        for (sum, half) in acc.iter_mut().zip(halves) {
                            *sum = _mm512_dpbf16_ps(*sum, word, half);
                        }
                    }
                }
            }
            out.as_mut_ptr().cast::<[[__m512; 2]; ROWS]>().write_unaligned(block);
        }
    }
}
