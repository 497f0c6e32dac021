//! The micro-kernel for bytes: up to six rows by one panel, summed in registers.

use super::{Extras, Left};
use crate::simd::Simd;

/// What happens to sums in registers. Each list is by column, from the panel's first, unless it says otherwise.
pub struct Finish<'a> {
    /// Where the sums start.
    pub offsets: &'a [i32],
    /// The product of a number for each row and one for each column is added.
    pub outer: Option<[&'a [i32]; 2]>,
    /// With these, a sum becomes the float `sum · factor + addend`; without, it stays an i32.
    pub affine: Option<[&'a [f32]; 2]>,
}

impl Finish<'_> {
    /// Completes sums that began at the offsets, of the rows from `first` on.
    ///
    /// # Safety
    /// `M` rows of `width` floats, `stride` apart, are writable at `out`.
    #[inline(always)]
    pub(super) unsafe fn store<S: Simd, const M: usize, const V: usize>(
        &self,
        simd: S,
        mut sums: [[S::Vector; V]; M],
        first: usize,
        out: *mut f32,
        [width, stride]: [usize; 2],
    ) {
        if let Some([by_row, by_column]) = self.outer.map(|lists| lists.map(bytemuck::cast_slice::<i32, f32>)) {
            for (row, sums) in sums.iter_mut().enumerate() {
                for (vector, sum) in sums.iter_mut().enumerate() {
                    *sum = simd.mul_add_words(simd.splat(by_row[first + row]), lanes(simd, by_column, vector), *sum);
                }
            }
        }
        if let Some([factors, addends]) = self.affine {
            for sums in &mut sums {
                for (vector, sum) in sums.iter_mut().enumerate() {
                    *sum = simd.add(
                        simd.mul(simd.word_to_float(*sum), lanes(simd, factors, vector)),
                        lanes(simd, addends, vector),
                    );
                }
            }
        }
        // SAFETY: the caller vouches for `width` floats of each row.
        unsafe {
            if width == V * S::LANES {
                for (row, sums) in sums.iter().enumerate() {
                    for (vector, &sum) in sums.iter().enumerate() {
                        simd.store(out.add(row * stride + vector * S::LANES), sum, S::LANES);
                    }
                }
            } else {
                store_ragged(simd, &{ sums }, out, [width, stride]);
            }
        }
    }
}

/// Apart, so that the usual tile is small and keeps its sums in registers.
///
/// # Safety
/// As for [`Finish::store`].
#[inline(never)]
unsafe fn store_ragged<S: Simd, const V: usize>(
    _: S,
    sums: &[[S::Vector; V]],
    out: *mut f32,
    [width, stride]: [usize; 2],
) {
    for (row, sums) in sums.iter().enumerate() {
        // SAFETY: a vector is its lanes, and `width` is less than a row of them.
        unsafe { out.add(row * stride).copy_from_nonoverlapping(sums.as_ptr().cast(), width) };
    }
}

/// A strip of rows by one panel.
pub struct Job<'a> {
    pub left: &'a Left<'a>,
    pub words: &'a [f32],
    pub steps: usize,
    pub extras: &'a [Extras],
    pub finish: &'a Finish<'a>,
    pub out: *mut f32,
    pub width: usize,
    pub stride: usize,
}

/// A dot in two steps takes two more registers, which the 16 of AVX2 have only for five rows.
pub fn tile_rows<S: Simd>(simd: S) -> usize {
    S::TILE_ROWS - usize::from(simd.dot_saturates() && S::TILE_VECTORS == 2)
}

/// # Safety
/// `steps` words of each segment of each row are readable, `words` has a row for each, and the extras lie among them.
/// `out` is writable for as many rows.
pub unsafe fn multiply<S: Simd>(simd: S, job: &Job) {
    let tiles = job.left.rows.len().div_ceil(tile_rows(simd));
    let (least, taller) = (job.left.rows.len() / tiles, job.left.rows.len() % tiles);
    for (first, count, height) in [(0, taller, least + 1), (taller * (least + 1), tiles - taller, least)] {
        macro_rules! choose {
            ($($m:literal)*) => {
                match (height, simd.has_fused_dot(), job.width > 2 * S::LANES) {$(
                    ($m, true, true) if const { S::TILE_VECTORS > 2 } => sweep::<S, $m, 4, true>,
                    ($m, _, true) if const { S::TILE_VECTORS > 2 } => sweep::<S, $m, 4, false>,
                    ($m, true, _) if const { S::MAY_FUSE_DOT } => sweep::<S, $m, 2, true>,
                    ($m, ..) if const { S::TILE_ROWS >= $m } => sweep::<S, $m, 2, false>,
                )*
                    _ => unreachable!("the rows fit a tile"),
                }
            };
        }
        if count > 0 {
            // SAFETY: the caller's duties are the same, and a fused tile has its instruction.
            unsafe { choose!(1 2 3 4 5 6)(simd, job, first, count) };
        }
    }
}

