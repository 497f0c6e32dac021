//! What it means to sample a token: a sort, a running sum, and two searches in it.

use crate::formula::{abs, add, cast, exp, is_nan, less, mul, neg, or, select, sub};
use crate::{DType, Dim, Graph, Op, ReduceOp, Result, Value};

/// The columns of the settings of a [`Composite::Sample`](crate::Composite::Sample).
pub const SAMPLE_SETTINGS: usize = 4;

impl Graph {
    pub(crate) fn sample_by_sorting(&mut self, logits: Value, settings: Value) -> Result<Value> {
        let mut setting = |column: usize| self.slice(settings, 1, column.into(), 1, Dim::ONE);
        let [inverse_temperature, top_k, top_p, draw] = [setting(0)?, setting(1)?, setting(2)?, setting(3)?];
        let vocabulary = self.shape(logits)[1].clone();
        let count = self.push(Op::Size(vocabulary.clone()), &[])?;
        let peak = self.reduce(ReduceOp::Max, logits, &[1])?;
        let gaps = self.formula(abs(sub(peak, logits)))?;

        let is_cut = or(less(top_k, cast(count, DType::F32)), less(top_p, 1.0));
        let keys = self.formula(select(is_cut, gaps, 0.0))?;
        let order = self.top_k_along(keys, 1, vocabulary, false)?;
        let gaps = self.push(Op::Gather { axis: 1 }, &[gaps, order])?;
        let places = self.iota_along(gaps, 1)?;
        let odds = exp(neg(mul(gaps, inverse_temperature)));
        let odds = self.formula(select(less(cast(places, DType::F32), top_k), odds, 0.0))?;
        let running = self.scan(ReduceOp::Sum, odds, 1)?;

        // The first place at which the running sum reaches this share of `total`.
        let reaching = |graph: &mut Self, share: Value, total: Value| {
            let short = graph.formula(cast(less(running, mul(share, total)), DType::I64))?;
            graph.reduce(ReduceOp::Sum, short, &[1])
        };
        let total = self.reduce(ReduceOp::Max, running, &[1])?;
        let last_kept = reaching(self, top_p, total)?;
        let kept = self.push(Op::Gather { axis: 1 }, &[running, last_kept])?;
        let drawn = reaching(self, draw, kept)?;
        let token = self.push(Op::Gather { axis: 1 }, &[order, drawn])?;
        let failed = self.scalar(DType::I64, -1);
        self.formula(select(is_nan(add(peak, neg(peak))), failed, token))
    }
}
