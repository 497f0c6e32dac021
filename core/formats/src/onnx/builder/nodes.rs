//! Adds inputs, weights and nodes, within the limits on a model's size.

use std::cell::RefCell;

use tensorweft_graph::{Array, DType, Error, ErrorKind, MAX_RANK, Result};

use super::probe::{Sizes, Typed};
use super::state::{ABSENT, Id, LACKING, NO_OPERAND, Node, State};
use crate::diagnose::damaged;
use crate::onnx::attributes::{Attribute, Attributes};
use crate::onnx::tensor;

/// Functions that call each other several times can make a small file into any number of nodes.
const MAX_NODES: usize = 1_000_000;
/// Of calls, branches and loops together.
const MAX_DEPTH: usize = 48;
const ENTRIES_A_NODE: usize = 256;
/// Each value is named after its node, and a longer name is cut.
const MAX_NAME_BYTES: usize = 512;

#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub builder: &'a Builder,
    pub(super) id: Id,
}

pub struct Builder(pub(super) RefCell<State>);

impl Builder {
    pub fn new() -> Self {
        let mut state = State::default();
        assert_eq!([(); 2].map(|()| state.add(Typed::unknown(DType::F32), true)), [ABSENT, LACKING]);
        Self(RefCell::new(state))
    }

    pub(super) fn value(&self, id: Id) -> Value<'_> {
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
