//! Reads graphs: gives each name its slot, and replaces each call of a model's own function with the function's nodes.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use tensorweft_graph::{Error, Port, Result, Slot, ensure_room};

use super::attributes::{Attribute, Attributes};
use super::external::ExternalFiles;
use super::link::{broken, order};
use super::missing::Missing;
use super::node::{Body, Import, Node, Slots};
use super::notes::{self, Note, Notes};
use super::ops;
use super::opset::standard_opset;
use super::strings::Vocabulary;
use super::wire::Message;
use super::{ports, sparse, tensor};
use crate::diagnose::damaged;

/// Of calls and nested graphs together.
const MAX_DEPTH: usize = 64;
/// Functions that call each other several times can make a small file into any number of nodes.
const MAX_NODES: usize = 1_000_000;
/// Likewise of their names and attributes, beyond what the file holds at each level.
const MAX_UNFOLDED_BYTES: u64 = 1 << 28;

/// So many bytes of a sparse tensor that is made dense count as one of those.
const SPARSE_BYTES_A_BYTE: usize = 8;

pub mod field {
    pub const MODEL_VERSION: u64 = 1;
    pub const MODEL_GRAPH: u64 = 7;
    pub const MODEL_OPSETS: u64 = 8;
    pub const MODEL_FUNCTIONS: u64 = 25;
    pub const GRAPH_NODES: u64 = 1;
    pub const GRAPH_WEIGHTS: u64 = 5;
    pub const GRAPH_INPUTS: u64 = 11;
    pub const GRAPH_OUTPUTS: u64 = 12;
    pub const GRAPH_SPARSE_WEIGHTS: u64 = 15;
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
    pub const ATTRIBUTE_GRAPH: u64 = 6;
    pub const ATTRIBUTE_REFERENCE: u64 = 21;
}

/// The names of one graph, or of one call.
struct Scope {
    /// `None` is a function's input that the call leaves out.
    names: HashMap<String, Option<Slot>>,
    around: Option<Rc<Scope>>,
    /// The attributes of the call that this is in.
    arguments: Rc<[Argument]>,
    opset: i64,
    /// What comes before the name of each node.
    prefix: String,
}

/// An attribute, and the scope that it was written in.
#[derive(Clone)]
struct Argument {
    name: String,
    value: Message,
    scope: Option<Rc<Scope>>,
}

impl Scope {
    fn find(&self, name: &str) -> Option<Option<Slot>> {
        self.names.get(name).copied().or_else(|| self.around.as_ref()?.find(name))
    }

    fn define(&mut self, name: String, slot: Option<Slot>) -> Result<()> {
        let twice = broken(format!("{name:?} is defined twice"));
        self.names.insert(name, slot).map_or(Ok(()), |_| Err(twice))
    }

    fn inner(self: &Rc<Self>) -> Self {
        let (arguments, prefix) = (self.arguments.clone(), self.prefix.clone());
        Self { names: HashMap::new(), around: Some(self.clone()), arguments, prefix, opset: self.opset }
    }
}

pub struct Resolver<'a> {
    pub slots: Slots,
    pub missing: Missing,
    pub op_counts: BTreeMap<String, usize>,
    pub vocabulary: Vocabulary,
    /// The inputs that an initialiser gives a default value.
    pub defaulted: Vec<(Slot, Port)>,
    external: ExternalFiles<'a>,
    /// By domain, name and overload.
    functions: HashMap<[String; 3], Rc<Message>>,
    nodes_read: usize,
    bytes_left: u64,
    /// Of the graph or call that is being read.
    depth: usize,
    /// Reading ends at a limit, and goes on past anything else that is not supported.
    past_limit: bool,
}

impl<'a> Resolver<'a> {
    pub fn new(functions: Vec<Message>, external: ExternalFiles<'a>, file_len: usize) -> Result<Self> {
        let keyed = functions.into_iter().map(|function| {
            let [domain, name, overload] =
                [field::FUNCTION_DOMAIN, field::FUNCTION_NAME, field::FUNCTION_OVERLOAD].map(|key| function.text(key));
            Ok(([domain?, name?, overload?], Rc::new(function)))
        });
        let functions = keyed.collect::<Result<_>>()?;
        Ok(Self {
            slots: Slots::new(),
            missing: Missing::default(),
            op_counts: BTreeMap::new(),
            vocabulary: Vocabulary::default(),
            defaulted: Vec::new(),
            external,
            functions,
            nodes_read: 0,
            bytes_left: MAX_UNFOLDED_BYTES + file_len as u64 * MAX_DEPTH as u64,
            depth: 0,
            past_limit: false,
        })
    }

