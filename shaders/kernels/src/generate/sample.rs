//! Samples a token from each row of logits, in one launch and without a sort. A workgroup takes a row.
//!
//! One pass finds the likeliest token, which is all that greedy decoding needs. Top-k, top-p and the draw are then the
//! same radix search: for the token at which a running sum reaches a target. Tokens are in the order of their keys and
//! then of their ids. Each pass over the row sums their weights by the next four bits of that pair, and keeps the digit
//! in which the target falls.

use tensorweft_compiler::Access;
use tensorweft_graph::{DType, Dim, ReduceOp, SAMPLE_SETTINGS};

use super::Grid;
use super::context::{Context, InputBuffer};
use super::index::{div_ceil, lanes_for};
use super::reduction_group::{Fold, ReductionGroup};
use crate::ir::{Space, Type, Val, Var};
use crate::library::math::exp;

const REDUCTION_GROUP: ReductionGroup = ReductionGroup { size: 256, per_workgroup: 1, across: false };
const DIGIT_BITS: u32 = 4;
const DIGITS: u32 = 1 << DIGIT_BITS;
const WORD_PASSES: u32 = u32::BITS / DIGIT_BITS;
/// A thread starts this many loads before it uses the first, since one workgroup cannot hide their latency otherwise.
const LOADS_AT_ONCE: u32 = 4;

struct Logits<'a, 'b> {
    cx: &'a Context<'b>,
    source: InputBuffer<'b>,
    vocabulary: &'a Dim,
}

/// A place in the order of the search. The key is the bits of a logit's gap below the greatest, or zero.
#[derive(Clone, Copy)]
struct Position<'b> {
    key: Val<'b>,
    token: Val<'b>,
}

/// What one search sums, and what for.
struct Search<'a, 'b> {
    /// Tokens after this one have been cut off.
    last_kept: Position<'b>,
    /// Whether keys differ at all.
    is_sorted: Val<'b>,
    /// From a logit to its key and its weight.
    key: &'a dyn Fn(Val<'b>) -> Val<'b>,
    weight: &'a dyn Fn(Val<'b>) -> Val<'b>,
    /// From the sum of all weights.
    target: &'a dyn Fn(Val<'b>) -> Val<'b>,
}

pub(super) fn generate<'b>(cx: &Context<'b>, logits: &Access, settings: &Access) -> Grid {
    let b = cx.b;
    let [rows, vocabulary] = &logits.view.shape[..] else { unreachable!("logits are a matrix") };
    let logits = Logits { cx, source: cx.source(logits.buffer), vocabulary };
    let settings = cx.source(settings.buffer).load(b.group() * SAMPLE_SETTINGS as u32, 4);
    let [inverse_temperature, top_k, top_p, draw] = settings[..] else { unreachable!("four were loaded") };

    let (row_max, likeliest) = logits.likeliest();
    let last_kept = [(); 2].map(|()| b.var(b.u32(u32::MAX)));
    let samples = top_k.above(1.0);
    let cuts_count = top_k.below(b.dim(vocabulary).to(Type::F32));
    let is_sorted = cuts_count | top_p.below(1.0);
    let gap = |logit: Val<'b>| (row_max - logit).abs();
    b.repeat(3, |stage| {
        let is_top_k = stage.equals(0);
        let is_top_p = stage.equals(1);
        let is_wanted = (is_top_k & cuts_count) | (is_top_p & top_p.below(1.0)) | stage.equals(2);
        b.when(samples & is_wanted, || {
            let found = logits.search(&Search {
                last_kept: Position { key: last_kept[0].get(), token: last_kept[1].get() },
                is_sorted,
                key: &|logit| is_sorted.select(gap(logit).bits(), 0),
                weight: &|logit| is_top_k.select(b.f32(1.0), exp(-gap(logit) * inverse_temperature)),
                target: &|total| is_top_k.select(top_k, is_top_p.select(top_p, draw) * total),
            });
            last_kept[0].set(found.key);
            last_kept[1].set(found.token);
        });
    });

    let token = samples.select(last_kept[1].get(), likeliest).to(Type::U64);
    let is_finite = (row_max.bits() & 0x7fff_ffff).below(f32::INFINITY.to_bits());
    let result = is_finite.select(token, token.like(u64::MAX));
    b.when(b.thread().equals(0), || cx.finish(b.group(), b.u32(0), &[result]));
    Grid { name: "sample", threads: REDUCTION_GROUP.threads(), groups: rows.clone() }
}