/// # Safety
/// As for [`multiply`], with `count` tiles from row `first` on. With `FUSED`, the processor has that dot.
unsafe fn sweep<S: Simd, const M: usize, const V: usize, const FUSED: bool>(
    simd: S,
    job: &Job,
    first: usize,
    count: usize,
) {
    run::<S, FUSED>(
        simd,
        #[inline(always)]
        || {
            for tile in 0..count {
                // SAFETY: the caller's duties are the same.
                unsafe { one_tile::<S, M, V, FUSED>(simd, job, first + tile * M) }
            }
        },
    );
}

/// # Safety
/// As for [`sweep`].
#[inline(always)]
unsafe fn one_tile<S: Simd, const M: usize, const V: usize, const FUSED: bool>(simd: S, job: &Job, first: usize) {
    let (Job { left, finish, .. }, zero) = (job, simd.splat(0.0));
    let starts = &left.rows[first..][..M];
    let rows: [*const u8; M] = std::array::from_fn(|row| left.data.as_ptr().wrapping_add(starts[row]));
    let (mut sums, mut panel) = ([[zero; V]; M], job.words.as_ptr());
    for sums in &mut sums {
        for (vector, sum) in sums.iter_mut().enumerate() {
            *sum = lanes(simd, bytemuck::cast_slice(finish.offsets), vector);
        }
    }
    let (mut ahead, ahead_step) = (left.ahead.next.get(), left.ahead.step);
    // SAFETY: the caller vouches for the rows, the words, the extras and the instruction.
    unsafe {
        for &segment in left.segments {
            for at in (0..job.steps).map(|step| segment + 4 * step) {
                simd.prefetch(ahead);
                ahead = ahead.wrapping_add(ahead_step);
                let mut right = [zero; V];
                for (vector, right) in right.iter_mut().enumerate() {
                    *right = simd.load(panel.add(vector * S::LANES), S::LANES);
                }
                for (sums, row) in sums.iter_mut().zip(rows) {
                    let left = simd.splat(row.add(at).cast::<f32>().read_unaligned());
                    for (sum, right) in sums.iter_mut().zip(right) {
                        *sum = if FUSED { simd.fused_dot(*sum, left, right) } else { simd.dot(*sum, left, right) };
                    }
                }
                panel = panel.add(S::PANEL);
            }
        }
        left.ahead.next.set(ahead);
        macro_rules! extras {
            ($($vector:literal)*) => {$(
                if const { !FUSED && S::MAY_FUSE_DOT && V > $vector } {
                    let Extras { places, words } = job.extras.get_unchecked($vector);
                    for (number, &[segment, at]) in places.iter().enumerate() {
                        let right = simd.load(words.as_ptr().add(number * S::LANES).cast(), S::LANES);
                        let at = left.segments.get_unchecked(segment as usize) + at as usize;
                        for (sums, row) in sums.iter_mut().zip(rows) {
                            let left = simd.splat(row.add(at).cast::<f32>().read_unaligned());
                            sums[$vector % V] = simd.dot(sums[$vector % V], left, right);
                        }
                    }
                }
            )*};
        }
        extras!(0 1 2 3);
        finish.store(simd, sums, first, job.out.add(first * job.stride), [job.width, job.stride]);
    }
}

#[inline(always)]
fn run<S: Simd, const FUSED: bool>(simd: S, work: impl FnOnce()) {
    if FUSED { simd.run_fused(work) } else { simd.run(work) }
}

#[inline(always)]
pub fn lanes<S: Simd>(simd: S, list: &[f32], vector: usize) -> S::Vector {
    simd.read(&list[vector * S::LANES..][..S::LANES])
}
