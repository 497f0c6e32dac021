//! Flash-decoding: attention for a few queries, where the keys are split (split-KV) to give the GPU enough to do.
//!
//! A workgroup takes one query and 128 keys. Reduction groups of 8 threads read four keys each, along the head. Then
//! neighbouring threads read neighbouring vectors of the values. Unless the keys are known to be one split, a split
//! leaves its sums, max and total, and a second launch weighs the splits by their maxima.

use tensorweft_compiler::{Access, Expr, Kernel, Term, View};
use tensorweft_graph::{DType, Dim, Result, Sizes};

use super::attention::{shift_for, without_keys};
use super::context::Context;
use super::index::{count, div_ceil, last, leading};
use super::masking::Masking;
use super::matrix::{Matrix, Quad, Strided};
use super::reduction_group::{Fold, ReductionGroup};
use super::{Grid, SCRATCH};
use crate::ir::{Space, Type, Val};
use crate::library::math::exp;

/// Each query reads all the keys and values, though mostly from cache.
const MAX_QUERIES: usize = 4;
const KEYS: u32 = 128;
const BY_KEYS: ReductionGroup = ReductionGroup { size: 8, per_workgroup: KEYS / 4, across: false };

/// Joins a value that each reduction group of [`BY_KEYS`] holds.
const OVER_KEYS: ReductionGroup =
    ReductionGroup { size: BY_KEYS.per_workgroup, per_workgroup: BY_KEYS.size, across: true };

fn rows(x: &Access) -> &Dim {
    last(leading(&x.view.shape))
}

/// The vectors in a value, whose size is known.
fn quads(v: &Access) -> u32 {
    last(&v.view.shape).as_usize().unwrap_or(0).div_ceil(4) as u32
}

pub(super) fn suits(q: &Access, v: &Access, sizes: &Sizes) -> Result<bool> {
    Ok(rows(q).size_at(sizes)? <= MAX_QUERIES && rows(v).size_at(sizes)? > 0)
}

/// The shape of the partial results: a row for each split of each query, with its sums and then one more vector.
pub(super) fn partials(q: &Access, v: &Access) -> Option<[Dim; 2]> {
    let splits = div_ceil(rows(v), KEYS);
    (splits != 1).then(|| [count(leading(&q.view.shape)) * splits, (4 * quads(v) as usize + 4).into()])
}

/// The kernel that leaves partial results of this shape.
pub(super) fn partial(kernel: &Kernel, shape: &[Dim]) -> Kernel {
    let output = Access { buffer: SCRATCH, view: View::dense(shape) };
    Kernel { epilogue: Expr::of(DType::F32, Term::Result), output, ..kernel.clone() }
}

