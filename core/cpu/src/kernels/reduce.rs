//! Reductions. The source is walked in the order in which it lies in memory: along the folded axes, or, where
//! neighbouring results have neighbouring elements, across many results at once. Floats are summed in f64, after
//! short stretches in f32.
//!
//! A long fold is cut into stretches of a fixed length, so threads can share it and the result does not depend on how
//! many there are.

#![allow(unsafe_code)]

use std::ops::Range;

use tensorweft_compiler::{Expr, Term};
use tensorweft_graph::{DType, Dim, ReduceOp, Result, Sizes};

use super::{Bound, lanes, wide_folds};
use crate::context::{Context, Shared, chunks};
use crate::interpreter::{BLOCK, Formula, Registers, Sink, Tile, Values, is_narrow, to_word};
use crate::simd::Simd;
use crate::strided::sizes_of;

const STRETCH: usize = 1 << 15;
/// Shorter rows are found quicker a block at a time.
const LONG_ROW: usize = 128;
/// Results that are accumulated side by side.
const ACROSS: usize = BLOCK;
/// The most rows of them that are summed in f32 first.
const F32_TERMS: usize = 32;
/// The fewest rows of them in a stretch.
const MIN_ROWS: usize = 256;
/// Tasks share a fold of few rows by columns, so a block has only so many of those.
const SHORT_FOLD_STRIP: usize = 128;
/// The floats in four of the widest vectors.
const ABREAST: usize = 64;

pub struct Reduce {
    op: ReduceOp,
    source: Formula,
    /// The size of the source's last axis.
    width: usize,
    /// Whether that axis indexes results, and the folded axes come just before it.
    across: bool,
    /// Elements that make one result.
    len: usize,
    sink: Sink,
}

#[inline(always)]
pub fn join(op: ReduceOp, a: f64, b: f64) -> f64 {
    match op {
        ReduceOp::Sum | ReduceOp::Mean => a + b,
        ReduceOp::Product => a * b,
        ReduceOp::Min if a < b || a.is_nan() => a,
        ReduceOp::Max if a > b || a.is_nan() => a,
        ReduceOp::Min | ReduceOp::Max => b,
    }
}

impl Reduce {
    pub fn new(op: ReduceOp, source: &Expr, shape: &[Dim], kept: usize, sink: Sink, sizes: &Sizes) -> Result<Self> {
        let shape = sizes_of(shape, sizes)?;
        // A gather's table counts for more than its indices.
        let weight = |term: &Term| if matches!(term, Term::Gather { .. }) { 2 } else { 1 };
        let contiguous_along = |axis: usize| {
            let is_contiguous = |term: &&Term| term.access().is_some_and(|access| access.view.strides[axis] == 1);
            source.nodes.iter().map(|node| &node.term).filter(is_contiguous).map(weight).sum::<usize>()
        };
        let across = contiguous_along(kept - 1) > contiguous_along(shape.len() - 1);
        let mut order: Vec<usize> = (0..shape.len()).collect();
        order.sort_by_key(|&axis| across && axis == kept - 1);
        let source = source.with_views(|view| Some(view.permute(&order))).expect("any view can be permuted");
        let (width, len) = (shape[order[order.len() - 1]], shape[kept..].iter().product());
        Ok(Self { op, source: Formula::new(&source, sizes)?, width, across, len, sink })
    }

    /// Partial results are words: f64 for every float and for bool, else the integer.
    fn partial_dtype(&self) -> DType {
        if is_narrow(self.source.dtype()) { DType::F64 } else { self.source.dtype() }
    }

    fn identity(&self) -> u64 {
        to_word(self.partial_dtype(), self.op.identity(self.source.dtype()))
    }

    fn combine(&self, total: u64, part: f64) -> u64 {
        join(self.op, f64::from_bits(total), part).to_bits()
    }

