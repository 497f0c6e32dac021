//! Builds a model of standard ONNX ops, which is how every other format is read.
//!
//! A translator says what each of its ops means with [`Value`]s, and leaves shapes to the importer. Where ONNX wants an
//! attribute that the other format works out from its operands, the `probe` tells their types.

// Each format uses its own share.
#![cfg_attr(
    not(all(feature = "keras", feature = "saved-model", feature = "tfjs", feature = "tflite")),
    allow(dead_code)
)]

mod assertions;
mod control;
mod encode;
mod probe;
mod training;
mod value;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use tensorweft_graph::{Array, DType, Error, ErrorKind, MAX_RANK, Result};

use self::assertions::Assertion;
pub use self::encode::Translation;
use self::probe::{Probe, Typed};
use self::training::Note;
pub use self::training::NoteKind;
pub use self::value::{END, Value};
use super::attributes::{Attribute, Attributes};
use super::host_ops::assertion;
use super::missing::Missing;
use super::tensor;
use crate::diagnose::damaged;

/// Functions that call each other several times can make a small file into any number of nodes.
const MAX_NODES: usize = 1_000_000;
/// Of calls, branches and loops together.
const MAX_DEPTH: usize = 48;
const ENTRIES_A_NODE: usize = 256;
/// Each value is named after its node, and a longer name is cut.
const MAX_NAME_BYTES: usize = 512;

/// A value's position in [`State::values`].
type Id = usize;

/// An optional input that is left out.
const ABSENT: Id = 0;
/// The result of something that is not supported, and all that is made from it.
const LACKING: Id = 1;
/// The error of asking either of those two for its shape or its elements.
const NO_OPERAND: &str = "an operand is missing";

#[derive(Clone)]
struct Info {
    /// The node or weight of the file that it belongs to.
    origin: String,
    typed: Typed,
    /// Whether it is made from weights and constants alone.
    constant: bool,
    /// The real and the imaginary part. No node defines such a value.
    parts: Option<[Id; 2]>,
    /// The tensor whose rows a sequence holds.
    rows_of: Option<Id>,
    /// The op and the inputs of its node, if that has no attributes.
    maker: Option<(&'static str, Rc<[Id]>)>,
}

struct Node {
    op: &'static str,
    inputs: Vec<Id>,
    outputs: Vec<Id>,
    attributes: Attributes,
    bodies: Vec<(&'static str, Body)>,
}

impl Node {
    /// If so, it is needed though nothing reads it.
    fn asserts(&self) -> bool {
        self.op == assertion::OP || self.bodies.iter().any(|(_, body)| body.asserts())
    }
}

struct Body {
    inputs: Vec<Id>,
    nodes: Vec<Node>,
    results: Vec<Id>,
}

impl Body {
    fn asserts(&self) -> bool {
        self.nodes.iter().any(Node::asserts)
    }
}

/// The size of each axis, `None` where it is open.
pub type Sizes = Vec<Option<usize>>;

#[derive(Default)]
struct State {
    values: Vec<Info>,
    /// Those of the innermost body that is being built.
    nodes: Vec<Node>,
    assertions: Vec<Assertion>,
    notes: Vec<Note>,
    /// The nodes whose assertions rest on what is lacking.
    unchecked: Vec<String>,
    weights: Vec<(Id, Array)>,
    inputs: Vec<Id>,
    origin: String,
    probe: Probe,
    missing: Missing,
    /// What is missing only if an output is made from it, each with its node.
    withheld: Vec<(String, String)>,
    op_counts: BTreeMap<String, usize>,
    depth: usize,
    work: usize,
}

impl State {
    fn add(&mut self, typed: Typed, constant: bool) -> Id {
        self.values.push(Info {
            origin: self.origin.clone(),
            typed,
            constant,
            parts: None,
            rows_of: None,
            maker: None,
        });
        self.values.len() - 1
    }

    /// Whether `ids` may be operands or results.
    fn admits(&mut self, ids: &[Id]) -> bool {
        if ids.iter().any(|&id| self.values[id].parts.is_some()) {
            _ = self.missing.note::<()>("node", &self.origin, Err(Error::unsupported("this use of complex numbers")));
            return false;
        }
        !ids.contains(&LACKING)
    }
}

pub struct Builder(RefCell<State>);

impl Builder {
    pub fn new() -> Self {
        let mut state = State::default();
        assert_eq!([(); 2].map(|()| state.add(Typed::unknown(DType::F32), true)), [ABSENT, LACKING]);
        Self(RefCell::new(state))
    }