    /// The model's graph with its nodes in the file's order, the declaration of each of its inputs, and what the graph
    /// `training` notes of it.
    pub fn main(
        &mut self,
        graph: &Message,
        training: Option<Message>,
        opset: i64,
    ) -> Result<(Body, Vec<Option<Port>>, Notes)> {
        let scope = Scope { names: HashMap::new(), around: None, arguments: Rc::new([]), opset, prefix: String::new() };
        let (body, inputs, scope) = self.graph(graph, scope)?;
        let notes = training.map(|training| self.notes(&training, scope.inner())).transpose()?;
        Ok((body, inputs, notes.unwrap_or_default()))
    }

    fn notes(&mut self, graph: &Message, scope: Scope) -> Result<Notes> {
        let is_note = |node: &Message| node.text(field::NODE_DOMAIN).is_ok_and(|domain| domain == notes::DOMAIN);
        let (all, ops): (Vec<_>, Vec<_>) = graph.messages(field::GRAPH_NODES)?.into_iter().partition(is_note);
        let op_counts = self.op_counts.clone();
        let mut nodes = Vec::new();
        let scope = self.nodes(&ops, scope, &mut nodes)?;
        self.op_counts = op_counts;
        let all = all.iter().map(|note| {
            let operands: Vec<_> =
                note.texts(field::NODE_INPUTS)?.iter().map(|name| scope.find(name).flatten()).collect();
            Note::new(&note.text(field::NODE_OP_TYPE)?, note.text(field::NODE_NAME)?, &operands)
        });
        Ok(Notes { all: all.collect::<Result<_>>()?, nodes })
    }

    fn graph(&mut self, graph: &Message, mut scope: Scope) -> Result<(Body, Vec<Option<Port>>, Rc<Scope>)> {
        for weight in graph.messages(field::GRAPH_WEIGHTS)? {
            let name = weight.text(tensor::NAME)?;
            let holds_strings = tensor::holds_strings(&weight)?;
            let array = match holds_strings {
                true => tensor::coded_strings(&weight, |string| self.vocabulary.code(string)),
                false => tensor::array(&weight, &mut self.external),
            };
            let slot = self.slots.add(&name, self.missing.note("weight", &name, array)?);
            self.slots.info[slot].holds_strings = holds_strings;
            scope.define(name, Some(slot))?;
        }
        for stored in graph.messages(field::GRAPH_SPARSE_WEIGHTS)? {
            let name = sparse::name(&stored)?;
            let array = self.missing.note("weight", &name, sparse::dense(&stored, &mut self.external))?;
            self.spend(array.as_ref().map_or(0, |array| array.bytes().len() / SPARSE_BYTES_A_BYTE))?;
            let slot = self.slots.add(&name, array);
            scope.define(name, Some(slot))?;
        }
        let (mut body, mut inputs, first_input) = (Body::default(), Vec::new(), self.slots.info.len());
        for input in graph.messages(field::GRAPH_INPUTS)? {
            let name = input.text(ports::NAME)?;
            if let Some(&slot) = scope.names.get(&name).filter(|&&slot| slot < Some(first_input)) {
                let port = ports::port(&input).ok().flatten().filter(|port| self.depth == 0 && port.spec().is_some());
                self.defaulted.extend(slot.zip(port).filter(|(_, port)| port.vocabulary.is_none()));
                continue;
            }
            let (port, slot) =
                (self.missing.note("input", &name, ports::port(&input))?.flatten(), self.slots.add(&name, None));
            self.slots.info[slot].irregular = port.as_ref().is_some_and(|port| port.sequence || port.optional);
            self.slots.info[slot].holds_strings = port.as_ref().is_some_and(|port| port.vocabulary.is_some());
            scope.define(name, Some(slot))?;
            body.inputs.push(slot);
            inputs.push(port);
        }
        let scope = self.nodes(&graph.messages(field::GRAPH_NODES)?, scope, &mut body.nodes)?;
        for output in graph.messages(field::GRAPH_OUTPUTS)? {
            let name = output.text(ports::NAME)?;
            body.results
                .push(scope.find(&name).flatten().ok_or_else(|| broken(format!("nothing defines output {name:?}")))?);
            body.declared.push(self.missing.note("output", &name, ports::output_port(&output))?.flatten());
        }
        Ok((body, inputs, scope))
    }

