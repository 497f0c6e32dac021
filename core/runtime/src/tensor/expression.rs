//! What one run computes, as a structure and the sizes and numbers that fill it. It takes no graph to find its program.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tensorweft_compiler::Data;
use tensorweft_graph::{DType, Identity};

use super::record::{Application, MAX_DEPTH};
use super::{Inner, State};

/// Each gives values, which are numbered in turn.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Instruction {
    Input { dtype: DType, rank: usize },
    Number(DType),
    Apply { structure: Identity, operands: Vec<usize> },
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Structure {
    pub instructions: Vec<Instruction>,
    pub outputs: Vec<usize>,
}

/// Each list is in the order of the instructions.
#[derive(Default)]
pub(super) struct Expression {
    pub structure: Structure,
    pub sizes: Vec<i64>,
    /// With their bits.
    pub numbers: Vec<(DType, u64)>,
    pub inputs: Vec<Data>,
    pub applications: Vec<Arc<Application>>,
}

/// What has to be computed before an expression can be.
#[derive(Default)]
pub(super) struct Prerequisites {
    /// Those that come from another device or from the host's calls, or have no value.
    pub singly: Vec<Arc<Inner>>,
    /// Those that are worth keeping, since they end a long chain or are being computed a second time.
    pub together: Vec<Arc<Inner>>,
}

impl Expression {
    /// `may_keep` says which tensors on the way a run of its own may give values. With `keeps_repeats`, those that an
    /// earlier run went through get one.
    pub fn of(
        roots: &[Arc<Inner>],
        may_keep: &dyn Fn(&Inner) -> bool,
        keeps_repeats: bool,
    ) -> Result<Self, Prerequisites> {
        let piece_of = |application: &Application| application.depth.saturating_sub(1) / MAX_DEPTH;
        let root_applications: Vec<Arc<Application>> = roots.iter().filter_map(|root| root.application()).collect();
        let last_piece = root_applications.iter().map(|application| piece_of(application)).max().unwrap_or(0);
        let is_root =
            |application: &Arc<Application>| root_applications.iter().any(|root| Arc::ptr_eq(root, application));

        let mut expression = Self::default();
        let mut prerequisites = Prerequisites::default();
        // The first value of each tensor and each op. `held` keeps their addresses from being used twice.
        let mut values: HashMap<*const (), usize> = HashMap::new();
        let mut held = Vec::new();
        let mut count = 0;
        let mut stack: Vec<_> = roots.iter().rev().cloned().collect();
        while let Some(tensor) = stack.pop() {
            if values.contains_key(&Arc::as_ptr(&tensor).cast()) {
                continue;
            }
            let state = tensor.state().clone();
            let mut value = count;
            count += 1;
            match state {
                State::Ready(data) => expression.input(data),
                State::Number(number) => {
                    expression.structure.instructions.push(Instruction::Number(tensor.dtype));
                    expression.numbers.push((tensor.dtype, number.to_bits(tensor.dtype)));
                }
                State::Moved(_) | State::Placeholder(_) => prerequisites.singly.push(tensor.clone()),
                State::Pending(application, output) => {
                    let fragment = &application.fragment;
                    let is_worth_keeping = piece_of(&application) < last_piece
                        || (keeps_repeats && application.was_computed.load(Ordering::Relaxed));
                    let can_wait = || !fragment.is_view && may_keep(&tensor) && !is_root(&application);
                    if fragment.has_call && can_wait() {
                        prerequisites.singly.push(tensor.clone());
                    } else if is_worth_keeping && can_wait() {
                        prerequisites.together.push(tensor.clone());
                    } else if let Some(first) = values.get(&Arc::as_ptr(&application).cast()) {
                        (value, count) = (first + output, value);
                    } else {
                        count = value;
                        let value_of = |operand: &Arc<Inner>| values.get(&Arc::as_ptr(operand).cast()).copied();
                        let Some(operands) = application.operands.iter().map(value_of).collect() else {
                            stack.push(tensor);
                            stack.extend(application.operands.iter().rev().cloned());
                            continue;
                        };
                        values.insert(Arc::as_ptr(&application).cast(), count);
                        count += fragment.results.len();
                        value += output;
                        expression.apply(application, operands);
                    }
                }
            }
            values.insert(Arc::as_ptr(&tensor).cast(), value);
            held.push(tensor);
        }
        expression.structure.outputs = roots.iter().map(|root| values[&Arc::as_ptr(root).cast()]).collect();
        if prerequisites.singly.is_empty() && prerequisites.together.is_empty() {
            Ok(expression)
        } else {
            Err(prerequisites)
        }
    }

    fn input(&mut self, data: Data) {
        self.structure.instructions.push(Instruction::Input { dtype: data.dtype(), rank: data.shape().len() });
        self.sizes.extend(data.shape().iter().map(|&size| size as i64));
        self.inputs.push(data);
    }

    fn apply(&mut self, application: Arc<Application>, operands: Vec<usize>) {
        let digest = application.fragment.digest();
        self.structure.instructions.push(Instruction::Apply { structure: digest.structure, operands });
        self.sizes.extend(&digest.sizes);
        self.applications.push(application);
    }
}

impl Inner {
    pub(super) fn application(&self) -> Option<Arc<Application>> {
        if let State::Pending(application, _) = &*self.state() { Some(application.clone()) } else { None }
    }
}
