//! From wire messages to a checked model.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;

use tensorweft_graph::{Built, Bytes, DType, Dim, Error, ErrorKind, Fact, MAX_RANK, Port, Result, TensorType};

use super::external::ExternalFiles;
use super::functions::{self, StoredNode};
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
    let opset = standard_opset(&file.messages(field::MODEL_OPSETS)?)?;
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
    for stored in functions::inline(&file, &graph.messages(field::GRAPH_NODES)?)? {
        let name = stored.name.clone();
        nodes.extend(missing.note("node", &name, node(stored, &mut external))?);
    }
    missing.into_result()?;

    let opset =
        opset.or(nodes.iter().filter_map(|node| node.opset).max()).ok_or_else(|| damaged("it names no opset"))?;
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

pub fn standard_opset(imports: &[Message]) -> Result<Option<i64>> {
    let mut version = None;
    for opset in imports {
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

fn node(stored: StoredNode, external: &mut ExternalFiles) -> Result<Node> {
    let StoredNode { name, domain, op_type, inputs, outputs, opset, attributes: messages, .. } = stored;
    let (import, prefix) = match &domain[..] {
        standard if is_standard(standard) => (ops::find(&op_type), String::new()),
        other => (ops::find_in(other, &op_type), format!("{}.", other.escape_debug())),
    };
    let import = import.ok_or_else(|| Error::unsupported(format!("op {prefix}{}", op_type.escape_debug())))?;
    let mut attributes = Vec::new();
    for (key, stored) in messages {
        let value = attribute(&key, &stored, external)?;
        if let ("to" | "dtype", Attribute::Int(code)) | ("output_dtype", Attribute::Int(code @ 1..)) =
            (&key[..], &value)
        {
            tensor::dtype(*code)?;
        }
        attributes.push((key, value));
    }
    Ok(Node { name, op_type, import, opset, inputs, outputs, attributes })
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
            .with_help("export the model with other ops and dtypes; docs/formats.md lists the ops"))
    }
}
