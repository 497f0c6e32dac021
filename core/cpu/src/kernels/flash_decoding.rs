//! Flash-decoding: attention for a few queries a head. The KV cache is read in place, since packing it would cost more
//! than using it, and once for all the queries that share it. A task takes a split of the keys, and a second pass weighs
//! the splits by their maxima. Splits lie at fixed positions, so neither the threads nor other queries change a result.

#![allow(unsafe_code)]

use std::ops::Range;

use tensorweft_compiler::{Access, Plan};
use tensorweft_graph::{BandMask, Dim, ReduceOp, Result, Sizes};

use super::kv_rows::KvRows;
use super::scoring::{ROW_PADDING, Scoring, pitch_for};
use super::{Bound, lanes};
use crate::context::{Context, Scratch, Shared, chunks};
use crate::interpreter::Tile;
use crate::math;
use crate::simd::{Quad, Simd, folded};
use crate::strided::sizes_of;

const MOST_QUERIES: usize = 8;
/// Past two queries, packing pays unless the keys are this many times more.
const KEYS_A_QUERY: usize = 4;
/// The most heads that are taken together.
const MOST_HEADS: usize = 16;
const SPLIT_KEYS: usize = 128;
/// The tokens that are widened at a time.
const BUNCH: usize = 16;
/// A split leaves for each query its sums, and then its maximum and its total.
const STATISTICS: usize = 2;

pub struct FlashDecoding {
    scoring: Scoring,
    keys: KvRows,
    values: KvRows,
    /// The queries of a head, and the neighbouring heads that share their keys and values.
    height: usize,
    group: usize,
    /// What follows from the number of keys, if nothing else does. A run may then have fewer than it was bound for.
    length: Option<(Dim, Option<BandMask>)>,
}

fn from_end<T: Clone>(list: &[T], back: usize) -> T {
    list[list.len() - back].clone()
}

pub fn suits([q, k, v]: [&Access; 3], sizes: &Sizes) -> Result<bool> {
    let contiguous = [k, v].iter().all(|x| from_end(&x.view.strides, 1) == 1);
    let [queries, keys] = [q, k].map(|x| from_end(&x.view.shape, 2).size_at(sizes));
    let (queries, keys) = (queries?, keys?);
    let are_few = queries <= 2 || (queries <= MOST_QUERIES && keys >= KEYS_A_QUERY * queries);
    Ok(contiguous && are_few && k.view.count().size_at(sizes)? > 0)
}

impl FlashDecoding {
    pub fn new(
        plan: &Plan,
        [q, k, v]: [&Access; 3],
        band: Option<&BandMask>,
        scoring: Scoring,
        sizes: &Sizes,
    ) -> Result<Self> {
        let shape = sizes_of(&q.view.shape, sizes)?;
        let is_shared = |&axis: &usize| shape[axis] == 1 || [k, v].iter().all(|x| x.view.strides[axis] == 0);
        let sharing: usize = (0..shape.len() - 2).rev().take_while(is_shared).map(|axis| shape[axis]).product();
        let varies = |dim: &Dim| plan.varying.as_ref().is_some_and(|varying| varying.affects(dim));
        let places = [q, k, v].into_iter().flat_map(|x| x.view.strides.iter().chain([&x.view.offset]));
        let only_length_varies = !scoring.has_bias() && !places.chain(&q.view.shape).any(varies);
        Ok(Self {
            keys: KvRows::new(plan, k, sizes)?,
            values: KvRows::new(plan, v, sizes)?,
            height: from_end(&shape, 2),
            group: (1..=MOST_HEADS).rfind(|&heads| sharing.is_multiple_of(heads)).unwrap_or(1),
            length: only_length_varies.then(|| (from_end(&k.view.shape, 2), band.cloned())),
            scoring,
        })
    }

    fn pitch(&self) -> usize {
        self.values.width() + STATISTICS
    }

