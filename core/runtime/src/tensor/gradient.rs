//! Gradients of functions of tensors.

use std::sync::Weak;

use tensorweft_graph::{Callee, Error, Misuse, Op, Result};

use super::complex::stored_for_each;
use super::join::{Body, join};
use super::record::{inners, outputs_of, record_stored};
use super::{State, Tensor, Trace, TraceKind, failed, trace};

/// The gradients of `function`, which gives one number, with respect to each tensor of `at`.
///
/// See [`value_and_grad`].
pub fn grad(function: impl FnOnce(&[Tensor]) -> Tensor, at: &[&Tensor]) -> Vec<Tensor> {
    value_and_grad(function, at).1
}

/// The value of `function`, which gives one number, and its gradients with respect to each tensor of `at`.
///
/// They are lazy like any tensors, and carry any error. [`Tensor::eval_all`] computes them in one pass. The function
/// may take gradients itself. It cannot read the tensors that it is given, or what it makes of them.
pub fn value_and_grad(function: impl FnOnce(&[Tensor]) -> Tensor, at: &[&Tensor]) -> (Tensor, Vec<Tensor>) {
    try_value_and_grad(|followed| Ok(function(followed)), at)
        .unwrap_or_else(|error| (failed(error.clone()), vec![failed(error); at.len()]))
}

/// [`value_and_grad`] of a function that may fail.
pub fn try_value_and_grad(
    function: impl FnOnce(&[Tensor]) -> Result<Tensor>,
    at: &[&Tensor],
) -> Result<(Tensor, Vec<Tensor>)> {
    let trace = Trace::new(TraceKind::Gradient);
    let followed: Vec<Tensor> = at.iter().map(|x| trace.follow(x.identity())).collect();
    let start = trace::next_number();
    let value = function(&followed)?;
    drop(trace);
    differentiate(&value, &followed, start).map(|gradients| (value, gradients))
}

/// Whatever was made before `start` is an input.
fn differentiate(value: &Tensor, followed: &[Tensor], start: u64) -> Result<Vec<Tensor>> {
    let roots = inners(&Vec::from_iter([value].into_iter().chain(followed)))?;
    let whole = roots.iter().find(|each| !each.dtype.real().is_float());
    if let Some(whole) = whole.or(roots.first().filter(|value| value.dtype.is_complex())) {
        return Err(Error::misused(Misuse::DType, format!("there is no gradient of or for {}", whole.ty()))
            .with_help("cast it to a float dtype"));
    }
    if roots[0].ty().count() != 1 {
        return Err(Error::invalid(format!("a gradient is of one number, and the function gives {}", roots[0].ty()))
            .with_help("take its sum or its mean"));
    }
    let (mut graph, leaves) = join(&roots, &|tensor| tensor.born < start)?;
    let (output, inputs) = (graph.outputs[0], graph.outputs[1..].to_vec());
    let seed = graph.full(graph.dtype(output), 1, &Vec::from(graph.shape(output)))?;
    let gradients = graph.gradients(output, seed, &inputs)?.into_iter().zip(inputs);
    let outputs = gradients.map(|(gradient, input)| {
        gradient.map_or_else(|| graph.full(graph.dtype(input), 0, &Vec::from(graph.shape(input))), Ok)
    });
    graph.outputs = outputs.collect::<Result<_>>()?;
    Ok(stored_for_each(outputs_of(graph, leaves)?, followed))
}

/// The value that `function` gives for `at`, with the gradient that it also gives, as TensorFlow's `custom_gradient` does.
///
/// That is a function from the value's gradient to one for each tensor of `at`. It may use whatever `function` made.
pub fn custom_gradient<Backward: FnOnce(&Tensor) -> Vec<Tensor>>(
    function: impl FnOnce(&[Tensor]) -> (Tensor, Backward),
    at: &[&Tensor],
) -> Tensor {
    let forward = |given: &[Tensor]| {
        let (value, backward) = function(given);
        Ok((vec![value], |gradients: &[Tensor]| Ok(backward(&gradients[0]))))
    };
    Tensor::attempt(|| Ok(try_custom_gradient(forward, at)?.swap_remove(0)))
}

/// [`custom_gradient`] of functions that may fail, and of several values.
pub fn try_custom_gradient<Backward: FnOnce(&[Tensor]) -> Result<Vec<Tensor>>>(
    function: impl FnOnce(&[Tensor]) -> Result<(Vec<Tensor>, Backward)>,
    at: &[&Tensor],
) -> Result<Vec<Tensor>> {
    let arguments: Vec<Tensor> = at.iter().map(|x| x.identity()).collect();
    let start = trace::next_number();
    let (values, backward) = function(&arguments)?;
    let (_, leaves) = join(&inners(&Vec::from_iter(&values))?, &|tensor| tensor.born < start)?;
    let is_argument =
        |born: u64| arguments.iter().any(|argument| argument.inner().is_ok_and(|inner| inner.born == born));
    let closed_over: Vec<Tensor> = leaves
        .into_iter()
        .filter(|leaf| leaf.is_traced() && !is_argument(leaf.born))
        .map(|leaf| Tensor(Ok(leaf)))
        .collect();

    let mut body = Body::new(TraceKind::Transform("custom_gradient"));
    for value in &values {
        body.takes(value, 0)?;
    }
    let gradients = backward(&body.placeholders)?;
    if gradients.len() != at.len() {
        let message = format!("a custom gradient gives {} tensors, for {} arguments", gradients.len(), at.len());
        return Err(Error::invalid(message).with_help("return one for each"));
    }
    let (all_backward, saved) = body.finish(&gradients)?;
    // A gradient is linear, so each value has its own share, with zeros for the others' gradients.
    let marked = |(position, value): (usize, &Tensor)| {
        let operands: Vec<&Tensor> = [value].into_iter().chain(&arguments).chain(&closed_over).chain(&saved).collect();
        let results = record_stored(&operands, |graph, operands| {
            let mut backward = tensorweft_graph::Graph::new();
            let taken: Vec<_> =
                [&operands[..1], operands].concat().iter().map(|&x| backward.input(graph.ty(x).clone())).collect();
            let mut inputs = Vec::new();
            for &gradient in &all_backward.inputs()[..values.len()] {
                inputs.push(backward.full(all_backward.dtype(gradient), 0, all_backward.shape(gradient))?);
            }
            inputs[position] = taken[0];
            inputs.extend(&taken[taken.len() - saved.len()..]);
            backward.outputs = backward.inline(&all_backward, &inputs)?;
            graph.push_call(
                Callee::CustomGradient { backward: backward.into(), closed_over: closed_over.len() },
                operands,
            )
        });
        Ok(results?.swap_remove(0).stored_for(value))
    };
    values.iter().enumerate().map(marked).collect()
}

impl Tensor {
    /// The same values, which [`grad`] takes for constants.
    pub fn stop_gradient(&self) -> Tensor {
        let stopped = Self::record_as(("stop_gradient", &[]), &[self], &|graph, x| graph.push(Op::StopGradient, x));
        stopped.stored_for(self).changed(|inner| {
            // What is made from a placeholder still has no value.
            if !matches!(&*inner.state(), State::Pending(application, _) if application.is_abstract) {
                inner.trace = Weak::new();
            }
        })
    }
}
