//! Writes a trained model as its own file: with the new weights, and the nodes as the `passes` leave them for a run.

use std::collections::HashMap;

use tensorweft_graph::{Array, Bytes, Result};

use super::passes::copy_name;
use super::{Parsed, Trainable};
use crate::onnx::host_ops::assertion;
use crate::onnx::notes::{self, MODEL_TRAINING};
use crate::onnx::ops::FROM_END;
use crate::onnx::resolve::field::{
    ATTRIBUTE_GRAPH, ATTRIBUTE_NAME, GRAPH_NODES, GRAPH_WEIGHTS, MODEL_GRAPH, NODE_ATTRIBUTES, NODE_INPUTS,
    NODE_OP_TYPE, NODE_OUTPUTS,
};
use crate::onnx::wire::{Message, without};
use crate::onnx::{external, tensor};
use crate::protobuf::Writer;

impl Parsed<'_> {
    /// `values` has one for each parameter. External data goes inside the file, however large that makes it.
    pub fn write_with(&self, trainable: &Trainable, values: &[Array]) -> Result<Vec<u8>> {
        let trained: HashMap<_, _> = trainable.parameter_slots.iter().copied().zip(values).collect();
        let old = Message::parse(self.file)?;
        let graph_bytes = old.bytes(MODEL_GRAPH)?.expect("the model was loaded");
        let old_graph = Message::parse(graph_bytes)?;

        let name_of = |slot: &usize| &trainable.slots.info[*slot].name[..];
        let copies: Vec<&str> = trainable.copies.iter().map(name_of).collect();
        let mut read_counts = HashMap::new();
        let mut graph = without(graph_bytes, &[GRAPH_NODES, GRAPH_WEIGHTS])?;
        for node in old_graph.blobs(GRAPH_NODES) {
            graph = graph.each(GRAPH_NODES, for_a_run(node?, &copies, &mut read_counts)?);
        }
        for (stored, (slot, name, array)) in old_graph.blobs(GRAPH_WEIGHTS).zip(self.initialisers()) {
            let stored = stored?;
            let is_external = Message::parse(stored)?.int(external::DATA_LOCATION)? == Some(1);
            graph = match trained.get(&slot).copied().or(is_external.then_some(array)) {
                Some(array) => graph.bytes(GRAPH_WEIGHTS, tensor::encode(name, array)),
                None => graph.bytes(GRAPH_WEIGHTS, &stored[..]),
            };
        }
        for slot in &trainable.copies {
            let array = trained.get(slot).copied().or(trainable.slots.stored(*slot));
            graph = graph.each(GRAPH_WEIGHTS, array.map(|array| tensor::encode(name_of(slot), array)));
        }
        // Notes that are not in use do not know of the copies.
        let has_unused_notes = self.source.notes.all.is_empty() && notes::graph_in(&old)?.is_some();
        let left_out: &[_] = if has_unused_notes { &[MODEL_GRAPH, MODEL_TRAINING] } else { &[MODEL_GRAPH] };
        Ok(without(self.file, left_out)?.bytes(MODEL_GRAPH, graph).0)
    }
}

/// `None` if the node is left out.
fn for_a_run(bytes: &Bytes, copies: &[&str], read_counts: &mut HashMap<String, usize>) -> Result<Option<Writer>> {
    let node = Message::parse(bytes)?;
    let op_type = node.text(NODE_OP_TYPE)?;
    let mut inputs = node.texts(NODE_INPUTS)?;
    let mut outputs = node.texts(NODE_OUTPUTS)?;
    match (&op_type[..], &outputs[..]) {
        (assertion::OP, _) => return Ok(None),
        ("Identity", [output]) if copies.contains(&&output[..]) => return Ok(None),
        _ => {}
    }
    for input in &mut inputs {
        let count = read_counts.entry(input.clone()).or_default();
        *count += 1;
        let copy = copy_name(input, *count);
        if copies.contains(&&copy[..]) {
            *input = copy;
        }
    }
    let is_batch_norm = op_type == "BatchNormalization";
    if is_batch_norm {
        outputs.truncate(1);
    } else if op_type == "Dropout" {
        inputs.truncate(2);
    }
    let left_out = if is_batch_norm { "training_mode" } else { FROM_END };
    let new =
        with_standard_attributes(without(bytes, &[NODE_INPUTS, NODE_OUTPUTS, NODE_ATTRIBUTES])?, &node, left_out)?;
    Ok(Some(new.each(NODE_INPUTS, &inputs).each(NODE_OUTPUTS, &outputs)))
}

/// Gives `new` the attributes of `node`, but for the one `left_out`.
fn with_standard_attributes(mut new: Writer, node: &Message, left_out: &str) -> Result<Writer> {
    for bytes in node.blobs(NODE_ATTRIBUTES) {
        let bytes = bytes?;
        let attribute = Message::parse(bytes)?;
        if let Some(body) = attribute.bytes(ATTRIBUTE_GRAPH)? {
            let rest = without(bytes, &[ATTRIBUTE_GRAPH])?;
            new = new.bytes(NODE_ATTRIBUTES, rest.bytes(ATTRIBUTE_GRAPH, standard_body(body)?));
        } else if attribute.text(ATTRIBUTE_NAME)? != left_out {
            new = new.bytes(NODE_ATTRIBUTES, &bytes[..]);
        }
    }
    Ok(new)
}

/// The body of a loop or a branch, without the op and the attribute that only translations have.
fn standard_body(body: &Bytes) -> Result<Writer> {
    let mut new = without(body, &[GRAPH_NODES])?;
    for bytes in Message::parse(body)?.blobs(GRAPH_NODES) {
        let bytes = bytes?;
        let node = Message::parse(bytes)?;
        if node.text(NODE_OP_TYPE)? != assertion::OP {
            let rest = without(bytes, &[NODE_ATTRIBUTES])?;
            new = new.bytes(GRAPH_NODES, with_standard_attributes(rest, &node, FROM_END)?);
        }
    }
    Ok(new)
}