    /// Fills `partials`, a row for each query of the heads from `head` on, from some keys of a split.
    fn attend<S: Simd>(
        &self,
        context: &Context<S>,
        scoring: &Scoring,
        (head, split): (usize, Range<usize>),
        partials: &mut [f32],
        scratch: &mut Scratch,
    ) {
        let simd = context.simd;
        let (head_dim, width) = (self.keys.width(), self.values.width());
        let rows = head * self.height..(head + self.group) * self.height;
        let needed =
            chunks(rows.clone(), self.height).map(|rows| scoring.keys_for(context, rows, &mut scratch.registers));
        let needed = needed.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).expect("a group has a head");
        let keys = split.start.max(needed.start / ROW_PADDING * ROW_PADDING)..split.end.min(needed.end);
        for partial in partials.chunks_exact_mut(self.pitch()) {
            partial.fill(0.0);
            partial[width] = f32::NEG_INFINITY;
        }
        if keys.is_empty() {
            return;
        }

        let pitch = pitch_for(keys.len());
        let bias_len = if scoring.has_bias() { rows.len() * scoring.tokens() } else { 0 };
        let lens = [rows.len() * head_dim, rows.len() * pitch, bias_len, BUNCH * head_dim.max(width)];
        let [queries, scores, bias, room] = scratch.floats.take(lens);
        scoring.load_queries(context, rows.start, head_dim, queries, &mut scratch.registers);
        simd.run(
            #[inline(always)]
            || {
                for tokens in chunks(keys.clone(), BUNCH) {
                    let (count, first) = (tokens.len(), tokens.start - keys.start);
                    let bunch = self.keys.read(context, head, tokens, room);
                    for (query, scores) in queries.chunks_exact(head_dim).zip(scores.chunks_exact_mut(pitch)) {
                        score(simd, query, bunch, count, &mut scores[first..][..BUNCH]);
                    }
                }
            },
        );
        scoring.mask(context, rows, keys.clone(), [scores, bias], &mut scratch.registers);
        simd.run(
            #[inline(always)]
            || {
                for (scores, partial) in scores.chunks_exact_mut(pitch).zip(partials.chunks_exact_mut(self.pitch())) {
                    let peak = lanes::peak(simd, scores);
                    let shift = if peak == f32::NEG_INFINITY { 0.0 } else { peak };
                    Quad::map(
                        simd,
                        None,
                        scores,
                        #[inline(always)]
                        |x| math::exp(x - shift),
                    );
                    partial[width..].copy_from_slice(&[peak, lanes::reduce(simd, ReduceOp::Sum, scores) as f32]);
                }
                for tokens in chunks(keys.clone(), BUNCH) {
                    let (count, first) = (tokens.len(), tokens.start - keys.start);
                    let bunch = self.values.read(context, head, tokens, room);
                    for (weights, partial) in scores.chunks_exact(pitch).zip(partials.chunks_exact_mut(self.pitch())) {
                        mix(simd, &weights[first..][..count], bunch, &mut partial[..width]);
                    }
                }
            },
        );
    }

    /// One query's result, from its row of each split.
    #[inline(always)]
    fn join<'a>(&self, scoring: &Scoring, partials: impl Iterator<Item = &'a [f32]> + Clone, result: &mut [f32]) {
        let width = result.len();
        let peak = partials.clone().fold(f32::NEG_INFINITY, |peak, partial| peak.max(partial[width]));
        let mut total = 0.0;
        result.fill(0.0);
        for partial in partials {
            let share = (partial[width] - peak).exp();
            total += share * partial[width + 1];
            result.iter_mut().zip(partial).for_each(|(sum, part)| *sum += share * part);
        }
        match total.recip() {
            _ if scoring.tokens() == 0 => {}
            scale if scale.is_nan() && scoring.zero_nan => result.fill(0.0),
            scale => result.iter_mut().for_each(|sum| *sum *= scale),
        }
    }
}

/// Writes the products of a query and `count` keys. The rest of `scores` gets that of the last.
#[inline(always)]
fn score<S: Simd>(simd: S, query: &[f32], (keys, stride): (&[f32], usize), count: usize, scores: &mut [f32]) {
    let keys = &keys[..(count - 1) * stride + query.len()];
    for (first, scores) in (0..count).step_by(S::LANES).zip(scores.chunks_exact_mut(S::LANES)) {
        let mut dots = [simd.splat(0.0); 16];
        let whole = if first + S::LANES <= count { query.len() / S::LANES * S::LANES } else { 0 };
        for (start, x) in (0..).step_by(S::LANES).zip(query[..whole].chunks_exact(S::LANES)) {
            for (lane, dot) in dots[..S::LANES].iter_mut().enumerate() {
                // SAFETY: the token is one of `count`, and the columns are those of a query.
                let key = unsafe { simd.load(keys.as_ptr().add((first + lane) * stride + start), S::LANES) };
                *dot = simd.mul_add(simd.read(x), key, *dot);
            }
        }
        for columns in chunks(whole..query.len(), S::LANES) {
            let x = simd.read(&query[columns.clone()]);
            for (lane, dot) in dots[..S::LANES].iter_mut().enumerate() {
                let key = &keys[(first + lane).min(count - 1) * stride..][columns.clone()];
                *dot = simd.mul_add(x, simd.read(key), *dot);
            }
        }
        let sums = folded(
            simd,
            dots,
            #[inline(always)]
            |a, b| simd.add(a, b),
        );
        simd.write(scores, sums);
    }
}

