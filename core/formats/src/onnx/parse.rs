//! From wire messages to a checked model.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;

use tensorweft_graph::{Built, Bytes, DType, Dim, Error, ErrorKind, Fact, MAX_RANK, Port, Result, TensorType};

use super::external::ExternalFiles;
use super::node::{Attribute, Node};
use super::wire::Message;
use super::{OnnxModel, import, link, ops, tensor};
use crate::diagnose::damaged;

const NEWEST_OPSET: i64 = 27;

/// How many users of one unsupported feature a message names.
const NAMED_USERS: usize = 8;

/// The field numbers of each message.
mod field {
    pub const MODEL_GRAPH: u64 = 7;
    pub const MODEL_OPSETS: u64 = 8;
    pub const OPSET_DOMAIN: u64 = 1;
    pub const OPSET_VERSION: u64 = 2;
    pub const GRAPH_NODES: u64 = 1;
    pub const GRAPH_WEIGHTS: u64 = 5;
    pub const GRAPH_INPUTS: u64 = 11;
    pub const GRAPH_OUTPUTS: u64 = 12;
    pub const GRAPH_SPARSE_WEIGHTS: u64 = 15;
    pub const SPARSE_VALUES: u64 = 1;
    pub const NODE_INPUTS: u64 = 1;
    pub const NODE_OUTPUTS: u64 = 2;
    pub const NODE_NAME: u64 = 3;
    pub const NODE_OP_TYPE: u64 = 4;
    pub const NODE_ATTRIBUTES: u64 = 5;
    pub const NODE_DOMAIN: u64 = 7;
    pub const ATTRIBUTE_NAME: u64 = 1;
    pub const ATTRIBUTE_FLOAT: u64 = 2;
    pub const ATTRIBUTE_INT: u64 = 3;
    pub const ATTRIBUTE_TEXT: u64 = 4;
    pub const ATTRIBUTE_TENSOR: u64 = 5;
    pub const ATTRIBUTE_FLOATS: u64 = 7;
    pub const ATTRIBUTE_INTS: u64 = 8;
    pub const ATTRIBUTE_KIND: u64 = 20;
    pub const PORT_NAME: u64 = 1;
    pub const PORT_TYPE: u64 = 2;
    pub const TYPE_TENSOR: u64 = 1;
    pub const OTHER_TYPES: [(u64, &str); 5] =
        [(4, "sequence"), (5, "map"), (7, "opaque"), (8, "sparse"), (9, "optional")];
    pub const TENSOR_TYPE_DTYPE: u64 = 1;
    pub const TENSOR_TYPE_SHAPE: u64 = 2;
    pub const SHAPE_DIMS: u64 = 1;
    pub const DIM_SIZE: u64 = 1;
    pub const DIM_SYMBOL: u64 = 2;
}

