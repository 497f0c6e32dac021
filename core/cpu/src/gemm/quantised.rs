//! Quantised weights, which stay small in memory and become floats only in registers or in a task's own panels.
//!
//! A panel is rows of `PANEL` words. Each block of K has a row of scales, a row of zero points unless they are
//! all alike, and then its quantised values, each word holding neighbours along K. Halves lie as floats would.

use std::ops::Range;

use tensorweft_graph::{DType, Result, Storage};

use super::Stored;
use super::block::Upcoming;
use crate::block::Block;
use crate::context::chunks;
use crate::pool::Pool;
use crate::simd::Simd;
use crate::weights::filled;

const HALF: usize = 16;
/// How far ahead of a GEMV's reads the weights are prefetched, in words.
const PREFETCH_DISTANCE: usize = 1024;

pub struct QuantisedWeights {
    words: Block,
    pub k: usize,
    pub columns: usize,
    bits: usize,
    is_bf16: bool,
    block: usize,
    zero: Option<f32>,
    panel_len: usize,
}

impl QuantisedWeights {
    pub fn pack<S: Simd>(
        pool: &Pool,
        [quants, zeros, scales]: &[Stored; 3],
        bits: usize,
        block: usize,
    ) -> Result<Self> {
        let k = quants.rows() * (8 / bits).max(1);
        let columns = quants.columns;
        // Signed values are moved up, and their zero points with them.
        let block = block.min(k);
        let shift = if quants.dtype() == DType::I8 { 0x80 } else { 0 };
        let zeros_of = |block: usize, first: usize| {
            zeros.row(block, first).map(|zero| f32::from_le_bytes(zero) + f32::from(shift))
        };
        let zero = zeros_of(0, 0).next().filter(|_| zeros.is_uniform());
        let block_len = (1 + usize::from(zero.is_none()) + block.div_ceil(32 / bits)) * S::PANEL;
        let panel_len = k.div_ceil(block) * block_len;
        let words = filled(pool, columns.div_ceil(S::PANEL), panel_len, 0, |panel, words| {
            let first = panel * S::PANEL;
            for ((number, k_range), words) in chunks(0..k, block).enumerate().zip(words.chunks_exact_mut(block_len)) {
                let (parameters, rest) = words.split_at_mut((1 + usize::from(zero.is_none())) * S::PANEL);
                let (block_scales, block_zeros) = parameters.split_at_mut(S::PANEL);
                block_scales
                    .iter_mut()
                    .zip(scales.row(number, first))
                    .for_each(|(out, scale)| *out = u32::from_le_bytes(scale));
                block_zeros.iter_mut().zip(zeros_of(number, first)).for_each(|(out, zero)| *out = zero.to_bits());
                if bits == HALF {
                    for (row, out) in
                        k_range.zip(bytemuck::cast_slice_mut::<u32, [u8; 2]>(rest).chunks_exact_mut(S::PANEL))
                    {
                        out.iter_mut().zip(quants.row(row, first)).for_each(|(out, half)| *out = half);
                    }
                    continue;
                }
                for (rows, out) in
                    chunks(k_range.start * bits / 8..k_range.end * bits / 8, 4).zip(rest.chunks_exact_mut(S::PANEL))
                {
                    quants.words(rows, first, shift, out);
                }
            }
        })?;
        Ok(Self { words, k, columns, bits, is_bf16: quants.dtype() == DType::BF16, block, zero, panel_len })
    }

    pub fn byte_len(&self) -> usize {
        self.words.bytes().len()
    }

    /// Writes a column as the model has it. Bytes come out unsigned.
    pub fn unpack_column<S: Simd>(&self, number: usize, out: &mut [u8]) {
        let (panel, lane) = (number / S::PANEL, number % S::PANEL);
        let panel = &self.words.bytes()[panel * self.panel_len * 4..][..self.panel_len * 4];
        let blocks = panel.chunks_exact(panel.len() / self.k.div_ceil(self.block));
        let size = if self.bits == HALF { 2 } else { 4 };
        for (block, out) in blocks.zip(out.chunks_mut(self.block * self.bits / 8)) {
            let rows = block[(1 + usize::from(self.zero.is_none())) * S::PANEL * 4..].chunks_exact(S::PANEL * size);
            rows.zip(out.chunks_mut(size)).for_each(|(row, out)| out.copy_from_slice(&row[lane * size..][..out.len()]));
        }
    }

    /// Those from `panel` on, which need not exist.
    pub(super) fn upcoming(&self, panel: usize) -> Upcoming {
        Upcoming { words: self.words.floats().as_ptr().wrapping_add(panel * self.panel_len), density: 32 / self.bits }
    }

    /// Writes `panels` as floats.
    pub fn expand<S: Simd>(&self, simd: S, panels: Range<usize>, out: &mut [f32]) {
        for (panel, out) in panels.zip(out.chunks_exact_mut(self.k * S::PANEL)) {
            self.walk(simd, panel, Expansion(out));
        }
    }

    /// Writes the product of one row and `panels`.
    pub fn gemv<S: Simd>(&self, simd: S, row: &[f32], panels: Range<usize>, out: &mut [f32]) {
        for (panel, out) in panels.zip(out.chunks_exact_mut(S::PANEL)) {
            out.fill(0.0);
            self.walk(simd, panel, Gemv { row, out });
        }
    }

