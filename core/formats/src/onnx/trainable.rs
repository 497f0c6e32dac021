//! Undoes what exporters do to a model that would spoil its training.

use std::collections::{HashMap, HashSet};

use tensorweft_graph::{Array, Bytes, Result};

use super::resolve::field::{
    ATTRIBUTE_NAME, GRAPH_NODES, GRAPH_OUTPUTS, GRAPH_WEIGHTS, MODEL_GRAPH, NODE_ATTRIBUTES, NODE_INPUTS, NODE_OP_TYPE,
    NODE_OUTPUTS,
};
use super::wire::{Message, replaced, without};
use super::{OnnxModel, export, ports, tensor};
use crate::protobuf::Writer;

impl OnnxModel {
    pub(super) fn trainable_form(&self, training: bool) -> Result<&Self> {
        let form =
            self.trainable_forms[usize::from(training)].get_or_init(|| Ok(self.trainable(training)?.map(Box::new)));
        Ok(form.as_ref().map_err(Clone::clone)?.as_deref().unwrap_or(self))
    }

    /// The model with a weight of its own for each that was merged with an equal one, with batch norms that use their
    /// stored statistics, with no assertions, and outside `training` with no dropout. `None` if it is so already.
    pub fn trainable(&self, training: bool) -> Result<Option<Self>> {
        let graph = Message::parse(&self.file)?.message(MODEL_GRAPH)?.expect("the model was loaded");
        let outputs = graph.messages(GRAPH_OUTPUTS)?.into_iter().map(|port| port.text(ports::NAME));
        let floats = self.initialisers().filter(|(.., array)| array.dtype().is_float());
        let mut mender = Mender {
            training,
            weights: floats.map(|(_, name, array)| (name, (array, 0))).collect(),
            outputs: outputs.collect::<Result<_>>()?,
            added: Vec::new(),
            changed: false,
        };
        let nodes = graph.blobs(GRAPH_NODES).map(|node| mender.node(node?)).collect::<Result<Vec<_>>>()?;
        if !mender.changed {
            return Ok(None);
        }
        let file = replaced(&Bytes::new(self.with_weights(&[])?), MODEL_GRAPH, |graph| {
            let rest = without(graph, &[GRAPH_NODES])?;
            Ok(Some(rest.each(GRAPH_NODES, nodes.iter().flatten()).each(GRAPH_WEIGHTS, &mender.added)))
        })?;
        Self::from_bytes(&self.name, Bytes::new(export::within_limit(file)?)).map(Some)
    }
}

struct Mender<'a> {
    training: bool,
    /// Each with the number of its readers so far.
    weights: HashMap<&'a str, (&'a Array, usize)>,
    outputs: HashSet<String>,
    added: Vec<Writer>,
    changed: bool,
}

impl Mender<'_> {
    fn node(&mut self, bytes: &Bytes) -> Result<Option<Writer>> {
        let node = Message::parse(bytes)?;
        let (op, mut inputs, mut outputs) =
            (node.text(NODE_OP_TYPE)?, node.texts(NODE_INPUTS)?, node.texts(NODE_OUTPUTS)?);
        if let ("Identity", [input], [output]) = (&op[..], &inputs[..], &outputs[..])
            && let Some((array, _)) = self.weights.get(&input[..]).filter(|_| !self.outputs.contains(output))
        {
            self.added.push(tensor::encode(output, array));
            self.changed = true;
            return Ok(None);
        }
        // A step of training is one graph, which the host does not interrupt.
        if op == super::host_ops::assertion::OP {
            self.changed = true;
            return Ok(None);
        }
        inputs.iter_mut().for_each(|input| self.separate(input));
        let mut attributes = Vec::new();
        for attribute in node.blobs(NODE_ATTRIBUTES) {
            let attribute = attribute?;
            if op != "BatchNormalization" || Message::parse(attribute)?.text(ATTRIBUTE_NAME)? != "training_mode" {
                attributes.push(&attribute[..]);
            }
        }
        self.changed |= match &op[..] {
            "BatchNormalization" => outputs.drain(outputs.len().min(1)..).count() > 0,
            "Dropout" if !self.training => inputs.drain(inputs.len().min(2)..).count() > 0,
            _ => false,
        };
        let rest = without(bytes, &[NODE_INPUTS, NODE_OUTPUTS, NODE_ATTRIBUTES])?;
        Ok(Some(rest.each(NODE_INPUTS, &inputs).each(NODE_OUTPUTS, &outputs).each(NODE_ATTRIBUTES, attributes)))
    }

    /// New layers start from the same ones and zeros, which some exporters merge without a trace.
    fn separate(&mut self, input: &mut String) {
        let Some((array, readers)) = self.weights.get_mut(&input[..]) else { return };
        *readers += 1;
        if *readers > 1 && array.len() > 1 && array.scalars().all(|value| value.as_f64() == array.get(0).as_f64()) {
            *input = format!("{input}#{readers}");
            self.added.push(tensor::encode(input, array));
            self.changed = true;
        }
    }
}
