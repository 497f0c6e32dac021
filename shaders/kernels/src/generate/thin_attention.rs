//! Attention for a few queries, as in decoding, where the keys are cut up to give the GPU enough to do.
//!
//! A workgroup takes one query and 128 keys. Teams of 8 threads read four keys each, along their depth. Then
//! neighbouring threads read neighbouring vectors of the values. Unless the keys are known to be one part, a part
//! leaves its sums, peak and total, and a second launch weighs the parts by their peaks.

use tensorweft_compiler::{Access, Expr, Kernel, Term, View};
use tensorweft_graph::{DType, Dim, Result, Sizes};

use super::attention::{shift_for, without_keys};
use super::context::Context;
use super::index::{count, div_ceil, last, leading};
use super::masking::Masking;
use super::matrix::{Matrix, Quad, Strided};
use super::team::{Fold, Team};
use super::{Grid, SCRATCH};
use crate::ir::{Space, Type, Val};
use crate::library::math::exp;

/// Each query reads all the keys and values, though mostly from cache.
const MAX_QUERIES: usize = 4;
const KEYS: u32 = 128;
const BY_KEYS: Team = Team { size: 8, teams: KEYS / 4, across: false };

/// Joins a value that each team of [`BY_KEYS`] holds.
const OVER_KEYS: Team = Team { size: BY_KEYS.teams, teams: BY_KEYS.size, across: true };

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

/// The shape of the partial results: a row for each part of each query, with its sums and then one more vector.
pub(super) fn partials(q: &Access, v: &Access) -> Option<[Dim; 2]> {
    let parts = div_ceil(rows(v), KEYS);
    (parts != 1).then(|| [count(leading(&q.view.shape)) * parts, (4 * quads(v) as usize + 4).into()])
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
    let (b, m, parts) = (cx.b, rows(q), div_ceil(rows(v), KEYS));
    let (query, first_key, zero) = (b.group() / &parts, b.group() % &parts * KEYS, b.u32(0));
    let [queries, keys, values] = [q, k, v].map(|access| Strided::new(cx, access, query / m));
    let masking = Masking::new(cx, bias, query / m);
    let is_needed = masking.needs_block(&masking.needed_keys(query % m, 1), first_key, KEYS);

    let team = BY_KEYS.number(cx, zero);
    let key = |lane: u32| first_key + team * 4 + lane;
    let products =
        BY_KEYS.accumulate(cx, (Fold::SUM, 4), (&div_ceil(last(&q.view.shape), 4), zero, 1), is_needed, |at| {
            let own = queries.quad(query % m, at * 4);
            let dot = |key: Quad<'b>| own.iter().zip(key).fold(b.f32(0.0), |sum, (x, y)| x.mul_add(y, sum));
            (0..4).map(|lane| dot(keys.quad(key(lane), at * 4))).collect()
        });
    let score = |(lane, product): (u32, Val<'b>)| masking.apply(product * scale, query % m, key(lane));
    let scores: Quad<'b> = (0..).zip(products).map(score).collect();
    let peak = OVER_KEYS.fold(cx, Fold::Peak, &[scores[0].max(scores[1]).max(scores[2].max(scores[3]))])[0];
    let own: Quad<'b> = scores.iter().map(|&score| exp(score - shift_for(peak))).collect();
    let weights = b.memory(Space::Workgroup(KEYS), Type::F32);
    b.when(BY_KEYS.member(cx).equals(0), || weights.store(team, &own));
    b.barrier();
    let total = OVER_KEYS.fold(cx, Fold::SUM, &[(own[0] + own[1]) + (own[2] + own[3])])[0];

    let teams = quads(v).next_power_of_two();
    let by_values = Team { size: BY_KEYS.threads() / teams, teams, across: true };
    let quad = by_values.number(cx, zero);
    let sums = by_values.accumulate(cx, (Fold::SUM, 4), (&(KEYS as usize).into(), zero, 1), is_needed, |at| {
        let weight = weights.get(at);
        values.quad(first_key + at, quad * 4).into_iter().map(|value| weight * value).collect()
    });
    b.when(by_values.member(cx).equals(0) & quad.below(quads(v)), || match parts == 1 {
        true => finish(cx, v, (query, quad), &sums, total, zero_nan),
        false => {
            cx.finish(b.group(), quad * 4, &sums);
            b.when(quad.equals(0), || cx.finish(b.group(), b.u32(4 * quads(v)), &[peak, total, total, total]));
        }
    });
    Grid { name: "thin_attention", threads: BY_KEYS.threads(), groups: count(leading(&q.view.shape)) * parts }
}

/// The second launch. A team takes one vector of one result.
pub(super) fn join<'b>(cx: &Context<'b>, q: &Access, v: &Access, zero_nan: bool) -> Grid {
    let (b, parts, team) = (cx.b, div_ceil(rows(v), KEYS), Team { size: 8, teams: 16, across: true });
    let (number, teams) = (team.number(cx, b.group()), count(leading(&q.view.shape)) * quads(v) as usize);
    let (active, query, quad, extra) = (number.below(&teams), number / quads(v), number % quads(v), b.u32(quads(v)));
    let scratch = cx.typed_source(SCRATCH, DType::F32);
    let load = |part: Val<'b>, quad: Val<'b>| scratch.load(((query * &parts + part) * (quads(v) + 1) + quad) * 4, 4);
    let over_parts = (&parts, b.u32(0), 1);
    let peak = team.accumulate(cx, (Fold::Peak, 1), over_parts, active, |part| vec![load(part, extra)[0]])[0];
    let fade = |part: Val<'b>| exp(load(part, extra)[0] - shift_for(peak));
    let total = team.accumulate(cx, (Fold::SUM, 1), over_parts, active, |part| vec![load(part, extra)[1] * fade(part)]);
    let sums = team.accumulate(cx, (Fold::SUM, 4), over_parts, active, |part| {
        let fade = fade(part);
        load(part, quad).into_iter().map(|sum| sum * fade).collect()
    });
    b.when(active & team.member(cx).equals(0), || finish(cx, v, (query, quad), &sums, total[0], zero_nan));
    Grid { name: "attention_join", threads: team.threads(), groups: team.groups(&teams) }
}

fn finish<'b>(cx: &Context<'b>, v: &Access, at: (Val<'b>, Val<'b>), sums: &[Val<'b>], total: Val<'b>, zero_nan: bool) {
    let (defined, otherwise) = (!total.is_nan() & total.above(0.0), without_keys(cx.b, rows(v), zero_nan));
    let results: Quad<'b> = sums.iter().map(|&sum| defined.select(sum / total, otherwise)).collect();
    cx.finish_quad(at.0, cx.b.u32(0), at.1 * 4, last(&v.view.shape), &results);
}
