//! GEMV with packed weights.
//!
//! Eight reduction groups of up to 32 threads take four columns each, so that neighbouring threads read 128
//! neighbouring bytes. A group splits K in steps of 32. Within a step every shift is a constant, nothing is tested, and
//! the activations are loaded once for the four columns.

use tensorweft_compiler::Access;
use tensorweft_graph::{DType, Dim, ReduceOp};

use super::activations::Block;
use super::blocks::Columns;
use super::dequantise::PackedWeights;
use super::{Int8, Route, words};
use crate::generate::Grid;
use crate::generate::context::Context;
use crate::generate::index::div_ceil;
use crate::generate::matrix::{Matrix, Quad, Strided};
use crate::generate::reduction_group::{Fold, ReductionGroup};
use crate::ir::Val;
use crate::weights::packed::{self, K_STEP};

/// Where a thread is: its row of the activations, its first column, and its step along K.
#[derive(Clone, Copy)]
struct Place<'b> {
    row: Val<'b>,
    column: Val<'b>,
    step: Val<'b>,
}

pub(in crate::generate) fn generate<'b>(cx: &Context<'b>, route: Route, x: &Access) -> Grid {
    let b = cx.b;
    let split_k = cx.form.split_k;
    let [k, n] = packed::extent(&cx.kernel.work);
    let steps = k.div_ceil(K_STEP as usize);
    let reduction_group = ReductionGroup {
        size: steps.div_ceil(split_k as usize).min(32).next_power_of_two() as u32,
        per_workgroup: 8,
        across: true,
    };
    let per_row = n.div_ceil(4) as u32;
    let reduction_groups = &x.view.shape[0] * per_row as usize;

    let split = b.group() % split_k;
    let number = reduction_group.number(cx, b.group() / split_k);
    let active = number.below(&reduction_groups);
    let row = number / per_row;
    let column = number % per_row * 4;
    let sum_over_k = |fold: Fold, term: &dyn Fn(Place<'b>) -> Quad<'b>| {
        reduction_group.accumulate(cx, (fold, 4), (&steps.into(), split, split_k), active, |step| {
            term(Place { row, column, step })
        })
    };
    let activations = Strided::new(cx, x, b.u32(0));
    let int8 = matches!(route, Route::Int8 | Route::DynamicInt8).then(|| Int8::new(cx));
    let sums = if let Some(int8) = &int8 {
        let (activations, weights) = (int8.activations(Box::new(activations)), words(cx));
        sum_over_k(Fold::Exact(ReduceOp::Sum, DType::I32), &|at| of_bytes(int8, &activations, &weights, at))
    } else {
        let weights = PackedWeights::new(cx);
        let term = if route == Route::FusedBlockDot { of_block } else { of_floats };
        sum_over_k(Fold::SUM, &|at| term(&activations.run_in_row(at.row, at.step * K_STEP, K_STEP), &weights, at))
    };
    b.when(active & reduction_group.member(cx).equals(0), || {
        let results = int8.map_or(sums.clone(), |int8| int8.results(column, &sums, split));
        cx.finish_quad(cx.first_row(split) + row, b.u32(0), column, &Dim::from(n), &results);
    });
    Grid {
        name: "quantised_gemv",
        threads: reduction_group.threads(),
        groups: div_ceil(&reduction_groups, reduction_group.per_workgroup) * split_k as usize,
    }
}

fn of_floats<'b>(x: &[Val<'b>], weights: &PackedWeights<'b>, at: Place<'b>) -> Quad<'b> {
    let words = weights.step_words(at.step, at.column);
    let per_word = weights.per_word();
    let together = weights.run_in_block(K_STEP);
    let mut totals: Vec<Option<Val<'b>>> = vec![None; 4];
    for first in (0..K_STEP).step_by(together as usize) {
        let k = at.step * K_STEP + first;
        let [zeros, scales] = weights.parameters(k, Columns::Four(at.column));
        let mut sums = [None; 4];
        for position in first..first + together {
            for (lane, sum) in sums.iter_mut().enumerate() {
                let weight =
                    weights.centred(words[(position / per_word) as usize][lane], position % per_word, zeros[lane]);
                *sum = Some(add_product(*sum, x[position as usize], weight));
            }
        }
        for ((total, sum), scale) in totals.iter_mut().zip(sums.into_iter().flatten()).zip(scales) {
            *total = Some(add_product(*total, sum, scale));
        }
    }
    totals.into_iter().flatten().collect()
}

fn add_product<'b>(sum: Option<Val<'b>>, x: Val<'b>, y: Val<'b>) -> Val<'b> {
    sum.map_or_else(|| x * y, |sum| x.mul_add(y, sum))
}

fn of_block<'b>(x: &[Val<'b>], weights: &PackedWeights<'b>, at: Place<'b>) -> Quad<'b> {
    let b = at.step.builder;
    let words = weights.step_words(at.step, at.column);
    let k = at.step * K_STEP;
    let [zeros, scales] = weights.byte_parameters(k, at.column);
    let (activations, planes) = (Block::of(x), 8 / weights.bits);
    let column = |lane: usize| {
        let bytes =
            (0..K_STEP / 4).map(|word| weights.bytes(words[(word / planes) as usize][lane], b.u32(word % planes)));
        activations.times(bytes, zeros[lane], scales[lane], b.f32(0.0))
    };
    (0..4).map(column).collect()
}

fn of_bytes<'b>(int8: &Int8<'b>, x: &dyn Matrix<'b>, weights: &Strided<'b>, at: Place<'b>) -> Quad<'b> {
    let count = K_STEP / 4;
    let zero = at.step.like(0);
    let (x, words) = (x.run(at.row, at.step * count, count), weights.quads_down(at.step * count, at.column, count));
    let row_sum = int8.row_summer().map(|ones| x.iter().fold(zero, |sum, x| x.dot4(ones, sum)));
    let column = |lane: u32| {
        let sum = x.iter().zip(&words).fold(zero, |sum, (x, quad)| x.dot4(quad[lane as usize], sum));
        row_sum.map_or(sum, |row_sum| int8.without_weight_zeros(sum, at.column + lane, (row_sum, zero + count)))
    };
    (0..4).map(column).collect()
}
