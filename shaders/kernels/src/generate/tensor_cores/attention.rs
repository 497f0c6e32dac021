//! FlashAttention on tensor cores.
//!
//! Each of four warps takes 16 or 32 queries and walks the keys 64 at a time, or 32 where memory or registers are short.
//! A block's values load while its scores are computed, and the next keys load while the values are summed. Where the
//! accumulators of an instruction lie as its left operand does, the weights stay in registers; elsewhere they pass
//! through a shared-memory tile.
//!
//! One loop takes the blocks that every query sees whole, and tests no score or load against an edge. A second takes those that
//! cross the end of the keys or an edge of a causal mask or window. Blocks beyond those are skipped.

use std::f32::consts::LOG2_E;

use tensorweft_compiler::Access;
use tensorweft_graph::{DType, Dim};

use super::epilogue;
use super::online_softmax::{OnlineSoftmax, zero_accumulators};
use super::shared_tile::{Line, SharedTile, chunks};
use super::tile_loader::TileLoader;
use super::{Accumulators, PIECE_ROWS, Words, multiply, pack, piece_k, word_places};
use crate::generate::Grid;
use crate::generate::attention::without_keys;
use crate::generate::context::{Context, InputBuffer};
use crate::generate::index::{count, div_ceil, last, leading};
use crate::generate::masking::Masking;
use crate::generate::matrix::{Matrix, Quad, Strided};
use crate::ir::{Intrinsic, Mma, Space, Type, Val};
use crate::library::dtypes::narrow;
use crate::target::NATIVE_SHARED_BYTES;

pub(super) const WARPS: u32 = 4;

/// The widest head whose accumulators fit in registers beside the scores.
pub(super) const MAX_HEAD: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::generate) struct Tile {
    /// The queries of one warp. With 32, each fragment of keys or values that it reads serves two instructions.
    warp_rows: u32,
}

impl Tile {
    pub(in crate::generate) const SMALLEST: Self = Self { warp_rows: 16 };
    pub(in crate::generate) const CANDIDATES: [Self; 2] = [Self { warp_rows: 32 }, Self::SMALLEST];

    /// Of a workgroup.
    pub(in crate::generate) fn queries(self) -> u32 {
        WARPS * self.warp_rows
    }
}

/// The sizes of the kernel.
#[derive(Clone, Copy)]
pub(in crate::generate) struct Blocks {
    mma: Mma,
    tile: Tile,
    /// Of a query and of a value.
    head_size: u32,
    width: u32,
    /// In one block.
    keys: u32,
}

/// A shared-memory tile's side for this many rows or values.
pub(super) fn padded(size: u32) -> u32 {
    size.next_power_of_two().max(32)
}

impl Blocks {
    /// `None` unless the heads are of known and modest size, and every operand moves in whole chunks.
    pub(in crate::generate) fn choose(cx: &Context<'_>, operands: [&Access; 3], has_bias: bool) -> Option<Self> {
        let mma = cx.mma_for(&operands)?;
        let head = |x: &Access| last(&x.view.shape).as_usize().filter(|size| (1..=MAX_HEAD).contains(size));
        let head_size = head(operands[0])? as u32;
        let width = head(operands[2])? as u32;
        let moves_chunks =
            |x: &&Access| TileLoader::new(cx, mma, &Strided::new(cx, x, cx.b.u32(0)), false).moves_chunks();
        let is_narrow = head_size.max(width) <= 64 && !mma.repeats_operands();
        let most_keys = if cx.can.async_copies || is_narrow { 64 } else { 32 };
        // The larger tile leaves no registers for operands on their way, for a bias, or for a wider head.
        let has_registers = cx.can.async_copies && mma.per_word() == 2 && !has_bias && head_size.max(width) <= 64;
        let tile = if has_registers { cx.form.attention } else { Tile::SMALLEST };
        let mut choices = [most_keys, 32].into_iter().map(|keys| Self { mma, tile, head_size, width, keys });
        choices.find(|blocks| 4 * blocks.words() <= NATIVE_SHARED_BYTES).filter(|_| operands.iter().all(moves_chunks))
    }

    /// The rows and K of the shared-memory tiles for queries, keys, values and weights.
    fn shared_tiles(self) -> [(u32, u32); 4] {
        let weights = if self.mma.chains() { 0 } else { self.keys };
        [
            (self.tile.queries(), padded(self.head_size)),
            (self.keys, padded(self.head_size)),
            (padded(self.width), self.keys),
            (self.tile.queries(), weights),
        ]
    }

