//! Matmul of f64 and of integers, as the interpreter's words. A task loads a block of each operand, a slice of K at a
//! time, and a micro-kernel multiplies them.

use std::ops::Range;

use tensorweft_compiler::{Access, Expr, Term, View};
use tensorweft_graph::{DType, Result, Sizes};

use super::{Bound, wide_folds};
use crate::context::{Context, Scratch, chunks, share};
use crate::interpreter::{BLOCK, Formula, Registers, Sink, Tile};
use crate::simd::Simd;
use crate::strided::sizes_of;

/// Of a task, and of a slice of K.
const MAX_ROWS: usize = 128;
const MAX_COLUMNS: usize = 128;
const SLICE_K: usize = 256;
/// Of the micro-kernel. Its columns fill half a panel of floats.
const TILE_ROWS: usize = 4;

pub struct WideMatMul {
    left: Formula,
    right: Formula,
    /// Whether each result is a dot product of two rows, since `right` is a vector and is loaded as a row.
    is_gemv: bool,
    dtype: DType,
    batches: usize,
    m: usize,
    k: usize,
    n: usize,
    sink: Sink,
}

impl WideMatMul {
    pub fn new([a, b]: [&Access; 2], dtype: DType, sink: Sink, sizes: &Sizes) -> Result<Self> {
        let &[ref batch @ .., m, k] = &sizes_of(&a.view.shape, sizes)?[..] else { unreachable!("it is a matrix") };
        let n = sink.view.columns;
        let loader = |access: &Access, view: View| {
            Formula::new(&Expr::of(dtype, Term::Load(Access { view, buffer: access.buffer })), sizes)
        };
        let mut order: Vec<usize> = (0..b.view.shape.len()).collect();
        if n == 1 {
            order[b.view.shape.len() - 2..].reverse();
        }
        let left = loader(a, a.view.clone())?;
        let right = loader(b, b.view.permute(&order))?;
        Ok(Self { left, right, is_gemv: n == 1, dtype, batches: batch.iter().product(), m, k, n, sink })
    }

    /// `rows` are those of one matrix of the batch.
    fn block<S: Simd>(
        &self,
        context: &Context<S>,
        batch: usize,
        rows: Range<usize>,
        columns: Range<usize>,
        scratch: &mut Scratch,
    ) {
        let rows = batch * self.m + rows.start..batch * self.m + rows.end;
        let width = columns.len().next_multiple_of(if self.is_gemv { 1 } else { tile_columns::<S>() });
        let slice_k = SLICE_K.min(self.k);
        let Scratch { words, registers, .. } = scratch;
        words.resize(words.len().max((rows.len() + slice_k) * width + rows.len() * slice_k), 0);
        let (sums, rest) = words.split_at_mut(rows.len() * width);
        let (left, right) = rest.split_at_mut(rows.len() * slice_k);
        sums.fill(0);
        for ks in chunks(0..self.k, SLICE_K) {
            let left = &mut left[..rows.len() * ks.len()];
            load(context, &self.left, Tile { rows: rows.clone(), columns: ks.clone() }, left, ks.len(), registers);
            let right = &mut right[..ks.len() * width];
            let (tile, pitch) = match self.is_gemv {
                true => (Tile { rows: batch..batch + 1, columns: ks.clone() }, ks.len()),
                false => {
                    let rows = batch * self.k + ks.start..batch * self.k + ks.end;
                    (Tile { rows, columns: columns.clone() }, width)
                }
            };
            load(context, &self.right, tile, right, pitch, registers);
            let simd = context.simd;
            match self.dtype {
                dtype if self.is_gemv => add_dot_products(dtype, left, right, sums),
                DType::F64 => multiply(
                    simd,
                    left,
                    right,
                    sums,
                    width,
                    #[inline(always)]
                    |a, b, c| simd.mul_add_doubles(a, b, c),
                ),
                _ => multiply(
                    simd,
                    left,
                    right,
                    sums,
                    width,
                    #[inline(always)]
                    |a, b, c| simd.mul_add_longs(a, b, c),
                ),
            }
        }
        for row in 1..rows.len() {
            sums.copy_within(row * width..row * width + columns.len(), row * columns.len());
        }
        let tile = Tile { rows, columns };
        wide_folds::wrap(self.dtype, &mut sums[..tile.len()]);
        self.sink.store_wide(context, &tile, sums, registers);
    }
}

const fn tile_columns<S: Simd>() -> usize {
    S::PANEL / 2
}

