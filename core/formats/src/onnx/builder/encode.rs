//! Writes what was built as an ONNX file, without the nodes and weights that no output needs.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use tensorweft_graph::{Array, Bytes, Result};

use super::probe::OPSET;
use super::state::{ABSENT, Body, Id, Node, State};
use crate::diagnose::damaged;
use crate::onnx::attributes::{Attribute, KIND};
use crate::onnx::export::file_of;
use crate::onnx::host_ops::assertion;
use crate::onnx::notes::{self, MODEL_TRAINING, TRAINING_GRAPH};
use crate::onnx::resolve::field::*;
use crate::onnx::{OnnxModel, external, ports, states, tensor};
use crate::protobuf::{Writer, message};

/// That of BitCast and CumProd, which only a model that has them takes.
const LATER_OPSET: i64 = 26;
const IR_VERSION: i64 = 10;
const GRAPH_NAME: u64 = 2;

/// A smaller weight is copied.
const REFERRED_BYTES: usize = 1024;

/// A model of another format, as ONNX's ops.
pub struct Translation {
    state: State,
    outputs: Vec<(String, Id)>,
    /// So many of the last outputs are the next run's last inputs.
    states: usize,
    format: Option<&'static str>,
}

impl Translation {
    pub(super) fn new(state: State, outputs: Vec<(String, Id)>) -> Self {
        Self { state, outputs, states: 0, format: None }
    }

    pub(crate) fn with_states(self, states: usize) -> Self {
        Self { states, ..self }
    }

    pub(crate) fn of(self, format: &'static str) -> Self {
        Self { format: Some(format), ..self }
    }

    /// An ONNX file that holds its weights.
    pub fn to_onnx(&self) -> Result<Vec<u8>> {
        self.encode(|_| false)
    }

    /// The weights stay where they lie: each is external data, whose location is its number.
    pub fn into_model(self, name: &str) -> Result<OnnxModel> {
        let file = self.encode(|array| array.bytes().len() > REFERRED_BYTES && !array.dtype().is_storage())?;
        let open = |location: &Path| {
            let weight = location.to_str().and_then(|number| self.state.weights.get(number.parse::<usize>().ok()?));
            weight.map(|(_, array)| array.bytes().clone()).ok_or_else(|| damaged("there is no such weight"))
        };
        let model = OnnxModel::from_parts(name, &Bytes::new(file), &open)?;
        Ok(OnnxModel { op_counts: self.state.op_counts, translated_from: self.format, ..model })
    }

    fn encode(&self, refers: impl Fn(&Array) -> bool) -> Result<Vec<u8>> {
        let state = &self.state;
        let mut writer =
            Encoder { state, needed: HashSet::new(), names: HashMap::new(), taken: HashMap::new(), opset: OPSET };
        writer.need(&state.nodes, self.outputs.iter().map(|&(_, id)| id));

        // Those who name a value first get the name that they want.
        let inputs: Vec<Writer> = state.inputs.iter().map(|&id| writer.input(id, true)).collect();
        let names: Vec<String> = self.outputs.iter().map(|(name, _)| writer.unique(name)).collect();
        let mut weights = Vec::new();
        for (number, (id, array)) in state.weights.iter().enumerate() {
            if writer.needed.contains(id) {
                let name = writer.name(*id);
                weights.push(match refers(array) {
                    true => external::refer(tensor::header(&name, array), &number.to_string(), 0, array.bytes().len()),
                    false => tensor::encode(&name, array),
                });
            }
        }
        let results = names.into_iter().zip(self.outputs.iter().map(|&(_, id)| id)).collect();
        let graph = writer.graph(&state.nodes, inputs, results, true).each(GRAPH_WEIGHTS, weights);
        let training = (!state.notes.is_empty()).then(|| message().bytes(TRAINING_GRAPH, writer.training_graph()));
        Ok(states::noted(file_of(graph, IR_VERSION, writer.opset).each(MODEL_TRAINING, training), self.states).0)
    }
}

struct Encoder<'s> {
    state: &'s State,
    needed: HashSet<Id>,
    names: HashMap<Id, String>,
    /// Each name, with how often it has been wanted again.
    taken: HashMap<String, usize>,
    opset: i64,
}