    fn columns(self) -> u32 {
        self.width.next_multiple_of(PIECE_ROWS)
    }

    fn words(self) -> u32 {
        let staged: u32 = self.shared_tiles().into_iter().map(|(rows, k)| 4 * chunks(self.mma, rows, k)).sum();
        staged.max(epilogue::words(WARPS, self.columns()))
    }
}

/// Keys or values that are stored by rows, of which only rows that exist are asked for.
struct Interior<'a, 'b> {
    matrix: &'a Strided<'b>,
    columns: &'a Dim,
}

impl<'b> Matrix<'b> for Interior<'_, 'b> {
    fn quad(&self, row: Val<'b>, column: Val<'b>) -> Quad<'b> {
        self.matrix.quad(row, column)
    }

    fn locate(&self, row: Val<'b>, column: Val<'b>) -> (InputBuffer<'b>, Val<'b>, Val<'b>) {
        let (source, _, start) = self.matrix.locate(row, column);
        (source, column.below(self.columns), start)
    }

    fn has_runs(&self, len: u32) -> bool {
        self.matrix.has_runs(len)
    }
}

/// A piece of the weights as a left operand, for an instruction whose accumulators lie the same way.
pub(super) fn as_operand<'b>(mma: Mma, weights: &[Accumulators<'b>], piece: u32) -> Words<'b> {
    let [left, _, accumulators] = mma.fragments();
    let word = |(row, k): (u32, u32)| {
        let key = piece * piece_k(mma) + k;
        let columns = mma.columns();
        let first = (0..accumulators.values()).position(|at| accumulators.of_value(at) == (row, key % columns));
        pack(mma, &weights[(key / columns) as usize][first.expect("the layouts match")..][..mma.per_word() as usize])
    };
    word_places(mma, left).into_iter().map(word).collect()
}

