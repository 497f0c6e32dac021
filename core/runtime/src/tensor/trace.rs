//! Follows what is made from some tensors, to turn it into a graph.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use tensorweft_graph::{DType, Graph, Result, TensorType, dims};

use super::join::join;
use super::{Inner, Shape, State, Tensor, failed, stored_data};
use crate::DeviceHandle;

thread_local!(static LABEL: RefCell<Arc<str>> = RefCell::default());

/// While it lives, what depends on its tensors keeps its history, and so cannot be read.
pub struct Trace(Arc<TraceId>);

/// An outer trace is less than those within it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TraceId {
    number: u64,
    pub(super) kind: TraceKind,
}

/// Whose code is being traced, for messages.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TraceKind {
    Jit,
    Gradient,
    /// The function of a `scan`, a `while_loop`, a `cond` or a `vmap`, by that name.
    Transform(&'static str),
    Network,
}

impl Default for Trace {
    fn default() -> Self {
        Self::new(TraceKind::Network)
    }
}

impl Trace {
    pub(crate) fn new(kind: TraceKind) -> Self {
        Self(Arc::new(TraceId { number: next_number(), kind }))
    }

    /// A tensor that has no value.
    pub fn placeholder(&self, dtype: DType, shape: &[usize]) -> Tensor {
        self.symbolic(TensorType::new(dtype, dims(shape)), None)
    }

    /// A placeholder whose sizes may be symbols.
    pub fn symbolic(&self, ty: TensorType, device: Option<DeviceHandle>) -> Tensor {
        let state = State::Placeholder(self.0.kind);
        Shape::of(&ty).map_or_else(failed, |shape| self.follow(Tensor::with_state(ty.dtype, shape, device, state)))
    }

    /// Whether `tensor` depends on a trace that began before this one.
    pub(crate) fn is_inside_that_of(&self, tensor: &Tensor) -> bool {
        tensor.inner().ok().and_then(|inner| inner.trace.upgrade()).is_some_and(|outermost| outermost < self.0)
    }

    /// Takes on a new tensor, unless an outer trace has it.
    pub(super) fn follow(&self, tensor: Tensor) -> Tensor {
        tensor.changed(|inner| {
            if !inner.is_traced() {
                inner.trace = Arc::downgrade(&self.0)
            }
        })
    }

    /// The graph from `placeholders` to `outputs`. Any other tensor that they are made from becomes a constant.
    pub async fn graph(&self, placeholders: &[&Tensor], outputs: &[&Tensor]) -> Result<Graph> {
        let roots = outputs.iter().map(|output| output.inner().cloned()).collect::<Result<Vec<_>>>()?;
        let ((joined, leaves), mut graph) = (join(&roots, &|_| false)?, Graph::new());
        let mut inputs = HashMap::new();
        for placeholder in placeholders {
            inputs.insert(placeholder.inner()?.born, graph.input(placeholder.inner()?.stored_ty()));
        }
        let mut operands = Vec::new();
        for leaf in leaves {
            operands.push(match inputs.get(&leaf.born) {
                Some(&input) => input,
                None => graph.constant(stored_data(&Tensor(Ok(leaf))).await?.read().await?),
            });
        }
        graph.outputs = graph.inline(&joined, &operands)?;
        Ok(graph)
    }
}

/// The positions of those `inputs` from which `x` is still to be computed, in rising order.
pub fn dependencies(x: &Tensor, inputs: &[Tensor]) -> Result<Vec<usize>> {
    // What has been reached, by its number. The search ends at an input.
    let mut reached = HashMap::new();
    for input in inputs {
        reached.insert(input.inner()?.born, false);
    }
    let mut pending = vec![x.inner()?.clone()];
    while let Some(inner) = pending.pop() {
        if reached.insert(inner.born, true).is_none() {
            match &*inner.state() {
                State::Pending(application, _) => pending.extend(application.operands.iter().cloned()),
                State::Moved(source) => pending.push(source.clone()),
                _ => {}
            }
        }
    }
    let is_reached = |input: &Tensor| input.inner().is_ok_and(|inner| reached[&inner.born]);
    Ok((0..inputs.len()).filter(|&position| is_reached(&inputs[position])).collect())
}

/// Names the nodes of the ops that `work` records.
pub fn labelled<T>(label: &str, work: impl FnOnce() -> T) -> T {
    let outer = LABEL.replace(label.into());
    let result = work();
    LABEL.set(outer);
    result
}

pub(super) fn label() -> Arc<str> {
    LABEL.with_borrow(Arc::clone)
}

pub(super) fn next_number() -> u64 {
    static MADE: AtomicU64 = AtomicU64::new(0);
    MADE.fetch_add(1, Ordering::Relaxed)
}

pub(super) fn outermost(operands: &[Arc<Inner>]) -> Weak<TraceId> {
    operands.iter().filter_map(|operand| operand.trace.upgrade()).min().as_ref().map_or_else(Weak::new, Arc::downgrade)
}
