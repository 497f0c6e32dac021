//! The gradients of attention, with no score stored and no atomics, in two launches.
//!
//! In the first a workgroup has some queries and walks the keys, as attention does. A query's gradient is linear in its
//! weights, so it is summed under the online softmax. That leaves each query's statistics in the scratch. In the second
//! a workgroup has some keys and walks the queries, and sums the gradients of those keys and of their values.
//!
//! The plain kernels here have the tiles of `attention.rs`; `tensor_cores/attention_gradient.rs` has the others.

use std::f32::consts::LOG2_E;

use tensorweft_compiler::{Access, Kernel, Work};
use tensorweft_graph::{DType, Dim, MASKED};

use super::attention::{ACROSS, Accumulators, BLOCK, Blocks, THREADS, is_defined, shift_for, without_keys};
use super::context::Context;
use super::index::{count, div_ceil, divides, last, leading};
use super::masking::Masking;
use super::matrix::{Matrix, Strided};
use super::{Grid, SCRATCH, tensor_cores};
use crate::ir::{Mem, Val};

/// The f32 values that the scratch holds of each query.
const STATISTICS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pass {
    Queries,
    KeysAndValues,
}

/// Which of the results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Of {
    Queries,
    Keys,
    Values,
}

pub(super) fn scratch_len(q: &Access) -> Dim {
    count(leading(&q.view.shape)) * STATISTICS
}

/// One head of the kernel, and the rows of it that a workgroup has.
pub(super) struct Head<'a, 'b> {
    cx: &'a Context<'b>,
    operands: &'b [Access; 5],
    number: Val<'b>,
    pub(super) top: Val<'b>,
    pub(super) groups: Dim,
    /// The queries, the keys, the values, attention's results and their gradients.
    pub(super) matrices: [Strided<'b>; 5],
    pub(super) masking: Masking<'b>,
    pub(super) scale: f32,
    zero_nan: bool,
    scratch: Option<Mem<'b>>,
}

/// What turns a query's scores into weights, and the mean of the weights' gradients under them.
#[derive(Clone, Copy)]
pub(super) struct Statistics<'b> {
    shift: Val<'b>,
    factor: Val<'b>,
    pub(super) expected: Val<'b>,
}

impl<'b> Statistics<'b> {
    pub(super) fn weight(self, score: Val<'b>) -> Val<'b> {
        let weight = ((score - self.shift) * LOG2_E).exp2() * self.factor;
        (!self.factor.bits().equals(0)).select(weight, 0.0)
    }
}

/// The gradient of a score, from that of its weight. A mask takes the place of its score, which then has none.
pub(super) fn of_score<'b>(score: Val<'b>, weight: Val<'b>, of_weight: Val<'b>, expected: Val<'b>) -> Val<'b> {
    (score.above(MASKED) | score.is_nan()).select(weight * (of_weight - expected), 0.0)
}

impl<'a, 'b> Head<'a, 'b> {
    /// A workgroup has so many `rows` of the queries or of the keys.
    pub(super) fn new(cx: &'a Context<'b>, pass: Pass, scratch: Option<Mem<'b>>, rows: u32) -> Self {
        let Work::AttentionGradient { operands, bias, scale, zero_nan, .. } = &cx.kernel.work else {
            unreachable!("the kernel is attention's gradient")
        };
        let [batch @ .., len, _] = &operands[usize::from(pass == Pass::KeysAndValues)].view.shape[..] else {
            unreachable!("they have two axes")
        };
        let blocks = div_ceil(len, rows);
        let number = cx.b.group() / &blocks;
        // The second pass does not read attention's results.
        let used = |position: usize| if position == 3 && pass == Pass::KeysAndValues { 4 } else { position };
        Self {
            cx,
            operands,
            number,
            top: cx.b.group() % &blocks * rows,
            groups: count(batch) * blocks,
            matrices: std::array::from_fn(|position| Strided::new(cx, &operands[used(position)], number)),
            masking: Masking::new(cx, bias.as_ref(), number),
            scale: scale.0,
            zero_nan: *zero_nan,
            scratch,
        }
    }