    /// Nodes may come in any order, so all outputs get their slots first.
    fn nodes(&mut self, messages: &[Message], mut scope: Scope, into: &mut Vec<Node>) -> Result<Rc<Scope>> {
        (self.nodes_read, self.depth) = (self.nodes_read + messages.len() + 1, self.depth + 1);
        self.spend(0)?;
        for message in messages {
            for name in message.texts(field::NODE_OUTPUTS)?.into_iter().filter(|name| !name.is_empty()) {
                self.spend(scope.prefix.len())?;
                let slot = self.slots.add(&format!("{}{name}", scope.prefix), None);
                scope.define(name, Some(slot))?;
            }
        }
        let scope = Rc::new(scope);
        for message in messages {
            let (name, first) =
                (message.text(field::NODE_NAME)?, message.texts(field::NODE_OUTPUTS)?.into_iter().next());
            let name = format!("{}{}", scope.prefix, if name.is_empty() { first.unwrap_or_default() } else { name });
            self.spend(name.len() + message.size())?;
            match self.node(message, &name, &scope, into) {
                Err(error) if self.past_limit => return Err(error),
                read => self.missing.note("node", &name, read)?,
            };
        }
        self.depth -= 1;
        Ok(scope)
    }

    /// Counts `bytes` that are read or made, and checks every limit.
    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.bytes_left = self.bytes_left.saturating_sub(bytes as u64);
        let limit = match () {
            () if self.depth > MAX_DEPTH => format!("{MAX_DEPTH} levels"),
            () if self.nodes_read > MAX_NODES => format!("{MAX_NODES} nodes"),
            () if self.bytes_left == 0 => format!("{} MiB of names and attributes", MAX_UNFOLDED_BYTES >> 20),
            () => return ensure_room(size_of::<Node>() + bytes.min(1 << 20)),
        };
        self.past_limit = true;
        Err(Error::unsupported(format!("its functions and graphs unfold past the limit of {limit}"))
            .with_help("export the model without functions that call themselves, and with its loops rolled up"))
    }

    fn node(&mut self, message: &Message, name: &str, scope: &Rc<Scope>, into: &mut Vec<Node>) -> Result<()> {
        let slots = |number| -> Result<Vec<Option<Slot>>> {
            let find = |name: &String| match &name[..] {
                "" => Ok(None),
                _ => scope.find(name).ok_or_else(|| broken(format!("nothing defines its input {name:?}"))),
            };
            message.texts(number)?.iter().map(find).collect()
        };
        let (inputs, outputs, mut arguments) = (slots(field::NODE_INPUTS)?, slots(field::NODE_OUTPUTS)?, Vec::new());
        for value in message.messages(field::NODE_ATTRIBUTES)? {
            let (name, reference) = (value.text(field::ATTRIBUTE_NAME)?, value.text(field::ATTRIBUTE_REFERENCE)?);
            // One that refers to an attribute which the call does not give is left out.
            arguments.extend(match scope.arguments.iter().find(|given| given.name == reference) {
                _ if reference.is_empty() => Some(Argument { name, value, scope: Some(scope.clone()) }),
                given => given.map(|given| Argument { name, ..given.clone() }),
            });
        }
        self.spend(arguments.iter().map(|argument| argument.value.size()).sum())?;
        let [domain, op_type, overload] =
            [field::NODE_DOMAIN, field::NODE_OP_TYPE, field::NODE_OVERLOAD].map(|key| message.text(key));
        let key = [domain?, op_type?, overload?];
        if let Some(function) = self.functions.get(&key).cloned() {
            let inner = Scope { around: None, prefix: format!("{name}/"), ..scope.inner() };
            return self.call(&function, inner, arguments, [&inputs, &outputs], into);
        }

        let [domain, op_type, _] = key;
        let row = ops::find(&domain, &op_type)?;
        let (mut attributes, mut bodies) = (Vec::new(), Vec::new());
        for Argument { name, value, scope: written } in arguments {
            if attributes.iter().any(|(key, _)| *key == name) || bodies.iter().any(|(key, _)| *key == name) {
                return Err(broken(format!("it has attribute {name:?} twice")));
            }
            if let Some(graph) = value.message(field::ATTRIBUTE_GRAPH)? {
                row.admit(&name, None)?;
                let (body, ..) = self.graph(&graph, written.as_ref().unwrap_or(scope).inner())?;
                bodies.push((name, Arc::new(Body { nodes: order(body.nodes)?, ..body })));
            } else if let Some((renamed, value)) = self.vocabulary.tensor_attribute(&name, &value)? {
                row.admit(&name, Some(&value))?;
                attributes.push((renamed, value));
            } else {
                let value = Attribute::read(&name, &value, &mut self.external)?;
                row.admit(&name, Some(&value))?;
                if let ("sparse_value", Attribute::Tensor(dense)) = (&name[..], &value) {
                    self.spend(dense.bytes().len() / SPARSE_BYTES_A_BYTE)?;
                }
                let value = self.vocabulary.coded(&name, value);
                attributes.extend((!row.is_fixed(&name)).then_some((name, value)));
            }
        }
        let has_default = |(name, _): &(String, _)| name == "default_string" || name == "default_tensor_of_strings";
        if matches!(&op_type[..], "CategoryMapper" | "LabelEncoder") && !attributes.iter().any(has_default) {
            attributes.push(("default_string".into(), Attribute::Int(self.vocabulary.code("_Unused".into()))));
        }
        *self.op_counts.entry(op_type.clone()).or_default() += 1;
        let (name, import, attributes) = (name.to_owned(), row.import, Attributes(attributes.into()));
        into.push(Node {
            name,
            op_type,
            import,
            opset: scope.opset,
            inputs,
            outputs,
            attributes,
            bodies,
            composed: false,
        });
        Ok(())
    }

    fn call(
        &mut self,
        function: &Message,
        mut scope: Scope,
        mut arguments: Vec<Argument>,
        [inputs, outputs]: [&[Option<Slot>]; 2],
        into: &mut Vec<Node>,
    ) -> Result<()> {
        self.spend(function.size())?;
        let (parameters, results) = (function.texts(field::FUNCTION_INPUTS)?, function.texts(field::FUNCTION_OUTPUTS)?);
        if inputs.len() > parameters.len() || outputs.len() > results.len() {
            return Err(damaged("it has more inputs or outputs than the function that it calls"));
        }
        for value in function.messages(field::FUNCTION_DEFAULTS)? {
            arguments.push(Argument { name: value.text(field::ATTRIBUTE_NAME)?, value, scope: None });
        }
        scope.arguments = arguments.into();
        scope.opset = standard_opset(&function.messages(field::FUNCTION_OPSETS)?)?.unwrap_or(scope.opset);
        for (position, name) in parameters.into_iter().enumerate() {
            let mut input = inputs.get(position).copied().flatten();
            // The call reads a weight once, however often its nodes do, so training can give the call a weight of its own.
            if input
                .and_then(|slot| self.slots.stored(slot))
                .is_some_and(|array| array.dtype().is_float() && array.len() > 1)
            {
                let argument = self.slots.add(&format!("{}{name}", scope.prefix), None);
                into.push(Node::plain(&scope.prefix, Import::Identity, input, argument));
                input = Some(argument);
            }
            scope.define(name, input)?;
        }
        let scope = self.nodes(&function.messages(field::FUNCTION_NODES)?, scope, into)?;
        for (name, &output) in results.iter().zip(outputs) {
            let result =
                scope.find(name).ok_or_else(|| broken(format!("nothing defines its function's output {name:?}")))?;
            into.extend(output.map(|output| Node::plain(&scope.prefix, Import::Identity, result, output)));
        }
        Ok(())
    }
}
