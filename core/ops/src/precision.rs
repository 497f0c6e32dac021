//! The dtypes in which a computation of several steps is carried out.

use tensorweft_graph::formula::{Formula, cast};
use tensorweft_graph::{DType, Graph, Result, Value};

/// `x` in the dtype that it is accumulated in, so that half floats are rounded only once.
pub fn widen(graph: &mut Graph, x: Value) -> Result<Value> {
    graph.cast(x, graph.dtype(x).accumulator())
}

/// Builds `formula`, and gives it the dtype of `like`.
pub fn narrow(graph: &mut Graph, formula: Formula, like: Value) -> Result<Value> {
    graph.formula(cast(formula, graph.dtype(like)))
}

/// `x` in a float type that holds its values, for ops that are defined on integers by way of real numbers.
pub fn as_float(graph: &mut Graph, x: Value) -> Result<Value> {
    if graph.dtype(x).is_float() { widen(graph, x) } else { graph.cast(x, DType::F64) }
}