    /// The rows and the columns of one head's result.
    pub(super) fn shape(&self, of: Of) -> [&'b Dim; 2] {
        let shape = &self.operands[of as usize].view.shape;
        [last(leading(shape)), last(shape)]
    }

    /// The sum of a query's result times its gradient.
    pub(super) fn expected(&self, row: Val<'b>) -> Val<'b> {
        self.share_of_expected(row, self.cx.b.u32(0), 1)
    }

    /// The part of that sum which falls to one of several `threads`.
    pub(super) fn share_of_expected(&self, row: Val<'b>, thread: Val<'b>, threads: u32) -> Val<'b> {
        let [.., results, of_results] = &self.matrices;
        let sum = self.cx.b.var(self.cx.b.f32(0.0));
        self.cx.b.repeat(&div_ceil(self.shape(Of::Values)[1], 4 * threads), |round| {
            let quad = round * threads + thread;
            let pairs = results.quad(row, quad * 4).into_iter().zip(of_results.quad(row, quad * 4));
            sum.update(|sum| pairs.fold(sum, |sum, (y, g)| y.mul_add(g, sum)));
        });
        sum.get()
    }

    /// For a query whose weights under `row_max` add up to `total`. One thread of those that have the query `is_first`.
    pub(super) fn store_statistics(&self, is_first: Val<'b>, row: Val<'b>, [row_max, total, expected]: [Val<'b>; 3]) {
        let b = self.cx.b;
        let [queries, _] = self.shape(Of::Queries);
        let otherwise = without_keys(b, self.shape(Of::Keys)[0], self.zero_nan);
        let factor = is_defined(total).select(b.f32(1.0) / total, otherwise);
        let scratch = self.scratch.expect("the first pass writes it");
        b.when(is_first & row.below(queries), || {
            scratch.store(self.number * queries + row, &[shift_for(row_max), factor, expected, b.f32(0.0)]);
        });
    }

    /// A query past the last has no weights.
    pub(super) fn statistics(&self, row: Val<'b>) -> Statistics<'b> {
        let [queries, _] = self.shape(Of::Queries);
        let start = (self.number * queries + row) * STATISTICS as u32;
        let stored = self.cx.typed_source(SCRATCH, DType::F32).load_if(row.below(queries), start, 4);
        Statistics { shift: stored[0], factor: stored[1], expected: stored[2] }
    }

    /// A query's gradient, from its `sum` under weights that add up to `total`.
    pub(super) fn of_query(&self, sum: Val<'b>, total: Val<'b>) -> Val<'b> {
        let otherwise = if self.zero_nan { self.cx.b.f32(0.0) } else { sum };
        is_defined(total).select(sum / total * self.scale, otherwise)
    }

    /// Stores those of four values from `column`, a multiple of four, that lie within a result.
    pub(super) fn store(&self, of: Of, row: Val<'b>, column: Val<'b>, quad: &[Val<'b>]) {
        let Self { cx, operands, .. } = self;
        let [rows, columns] = self.shape(of);
        let earlier: Dim = operands[..of as usize].iter().map(|operand| operand.view.count()).sum();
        let start = (self.number * rows + row) * columns + column + &earlier;
        let lanes = if divides(4, columns) && divides(4, &earlier) { 4 } else { 1 };
        for (first, values) in (0u32..).step_by(lanes).zip(quad.chunks(lanes)) {
            let is_inside = row.below(rows) & (column + first).below(columns);
            cx.b.when(is_inside, || cx.finish(cx.b.u32(0), start + first, values));
        }
    }
}

pub(super) fn generate(cx: &Context<'_>, pass: Pass) -> Grid {
    let scratch = (pass == Pass::Queries).then(|| cx.bind_output(SCRATCH, DType::F32));
    let name = if pass == Pass::Queries { "attention_of_queries" } else { "attention_of_keys" };
    if let Some(tiles) = tensor_cores::attention_gradient::Tiles::choose(cx, operands(cx.kernel), pass) {
        let head = Head::new(cx, pass, scratch, tensor_cores::attention_gradient::ROWS);
        tensor_cores::attention_gradient::generate(cx, tiles, &head);
        return Grid { name, threads: tiles.threads(), groups: head.groups };
    }
    let head = Head::new(cx, pass, scratch, BLOCK);
    let blocks = Blocks::new(cx.b);
    match pass {
        Pass::Queries => of_queries(&head, &blocks),
        Pass::KeysAndValues => of_keys_and_values(&head, &blocks),
    }
    cx.tile.set(Some([BLOCK, BLOCK]));
    Grid { name, threads: THREADS, groups: head.groups }
}

fn operands(kernel: &Kernel) -> &[Access; 5] {
    let Work::AttentionGradient { operands, .. } = &kernel.work else {
        unreachable!("the kernel is attention's gradient")
    };
    operands
}

fn of_queries<'b>(head: &Head<'_, 'b>, blocks: &Blocks<'b>) {
    let Head { cx, top, masking, .. } = head;
    let (b, top) = (cx.b, *top);
    let [q, k, v, _, g] = &head.matrices;
    let ([keys, head_dim], [_, width]) = (head.shape(Of::Keys), head.shape(Of::Values));
    let softmaxes = blocks.softmaxes();
    let sums = blocks.accumulators(head_dim);
    let expected = blocks.rows.map(|row| head.expected(top + row));

    let needed = masking.needed_keys(top, BLOCK);
    b.repeat(&div_ceil(keys, BLOCK), |step| {
        let first = step * BLOCK;
        b.when(masking.needs_block(&needed, first, BLOCK), || {
            let dots = blocks.dots(Some((q, top)), (k, first), head_dim);
            let of_weights = blocks.dots(Some((g, top)), (v, first), width);
            let scores = blocks.each(&dots, |_, row, key, dot| masking.apply(dot * head.scale, top + row, first + key));
            let weights = blocks.weigh(&softmaxes, &scores, &sums);
            let of_scores = blocks.each(&weights, |[at, lane], _, _, weight| {
                of_score(scores[at][lane], weight, of_weights[at][lane], expected[at])
            });
            blocks.add_weighted(&of_scores, (k, first), &sums);
        });
    });

    let totals = blocks.totals(&softmaxes);
    for at in 0..2 {
        let statistics = [softmaxes[at].row_max.get(), totals[at], expected[at]];
        head.store_statistics((b.thread() % ACROSS).equals(0), top + blocks.rows[at], statistics);
    }
    blocks.finish(
        &sums,
        |at, sum| head.of_query(sum, totals[at]),
        |row, column, quad| head.store(Of::Queries, top + row, column, quad),
    );
}

fn of_keys_and_values<'b>(head: &Head<'_, 'b>, blocks: &Blocks<'b>) {
    let Head { cx, top, masking, .. } = head;
    let (b, top) = (cx.b, *top);
    let [q, k, v, _, g] = &head.matrices;
    let ([queries, head_dim], [_, width]) = (head.shape(Of::Queries), head.shape(Of::Values));
    let of_keys = blocks.accumulators(head_dim);
    let of_values = blocks.accumulators(width);

    b.repeat(&div_ceil(queries, BLOCK), |step| {
        let first = step * BLOCK;
        b.when(masking.needs_block(&masking.needed_keys(first, BLOCK), top, BLOCK), || {
            let dots = blocks.dots(Some((k, top)), (q, first), head_dim);
            let of_weights = blocks.dots(Some((v, top)), (g, first), width);
            let statistics = [0, 1, 2, 3].map(|lane| head.statistics(first + blocks.column(lane)));
            let scores = blocks.each(&dots, |_, key, row, dot| masking.apply(dot * head.scale, first + row, top + key));
            let weights = blocks.each(&scores, |[_, lane], _, _, score| statistics[lane].weight(score));
            let of_scores = blocks.each(&weights, |[at, lane], _, _, weight| {
                of_score(scores[at][lane], weight, of_weights[at][lane], statistics[lane].expected)
            });
            blocks.add_weighted(&weights, (g, first), &of_values);
            blocks.add_weighted(&of_scores, (q, first), &of_keys);
        });
    });
    let store = |of: Of, sums: &Accumulators<'b>, scale: f32| {
        blocks.finish(sums, |_, sum| sum * scale, |row, column, quad| head.store(of, top + row, column, quad));
    };
    store(Of::Keys, &of_keys, head.scale);
    store(Of::Values, &of_values, 1.0);
}
