//! Joins a tensor's recorded fragments into one graph, and runs it.

use std::collections::HashMap;
use std::sync::Arc;

use tensorweft_compiler::Data;
use tensorweft_graph::{Graph, Result, Value};

use super::{Inner, Recipe, State, Tensor};
use crate::{DeviceHandle, Program};

/// The tensor's value on its device, computing it if need be.
pub async fn data(tensor: &Tensor) -> Result<Data> {
    // What waits on a move from another device goes back on the stack, beneath that move.
    let mut waiting = vec![tensor.inner()?.clone()];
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
            Recipe::Compute(_) => join(&next).map(|(graph, leaves)| (Some(graph), leaves))?,
            Recipe::Move => (None, operands),
        };
        let Some(inputs) = leaves.iter().map(|leaf| ready(leaf)).collect::<Option<Vec<Data>>>() else {
            waiting.extend(leaves);
            continue;
        };
        let device = next.device.clone().map_or_else(DeviceHandle::cpu, Ok)?;
        let data = match graph {
            Some(graph) => compiled(graph, &device)?.run(inputs).await?.remove(0),
            None => device.backend.upload(&inputs[0].read().await?)?,
        };
        *next.state() = State::Ready(data);
    }
}

fn ready(tensor: &Inner) -> Option<Data> {
    match &*tensor.state() {
        State::Ready(data) => Some(data.clone()),
        State::Pending(..) => None,
    }
}

/// The graph of `root`, and the tensors that are its inputs. Values are inputs rather than constants, so that the same
/// expression over new data compiles nothing.
fn join(root: &Arc<Inner>) -> Result<(Graph, Vec<Arc<Inner>>)> {
    let (mut graph, mut leaves) = (Graph::new(), Vec::new());
    // Each entry keeps its tensor alive, so that no address is used twice.
    let mut joined: HashMap<*const Inner, (Value, Arc<Inner>)> = HashMap::new();
    let mut stack = vec![root.clone()];
    while let Some(tensor) = stack.pop() {
        if joined.contains_key(&Arc::as_ptr(&tensor)) {
            continue;
        }
        let state = tensor.state().clone();
        let value = if let State::Pending(Recipe::Compute(fragment), operands) = state {
            let inputs = operands.iter().map(|operand| joined.get(&Arc::as_ptr(operand)).map(|(value, _)| *value));
            let Some(inputs) = inputs.collect::<Option<Vec<_>>>() else {
                stack.push(tensor);
                stack.extend(operands);
                continue;
            };
            graph.inline(&fragment, &inputs)?[0]
        } else {
            leaves.push(tensor.clone());
            graph.input(tensor.ty())
        };
        joined.insert(Arc::as_ptr(&tensor), (value, tensor));
    }
    graph.outputs.push(joined[&Arc::as_ptr(root)].0);
    Ok((graph, leaves))
}

pub(crate) fn compiled(graph: Graph, device: &DeviceHandle) -> Result<Arc<Program>> {
    let nodes = graph.nodes().map(|(_, node)| (node.op.clone(), node.inputs.clone(), node.ty.clone())).collect();
    device.expressions.get_or((nodes, graph.outputs.clone()), || Program::compile(graph, device, true))
}
