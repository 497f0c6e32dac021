//! FlashAttention: the scores are never stored, and an online softmax is updated block by block.
//!
//! A workgroup of 8×16 threads takes 32 queries and walks the keys 32 at a time. Queries, keys and values pass through
//! workgroup memory in blocks of 32×32, padded against bank conflicts. For each of its two queries a thread computes
//! four scores, and keeps the running max, its share of the running sum, and every eighth vector of the result.
//! Blocks that a causal mask or a window hides from all 32 queries are skipped.

use std::f32::consts::LOG2_E;

use tensorweft_compiler::Access;
use tensorweft_graph::Dim;

use super::Grid;
use super::context::Context;
use super::gemm::accumulate;
use super::index::{count, div_ceil, last, leading};
use super::masking::Masking;
use super::matrix::{Staged, Strided};
use crate::ir::{Builder, Mem, Space, Type, Val, Var};

pub(super) const BLOCK: u32 = 32;
pub(super) const ACROSS: u32 = BLOCK / 4;
const DOWN: u32 = 16;
pub(super) const THREADS: u32 = ACROSS * DOWN;

/// The widest value whose accumulators fit in registers.
const MAX_VALUE_SIZE: usize = 256;

/// Whether there is a kernel for a result of this shape.
pub(super) fn covers(result: &[Dim]) -> bool {
    last(result).as_usize().is_some_and(|size| size <= MAX_VALUE_SIZE)
}

/// What to subtract from scores with this max. While every key so far is masked, that is nothing.
pub(super) fn shift_for(row_max: Val<'_>) -> Val<'_> {
    (!row_max.bits().equals(f32::NEG_INFINITY.to_bits())).select(row_max, 0.0)
}

/// Whether a query's weights have a total to be divided by.
pub(super) fn is_defined(total: Val<'_>) -> Val<'_> {
    !total.is_nan() & total.above(0.0)
}

/// The result for a query whose weights over the `n` keys have no positive total.
pub(super) fn without_keys<'b>(b: &'b Builder, n: &Dim, zero_nan: bool) -> Val<'b> {
    (b.bool(zero_nan) | b.dim(n).equals(0)).select(b.f32(0.0), f32::NAN)
}

/// A thread's four values in each of its two rows of a block.
type Held<'b> = [Vec<Val<'b>>; 2];

/// For each of a thread's rows, a vector in each block of columns.
pub(super) type Accumulators<'b> = [Vec<Vec<Var<'b>>>; 2];

/// What a thread keeps of one row's online softmax.
pub(super) struct Softmax<'b> {
    pub(super) row_max: Var<'b>,
    /// This thread's share.
    total: Var<'b>,
}

/// A workgroup's memory, and the steps that attention and its gradients are made of.
pub(super) struct Blocks<'b> {
    b: &'b Builder,
    x: Val<'b>,
    /// The thread's two, within the block.
    pub(super) rows: [Val<'b>; 2],
    left: Staged<'b>,
    /// Keys and values alternate in it.
    right: Staged<'b>,
    weights: Staged<'b>,
    shares: Mem<'b>,
}

fn stage<'b>(block: Staged<'b>, matrix: &Strided<'b>, row: Val<'b>, column: Val<'b>) {
    block.put(block.fetch(matrix, row, column, THREADS), THREADS);
}

impl<'b> Blocks<'b> {
    pub(super) fn new(b: &'b Builder) -> Self {
        let [left, right, weights] = [(); 3].map(|()| {
            let memory = b.memory(Space::Workgroup(BLOCK * (BLOCK + 4)), Type::F32);
            Staged { memory, start: b.u32(0), quads: ACROSS, pitch: ACROSS + 1, rows: BLOCK }
        });
        let y = b.thread() / ACROSS;
        let shares = b.memory(Space::Workgroup(BLOCK * ACROSS), Type::F32);
        Self { b, x: b.thread() % ACROSS, rows: [y, y + DOWN], left, right, weights, shares }
    }

