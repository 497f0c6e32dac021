//! Records a graph as tensors, one range of nodes at a time, so that a layer can come between two ranges.

use std::collections::{BTreeSet, HashMap};

use tensorweft_graph::{Graph, Op, Result, Value};
use tensorweft_runtime::{Tensor, tensor};

pub struct Replay<'a> {
    graph: &'a Graph,
    /// By node: the position of its last reader.
    last_reads: Vec<usize>,
    tensors: HashMap<Value, Tensor>,
    /// How many nodes have been recorded.
    done: usize,
}

impl<'a> Replay<'a> {
    /// An input that the graph does not read may be `None`.
    pub fn new(graph: &'a Graph, inputs: Vec<Option<Tensor>>) -> Self {
        let mut last_reads = vec![0; graph.nodes().len()];
        for (value, node) in graph.nodes() {
            node.inputs.iter().for_each(|input| last_reads[input.index()] = value.index());
        }
        graph.outputs.iter().for_each(|output| last_reads[output.index()] = usize::MAX);
        let tensors = graph.inputs().iter().zip(inputs).filter_map(|(&value, tensor)| Some((value, tensor?)));
        Self { graph, last_reads, tensors: tensors.collect(), done: 0 }
    }

    /// Records up to the node `value`, whose readers then get what `change` makes of its first operand and its result.
    pub fn intercept(&mut self, value: Value, change: impl FnOnce(&Tensor, &Tensor) -> Result<Tensor>) -> Result<()> {
        self.record_before(value.index())?;
        self.record_before(value.index() + 1)?;
        let changed = change(&self.tensors[&self.graph.node(value).inputs[0]], &self.tensors[&value])?;
        self.tensors.insert(value, changed);
        Ok(())
    }

    pub fn outputs(mut self) -> Result<Vec<Tensor>> {
        self.record_before(self.graph.nodes().len())?;
        Ok(self.graph.outputs.iter().map(|output| self.tensors[output].clone()).collect())
    }

    fn record_before(&mut self, end: usize) -> Result<()> {
        let range = self.graph.nodes().take(end).skip(std::mem::replace(&mut self.done, end));
        let nodes: Vec<_> = range.filter(|(_, node)| !matches!(node.op, Op::Input(_))).collect();
        let operands = nodes.iter().flat_map(|(_, node)| &node.inputs).copied();
        let read: BTreeSet<Value> = operands.filter(|operand| self.tensors.contains_key(operand)).collect();
        let kept: Vec<Value> =
            nodes.iter().map(|&(value, _)| value).filter(|value| self.last_reads[value.index()] >= end).collect();

        let operands: Vec<&Tensor> = read.iter().map(|value| &self.tensors[value]).collect();
        let results = tensor::record_all(&operands, |part, given| {
            part.assume_guards_of(self.graph);
            let mut moved: HashMap<Value, Value> = read.iter().copied().zip(given.iter().copied()).collect();
            for &(value, node) in &nodes {
                part.set_label(node.label.clone());
                let inputs: Vec<Value> = node.inputs.iter().map(|input| moved[input]).collect();
                moved.insert(value, part.push(node.op.clone(), &inputs).map_err(|error| node.locate(error))?);
            }
            Ok(kept.iter().map(|value| moved[value]).collect())
        })?;
        self.tensors.extend(kept.into_iter().zip(results));
        Ok(())
    }
}
