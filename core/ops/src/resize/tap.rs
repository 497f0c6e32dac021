//! The taps of a filter along one axis, and their sum.

use tensorweft_graph::formula::{add, mul};
use tensorweft_graph::{Dim, Graph, Result, Value};

/// Vectors, with an entry for each position of the result.
pub struct Tap {
    pub positions: Value,
    /// A filter's only tap needs none.
    pub weights: Option<Value>,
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
