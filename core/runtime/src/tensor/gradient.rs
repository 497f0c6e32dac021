//! Gradients of functions of tensors.

use std::sync::Weak;

use tensorweft_graph::{Error, Op, Result};

use super::evaluate::join;
use super::{Tensor, Trace, TraceKind, failed};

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
    let trace = Trace::new(TraceKind::Gradient);
    let followed: Vec<Tensor> = at.iter().map(|x| trace.follow(x.apply(|_, x| Ok(x)))).collect();
    let start = super::trace::next_number();
    let value = function(&followed);
    drop(trace);
    let gradients = differentiate(&value, &followed, start).unwrap_or_else(|error| vec![failed(error); at.len()]);
    (value, gradients)
}

/// Whatever was made before `start` is an input.
fn differentiate(value: &Tensor, followed: &[Tensor], start: u64) -> Result<Vec<Tensor>> {
    let roots = [value].into_iter().chain(followed).map(|each| each.inner().cloned()).collect::<Result<Vec<_>>>()?;
    if let Some(whole) = roots.iter().find(|each| !each.dtype.is_float()) {
        return Err(Error::invalid(format!("there is no gradient of or for {}", whole.ty()))
            .with_help("cast it to a float dtype"));
    }
    if roots[0].ty().count() != 1 {
        return Err(Error::invalid(format!("a gradient is of one number, and the function gives {}", roots[0].ty()))
            .with_help("take its sum or its mean"));
    }
    let (mut graph, leaves) = join(&roots, |tensor| tensor.born < start)?;
    let (output, inputs) = (graph.outputs[0], graph.outputs[1..].to_vec());
    let seed = graph.full(graph.dtype(output), 1, &Vec::from(graph.shape(output)))?;
    let gradients = graph.gradients(output, seed, &inputs)?.into_iter().zip(inputs);
    let outputs = gradients.map(|(gradient, input)| {
        gradient.map_or_else(|| graph.full(graph.dtype(input), 0, &Vec::from(graph.shape(input))), Ok)
    });
    graph.outputs = outputs.collect::<Result<_>>()?;
    Tensor::outputs_of(graph, &leaves)
}

impl Tensor {
    /// The same values, which [`grad`] takes for constants.
    pub fn stop_gradient(&self) -> Tensor {
        self.apply(|graph, x| graph.push(Op::StopGradient, &[x])).changed(|inner| inner.trace = Weak::new())
    }
}
