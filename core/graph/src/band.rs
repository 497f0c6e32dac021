//! Causal and sliding-window attention: each query sees a band of the keys.

use std::fmt;

use crate::formula::{add, and, less_equal, select, sub};
use crate::{DType, Dim, Graph, Op, Real, Result, Sizes, Value};

/// Query `i` sees the keys from `i + first` to `i + last`. For any other key, `fill` takes the place of the bias.
///
/// Kernels skip hidden keys, so a NaN among their values may not show. They skip nothing for a query that a finite
/// `fill` leaves with no better key than the hidden ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BandMask {
    /// `None` without a sliding window.
    pub first: Option<Dim>,
    /// For causal attention, the number of keys before the first query's own.
    pub last: Option<Dim>,
    /// At most [`BandMask::HIGHEST_FILL`]. Scores must differ by less than half its size.
    pub fill: Real,
    /// Whether `fill` is added to the bias instead, as where an export sums two masks.
    pub is_added: bool,
}

impl BandMask {
    /// The lowest f16.
    pub const HIGHEST_FILL: f32 = -65_504.0;

    /// For queries that follow `past` earlier keys.
    pub fn causal(past: Dim) -> Self {
        Self { first: None, last: Some(past), fill: Real(f32::NEG_INFINITY), is_added: false }
    }

    /// Leaves a causal query only its `keys` latest keys.
    pub fn with_window(self, keys: i64) -> Self {
        Self { first: self.last.as_ref().map(|last| last - keys + 1), ..self }
    }

    /// With the sizes of one run for its symbols.
    pub fn at(&self, sizes: &Sizes) -> Result<Self> {
        let edge = |edge: &Option<Dim>| edge.as_ref().map(|edge| edge.value_at(sizes).map(Dim::from)).transpose();
        Ok(Self { first: edge(&self.first)?, last: edge(&self.last)?, ..*self })
    }
}

impl fmt::Display for BandMask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(last) = &self.last {
            write!(f, "causal={last} ")?;
        }
        if let Some(first) = &self.first {
            write!(f, "window_from={first} ")?;
        }
        write!(f, "fill{}{:?}", if self.is_added { "+=" } else { "=" }, self.fill)
    }
}

impl Graph {
    /// Whether each query sees each key, as a matrix of bools.
    pub(crate) fn within_band(&mut self, [q, k]: [Value; 2], band: &BandMask) -> Result<Value> {
        let queries = self.shape(q)[self.axis(q, -2)?].clone();
        let keys = self.shape(k)[self.axis(k, -2)?].clone();
        let rows = self.push(Op::Iota(queries.clone()), &[]).and_then(|rows| self.unsqueeze(rows, 1))?;
        let diagonals = sub(self.push(Op::Iota(keys.clone()), &[])?, rows);
        let mut tests = Vec::new();
        if let Some(first) = &band.first {
            tests.push(less_equal(self.push(Op::Size(first.clone()), &[])?, &diagonals));
        }
        if let Some(last) = &band.last {
            tests.push(less_equal(&diagonals, self.push(Op::Size(last.clone()), &[])?));
        }
        match tests.into_iter().reduce(and) {
            Some(within) => self.formula(within),
            None => self.full(DType::Bool, true, &[queries, keys]),
        }
    }

    /// What `bias` and `band` together add to the scores of `q` and `k`, in f32 at least.
    pub fn whole_bias(
        &mut self,
        [q, k]: [Value; 2],
        bias: Option<Value>,
        band: Option<&BandMask>,
    ) -> Result<Option<Value>> {
        let wide = self.dtype(q).accumulator();
        let bias = bias.map(|bias| self.cast(bias, wide)).transpose()?;
        let Some(band) = band else { return Ok(bias) };
        let within = self.within_band([q, k], band)?;
        let bias = bias.unwrap_or_else(|| self.scalar(wide, 0));
        let fill = f64::from(band.fill.0);
        let hidden = if band.is_added { add(bias, fill) } else { fill.into() };
        self.formula(select(within, bias, hidden)).map(Some)
    }
}
