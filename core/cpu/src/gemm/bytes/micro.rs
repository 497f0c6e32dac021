//! The int8 micro-kernel: up to six rows by one panel, accumulated in registers.

use super::{Extras, Left};
use crate::simd::Simd;

/// What happens to accumulators in registers. Each list is by column, from the panel's first, unless it says otherwise.
pub struct Finish<'a> {
    /// Where the accumulators start.
    pub offsets: &'a [i32],
    /// The product of a number for each row and one for each column is added.
    pub outer: Option<[&'a [i32]; 2]>,
    /// With these, a sum becomes the float `sum · factor + addend`; without, it stays an i32.
    pub affine: Option<[&'a [f32]; 2]>,
}

impl Finish<'_> {
    /// Completes accumulators that began at the offsets, of the rows from `first` on.
    ///
    /// # Safety
    /// `M` rows of `width` floats, `stride` apart, are writable at `out`.
    #[inline(always)]
    pub(super) unsafe fn store<S: Simd, const M: usize, const V: usize>(
        &self,
        simd: S,
        mut acc: [[S::Vector; V]; M],
        first: usize,
        out: *mut f32,
        [width, stride]: [usize; 2],
    ) {
        if let Some([by_row, by_column]) = self.outer.map(|lists| lists.map(bytemuck::cast_slice::<i32, f32>)) {
            for (row, acc) in acc.iter_mut().enumerate() {
                for (vector, sum) in acc.iter_mut().enumerate() {
                    *sum = simd.mul_add_words(simd.splat(by_row[first + row]), lanes(simd, by_column, vector), *sum);
                }
            }
        }
        if let Some([factors, addends]) = self.affine {
            for acc in &mut acc {
                for (vector, sum) in acc.iter_mut().enumerate() {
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
                for (row, acc) in acc.iter().enumerate() {
                    for (vector, &sum) in acc.iter().enumerate() {
                        simd.store(out.add(row * stride + vector * S::LANES), sum, S::LANES);
                    }
                }
            } else {
                store_ragged(simd, &{ acc }, out, [width, stride]);
            }
        }
    }
}

/// Apart, so that the usual tile is small and keeps its accumulators in registers.
///
/// # Safety
/// As for [`Finish::store`].
#[inline(never)]
unsafe fn store_ragged<S: Simd, const V: usize>(
    _: S,
    acc: &[[S::Vector; V]],
    out: *mut f32,
    [width, stride]: [usize; 2],
) {
    for (row, acc) in acc.iter().enumerate() {
        // SAFETY: a vector is its lanes, and `width` is less than a row of them.
        unsafe { out.add(row * stride).copy_from_nonoverlapping(acc.as_ptr().cast(), width) };
    }
}

/// A strip of rows by one panel.
pub struct MicroKernelArgs<'a> {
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
pub unsafe fn multiply<S: Simd>(simd: S, args: &MicroKernelArgs) {
    let tiles = args.left.rows.len().div_ceil(tile_rows(simd));
    let least = args.left.rows.len() / tiles;
    let taller = args.left.rows.len() % tiles;
    for (first, count, height) in [(0, taller, least + 1), (taller * (least + 1), tiles - taller, least)] {
        macro_rules! choose {
            ($($m:literal)*) => {
                match (height, simd.has_fused_dot(), args.width > 2 * S::LANES) {$(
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
            unsafe { choose!(1 2 3 4 5 6)(simd, args, first, count) };
        }
    }
}

/// # Safety
/// As for [`multiply`], with `count` tiles from row `first` on. With `FUSED`, the processor has that dot.
unsafe fn sweep<S: Simd, const M: usize, const V: usize, const FUSED: bool>(
    simd: S,
    args: &MicroKernelArgs,
    first: usize,
    count: usize,
) {
    run::<S, FUSED>(
        simd,
        #[inline(always)]
        || {
            for tile in 0..count {
                // SAFETY: the caller's duties are the same.
                unsafe { one_tile::<S, M, V, FUSED>(simd, args, first + tile * M) }
            }
        },
    );
}

/// # Safety
/// As for [`sweep`].
#[inline(always)]
unsafe fn one_tile<S: Simd, const M: usize, const V: usize, const FUSED: bool>(
    simd: S,
    args: &MicroKernelArgs,
    first: usize,
) {
    let MicroKernelArgs { left, finish, .. } = args;
    let zero = simd.splat(0.0);
    let starts = &left.rows[first..][..M];
    let rows: [*const u8; M] = std::array::from_fn(|row| left.data.as_ptr().wrapping_add(starts[row]));
    let mut acc = [[zero; V]; M];
    let mut panel = args.words.as_ptr();
    for acc in &mut acc {
        for (vector, sum) in acc.iter_mut().enumerate() {
            *sum = lanes(simd, bytemuck::cast_slice(finish.offsets), vector);
        }
    }
    let mut prefetcher = left.prefetcher.next.get();
    let prefetch_step = left.prefetcher.step;
    // SAFETY: the caller vouches for the rows, the words, the extras and the instruction.
    unsafe {
        for &segment in left.segments {
            for at in (0..args.steps).map(|step| segment + 4 * step) {
                simd.prefetch(prefetcher);
                prefetcher = prefetcher.wrapping_add(prefetch_step);
                let mut right = [zero; V];
                for (vector, right) in right.iter_mut().enumerate() {
                    *right = simd.load(panel.add(vector * S::LANES), S::LANES);
                }
                for (acc, row) in acc.iter_mut().zip(rows) {
                    let left = simd.splat(row.add(at).cast::<f32>().read_unaligned());
                    for (sum, right) in acc.iter_mut().zip(right) {
                        *sum = if FUSED { simd.fused_dot(*sum, left, right) } else { simd.dot(*sum, left, right) };
                    }
                }
                panel = panel.add(S::PANEL);
            }
        }
        left.prefetcher.next.set(prefetcher);
        macro_rules! extras {
            ($($vector:literal)*) => {$(
                if const { !FUSED && S::MAY_FUSE_DOT && V > $vector } {
                    let Extras { places, words } = args.extras.get_unchecked($vector);
                    for (number, &[segment, at]) in places.iter().enumerate() {
                        let right = simd.load(words.as_ptr().add(number * S::LANES).cast(), S::LANES);
                        let at = left.segments.get_unchecked(segment as usize) + at as usize;
                        for (acc, row) in acc.iter_mut().zip(rows) {
                            let left = simd.splat(row.add(at).cast::<f32>().read_unaligned());
                            acc[$vector % V] = simd.dot(acc[$vector % V], left, right);
                        }
                    }
                }
            )*};
        }
        extras!(0 1 2 3);
        finish.store(simd, acc, first, args.out.add(first * args.stride), [args.width, args.stride]);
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
