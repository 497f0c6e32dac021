//! The online softmax of FlashAttention, for the 16 queries whose scores one matrix instruction holds.

use super::{Accumulators, Kept};
use crate::generate::attention::shift_for;
use crate::ir::{Builder, Fragment, Mma, Val, Var};

pub(super) struct OnlineSoftmax<'b> {
    layout: Fragment,
    /// From a difference of scores to a power of two.
    factor: f32,
    rows: Vec<Row<'b>>,
    /// The weighted values so far.
    accumulators: Kept<'b>,
}

/// One of the rows that a thread holds parts of.
struct Row<'b> {
    /// Which of the thread's values in each fragment lie in it.
    values: Vec<usize>,
    row_max: Var<'b>,
    /// This thread's share.
    total: Var<'b>,
}

pub(super) fn zero_accumulators(b: &Builder, mma: Mma, columns: u32) -> Vec<Accumulators<'_>> {
    vec![vec![b.f32(0.0); mma.fragments()[2].values() as usize]; (columns / mma.columns()) as usize]
}

impl<'b> OnlineSoftmax<'b> {
    /// For values of so many `columns`.
    pub(super) fn new(b: &'b Builder, mma: Mma, columns: u32, factor: f32) -> Self {
        let layout = mma.fragments()[2];
        let values_in = |row: u32| -> Vec<usize> {
            (0..layout.values()).filter(|&at| layout.of_value(at).0 == row).map(|at| at as usize).collect()
        };
        let held = (0..Mma::ROWS).map(values_in).filter(|values| !values.is_empty());
        let rows =
            held.map(|values| Row { values, row_max: b.var(b.f32(f32::NEG_INFINITY)), total: b.var(b.f32(0.0)) });
        Self { layout, factor, rows: rows.collect(), accumulators: Kept::new(&zero_accumulators(b, mma, columns)) }
    }

    /// Turns a block's scores into weights. Returns the accumulators so far, rescaled to the new maxima.
    pub(super) fn weigh(&self, scores: &mut [Accumulators<'b>]) -> Vec<Accumulators<'b>> {
        let mut accumulators = self.accumulators.get();
        for row in &self.rows {
            let old_max = row.row_max.get();
            let row_max = self.across_row(row.of(scores).fold(old_max, |row_max, score| row_max.max(*score)), Val::max);
            let shift = shift_for(row_max);
            // One fused multiply-add would miss zero at the max by a rounding of it, which overflows for huge scores.
            let weight = |score: Val<'b>| ((score - shift) * self.factor).exp2();
            let rescale = weight(old_max);
            row.of(scores).for_each(|score| *score = weight(*score));
            row.of(&mut accumulators).for_each(|acc| *acc = *acc * rescale);
            row.total.update(|total| row.of(scores).fold(total * rescale, |total, weight| total + *weight));
            row.row_max.set(row_max);
        }
        accumulators
    }

    /// Takes back the accumulators, with the block's weighted values added.
    pub(super) fn keep(&self, accumulators: &[Accumulators<'b>]) {
        self.accumulators.set(accumulators);
    }

    /// A row with no positive total gives `otherwise`.
    pub(super) fn results(&self, otherwise: Val<'b>) -> Vec<Accumulators<'b>> {
        let mut results = self.accumulators.get();
        for row in &self.rows {
            let total = self.across_row(row.total.get(), |x, y| x + y);
            let is_defined = !total.is_nan() & total.above(0.0);
            let scale = total.builder.f32(1.0) / total;
            row.of(&mut results).for_each(|acc| *acc = is_defined.select(*acc * scale, otherwise));
        }
        results
    }

    /// The rows that a thread holds parts of, counted from its first.
    pub(super) fn held_rows(&self) -> Vec<u32> {
        self.rows.iter().map(|row| self.layout.of_value(row.values[0] as u32).0).collect()
    }

    /// The accumulators as they are, and the max and the total of each of the [`OnlineSoftmax::held_rows`].
    pub(super) fn into_sums(self) -> (Vec<Accumulators<'b>>, Vec<[Val<'b>; 2]>) {
        let statistics = |row: &Row<'b>| [row.row_max.get(), self.across_row(row.total.get(), |x, y| x + y)];
        (self.accumulators.get(), self.rows.iter().map(statistics).collect())
    }

    /// Joins `x` over the threads that hold parts of the same rows.
    pub(super) fn across_row(&self, x: Val<'b>, join: impl Fn(Val<'b>, Val<'b>) -> Val<'b>) -> Val<'b> {
        let bits = (0u32..).zip(self.layout.lane).filter(|(_, step)| step.1 != 0);
        bits.fold(x, |x, (bit, _)| join(x, x.shuffle_xor(1 << bit)))
    }
}

impl<'b> Row<'b> {
    /// The thread's values of this row.
    fn of<'a>(&'a self, fragments: &'a mut [Accumulators<'b>]) -> impl Iterator<Item = &'a mut Val<'b>> {
        let numbered = fragments.iter_mut().flat_map(|fragment| fragment.iter_mut().enumerate());
        numbered.filter(|(at, _)| self.values.contains(at)).map(|(_, value)| value)
    }
}
