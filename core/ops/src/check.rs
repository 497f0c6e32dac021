//! Checks of arguments that several ops share.

use tensorweft_graph::{Dim, Error, Graph, Op, Result, Value};

pub(crate) fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::invalid(message))
}

/// A size that the op cannot leave symbolic.
pub(crate) fn known(what: &str, size: &Dim) -> Result<i64> {
    size.known().ok_or_else(|| Error::symbolic_size(what, size))
}

/// The size of an axis, which `x` must have.
pub(crate) fn axis_size(graph: &Graph, x: Value, axis: usize) -> Result<Dim> {
    let size = graph.shape(x).get(axis).cloned();
    size.ok_or_else(|| Error::invalid(format!("{} has no axis {axis}", graph.ty(x))))
}

/// The shape of an operand that must have `N` axes.
pub fn shape_of_rank<const N: usize>(graph: &Graph, x: Value) -> Result<[Dim; N]> {
    graph.shape(x).to_vec().try_into().or_else(|_| invalid(format!("{} must have {N} axes", graph.ty(x))))
}

/// `lengths`, of which one that is negative or past `time` fails the run.
pub fn lengths_within(graph: &mut Graph, lengths: Value, time: &Dim) -> Result<Value> {
    graph.push(Op::InRange { len: time + 1, from_end: false }, &[lengths])
}