/// Fills `out`, whose rows are `pitch` apart, with a tile of any size.
fn load<S: Simd>(
    context: &Context<S>,
    operand: &Formula,
    whole: Tile,
    out: &mut [u64],
    pitch: usize,
    registers: &mut Registers,
) {
    let width = whole.columns.len();
    for (rows, out) in chunks(whole.rows, BLOCK / width).zip(out.chunks_mut(BLOCK / width * pitch)) {
        let words = operand.evaluate(context, &Tile { rows, columns: whole.columns.clone() }, None, registers).wide();
        for (out, row) in out.chunks_mut(pitch).zip(words.chunks_exact(width)) {
            out[..width].copy_from_slice(row);
        }
    }
}

fn add_dot_products(dtype: DType, rows: &[u64], vector: &[u64], sums: &mut [u64]) {
    for (sum, row) in sums.iter_mut().zip(rows.chunks_exact(vector.len())) {
        let pairs = row.iter().copied().zip(vector.iter().copied());
        *sum = match dtype {
            DType::F64 => {
                pairs.fold(f64::from_bits(*sum), |sum, (a, b)| sum + f64::from_bits(a) * f64::from_bits(b)).to_bits()
            }
            _ => pairs.fold(*sum, |sum, (a, b)| sum.wrapping_add(a.wrapping_mul(b))),
        };
    }
}

/// Adds `left` times `right` to `sums`. The last two have rows of `width`.
fn multiply<S: Simd>(
    simd: S,
    left: &[u64],
    right: &[u64],
    sums: &mut [u64],
    width: usize,
    mul_add: impl Fn(u64, S::Vector, S::Vector) -> S::Vector + Copy,
) {
    let k = right.len() / width;
    simd.run(
        #[inline(always)]
        || {
            for side in (0..width).step_by(tile_columns::<S>()) {
                for (left, sums) in left.chunks(TILE_ROWS * k).zip(sums.chunks_mut(TILE_ROWS * width)) {
                    if left.len() == TILE_ROWS * k {
                        add_tile::<S, TILE_ROWS>(simd, left, &right[side..], &mut sums[side..], width, mul_add);
                        continue;
                    }
                    for (left, sums) in left.chunks(k).zip(sums.chunks_mut(width)) {
                        add_tile::<S, 1>(simd, left, &right[side..], &mut sums[side..], width, mul_add);
                    }
                }
            }
        },
    );
}

/// A tile's row, in its first `TILE_VECTORS`.
#[inline(always)]
fn read_row<S: Simd>(simd: S, words: &[u64]) -> [S::Vector; 4] {
    let lanes: &[f32] = bytemuck::cast_slice(&words[..tile_columns::<S>()]);
    let mut vectors = [simd.splat(0.0); 4];
    for (vector, lanes) in vectors.iter_mut().zip(lanes.chunks_exact(S::LANES)) {
        *vector = simd.read(lanes);
    }
    vectors
}

#[inline(always)]
fn add_tile<S: Simd, const M: usize>(
    simd: S,
    left: &[u64],
    right: &[u64],
    sums: &mut [u64],
    width: usize,
    mul_add: impl Fn(u64, S::Vector, S::Vector) -> S::Vector,
) {
    let k = left.len() / M;
    let rows: [&[u64]; M] = std::array::from_fn(|row| &left[row * k..][..k]);
    let mut acc = [[simd.splat(0.0); 4]; M];
    for (row, acc) in acc.iter_mut().enumerate() {
        *acc = read_row(simd, &sums[row * width..]);
    }
    for step in 0..k {
        let right = read_row(simd, &right[step * width..]);
        for (acc, row) in acc.iter_mut().zip(rows) {
            for vector in 0..S::TILE_VECTORS {
                acc[vector] = mul_add(row[step], right[vector], acc[vector]);
            }
        }
    }
    for (row, acc) in acc.into_iter().enumerate() {
        let lanes: &mut [f32] = bytemuck::cast_slice_mut(&mut sums[row * width..][..tile_columns::<S>()]);
        for (lanes, vector) in lanes.chunks_exact_mut(S::LANES).zip(acc) {
            simd.write(lanes, vector);
        }
    }
}

impl<S: Simd> Bound<S> for WideMatMul {
    fn run(&self, context: &Context<S>, _: &mut [f32]) {
        let down = self.m.div_ceil(MAX_ROWS);
        let across = self.n.div_ceil(MAX_COLUMNS);
        let cost = (self.m.min(MAX_ROWS) / 4 + 2) * self.n.min(MAX_COLUMNS) * self.k;
        context.for_ranges(self.batches * down * across, cost.max(1), |blocks, scratch| {
            for block in blocks {
                let side = block % across * MAX_COLUMNS;
                let rows = share(self.m, down, block / across % down);
                self.block(context, block / (down * across), rows, side..self.n.min(side + MAX_COLUMNS), scratch);
            }
        });
    }
}
