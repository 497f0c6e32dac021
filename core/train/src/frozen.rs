//! Makes constants of a step's frozen weights, so that they are packed and folded as those of any model are.
//!
//! A weight that the backward pass goes through stays an input. It is read both as it is and transposed, and two packed
//! copies would take more memory than they save time. So does one that is on a GPU, which has its one copy there.

use tensorweft_compiler::Data;
use tensorweft_graph::{Array, DType, Graph, Op, Result};

use crate::Network;

/// The variables that a compiled step has as constants, each with its position.
pub(crate) struct Constants(Vec<(usize, Array)>);

impl Constants {
    /// Whether the network still has these values. Restoring a checkpoint replaces them.
    pub fn are_current(&self, network: &Network) -> bool {
        self.0.iter().all(|(at, array)| matches!(&network.variables[*at].data, Data::Host(now) if now == array))
    }
}

/// `graph` takes the network's variables first, and still does. A step gives new values to the `changed` inputs.
pub(crate) fn bind(graph: Graph, network: &Network, changed: &[usize]) -> Result<(Graph, Constants)> {
    // Casting whole weights as they are folded is slow, and the CPU gains nothing from mixed precision.
    if network.precision != DType::F32 {
        return Ok((graph, Constants(Vec::new())));
    }
    let mut is_changed = vec![false; graph.inputs().len()];
    changed.iter().for_each(|&at| is_changed[at] = true);
    let meets_learning = meets_learning(&graph, network.variables.len(), &is_changed);

    let mut bound = Graph::new();
    let mut inputs: Vec<_> = graph.inputs().iter().map(|&input| bound.input(graph.ty(input).clone())).collect();
    let mut constants = Vec::new();
    for (at, variable) in network.variables.iter().enumerate() {
        if let Data::Host(array) = &variable.data
            && !is_changed[at]
            && !meets_learning[graph.inputs()[at].index()]
        {
            inputs[at] = bound.constant(array.clone());
            constants.push((at, array.clone()));
        }
    }
    if constants.is_empty() {
        return Ok((graph, Constants(constants)));
    }
    bound.outputs = bound.inline(&graph, &inputs)?;
    Ok((bound, Constants(constants)))
}

/// By node: whether it follows from frozen weights alone, and is an operand beside what follows from one that learns.
fn meets_learning(graph: &Graph, variables: usize, is_changed: &[bool]) -> Vec<bool> {
    let mut is_frozen: Vec<bool> = Vec::new();
    let mut learns: Vec<bool> = Vec::new();
    for (_, node) in graph.nodes() {
        if let Op::Input(at) = node.op {
            is_frozen.push(at < variables && !is_changed[at]);
            learns.push(is_changed[at]);
        } else {
            is_frozen.push(node.inputs.iter().all(|input| is_frozen[input.index()]));
            learns.push(node.inputs.iter().any(|input| learns[input.index()]));
        }
    }
    let mut meets = vec![false; learns.len()];
    for (value, node) in graph.nodes().rev() {
        if learns[value.index()] || meets[value.index()] {
            node.inputs.iter().for_each(|input| meets[input.index()] |= is_frozen[input.index()]);
        }
    }
    meets
}
