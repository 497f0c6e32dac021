//! Sorting and top-k. Both are stable, and take NaN for the greatest value.

use tensorweft_graph::{Dim, Graph, Op, Result, Value};

use crate::check::{axis_size, invalid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Ascending,
    Descending,
}

pub struct Sorted {
    pub values: Value,
    /// The i64 position that each value had along the axis, as argsort gives.
    pub indices: Value,
}

/// The first `k` elements along `axis`, once they are in `order`.
pub fn top_k(graph: &mut Graph, x: Value, axis: usize, k: &Dim, order: Order) -> Result<Sorted> {
    let size = axis_size(graph, x, axis)?;
    if k.known().is_some_and(|k| k < 0) || !graph.assume_at_most(k, &size) {
        return invalid(format!("k is {k}, and must be from 0 to {size}, the size of axis {axis} of {}", graph.ty(x)));
    }
    let indices = graph.top_k_along(x, axis, k.clone(), order == Order::Descending)?;
    let values = graph.push(Op::Gather { axis }, &[x, indices])?;
    Ok(Sorted { values, indices })
}

pub fn sort(graph: &mut Graph, x: Value, axis: usize, order: Order) -> Result<Sorted> {
    let size = axis_size(graph, x, axis)?;
    top_k(graph, x, axis, &size, order)
}
