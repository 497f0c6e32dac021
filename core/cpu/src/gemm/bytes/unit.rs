//! Which part of the processor multiplies bytes: the vector unit, or AMX where there is one.

#[cfg(target_arch = "x86_64")]
use super::tiled;
use super::{ByteWeights, Finish, Left, Prefetcher};
use crate::context::Shared;
use crate::gemm::{Grain, MAX_COLUMNS};
use crate::simd::Simd;
#[cfg(target_arch = "x86_64")]
use crate::simd::{Amx, Avx512, Tiles};

/// The most rows, and the most results, that are finished together while they are in the first-level cache.
pub const STRIP: usize = 96;
pub const STRIP_RESULTS: usize = 32 * MAX_COLUMNS;

const SMALL_K_WORDS: usize = 64;

#[derive(Clone, Copy)]
pub struct Unit<'a, S> {
    simd: S,
    weights: &'a ByteWeights,
    #[cfg(target_arch = "x86_64")]
    amx: Option<(Avx512, Amx)>,
}

/// The unit, set up for one task.
pub struct Task<'a, S> {
    unit: Unit<'a, S>,
    #[cfg(target_arch = "x86_64")]
    tiles: Option<(Avx512, Tiles, &'a mut [f32])>,
}

/// A strip of left rows, ready for any panel.
pub struct StripGemm<'a, S> {
    unit: Unit<'a, S>,
    left: &'a Left<'a>,
    #[cfg(target_arch = "x86_64")]
    tiled: Option<((Avx512, &'a Tiles), tiled::Rows<'a>, &'a mut [f32])>,
}

impl<'a, S: Simd> Unit<'a, S> {
    pub fn choose(simd: S, weights: &'a ByteWeights, _height: usize) -> Self {
        #[cfg(target_arch = "x86_64")]
        let amx = simd.as_avx512().and_then(|simd| Some((simd, simd.amx()?))).filter(|_| weights.suits_tiles(_height));
        Self {
            simd,
            weights,
            #[cfg(target_arch = "x86_64")]
            amx,
        }
    }

    pub fn grain(self) -> Grain {
        #[cfg(target_arch = "x86_64")]
        if self.amx.is_some() {
            return Grain::Squares(tiled::ROWS);
        }
        Grain::Fine
    }

    /// The rows in a strip of so many columns. Where K is small, a short strip would be mostly overhead.
    pub fn strip(self, columns: usize) -> usize {
        if let Grain::Squares(side) = self.grain() {
            return side;
        }
        let tile = super::micro::tile_rows(self.simd);
        let fewest = 24usize.next_multiple_of(tile);
        if self.weights.rows > SMALL_K_WORDS {
            return fewest;
        }
        (24 * MAX_COLUMNS / columns).min(STRIP).max(fewest) / tile * tile
    }

    /// The floats that [`Unit::begin`] needs for so many rows.
    pub fn scratch_len(self, _rows: usize) -> usize {
        #[cfg(target_arch = "x86_64")]
        if self.amx.is_some() {
            return tiled::ROWS * S::PANEL + _rows.div_ceil(tiled::ROWS) * self.weights.arranged_len();
        }
        0
    }

    /// Spreads prefetches of panels from `panel` on, which need not exist, over GEMMs of `height` rows with as many.
    pub fn prefetcher(self, panel: usize, height: usize) -> Prefetcher {
        #[cfg(target_arch = "x86_64")]
        if self.amx.is_some() {
            return self.weights.tile_prefetcher(panel, height);
        }
        self.weights.prefetcher::<S>(panel, height)
    }

    pub fn begin(self, _scratch: &'a mut [f32]) -> Task<'a, S> {
        Task {
            unit: self,
            #[cfg(target_arch = "x86_64")]
            tiles: self.amx.map(|(simd, amx)| (simd, amx.tiles(), _scratch)),
        }
    }
}

impl<S: Simd> Task<'_, S> {
    /// If the rows must be copied, they go to this `place`, which may hold them `already`.
    pub fn rows<'a>(&'a mut self, left: &'a Left<'a>, _place: usize, _already: bool) -> StripGemm<'a, S> {
        StripGemm {
            unit: self.unit,
            left,
            #[cfg(target_arch = "x86_64")]
            tiled: self.tiles.as_mut().map(|(simd, tiles, scratch)| {
                let weights = self.unit.weights;
                let (acc, room) = scratch.split_at_mut(tiled::ROWS * S::PANEL);
                (
                    (*simd, &*tiles),
                    weights.arrange(*simd, left, &mut room[_place * weights.arranged_len()..], _already),
                    acc,
                )
            }),
        }
    }
}

impl<S: Simd> StripGemm<'_, S> {
    /// See [`ByteWeights::multiply`].
    pub fn multiply(&mut self, panel: usize, finish: &Finish, out: (Shared<f32>, usize)) {
        let Unit { simd, weights, .. } = self.unit;
        #[cfg(target_arch = "x86_64")]
        if let Some((tiles, rows, acc)) = &mut self.tiled {
            return weights.multiply_tiles(*tiles, rows, self.left.prefetcher, panel, finish, out, acc);
        }
        weights.multiply(simd, self.left, panel, finish, out);
    }
}
