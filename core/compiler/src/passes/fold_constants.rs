//! Computes at compile time what depends on constants alone.

use std::collections::{HashMap, HashSet};

use tensorweft_graph::{Array, Bytes, DType, Graph, Identity, MapOp, Op, Result, Value, reference};

use super::pattern::{constant_under, packed_operands, same_view_of, view_of};
use crate::extract::extract;

/// A result this small is folded even if it is larger than the constants it comes from.
const SMALL: usize = 1 << 16;

/// The elements that one pass may make, after which the rest is left to a run. Each of a few nodes could double them.
pub(super) fn allowance(graph: &Graph) -> u64 {
    (1 << 22) + 8 * graph.constant_elements()
}

/// `value`, which is no view, as a constant, if its operands are views of constants and folding would not bloat them.
/// Views that strides can express are never folded: a back end reads a weight through its view when it packs it.
pub(super) fn fold(graph: &mut Graph, value: Value, left: &mut u64) -> Result<Value> {
    let node = graph.node(value);
    let sources: Option<Vec<_>> = node.inputs.iter().map(|&input| constant_under(graph, input).cloned()).collect();
    let Some(sources) = sources.filter(|sources| !sources.is_empty()) else { return Ok(value) };
    if let (Op::Map(MapOp::Cast(DType::F32)), [source]) = (&node.op, &sources[..])
        && node.ty.count().as_usize().is_some_and(|count| count >= source.len() && count > SMALL)
        && matches!(source.dtype(), DType::F16 | DType::BF16)
    {
        let view = node.inputs[0];
        let wide = graph.constant(widened(source)?);
        return same_view_of(graph, view, wide);
    }
    let limit = sources.iter().map(|array| array.len()).sum::<usize>().max(SMALL);

    let subgraph = alone(graph, value)?;
    let modest = subgraph.nodes().all(|(_, node)| node.ty.count().as_usize().is_some_and(|count| count <= limit));
    // Sizes alone do not make a subgraph static: a slice can start at a symbolic position, and then it is left alone.
    let Some(Ok(folded)) = (modest && *left > 0).then(|| reference::fold_lazily(subgraph)) else { return Ok(value) };
    if folded.len() <= SMALL {
        // So that it can be found to be uniform.
        folded.bytes().compute()?;
    }
    *left = left.saturating_sub(folded.len() as u64);
    let constant = graph.constant(folded);
    uniform(graph, constant)
}

/// A reshape of a constant that strides cannot express, as a constant, so that no run has to copy it.
pub(super) fn fold_copy(graph: &mut Graph, value: Value) -> Result<Value> {
    let rearranged = || {
        let node = graph.node(value);
        let source = constant_under(graph, value).filter(|_| matches!(node.op, Op::Reshape(_)))?.clone();
        let view = view_of(graph, node.inputs[0]).filter(|view| view.reshape(&node.ty.shape).is_none())?;
        let axes = view.shape.iter().zip(&view.strides).map(|(size, stride)| size.as_usize().zip(stride.known()));
        let axes: Vec<(usize, i64)> = axes.collect::<Option<_>>()?;
        let shape = node.ty.known_shape()?;
        let first = view.offset.known()?;
        let count = node.ty.count().as_usize().filter(|count| (1..=source.len()).contains(count))?;
        let method = Identity::of(&("copy", &view));
        Some(Array::derived(source.dtype(), &shape, vec![source.clone()], method, move || {
            let mut bytes = Vec::with_capacity(count * source.dtype().size());
            append_elements(source.bytes(), source.dtype().size(), first, &axes, &mut bytes);
            Ok(Bytes::new(bytes))
        }))
    };
    rearranged().map_or(Ok(value), |array| Ok(graph.constant(array?)))
}

/// Of `size` bytes each, from element `first` on, along `axes` that are each a size and a stride.
fn append_elements(source: &[u8], size: usize, first: i64, axes: &[(usize, i64)], out: &mut Vec<u8>) {
    let places = |count: usize, stride: i64| (0..count as i64).map(move |step| first + step * stride);
    match *axes {
        [] => out.extend_from_slice(&source[first as usize * size..][..size]),
        [(count, stride)] if size == 4 => {
            let words = source.as_chunks::<4>().0;
            places(count, stride).for_each(|at| out.extend_from_slice(&words[at as usize]));
        }
        [(count, stride), ref inner @ ..] => {
            places(count, stride).for_each(|at| append_elements(source, size, at, inner, out))
        }
    }
}

fn widened(halves: &Array) -> Result<Array> {
    let source = halves.clone();
    let make = move || Ok(source.widened().expect("they are halves").bytes().clone());
    Array::derived(DType::F32, halves.shape(), vec![halves.clone()], Identity::of(&"widen"), make)
}

/// Folds what quantised GEMMs take in at load, however large it is: packed zero points grow when they are unpacked.
pub fn fold_packed_weights(graph: Graph) -> Result<Graph> {
    let mut fixed: Vec<bool> = Vec::new();
    for (_, node) in graph.nodes() {
        let varies = matches!(node.op, Op::Input(_) | Op::Size(_)) || node.ty.known_shape().is_none();
        fixed.push(!varies && node.inputs.iter().all(|input| fixed[input.index()]));
    }
    let operands = graph.nodes().flat_map(|(_, node)| packed_operands(node)).map(|&operand| graph.under(operand));
    let unfolded: HashSet<Value> =
        operands.filter(|&value| fixed[value.index()] && graph.as_constant(value).is_none()).collect();
    graph.rewrite(|new, value, _| {
        if !unfolded.contains(&value) {
            return Ok(None);
        }
        Ok(reference::fold_lazily(alone(&graph, value)?).ok().map(|array| new.constant(array)))
    })
}

/// The graph of `value`, which reads no input.
fn alone(graph: &Graph, value: Value) -> Result<Graph> {
    let mut subgraph = Graph::new();
    subgraph.outputs = vec![extract(graph, value, &mut subgraph, &mut HashMap::new(), &mut |_, _| None)?];
    Ok(subgraph)
}

/// A small constant whose elements are all alike, as a broadcast scalar.
pub(super) fn uniform(graph: &mut Graph, constant: Value) -> Result<Value> {
    let is_cheap_to_read = |array: &&Array| (2..=SMALL).contains(&array.len()) && !array.bytes().is_pending();
    let Some(array) = graph.as_constant(constant).filter(is_cheap_to_read) else {
        return Ok(constant);
    };
    let size = array.dtype().size();
    if array.bytes()[size..] != array.bytes()[..array.bytes().len() - size] {
        return Ok(constant);
    }
    let (ty, element) = (array.ty(), array.get(0));
    graph.full(ty.dtype, element, &ty.shape)
}
