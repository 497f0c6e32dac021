//! The gradients of attention. Its weights are computed again rather than kept.

use super::Back;
use super::composites::along_rows;
use crate::formula::*;
use crate::{BandMask, Composite, Graph, MASKED, Real, ReduceOp, Result, Value};

/// The attributes of [`Composite::Attention`].
#[derive(Clone, Copy)]
pub(crate) struct Scoring<'a> {
    pub scale: Real,
    pub zero_nan: bool,
    pub band: Option<&'a BandMask>,
}

impl Back<'_> {
    pub(super) fn attention(&mut self, scoring: Scoring) -> Result<Value> {
        let Scoring { scale, zero_nan, band } = scoring;
        let operands = [&self.x[..3], &[self.y, self.g], &self.x[3..]].concat();
        // The gradient of a bias is as large as the scores, so they are stored in any case.
        if self.x.get(3).is_some_and(|bias| self.varies[bias.index()]) {
            return Ok(self.graph.attention_gradients(scoring, &operands)?[self.position]);
        }
        let fused = Composite::AttentionGradient { scale, zero_nan, band: band.cloned() };
        Ok(self.graph.push_with_results(fused, &operands)?[self.position])
    }
}

impl Graph {
    /// Those of the queries, the keys, the values and the bias, for the operands of a [`Composite::AttentionGradient`].
    pub(crate) fn attention_gradients(&mut self, scoring: Scoring, operands: &[Value]) -> Result<[Value; 4]> {
        let Scoring { scale: Real(scale), zero_nan, band } = scoring;
        let &[q, k, v, y, g, ..] = operands else { unreachable!("the graph checked the operands") };
        let dtype = self.dtype(q);
        let wide = dtype.accumulator();
        let bias = self.whole_bias([q, k], operands.get(5).copied(), band)?;
        let weights = self.attention_weights([q, k], bias, scale, zero_nan)?;
        // The sum over a row of weights and their gradients equals this shorter one.
        let expected = along_rows(self, ReduceOp::Sum, mul(cast(g, wide), cast(y, wide)))?;
        let of_weights = self.transpose(v).and_then(|values| self.matmul(g, values))?;
        let of_scores = mul(weights, sub(cast(of_weights, wide), expected));
        let of_qk = match bias {
            Some(bias) => select(less(f64::from(MASKED), bias), mul(&of_scores, f64::from(scale)), 0.0),
            None => mul(&of_scores, f64::from(scale)),
        };
        let of_bias = match band.filter(|band| !band.is_added) {
            Some(band) => select(self.within_band([q, k], band)?, of_scores, 0.0),
            None => of_scores,
        };
        let of_qk = self.formula(cast(of_qk, dtype))?;
        let weights = self.cast(weights, dtype)?;
        Ok([
            self.matmul(of_qk, k)?,
            self.transpose(of_qk).and_then(|transposed| self.matmul(transposed, q))?,
            self.transpose(weights).and_then(|transposed| self.matmul(transposed, g))?,
            self.formula(cast(of_bias, dtype))?,
        ])
    }
}
