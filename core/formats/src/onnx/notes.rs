//! What a translated file says of how its model trains.
//!
//! The notes, and the nodes that only training needs, are a graph in ONNX's `training_info`, which no runtime runs. So
//! they reach the browser's engine, and an export keeps them.

use tensorweft_graph::{Result, Slot};

use super::node::Node;
use super::wire::Message;
use crate::diagnose::damaged;

pub const MODEL_TRAINING: u64 = 20;
pub const TRAINING_GRAPH: u64 = 2;
const GRAPH_NAME: u64 = 2;
/// The name of that graph, and the domain of the notes among its nodes.
pub const DOMAIN: &str = "tensorweft.training";

#[derive(Clone, Copy, PartialEq)]
pub enum NoteKind {
    /// These three say that the subject is a parameter of that kind.
    Learning,
    Frozen,
    State,
    /// The subject is the output of the layer that the text names.
    Layer,
    /// In training, the `Identity` that makes the subject reads the value.
    Replace,
    /// The value is the subject after a step.
    Update,
    /// The value is added to the loss.
    Penalty,
    /// The value is the subject within its bounds, to which it is set after each update.
    Constraint,
    /// The text says what cannot be trained.
    Refusal,
}

const OP_TYPES: [(NoteKind, &str); 9] = [
    (NoteKind::Learning, "Learning"),
    (NoteKind::Frozen, "Frozen"),
    (NoteKind::State, "State"),
    (NoteKind::Layer, "Layer"),
    (NoteKind::Replace, "Replace"),
    (NoteKind::Update, "Update"),
    (NoteKind::Penalty, "Penalty"),
    (NoteKind::Constraint, "Constraint"),
    (NoteKind::Refusal, "Refusal"),
];

#[cfg(feature = "translate")]
impl NoteKind {
    pub fn op_type(self) -> &'static str {
        OP_TYPES.iter().find(|(kind, _)| *kind == self).map_or("", |(_, op_type)| op_type)
    }
}

/// It holds where its subject is used, unless that or its gate is a frozen parameter.
pub struct Note {
    pub kind: NoteKind,
    pub text: String,
    pub subject: Slot,
    /// The subject again, for the kinds that have no value.
    pub value: Slot,
    pub gate: Option<Slot>,
}

impl Note {
    /// An operand is `None` if nothing defines it.
    pub fn new(op_type: &str, text: String, operands: &[Option<Slot>]) -> Result<Self> {
        let invalid = || damaged(format!("its training note {op_type:?} is not valid"));
        let &(kind, _) = OP_TYPES.iter().find(|(_, known)| *known == op_type).ok_or_else(invalid)?;
        let operand = |position: usize| operands.get(position).map(|slot| slot.ok_or_else(invalid)).transpose();
        let subject = operand(0)?.ok_or_else(invalid)?;
        Ok(Self { kind, text, subject, value: operand(1)?.unwrap_or(subject), gate: operand(2)? })
    }
}

#[derive(Default)]
pub struct Notes {
    pub all: Vec<Note>,
    /// They make the notes' values.
    pub nodes: Vec<Node>,
}

/// The graph of a file's notes. Training graphs of other tools are not read.
pub fn graph_in(file: &Message) -> Result<Option<Message>> {
    let Some(training) = file.message(MODEL_TRAINING)? else { return Ok(None) };
    Ok(training.message(TRAINING_GRAPH)?.filter(|graph| graph.text(GRAPH_NAME).is_ok_and(|name| name == DOMAIN)))
}
