//! Passes over a model's nodes that undo what exporters do to it, and that turn on what only training does.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tensorweft_graph::{Array, RNG_KEY, Result, Slot};

use crate::diagnose::damaged;
use crate::onnx::attributes::Attributes;
use crate::onnx::host_ops::assertion;
use crate::onnx::node::{Constant, Node, Slots};
use crate::onnx::notes::{Note, NoteKind};

/// Gives each use of weights that an exporter merged a weight of its own, and returns those. Such a use is an `Identity`,
/// or a further read of a weight whose elements are all alike, as those of new layers are.
pub fn untie(nodes: &mut Vec<Node>, slots: &mut Slots, weights: &[Slot], results: &[Slot]) -> Vec<Slot> {
    let mut read_counts: HashMap<Slot, usize> = weights.iter().map(|&weight| (weight, 0)).collect();
    let mut copies = Vec::new();
    nodes.retain_mut(|node| {
        if let ("Identity", &[Some(input)], &[Some(output)]) = (&node.op_type[..], &node.inputs[..], &node.outputs[..])
            && !node.composed
            && read_counts.contains_key(&input)
            && !results.contains(&output)
        {
            slots.info[output].constant = slots.stored(input).cloned().map(Constant::Array);
            copies.push(output);
            return false;
        }
        for input in node.inputs.iter_mut().flatten() {
            let Some(count) = read_counts.get_mut(input) else { continue };
            *count += 1;
            if let Some(array) = slots.stored(*input).filter(|array| *count > 1 && is_uniform(array)).cloned() {
                *input = slots.add(&copy_name(&slots.info[*input].name, *count), Some(array));
                copies.push(*input);
            }
        }
        true
    });
    copies
}

/// That of the weight which [`untie`] makes for a read, counted from 1.
pub fn copy_name(weight: &str, read: usize) -> String {
    format!("{weight}#{read}")
}

/// Undoes [`copy_name`].
pub fn original_name(copy: &str) -> Option<&str> {
    copy.rsplit_once('#').map(|(weight, _)| weight)
}

/// The first node that reads each slot.
pub fn first_readers(nodes: &[Node]) -> HashMap<Slot, &Node> {
    nodes.iter().rev().flat_map(|node| node.inputs.iter().flatten().map(move |&slot| (slot, node))).collect()
}

pub fn is_uniform(array: &Array) -> bool {
    array.len() > 1 && array.scalars().all(|value| value.as_f64() == array.get(0).as_f64())
}

/// A step of training is one graph, which the host does not interrupt.
pub fn remove_assertions(nodes: &mut Vec<Node>) {
    nodes.retain(|node| node.op_type != assertion::OP);
    for (_, body) in nodes.iter_mut().flat_map(|node| &mut node.bodies) {
        remove_assertions(&mut Arc::make_mut(body).nodes);
    }
}

pub fn use_stored_statistics(nodes: &mut [Node]) {
    for node in nodes.iter_mut().filter(|node| node.op_type == "BatchNormalization") {
        node.outputs.truncate(1);
        node.attributes =
            Attributes(node.attributes.0.iter().filter(|(name, _)| name != "training_mode").cloned().collect());
    }
}

pub fn turn_dropout_off(nodes: &mut [Node]) {
    nodes.iter_mut().filter(|node| node.op_type == "Dropout").for_each(|node| node.inputs.truncate(2));
}

pub fn replace_values(nodes: &mut [Node], notes: &[&Note]) {
    let replacing = notes.iter().filter(|note| note.kind == NoteKind::Replace);
    let replacements: HashMap<Slot, Slot> = replacing.map(|note| (note.subject, note.value)).collect();
    for node in nodes {
        if let [Some(output)] = node.outputs[..]
            && let Some(&value) = replacements.get(&output)
        {
            node.inputs = vec![Some(value)];
        }
    }
}

/// `results`, and all that they are made from. The nodes are in dependency order.
pub fn needed(nodes: &[Node], results: &[Slot]) -> HashSet<Slot> {
    let mut needed: HashSet<Slot> = results.iter().copied().collect();
    for node in nodes.iter().rev() {
        if makes_any(node, &needed) {
            needed.extend(node.reads());
        }
    }
    needed
}

fn makes_any(node: &Node, slots: &HashSet<Slot>) -> bool {
    node.outputs.iter().flatten().any(|slot| slots.contains(slot))
}

/// Leaves the nodes that make `results` from `inputs`.
pub fn remove_dead(nodes: &mut Vec<Node>, slots: &Slots, inputs: &[Slot], results: &[Slot]) -> Result<()> {
    let mut lacking = needed(nodes, results);
    nodes.retain(|node| makes_any(node, &lacking));
    for slot in nodes.iter().flat_map(|node| node.outputs.iter().flatten()).chain(inputs).chain([&RNG_KEY]) {
        lacking.remove(slot);
    }
    match lacking.into_iter().filter(|&slot| !slots.is_constant(slot)).min() {
        Some(slot) => Err(damaged(format!("training does not compute {:?}", slots.info[slot].name))
            .with_help("export the model in inference mode")),
        None => Ok(()),
    }
}
