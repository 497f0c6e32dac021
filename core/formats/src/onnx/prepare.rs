//! Readies a graph to be cut anywhere. Afterwards an `Identity` is gone, a composed op is its parts, whatever depends
//! on constants alone is set aside, and the host is handed no constant directly.

use std::collections::HashMap;
use std::sync::Arc;

use tensorweft_graph::{ListOp, Result, Slot};

use super::atan2;
use super::node::{Body, Constant, Import, Node, Slots};
use crate::diagnose::damaged;

pub fn prepare(body: Body, slots: &mut Slots) -> Result<Body> {
    Preparer { slots, aliases: HashMap::new() }.body(body)
}

struct Preparer<'a> {
    slots: &'a mut Slots,
    aliases: HashMap<Slot, Slot>,
}

impl Preparer<'_> {
    fn body(&mut self, mut body: Body) -> Result<Body> {
        atan2::recognise(&mut body.nodes, self.slots);
        let mut nodes = Vec::new();
        for node in body.nodes {
            let label = node.label();
            self.add(node, &mut nodes).map_err(|error| error.at(label))?;
        }
        let results = body.results.iter().map(|&slot| self.computed(self.original(slot), &mut nodes)).collect();
        Ok(Body { nodes, results, ..body })
    }

    fn original(&self, slot: Slot) -> Slot {
        self.aliases.get(&slot).copied().unwrap_or(slot)
    }

    /// A slot that holds the value during a run, as that of a constant does not.
    fn computed(&mut self, slot: Slot, nodes: &mut Vec<Node>) -> Slot {
        if !self.slots.is_constant(slot) {
            return slot;
        }
        let name = self.slots.info[slot].name.clone();
        let copy = self.slots.add(&name, None);
        nodes.push(Node::plain(&name, Import::One(|cx| cx.input(0)), Some(slot), copy));
        copy
    }

    fn add(&mut self, mut node: Node, nodes: &mut Vec<Node>) -> Result<()> {
        node.inputs.iter_mut().flatten().for_each(|slot| *slot = self.original(*slot));
        match (node.import, &node.inputs[..], &node.outputs[..]) {
            (Import::Identity, &[Some(input)], &[output]) => {
                self.aliases.extend(output.map(|output| (output, input)));
                return Ok(());
            }
            (Import::Identity, ..) => return Err(damaged("it needs one input and one output")),
            (Import::Composed(expand), ..) => {
                let parts = expand(self.slots, &node)?;
                return parts.into_iter().try_for_each(|part| self.add(part, nodes));
            }
            _ => {}
        }
        if matches!(node.import, Import::Map(_) | Import::One(_) | Import::Many(_)) {
            if node.inputs.iter().flatten().all(|&slot| self.slots.is_constant(slot)) {
                for &slot in node.outputs.iter().flatten() {
                    self.slots.info[slot].constant = Some(Constant::Made(self.slots.constant_nodes.len()));
                }
                self.slots.constant_nodes.push(node);
                return Ok(());
            }
        } else if !matches!(node.import, Import::Random(_)) {
            node.inputs.iter_mut().flatten().for_each(|slot| *slot = self.computed(*slot, nodes));
        }

        let carried = |body: &Body| node.inputs.iter().zip(body.inputs.clone()).skip(2).collect::<Vec<_>>();
        for (&given, body_input) in node.bodies.iter().flat_map(|(_, body)| carried(body)) {
            self.slots.info[body_input].irregular |= given.is_some_and(|given| self.slots.info[given].irregular);
        }
        for (_, body) in &mut node.bodies {
            *body = Arc::new(self.body(Arc::unwrap_or_clone(std::mem::take(body)))?);
        }
        let irregular = match node.import {
            Import::List(op) => !matches!(
                op(&node.attributes)?,
                ListOp::At | ListOp::Length | ListOp::Concat { .. } | ListOp::IsPresent
            ),
            _ => node.bodies.iter().flat_map(|(_, body)| &body.results).any(|&slot| self.slots.info[slot].irregular),
        };
        node.outputs.iter().flatten().for_each(|&slot| self.slots.info[slot].irregular = irregular);
        nodes.push(node);
        Ok(())
    }
}