pub fn model(name: &str, bytes: &Bytes, mut external: ExternalFiles) -> Result<OnnxModel> {
    let file = Message::parse(bytes)?;
    let graph = file.message(field::MODEL_GRAPH)?.ok_or_else(|| damaged("it holds no graph"))?;
    let opset = opset(&file)?;
    let mut missing = Missing::default();

    let (mut weights, mut weight_names) = (Vec::new(), HashSet::new());
    for weight in graph.messages(field::GRAPH_WEIGHTS)? {
        let name = weight.text(tensor::NAME)?;
        let array = missing.note("weight", &name, tensor::array(&weight, &mut external))?;
        weights.extend(array.map(|array| (name.clone(), array)));
        weight_names.insert(name);
    }
    for sparse in graph.messages(field::GRAPH_SPARSE_WEIGHTS)? {
        let name = sparse.message(field::SPARSE_VALUES)?.map(|values| values.text(tensor::NAME)).transpose()?;
        missing.note::<()>("weight", &name.unwrap_or_default(), Err(Error::unsupported("sparse storage")))?;
    }

    let mut inputs = Vec::new();
    for input in graph.messages(field::GRAPH_INPUTS)? {
        let name = input.text(field::PORT_NAME)?;
        if !weight_names.contains(&name) {
            let typed = port(&name, &input).and_then(|port| port.ok_or_else(|| damaged("it has no type")));
            inputs.extend(missing.note("input", &name, typed)?);
        }
    }
    let mut outputs = Vec::new();
    for output in graph.messages(field::GRAPH_OUTPUTS)? {
        let name = output.text(field::PORT_NAME)?;
        outputs.extend(missing.note("output", &name, port(&name, &output))?.map(|port| (name, port)));
    }

    let mut nodes = Vec::new();
    for message in graph.messages(field::GRAPH_NODES)? {
        let mut name = message.text(field::NODE_NAME)?;
        if name.is_empty() {
            name = message.texts(field::NODE_OUTPUTS)?.into_iter().next().unwrap_or_default();
        }
        nodes.extend(missing.note("node", &name, node(&name, &message, &mut external))?);
    }
    missing.into_result()?;

    let opset = opset.ok_or_else(|| damaged("it names no opset"))?;
    if outputs.is_empty() {
        return Err(damaged("its graph has no outputs"));
    }
    let given = inputs.iter().map(|port| &port.name[..]).chain(weights.iter().map(|(name, _)| &name[..]));
    let nodes = link::order(nodes, given, outputs.iter().map(|(name, _)| &name[..]))?;
    let mut model = OnnxModel { name: name.to_owned(), opset, inputs, outputs: Vec::new(), weights, nodes };
    model.outputs = typed_outputs(&model, outputs)?;
    Ok(model)
}

