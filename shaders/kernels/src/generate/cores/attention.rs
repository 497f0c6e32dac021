//! Flash-style attention on matrix instructions.
//!
//! Each of four warps takes 16 queries and walks the keys 64 at a time, or 32 where memory or registers are short. A
//! block's values load while its scores are computed, and the next keys load while the values are summed. Where the
//! sums of an instruction lie as its left operand does, the weights stay in registers; elsewhere they pass through a
//! panel.

use tensorweft_compiler::Access;
use tensorweft_graph::DType;

use super::drain::{self, drain};
use super::feed::Feed;
use super::panel::{Line, Panel, chunks};
use super::{Kept, PIECE_ROWS, Sums, Words, multiply, pack, piece_depth, word_places};
use crate::generate::Grid;
use crate::generate::attention::{biased, shift_for, without_keys};
use crate::generate::context::Context;
use crate::generate::index::{count, div_ceil, last, leading};
use crate::generate::matrix::Strided;
use crate::ir::{Fragment, Intrinsic, Mma, Space, Type, Unit, Val};
use crate::library::dtypes::narrow;
use crate::library::math::exp;
use crate::target::NATIVE_SHARED_BYTES;

const WARPS: u32 = 4;
const QUERIES: u32 = WARPS * Mma::ROWS;

/// The widest head whose sums fit in registers beside the scores.
const MAX_HEAD: usize = 128;

/// The sizes of the kernel.
#[derive(Clone, Copy)]
pub(in crate::generate) struct Blocks {
    mma: Mma,
    /// Of a query and of a value.
    depth: u32,
    width: u32,
    /// In one block.
    keys: u32,
}

/// A panel's side for this many rows or values.
fn padded(size: u32) -> u32 {
    size.next_power_of_two().max(32)
}

impl Blocks {
    /// `None` unless the heads are of known and modest size, and every operand moves in whole chunks.
    pub(in crate::generate) fn choose(cx: &Context<'_>, operands: [&Access; 3]) -> Option<Self> {
        let mma = cx.mma_for(&operands)?;
        let head = |x: &Access| last(&x.view.shape).as_usize().filter(|size| (1..=MAX_HEAD).contains(size));
        let (depth, width) = (head(operands[0])? as u32, head(operands[2])? as u32);
        let moves_chunks = |x: &&Access| Feed::new(cx, mma, &Strided::new(cx, x, cx.b.u32(0)), false).moves_chunks();
        let most_keys = if cx.can.async_copies || depth.max(width) <= 64 { 64 } else { 32 };
        let mut choices = [most_keys, 32].into_iter().map(|keys| Self { mma, depth, width, keys });
        choices.find(|blocks| 4 * blocks.words() <= NATIVE_SHARED_BYTES).filter(|_| operands.iter().all(moves_chunks))
    }

    fn weights_stay(self) -> bool {
        let [left, _, sums] = self.mma.fragments();
        left.lane == sums.lane
    }

    /// What the weights are multiplied by for the instruction. gfx90a's takes a subnormal for zero, and an f16 is one
    /// below 2⁻¹⁴, where the weights of a long sequence still add up.
    fn gain(self) -> Option<f32> {
        (self.mma == Mma { unit: Unit::Mfma, dtype: DType::F16 }).then_some(16_384.0)
    }

    /// The rows and depth of the panels for queries, keys, values and weights.
    fn panels(self) -> [(u32, u32); 4] {
        let weights = if self.weights_stay() { 0 } else { self.keys };
        [
            (QUERIES, padded(self.depth)),
            (self.keys, padded(self.depth)),
            (padded(self.width), self.keys),
            (QUERIES, weights),
        ]
    }

    fn columns(self) -> u32 {
        self.width.next_multiple_of(PIECE_ROWS)
    }

    fn words(self) -> u32 {
        let staged: u32 = self.panels().into_iter().map(|(rows, depth)| 4 * chunks(self.mma, rows, depth)).sum();
        staged.max(drain::words(WARPS, self.columns()))
    }
}

/// The rows of which a thread holds sums, relative to its first, each with the numbers of its values there.
fn own_rows(sums: Fragment) -> Vec<(u32, Vec<usize>)> {
    let values_in = |row| (0..sums.values()).filter(|&at| sums.of_value(at).0 == row).map(|at| at as usize).collect();
    (0..Mma::ROWS).map(|row| (row, values_in(row))).filter(|(_, values): &(_, Vec<_>)| !values.is_empty()).collect()
}

/// Joins `x` over the threads that hold parts of the same rows.
fn across_row<'b>(sums: Fragment, x: Val<'b>, join: impl Fn(Val<'b>, Val<'b>) -> Val<'b>) -> Val<'b> {
    let bits = (0u32..).zip(sums.lane).filter(|(_, step)| step.1 != 0);
    bits.fold(x, |x, (bit, _)| join(x, x.shuffle_xor(1 << bit)))
}

