//! Joins recorded fragments into one graph, for a transform or a trace.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use tensorweft_graph::{Graph, Result, Value};

use super::record::Application;
use super::{Inner, State, Tensor, Trace, TraceKind, device_of, trace, ty};

/// The graph of `roots`, and the tensors that are its inputs: those that have values, and those at which to `stop`.
pub(super) fn join(roots: &[Arc<Inner>], stop: &dyn Fn(&Inner) -> bool) -> Result<(Graph, Vec<Arc<Inner>>)> {
    let mut graph = Graph::new();
    let mut leaves = Vec::new();
    // Each entry keeps its tensor or its op alive, so that no address is used twice.
    let mut joined: HashMap<*const Inner, (Value, Arc<Inner>)> = HashMap::new();
    let mut inlined: HashMap<*const Application, (Vec<Value>, Arc<Application>)> = HashMap::new();
    let mut stack: Vec<_> = roots.iter().rev().cloned().collect();
    while let Some(tensor) = stack.pop() {
        if joined.contains_key(&Arc::as_ptr(&tensor)) {
            continue;
        }
        let state = tensor.state().clone();
        let value = match state {
            State::Number(number) => graph.scalar(tensor.dtype, number),
            State::Pending(application, output) if !stop(&tensor) => match inlined.entry(Arc::as_ptr(&application)) {
                Entry::Occupied(done) => done.get().0[output],
                Entry::Vacant(place) => {
                    let value_of = |operand| joined.get(&Arc::as_ptr(operand)).map(|(value, _)| *value);
                    let Some(inputs) = application.operands.iter().map(value_of).collect::<Option<Vec<_>>>() else {
                        stack.push(tensor);
                        stack.extend_from_slice(&application.operands);
                        continue;
                    };
                    place.insert((graph.inline(&application.fragment.graph, &inputs)?, application)).0[output]
                }
            },
            _ => {
                leaves.push(tensor.clone());
                graph.input(tensor.stored_ty())
            }
        };
        joined.insert(Arc::as_ptr(&tensor), (value, tensor));
    }
    graph.outputs = roots.iter().map(|root| joined[&Arc::as_ptr(root)].0).collect();
    Ok((graph, leaves))
}

/// A function that is called once, on placeholders, to become a graph.
pub(super) struct Body {
    trace: Trace,
    pub placeholders: Vec<Tensor>,
    start: u64,
}

impl Body {
    pub fn new(kind: TraceKind) -> Self {
        Self { trace: Trace::new(kind), placeholders: Vec::new(), start: trace::next_number() }
    }

    /// Adds a placeholder like `tensor`, less its first `dropped_axes`.
    pub fn takes(&mut self, tensor: &Tensor, dropped_axes: usize) -> Result<()> {
        let mut ty = ty(tensor)?;
        ty.shape.drain(..dropped_axes);
        self.placeholders.push(self.trace.symbolic(ty, device_of(tensor)));
        Ok(())
    }

    /// The graph from the placeholders, and then from the other tensors that it uses, to `outputs`; and those tensors.
    pub fn finish(self, outputs: &[Tensor]) -> Result<(Graph, Vec<Tensor>)> {
        let roots = self.placeholders.iter().chain(outputs).map(|tensor| tensor.inner().cloned());
        // The placeholders are the first roots, and so the first inputs.
        let (mut graph, leaves) = join(&roots.collect::<Result<Vec<_>>>()?, &|tensor| tensor.born < self.start)?;
        graph.outputs.drain(..self.placeholders.len());
        Ok((graph, leaves.into_iter().skip(self.placeholders.len()).map(|leaf| Tensor(Ok(leaf))).collect()))
    }
}
