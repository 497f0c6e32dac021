//! The micro-kernel: up to six rows by one panel, summed in registers.
//!
//! Each step broadcasts one element of each left row and multiplies it into one row of the panel. The left matrix is
//! never packed: a row is found through an offset and may be scattered in segments, and so a conv needs no im2col.

#![allow(unsafe_code)]

use crate::epilogue::Target;
use crate::simd::Simd;

pub const UNROLL: usize = 4;

/// What the calls over one slice of the depth share.
pub struct Step<'a> {
    /// Row `r` of the left matrix is, for each segment `s`, `run` elements from `left + rows[r] + segments[s]`.
    pub left: *const f32,
    pub rows: &'a [usize],
    pub segments: &'a [usize],
    pub run: usize,
    /// How far prefetching advances every `UNROLL` steps.
    pub ahead_step: usize,
    pub target: &'a Target<'a>,
    pub accumulate: bool,
}

/// Computes the block of `size` rows and columns `at` a row and column of the target, from the rows of `panel`.
/// Meanwhile it prefetches from `ahead`, which may point anywhere.
///
/// # Safety
/// `step` and `panel` are valid for the reads described, and the block lies within the target and is at least one by
/// one and at most `S::TILE_ROWS` by `S::PANEL`.
#[inline(always)]
pub unsafe fn multiply<S: Simd>(
    simd: S,
    step: &Step,
    panel: *const f32,
    ahead: *const f32,
    at: [usize; 2],
    size: [usize; 2],
) {
    let [rows, columns] = size;
    macro_rules! choose {
        ($($m:literal)*) => {
            match (rows, columns.div_ceil(S::LANES)) {$(
                ($m, 1) if const { S::TILE_ROWS >= $m } => tile::<S, $m, 1>,
                ($m, 2) if const { S::TILE_ROWS >= $m } => tile::<S, $m, 2>,
                ($m, 3) if const { S::TILE_ROWS >= $m && S::TILE_VECTORS > 2 } => tile::<S, $m, 3>,
                ($m, 4) if const { S::TILE_ROWS >= $m && S::TILE_VECTORS > 3 } => tile::<S, $m, 4>,
            )*
                _ => unreachable!("the block fits a tile"),
            }
        };
    }
    // SAFETY: the caller's duties are the same.
    unsafe { choose!(1 2 3 4 5 6)(simd, step, panel, ahead, at, (columns - 1) % S::LANES + 1) }
}

unsafe fn tile<S: Simd, const M: usize, const V: usize>(
    simd: S,
    step: &Step,
    panel: *const f32,
    ahead: *const f32,
    at: [usize; 2],
    last_lanes: usize,
) {
    // SAFETY: `multiply`'s caller vouches for every address; a panel is padded, so its rows are whole vectors.
    simd.run(
        #[inline(always)]
        move || unsafe {
            step.target.prefetch::<S, M, V>(simd, at);
            let mut sums = [[simd.splat(0.0); V]; M];
            let (mut panel, mut ahead) = (panel, ahead);
            let offsets = &step.rows[at[0]..][..M];
            let rows: [*const f32; M] = std::array::from_fn(|row| step.left.wrapping_add(offsets[row]));
            for &segment in step.segments {
                let mut k = segment;
                let end = segment + step.run;
                macro_rules! advance {
                    ($by:expr) => {
                        let mut right = [simd.splat(0.0); V];
                        for (vector, right) in right.iter_mut().enumerate() {
                            *right = simd.load(panel.add($by * S::PANEL + vector * S::LANES), S::LANES);
                        }
                        for (sums, row) in sums.iter_mut().zip(rows) {
                            let left = simd.splat(*row.add(k).add($by));
                            for (sum, right) in sums.iter_mut().zip(right) {
                                *sum = simd.mul_add(left, right, *sum);
                            }
                        }
                    };
                }
                while S::UNROLLS && k + UNROLL <= end {
                    for line in 0..S::PANEL.div_ceil(32) {
                        simd.prefetch(ahead.wrapping_add(line * 16));
                    }
                    ahead = ahead.wrapping_add(step.ahead_step);
                    advance!(0);
                    advance!(1);
                    advance!(2);
                    advance!(3);
                    (k, panel) = (k + UNROLL, panel.add(UNROLL * S::PANEL));
                }
                while k < end {
                    advance!(0);
                    (k, panel) = (k + 1, panel.add(S::PANEL));
                }
            }
            // Two copies, so that the usual one has no masked loads or stores in it.
            if last_lanes == S::LANES {
                step.target.store(simd, sums, at, S::LANES, step.accumulate);
            } else {
                step.target.store(simd, sums, at, last_lanes, step.accumulate);
            }
        },
    );
}
