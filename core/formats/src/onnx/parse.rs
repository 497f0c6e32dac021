//! From a file's bytes to a checked model.

use std::sync::Arc;

use tensorweft_graph::{Built, Bytes, Error, HostProgram, InputSpec, Port, Result, ensure_countable};

use super::external::ExternalFiles;
use super::link::order;
use super::node::{Body, Slots};
use super::opset::{NEWEST_OPSET, standard_opset};
use super::resolve::Resolver;
use super::resolve::field::{MODEL_FUNCTIONS, MODEL_GRAPH, MODEL_OPSETS};
use super::training::Source;
use super::wire::Message;
use super::{OnnxModel, notes, prepare, steps};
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
    let Resolver { mut slots, missing, op_counts, .. } = resolver;
    missing.into_result()?;
    if body.results.is_empty() {
        return Err(damaged("its graph has no outputs"));
    }
    let typed = |(port, &slot): (Option<Port>, &usize)| port.ok_or_else(|| untyped("input", &slots.info[slot].name));
    let inputs = inputs.into_iter().zip(&body.inputs).map(typed).collect::<Result<Vec<_>>>()?;
    for Port { name, shape, .. } in &inputs {
        ensure_countable(shape.as_deref().unwrap_or_default())
            .map_err(|error| error.at(format_args!("input {name:?}")))?;
    }
    let names: Vec<String> = body.results.iter().map(|&slot| slots.info[slot].name.clone()).collect();

    let (body, slots): (Arc<Body>, Arc<Slots>) = (prepare::prepare(body, &mut slots)?.into(), slots.into());
    let program = steps::host_program(body.clone(), slots.clone())?;
    let outputs = typed_outputs(&program, &inputs, names, &body.declared)?;
    Ok(OnnxModel {
        name: name.to_owned(),
        opset,
        translated_from: None,
        inputs,
        outputs,
        op_counts,
        program,
        body,
        slots,
        file: bytes.clone(),
        source,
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