    /// Lane `i` of a thread's values lies in column `x + 8i`, so that neighbouring threads read neighbouring keys.
    pub(super) fn column(&self, lane: u32) -> Val<'b> {
        self.x + lane * ACROSS
    }

    fn zeros(&self) -> Vec<Var<'b>> {
        (0..4).map(|_| self.b.var(self.b.f32(0.0))).collect()
    }

    pub(super) fn accumulators(&self, columns: &Dim) -> Accumulators<'b> {
        let blocks = columns.as_usize().unwrap_or(0).div_ceil(BLOCK as usize);
        [(); 2].map(|()| (0..blocks).map(|_| self.zeros()).collect())
    }

    pub(super) fn softmaxes(&self) -> [Softmax<'b>; 2] {
        let b = self.b;
        [(); 2].map(|()| Softmax { row_max: b.var(b.f32(f32::NEG_INFINITY)), total: b.var(b.f32(0.0)) })
    }

    /// `new` gets the position of a value among the thread's, its row and its column in the block, and the value.
    pub(super) fn each(
        &self,
        held: &Held<'b>,
        new: impl Fn([usize; 2], Val<'b>, Val<'b>, Val<'b>) -> Val<'b>,
    ) -> Held<'b> {
        let value = |at: usize, lane: usize| new([at, lane], self.rows[at], self.column(lane as u32), held[at][lane]);
        [0, 1].map(|at| (0..4).map(|lane| value(at, lane)).collect())
    }

    /// The dot products of a block of rows of one matrix with a block of another, each given with its first row. The
    /// left one is `None` if it is staged already.
    pub(super) fn dots(
        &self,
        left: Option<(&Strided<'b>, Val<'b>)>,
        right: (&Strided<'b>, Val<'b>),
        k: &Dim,
    ) -> Held<'b> {
        let b = self.b;
        let dots = [self.zeros(), self.zeros()];
        b.repeat(&div_ceil(k, BLOCK), |block| {
            if let Some((matrix, top)) = left {
                stage(self.left, matrix, top, block * BLOCK);
            }
            stage(self.right, right.0, right.1, block * BLOCK);
            b.barrier();
            b.repeat(ACROSS, |quad| {
                let rights = [0, 1, 2, 3].map(|lane| self.right.get(self.column(lane), quad));
                let transposed = [0, 1, 2, 3].map(|at| rights.iter().map(|right| right[at]).collect());
                for (&row, dots) in self.rows.iter().zip(&dots) {
                    accumulate(dots, &self.left.get(row, quad), &transposed);
                }
            });
            b.barrier();
        });
        dots.map(|dots| dots.iter().map(|dot| dot.get()).collect())
    }

    fn all_shares(&self, row: Val<'b>) -> impl Iterator<Item = Val<'b>> {
        (0..ACROSS).map(move |at| self.shares.get(row * ACROSS + at))
    }

    /// The weights of a block's `scores` under the new maxima, to which the `sums` so far are rescaled.
    pub(super) fn weigh(&self, softmaxes: &[Softmax<'b>; 2], scores: &Held<'b>, sums: &Accumulators<'b>) -> Held<'b> {
        for (&row, scores) in self.rows.iter().zip(scores) {
            let thread_max = scores[1..].iter().fold(scores[0], |row_max, &score| row_max.max(score));
            self.shares.set(row * ACROSS + self.x, thread_max);
        }
        self.b.barrier();
        [0, 1].map(|at| {
            let softmax = &softmaxes[at];
            let row_max = self.all_shares(self.rows[at]).fold(softmax.row_max.get(), Val::max);
            let shift = shift_for(row_max);
            let weigh = |score: Val<'b>| ((score - shift) * LOG2_E).exp2();
            let rescale = weigh(softmax.row_max.get());
            let weights: Vec<Val<'b>> = scores[at].iter().copied().map(weigh).collect();
            softmax.row_max.set(row_max);
            softmax.total.update(|total| weights.iter().fold(total * rescale, |total, &weight| total + weight));
            sums[at].iter().flatten().for_each(|sum| sum.update(|sum| sum * rescale));
            weights
        })
    }

    /// Adds `weights` times the block of rows of a matrix from `first` on.
    pub(super) fn add_weighted(
        &self,
        weights: &Held<'b>,
        (matrix, first): (&Strided<'b>, Val<'b>),
        sums: &Accumulators<'b>,
    ) {
        let b = self.b;
        self.rows.iter().zip(weights).for_each(|(&row, weights)| self.weights.set(row, self.x, weights));
        for block in 0..sums[0].len() {
            stage(self.right, matrix, first, b.u32(block as u32 * BLOCK));
            b.barrier();
            b.repeat(ACROSS, |quad| {
                let values = [0, 1, 2, 3].map(|lane| self.right.get(quad + lane * ACROSS, self.x));
                for (&row, sums) in self.rows.iter().zip(sums) {
                    accumulate(&sums[block], &self.weights.get(row, quad), &values);
                }
            });
            b.barrier();
        }
    }

    /// Of the weights of each of the thread's rows.
    pub(super) fn totals(&self, softmaxes: &[Softmax<'b>; 2]) -> [Val<'b>; 2] {
        for (&row, softmax) in self.rows.iter().zip(softmaxes) {
            self.shares.set(row * ACROSS + self.x, softmax.total.get());
        }
        self.b.barrier();
        self.rows.map(|row| self.all_shares(row).fold(self.b.f32(0.0), |total, share| total + share))
    }

    /// Gives `store` a row, a column and four results from there. Each is `result` of its row's number and its sum.
    pub(super) fn finish(
        &self,
        sums: &Accumulators<'b>,
        result: impl Fn(usize, Val<'b>) -> Val<'b>,
        store: impl FnOnce(Val<'b>, Val<'b>, &[Val<'b>]),
    ) {
        let (b, blocks) = (self.b, sums[0].len() as u32);
        if blocks == 0 {
            return;
        }
        // Through an array, so that the epilogue is written once.
        let results = b.memory(Space::Private(2 * blocks * 4), Type::F32);
        for (at, sums) in sums.iter().enumerate() {
            for (place, sums) in (at as u32 * blocks..).zip(sums) {
                results.store(b.u32(place), &Vec::from_iter(sums.iter().map(|sum| result(at, sum.get()))));
            }
        }
        b.repeat(2 * blocks, |at| {
            store(self.rows[0] + at / blocks * DOWN, at % blocks * BLOCK + self.x * 4, &results.load(at, 4));
        });
    }
}

pub(super) fn generate<'b>(
    cx: &Context<'b>,
    [q, k, v]: [&Access; 3],
    bias: Option<&Access>,
    scale: f32,
    zero_nan: bool,
) -> Grid {
    let [batch @ .., m, d] = &q.view.shape[..] else { unreachable!("queries have two axes") };
    let (b, n, e) = (cx.b, last(leading(&v.view.shape)), last(&v.view.shape));
    let row_blocks = div_ceil(m, BLOCK);
    let (head, top) = (b.group() / &row_blocks, b.group() % &row_blocks * BLOCK);
    let [q, k, v] = [q, k, v].map(|access| Strided::new(cx, access, head));
    let masking = Masking::new(cx, bias, head);
    let blocks = Blocks::new(b);
    let softmaxes = blocks.softmaxes();
    let sums = blocks.accumulators(e);

    let queries_stay = div_ceil(d, BLOCK) == 1;
    if queries_stay {
        stage(blocks.left, &q, top, b.u32(0));
    }
    // The loop goes over all blocks, so that its count is an argument, from which an executor bounds the work.
    let needed = masking.needed_keys(top, BLOCK);
    b.repeat(&div_ceil(n, BLOCK), |step| {
        let first = step * BLOCK;
        b.when(masking.needs_block(&needed, first, BLOCK), || {
            let dots = blocks.dots((!queries_stay).then_some((&q, top)), (&k, first), d);
            let scores = blocks.each(&dots, |_, row, key, dot| masking.apply(dot * scale, top + row, first + key));
            blocks.add_weighted(&blocks.weigh(&softmaxes, &scores, &sums), (&v, first), &sums);
        });
    });

    let totals = blocks.totals(&softmaxes);
    let otherwise = without_keys(b, n, zero_nan);
    let result = |at: usize, sum: Val<'b>| is_defined(totals[at]).select(sum / totals[at], otherwise);
    blocks.finish(&sums, result, |row, column, quad| {
        b.when((top + row).below(m), || cx.finish_quad(head * m + top + row, b.u32(0), column, e, quad));
    });
    cx.tile.set(Some([BLOCK, BLOCK]));
    Grid { name: "attention", threads: THREADS, groups: count(batch) * row_blocks }
}
