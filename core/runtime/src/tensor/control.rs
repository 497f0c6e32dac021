//! Branches and loops that depend on values, and so can be traced; and sums over ranks.

use std::sync::Arc;

use tensorweft_graph::{Callee, Communicator, DType, Error, Result};

use super::complex::stored_for_each;
use super::join::Body;
use super::record::record_stored;
use super::{Tensor, TraceKind, ty};
use crate::calls::Summation;

/// What `yes` gives for `operands` if `condition` is true, and else what `no` does.
///
/// Both are computed, and the results are chosen between. The other's gradient is left out even if it is not finite.
///
/// # Errors
/// If `condition` is not one bool, if the branches give different types, or if an op was refused.
pub fn cond(
    condition: &Tensor,
    yes: impl FnOnce(&[Tensor]) -> Vec<Tensor>,
    no: impl FnOnce(&[Tensor]) -> Vec<Tensor>,
    operands: &[&Tensor],
) -> Result<Vec<Tensor>> {
    try_cond(condition, |given| Ok(yes(given)), |given| Ok(no(given)), operands)
}

/// [`cond`] with branches that may fail.
pub fn try_cond(
    condition: &Tensor,
    yes: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
    no: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
    operands: &[&Tensor],
) -> Result<Vec<Tensor>> {
    let truth = ty(condition)?;
    if truth.dtype != DType::Bool || truth.count() != 1 {
        return Err(Error::invalid(format!("the condition of a cond is {truth}"))
            .with_help("give one bool; to choose element by element, use `select`"));
    }
    let condition = condition.reshape(&[]);
    let guarded = |x: &&Tensor, is_taken: &Tensor| match x.dtype() {
        Ok(dtype) if dtype.real().is_float() => is_taken.select(x, x.stop_gradient()),
        _ => (*x).clone(),
    };
    let if_true = yes(&Vec::from_iter(operands.iter().map(|x| guarded(x, &condition))))?;
    let if_false = no(&Vec::from_iter(operands.iter().map(|x| guarded(x, &!&condition))))?;
    let types =
        |results: &[Tensor]| results.iter().map(|result| Ok(ty(result)?.to_string())).collect::<Result<Vec<_>>>();
    if types(&if_true)? != types(&if_false)? {
        let [first, second] = [types(&if_true)?, types(&if_false)?].map(|types| types.join(", "));
        return Err(Error::invalid(format!("one branch of a cond gives ({first}), and the other ({second})"))
            .with_help("return the same dtypes and shapes from both"));
    }
    Ok(if_true.iter().zip(&if_false).map(|(yes, no)| condition.select(yes, no)).collect())
}

/// Replaces `init` with what `body` makes of it for as long as `condition` gives true, as JAX's `while_loop` does.
///
/// Each function is called once, and cannot read what it is given. There is no gradient; [`scan`](super::scan) has one.
///
/// # Errors
/// If `condition` does not give one bool, if `body` changes the types, or if an op was refused.
pub fn while_loop(
    condition: impl FnOnce(&[Tensor]) -> Tensor,
    body: impl FnOnce(&[Tensor]) -> Vec<Tensor>,
    init: &[&Tensor],
) -> Result<Vec<Tensor>> {
    try_while_loop(|carried| Ok(condition(carried)), |carried| Ok(body(carried)), init)
}

/// [`while_loop`] with functions that may fail.
pub fn try_while_loop(
    condition: impl FnOnce(&[Tensor]) -> Result<Tensor>,
    step: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
    init: &[&Tensor],
) -> Result<Vec<Tensor>> {
    let mut traced = Body::new(TraceKind::Transform("while_loop"));
    for value in init {
        traced.takes(value, 0)?;
    }
    let mut outputs = vec![condition(&traced.placeholders)?];
    outputs.extend(step(&traced.placeholders)?);
    if outputs.len() != init.len() + 1 {
        let given = outputs.len() - 1;
        return Err(Error::invalid(format!(
            "a while_loop starts with {} values, and its body gives {given}",
            init.len()
        ))
        .with_help("return one for each"));
    }
    let (mut condition, captured) = traced.finish(&outputs)?;
    let mut body = condition.clone();
    body.outputs = condition.outputs.split_off(1);
    let operands: Vec<&Tensor> = init.iter().copied().chain(&captured).collect();
    let last = record_stored(&operands, |graph, operands| {
        graph.push_call(Callee::While { condition: condition.into(), body: body.into() }, operands)
    })?;
    Ok(stored_for_each(last, &outputs[1..]))
}

/// `vector` must be computed for this call alone.
pub fn all_reduce(vector: &Tensor, summation: &Arc<Summation>) -> Tensor {
    let callee = Callee::AllReduce(Communicator(summation.clone()));
    Tensor::record(&[vector], |graph, operands| Ok(graph.push_call(callee, operands)?[0]))
}
