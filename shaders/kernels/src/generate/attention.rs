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
use crate::ir::{Builder, Space, Type, Val, Var};

const BLOCK: u32 = 32;
const ACROSS: u32 = BLOCK / 4;
const DOWN: u32 = 16;
const THREADS: u32 = ACROSS * DOWN;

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

/// The result for a query whose weights over the `n` keys have no positive total.
pub(super) fn without_keys<'b>(b: &'b Builder, n: &Dim, zero_nan: bool) -> Val<'b> {
    (b.bool(zero_nan) | b.dim(n).equals(0)).select(b.f32(0.0), f32::NAN)
}

/// What a thread keeps for one query.
struct Query<'b> {
    /// Within the workgroup's block.
    row: Val<'b>,
    row_max: Var<'b>,
    total: Var<'b>,
    /// A vector for each block of the value's columns.
    accumulators: Vec<Vec<Var<'b>>>,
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
    let head_blocks = div_ceil(d, BLOCK);
    let value_blocks = e.as_usize().unwrap_or(0).div_ceil(BLOCK as usize) as u32;
    let (head, top) = (b.group() / &row_blocks, b.group() % &row_blocks * BLOCK);
    let [q, k, v] = [q, k, v].map(|access| Strided::new(cx, access, head));
    let masking = Masking::new(cx, bias, head);
    let (x, y) = (b.thread() % ACROSS, b.thread() / ACROSS);

    let block = || {
        let memory = b.memory(Space::Workgroup(BLOCK * (BLOCK + 4)), Type::F32);
        Staged { memory, start: b.u32(0), quads: ACROSS, pitch: ACROSS + 1, rows: BLOCK }
    };
    // Keys and values alternate in one block.
    let (query_block, key_block, weight_block) = (block(), block(), block());
    let stage = |block: Staged<'b>, matrix: &Strided<'b>, row: Val<'b>, column: Val<'b>| {
        block.put(block.fetch(matrix, row, column, THREADS), THREADS);
    };
    let shares = b.memory(Space::Workgroup(BLOCK * ACROSS), Type::F32);
    let all_shares = |row: Val<'b>| (0..ACROSS).map(move |at| shares.get(row * ACROSS + at));
    let zeros = || (0..4).map(|_| b.var(b.f32(0.0))).collect::<Vec<_>>();
    let queries = [y, y + DOWN].map(|row| Query {
        row,
        row_max: b.var(b.f32(f32::NEG_INFINITY)),
        total: b.var(b.f32(0.0)),
        accumulators: (0..value_blocks).map(|_| zeros()).collect(),
    });

    let queries_stay = head_blocks == 1;
    if queries_stay {
        stage(query_block, &q, top, b.u32(0));
    }
    let attend = |first_key: Val<'b>| {
        // Lane `i` of a thread's scores belongs to key `x + 8i`, so that neighbouring threads read neighbouring keys.
        let key = |x: Val<'b>, lane: u32| x + lane * ACROSS;
        let qk = [zeros(), zeros()];
        b.repeat(&head_blocks, |head_block| {
            if !queries_stay {
                stage(query_block, &q, top, head_block * BLOCK);
            }
            stage(key_block, &k, first_key, head_block * BLOCK);
            b.barrier();
            b.repeat(ACROSS, |quad| {
                let keys = [0, 1, 2, 3].map(|lane| key_block.get(key(x, lane), quad));
                let transposed = [0, 1, 2, 3].map(|at| keys.iter().map(|key| key[at]).collect());
                for (query, qk) in queries.iter().zip(&qk) {
                    accumulate(qk, &query_block.get(query.row, quad), &transposed);
                }
            });
            b.barrier();
        });

        let scores = [0, 1].map(|at| {
            let row = queries[at].row;
            let score =
                |(lane, dot): (u32, &Var<'b>)| masking.apply(dot.get() * scale, top + row, first_key + key(x, lane));
            let scores: Vec<Val<'b>> = (0..).zip(&qk[at]).map(score).collect();
            shares.set(row * ACROSS + x, scores[1..].iter().fold(scores[0], |row_max, &score| row_max.max(score)));
            scores
        });
        b.barrier();
        for (query, scores) in queries.iter().zip(scores) {
            let row_max = all_shares(query.row).fold(query.row_max.get(), Val::max);
            let shift = shift_for(row_max);
            let weigh = |score: Val<'b>| ((score - shift) * LOG2_E).exp2();
            let rescale = weigh(query.row_max.get());
            let weights: Vec<Val<'b>> = scores.into_iter().map(weigh).collect();
            query.row_max.set(row_max);
            query.total.update(|total| weights.iter().fold(total * rescale, |total, &weight| total + weight));
            query.accumulators.iter().flatten().for_each(|sum| sum.update(|sum| sum * rescale));
            weight_block.set(query.row, x, &weights);
        }
        for at in 0..value_blocks {
            stage(key_block, &v, first_key, b.u32(at * BLOCK));
            b.barrier();
            b.repeat(ACROSS, |quad| {
                let values = [0, 1, 2, 3].map(|lane| key_block.get(key(quad, lane), x));
                for query in &queries {
                    accumulate(&query.accumulators[at as usize], &weight_block.get(query.row, quad), &values);
                }
            });
            b.barrier();
        }
    };
    // The loop goes over all blocks, so that its count is an argument, from which an executor bounds the work.
    let needed = masking.needed_keys(top, BLOCK);
    b.repeat(&div_ceil(n, BLOCK), |step| {
        let first_key = step * BLOCK;
        b.when(masking.needs_block(&needed, first_key, BLOCK), || attend(first_key));
    });

    queries.iter().for_each(|query| shares.set(query.row * ACROSS + x, query.total.get()));
    b.barrier();
    // Through an array, so that the epilogue is written once.
    let results = b.memory(Space::Private(2 * value_blocks * 4), Type::F32);
    for (first, query) in [0, value_blocks].into_iter().zip(&queries) {
        let total = all_shares(query.row).fold(b.f32(0.0), |total, share| total + share);
        let defined = !total.is_nan() & total.above(0.0);
        let otherwise = without_keys(b, n, zero_nan);
        for (at, accumulators) in (first..).zip(&query.accumulators) {
            let quad: Vec<Val<'b>> =
                accumulators.iter().map(|sum| defined.select(sum.get() / total, otherwise)).collect();
            results.store(b.u32(at), &quad);
        }
    }
    b.repeat(2 * value_blocks, |at| {
        let (row, column) = (top + y + at / value_blocks * DOWN, at % value_blocks * BLOCK + x * 4);
        b.when(row.below(m), || cx.finish_quad(head * m + row, b.u32(0), column, e, &results.load(at, 4)));
    });
    cx.tile.set(Some([BLOCK, BLOCK]));
    Grid { name: "attention", threads: THREADS, groups: count(batch) * row_blocks }
}
