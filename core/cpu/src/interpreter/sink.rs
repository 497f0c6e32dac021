//! The end of every kernel: evaluates the epilogue over a tile of results, and stores it.

#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::Pod;
use tensorweft_compiler::{Expr, View};
use tensorweft_graph::{DType, Result, Sizes};

use super::load::{SHORT_ROW, contiguous, in_eights, suits_transpose};
use super::{BLOCK, Formula, Registers, Tile, Values, translate};
use crate::context::{Context, Shared};
use crate::simd::{Simd, transpose};
use crate::strided::Strided;

/// The last node writes rows of this length straight to the output, and shorter ones through its register.
const LONG_ROW: usize = 64;

pub struct Sink {
    pub formula: Formula,
    pub view: Strided,
}

impl Sink {
    pub fn new(epilogue: &Expr, output: &View, sizes: &Sizes) -> Result<Self> {
        Ok(Self { formula: Formula::of(translate(epilogue, sizes, true)?), view: Strided::new(output, sizes)? })
    }

    pub fn len(&self) -> usize {
        self.view.row_count() * self.view.columns
    }

    /// Whether it is best stored in [`Tile::bands`].
    pub fn is_transposed(&self) -> bool {
        self.view.is_transposed() || self.formula.is_transposed()
    }

    /// Prefetches the memory that a tile will be stored in.
    #[inline]
    pub fn prefetch<S: Simd>(&self, context: &Context<S>, tile: &Tile) {
        self.view.each_line(context.output().as_ptr(), self.formula.dtype().size(), tile, |line| {
            context.simd.prefetch_to_write(line)
        });
    }

    /// Stores a tile of any size. No two tasks of a kernel may store the same position.
    pub fn store<S: Simd>(&self, context: &Context<S>, tile: &Tile, results: &[f32], registers: &mut Registers) {
        let width = tile.columns.len();
        if tile.len() <= BLOCK || tile.rows.len() == 1 || !self.is_transposed() {
            return self.store_blocks(context, tile.blocks(), Some(Values::Narrow(results)), registers);
        }
        let mut dense = [0.0; BLOCK];
        for band in tile.bands() {
            let rows = results.chunks_exact(width).skip(band.rows.start - tile.rows.start);
            for (out, row) in dense[..band.len()].chunks_exact_mut(band.columns.len()).zip(rows) {
                out.copy_from_slice(&row[band.columns.start - tile.columns.start..][..out.len()]);
            }
            self.store_blocks(context, std::iter::once(band), Some(Values::Narrow(&dense)), registers);
        }
    }

    /// Stores a tile of a kernel that is only a map, where something in it is transposed.
    pub fn store_bands<S: Simd>(&self, context: &Context<S>, tile: &Tile, registers: &mut Registers) {
        tile.bands().for_each(|band| self.store_blocks(context, std::iter::once(band), None, registers));
    }

    /// Likewise, for integers.
    pub fn store_wide<S: Simd>(&self, context: &Context<S>, tile: &Tile, results: &[u64], registers: &mut Registers) {
        self.store_blocks(context, tile.blocks(), Some(Values::Wide(results)), registers);
    }

    /// [`Sink::store`] for a range of row-major positions.
    pub fn store_range<S: Simd>(
        &self,
        context: &Context<S>,
        range: Range<usize>,
        results: Option<Values>,
        registers: &mut Registers,
    ) {
        self.store_blocks(context, Tile::covering(range, self.view.columns), results, registers);
    }

    fn store_blocks<S: Simd>(
        &self,
        context: &Context<S>,
        blocks: impl Iterator<Item = Tile>,
        results: Option<Values>,
        registers: &mut Registers,
    ) {
        let mut done = 0;
        for tile in blocks {
            let results = results.map(|results| results.part(done..done + tile.len()));
            let (rows, run) = match contiguous(&self.view, &tile) {
                Some(_) => (1, tile.len()),
                None if self.view.column_stride == 1 && tile.columns.len() >= LONG_ROW => {
                    (tile.rows.len(), tile.columns.len())
                }
                None => (0, 0),
            };
            if rows > 0 && self.formula.dtype() == DType::F32 {
                let (output, starts) =
                    (context.output(), (0..rows).map(|row| self.view.at(tile.rows.start + row, tile.columns.start)));
                // SAFETY: an output view reaches each element from one position, and each position belongs to one task.
                let mut pieces = starts.map(|start| unsafe { output.part(start as usize, run).as_mut_slice() });
                self.formula.evaluate_in(context, &tile, results, registers, Some(&mut pieces));
            } else {
                self.write(context, &tile, self.formula.evaluate(context, &tile, results, registers));
            }
            done += tile.len();
        }
    }

