//! From a file's bytes to a checked model.

use std::sync::Arc;

use tensorweft_graph::{Built, Bytes, Error, HostProgram, InputSpec, Port, Result, ensure_countable};

use super::external::ExternalFiles;
use super::host_ops::assertion;
use super::link::order;
use super::node::{Body, Slots};
use super::opset::{NEWEST_OPSET, is_standard, standard_opset};
use super::resolve::Resolver;
use super::resolve::field::{
    GRAPH_NODES, MODEL_FUNCTIONS, MODEL_GRAPH, MODEL_OPSETS, MODEL_VERSION, NODE_DOMAIN, NODE_OP_TYPE,
};
use super::training::Source;
use super::wire::Message;
use super::{OnnxModel, notes, ops, prepare, states, steps, strings};
use crate::diagnose::{RECOGNISED_BY, damaged, explain};

impl OnnxModel {
    /// Reads a model that has no external data. `name` is for messages.
    pub fn from_bytes(name: &str, bytes: Bytes) -> Result<Self> {
        Self::decode(name, &bytes, ExternalFiles::none())
    }

    /// Reads a model whose external data `open` gives, by its path from the model's folder.
    pub fn from_parts(name: &str, bytes: &Bytes, open: &dyn Fn(&std::path::Path) -> Result<Bytes>) -> Result<Self> {
        Self::decode(name, bytes, ExternalFiles::new(open))
    }

    /// Whether a file has only the ops of ordinary models, by its main graph's nodes alone.
    pub fn has_only_common_ops(bytes: &Bytes) -> Result<bool> {
        let graph = Message::parse(bytes)?.message(MODEL_GRAPH)?.ok_or_else(|| damaged("it holds no graph"))?;
        for node in graph.messages(GRAPH_NODES)? {
            let domain = node.text(NODE_DOMAIN)?;
            if domain != assertion::DOMAIN && !(is_standard(&domain) && ops::is_common(&node.text(NODE_OP_TYPE)?)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The model with some initialisers as further inputs.
    pub(super) fn taking(&self, names: &[String]) -> Result<Self> {
        let (slots, ports): (Vec<_>, Vec<_>) =
            self.defaulted.iter().filter(|(_, port)| names.contains(&port.name)).cloned().unzip();
        let mut unprepared = self.slots.unprepared(self.source.slot_count);
        slots.iter().for_each(|&slot| unprepared.info[slot].constant = None);
        let mut source = self.source.bare();
        source.body.inputs.extend(slots);
        let body = Body { nodes: order(source.body.nodes.clone())?, ..source.body.clone() };
        let (body, slots) = (Arc::new(prepare::prepare(body, &mut unprepared)?), Arc::new(unprepared));
        let program = steps::host_program(body.clone(), slots.clone())?;
        Ok(Self { inputs: [&self.inputs[..], &ports].concat(), program, body, slots, ..self.with_source(source) })
    }

    fn decode(name: &str, bytes: &Bytes, external: ExternalFiles) -> Result<Self> {
        let model = model(name, bytes, external);
        // Reading the headers between the weights makes the system map their neighbouring pages too.
        bytes.release();
        model.map_err(|cause| explain("an ONNX model", &bytes.peek(0, RECOGNISED_BY), cause).at(name))
    }
}

fn model(name: &str, bytes: &Bytes, external: ExternalFiles) -> Result<OnnxModel> {
    let file = Message::parse(bytes)?;
    let graph = file.message(MODEL_GRAPH)?.ok_or_else(|| damaged("it holds no graph"))?;
    let opsets = Some(file.messages(MODEL_OPSETS)?).filter(|opsets| !opsets.is_empty());
    // A model that names only other domains has no node of its own that the number matters to.
    let opset = standard_opset(&opsets.ok_or_else(|| damaged("it names no opset"))?)?.unwrap_or(NEWEST_OPSET);
    let mut resolver = Resolver::new(file.messages(MODEL_FUNCTIONS)?, external, bytes.len())?;
    let (body, inputs, notes) = resolver.main(&graph, notes::graph_in(&file)?, opset)?;
    let source = Source { body: body.clone(), slot_count: resolver.slots.info.len(), notes };
    let body = Body { nodes: order(body.nodes)?, ..body };
    let Resolver { mut slots, mut missing, op_counts, vocabulary, defaulted, .. } = resolver;
    if slots.info.iter().any(|slot| slot.holds_strings) || !vocabulary.strings.is_empty() {
        strings::trace(&body.nodes, &mut slots, &mut missing)?;
    }
    missing.into_result()?;
    if body.results.is_empty() {
        return Err(damaged("its graph has no outputs"));
    }
    let typed = |(port, &slot): (Option<Port>, &usize)| port.ok_or_else(|| untyped("input", &slots.info[slot].name));
    let mut inputs = inputs.into_iter().zip(&body.inputs).map(typed).collect::<Result<Vec<_>>>()?;
    for Port { name, shape, .. } in &inputs {
        ensure_countable(shape.as_deref().unwrap_or_default())
            .map_err(|error| error.at(format_args!("input {name:?}")))?;
    }
    let names: Vec<String> = body.results.iter().map(|&slot| slots.info[slot].name.clone()).collect();

    let gives_strings: Vec<bool> = body.results.iter().map(|&slot| slots.info[slot].holds_strings).collect();

    let (body, slots): (Arc<Body>, Arc<Slots>) = (prepare::prepare(body, &mut slots)?.into(), slots.into());
    let program = steps::host_program(body.clone(), slots.clone())?;
    let mut outputs = typed_outputs(&program, &inputs, names, &body.declared)?;
    let vocabulary: Arc<[String]> = vocabulary.strings.into();
    inputs.iter_mut().filter_map(|port| port.vocabulary.as_mut()).for_each(|own| *own = vocabulary.clone());
    for (port, gives_strings) in outputs.iter_mut().zip(gives_strings) {
        port.vocabulary = gives_strings.then(|| vocabulary.clone());
    }
    // Before version 4 of the format, every initialiser had to be listed among the inputs.
    let defaulted = if file.int(MODEL_VERSION)? >= Some(4) { defaulted } else { Vec::new() };
    Ok(OnnxModel {
        name: name.to_owned(),
        opset,
        translated_from: None,
        states: states::read(&file, &inputs, &outputs)?,
        inputs,
        outputs,
        op_counts,
        program,
        body,
        slots,
        file: bytes.clone(),
        source,
        defaulted,
        trainable: Default::default(),
    })
}

fn untyped(kind: &str, name: &str) -> Error {
    damaged(format!("{kind} {name:?} has no type")).with_help("declare its dtype in the model")
}

/// Tools that expose a model's inner values often declare them by name alone; a build then tells their dtypes.
fn typed_outputs(
    program: &HostProgram,
    inputs: &[Port],
    names: Vec<String>,
    declared: &[Option<Port>],
) -> Result<Vec<Port>> {
    let Some(first) = declared.iter().position(Option::is_none) else {
        return Ok(declared.iter().flatten().cloned().collect());
    };
    let built = inputs.iter().map(Port::spec).collect::<Option<Vec<InputSpec>>>().map(|specs| program.build(&specs));
    let Some(Built::Graph(graph)) = built.transpose()? else { return Err(untyped("output", &names[first])) };
    let ports = names.into_iter().zip(declared).zip(&graph.outputs);
    Ok(ports
        .map(|((name, port), &value)| port.clone().unwrap_or_else(|| Port::tensor(name, graph.dtype(value), None)))
        .collect())
}
