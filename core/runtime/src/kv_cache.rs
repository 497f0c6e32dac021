//! Turns a graph that appends to its KV cache into one that updates a preallocated cache in place.

use tensorweft_compiler::{Data, Varying};
use tensorweft_graph::{Dim, Graph, Op, Result, Sizes, TensorType, Value};

use crate::{DeviceHandle, tensor};

/// The symbol for the tokens that a cache holds.
pub(crate) const PAST: &str = "past";
pub(crate) const CAPACITY: &str = "KV capacity";
const LONGEST_PAST: &str = "longest past";
/// The fewest tokens that a cache has room for.
const LEAST_CAPACITY: usize = 256;

/// Room for at least this many tokens. There are four sizes for each doubling, so that texts share their plans.
pub(crate) fn capacity_for(tokens: usize) -> usize {
    let step = (1 << tokens.max(1).ilog2().saturating_sub(2)).max(LEAST_CAPACITY);
    tokens.max(1).checked_next_multiple_of(step).unwrap_or(tokens)
}

/// Those of a step that adds `new` tokens.
pub(crate) fn sizes(new: usize, past: usize, capacity: usize) -> Sizes {
    // A prefill chunk is planned at its own sizes: its temporaries would be large at the cache's capacity.
    let longest_past = if new == 1 { capacity - 1 } else { past };
    let sizes = [(PAST, past), (CAPACITY, capacity), (LONGEST_PAST, longest_past)];
    sizes.map(|(name, size)| (name.into(), size as i64)).into()
}

/// Gives a step of several `new` tokens, which will come again, one plan for the cache's capacity.
pub(crate) fn plan_for_any_past(sizes: &mut Sizes, new: usize) {
    sizes.insert(LONGEST_PAST.into(), sizes[CAPACITY] - new as i64);
}

pub(crate) fn varying() -> Varying {
    Varying { symbol: PAST.into(), bound: LONGEST_PAST.into() }
}

/// An input of a graph, and the output that is it with more tokens along `axis`.
#[derive(Clone, Copy)]
pub(crate) struct Append {
    pub(crate) input: usize,
    pub(crate) output: usize,
    pub(crate) axis: usize,
}

impl Append {
    /// Whether the output is nothing but that.
    pub(crate) fn is_in(self, graph: &Graph) -> bool {
        let present = graph.node(graph.outputs[self.output]);
        present.op == Op::Concat { axis: self.axis }
            && matches!(present.inputs[..], [past, _] if past == graph.inputs()[self.input])
    }
}

/// Each of these inputs gets the size [`CAPACITY`]. Its output is then a view, to be passed to [`keep_updates`].
pub(crate) fn update_in_place(graph: &Graph, appends: &[Append]) -> Result<Graph> {
    let mut step = Graph::new();
    let mut inputs = Vec::new();
    for (position, &input) in graph.inputs().iter().enumerate() {
        let mut ty = graph.ty(input).clone();
        inputs.push(match appends.iter().find(|append| append.input == position) {
            Some(append) => {
                let past = std::mem::replace(&mut ty.shape[append.axis], Dim::symbol(CAPACITY));
                let cache = step.input(ty);
                step.slice(cache, append.axis, Dim::ZERO, 1, past)?
            }
            None => step.input(ty),
        });
    }
    step.outputs = graph.replay(&mut step, &inputs, |step, value, moved| {
        let Some(&Append { input, axis, .. }) = appends.iter().find(|append| graph.outputs[append.output] == value)
        else {
            return Ok(None);
        };
        let start = graph.shape(graph.inputs()[input])[axis].clone();
        let operands = [step.inputs()[input], moved.get(graph.node(value).inputs[1])];
        let updated = step.push(Op::Update { axis, start }, &operands)?;
        step.slice(updated, axis, Dim::ZERO, 1, graph.shape(value)[axis].clone()).map(Some)
    })?;
    Ok(step)
}

/// An update that nothing reads in this step would be dropped, so each such gets an empty output.
pub(crate) fn keep_updates(step: &mut Graph, updated: impl Iterator<Item = Value>) -> Result<()> {
    let uses = step.use_counts();
    for cache in updated.filter(|cache| uses[cache.index()] == 0) {
        let nothing = step.slice(cache, 0, Dim::ZERO, 1, Dim::ZERO)?;
        let nothing = step.reshape(nothing, &[Dim::ZERO])?;
        step.outputs.push(nothing);
    }
    Ok(())
}

/// A new cache of `shape`, which starts along `axis` with all of `old`.
pub(crate) async fn grown(old: &Data, axis: usize, shape: &[usize], device: &DeviceHandle) -> Result<Data> {
    let mut copy = Graph::new();
    let operands = ["larger", "smaller"].map(|length| {
        let size = |at: usize| if at == axis { Dim::symbol(length) } else { shape[at].into() };
        copy.input(TensorType::new(old.dtype(), (0..shape.len()).map(size).collect()))
    });
    let updated = copy.push(Op::Update { axis, start: Dim::ZERO }, &operands)?;
    keep_updates(&mut copy, [updated].into_iter())?;
    let larger = device.backend.allocate(old.dtype(), shape)?;
    tensor::compiled(copy, device, None)?.run(vec![larger.clone(), old.clone()]).await?;
    Ok(larger)
}
