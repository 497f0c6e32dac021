//! SavedModels, of TensorFlow 1 and 2.

mod checkpoint;
mod restore;
mod table;
mod trainable;

use std::cell::LazyCell;

use tensorweft_graph::{Bytes, Result};

use self::checkpoint::Checkpoint;
use self::trainable::Trainable;
use super::Translation;
use super::call::unsupported;
use super::graph::Variable;
use super::graph::model::{Graph, OutputRef};
use super::graph::ports::{Input, Ports};
use super::graph::proto::{self, KEY, VALUE};
use crate::diagnose::damaged;
use crate::load_options::LoadOptions;
use crate::onnx::wire::Message;
use crate::tensorflow::files::{Open, choose_signature};

const MODEL_GRAPHS: u64 = 2;
const META_INFO: u64 = 1;
const META_GRAPH: u64 = 2;
const META_SAVER: u64 = 3;
const META_SIGNATURES: u64 = 5;
const INFO_TAGS: u64 = 4;
const SAVER_RESTORE: u64 = 3;
const SIGNATURE_INPUTS: u64 = 1;
const SIGNATURE_OUTPUTS: u64 = 2;
const PORT_TENSOR: u64 = 1;
const PORT_DTYPE: u64 = 2;
const PORT_SHAPE: u64 = 3;

pub fn translate(bytes: &Bytes, open: Open, options: &LoadOptions) -> Result<Translation> {
    let meta = serving_graph(Message::parse(bytes)?.messages(MODEL_GRAPHS)?)?;
    let (graph, library) = proto::graph(&meta.message(META_GRAPH)?.ok_or_else(|| damaged("it holds no graph"))?)?;
    let mut signatures = entries(&meta, META_SIGNATURES)?;
    signatures.retain(|(name, _)| !name.starts_with("__saved_model_"));
    let names: Vec<&str> = signatures.iter().map(|(name, _)| &name[..]).collect();
    let ports = ports(&graph, &signatures[choose_signature(&names, options)?].1)?;

    let saver = meta.message(META_SAVER)?.map(|saver| saver.text(SAVER_RESTORE)).transpose()?;
    let keys = saver.map(|restore| restore::keys(&graph, &library, &restore)).transpose()?.unwrap_or_default();
    let checkpoint = LazyCell::new(|| Checkpoint::open(open));
    let trainable = Trainable::of(&meta)?;
    let variable = |node: &str| {
        let Some(key) = keys.get(node) else { return Ok(None) };
        let value = checkpoint.as_ref().map_err(Clone::clone)?.read(key)?;
        Ok(Some(Variable { value, is_trainable: trainable.as_ref().map(|all| all.includes(node, &key.name)) }))
    };
    ports.translate(&graph, &library, &variable)
}

/// The one that is tagged `serve` and the least else, or the only one.
fn serving_graph(mut graphs: Vec<Message>) -> Result<Message> {
    let tags = |graph: &Message| graph.message(META_INFO)?.map_or(Ok(Vec::new()), |info| info.texts(INFO_TAGS));
    let tags = graphs.iter().map(tags).collect::<Result<Vec<_>>>()?;
    let serving = (0..graphs.len()).filter(|&at| tags.len() == 1 || tags[at].iter().any(|tag| tag == "serve"));
    let chosen = serving.min_by_key(|&at| tags[at].len()).ok_or_else(|| {
        damaged(format!("none of its graphs is tagged \"serve\"; they have {tags:?}"))
            .with_help("export it for serving")
    })?;
    Ok(graphs.swap_remove(chosen))
}

/// Those of a map of messages, by name: the file has them in no order.
fn entries(message: &Message, field: u64) -> Result<Vec<(String, Message)>> {
    let mut entries = Vec::new();
    for entry in message.messages(field)? {
        entries.extend(Some(entry.text(KEY)?).zip(entry.message(VALUE)?));
    }
    // So that output_2 comes before output_10.
    entries.sort_by_cached_key(|(name, _)| {
        (name.trim_end_matches(|letter: char| letter.is_ascii_digit()).to_owned(), name.len(), name.clone())
    });
    Ok(entries)
}

fn ports(graph: &Graph, signature: &Message) -> Result<Ports> {
    let source = |name: &str, port: &Message| -> Result<OutputRef> {
        match &port.text(PORT_TENSOR)?[..] {
            "" => unsupported(format!("{name:?} is a sparse or ragged tensor, which is not supported"))
                .map_err(|error| error.with_help("save a signature of dense tensors")),
            tensor => graph.source(tensor),
        }
    };
    let mut ports = Ports::default();
    for (name, port) in entries(signature, SIGNATURE_INPUTS)? {
        let sizes = port.message(PORT_SHAPE)?.map(|shape| proto::shape(&shape)).transpose()?.flatten();
        let (source, dtype) = (source(&name, &port)?, proto::dtype(port.int(PORT_DTYPE)?.unwrap_or(0)));
        ports.inputs.push(Input { name, source, dtype, sizes });
    }
    for (name, port) in entries(signature, SIGNATURE_OUTPUTS)? {
        ports.outputs.push((name.clone(), source(&name, &port)?));
    }
    Ok(ports)
}
