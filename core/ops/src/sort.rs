//! Sorting, top-k and binary search. The first two are stable, and all take NaN for the greatest value.

use tensorweft_graph::formula::{add, is_nan, less, select};
use tensorweft_graph::{DType, Dim, Graph, Op, Result, Value};

use crate::check::{axis_size, invalid, known, shape_of_rank};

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

pub fn sort(graph: &mut Graph, x: Value, axis: usize, order: Order) -> Result<Value> {
    axis_size(graph, x, axis)?;
    graph.sort_along(x, axis, order == Order::Descending)
}

/// The i64 positions at which `values` would go into the vector `sorted`: before its equal elements, or `after` them.
pub fn search_sorted(graph: &mut Graph, sorted: Value, values: Value, after: bool) -> Result<Value> {
    let [len] = shape_of_rank(graph, sorted)?;
    let len = known("the length of what is searched", &len)?;
    let is_float = graph.dtype(values).is_float();
    let precedes = |a: Value, b: Value| if is_float { less(a, b) | (is_nan(b) & !is_nan(a)) } else { less(a, b) };
    let mut low = graph.full(DType::I64, 0, &Vec::from(graph.shape(values)))?;
    // The answer lies among this many places from `low` on.
    let mut places = len + 1;
    while places > 1 {
        let half = (places / 2) as f64;
        let probe = graph.formula(add(low, half - 1.0))?;
        let element = graph.take(sorted, probe, 0)?;
        let goes_on = if after { !precedes(values, element) } else { precedes(element, values) };
        low = graph.formula(select(goes_on, add(low, half), low))?;
        places -= places / 2;
    }
    Ok(low)
}
