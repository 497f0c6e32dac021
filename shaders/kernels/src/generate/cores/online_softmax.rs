//! The running softmax of flash attention, for the 16 queries whose scores one matrix instruction holds.

use super::{Kept, Sums};
use crate::generate::attention::shift_for;
use crate::ir::{Builder, Fragment, Mma, Val, Var};

pub(super) struct OnlineSoftmax<'b> {
    layout: Fragment,
    /// From a difference of scores to a power of two.
    factor: f32,
    rows: Vec<Row<'b>>,
    /// The weighted values so far.
    sums: Kept<'b>,
}

/// One of the rows that a thread holds parts of.
struct Row<'b> {
    /// Which of the thread's values in each fragment lie in it.
    values: Vec<usize>,
    peak: Var<'b>,
    /// This thread's share.
    total: Var<'b>,
}

pub(super) fn zero_sums(b: &Builder, mma: Mma, columns: u32) -> Vec<Sums<'_>> {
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
        let rows = held.map(|values| Row { values, peak: b.var(b.f32(f32::NEG_INFINITY)), total: b.var(b.f32(0.0)) });
        Self { layout, factor, rows: rows.collect(), sums: Kept::new(&zero_sums(b, mma, columns)) }
    }

    /// Turns a block's scores into weights. Returns the sums so far, rescaled to the new peaks.
    pub(super) fn weigh(&self, scores: &mut [Sums<'b>]) -> Vec<Sums<'b>> {
        let mut sums = self.sums.get();
        for row in &self.rows {
            let old_peak = row.peak.get();
            let peak = self.across_row(row.of(scores).fold(old_peak, |peak, score| peak.max(*score)), Val::max);
            let shift = shift_for(peak);
            // One fused multiply-add would miss zero at the peak by a rounding of it, which overflows for huge scores.
            let weight = |score: Val<'b>| ((score - shift) * self.factor).exp2();
            let fade = weight(old_peak);
            row.of(scores).for_each(|score| *score = weight(*score));
            row.of(&mut sums).for_each(|sum| *sum = *sum * fade);
            row.total.update(|total| row.of(scores).fold(total * fade, |total, weight| total + *weight));
            row.peak.set(peak);
        }
        sums
    }

    /// Takes back the sums, with the block's weighted values added.
    pub(super) fn keep(&self, sums: &[Sums<'b>]) {
        self.sums.set(sums);
    }

    /// A row with no positive total gives `otherwise`.
    pub(super) fn results(&self, otherwise: Val<'b>) -> Vec<Sums<'b>> {
        let mut results = self.sums.get();
        for row in &self.rows {
            let total = self.across_row(row.total.get(), |x, y| x + y);
            let is_defined = !total.is_nan() & total.above(0.0);
            let scale = total.builder.f32(1.0) / total;
            row.of(&mut results).for_each(|sum| *sum = is_defined.select(*sum * scale, otherwise));
        }
        results
    }

    /// Joins `x` over the threads that hold parts of the same rows.
    fn across_row(&self, x: Val<'b>, join: impl Fn(Val<'b>, Val<'b>) -> Val<'b>) -> Val<'b> {
        let bits = (0u32..).zip(self.layout.lane).filter(|(_, step)| step.1 != 0);
        bits.fold(x, |x, (bit, _)| join(x, x.shuffle_xor(1 << bit)))
    }
}

impl<'b> Row<'b> {
    /// The thread's values of this row.
    fn of<'a>(&'a self, fragments: &'a mut [Sums<'b>]) -> impl Iterator<Item = &'a mut Val<'b>> {
        let numbered = fragments.iter_mut().flat_map(|fragment| fragment.iter_mut().enumerate());
        numbered.filter(|(at, _)| self.values.contains(at)).map(|(_, value)| value)
    }
}