    fn value(&self, id: Id) -> Value<'_> {
        Value { builder: self, id }
    }

    pub fn absent(&self) -> Value<'_> {
        self.value(ABSENT)
    }

    /// Stands for a result that [`Builder::within`] did not give.
    pub fn lacking(&self) -> Value<'_> {
        self.value(LACKING)
    }

    /// Stands for a result of `node` that is not supported, which is no fault unless an output is made from it.
    pub fn withhold(&self, node: &str, what: &str) -> Value<'_> {
        self.0.borrow_mut().withheld.push((node.to_owned(), what.to_owned()));
        self.lacking()
    }

    pub fn input(&self, name: &str, dtype: DType, sizes: Option<Sizes>) -> Result<Value<'_>> {
        let mut state = self.0.borrow_mut();
        if sizes.as_ref().is_some_and(|sizes| sizes.len() > MAX_RANK) {
            return Err(Error::unsupported(format!("more than {MAX_RANK} axes")));
        }
        let closed: Vec<usize> = sizes.iter().flatten().flatten().copied().collect();
        tensorweft_graph::element_count(&closed)?;
        if name.is_empty() || state.inputs.iter().any(|&id| state.values[id].origin == name) {
            return Err(damaged("it has no name of its own"));
        }
        let typed = state.probe.declared(dtype, sizes);
        let id = state.add(typed, false);
        state.values[id].origin = name.to_owned();
        state.inputs.push(id);
        Ok(self.value(id))
    }

    /// A tensor of the file, which training may change. Every body can read it.
    pub fn weight(&self, name: &str, array: Array) -> Value<'_> {
        let mut state = self.0.borrow_mut();
        let typed = state.probe.constant(array.clone());
        let id = state.add(typed, true);
        state.values[id].origin = name.to_owned();
        state.weights.push((id, array));
        self.value(id)
    }

    /// A tensor that is part of an op's definition.
    pub fn constant(&self, array: Array) -> Value<'_> {
        self.node("Constant", &[]).attribute("value", Attribute::Tensor(array)).one()
    }

    pub fn scalar(&self, dtype: DType, value: f64) -> Value<'_> {
        self.constant(Array::scalar(dtype, value))
    }

    pub fn int(&self, value: i64) -> Value<'_> {
        self.constant(Array::scalar(DType::I64, value))
    }

    pub fn ints(&self, values: &[i64]) -> Value<'_> {
        self.vector(values.to_vec())
    }

    pub fn vector<T: tensorweft_graph::Element>(&self, values: Vec<T>) -> Value<'_> {
        let len = values.len();
        self.constant(Array::from_vec(values, &[len]).expect("they fill a vector"))
    }

    pub fn node<'a>(&'a self, op: &'static str, inputs: &[Value<'a>]) -> Draft<'a> {
        Draft { builder: self, op, inputs: inputs.iter().map(|input| input.id).collect(), attributes: Vec::new() }
    }

    /// Counts one of the file's own ops, for `weft inspect`.
    pub fn count(&self, op: &str) {
        *self.0.borrow_mut().op_counts.entry(op.to_owned()).or_default() += 1;
    }

    /// Counts the entries of a list toward the limit on nodes, as a file may have the same list read again and again.
    pub fn read_through(&self, entries: usize) {
        self.0.borrow_mut().work += entries / ENTRIES_A_NODE;
    }

    /// Translates one node, layer or tensor of the file. What is not supported gives `None`, and is listed with the
    /// rest by [`Builder::finish`]; its error's message is a noun phrase.
    pub fn within<T>(&self, kind: &str, name: &str, work: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
        let outer = {
            let mut state = self.0.borrow_mut();
            (state.depth, state.work) = (state.depth + 1, state.work + 1);
            std::mem::replace(&mut state.origin, name.to_owned())
        };
        let result = if self.is_past_limits() { Err(past_limits()) } else { work() };
        let gave_up = self.is_past_limits();
        let mut state = self.0.borrow_mut();
        (state.origin, state.depth) = (outer, state.depth - 1);
        match result {
            Err(_) if gave_up => {
                state.work = usize::MAX / 2;
                Err(past_limits())
            }
            // It may follow from what is lacking.
            Err(error) if error.kind() != ErrorKind::Unsupported && !state.missing.is_empty() => Ok(None),
            Err(error) if error.message() == NO_OPERAND && !state.withheld.is_empty() => Ok(None),
            result => state.missing.note(kind, name, result),
        }
    }

    fn is_past_limits(&self) -> bool {
        let state = self.0.borrow();
        state.depth > MAX_DEPTH || state.work.max(state.values.len()) > MAX_NODES
    }

    pub fn finish(&self, outputs: &[(String, Value)]) -> Result<Translation> {
        self.emit_assertions();
        let mut state = self.0.take();
        for node in std::mem::take(&mut state.unchecked) {
            let refusal = Error::unsupported("an assertion whose condition is made with what is not supported");
            state.missing.note::<()>("node", &node, Err(refusal))?;
        }
        for (name, value) in outputs {
            state.origin.clone_from(name);
            state.admits(&[value.id]);
        }
        if outputs.iter().any(|(_, value)| value.id == LACKING) {
            for (node, what) in std::mem::take(&mut state.withheld) {
                state.missing.note::<()>("node", &node, Err(Error::unsupported(what)))?;
            }
        }
        let help = "save the model without them; docs/from-tensorflow.md lists the ops and layers that are supported";
        std::mem::take(&mut state.missing).into_result().map_err(|error| error.with_help(help))?;
        if outputs.is_empty() || outputs.iter().any(|(_, value)| value.id <= LACKING) {
            return Err(damaged("it defines no outputs, or not all of them"));
        }
        Ok(Translation::new(state, outputs.iter().map(|(name, value)| (name.clone(), value.id)).collect()))
    }
}

