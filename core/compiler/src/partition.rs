//! Cuts a graph where an op must run on the host instead of the device.

use std::collections::HashMap;

use tensorweft_graph::{Graph, Node, Op, Result, Value};

use crate::extract::extract;
use crate::{Backend, Placement};

/// A range of nodes that runs in one place. Values travel between stages in numbered slots: the program's
/// inputs come first, and each stage appends its outputs. The last stage's outputs are the program's.
pub struct Stage<T> {
    pub body: T,
    /// The slot of each input of `body`.
    pub inputs: Vec<usize>,
    pub on_host: bool,
    /// The ops that the device could not take, for the user's eyes.
    pub host_ops: Vec<String>,
}

impl<T> Stage<T> {
    /// Replaces the body; `change` is also told whether the stage is on the host.
    pub fn map<U>(self, change: impl FnOnce(T, bool) -> Result<U>) -> Result<Stage<U>> {
        let Self { body, inputs, on_host, host_ops } = self;
        Ok(Stage { body: change(body, on_host)?, inputs, on_host, host_ops })
    }
}

pub(crate) fn placement(graph: &Graph, node: &Node, device: &dyn Backend) -> Placement {
    device.placement(&node.op, &node.inputs.iter().map(|&input| graph.ty(input)).collect::<Vec<_>>(), &node.ty)
}

/// Leaves and views cost nothing, so each stage that needs one has its own copy.
fn is_free(node: &Node) -> bool {
    node.op.is_view() || (node.inputs.is_empty() && !matches!(node.op, Op::Input(_)))
}

pub(crate) fn partition(graph: Graph, device: &dyn Backend) -> Result<Vec<Stage<Graph>>> {
    let uses = graph.use_counts();
    let live = || graph.nodes().filter(|(value, node)| uses[value.index()] > 0 && !matches!(node.op, Op::Input(_)));
    let on_host = |node: &Node| placement(&graph, node, device) == Placement::Host;
    if !graph.nodes().any(|(value, node)| uses[value.index()] > 0 && on_host(node)) {
        let inputs = (0..graph.inputs().len()).collect();
        return Ok(vec![Stage { body: graph, inputs, on_host: false, host_ops: Vec::new() }]);
    }

    // Even stages are the device's and odd ones the host's. Each op takes the earliest that its operands allow.
    let mut stage_of = vec![0; uses.len()];
    for (value, node) in live() {
        let ready = node.inputs.iter().map(|input| stage_of[input.index()]).max().unwrap_or(0);
        stage_of[value.index()] = ready + usize::from(!is_free(node) && on_host(node) != (ready % 2 == 1));
    }
    // The last stage gathers the outputs, which only the host can do if one has a dtype that the device lacks.
    let mut last = stage_of.iter().copied().max().unwrap_or(0);
    let needs_host = |&output: &Value| {
        let ty = graph.ty(output);
        device.placement(&Op::Reshape(ty.shape.clone()), &[ty], ty) == Placement::Host
    };
    last += usize::from(last % 2 == 0 && graph.outputs.iter().any(needs_host));

    let mut last_read = vec![0; uses.len()];
    let reads = live().filter(|(_, node)| !is_free(node)).flat_map(|(value, node)| {
        let stage = stage_of[value.index()];
        node.inputs.iter().map(move |&input| (input, stage))
    });
    for (input, stage) in reads.chain(graph.outputs.iter().map(|&output| (output, last))) {
        last_read[graph.under(input).index()] = stage.max(last_read[graph.under(input).index()]);
    }

    let mut slots: HashMap<Value, usize> = graph.inputs().iter().copied().zip(0..).collect();
    let mut stages = Vec::new();
    let mut members = vec![Vec::new(); last + 1];
    live().filter(|(_, node)| !is_free(node)).for_each(|(value, _)| members[stage_of[value.index()]].push(value));
    for (number, members) in members.into_iter().enumerate() {
        let stage = Stage { body: Graph::new(), inputs: Vec::new(), on_host: number % 2 == 1, host_ops: Vec::new() };
        let mut cut = Cut { graph: &graph, slots: &slots, stage, moved: HashMap::new() };
        let mut exports = Vec::new();
        for value in members {
            let node = graph.node(value);
            cut.copy(value)?;
            exports.extend((last_read[value.index()] > number).then_some(value));
            if cut.stage.on_host {
                cut.stage.host_ops.push(format!("{} to {} (node {:?})", node.op.name(), node.ty.dtype, node.label));
            }
        }
        let outputs = if number == last { &graph.outputs } else { &exports };
        cut.stage.body.outputs = outputs.iter().map(|&output| cut.copy(output)).collect::<Result<_>>()?;
        if number == last || !exports.is_empty() {
            stages.push(cut.stage);
        }
        exports.into_iter().for_each(|value| _ = slots.insert(value, slots.len()));
    }
    Ok(stages)
}

struct Cut<'a> {
    graph: &'a Graph,
    slots: &'a HashMap<Value, usize>,
    stage: Stage<Graph>,
    moved: HashMap<Value, Value>,
}

impl Cut<'_> {
    fn copy(&mut self, value: Value) -> Result<Value> {
        let Self { graph, slots, stage: Stage { body, inputs, .. }, moved } = self;
        extract(graph, value, body, moved, &mut |body, value| {
            inputs.push(*slots.get(&value)?);
            Some(body.input(graph.ty(value).clone()))
        })
    }
}
