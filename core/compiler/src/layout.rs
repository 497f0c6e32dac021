//! The order in which a result's axes lie in memory.
//!
//! Convs and pools are channels-last by definition. Every other op stores its result in the order of its operands, so
//! the layout spreads through a whole conv region, and the permutations around each conv cost nothing.

use std::cmp::Reverse;

use tensorweft_graph::{Dim, Graph, Op, Value, inverse_permutation};

use crate::View;

/// How far back a layout is traced.
const MAX_DEPTH: usize = 64;

/// The axes of the first of `operands` that repeats nothing, from outermost in memory to innermost.
/// Axes of size 1 stay where they are, and so does everything if there is no such operand.
pub(crate) fn memory_order<'a>(rank: usize, operands: impl IntoIterator<Item = &'a View>) -> Vec<usize> {
    let mut order: Vec<usize> = (0..rank).collect();

    if let Some(view) = operands.into_iter().find(|view| !view.repeats()) {
        let places: Vec<usize> = (0..rank).filter(|&axis| view.shape[axis] != 1).collect();
        let mut axes = places.clone();
        axes.sort_by_key(|&axis| Reverse(view.strides[axis].estimate().unsigned_abs()));
        places.into_iter().zip(axes).for_each(|(place, axis)| order[place] = axis);
    }
    order
}

/// For a reshape to an image `[n, c, space..]` that needs a copy, as a channel shuffle does: an order for that copy in
/// which channels stay innermost. `None` if they are not.
pub(crate) fn channels_last_order(view: &View, image: &[Dim]) -> Option<Vec<usize>> {
    let [batch, _, space @ ..] = image else { return None };
    let rank = view.shape.len();
    let pixels: Dim = space.iter().product();
    let end = (2..rank).find(|&axis| view.shape[axis..].iter().product::<Dim>() == pixels)?;
    let innermost = memory_order(rank, [view]).into_iter().rfind(|&axis| view.shape[axis] != 1)?;
    if space.len() < 2 || pixels == 1 || view.shape[0] != *batch || !(1..end).contains(&innermost) {
        return None;
    }
    let order: Vec<usize> = [0].into_iter().chain(end..rank).chain(1..end).collect();
    let copy = View::dense(&view.permute(&order).shape).permute(&inverse_permutation(&order));
    copy.reshape(image).map(|_| order)
}

/// The axis of `value` that lowering will put innermost, as far as the graph shows. `None` for a scalar.
pub(crate) fn innermost_axis(graph: &Graph, value: Value) -> Option<usize> {
    let layout_source = |&value: &Value| {
        let node = graph.node(value);
        match node.op {
            Op::Map(_) | Op::Concat { .. } => {
                node.inputs.iter().copied().find(|&input| !matches!(graph.node(input).op, Op::Broadcast(_)))
            }
            Op::Permute(_) | Op::Reshape(_) | Op::Slice { .. } | Op::Gather { .. } => Some(node.inputs[0]),
            _ => None,
        }
    };
    let chain: Vec<Value> = std::iter::successors(Some(value), layout_source).take(MAX_DEPTH).collect();
    let last = |value: Value| graph.rank(value).checked_sub(1);
    let mut innermost = last(chain[chain.len() - 1]);
    for pair in chain.windows(2).rev() {
        let [to, from] = [pair[0], pair[1]].map(|value| graph.shape(value));
        innermost = match (&graph.node(pair[0]).op, innermost) {
            (Op::Permute(order), Some(axis)) => order.iter().position(|&other| other == axis),
            (Op::Reshape(_), Some(axis)) => {
                let later: Dim = from[axis + 1..].iter().product();
                let ends_alike = |&other: &usize| to[other] != 1 && to[other + 1..].iter().product::<Dim>() == later;
                (0..to.len()).find(ends_alike).or(last(pair[0]))
            }
            (Op::Reshape(_), None) => last(pair[0]),
            _ => innermost,
        };
    }
    innermost
}

/// By node: whether it becomes an output through maps and gathers alone, so that it has to end in row-major order.
pub(crate) fn leads_to_outputs(graph: &Graph) -> Vec<bool> {
    let mut leads: Vec<bool> = graph.use_counts().iter().map(|&count| count > 0).collect();
    let is_used = leads.clone();
    for (value, node) in graph.nodes().rev().filter(|(value, _)| is_used[value.index()]) {
        let passes_on = leads[value.index()] && matches!(node.op, Op::Map(_) | Op::Gather { .. });
        node.inputs.iter().for_each(|input| leads[input.index()] &= passes_on);
    }
    leads
}
