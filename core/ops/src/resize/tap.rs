//! The taps of a filter along one axis, and their sum.

use tensorweft_graph::formula::{add, mul};
use tensorweft_graph::{Dim, Graph, Result, Value};

use super::options::{Filter, ResizeOptions};

/// Each tap is a gather of its own.
pub const MAX_TAPS: f64 = 4096.0;

/// Vectors, with an entry for each position of the result.
pub struct Tap {
    pub positions: Value,
    /// A filter's only tap needs none.
    pub weights: Option<Value>,
}

/// How much the filter is widened, where the input is `shrinkage` times as long as the result.
pub fn blur(options: &ResizeOptions, shrinkage: f64) -> f64 {
    if options.antialias { shrinkage.max(1.0) } else { 1.0 }
}

pub fn tap_count(filter: Filter, blur: f64) -> f64 {
    match filter {
        Filter::Nearest(_) => 1.0,
        Filter::Linear => 2.0 * blur.ceil(),
        Filter::Cubic { .. } => 2.0 * (2.0 * blur).ceil(),
    }
}

pub fn weighted_sum(graph: &mut Graph, x: Value, axis: usize, taps: &[Tap]) -> Result<Value> {
    let mut total = None;
    for tap in taps {
        let mut term = graph.take(x, tap.positions, axis)?;
        if let Some(weights) = tap.weights {
            let weights = lined_up(graph, weights, x, axis)?;
            term = graph.formula(mul(term, weights))?;
        }
        total = Some(total.map_or(Ok(term), |total| graph.formula(add(total, term)))?);
    }
    Ok(total.unwrap_or(x))
}

/// A vector, shaped to broadcast along `axis` of `x`.
pub fn lined_up(graph: &mut Graph, vector: Value, x: Value, axis: usize) -> Result<Value> {
    let mut shape = vec![Dim::ONE; graph.rank(x) - axis];
    shape[0] = graph.ty(vector).count();
    graph.reshape(vector, &shape)
}
