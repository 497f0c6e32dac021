//! Repeats along one axis, as views.

use tensorweft_graph::{Dim, Graph, Result, Value};

use crate::check::axis_size;

/// `a b` becomes `a b a b`.
pub fn tile(graph: &mut Graph, x: Value, axis: usize, times: &Dim) -> Result<Value> {
    repeat(graph, x, axis, times, axis)
}

/// `a b` becomes `a a b b`.
pub fn repeat_interleave(graph: &mut Graph, x: Value, axis: usize, times: &Dim) -> Result<Value> {
    repeat(graph, x, axis, times, axis.saturating_add(1))
}

/// The copies lie along a new axis at `copies_axis`, which is then merged with `axis`.
fn repeat(graph: &mut Graph, x: Value, axis: usize, times: &Dim, copies_axis: usize) -> Result<Value> {
    let size = axis_size(graph, x, axis)?;
    if *times == 1 {
        return Ok(x);
    }
    let mut shape = graph.shape(x).to_vec();
    let with_copies = [&shape[..copies_axis], std::slice::from_ref(times), &shape[copies_axis..]].concat();
    let spaced = graph.unsqueeze(x, copies_axis)?;
    let repeated = graph.broadcast(spaced, &with_copies)?;
    shape[axis] = size * times;
    graph.reshape(repeated, &shape)
}
