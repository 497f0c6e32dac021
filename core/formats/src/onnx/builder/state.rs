//! What has been built so far.

use std::collections::BTreeMap;
use std::rc::Rc;

use tensorweft_graph::{Array, Error};

use super::probe::{Probe, Typed};
use crate::onnx::attributes::Attributes;
use crate::onnx::host_ops::assertion;
use crate::onnx::missing::Missing;
use crate::onnx::notes::NoteKind;

/// A value's position in [`State::values`].
pub type Id = usize;

/// An optional input that is left out.
pub const ABSENT: Id = 0;
/// The result of something that is not supported, and all that is made from it.
pub const LACKING: Id = 1;
/// The error of asking either of those two for its shape or its elements.
pub const NO_OPERAND: &str = "an operand is missing";

#[derive(Clone)]
pub struct Info {
    /// The node or weight of the file that it belongs to.
    pub origin: String,
    pub typed: Typed,
    /// Whether it is made from weights and constants alone.
    pub constant: bool,
    /// The real and the imaginary part. No node defines such a value.
    pub parts: Option<[Id; 2]>,
    /// The tensor whose rows a sequence holds.
    pub rows_of: Option<Id>,
    /// The op and the inputs of its node, if that has no attributes.
    pub maker: Option<(&'static str, Rc<[Id]>)>,
}

pub struct Node {
    pub op: &'static str,
    pub inputs: Vec<Id>,
    pub outputs: Vec<Id>,
    pub attributes: Attributes,
    pub bodies: Vec<(&'static str, Body)>,
}

impl Node {
    /// If so, it is needed though nothing reads it.
    pub fn asserts(&self) -> bool {
        self.op == assertion::OP || self.bodies.iter().any(|(_, body)| body.asserts())
    }
}

pub struct Body {
    pub inputs: Vec<Id>,
    pub nodes: Vec<Node>,
    pub results: Vec<Id>,
}

impl Body {
    pub fn asserts(&self) -> bool {
        self.nodes.iter().any(Node::asserts)
    }
}

pub struct Assertion {
    pub origin: String,
    pub condition: Id,
    pub message: String,
}

pub struct Note {
    pub kind: NoteKind,
    pub text: String,
    /// The subject, and perhaps a value and a gate.
    pub operands: Vec<Id>,
}

#[derive(Default)]
pub struct State {
    pub values: Vec<Info>,
    /// Those of the innermost body that is being built.
    pub nodes: Vec<Node>,
    pub assertions: Vec<Assertion>,
    pub notes: Vec<Note>,
    /// The nodes whose assertions rest on what is lacking.
    pub unchecked: Vec<String>,
    pub weights: Vec<(Id, Array)>,
    pub inputs: Vec<Id>,
    pub origin: String,
    pub probe: Probe,
    pub missing: Missing,
    /// What is missing only if an output is made from it, each with its node.
    pub withheld: Vec<(String, String)>,
    pub op_counts: BTreeMap<String, usize>,
    pub depth: usize,
    pub work: usize,
}

impl State {
    pub fn add(&mut self, typed: Typed, constant: bool) -> Id {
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
    pub fn admits(&mut self, ids: &[Id]) -> bool {
        if ids.iter().any(|&id| self.values[id].parts.is_some()) {
            _ = self.missing.note::<()>("node", &self.origin, Err(Error::unsupported("this use of complex numbers")));
            return false;
        }
        !ids.contains(&LACKING)
    }
}
