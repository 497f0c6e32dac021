//! Moves what follows from constant inputs alone out of a step: the keys and values of cross-attention.

use std::collections::HashMap;

use tensorweft_compiler::extract;
use tensorweft_graph::{Graph, Op, Result, Value};

use super::decoder::NEW;
use crate::kv_cache::PAST;

/// What a value follows from. Each is the greatest of its operands'.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Weights,
    ConstantInputs,
    /// The same, through a composite op, so that it is worth keeping.
    Costly,
    Step,
}

/// The step, with the prelude's results as further inputs, and the prelude, which takes the constant inputs.
pub(super) fn split(step: Graph, is_constant: &dyn Fn(usize) -> bool) -> Result<(Graph, Option<Graph>)> {
    let mut origins: Vec<Origin> = Vec::new();
    for (_, node) in step.nodes() {
        let mut op = node.op.clone();
        let varies = op.dims_mut().iter().flat_map(|dim| dim.symbols()).any(|symbol| [NEW, PAST].contains(&&*symbol));
        let origin = node.inputs.iter().map(|input| origins[input.index()]).max().unwrap_or(Origin::Weights);
        origins.push(match node.op {
            Op::Input(position) if is_constant(position) => Origin::ConstantInputs,
            Op::Input(_) => Origin::Step,
            _ if varies => Origin::Step,
            // A broadcast would be stored whole.
            Op::Broadcast(_) if origin == Origin::Costly => Origin::Step,
            Op::Composite(_) if origin == Origin::ConstantInputs => Origin::Costly,
            _ => origin,
        });
    }
    let uses = step.use_counts();
    let readers = step.nodes().filter(|(value, _)| origins[value.index()] == Origin::Step && uses[value.index()] > 0);
    let mut kept: Vec<Value> = readers.flat_map(|(_, node)| node.inputs.iter().copied()).collect();
    kept.retain(|value| origins[value.index()] == Origin::Costly);
    kept.sort();
    kept.dedup();
    if kept.is_empty() {
        return Ok((step, None));
    }

    let mut prelude = Graph::new();
    let constants = step.inputs().iter().enumerate().filter(|(position, _)| is_constant(*position));
    let mut moved: HashMap<Value, Value> =
        constants.map(|(_, &input)| (input, prelude.input(step.ty(input).clone()))).collect();
    for &value in &kept {
        let output = extract(&step, value, &mut prelude, &mut moved, &mut |_, _| None)?;
        prelude.outputs.push(output);
    }

    let mut rest = Graph::new();
    let inputs: Vec<Value> = step.inputs().iter().map(|&input| rest.input(step.ty(input).clone())).collect();
    let given: HashMap<Value, Value> = kept.iter().map(|&value| (value, rest.input(step.ty(value).clone()))).collect();
    rest.outputs = step.replay(&mut rest, &inputs, |_, value, _| Ok(given.get(&value).copied()))?;
    Ok((rest, Some(prelude)))
}
