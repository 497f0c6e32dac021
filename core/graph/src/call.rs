//! Ops that no kernel computes. The runtime cuts a graph at each, and has the host carry it out.
//!
//! As with a scan, a call has one node for each result, and those share the callee and the operands.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::{DType, Factorisation, Graph, Op, Result, TensorType, Value};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Callee {
    /// A complex matrix has a last axis for its two parts.
    Factorise { method: Factorisation, is_complex: bool },
    /// Both graphs take all operands. While `condition` gives true, the outputs of `body` replace the first operands,
    /// which in the end are the results.
    While { condition: Box<Graph>, body: Box<Graph> },
    /// Its first operand, whose gradient goes to the next ones as `backward` says: that takes the gradient and all
    /// operands, and has an output for each. The `closed_over` operands after those must need no gradient.
    CustomGradient { backward: Box<Graph>, closed_over: usize },
    /// The sum of its one operand over the ranks of a job.
    AllReduce(Communicator),
}

/// What the runtime sums with. Each is equal to itself alone.
#[derive(Clone, Debug)]
pub struct Communicator(pub Arc<dyn Any + Send + Sync>);

impl PartialEq for Communicator {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Communicator {}

impl Hash for Communicator {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).addr().hash(state);
    }
}

impl Callee {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Factorise { method, .. } => method.name(),
            Self::While { .. } => "while_loop",
            Self::CustomGradient { .. } => "custom_gradient",
            Self::AllReduce(_) => "all_reduce",
        }
    }

    pub fn result_count(&self) -> usize {
        match self {
            Self::Factorise { method, .. } => method.result_count(),
            Self::While { body, .. } => body.outputs.len(),
            Self::CustomGradient { .. } | Self::AllReduce(_) => 1,
        }
    }

    pub(crate) fn graphs(&self) -> Vec<&Graph> {
        match self {
            Self::Factorise { .. } | Self::AllReduce(_) => Vec::new(),
            Self::While { condition, body } => vec![condition, body],
            Self::CustomGradient { backward, .. } => vec![backward],
        }
    }

    pub(crate) fn with_graphs(&self, change: impl Fn(&Graph) -> Result<Graph>) -> Result<Self> {
        Ok(match self {
            Self::Factorise { .. } | Self::AllReduce(_) => self.clone(),
            Self::While { condition, body } => {
                Self::While { condition: change(condition)?.into(), body: change(body)?.into() }
            }
            Self::CustomGradient { backward, closed_over } => {
                Self::CustomGradient { backward: change(backward)?.into(), closed_over: *closed_over }
            }
        })
    }

    /// The type of one result, or why the operands do not fit.
    pub(crate) fn result_type(
        &self,
        graph: &mut Graph,
        operands: &[TensorType],
        result: usize,
    ) -> Result<TensorType, String> {
        self.graphs().into_iter().for_each(|inner| graph.assume_guards_of(inner));
        match self {
            Self::AllReduce(_) => Ok(operands[0].clone()),
            Self::Factorise { method, is_complex } => {
                Ok(method.result_types(graph, operands, *is_complex)?.swap_remove(result))
            }
            Self::While { condition, body } => {
                let truth = condition.ty(condition.outputs[0]);
                if truth.dtype != DType::Bool || truth.count() != 1 {
                    return Err(format!("its condition is {truth}, and must be one bool"));
                }
                let (before, after) = (&operands[result], body.ty(body.outputs[result]));
                match graph.assume_same_type(before, after) {
                    true => Ok(before.clone()),
                    false => Err(format!("carried value {result} is {before} before a step, and {after} after it")),
                }
            }
            Self::CustomGradient { backward, .. } => {
                for (position, (&gradient, argument)) in backward.outputs.iter().zip(&operands[1..]).enumerate() {
                    let gradient = backward.ty(gradient);
                    if !graph.assume_same_type(gradient, argument) {
                        return Err(format!("argument {position} is {argument}, and its gradient {gradient}"));
                    }
                }
                Ok(operands[0].clone())
            }
        }
    }
}

impl Graph {
    /// Adds a call, and gives its results.
    pub fn push_call(&mut self, callee: Callee, operands: &[Value]) -> Result<Vec<Value>> {
        let callee = Arc::new(callee);
        (0..callee.result_count())
            .map(|result| self.push(Op::Call { callee: callee.clone(), result }, operands))
            .collect()
    }

    /// In the manner of [`Graph::assume_equal`].
    pub(crate) fn assume_same_type(&mut self, a: &TensorType, b: &TensorType) -> bool {
        a.dtype == b.dtype
            && a.shape.len() == b.shape.len()
            && a.shape.iter().zip(&b.shape).all(|(a, b)| self.assume_equal(a, b))
    }
}
