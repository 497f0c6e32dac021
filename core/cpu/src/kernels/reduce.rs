//! Reductions. The source is walked in the order in which it lies in memory: along the folded axes, or, where
//! neighbouring results have neighbouring elements, across many results at once. Floats are summed in f64.
//!
//! A long fold is cut into stretches of a fixed length, so threads can share it and the result does not depend on how
//! many there are.

#![allow(unsafe_code)]

use std::ops::Range;

use tensorweft_compiler::Expr;
use tensorweft_graph::{DType, Dim, ReduceOp, Result, Scalar, Sizes};

use super::{Bound, lanes};
use crate::context::{Context, Shared, chunks};
use crate::interpreter::{BLOCK, Formula, Registers, Sink, Tile, Values, from_word, is_narrow, to_word};
use crate::simd::Simd;
use crate::strided::sizes_of;

const STRETCH: usize = 1 << 15;
/// Results that are accumulated side by side.
const ACROSS: usize = 256;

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
        let contiguous_along = |axis: usize| source.accesses().filter(|access| access.view.strides[axis] == 1).count();
        let across = is_narrow(source.dtype()) && contiguous_along(kept - 1) > contiguous_along(shape.len() - 1);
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

    fn combine(&self, a: u64, b: Scalar) -> u64 {
        match self.partial_dtype() {
            DType::F64 => join(self.op, f64::from_bits(a), b.as_f64()).to_bits(),
            dtype => to_word(dtype, self.op.combiner().apply(dtype, &[from_word(dtype, a), b])),
        }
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
        let mut done = 0;
        for tile in Tile::covering(positions, self.width) {
            let (values, mut at) = (self.source.evaluate(context, &tile, None, registers), 0);
            context.simd.run(
                #[inline(always)]
                || {
                    while at < tile.len() {
                        let (total, end) = (&mut totals[done / len], tile.len().min(at + len - done % len));
                        *total = match values {
                            Values::Narrow(values) => {
                                self.combine(*total, lanes::reduce(self.op, &values[at..end]).into())
                            }
                            wide => (at..end)
                                .fold(*total, |total, at| self.combine(total, wide.get(self.source.dtype(), at))),
                        };
                        (done, at) = (done + end - at, end);
                    }
                },
            );
        }
    }

    /// Folds `results`, which lie in one row of the source, into `totals`.
    fn fold_across<S: Simd>(
        &self,
        context: &Context<S>,
        results: Range<usize>,
        totals: &mut [u64],
        registers: &mut Registers,
    ) {
        let (outer, first) = (results.start / self.width, results.start % self.width);
        let totals: &mut [f64] = bytemuck::cast_slice_mut(totals);
        for rows in chunks(outer * self.len..(outer + 1) * self.len, BLOCK / results.len()) {
            let values =
                self.source.evaluate(context, &Tile { rows, columns: first..first + results.len() }, None, registers);
            context.simd.run(
                #[inline(always)]
                || {
                    for row in values.narrow().chunks_exact(totals.len()) {
                        let pairs = totals.iter_mut().zip(row);
                        match self.op {
                            ReduceOp::Sum | ReduceOp::Mean => pairs.for_each(|(total, &x)| *total += f64::from(x)),
                            op => pairs.for_each(|(total, &x)| *total = join(op, *total, x.into())),
                        }
                    }
                },
            );
        }
    }

    fn store<S: Simd>(&self, context: &Context<S>, first: usize, totals: &mut [u64], registers: &mut Registers) {
        if self.op == ReduceOp::Mean {
            bytemuck::cast_slice_mut::<u64, f64>(totals).iter_mut().for_each(|total| *total /= self.len as f64);
        }
        let mut narrow = [0.0; ACROSS];
        narrow.iter_mut().zip(&*totals).for_each(|(out, &total)| *out = f64::from_bits(total) as f32);
        let values = if is_narrow(self.source.dtype()) { Values::Narrow(&narrow) } else { Values::Wide(totals) };
        self.sink.store_range(context, first..first + totals.len(), Some(values), registers);
    }

    fn stretches(&self) -> usize {
        if self.across { 1 } else { self.len.div_ceil(STRETCH) }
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
        context.for_ranges(if stretches > 1 { results * stretches } else { 0 }, STRETCH * cost, |parts, scratch| {
            for part in parts {
                let (start, done) = (part / stretches * self.len, part % stretches * STRETCH);
                // SAFETY: each part belongs to one range.
                let total = unsafe { shared.part(part, 1).as_mut_slice() };
                total[0] = self.identity();
                let positions = start + done..start + self.len.min(done + STRETCH);
                self.fold_along(context, positions, STRETCH, total, &mut scratch.registers);
            }
        });

        let row = if self.across { self.width } else { results };
        let each = if stretches > 1 { stretches } else { self.len.max(1) * cost };
        context.for_ranges(results, each, |mut range, scratch| {
            while !range.is_empty() {
                let batch = range.start..range.end.min(range.start + ACROSS).min((range.start / row + 1) * row);
                let totals = &mut [self.identity(); ACROSS][..batch.len()];
                if stretches > 1 {
                    for (total, parts) in totals.iter_mut().zip(partials[batch.start * stretches..].chunks(stretches)) {
                        *total = parts
                            .iter()
                            .fold(*total, |total, &part| self.combine(total, from_word(self.partial_dtype(), part)));
                    }
                } else if self.across {
                    self.fold_across(context, batch.clone(), totals, &mut scratch.registers);
                } else {
                    let positions = batch.start * self.len..batch.end * self.len;
                    self.fold_along(context, positions, self.len, totals, &mut scratch.registers);
                }
                self.store(context, batch.start, totals, &mut scratch.registers);
                range.start = batch.end;
            }
        });
    }
}