pub(super) fn generate<'b>(
    cx: &Context<'b>,
    [q, k, v]: [&Access; 3],
    bias: Option<&Access>,
    scale: f32,
    zero_nan: bool,
) -> Grid {
    let b = cx.b;
    let m = rows(q);
    let splits = div_ceil(rows(v), KEYS);
    let query = b.group() / &splits;
    let first_key = b.group() % &splits * KEYS;
    let zero = b.u32(0);
    let [queries, keys, values] = [q, k, v].map(|access| Strided::new(cx, access, query / m));
    let masking = Masking::new(cx, bias, query / m);
    let is_needed = masking.needs_block(&masking.needed_keys(query % m, 1), first_key, KEYS);

    let reduction_group = BY_KEYS.number(cx, zero);
    let key = |lane: u32| first_key + reduction_group * 4 + lane;
    let qk = BY_KEYS.accumulate(cx, (Fold::SUM, 4), (&div_ceil(last(&q.view.shape), 4), zero, 1), is_needed, |at| {
        let query_quad = queries.quad(query % m, at * 4);
        let dot = |key: Quad<'b>| query_quad.iter().zip(key).fold(b.f32(0.0), |sum, (x, y)| x.mul_add(y, sum));
        (0..4).map(|lane| dot(keys.quad(key(lane), at * 4))).collect()
    });
    let score = |(lane, dot): (u32, Val<'b>)| masking.apply(dot * scale, query % m, key(lane));
    let scores: Quad<'b> = (0..).zip(qk).map(score).collect();
    let row_max = OVER_KEYS.fold(cx, Fold::Max, &[scores[0].max(scores[1]).max(scores[2].max(scores[3]))])[0];
    let key_weights: Quad<'b> = scores.iter().map(|&score| exp(score - shift_for(row_max))).collect();
    let weights = b.memory(Space::Workgroup(KEYS), Type::F32);
    b.when(BY_KEYS.member(cx).equals(0), || weights.store(reduction_group, &key_weights));
    b.barrier();
    let total =
        OVER_KEYS.fold(cx, Fold::SUM, &[(key_weights[0] + key_weights[1]) + (key_weights[2] + key_weights[3])])[0];

    let per_workgroup = quads(v).next_power_of_two();
    let by_values = ReductionGroup { size: BY_KEYS.threads() / per_workgroup, per_workgroup, across: true };
    let quad = by_values.number(cx, zero);
    let sums = by_values.accumulate(cx, (Fold::SUM, 4), (&(KEYS as usize).into(), zero, 1), is_needed, |at| {
        let weight = weights.get(at);
        values.quad(first_key + at, quad * 4).into_iter().map(|value| weight * value).collect()
    });
    b.when(by_values.member(cx).equals(0) & quad.below(quads(v)), || match splits == 1 {
        true => finish(cx, v, (query, quad), &sums, total, zero_nan),
        false => {
            cx.finish(b.group(), quad * 4, &sums);
            b.when(quad.equals(0), || cx.finish(b.group(), b.u32(4 * quads(v)), &[row_max, total, total, total]));
        }
    });
    Grid { name: "flash_decoding", threads: BY_KEYS.threads(), groups: count(leading(&q.view.shape)) * splits }
}

/// The second launch. A reduction group takes one vector of one result.
pub(super) fn join<'b>(cx: &Context<'b>, q: &Access, v: &Access, zero_nan: bool) -> Grid {
    let b = cx.b;
    let splits = div_ceil(rows(v), KEYS);
    let reduction_group = ReductionGroup { size: 8, per_workgroup: 16, across: true };
    let number = reduction_group.number(cx, b.group());
    let reduction_groups = count(leading(&q.view.shape)) * quads(v) as usize;
    let active = number.below(&reduction_groups);
    let query = number / quads(v);
    let quad = number % quads(v);
    let extra = b.u32(quads(v));
    let scratch = cx.typed_source(SCRATCH, DType::F32);
    let load = |split: Val<'b>, quad: Val<'b>| scratch.load(((query * &splits + split) * (quads(v) + 1) + quad) * 4, 4);
    let over_splits = (&splits, b.u32(0), 1);
    let row_max =
        reduction_group.accumulate(cx, (Fold::Max, 1), over_splits, active, |split| vec![load(split, extra)[0]])[0];
    let rescale = |split: Val<'b>| exp(load(split, extra)[0] - shift_for(row_max));
    let total = reduction_group
        .accumulate(cx, (Fold::SUM, 1), over_splits, active, |split| vec![load(split, extra)[1] * rescale(split)]);
    let sums = reduction_group.accumulate(cx, (Fold::SUM, 4), over_splits, active, |split| {
        let rescale = rescale(split);
        load(split, quad).into_iter().map(|sum| sum * rescale).collect()
    });
    b.when(active & reduction_group.member(cx).equals(0), || finish(cx, v, (query, quad), &sums, total[0], zero_nan));
    Grid {
        name: "attention_join",
        threads: reduction_group.threads(),
        groups: reduction_group.workgroups(&reduction_groups),
    }
}

fn finish<'b>(cx: &Context<'b>, v: &Access, at: (Val<'b>, Val<'b>), sums: &[Val<'b>], total: Val<'b>, zero_nan: bool) {
    let (defined, otherwise) = (!total.is_nan() & total.above(0.0), without_keys(cx.b, rows(v), zero_nan));
    let results: Quad<'b> = sums.iter().map(|&sum| defined.select(sum / total, otherwise)).collect();
    cx.finish_quad(at.0, cx.b.u32(0), at.1 * 4, last(&v.view.shape), &results);
}