    /// Folds the source's `positions` into `totals`, each of which takes `len` of them.
    fn fold_along<S: Simd>(
        &self,
        context: &Context<S>,
        positions: Range<usize>,
        len: usize,
        totals: &mut [u64],
        registers: &mut Registers,
    ) {
        // An extreme is the same in any order, so it need not be taken block by block.
        if let (ReduceOp::Min | ReduceOp::Max, [total], false) = (self.op, &mut *totals, positions.is_empty())
            && let Some(row) = self.source.row(context, positions.start / self.width)
            && let Some(values) = row[positions.start % self.width..].get(..positions.len())
        {
            let extreme = context.simd.run(
                #[inline(always)]
                || lanes::reduce(context.simd, self.op, values),
            );
            *total = self.combine(*total, extreme);
            return;
        }
        // Nor need a whole row that fits one.
        if crate::SPECIALISES
            && (LONG_ROW..=BLOCK).contains(&len)
            && len == self.width
            && self.source.row(context, 0).is_some()
        {
            return context.simd.run(
                #[inline(always)]
                || {
                    for (total, row) in totals.iter_mut().zip(positions.start / len..) {
                        let values = self.source.row(context, row).expect("all rows lie alike");
                        *total = self.combine(*total, lanes::reduce(context.simd, self.op, values));
                    }
                },
            );
        }
        let mut done = 0;
        // Tiles start where results do, so a result is cut at the same places whichever task has it.
        let groups = chunks(positions, len.max(1) * (BLOCK / len.max(1)).max(1));
        for tile in groups.flat_map(|group| Tile::covering(group, self.width)) {
            let (values, mut at) = (self.source.evaluate(context, &tile, None, registers), 0);
            context.simd.run(
                #[inline(always)]
                || {
                    while at < tile.len() {
                        let (total, end) = (&mut totals[done / len], tile.len().min(at + len - done % len));
                        *total = match values {
                            Values::Narrow(values) => {
                                self.combine(*total, lanes::reduce(context.simd, self.op, &values[at..end]))
                            }
                            Values::Wide(words) => {
                                wide_folds::fold(context.simd, self.op, self.source.dtype(), *total, &words[at..end])
                            }
                        };
                        (done, at) = (done + end - at, end);
                    }
                },
            );
        }
    }

    /// Folds the `terms` of `results`, which lie in one row of the source, into `totals`.
    fn fold_across<S: Simd>(
        &self,
        context: &Context<S>,
        results: Range<usize>,
        terms: Range<usize>,
        totals: &mut [u64],
        registers: &mut Registers,
    ) {
        let (outer, first) = (results.start / self.width, results.start % self.width);
        let whole = Tile {
            rows: outer * self.len + terms.start..outer * self.len + terms.end,
            columns: first..first + results.len(),
        };
        if let Some((values, stride)) = self.source.matrix(context, &whole) {
            for rows in chunks(0..whole.rows.len(), F32_TERMS) {
                let values = &values[rows.start * stride..(rows.end - 1) * stride + results.len()];
                lanes::fold_rows(context.simd, self.op, bytemuck::cast_slice_mut(totals), values, stride);
            }
            return;
        }
        // The same rows are summed together however the columns are shared out.
        let strip = self.width.min(if self.len <= MIN_ROWS { SHORT_FOLD_STRIP } else { ACROSS });
        // Several narrow rows fill the vectors together, each with partial results of its own. A product keeps its order.
        let may_reorder = self.op != ReduceOp::Product && is_narrow(self.source.dtype());
        let abreast = if may_reorder { (ABREAST / strip).max(1) } else { 1 };
        let together = (BLOCK / strip / abreast).min(F32_TERMS) * abreast;
        let fold = |totals: &mut [u64], values: &[f32]| {
            let stride = totals.len();
            if !values.is_empty() {
                lanes::fold_rows(context.simd, self.op, bytemuck::cast_slice_mut(totals), values, stride);
            }
        };
        for (columns, totals) in chunks(whole.columns, strip).zip(totals.chunks_mut(strip)) {
            let partials = &mut [self.identity(); ABREAST][..if abreast > 1 { abreast * columns.len() } else { 0 }];
            for rows in chunks(whole.rows.clone(), together) {
                let tile = Tile { rows, columns: columns.clone() };
                match self.source.evaluate(context, &tile, None, registers) {
                    Values::Narrow(values) if abreast > 1 => {
                        let (groups, rest) = values.split_at(values.len() / partials.len() * partials.len());
                        fold(partials, groups);
                        fold(totals, rest);
                    }
                    Values::Narrow(values) => fold(totals, values),
                    Values::Wide(words) => {
                        wide_folds::fold_rows(context.simd, self.op, self.source.dtype(), totals, words)
                    }
                }
            }
            wide_folds::fold_rows(context.simd, self.op, self.partial_dtype(), totals, partials);
        }
    }

