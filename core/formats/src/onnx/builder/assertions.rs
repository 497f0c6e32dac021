//! Conditions that a run must meet.
//!
//! The host checks them, so they wait for the end of their body, where they cut no fused subgraph in two.

use tensorweft_graph::{Array, DType};

use super::nodes::{Builder, Value};
use super::state::{Assertion, Id, LACKING, Node};
use crate::onnx::attributes::{Attribute, Attributes};
use crate::onnx::host_ops::assertion;

impl Builder {
    /// Fails a run with `message` unless the bool scalar `condition` is true.
    pub fn assert(&self, condition: Value, message: &str) {
        let origin = self.0.borrow().origin.clone();
        self.defer(Assertion { origin, condition: condition.id, message: message.to_owned() });
    }

    /// Does `work`, which only assertions need. What is not supported in it matters only if a condition is made from
    /// that, as the text for a message is not.
    pub fn for_assertions<T>(&self, work: impl FnOnce() -> T) -> T {
        let missing = std::mem::take(&mut self.0.borrow_mut().missing);
        let result = work();
        self.0.borrow_mut().missing = missing;
        result
    }

    fn defer(&self, assertion: Assertion) {
        if assertion.condition == LACKING {
            self.0.borrow_mut().unchecked.push(assertion.origin);
        } else if self.value(assertion.condition).as_number().is_none_or(|truth| truth == 0.0) {
            self.0.borrow_mut().assertions.push(assertion);
        }
    }

    /// Moves the assertions of the arm that has just been built out of it, if their conditions are constants or were
    /// made before the value `first`. `tf.debugging` puts each in a branch, which then has nothing left to do.
    pub(super) fn take_hoistable(&self, first: Id) -> Vec<Assertion> {
        let all = std::mem::take(&mut self.0.borrow_mut().assertions);
        let (hoisted, kept) = all.into_iter().partition(|assertion| {
            assertion.condition < first || self.value(assertion.condition).as_number().is_some()
        });
        self.0.borrow_mut().assertions = kept;
        hoisted
    }

    /// Asserts what an arm did, for the runs in which `condition` has this `truth`.
    pub(super) fn assert_hoisted(&self, hoisted: Vec<Assertion>, condition: Value, truth: bool) {
        for assertion in hoisted {
            let skipped = if truth { condition.map("Not") } else { condition };
            let asserted = self.value(assertion.condition);
            // A constant is false here, and has ended with the arm.
            let holds = if asserted.as_number().is_some() { skipped } else { skipped.with("Or", asserted) };
            self.defer(Assertion { condition: holds.id, ..assertion });
        }
    }

    /// Ends the current body with the nodes of its assertions.
    pub(super) fn emit_assertions(&self) {
        let assertions = std::mem::take(&mut self.0.borrow_mut().assertions);
        for Assertion { origin, condition, message } in assertions {
            let state = &mut *self.0.borrow_mut();
            let typed = state.probe.constant(Array::scalar(DType::Bool, true));
            let output = state.add(typed, false);
            state.values[output].origin = origin;
            state.nodes.push(Node {
                op: assertion::OP,
                inputs: vec![condition],
                outputs: vec![output],
                attributes: Attributes([("message".to_owned(), Attribute::Text(message))].into()),
                bodies: Vec::new(),
            });
        }
    }
}