impl<'b> Logits<'_, 'b> {
    /// Visits the thread's tokens in the order of their ids: whether each is in the row, its id, and its logit.
    fn for_each(&self, visit: impl Fn(Val<'b>, Val<'b>, Val<'b>)) {
        let b = self.cx.b;
        let lanes = lanes_for(self.vocabulary);
        b.repeat(&div_ceil(self.vocabulary, REDUCTION_GROUP.size * lanes * LOADS_AT_ONCE), |step| {
            let load = |number: u32| {
                let first = ((step * LOADS_AT_ONCE + number) * REDUCTION_GROUP.size + b.thread()) * lanes;
                let inside = first.below(self.vocabulary);
                (inside, first, self.source.load_if(inside, b.group() * self.vocabulary + first, lanes))
            };
            for (inside, first, logits) in (0..LOADS_AT_ONCE).map(load).collect::<Vec<_>>() {
                (0..).zip(logits).for_each(|(lane, logit): (u32, _)| visit(inside, first + lane, logit));
            }
        });
    }

    /// The greatest logit, or NaN if there is one, and the first token that has it.
    fn likeliest(&self) -> (Val<'b>, Val<'b>) {
        let b = self.cx.b;
        let thread_max = b.var(b.f32(f32::NEG_INFINITY));
        let thread_token = b.var(b.u32(0));
        self.for_each(|inside, token, logit| {
            let is_better = inside & !thread_max.get().is_nan() & (logit.is_nan() | logit.above(thread_max.get()));
            thread_max.update(|row_max| is_better.select(logit, row_max));
            thread_token.update(|best| is_better.select(token, best));
        });
        let row_max = REDUCTION_GROUP.fold(self.cx, Fold::Exact(ReduceOp::Max, DType::F32), &[thread_max.get()])[0];
        let candidate = thread_max.get().equals(row_max).select(thread_token.get(), u32::MAX);
        (row_max, REDUCTION_GROUP.fold(self.cx, Fold::Exact(ReduceOp::Min, DType::U32), &[candidate])[0])
    }

    fn search(&self, search: &Search<'_, 'b>) -> Position<'b> {
        let b = self.cx.b;
        let id_bits = self.vocabulary.as_usize().map_or(u32::BITS, |count| count.max(1).ilog2() + 1);
        let id_passes = id_bits.div_ceil(DIGIT_BITS);
        // The digits that have been fixed, and a mask of them.
        let [key, token, key_mask, token_mask] = [(); 4].map(|()| b.var(b.u32(0)));
        let target = b.var(b.f32(0.0));
        b.repeat(WORD_PASSES + id_passes, |pass| {
            let on_keys = pass.below(WORD_PASSES);
            let last_pass = on_keys.select(b.u32(WORD_PASSES - 1), WORD_PASSES + id_passes - 1);
            let shift = (last_pass - pass) * DIGIT_BITS;
            b.when(search.is_sorted | !on_keys, || {
                let sums = self.histogram(search, |position| {
                    let is_left = (position.key & key_mask.get()).equals(key.get())
                        & (position.token & token_mask.get()).equals(token.get());
                    (is_left, (on_keys.select(position.key, position.token) >> shift) & (DIGITS - 1))
                });
                let is_first = (key_mask.get() | token_mask.get()).equals(0);
                let total = sums.iter().fold(b.f32(0.0), |total, &sum| total + sum);
                let (digit, before) = digit_reaching(&sums, is_first.select((search.target)(total), target.get()));
                target.update(|left| is_first.select((search.target)(total), left) - before);
                let fix_digit = |word: Var<'b>, mask: Var<'b>, now: Val<'b>| {
                    word.update(|word| word | now.select(digit << shift, 0));
                    mask.update(|mask| mask | now.select(b.u32(DIGITS - 1) << shift, 0));
                };
                fix_digit(key, key_mask, on_keys);
                fix_digit(token, token_mask, !on_keys);
            });
        });
        Position { key: key.get(), token: token.get() }
    }

    /// The weights of the tokens that are kept, summed by digit. `digit_of` also says whether a token counts.
    fn histogram(
        &self,
        search: &Search<'_, 'b>,
        digit_of: impl Fn(Position<'b>) -> (Val<'b>, Val<'b>),
    ) -> Vec<Val<'b>> {
        let b = self.cx.b;
        let sums = b.memory(Space::Private(DIGITS), Type::F32);
        (0..DIGITS).for_each(|digit| sums.set(b.u32(digit), b.f32(0.0)));
        self.for_each(|inside, token, logit| {
            let key = (search.key)(logit);
            let last = search.last_kept;
            let is_kept = key.below(last.key) | (key.equals(last.key) & token.at_most(last.token));
            let (counts, digit) = digit_of(Position { key, token });
            b.when(inside & is_kept & counts, || sums.set(digit, sums.get(digit) + (search.weight)(logit)));
        });
        b.repeat(DIGITS / 4, |quad| {
            sums.store(quad, &REDUCTION_GROUP.fold(self.cx, Fold::SUM, &sums.load(quad, 4)));
            // The next fold uses the same workgroup memory.
            b.barrier();
        });
        (0..DIGITS).map(|digit| sums.get(b.u32(digit))).collect()
    }
}

/// The digit at which the running sum reaches `target`, and the sum before it. If rounding leaves the whole sum short,
/// it is the last digit that has any weight.
fn digit_reaching<'b>(sums: &[Val<'b>], target: Val<'b>) -> (Val<'b>, Val<'b>) {
    let b = target.builder;
    let mut found = b.u32(0);
    let mut before = b.f32(0.0);
    let mut running = b.f32(0.0);
    for (digit, &sum) in (0..).zip(sums) {
        let is_taken = sum.above(0.0) & (running.below(target) | running.equals(0.0));
        found = is_taken.select(b.u32(digit), found);
        before = is_taken.select(running, before);
        running = running + sum;
    }
    (found, before)
}