    fn store<S: Simd>(&self, context: &Context<S>, first: usize, totals: &mut [u64], registers: &mut Registers) {
        if self.op == ReduceOp::Mean {
            bytemuck::cast_slice_mut::<u64, f64>(totals).iter_mut().for_each(|total| *total /= self.len as f64);
        }
        wide_folds::wrap(self.partial_dtype(), totals);
        let mut narrow = [0.0; ACROSS];
        narrow.iter_mut().zip(&*totals).for_each(|(out, &total)| *out = f64::from_bits(total) as f32);
        let values = if is_narrow(self.source.dtype()) { Values::Narrow(&narrow) } else { Values::Wide(totals) };
        self.sink.store_range(context, first..first + totals.len(), Some(values), registers);
    }

    fn stretches(&self) -> usize {
        self.len.div_ceil(self.stretch())
    }

    /// Results that lie side by side are folded together, so that memory is read in whole rows.
    fn stretch(&self) -> usize {
        match self.op {
            _ if self.across => (4 * STRETCH / self.width).max(MIN_ROWS),
            // These are quick enough that it matters whose cache their values are in.
            ReduceOp::Min | ReduceOp::Max => STRETCH / 8,
            _ => STRETCH,
        }
    }

    /// `results` in batches that are accumulated together.
    fn batches(&self, mut results: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let row = if self.across { self.width } else { self.sink.len() };
        std::iter::from_fn(move || {
            let batch = results.start..results.end.min(results.start + ACROSS).min((results.start / row + 1) * row);
            results.start = batch.end;
            (!batch.is_empty()).then_some(batch)
        })
    }
}

impl<S: Simd> Bound<S> for Reduce {
    fn workspace(&self) -> usize {
        if self.stretches() > 1 { 2 * self.stretches() * self.sink.len() } else { 0 }
    }

    fn run(&self, context: &Context<S>, workspace: &mut [f32]) {
        let (results, stretches, cost) = (self.sink.len(), self.stretches(), self.source.cost());
        let partials: &mut [u64] = bytemuck::cast_slice_mut(&mut workspace[..Bound::<S>::workspace(self)]);
        let shared = Shared::new(partials);
        // Partial results lie stretch by stretch.
        let (stretch, together) = (self.stretch(), if self.across { self.width } else { 1 });
        context.for_ranges(
            if stretches > 1 { results * stretches / together } else { 0 },
            stretch * together * cost,
            |parts, scratch| {
                for part in parts {
                    let (first, done) = (part * together % results, part * together / results * stretch);
                    let terms = done..self.len.min(done + stretch);
                    for batch in self.batches(first..first + together) {
                        // SAFETY: each part belongs to one range.
                        let totals =
                            unsafe { shared.part(part * together + batch.start - first, batch.len()).as_mut_slice() };
                        totals.fill(self.identity());
                        match self.across {
                            true => self.fold_across(context, batch, terms.clone(), totals, &mut scratch.registers),
                            false => self.fold_along(
                                context,
                                first * self.len + terms.start..first * self.len + terms.end,
                                stretch,
                                totals,
                                &mut scratch.registers,
                            ),
                        }
                    }
                }
            },
        );
        // Tasks that fold across take whole cache lines, and several of them.
        let (each, unit) =
            (if stretches > 1 { stretches } else { self.len.max(1) * cost }, if self.across { 64 } else { 1 });
        context.for_ranges(results.div_ceil(unit), each * unit, |units, scratch| {
            let mut totals = [0; ACROSS];
            for batch in self.batches(units.start * unit..results.min(units.end * unit)) {
                let totals = &mut totals[..batch.len()];
                totals.fill(self.identity());
                if stretches > 1 {
                    for parts in partials.chunks_exact(results) {
                        let parts = &parts[batch.clone()];
                        wide_folds::fold_rows(context.simd, self.op, self.partial_dtype(), totals, parts);
                    }
                } else if self.across {
                    self.fold_across(context, batch.clone(), 0..self.len, totals, &mut scratch.registers);
                } else {
                    self.fold_along(
                        context,
                        batch.start * self.len..batch.end * self.len,
                        self.len,
                        totals,
                        &mut scratch.registers,
                    );
                }
                self.store(context, batch.start, totals, &mut scratch.registers);
            }
        });
    }
}
