//! The end of every kernel: evaluates the epilogue over a tile of results, and stores it.

#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::Pod;
use tensorweft_compiler::{Expr, Term, View};
use tensorweft_graph::{DType, Result, Sizes};

use super::load::{SHORT_ROW, contiguous, in_eights, suits_transpose};
use super::{BLOCK, Destination, Formula, Prefetcher, Registers, Tile, Values, translate};
use crate::SPECIALISES;
use crate::context::{Context, Scratch, Shared};
use crate::simd::{Simd, transpose};
use crate::strided::Strided;

/// The last node writes rows of this length straight to the output, and shorter ones through its register.
const LONG_ROW: usize = 64;

/// Some ops go over their results again, so these still fit a cache.
const LONG_BLOCK: usize = 16 * BLOCK;

pub struct Sink {
    pub formula: Formula,
    pub view: Strided,
    /// The most positions that are evaluated at once.
    block: usize,
    /// Whether the output is large, and there are passes during which its memory can arrive.
    prefetches_output: bool,
}

impl Sink {
    pub fn new(epilogue: &Expr, output: &View, sizes: &Sizes) -> Result<Self> {
        let formula = Formula::of(translate(epilogue, sizes, true)?);
        let view = Strided::new(output, sizes)?;
        let is_direct = formula.dtype() == DType::F32 || formula.dtype().size() == 8;
        let is_one_run = view.row_count() == 1 && view.column_stride == 1;
        let block = if is_direct && is_one_run && formula.needs_no_register() { LONG_BLOCK } else { BLOCK };
        let is_map = epilogue.nodes.iter().all(|node| node.term != Term::Result);
        let prefetches_output = is_map && formula.passes > 1 && Prefetcher::suits(&view);
        Ok(Self { formula, view, block, prefetches_output })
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
        self.store_blocks(context, Tile::covering_with(self.block, range, self.view.columns), results, registers);
    }

    /// Stores blocks of f32, with what the output held there as the results.
    pub fn update<S: Simd>(&self, context: &Context<S>, blocks: &mut dyn Iterator<Item = Tile>, scratch: &mut Scratch) {
        let [old] = scratch.floats.take([BLOCK]);
        for tile in blocks {
            let old = &mut old[..tile.len()];
            let run = match contiguous(&self.view, &tile) {
                Some(_) => tile.len(),
                None if self.view.column_stride == 1 => tile.columns.len(),
                None => 1,
            };
            for (piece, first) in old.chunks_exact_mut(run).zip((0..).step_by(run)) {
                let (row, column) = (first / tile.columns.len(), first % tile.columns.len());
                let start = self.view.at(tile.rows.start + row, tile.columns.start + column);
                // SAFETY: an output view reaches each element from one position, and each position belongs to one task.
                piece.copy_from_slice(unsafe { context.output().part(start as usize, run).as_slice() });
            }
            self.store_blocks(context, std::iter::once(tile), Some(Values::Narrow(old)), &mut scratch.registers);
        }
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
            if self.prefetches_output && !context.cached[0] {
                self.prefetch(context, &tile);
            }
            if rows > 0 && self.formula.dtype() == DType::F32 {
                let (output, starts) =
                    (context.output(), (0..rows).map(|row| self.view.at(tile.rows.start + row, tile.columns.start)));
                // SAFETY: an output view reaches each element from one position, and each position belongs to one task.
                let mut pieces = starts.map(|start| unsafe { output.part(start as usize, run).as_mut_slice() });
                self.formula.evaluate_in(context, &tile, results, registers, Destination::Narrow(&mut pieces));
            } else if rows == 1 && self.formula.dtype().size() == 8 && self.formula.ends_in_map() {
                let start = self.view.at(tile.rows.start, tile.columns.start) as usize;
                // SAFETY: as above.
                let words = unsafe { context.output().part(start, run).as_mut_slice() };
                self.formula.evaluate_in(context, &tile, results, registers, Destination::Wide(words));
            } else {
                self.write(context, &tile, self.formula.evaluate(context, &tile, results, registers));
            }
            done += tile.len();
        }
    }

    fn write<S: Simd>(&self, context: &Context<S>, tile: &Tile, values: Values) {
        let dtype = self.formula.dtype();
        match (values, dtype, dtype.size()) {
            (Values::Narrow(values), DType::F32, _) if suits_transpose(&self.view, tile) => self.transpose_out(
                context,
                tile,
                values,
                #[inline(always)]
                |simd, out, vector| simd.write(out, vector),
            ),
            (Values::Narrow(values), DType::F16, _) if SPECIALISES && suits_transpose(&self.view, tile) => self
                .transpose_out(
                    context,
                    tile,
                    values,
                    #[inline(always)]
                    |simd, out, vector| write_some_halves(simd, out, vector),
                ),
            (Values::Narrow(values), DType::F32, _) => self.copy_out(context, tile, values, |x| x),
            (Values::Narrow(values), DType::F16, _) if SPECIALISES && contiguous(&self.view, tile).is_some() => {
                let start = self.view.at(tile.rows.start, tile.columns.start) as usize;
                // SAFETY: an output view reaches each element from one position, and each position belongs to one task.
                let out = unsafe { context.output().part(start, tile.len()).as_mut_slice() };
                narrow_to_halves(context.simd, &values[..tile.len()], out)
            }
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

    fn transpose_out<S: Simd, T: Pod>(
        &self,
        context: &Context<S>,
        tile: &Tile,
        mut rest: &[f32],
        write: impl Fn(S, &mut [T], S::Vector),
    ) {
        let simd = context.simd;
        let output: Shared<T> = context.output();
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
                            write(simd, unsafe { output.part(first, rows.len()).as_mut_slice() }, vector);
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

/// Writes as many lanes as `out` has.
#[inline(always)]
fn write_some_halves<S: Simd>(simd: S, out: &mut [u16], vector: S::Vector) {
    if out.len() == S::LANES {
        return simd.write_halves(out, vector);
    }
    let mut padded = [0; 16];
    simd.write_halves(&mut padded, vector);
    out.copy_from_slice(&padded[..out.len()]);
}

fn narrow_to_halves<S: Simd>(simd: S, values: &[f32], out: &mut [u16]) {
    simd.run(
        #[inline(always)]
        || {
            let (whole, rest) = out.split_at_mut(values.len() / S::LANES * S::LANES);
            for (out, lanes) in whole.chunks_exact_mut(S::LANES).zip(values.chunks_exact(S::LANES)) {
                simd.write_halves(out, simd.read(lanes));
            }
            rest.iter_mut().zip(&values[whole.len()..]).for_each(|(out, &x)| *out = crate::math::to_half(x));
        },
    );
}