impl Encoder<'_> {
    fn is_needed(&self, node: &Node) -> bool {
        node.outputs.iter().any(|id| self.needed.contains(id)) || node.asserts()
    }

    fn need(&mut self, nodes: &[Node], results: impl Iterator<Item = Id>) {
        self.needed.extend(results);
        for node in nodes.iter().rev() {
            if self.is_needed(node) {
                self.needed.extend(&node.inputs);
                node.bodies.iter().for_each(|(_, body)| self.need(&body.nodes, body.results.iter().copied()));
            }
        }
    }

    fn unique(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while name.is_empty() || self.taken.contains_key(&name) {
            let repeats = self.taken.entry(wanted.to_owned()).or_default();
            *repeats += 1;
            name = format!("{wanted}#{repeats}");
        }
        self.taken.insert(name.clone(), 0);
        name
    }

    fn name(&mut self, id: Id) -> String {
        if id != ABSENT && !self.names.contains_key(&id) {
            let name = self.unique(&self.state.values[id].origin);
            self.names.insert(id, name);
        }
        self.names.get(&id).cloned().unwrap_or_default()
    }

    fn input(&mut self, id: Id, typed: bool) -> Writer {
        let name = self.name(id);
        self.port(&name, id, typed)
    }

    /// Most ports of a body have no types, as they may be sequences, and may change their shapes between iterations.
    fn port(&self, name: &str, id: Id, typed: bool) -> Writer {
        let ty = self.state.values[id].typed;
        let size = |size: Option<usize>| size.map_or(message(), |size| message().int(1, size as i64));
        match typed {
            true => ports::declaration(name, ty.dtype, self.state.probe.sizes(ty).map(|all| all.into_iter().map(size))),
            false => message().bytes(ports::NAME, name),
        }
    }

    fn graph(&mut self, nodes: &[Node], inputs: Vec<Writer>, results: Vec<(String, Id)>, typed: bool) -> Writer {
        let mut graph = message().bytes(GRAPH_NAME, "graph").each(GRAPH_INPUTS, inputs);
        for node in nodes {
            if self.is_needed(node) {
                graph = graph.bytes(GRAPH_NODES, self.node(node));
            }
        }
        for (name, id) in results {
            let copy =
                message().bytes(NODE_INPUTS, self.name(id)).bytes(NODE_OUTPUTS, &name).bytes(NODE_OP_TYPE, "Identity");
            graph = graph.bytes(GRAPH_NODES, copy).bytes(GRAPH_OUTPUTS, self.port(&name, id, typed));
        }
        graph
    }

    /// The notes on what the main graph has, after the nodes that only they need.
    fn training_graph(&mut self) -> Writer {
        let state = self.state;
        let unwritten: Vec<&Node> = state.nodes.iter().filter(|node| !self.is_needed(node)).collect();
        let kept: Vec<_> = state.notes.iter().filter(|note| self.needed.contains(&note.operands[0])).collect();
        self.need(&state.nodes, kept.iter().flat_map(|note| note.operands.iter().copied()));
        let mut graph = message().bytes(GRAPH_NAME, notes::DOMAIN);
        for node in unwritten {
            if self.is_needed(node) {
                graph = graph.bytes(GRAPH_NODES, self.node(node));
            }
        }
        for note in kept {
            let node = message().bytes(NODE_DOMAIN, notes::DOMAIN).bytes(NODE_OP_TYPE, note.kind.op_type());
            let operands = note.operands.iter().map(|&id| self.name(id));
            graph = graph.bytes(GRAPH_NODES, node.bytes(NODE_NAME, &note.text).each(NODE_INPUTS, operands));
        }
        graph
    }

    fn body(&mut self, body: &Body) -> Writer {
        // ONNX Runtime wants the types of a loop's iteration and condition, which are its first two inputs.
        let inputs = body.inputs.iter().enumerate().map(|(position, &id)| self.input(id, position < 2)).collect();
        let results = body.results.iter().map(|&id| (self.unique("result"), id)).collect();
        self.graph(&body.nodes, inputs, results, false)
    }

    fn node(&mut self, node: &Node) -> Writer {
        if matches!(node.op, "BitCast" | "CumProd") {
            self.opset = LATER_OPSET;
        }
        let [inputs, outputs] =
            [&node.inputs, &node.outputs].map(|ids| ids.iter().map(|&id| self.name(id)).collect::<Vec<_>>());
        let named = |name: &str, kind| message().bytes(ATTRIBUTE_NAME, name).int(KIND, kind);
        let attributes = node.attributes.0.iter().map(|(name, value)| match value {
            Attribute::Float(value) => named(name, 1).float(2, *value),
            Attribute::Int(value) => named(name, 2).int(3, *value),
            Attribute::Text(value) => named(name, 3).bytes(4, value),
            Attribute::Tensor(array) => named(name, 4).bytes(5, tensor::encode("", array)),
            Attribute::Floats(values) => values.iter().fold(named(name, 6), |list, &value| list.float(7, value)),
            Attribute::Texts(values) => values.iter().fold(named(name, 8), |list, value| list.bytes(9, value)),
            Attribute::Ints(values) => named(name, 7).ints(8, values.iter().copied()),
            _ => unreachable!("a draft takes no other kind"),
        });
        let bodies = node.bodies.iter().map(|(name, body)| named(name, 5).bytes(ATTRIBUTE_GRAPH, self.body(body)));
        message()
            .bytes(NODE_NAME, outputs.first().map_or(node.op, String::as_str))
            .each(NODE_DOMAIN, (node.op == assertion::OP).then_some(assertion::DOMAIN))
            .bytes(NODE_OP_TYPE, node.op)
            .each(NODE_INPUTS, inputs)
            .each(NODE_OUTPUTS, outputs)
            .each(NODE_ATTRIBUTES, attributes.chain(bodies))
    }
}