/// Adds to `sums` each value times its weight.
#[inline(always)]
fn mix<S: Simd>(simd: S, weights: &[f32], (values, stride): (&[f32], usize), sums: &mut [f32]) {
    let values = &values[..(weights.len() - 1) * stride + sums.len()];
    let whole = sums.len() / Quad::<S>::LEN * Quad::<S>::LEN;
    for (start, sums) in (0..whole).step_by(Quad::<S>::LEN).zip(sums.chunks_exact_mut(Quad::<S>::LEN)) {
        let mut quad = Quad::read(simd, sums);
        for (token, &weight) in weights.iter().enumerate() {
            // SAFETY: `values` has these columns of a row for each weight.
            let value = unsafe { values.get_unchecked(token * stride + start..).get_unchecked(..Quad::<S>::LEN) };
            quad = Quad::read(simd, value).mul_add(weight, quad);
        }
        quad.write(sums);
    }
    for columns in chunks(whole..sums.len(), S::LANES) {
        let mut sum = simd.read(&sums[columns.clone()]);
        for (token, &weight) in weights.iter().enumerate() {
            sum = simd.mul_add(simd.read(&values[token * stride..][columns.clone()]), simd.splat(weight), sum);
        }
        simd.write(&mut sums[columns], sum);
    }
}

impl<S: Simd> Bound<S> for FlashDecoding {
    fn workspace(&self) -> usize {
        self.scoring.sink.view.row_count() * self.scoring.tokens().div_ceil(SPLIT_KEYS) * self.pitch()
    }

    fn takes_any_length(&self) -> bool {
        self.length.is_some()
    }

    fn run(&self, context: &Context<S>, workspace: &mut [f32]) {
        let shortened = self.length.as_ref().zip(context.sizes).map(|((tokens, band), sizes)| {
            self.scoring.with_keys(tokens, band.as_ref(), sizes).expect("the run has the sizes of the plan")
        });
        let scoring = shortened.as_ref().unwrap_or(&self.scoring);
        let (tokens, width, pitch) = (scoring.tokens(), self.values.width(), self.pitch());
        let (rows, together) = (scoring.sink.view.row_count(), self.group * self.height);
        let splits = tokens.div_ceil(SPLIT_KEYS);
        let partials = Shared::new(workspace);
        let cost = tokens.min(SPLIT_KEYS) * (self.keys.width() + width) * (together + 2) / 4;
        context.for_ranges(rows / together * splits, cost, |tasks, scratch| {
            for task in tasks {
                // SAFETY: each task has rows of its own.
                let partials = unsafe { partials.part(task * together * pitch, together * pitch).as_mut_slice() };
                let first = task % splits * SPLIT_KEYS;
                let place = (task / splits * self.group, first..tokens.min(first + SPLIT_KEYS));
                self.attend(context, scoring, place, partials, scratch);
            }
        });
        let partials = &*workspace;
        context.for_ranges(rows, (splits + 1) * width / 4, |rows, scratch| {
            let [results] = scratch.floats.take([rows.len() * width]);
            context.simd.run(
                #[inline(always)]
                || {
                    for (row, result) in rows.clone().zip(results.chunks_exact_mut(width)) {
                        let place =
                            |split: usize| ((row / together * splits + split) * together + row % together) * pitch;
                        self.join(scoring, (0..splits).map(|split| &partials[place(split)..][..pitch]), result);
                    }
                },
            );
            scoring.sink.store(context, &Tile { rows, columns: 0..width }, results, &mut scratch.registers);
        });
    }
}
