//! Joins a tensor's recorded fragments into one graph, and runs it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use tensorweft_compiler::steps::at_once;
use tensorweft_compiler::{Data, Varying};
use tensorweft_graph::{Graph, Result, Value};

use super::unreadable::{readable, unreadable};
use super::{Inner, Recipe, State, Tensor, common_device};
use crate::{DeviceHandle, Program};

/// The tensor's value on its device, computing it if need be.
pub async fn data(tensor: &Tensor) -> Result<Data> {
    // What waits on a move from another device goes back on the stack, beneath that move.
    let mut waiting = vec![readable(tensor)?.clone()];
    loop {
        let next = waiting[waiting.len() - 1].clone();
        let state = next.state().clone();
        let (recipe, operands) = match state {
            State::Ready(data) if waiting.len() == 1 => return Ok(data),
            State::Ready(_) => {
                waiting.pop();
                continue;
            }
            State::Pending(recipe, operands) => (recipe, operands),
        };
        let (graph, leaves) = match recipe {
            Recipe::Placeholder(_) => return Err(unreadable(&next)),
            Recipe::Compute(..) => {
                join(std::slice::from_ref(&next), |_| false).map(|(graph, leaves)| (Some(graph), leaves))?
            }
            Recipe::Move => (None, operands.to_vec()),
        };
        let Some(inputs) = leaves.iter().map(|leaf| ready(leaf)).collect::<Option<Vec<Data>>>() else {
            waiting.extend(leaves);
            continue;
        };
        let device = next.device.clone().map_or_else(DeviceHandle::cpu, Ok)?;
        let data = match graph {
            Some(graph) => compiled(graph, &device, None)?.run(inputs).await?.remove(0),
            None => device.backend.upload(&inputs[0].read().await?)?,
        };
        *next.state() = State::Ready(data);
    }
}

/// Computes `tensors`, which are on one device, with one program.
pub async fn compute_together(tensors: &[&Tensor]) -> Result<()> {
    let mut roots = tensors.iter().map(|tensor| readable(tensor).cloned()).collect::<Result<Vec<_>>>()?;
    roots.retain(|root| matches!(*root.state(), State::Pending(Recipe::Compute(..), _)));
    if !roots.is_empty() {
        let (device, (graph, leaves)) =
            (common_device(&roots)?.map_or_else(DeviceHandle::cpu, Ok)?, join(&roots, |_| false)?);
        let mut inputs = Vec::new();
        for leaf in leaves {
            inputs.push(data(&Tensor(Ok(leaf))).await?);
        }
        for (root, data) in roots.iter().zip(compiled(graph, &device, None)?.run(inputs).await?) {
            *root.state() = State::Ready(data);
        }
    }
    for tensor in tensors {
        data(tensor).await?;
    }
    Ok(())
}

fn ready(tensor: &Inner) -> Option<Data> {
    match &*tensor.state() {
        State::Ready(data) => Some(data.clone()),
        State::Pending(..) => None,
    }
}

/// The graph of `roots`, and the tensors that are its inputs: those that have values, and those at which to `stop`.
/// Values are inputs rather than constants, so that the same expression over new data compiles nothing.
pub(super) fn join(roots: &[Arc<Inner>], stop: impl Fn(&Inner) -> bool) -> Result<(Graph, Vec<Arc<Inner>>)> {
    let (mut graph, mut leaves) = (Graph::new(), Vec::new());
    // Each entry keeps its tensor or its fragment alive, so that no address is used twice.
    let mut joined: HashMap<*const Inner, (Value, Arc<Inner>)> = HashMap::new();
    let mut inlined: HashMap<*const Graph, (Vec<Value>, Arc<Graph>)> = HashMap::new();
    let mut stack: Vec<_> = roots.iter().rev().cloned().collect();
    while let Some(tensor) = stack.pop() {
        if joined.contains_key(&Arc::as_ptr(&tensor)) {
            continue;
        }
        let state = tensor.state().clone();
        let value = if let State::Pending(Recipe::Compute(fragment, output), operands) = state
            && !stop(&tensor)
        {
            match inlined.entry(Arc::as_ptr(&fragment)) {
                Entry::Occupied(done) => done.get().0[output],
                Entry::Vacant(place) => {
                    let value_of = |operand| joined.get(&Arc::as_ptr(operand)).map(|(value, _)| *value);
                    let Some(inputs) = operands.iter().map(value_of).collect::<Option<Vec<_>>>() else {
                        stack.push(tensor);
                        stack.extend_from_slice(&operands);
                        continue;
                    };
                    place.insert((graph.inline(&fragment, &inputs)?, fragment)).0[output]
                }
            }
        } else {
            leaves.push(tensor.clone());
            graph.input(tensor.ty())
        };
        joined.insert(Arc::as_ptr(&tensor), (value, tensor));
    }
    graph.outputs = roots.iter().map(|root| joined[&Arc::as_ptr(root)].0).collect();
    Ok((graph, leaves))
}

pub(crate) fn compiled(graph: Graph, device: &DeviceHandle, varying: Option<Varying>) -> Result<Arc<Program>> {
    let nodes = graph.nodes().map(|(_, node)| (node.op.clone(), node.inputs.clone(), node.ty.clone())).collect();
    device
        .expressions
        .get_or((nodes, graph.outputs.clone()), || at_once(Program::compile_varying(graph, device, true, varying)))
}