fn past_limits() -> Error {
    Error::unsupported(format!("it has more than {MAX_NODES} nodes, or nests past {MAX_DEPTH} levels"))
        .with_help("save the model without functions that call themselves")
}

/// A node that is taking its attributes.
#[must_use]
pub struct Draft<'a> {
    builder: &'a Builder,
    op: &'static str,
    inputs: Vec<Id>,
    attributes: Vec<(String, Attribute)>,
}

impl<'a> Draft<'a> {
    fn attribute(mut self, name: &str, value: Attribute) -> Self {
        self.attributes.push((name.to_owned(), value));
        self
    }

    pub fn int(self, name: &str, value: impl Into<i64>) -> Self {
        self.attribute(name, Attribute::Int(value.into()))
    }

    pub fn ints(self, name: &str, values: &[i64]) -> Self {
        self.attribute(name, Attribute::Ints(values.to_vec()))
    }

    pub fn float(self, name: &str, value: f64) -> Self {
        self.attribute(name, Attribute::Float(value as f32))
    }

    pub fn text(self, name: &str, value: &str) -> Self {
        self.attribute(name, Attribute::Text(value.to_owned()))
    }

    pub fn floats(self, name: &str, values: Vec<f32>) -> Self {
        self.attribute(name, Attribute::Floats(values))
    }

    pub fn texts(self, name: &str, values: &[&str]) -> Self {
        self.attribute(name, Attribute::Texts(values.iter().map(|&value| value.to_owned()).collect()))
    }

    pub fn dtype(self, name: &str, dtype: DType) -> Self {
        self.int(name, tensor::code(dtype))
    }

    pub fn one(self) -> Value<'a> {
        self.many(1)[0]
    }

    pub fn many(self, count: usize) -> Vec<Value<'a>> {
        let Self { builder, op, inputs, attributes } = self;
        let state = &mut *builder.0.borrow_mut();
        if !state.admits(&inputs) {
            return vec![builder.lacking(); count];
        }
        let attributes = Attributes(attributes.into());
        let operands: Vec<_> = inputs.iter().map(|&id| (id != ABSENT).then(|| state.values[id].typed)).collect();
        let is_random = op.starts_with("Random") || op == "Multinomial";
        let constant = !is_random && inputs.iter().all(|&id| state.values[id].constant);
        let types = state.probe.results(&state.origin, op, &attributes, &operands, count);
        let outputs: Vec<Id> = types.into_iter().map(|typed| state.add(typed, constant)).collect();
        if let (&[only], []) = (&outputs[..], &attributes.0[..]) {
            state.values[only].maker = Some((op, inputs[..].into()));
        }
        let values = outputs.iter().map(|&id| builder.value(id)).collect();
        state.nodes.push(Node { op, inputs, outputs, attributes, bodies: Vec::new() });
        values
    }
}