/// Tools that expose a model's inner values often declare them by name alone; a build then tells their dtypes.
fn typed_outputs(model: &OnnxModel, outputs: Vec<(String, Option<Port>)>) -> Result<Vec<Port>> {
    let Some((untyped, _)) = outputs.iter().find(|(_, port)| port.is_none()) else {
        return Ok(outputs.into_iter().filter_map(|(_, port)| port).collect());
    };
    let fact = |input: &Port| Some(Fact::Type(TensorType::new(input.dtype, input.shape.clone()?)));
    let names: Vec<&str> = outputs.iter().map(|(name, _)| &name[..]).collect();
    let built =
        model.inputs.iter().map(fact).collect::<Option<Vec<_>>>().map(|facts| import::graph_of(model, &facts, &names));
    let Some(Built::Graph(graph)) = built.transpose()? else {
        return Err(damaged(format!("output {untyped:?} has no type")).with_help("declare its dtype in the model"));
    };
    let inferred = |name, dtype: DType| Port { name, dtype, shape: None };
    let ports = outputs.into_iter().zip(&graph.outputs);
    Ok(ports.map(|((name, port), &value)| port.unwrap_or_else(|| inferred(name, graph.dtype(value)))).collect())
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn opset(file: &Message) -> Result<Option<i64>> {
    let mut version = None;
    for opset in file.messages(field::MODEL_OPSETS)? {
        if is_standard(&opset.text(field::OPSET_DOMAIN)?) {
            version = version.max(opset.int(field::OPSET_VERSION)?);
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

/// `None` if no type is declared.
fn port(name: &str, declaration: &Message) -> Result<Option<Port>> {
    let Some(ty) = declaration.message(field::PORT_TYPE)? else { return Ok(None) };
    if let Some((_, kind)) = field::OTHER_TYPES.iter().find(|(number, _)| ty.has(*number)) {
        return Err(Error::unsupported(format!("{kind} type")));
    }
    let Some(ty) = ty.message(field::TYPE_TENSOR)? else { return Ok(None) };
    let Some(code @ 1..) = ty.int(field::TENSOR_TYPE_DTYPE)? else { return Ok(None) };
    let dim = |(axis, dim): (usize, &Message)| {
        Ok(match (dim.int(field::DIM_SIZE)?, &dim.text(field::DIM_SYMBOL)?[..]) {
            (Some(size @ 0..), _) => size.into(),
            (_, "" | "?" | "-1") => Dim::symbol(&format!("{name}[{axis}]")),
            (_, symbol) => Dim::symbol(symbol),
        })
    };
    let dims =
        |shape: Message| shape.messages(field::SHAPE_DIMS)?.iter().enumerate().map(dim).collect::<Result<Vec<_>>>();
    let shape = ty.message(field::TENSOR_TYPE_SHAPE)?.map(dims).transpose()?;
    if shape.as_ref().is_some_and(|shape| shape.len() > MAX_RANK) {
        return Err(Error::unsupported(format!("more than {MAX_RANK} axes")));
    }
    Ok(Some(Port { name: name.to_owned(), dtype: tensor::dtype(code)?, shape }))
}

fn node(name: &str, message: &Message, external: &mut ExternalFiles) -> Result<Node> {
    let (domain, op_type) = (message.text(field::NODE_DOMAIN)?, message.text(field::NODE_OP_TYPE)?);
    if !is_standard(&domain) {
        return Err(Error::unsupported(format!("op {}.{}", domain.escape_debug(), op_type.escape_debug())));
    }
    let import = ops::find(&op_type).ok_or_else(|| Error::unsupported(format!("op {}", op_type.escape_debug())))?;
    let mut attributes = Vec::new();
    for stored in message.messages(field::NODE_ATTRIBUTES)? {
        let key = stored.text(field::ATTRIBUTE_NAME)?;
        let value = attribute(&key, &stored, external)?;
        if let ("to" | "dtype", Attribute::Int(code)) = (&key[..], &value) {
            tensor::dtype(*code)?;
        }
        attributes.push((key, value));
    }
    let (inputs, outputs) = (message.texts(field::NODE_INPUTS)?, message.texts(field::NODE_OUTPUTS)?);
    Ok(Node { name: name.to_owned(), op_type, import, inputs, outputs, attributes })
}

fn attribute(name: &str, stored: &Message, external: &mut ExternalFiles) -> Result<Attribute> {
    let floats = |number| -> Result<Vec<f32>> {
        match stored.joined(number)?.as_chunks() {
            (words, []) => Ok(words.iter().map(|&word| f32::from_le_bytes(word)).collect()),
            _ => Err(damaged(format!("attribute {name:?} is cut off"))),
        }
    };
    Ok(match stored.int(field::ATTRIBUTE_KIND)?.unwrap_or(0) {
        1 => Attribute::Float(floats(field::ATTRIBUTE_FLOAT)?.pop().unwrap_or(0.0)),
        2 => Attribute::Int(stored.int(field::ATTRIBUTE_INT)?.unwrap_or(0)),
        3 => Attribute::Text(stored.text(field::ATTRIBUTE_TEXT)?),
        4 => {
            let tensor = stored.message(field::ATTRIBUTE_TENSOR)?;
            let tensor = tensor.ok_or_else(|| damaged(format!("attribute {name:?} holds no tensor")))?;
            Attribute::Tensor(tensor::array(&tensor, external)?)
        }
        6 => Attribute::Floats(floats(field::ATTRIBUTE_FLOATS)?),
        7 => Attribute::Ints(stored.ints(field::ATTRIBUTE_INTS)?),
        ..=0 => return Err(damaged(format!("attribute {name:?} has no type"))),
        _ => return Err(Error::unsupported(format!("attribute {name:?}"))),
    })
}

/// Each unsupported feature of a model, with what uses it.
#[derive(Default)]
struct Missing(BTreeMap<String, Vec<String>>);

impl Missing {
    /// Keeps an `Unsupported` error for the list, and passes any other on.
    fn note<T>(&mut self, kind: &str, name: &str, result: Result<T>) -> Result<Option<T>> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.0.entry(error.message().to_owned()).or_default().push(format!("{kind} {name:?}"));
                Ok(None)
            }
            Err(error) => Err(error.at(format_args!("{kind} {name:?}"))),
        }
    }

    fn into_result(self) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let mut message = String::from("the model uses what this version does not support:");
        for (feature, users) in self.0 {
            let (named, others) = users.split_at(users.len().min(NAMED_USERS));
            let _ = write!(message, "\n  {feature}: {}", named.join(", "));
            if !others.is_empty() {
                let _ = write!(message, " and {} more", others.len());
            }
        }
        Err(Error::unsupported(message)
            .with_help("export the model with standard ops and without quantisation; docs/formats.md lists the ops"))
    }
}
