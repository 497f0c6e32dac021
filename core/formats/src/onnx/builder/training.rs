//! Notes on how the model trains. The nodes that only they need stay out of the model's graph.

use super::nodes::{Builder, Value};
use super::state::{Id, LACKING, Note};
use crate::onnx::notes::NoteKind;

impl Builder {
    pub fn note(&self, kind: NoteKind, text: &str, operands: &[Value]) {
        let operands: Vec<Id> = operands.iter().map(|operand| operand.id).collect();
        if operands.iter().all(|&id| id > LACKING) {
            self.0.borrow_mut().notes.push(Note { kind, text: text.to_owned(), operands });
        }
    }
}

impl Value<'_> {
    /// Itself in a run, and `other` in training, unless the parameter `gate` is frozen.
    pub fn or_in_training(self, other: Self, gate: Option<Self>) -> Self {
        let either = self.map("Identity");
        if either.id > LACKING {
            let typed = self.typed();
            self.builder.0.borrow_mut().values[either.id].typed = typed;
        }
        let operands: Vec<Self> = [either, other].into_iter().chain(gate).collect();
        self.builder.note(NoteKind::Replace, "", &operands);
        either
    }

    /// Itself outside training. Other readers of it are not refused.
    pub fn refusing_training(self, what: &str) -> Self {
        let same = self.or_in_training(self, None);
        same.refuse_training(what);
        same
    }

    /// Training fails if it needs this value, because of `what`.
    pub fn refuse_training(self, what: &str) {
        let text = format!("{what}, at {:?},", self.builder.0.borrow().origin);
        self.builder.note(NoteKind::Refusal, &text, &[self]);
    }
}
