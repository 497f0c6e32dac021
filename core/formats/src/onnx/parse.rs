//! From a file's bytes to a checked model.

use std::sync::Arc;

use tensorweft_graph::{Built, Bytes, Error, HostProgram, InputSpec, Port, Result, ensure_countable};

use super::external::ExternalFiles;
use super::node::{Body, Slots};
use super::resolve::Resolver;
use super::wire::Message;
use super::{OnnxModel, prepare, steps};
use crate::diagnose::damaged;

const NEWEST_OPSET: i64 = 27;

pub const MODEL_GRAPH: u64 = 7;
pub const MODEL_OPSETS: u64 = 8;
const MODEL_FUNCTIONS: u64 = 25;
const OPSET_DOMAIN: u64 = 1;
pub const OPSET_VERSION: u64 = 2;

pub fn model(name: &str, bytes: &Bytes, external: ExternalFiles) -> Result<OnnxModel> {
    let file = Message::parse(bytes)?;
    let graph = file.message(MODEL_GRAPH)?.ok_or_else(|| damaged("it holds no graph"))?;
    let opsets = Some(file.messages(MODEL_OPSETS)?).filter(|opsets| !opsets.is_empty());
    // A model that names only other domains has no node of its own that the number matters to.
    let opset = standard_opset(&opsets.ok_or_else(|| damaged("it names no opset"))?)?.unwrap_or(NEWEST_OPSET);
    let mut resolver = Resolver::new(file.messages(MODEL_FUNCTIONS)?, external, bytes.len())?;
    let (body, inputs) = resolver.main(&graph, opset)?;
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
        trainable_forms: Default::default(),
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

pub fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

pub fn standard_opset(imports: &[Message]) -> Result<Option<i64>> {
    let mut version = None;
    for opset in imports {
        if is_standard(&opset.text(OPSET_DOMAIN)?) {
            version = version.max(opset.int(OPSET_VERSION)?);
        }
    }
    match version {
        Some(version) if !(1..=NEWEST_OPSET).contains(&version) => {
            Err(Error::unsupported(format!("opset {version} is not supported"))
                .with_help(format!("export the model for an opset from 7 to {NEWEST_OPSET}")))
        }
        _ => Ok(version),
    }
}
