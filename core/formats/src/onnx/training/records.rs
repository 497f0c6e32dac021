//! What the exporter of `torch.export` records in a file's metadata: each node's module, and each tensor's origin.

use std::collections::{HashMap, HashSet};

use tensorweft_graph::{Bytes, Result};

use crate::onnx::resolve::field::{GRAPH_NODES, MODEL_GRAPH, NODE_OUTPUTS};
use crate::onnx::wire::Message;

const GRAPH_VALUE_INFO: u64 = 13;
const GRAPH_METADATA: u64 = 16;
const NODE_METADATA: u64 = 9;
const VALUE_NAME: u64 = 1;
const VALUE_METADATA: u64 = 4;
const KEY: u64 = 1;
const VALUE: u64 = 2;
/// Its value is like `['', 'encoder', 'encoder.fc', 'linear']`: the modules around a node, and then the op.
const NAME_SCOPES: &str = "pkg.torch.onnx.name_scopes";
/// Its value has lines like `p_fc_weight: PARAMETER target='fc.weight'`.
const SIGNATURE: &str = "pkg.torch.export.ExportedProgram.graph_signature";
/// Its value is like `['fc.weight', 'val_3']`: all that a folded tensor was computed from.
const FOLDED_FROM: &str = "pkg.onnxscript.optimizer.folded_from";

/// It is empty for the file of any other exporter.
#[derive(Default)]
pub struct Records {
    /// By a node's first output.
    modules: HashMap<String, String>,
    parameters: HashSet<String>,
    /// Buffers, and tensors that are plain attributes.
    buffers: HashSet<String>,
    /// The parameters that each folded tensor was computed from.
    folded: HashMap<String, Vec<String>>,
}

impl Records {
    pub fn of(file: &Bytes) -> Result<Self> {
        let graph = Message::parse(file)?.message(MODEL_GRAPH)?.expect("the model was loaded");
        let mut records = Self::default();
        for node in graph.messages(GRAPH_NODES)? {
            if let Some(scopes) = metadata(&node, NODE_METADATA, NAME_SCOPES)?
                && let Some(module) = scopes.rsplit('\'').nth(3)
                && let Some(output) = node.texts(NODE_OUTPUTS)?.into_iter().next()
            {
                records.modules.insert(output, module.to_owned());
            }
        }
        let Some(signature) = metadata(&graph, GRAPH_METADATA, SIGNATURE)? else { return Ok(records) };
        for line in signature.lines() {
            let Some(target) = line.split('\'').nth(1).map(String::from) else { continue };
            match line.split_whitespace().nth(1) {
                Some("PARAMETER") => _ = records.parameters.insert(target),
                Some("BUFFER" | "CONSTANT_TENSOR") => _ = records.buffers.insert(target),
                _ => {}
            }
        }
        // Without them, as where the signature has another form, every folded weight would pass for a constant.
        if records.parameters.is_empty() {
            return Ok(records);
        }
        for value in graph.messages(GRAPH_VALUE_INFO)? {
            if let Some(sources) = metadata(&value, VALUE_METADATA, FOLDED_FROM)? {
                let parameters = sources.split('\'').filter(|source| records.parameters.contains(*source));
                records.folded.insert(value.text(VALUE_NAME)?, parameters.map(String::from).collect());
            }
        }
        Ok(records)
    }

    /// That of the node whose first output has this name.
    pub fn module_making(&self, output: &str) -> Option<&str> {
        self.modules.get(output).map(String::as_str)
    }

    pub fn is_folded(&self, tensor: &str) -> bool {
        self.folded.contains_key(tensor)
    }

    /// The module that has all the parameters which a tensor was folded from.
    pub fn module_of_folded(&self, tensor: &str) -> Option<&str> {
        let mut modules = self.folded.get(tensor)?.iter().map(|parameter| module_of(parameter));
        let first = modules.next()?;
        modules.all(|module| module == first).then_some(first)
    }

    /// Whether a tensor is a parameter or is computed from one, if that is recorded.
    pub fn is_learned(&self, tensor: &str) -> Option<bool> {
        match self.folded.get(tensor) {
            _ if self.parameters.contains(tensor) => Some(true),
            Some(parameters) => Some(!parameters.is_empty()),
            None => self.buffers.contains(tensor).then_some(false),
        }
    }

    /// Whether it is recorded that no parameter is in `module`, at any depth.
    pub fn has_no_parameters(&self, module: &str) -> bool {
        let prefix = format!("{module}.");
        !module.is_empty()
            && !self.parameters.is_empty()
            && !self.parameters.iter().any(|name| name.starts_with(&prefix))
    }

    /// The modules with a parameter that is neither `stored` nor folded, as when it was merged with an equal tensor.
    pub fn modules_with_lost_parameters<'a>(&'a self, stored: impl Iterator<Item = &'a str>) -> HashSet<&'a str> {
        let found: HashSet<&str> = stored.chain(self.folded.values().flatten().map(String::as_str)).collect();
        self.parameters.iter().filter(|name| !found.contains(&name[..])).map(|name| module_of(name)).collect()
    }
}

pub fn module_of(parameter: &str) -> &str {
    parameter.rsplit_once('.').map_or("", |(module, _)| module)
}

fn metadata(message: &Message, field: u64, key: &str) -> Result<Option<String>> {
    for entry in message.messages(field)? {
        if entry.text(KEY)? == key {
            return entry.text(VALUE).map(Some);
        }
    }
    Ok(None)
}
