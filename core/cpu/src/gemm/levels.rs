//! Weights that stay small in memory, and become floats only in registers or in a task's own panels.
//!
//! A panel is rows of `PANEL` words. Each block of the depth has a row of scales, a row of zero points unless they are
//! all alike, and then its levels, each word holding neighbours along the depth. Halves lie as floats would.

use std::ops::Range;

use tensorweft_graph::{DType, Result, Storage};

use super::Stored;
use crate::block::Block;
use crate::context::chunks;
use crate::pool::Pool;
use crate::simd::Simd;
use crate::weights::filled;

const HALF: usize = 16;
/// How far ahead of a single row's reads the weights are asked for, in words.
const AHEAD: usize = 1024;

pub struct Levels {
    words: Block,
    pub depth: usize,
    pub columns: usize,
    bits: usize,
    block: usize,
    zero: Option<f32>,
    panel_len: usize,
}

impl Levels {
    pub fn pack<S: Simd>(
        pool: &Pool,
        [levels, zeros, scales]: &[Stored; 3],
        bits: usize,
        block: usize,
    ) -> Result<Self> {
        let (depth, columns) = (levels.rows() * (8 / bits).max(1), levels.columns);
        // Signed levels are moved up, and their zero points with them.
        let (block, shift) = (block.min(depth), if levels.dtype() == DType::I8 { 0x80 } else { 0 });
        let zeros_of = |block: usize, first: usize| {
            zeros.row(block, first).map(|zero| f32::from_le_bytes(zero) + f32::from(shift))
        };
        let zero = zeros_of(0, 0).next().filter(|_| zeros.is_uniform());
        let block_len = (1 + usize::from(zero.is_none()) + block.div_ceil(32 / bits)) * S::PANEL;
        let panel_len = depth.div_ceil(block) * block_len;
        let words = filled(pool, [columns.div_ceil(S::PANEL), panel_len, 0], |panel, words| {
            let first = panel * S::PANEL;
            for ((number, own), words) in chunks(0..depth, block).enumerate().zip(words.chunks_exact_mut(block_len)) {
                let (parameters, rest) = words.split_at_mut((1 + usize::from(zero.is_none())) * S::PANEL);
                let (own_scales, own_zeros) = parameters.split_at_mut(S::PANEL);
                own_scales
                    .iter_mut()
                    .zip(scales.row(number, first))
                    .for_each(|(out, scale)| *out = u32::from_le_bytes(scale));
                own_zeros.iter_mut().zip(zeros_of(number, first)).for_each(|(out, zero)| *out = zero.to_bits());
                if bits == HALF {
                    for (row, out) in own.zip(bytemuck::cast_slice_mut::<u32, [u8; 2]>(rest).chunks_exact_mut(S::PANEL))
                    {
                        out.iter_mut().zip(levels.row(row, first)).for_each(|(out, half)| *out = half);
                    }
                    continue;
                }
                for (rows, out) in
                    chunks(own.start * bits / 8..own.end * bits / 8, 4).zip(rest.chunks_exact_mut(S::PANEL))
                {
                    levels.words(rows, first, shift, out);
                }
            }
        })?;
        Ok(Self { words, depth, columns, bits, block, zero, panel_len })
    }

    pub fn byte_len(&self) -> usize {
        self.words.bytes().len()
    }

    /// Writes `panels` as floats.
    pub fn expand<S: Simd>(&self, simd: S, panels: Range<usize>, out: &mut [f32]) {
        for (panel, out) in panels.zip(out.chunks_exact_mut(self.depth * S::PANEL)) {
            self.walk(simd, panel, Expansion(out));
        }
    }

    /// Writes the product of one row and `panels`.
    pub fn multiply_row<S: Simd>(&self, simd: S, row: &[f32], panels: Range<usize>, out: &mut [f32]) {
        for (panel, out) in panels.zip(out.chunks_exact_mut(S::PANEL)) {
            out.fill(0.0);
            self.walk(simd, panel, RowProduct { row, out });
        }
    }