pub(in crate::generate) fn generate<'b>(
    cx: &Context<'b>,
    blocks: Blocks,
    [q, k, v]: [&Access; 3],
    bias: Option<&Access>,
    scale: f32,
    zero_nan: bool,
) -> Grid {
    let [batch @ .., m, d] = &q.view.shape[..] else { unreachable!("queries have two axes") };
    let (n, e) = (last(leading(&v.view.shape)), last(&v.view.shape));
    let (b, Blocks { mma, keys, tile, .. }) = (cx.b, blocks);
    let [left, right, held] = mma.fragments();
    let threads = WARPS * mma.warp();
    let row_blocks = div_ceil(m, tile.queries());
    let head = b.group() / &row_blocks;
    // Under a causal mask the last queries have the most work, so they start first.
    let top = (b.dim(&row_blocks) - 1 - b.group() % &row_blocks) * tile.queries();
    let masking = Masking::new(cx, bias, head);
    let [q, k, v] = [q, k, v].map(|access| Strided::new(cx, access, head));
    let interiors = [(&k, d), (&v, e)].map(|(matrix, columns)| Interior { matrix, columns });
    let whole_loaders = [TileLoader::new(cx, mma, &interiors[0], false), TileLoader::new(cx, mma, &interiors[1], true)];
    let [q, k, v] = [(&q, false), (&k, false), (&v, true)].map(|(matrix, down)| TileLoader::new(cx, mma, matrix, down));

    let (memory, mut used) = (b.memory(Space::Workgroup(blocks.words()), Type::U32), 0);
    let [queries, key_tile, value_tile, weight_tile] = std::array::from_fn(|at| {
        let (rows, tile_k) = blocks.shared_tiles()[at];
        let start = b.u32(used);
        used += chunks(mma, rows, tile_k);
        SharedTile { memory, mma, start, rows, k: tile_k, line: [q.line(), k.line(), v.line(), Line::Row][at] }
    });
    let if_async = |op| {
        if cx.can.async_copies {
            b.intrinsic(op, &[]);
        }
    };
    let start = |loader: &TileLoader<'_, 'b>, shared_tile, row, k_start| {
        let fetched = loader.start(shared_tile, row, k_start, threads);
        if_async(Intrinsic::CommitCopies);
        fetched
    };
    let meet = || {
        if_async(Intrinsic::AwaitCopies(0));
        b.barrier();
    };

    // Unless a finite number is added to the scores, their scale joins the softmax's own factor.
    let defers_scale = masking.only_hides() && (scale * LOG2_E).is_normal() && scale > 0.0;
    let factor = if defers_scale { scale * LOG2_E } else { LOG2_E };
    let softmaxes: Vec<OnlineSoftmax<'b>> =
        (0..tile.warp_rows / Mma::ROWS).map(|_| OnlineSoftmax::new(b, mma, blocks.columns(), factor)).collect();

    let zero = b.u32(0);
    let warp_top = b.thread() / mma.warp() * tile.warp_rows;
    let (lane_row, lane_key) = held.of_lane(b.thread());
    let order = masking.block_order(top, tile.queries(), keys);
    let attend = |step: Val<'b>, is_whole: bool| {
        let first_key = order.block(step) * keys;
        let [k, v] = [(&k, 0), (&v, 1)].map(|(tested, at)| {
            if is_whole && !interiors[at].matrix.is_transposed() { &whole_loaders[at] } else { tested }
        });
        meet();
        let values = start(v, value_tile, zero, first_key);
        let mut scores = vec![zero_accumulators(b, mma, keys); softmaxes.len()];
        for piece in 0..blocks.head_size.div_ceil(piece_k(mma)) {
            let key_words = key_tile.read(right, zero, keys, piece);
            for (scores, query_words) in scores.iter_mut().zip(queries.read(left, warp_top, tile.warp_rows, piece)) {
                multiply(mma, scores, &query_words, &key_words);
            }
        }
        values.land();

        let mut accumulators = Vec::new();
        for ((first_row, scores), softmax) in (0u32..).step_by(Mma::ROWS as usize).zip(&mut scores).zip(&softmaxes) {
            change_each(mma, scores, |row, column, dot| {
                let row = top + warp_top + lane_row + (first_row + row);
                let key = first_key + lane_key + column;
                let score = if defers_scale { dot } else { dot * scale };
                if is_whole { masking.add_bias(score, row, key) } else { masking.apply(score, row, key) }
            });
            accumulators.push(softmax.weigh(scores));
            change_each(mma, scores, |row, column, weight| {
                if !mma.chains() {
                    // Storing rounds to f16, and reading rounds to TF32.
                    let stored = if mma.dtype == DType::BF16 { narrow(weight, mma.dtype) } else { weight };
                    weight_tile.set((warp_top + first_row, lane_row + row), lane_key + column, stored);
                }
                weight
            });
        }

        meet();
        let next_keys = start(k, key_tile, order.block(step + 1) * keys, zero);
        for piece in 0..keys / piece_k(mma) {
            let weights = match mma.chains() {
                true => scores.iter().map(|weights| as_operand(mma, weights, piece)).collect(),
                false => weight_tile.read(left, warp_top, tile.warp_rows, piece),
            };
            let value_words = value_tile.read(right, zero, blocks.columns(), piece);
            accumulators
                .iter_mut()
                .zip(&weights)
                .for_each(|(accumulators, weights)| multiply(mma, accumulators, weights, &value_words));
        }
        next_keys.land();
        softmaxes.iter().zip(&accumulators).for_each(|(softmax, accumulators)| softmax.keep(accumulators));
    };
    start(&q, queries, top, zero).land();
    start(&k, key_tile, order.block(zero) * keys, zero).land();
    b.repeat(order.whole, |step| attend(step, true));
    b.repeat(order.ragged, |step| attend(order.whole + step, false));
    if_async(Intrinsic::AwaitCopies(0));

    let results: Vec<_> = softmaxes.iter().map(|softmax| softmax.results(without_keys(b, n, zero_nan))).collect();
    epilogue::run(mma, memory, &results, |row, column, quad| {
        let row = top + warp_top + row;
        b.when(row.below(m), || cx.finish_quad(head * m + row, zero, column, e, quad));
    });
    cx.tile.set(Some([tile.queries(), keys]));
    Grid { name: "attention", threads, groups: count(batch) * row_blocks }
}

/// Replaces each of a thread's values. `new` gets its row and column, relative to the thread's first, and the value.
pub(super) fn change_each<'b>(
    mma: Mma,
    fragments: &mut [Accumulators<'b>],
    new: impl Fn(u32, u32, Val<'b>) -> Val<'b>,
) {
    for (first_column, fragment) in (0..).step_by(mma.columns() as usize).zip(fragments) {
        for (at, value) in (0..).zip(fragment) {
            let (row, column) = mma.fragments()[2].of_value(at);
            *value = new(row, first_column + column, *value);
        }
    }
}
