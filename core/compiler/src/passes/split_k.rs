//! Split-K for a filter's gradient, which has few results and a very large K. It gives a device enough to do at once,
//! in an order that is always the same and without atomics.

use tensorweft_graph::{Composite, Dim, Graph, Op, ReduceOp, Result};

use crate::partition::placement;
use crate::{Backend, Placement};

/// Shorter splits would spend more on their results than on their sums.
const SHORTEST: usize = 256;

pub fn split_k(graph: Graph, device: &dyn Backend) -> Result<Graph> {
    graph.rewrite(|new, value, moved| {
        let node = graph.node(value);
        let Op::Composite(Composite::FilterGradient { window, groups, split_k: 1 }) = &node.op else { return Ok(None) };
        if placement(&graph, node, device) == Placement::Decomposed {
            return Ok(None);
        }
        let terms: Dim = graph.shape(node.inputs[1]).iter().rev().skip(1).product();
        let (Some(terms), Some(results @ 1..)) = (terms.as_usize(), node.ty.count().as_usize()) else {
            return Ok(None);
        };
        let most = (device.results_at_once() / results).min(terms / SHORTEST);
        let Some(split_k) = (2..=most).rev().find(|&split_k| terms.is_multiple_of(split_k)) else { return Ok(None) };
        let split = Composite::FilterGradient { window: window.clone(), groups: *groups, split_k };
        let sums = new.push(Op::Composite(split), &moved.all(&node.inputs))?;
        new.reduce(ReduceOp::Sum, sums, &[0]).map(Some)
    })
}
