//! Writes one node as several, for the ops that hold a loop or a host op.

use std::sync::Arc;

use tensorweft_graph::{Array, DType, Error, Port, Result, Slot, Value};

use super::context::Context;
use super::node::{Body, Import, Node, Slots};
use super::stop::ImportResult;
use crate::diagnose::damaged;

/// Adds the nodes that stand for [`Composer::node`], and returns its outputs.
pub type Compose = fn(&mut Composer) -> Result<Vec<Slot>>;

pub struct Composer<'a> {
    pub node: &'a Node,
    slots: &'a mut Slots,
    nodes: Vec<Node>,
}

pub fn given(slots: &[Slot]) -> Vec<Option<Slot>> {
    slots.iter().copied().map(Some).collect()
}

impl Composer<'_> {
    pub fn expand(slots: &mut Slots, node: &Node, compose: Compose) -> Result<Vec<Node>> {
        let mut composer = Composer { node, slots, nodes: Vec::new() };
        let results = compose(&mut composer)?;
        if results.len() < node.outputs.len() {
            return Err(damaged(format!(
                "it has {} outputs, where the op gives {}",
                node.outputs.len(),
                results.len()
            )));
        }
        let copies = results.into_iter().zip(&node.outputs).filter_map(|(from, &to)| Some((from, to?)));
        composer.nodes.extend(copies.map(|(from, to)| Node::plain(&node.name, Import::Identity, Some(from), to)));
        Ok(composer.nodes)
    }

    pub fn optional(&self, index: usize) -> Option<Slot> {
        self.node.inputs.get(index).copied().flatten()
    }

    pub fn input(&self, index: usize) -> Result<Slot> {
        self.optional(index).ok_or_else(|| Error::invalid(format!("input {index} is missing")))
    }

    pub fn is_irregular(&self, slot: Slot) -> bool {
        self.slots.info[slot].irregular
    }

    pub fn holds_strings(&self, slot: Slot) -> bool {
        self.slots.info[slot].holds_strings
    }

    /// The content of a weight, or of a `Constant` node.
    pub fn stored(&self, slot: Slot) -> Option<&Array> {
        self.slots.stored(slot)
    }

    pub fn number(&mut self, value: i64) -> Slot {
        self.slots.add("", Some(Array::scalar(DType::I64, value)))
    }

    fn fresh(&mut self, count: usize) -> Vec<Slot> {
        (0..count).map(|_| self.slots.add("", None)).collect()
    }

    pub fn add(&mut self, import: Import, inputs: &[Option<Slot>], outputs: usize) -> Vec<Slot> {
        let outputs = self.fresh(outputs);
        self.nodes.push(self.node.doing(import, inputs.to_vec(), given(&outputs)));
        outputs
    }

    pub fn one(&mut self, import: fn(&mut Context) -> ImportResult<Value>, inputs: &[Slot]) -> Slot {
        self.add(Import::One(import), &given(inputs), 1)[0]
    }

    /// Adds the nodes of one of the node's graphs, reading `inputs`, and returns its results.
    pub fn splice(&mut self, body: &Body, inputs: &[Slot]) -> Result<Vec<Slot>> {
        if body.inputs.len() != inputs.len() {
            return Err(damaged(format!(
                "its graph takes {} inputs, and is given {}",
                body.inputs.len(),
                inputs.len()
            )));
        }
        let copies = inputs.iter().zip(&body.inputs);
        self.nodes.extend(copies.map(|(&from, &to)| Node::plain(&self.node.name, Import::Identity, Some(from), to)));
        self.nodes.extend(body.nodes.iter().cloned());
        Ok(body.results.clone())
    }

    /// A loop of `trip_count` iterations. `body` gets the iteration and the carried values, and returns those to carry
    /// and then one to stack for each of `stacked`. This returns the last carried values, and the stacks.
    pub fn repeat(
        &mut self,
        trip_count: Slot,
        first: &[Slot],
        stacked: &[Option<Port>],
        body: impl FnOnce(&mut Self, Slot, &[Slot]) -> Result<Vec<Slot>>,
    ) -> Result<Vec<Slot>> {
        let (inputs, outer) = (self.fresh(2 + first.len()), std::mem::take(&mut self.nodes));
        let results = [vec![inputs[1]], body(self, inputs[0], &inputs[2..])?].concat();
        let declared = [&vec![None; 1 + first.len()], stacked].concat();
        let body = Body { inputs, nodes: std::mem::replace(&mut self.nodes, outer), results, declared };
        let outputs = self.fresh(first.len() + stacked.len());
        let node =
            self.node.doing(Import::Loop, [vec![Some(trip_count), None], given(first)].concat(), given(&outputs));
        self.nodes.push(Node { bodies: vec![("body".into(), Arc::new(body))], ..node });
        Ok(outputs)
    }
}