    fn walk<S: Simd>(&self, simd: S, panel: usize, visitor: impl Visitor<S>) {
        let words = &bytemuck::cast_slice(self.words.bytes())[panel * self.panel_len..][..self.panel_len];
        match self.bits {
            2 => self.walk_fields::<S, 2, false>(simd, words, visitor),
            4 => self.walk_fields::<S, 4, false>(simd, words, visitor),
            8 => self.walk_fields::<S, 8, false>(simd, words, visitor),
            _ if self.is_bf16 => self.walk_fields::<S, HALF, true>(simd, words, visitor),
            _ => self.walk_fields::<S, HALF, false>(simd, words, visitor),
        }
    }

    fn walk_fields<S: Simd, const BITS: usize, const BF16: bool>(
        &self,
        simd: S,
        mut words: &[f32],
        mut visitor: impl Visitor<S>,
    ) {
        simd.run(
            #[inline(always)]
            move || {
                for k_range in chunks(0..self.k, self.block) {
                    let scales = vectors(simd, next_row(simd, &mut words));
                    let zeros = match self.zero {
                        Some(zero) => [simd.splat(zero); MAX_VECTORS],
                        None => vectors(simd, next_row(simd, &mut words)),
                    };
                    let mut acc = [simd.splat(0.0); MAX_VECTORS];
                    for first in k_range.clone().step_by(32 / BITS) {
                        let row = next_row(simd, &mut words);
                        // Two loops, so that the usual one is unrolled.
                        if first + 32 / BITS <= k_range.end {
                            for field in 0..32 / BITS {
                                visitor.row(
                                    simd,
                                    first + field,
                                    quants::<S, BITS, BF16>(simd, row, field, zeros),
                                    &scales,
                                    &mut acc,
                                );
                            }
                        } else {
                            for field in 0..k_range.end - first {
                                visitor.row(
                                    simd,
                                    first + field,
                                    quants::<S, BITS, BF16>(simd, row, field, zeros),
                                    &scales,
                                    &mut acc,
                                );
                            }
                        }
                    }
                    visitor.end_block(simd, &scales, &acc);
                }
            },
        );
    }
}

const MAX_VECTORS: usize = 4;
/// One row of a panel, in its first `TILE_VECTORS`.
type Row<S> = [<S as Simd>::Vector; MAX_VECTORS];

#[inline(always)]
fn vectors<S: Simd>(simd: S, row: &[f32]) -> Row<S> {
    let mut vectors = [simd.splat(0.0); MAX_VECTORS];
    for (vector, lanes) in vectors.iter_mut().zip(row[..S::PANEL].chunks_exact(S::LANES)) {
        *vector = simd.read(lanes);
    }
    vectors
}

#[inline(always)]
fn next_row<'a, S: Simd>(simd: S, words: &mut &'a [f32]) -> &'a [f32] {
    let row = words.split_off(..S::PANEL).expect("the panel has its rows");
    for line in 0..S::PANEL.div_ceil(16) {
        simd.prefetch(row.as_ptr().wrapping_add(PREFETCH_DISTANCE + 16 * line));
    }
    row
}

/// One field of each word of `row`, less `zeros`.
#[inline(always)]
fn quants<S: Simd, const BITS: usize, const BF16: bool>(
    simd: S,
    row: &[f32],
    field: usize,
    mut zeros: Row<S>,
) -> Row<S> {
    for (vector, quant) in zeros[..S::TILE_VECTORS].iter_mut().enumerate() {
        let stored = match BITS {
            HALF => {
                let halves = &bytemuck::cast_slice(row)[field * S::PANEL + vector * S::LANES..];
                if BF16 { simd.read_bf16(halves) } else { simd.read_halves(halves) }
            }
            _ => simd.word_to_float(simd.field(
                simd.read(&row[vector * S::LANES..][..S::LANES]),
                (field * BITS) as u32,
                (1 << BITS) - 1,
            )),
        };
        *quant = simd.sub(stored, *quant);
    }
    zeros
}

/// Takes a panel's quantised values, less their zero points. `acc` is its own, and zero at the start of each block.
trait Visitor<S: Simd> {
    fn row(&mut self, simd: S, k: usize, quants: Row<S>, scales: &Row<S>, acc: &mut Row<S>);

    #[inline(always)]
    fn end_block(&mut self, _: S, _scales: &Row<S>, _sums: &Row<S>) {}
}

struct Expansion<'a>(&'a mut [f32]);

impl<S: Simd> Visitor<S> for Expansion<'_> {
    #[inline(always)]
    fn row(&mut self, simd: S, k: usize, quants: Row<S>, scales: &Row<S>, _: &mut Row<S>) {
        for (vector, out) in self.0[k * S::PANEL..][..S::PANEL].chunks_exact_mut(S::LANES).enumerate() {
            simd.write(out, simd.mul(quants[vector], scales[vector]));
        }
    }
}

struct Gemv<'a> {
    row: &'a [f32],
    out: &'a mut [f32],
}

impl<S: Simd> Visitor<S> for Gemv<'_> {
    #[inline(always)]
    fn row(&mut self, simd: S, k: usize, quants: Row<S>, _: &Row<S>, acc: &mut Row<S>) {
        let x = simd.splat(self.row[k]);
        for vector in 0..S::TILE_VECTORS {
            acc[vector] = simd.mul_add(x, quants[vector], acc[vector]);
        }
    }

    #[inline(always)]
    fn end_block(&mut self, simd: S, scales: &Row<S>, acc: &Row<S>) {
        for (vector, out) in self.out[..S::PANEL].chunks_exact_mut(S::LANES).enumerate() {
            simd.write(out, simd.mul_add(acc[vector], scales[vector], simd.read(out)));
        }
    }
}
