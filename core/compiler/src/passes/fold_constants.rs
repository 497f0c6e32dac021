//! Computes at compile time what depends on constants alone.

use tensorweft_graph::{Array, DType, Graph, MapOp, Op, Result, Value, reference};

use super::pattern::constant_under;

/// A result this small is folded even if it is larger than the constants it comes from.
const SMALL: usize = 1 << 16;

/// `value`, which is no view, as a constant, if its operands are views of constants and folding would not bloat them.
/// Views themselves are never folded: a back end reads a weight through its view when it packs it.
pub(super) fn fold(graph: &mut Graph, value: Value) -> Result<Value> {
    let node = graph.node(value);
    let sources: Option<Vec<_>> = node.inputs.iter().map(|&input| constant_under(graph, input).cloned()).collect();
    let Some(sources) = sources.filter(|sources| !sources.is_empty()) else { return Ok(value) };
    if let (Op::Map(MapOp::Cast(DType::F32)), [source]) = (&node.op, &sources[..])
        && node.ty.count().as_usize().is_some_and(|count| count >= source.len() && count > SMALL)
        && let Some(wide) = source.widened()
    {
        source.bytes().release();
        return same_view_of(graph, node.inputs[0], wide);
    }
    let limit = sources.iter().map(|array| array.len()).sum::<usize>().max(SMALL);

    let mut part = Graph::new();
    part.outputs = vec![extract(graph, value, &mut part)?];
    let modest = part.nodes().all(|(_, node)| node.ty.count().as_usize().is_some_and(|count| count <= limit));
    // Sizes alone do not make a part static: a slice can start at a symbolic position, and then it is left alone.
    let Some(Ok(mut folded)) = modest.then(|| reference::evaluate(&part, &[])) else { return Ok(value) };
    sources.iter().for_each(|array| array.bytes().release());
    let constant = graph.constant(folded.remove(0));
    uniform(graph, constant)
}

/// `view`, which is a view of a constant, over `array` instead.
fn same_view_of(graph: &mut Graph, view: Value, array: Array) -> Result<Value> {
    let node = graph.node(view).clone();
    let Some(&under) = node.inputs.first() else { return Ok(graph.constant(array)) };
    same_view_of(graph, under, array).and_then(|under| graph.push(node.op, &[under]))
}

fn extract(graph: &Graph, value: Value, part: &mut Graph) -> Result<Value> {
    let node = graph.node(value);
    let operands = node.inputs.iter().map(|&input| extract(graph, input, part)).collect::<Result<Vec<_>>>()?;
    part.push(node.op.clone(), &operands)
}

/// A small constant whose elements are all alike, as a broadcast scalar.
pub(super) fn uniform(graph: &mut Graph, constant: Value) -> Result<Value> {
    let Some(array) = graph.as_constant(constant).filter(|array| (2..=SMALL).contains(&array.len())) else {
        return Ok(constant);
    };
    let size = array.dtype().size();
    if array.bytes()[size..] != array.bytes()[..array.bytes().len() - size] {
        return Ok(constant);
    }
    let (ty, element) = (array.ty(), array.get(0));
    graph.full(ty.dtype, element, &ty.shape)
}