/// A piece of the weights as a left operand, for an instruction whose sums lie the same way.
fn as_operand<'b>(mma: Mma, weights: &[Sums<'b>], piece: u32) -> Words<'b> {
    let [left, _, sums] = mma.fragments();
    let word = |(row, depth): (u32, u32)| {
        let (key, columns) = (piece * piece_depth(mma) + depth, mma.columns());
        let first = (0..sums.values()).position(|at| sums.of_value(at) == (row, key % columns));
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
    let [batch @ .., m, _] = &q.view.shape[..] else { unreachable!("queries have two axes") };
    let (b, n, e, Blocks { mma, keys, .. }) = (cx.b, last(leading(&v.view.shape)), last(&v.view.shape), blocks);
    let (row_blocks, threads, [left, right, held]) = (div_ceil(m, QUERIES), WARPS * mma.warp(), mma.fragments());
    let (head, top) = (b.group() / &row_blocks, b.group() % &row_blocks * QUERIES);
    let [q, k, v] = [q, k, v].map(|access| Strided::new(cx, access, head));
    let bias = bias.map(|access| Strided::new(cx, access, head));
    let [q, k, v] = [(&q, false), (&k, false), (&v, true)].map(|(matrix, down)| Feed::new(cx, mma, matrix, down));

    let (memory, mut used) = (b.memory(Space::Workgroup(blocks.words()), Type::U32), 0);
    let [queries, key_panel, value_panel, weight_panel] = std::array::from_fn(|at| {
        let ((rows, depth), start) = (blocks.panels()[at], b.u32(used));
        used += chunks(mma, rows, depth);
        Panel { memory, mma, start, rows, depth, line: [q.line(), k.line(), v.line(), Line::Row][at] }
    });
    let signal = |op| {
        if cx.can.async_copies {
            b.intrinsic(op, &[]);
        }
    };
    let start = |feed: &Feed<'_, 'b>, panel, row, depth| {
        let fetched = feed.start(panel, row, depth, threads);
        signal(Intrinsic::CommitCopies);
        fetched
    };
    let meet = || {
        signal(Intrinsic::AwaitCopies(0));
        b.barrier();
    };

    let (zero, own_top, rows) = (b.u32(0), b.thread() / mma.warp() * Mma::ROWS, own_rows(held));
    let (own_row, own_key) = held.of_lane(b.thread());
    let zeros = |columns: u32| vec![vec![b.f32(0.0); held.values() as usize]; (columns / mma.columns()) as usize];
    let kept = Kept::new(&zeros(blocks.columns()));
    // For each row, the peak so far and this thread's share of the total.
    let running: Vec<_> = rows.iter().map(|_| (b.var(b.f32(f32::NEG_INFINITY)), b.var(b.f32(0.0)))).collect();
    start(&q, queries, top, zero).land();
    start(&k, key_panel, zero, zero).land();
    b.repeat(&div_ceil(n, keys), |block| {
        let first_key = block * keys;
        meet();
        let values = start(&v, value_panel, zero, first_key);
        let mut scores = zeros(keys);
        for piece in 0..blocks.depth.div_ceil(piece_depth(mma)) {
            let queries = queries.read(left, own_top, Mma::ROWS, piece);
            multiply(mma, &mut scores, &queries[0], &key_panel.read(right, zero, keys, piece));
        }
        values.land();

        let mut sums = kept.get();
        for ((row, values), (peak, total)) in rows.iter().zip(&running) {
            let places =
                || (0..(keys / mma.columns()) as usize).flat_map(|tile| values.iter().map(move |&at| (tile, at)));
            let key = |tile: usize, at: usize| own_key + (tile as u32 * mma.columns() + held.of_value(at as u32).1);
            for (tile, at) in places() {
                let (key, scaled) = (first_key + key(tile, at), scores[tile][at] * scale);
                let score = bias
                    .as_ref()
                    .map_or(scaled, |bias| biased(b, scaled, bias.value(top + own_top + own_row + *row, key)));
                scores[tile][at] = key.below(n).select(score, f32::NEG_INFINITY);
            }
            let highest =
                across_row(held, places().fold(peak.get(), |x, (tile, at)| x.max(scores[tile][at])), Val::max);
            let shift = shift_for(highest);
            let fade = exp(peak.get() - shift);
            let mut sum = total.get() * fade;
            for (tile, at) in places() {
                let weight = exp(scores[tile][at] - shift);
                sum = sum + weight;
                let weight = blocks.gain().map_or(weight, |gain| weight * gain);
                // Packing rounds to f16, and reading rounds to TF32.
                scores[tile][at] = if mma.dtype == DType::BF16 { narrow(weight, mma.dtype) } else { weight };
                if !blocks.weights_stay() {
                    weight_panel.set((own_top, own_row + *row), key(tile, at), scores[tile][at]);
                }
            }
            peak.set(highest);
            total.set(sum);
            sums.iter_mut().for_each(|sums| values.iter().for_each(|&at| sums[at] = sums[at] * fade));
        }

        meet();
        let next_keys = start(&k, key_panel, first_key + keys, zero);
        for piece in 0..keys / piece_depth(mma) {
            let weights = match blocks.weights_stay() {
                true => as_operand(mma, &scores, piece),
                false => weight_panel.read(left, own_top, Mma::ROWS, piece).remove(0),
            };
            multiply(mma, &mut sums, &weights, &value_panel.read(right, zero, blocks.columns(), piece));
        }
        next_keys.land();
        kept.set(&sums);
    });
    signal(Intrinsic::AwaitCopies(0));

    let mut results = kept.get();
    for ((_, values), (_, total)) in rows.iter().zip(&running) {
        let total = across_row(held, total.get(), |x, y| x + y);
        let (defined, scale) =
            (!total.is_nan() & total.above(0.0), b.f32(blocks.gain().map_or(1.0, f32::recip)) / total);
        let result = |sum: Val<'b>| defined.select(sum * scale, without_keys(b, n, zero_nan));
        results.iter_mut().for_each(|sums| values.iter().for_each(|&at| sums[at] = result(sums[at])));
    }
    drain(mma, memory, &[results], |row, column, quad| {
        let row = top + own_top + row;
        b.when(row.below(m), || cx.finish_quad(head * m + row, zero, column, e, quad));
    });
    cx.tile.set(Some([QUERIES, keys]));
    Grid { name: "attention", threads, groups: count(batch) * row_blocks }
}