    fn walk<S: Simd>(&self, simd: S, panel: usize, visitor: impl Visitor<S>) {
        let words = &bytemuck::cast_slice(self.words.bytes())[panel * self.panel_len..][..self.panel_len];
        match self.bits {
            2 => self.walk_fields::<S, 2>(simd, words, visitor),
            4 => self.walk_fields::<S, 4>(simd, words, visitor),
            8 => self.walk_fields::<S, 8>(simd, words, visitor),
            _ => self.walk_fields::<S, HALF>(simd, words, visitor),
        }
    }

    fn walk_fields<S: Simd, const BITS: usize>(&self, simd: S, mut words: &[f32], mut visitor: impl Visitor<S>) {
        simd.run(
            #[inline(always)]
            move || {
                for own in chunks(0..self.depth, self.block) {
                    let scales = vectors(simd, next_row(simd, &mut words));
                    let zeros = match self.zero {
                        Some(zero) => [simd.splat(zero); MAX_VECTORS],
                        None => vectors(simd, next_row(simd, &mut words)),
                    };
                    let mut sums = [simd.splat(0.0); MAX_VECTORS];
                    for first in own.clone().step_by(32 / BITS) {
                        let row = next_row(simd, &mut words);
                        // Two loops, so that the usual one is unrolled.
                        if first + 32 / BITS <= own.end {
                            for field in 0..32 / BITS {
                                visitor.row(
                                    simd,
                                    first + field,
                                    levels::<S, BITS>(simd, row, field, zeros),
                                    &scales,
                                    &mut sums,
                                );
                            }
                        } else {
                            for field in 0..own.end - first {
                                visitor.row(
                                    simd,
                                    first + field,
                                    levels::<S, BITS>(simd, row, field, zeros),
                                    &scales,
                                    &mut sums,
                                );
                            }
                        }
                    }
                    visitor.end_block(simd, &scales, &sums);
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
        simd.prefetch(row.as_ptr().wrapping_add(AHEAD + 16 * line));
    }
    row
}

/// One field of each word of `row`, less `zeros`.
#[inline(always)]
fn levels<S: Simd, const BITS: usize>(simd: S, row: &[f32], field: usize, mut zeros: Row<S>) -> Row<S> {
    for (vector, level) in zeros[..S::TILE_VECTORS].iter_mut().enumerate() {
        let stored = match BITS {
            HALF => simd.read_halves(&bytemuck::cast_slice(row)[field * S::PANEL + vector * S::LANES..]),
            _ => simd.word_to_float(simd.field(
                simd.read(&row[vector * S::LANES..][..S::LANES]),
                (field * BITS) as u32,
                (1 << BITS) - 1,
            )),
        };
        *level = simd.sub(stored, *level);
    }
    zeros
}

/// Takes a panel's levels, less their zero points. `sums` is its own, and zero at the start of each block.
trait Visitor<S: Simd> {
    fn row(&mut self, simd: S, depth: usize, levels: Row<S>, scales: &Row<S>, sums: &mut Row<S>);

    #[inline(always)]
    fn end_block(&mut self, _: S, _scales: &Row<S>, _sums: &Row<S>) {}
}

struct Expansion<'a>(&'a mut [f32]);

impl<S: Simd> Visitor<S> for Expansion<'_> {
    #[inline(always)]
    fn row(&mut self, simd: S, depth: usize, levels: Row<S>, scales: &Row<S>, _: &mut Row<S>) {
        for (vector, out) in self.0[depth * S::PANEL..][..S::PANEL].chunks_exact_mut(S::LANES).enumerate() {
            simd.write(out, simd.mul(levels[vector], scales[vector]));
        }
    }
}

struct RowProduct<'a> {
    row: &'a [f32],
    out: &'a mut [f32],
}

impl<S: Simd> Visitor<S> for RowProduct<'_> {
    #[inline(always)]
    fn row(&mut self, simd: S, depth: usize, levels: Row<S>, _: &Row<S>, sums: &mut Row<S>) {
        let x = simd.splat(self.row[depth]);
        for vector in 0..S::TILE_VECTORS {
            sums[vector] = simd.mul_add(x, levels[vector], sums[vector]);
        }
    }

    #[inline(always)]
    fn end_block(&mut self, simd: S, scales: &Row<S>, sums: &Row<S>) {
        for (vector, out) in self.out[..S::PANEL].chunks_exact_mut(S::LANES).enumerate() {
            simd.write(out, simd.mul_add(sums[vector], scales[vector], simd.read(out)));
        }
    }
}
