//! A model's own functions, each call of which is replaced by the function's nodes.

use std::collections::HashMap;

use tensorweft_graph::{Error, Result};

use super::wire::Message;
use crate::diagnose::damaged;

const MAX_DEPTH: usize = 64;
/// Functions that call each other several times can make a small file into any number of nodes.
const MAX_INLINED_NODES: usize = 1_000_000;

mod field {
    pub const MODEL_FUNCTIONS: u64 = 25;
    pub const FUNCTION_NAME: u64 = 1;
    pub const FUNCTION_INPUTS: u64 = 4;
    pub const FUNCTION_OUTPUTS: u64 = 5;
    pub const FUNCTION_NODES: u64 = 7;
    pub const FUNCTION_OPSETS: u64 = 9;
    pub const FUNCTION_DOMAIN: u64 = 10;
    pub const FUNCTION_DEFAULTS: u64 = 11;
    pub const FUNCTION_OVERLOAD: u64 = 13;
    pub const NODE_INPUTS: u64 = 1;
    pub const NODE_OUTPUTS: u64 = 2;
    pub const NODE_NAME: u64 = 3;
    pub const NODE_OP_TYPE: u64 = 4;
    pub const NODE_ATTRIBUTES: u64 = 5;
    pub const NODE_DOMAIN: u64 = 7;
    pub const NODE_OVERLOAD: u64 = 8;
    pub const ATTRIBUTE_NAME: u64 = 1;
    pub const ATTRIBUTE_REFERENCE: u64 = 21;
}

/// A node whose attributes are still messages.
#[derive(Clone, Default)]
pub struct StoredNode {
    /// The node's name, or failing that its first output's.
    pub name: String,
    pub domain: String,
    pub op_type: String,
    overload: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: Vec<(String, Message)>,
    /// That of the function which it comes from.
    pub opset: Option<i64>,
}

impl StoredNode {
    fn read(message: &Message) -> Result<Self> {
        let (name, outputs) = (message.text(field::NODE_NAME)?, message.texts(field::NODE_OUTPUTS)?);
        Ok(Self {
            name: if name.is_empty() { outputs.first().cloned().unwrap_or_default() } else { name },
            domain: message.text(field::NODE_DOMAIN)?,
            op_type: message.text(field::NODE_OP_TYPE)?,
            overload: message.text(field::NODE_OVERLOAD)?,
            inputs: message.texts(field::NODE_INPUTS)?,
            outputs,
            attributes: named(message.messages(field::NODE_ATTRIBUTES)?)?,
            opset: None,
        })
    }
}

fn named(attributes: Vec<Message>) -> Result<Vec<(String, Message)>> {
    attributes.into_iter().map(|attribute| Ok((attribute.text(field::ATTRIBUTE_NAME)?, attribute))).collect()
}

struct Function {
    inputs: Vec<String>,
    outputs: Vec<String>,
    nodes: Vec<StoredNode>,
    defaults: Vec<(String, Message)>,
    opset: Option<i64>,
}

/// By domain, name and overload.
type Functions = HashMap<[String; 3], Function>;

/// The `nodes` of the graph of `model`, with no calls left among them.
pub fn inline(model: &Message, nodes: &[Message]) -> Result<Vec<StoredNode>> {
    let mut functions = Functions::new();
    for function in model.messages(field::MODEL_FUNCTIONS)? {
        let [domain, name, overload] =
            [field::FUNCTION_DOMAIN, field::FUNCTION_NAME, field::FUNCTION_OVERLOAD].map(|key| function.text(key));
        let read = Function {
            inputs: function.texts(field::FUNCTION_INPUTS)?,
            outputs: function.texts(field::FUNCTION_OUTPUTS)?,
            nodes: function.messages(field::FUNCTION_NODES)?.iter().map(StoredNode::read).collect::<Result<_>>()?,
            defaults: named(function.messages(field::FUNCTION_DEFAULTS)?)?,
            opset: super::parse::standard_opset(&function.messages(field::FUNCTION_OPSETS)?)?,
        };
        functions.insert([domain?, name?, overload?], read);
    }
    let mut inliner = Inliner { functions: &functions, nodes: Vec::new(), inlined: 0 };
    for message in nodes {
        let node = StoredNode::read(message)?;
        let place = format!("node {:?}", node.name);
        inliner.add(node, 0).map_err(|error| error.at(place))?;
    }
    Ok(inliner.nodes)
}

struct Inliner<'a> {
    functions: &'a Functions,
    nodes: Vec<StoredNode>,
    inlined: usize,
}

impl Inliner<'_> {
    fn add(&mut self, call: StoredNode, depth: usize) -> Result<()> {
        let Some(function) = self.functions.get(&[call.domain.clone(), call.op_type.clone(), call.overload.clone()])
        else {
            self.nodes.push(call);
            return Ok(());
        };
        self.inlined += function.nodes.len() + function.outputs.len() + 1;
        if depth == MAX_DEPTH || self.inlined > MAX_INLINED_NODES {
            let limits = format!("{MAX_DEPTH} levels or {MAX_INLINED_NODES} nodes");
            return Err(Error::unsupported(format!("its function {:?} unfolds past {limits}", call.op_type))
                .with_help("a function may not call itself; export the model without functions"));
        }
        if call.inputs.len() > function.inputs.len() || call.outputs.len() > function.outputs.len() {
            return Err(damaged(format!("it has more inputs or outputs than the function {:?}", call.op_type)));
        }
        // The count is different for each call.
        let scope = format!("{}#{}", call.op_type, self.inlined);
        let rename = |name: &String| match function.inputs.iter().position(|input| input == name) {
            Some(position) => call.inputs.get(position).cloned().unwrap_or_default(),
            None if name.is_empty() => String::new(),
            None => format!("{scope}/{name}"),
        };
        for node in &function.nodes {
            let mut attributes = Vec::new();
            for (name, attribute) in &node.attributes {
                // One that refers to an attribute which the call does not give is left out.
                let reference = attribute.text(field::ATTRIBUTE_REFERENCE)?;
                let given = call.attributes.iter().chain(&function.defaults).find(|(own, _)| *own == reference);
                let value = if reference.is_empty() { Some(attribute) } else { given.map(|(_, value)| value) };
                attributes.extend(value.map(|value| (name.clone(), value.clone())));
            }
            let [inputs, outputs] = [&node.inputs, &node.outputs].map(|names| names.iter().map(rename).collect());
            let (name, opset) = (format!("{}/{}", call.name, node.name), function.opset.or(call.opset));
            self.add(StoredNode { name, inputs, outputs, attributes, opset, ..node.clone() }, depth + 1)?;
        }
        for (inner, outer) in function.outputs.iter().zip(&call.outputs).filter(|(_, outer)| !outer.is_empty()) {
            let (name, op_type) = (call.name.clone(), "Identity".into());
            let (inputs, outputs) = (vec![rename(inner)], vec![outer.clone()]);
            self.nodes.push(StoredNode { name, op_type, inputs, outputs, ..StoredNode::default() });
        }
        Ok(())
    }
}