    fn write<S: Simd>(&self, context: &Context<S>, tile: &Tile, values: Values) {
        let dtype = self.formula.dtype();
        match (values, dtype, dtype.size()) {
            (Values::Narrow(values), DType::F32, _) if suits_transpose(&self.view, tile) => {
                self.transpose_out(context, tile, values)
            }
            (Values::Narrow(values), DType::F32, _) => self.copy_out(context, tile, values, |x| x),
            (Values::Narrow(values), DType::F16, _) => self.copy_out(context, tile, values, crate::math::to_half),
            (Values::Narrow(values), DType::BF16, _) => {
                self.copy_out(context, tile, values, |x| (x.to_bits() >> 16) as u16)
            }
            // Adding this leaves a small integer in the low bits.
            (Values::Narrow(values), DType::U8 | DType::I8, _) => {
                self.copy_out(context, tile, values, |x| (x + (3 << 22) as f32).to_bits() as u8)
            }
            (Values::Narrow(values), ..) => self.copy_out(context, tile, values, |x| u8::from(x != 0.0)),
            (Values::Wide(words), _, 1) => self.copy_out(context, tile, words, |x| x as u8),
            (Values::Wide(words), _, 2) => self.copy_out(context, tile, words, |x| x as u16),
            (Values::Wide(words), _, 4) => self.copy_out(context, tile, words, |x| x as u32),
            (Values::Wide(words), ..) => self.copy_out(context, tile, words, |x| x),
        }
    }

    fn transpose_out<S: Simd>(&self, context: &Context<S>, tile: &Tile, mut rest: &[f32]) {
        let simd = context.simd;
        let output: Shared<f32> = context.output();
        let width = tile.columns.len();
        simd.run(
            #[inline(always)]
            || {
                for (count, start, _) in self.view.runs(tile.rows.clone(), tile.columns.start) {
                    let values = rest.split_off(..count * width).expect("the register holds the tile");
                    transpose(
                        simd,
                        [count, width],
                        #[inline(always)]
                        |row, columns| simd.read(&values[row * width..][columns]),
                        #[inline(always)]
                        |column, rows, vector| {
                            let first = (start + column as isize * self.view.column_stride) as usize + rows.start;
                            // SAFETY: an output view reaches each element from one position, which belongs to one task.
                            simd.write(unsafe { output.part(first, rows.len()).as_mut_slice() }, vector);
                        },
                    );
                }
            },
        );
    }

    fn copy_out<S: Simd, R: Copy, T: Pod>(
        &self,
        context: &Context<S>,
        tile: &Tile,
        values: &[R],
        convert: impl Fn(R) -> T,
    ) {
        let output: Shared<T> = context.output();
        // SAFETY: an output view reaches each element from one position, and each position belongs to one task.
        let place = |start: isize, len: usize| unsafe { output.part(start as usize, len).as_mut_slice() };
        let width = if contiguous(&self.view, tile).is_some() { tile.len() } else { tile.columns.len() };
        let mut rows = values[..tile.len()].chunks_exact(width);
        context.simd.run(
            #[inline(always)]
            || {
                for (count, first, row_stride) in self.view.runs(tile.rows.clone(), tile.columns.start) {
                    for (row, values) in (0..count as isize).zip(&mut rows) {
                        let start = first + row * row_stride;
                        match self.view.column_stride {
                            1 if (SHORT_ROW..LONG_ROW).contains(&width) => {
                                let eight =
                                    |at: usize| values[at..].first_chunk().expect("it is as long").map(&convert);
                                in_eights(place(start, width), eight)
                            }
                            1 => place(start, width).iter_mut().zip(values).for_each(|(out, &x)| *out = convert(x)),
                            stride => values
                                .iter()
                                .zip(0..)
                                .for_each(|(&x, at)| place(start + at * stride, 1)[0] = convert(x)),
                        }
                    }
                }
            },
        );
    }
}
