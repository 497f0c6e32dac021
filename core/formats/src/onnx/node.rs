//! A model's nodes and graphs, with slots in place of names.

use std::collections::HashSet;
use std::sync::Arc;

use tensorweft_graph::{Array, Error, HostOp, ListOp, MapOp, Port, RNG_KEY, Result, Slot, Value};

use super::attributes::Attributes;
use super::context::Context;
use super::stop::ImportResult;
use crate::diagnose::damaged;

#[derive(Clone)]
pub struct Node {
    /// The node's name, or failing that its first output's.
    pub name: String,
    pub op_type: String,
    pub import: Import,
    pub opset: i64,
    /// `None`, here and in `outputs`, is an optional one left out.
    pub inputs: Vec<Option<Slot>>,
    pub outputs: Vec<Option<Slot>>,
    pub attributes: Attributes,
    /// By attribute.
    pub bodies: Vec<(String, Arc<Body>)>,
    /// Whether it is one of several that stand for a node of the file. They share its attributes.
    pub composed: bool,
}

/// How a node becomes graph ops or steps of the host.
#[derive(Clone, Copy)]
pub enum Import {
    /// One map over the inputs.
    Map(MapOp),
    One(fn(&mut Context) -> ImportResult<Value>),
    /// Optional outputs may be left off the end.
    Many(fn(&mut Context) -> ImportResult<Vec<Value>>),
    /// Likewise, and it may call [`Context::rng_key`].
    Random(fn(&mut Context) -> ImportResult<Vec<Value>>),
    /// The output is another name for the input, whatever that holds.
    Identity,
    /// It gives the several nodes that stand for this one.
    Composed(fn(&mut Slots, &Node) -> Result<Vec<Node>>),
    /// With the most inputs that it reads.
    HostOp(usize, fn(&Attributes) -> Result<HostOp>),
    List(fn(&Attributes) -> Result<ListOp>),
    If,
    Loop,
}

/// A graph. It may read the slots of the graphs around it.
#[derive(Clone, Default)]
pub struct Body {
    pub inputs: Vec<Slot>,
    /// Each after those it reads from.
    pub nodes: Vec<Node>,
    pub results: Vec<Slot>,
    /// For each result.
    pub declared: Vec<Option<Port>>,
}

/// What is known of a slot before a run.
#[derive(Default)]
pub struct SlotInfo {
    pub name: String,
    pub constant: Option<Constant>,
    /// Whether it may hold a sequence, or nothing.
    pub irregular: bool,
    /// Whether its numbers are the codes of strings.
    pub holds_strings: bool,
}

pub enum Constant {
    Array(Array),
    /// The node at this position among those that depend on constants alone.
    Made(usize),
}

pub struct Slots {
    pub info: Vec<SlotInfo>,
    /// These belong to no body: each graph that needs one imports it, so that a weight stays a constant wherever it is.
    pub constant_nodes: Vec<Node>,
}

impl Slots {
    /// The content of a weight, or of a `Constant` node.
    pub fn stored(&self, slot: Slot) -> Option<&Array> {
        match self.info[slot].constant.as_ref()? {
            Constant::Array(array) => Some(array),
            Constant::Made(at) => Some(&self.constant_nodes[*at])
                .filter(|node| node.op_type == "Constant")?
                .attributes
                .optional("value")
                .ok()?,
        }
    }

    pub fn new() -> Self {
        let mut slots = Self { info: Vec::new(), constant_nodes: Vec::new() };
        assert_eq!(slots.add("", None), RNG_KEY);
        slots
    }

    pub fn add(&mut self, name: &str, array: Option<Array>) -> Slot {
        self.info.push(SlotInfo { name: name.to_owned(), constant: array.map(Constant::Array), ..SlotInfo::default() });
        self.info.len() - 1
    }

    /// The first `count`, as they were before their body was prepared.
    pub fn unprepared(&self, count: usize) -> Self {
        let info = self.info[..count].iter().map(|info| SlotInfo {
            name: info.name.clone(),
            constant: match &info.constant {
                Some(Constant::Array(array)) => Some(Constant::Array(array.clone())),
                _ => None,
            },
            ..*info
        });
        Self { info: info.collect(), constant_nodes: Vec::new() }
    }

    pub fn is_constant(&self, slot: Slot) -> bool {
        self.info[slot].constant.is_some()
    }
}

impl Node {
    /// A node of this one's name that does something else.
    pub fn doing(&self, import: Import, inputs: Vec<Option<Slot>>, outputs: Vec<Option<Slot>>) -> Self {
        let (name, op_type, attributes) = (self.name.clone(), self.op_type.clone(), self.attributes.clone());
        Self {
            name,
            op_type,
            import,
            opset: self.opset,
            inputs,
            outputs,
            attributes,
            bodies: Vec::new(),
            composed: true,
        }
    }

    /// A node that stands in for no op.
    pub fn plain(name: &str, import: Import, input: Option<Slot>, output: Slot) -> Self {
        let (inputs, outputs, attributes) = (vec![input], vec![Some(output)], Attributes::default());
        let (name, op_type) = (name.to_owned(), "Identity".to_owned());
        Self { name, op_type, import, opset: 0, inputs, outputs, attributes, bodies: Vec::new(), composed: true }
    }

    /// Refuses any input after the first `count`.
    pub fn takes(&self, count: usize) -> Result<()> {
        let surplus = (count..self.inputs.len()).find(|&index| self.inputs[index].is_some());
        surplus.map_or(Ok(()), |index| Err(Error::unsupported(format!("input {index} is not supported"))))
    }

    /// Refuses attributes that the op has only in other opsets.
    pub fn lacks(&self, names: &[&str]) -> Result<()> {
        match names.iter().find(|name| self.attributes.position(name).is_some()) {
            Some(name) => {
                Err(Error::unsupported(format!("attribute {name:?} in opset {} is not supported", self.opset)))
            }
            None => Ok(()),
        }
    }

    pub fn label(&self) -> String {
        format!("node {:?} ({})", self.name, self.op_type)
    }

    pub fn locate(&self, error: Error) -> Error {
        error.at(self.label())
    }

    pub fn body(&self, name: &str) -> Result<&Arc<Body>> {
        let found = self.bodies.iter().find(|(key, _)| key == name);
        found.map(|(_, body)| body).ok_or_else(|| damaged(format!("attribute {name:?} is missing")))
    }

    /// The slots that it reads, and that its bodies read from outside.
    pub fn reads(&self) -> Vec<Slot> {
        let mut reads: Vec<Slot> = self.inputs.iter().flatten().copied().collect();
        reads.extend(matches!(self.import, Import::Random(_)).then_some(RNG_KEY));
        for (_, body) in &self.bodies {
            let made = body.nodes.iter().flat_map(|node| node.outputs.iter().flatten());
            let defined: HashSet<Slot> = made.chain(&body.inputs).copied().collect();
            let all = body.nodes.iter().flat_map(Node::reads).chain(body.results.iter().copied());
            reads.extend(all.filter(|slot| !defined.contains(slot)));
        }
        reads
    }
}

/// `nodes`, and those of their bodies at any depth.
pub fn nested(nodes: &[Node]) -> Vec<&Node> {
    let mut all = Vec::new();
    for node in nodes {
        all.push(node);
        node.bodies.iter().for_each(|(_, body)| all.extend(nested(&body.nodes)));
    }
    all
}
