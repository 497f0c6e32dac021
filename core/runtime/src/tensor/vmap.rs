//! Maps a function over the first axis of tensors, with no loop.

use tensorweft_graph::{Error, Result};

use super::complex::stored_for_each;
use super::join::Body;
use super::record::record_stored;
use super::{Tensor, TraceKind};

/// Applies `function` to each entry along the first axis of `xs`, and stacks its results, as JAX's `vmap` does.
///
/// It is called once, and cannot read what it is given. Any other tensor that it uses is the same for all entries.
///
/// # Errors
/// If `xs` is empty or its lengths differ, or if an op was refused.
pub fn vmap(function: impl FnOnce(&[Tensor]) -> Vec<Tensor>, xs: &[&Tensor]) -> Result<Vec<Tensor>> {
    try_vmap(|entries| Ok(function(entries)), xs)
}

/// [`vmap`] of a function that may fail.
pub fn try_vmap(function: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>, xs: &[&Tensor]) -> Result<Vec<Tensor>> {
    let first = xs.first().ok_or_else(|| Error::invalid("vmap needs a tensor to map over"))?;
    let size = first.size(0).map_err(|error| error.at("vmap"))?.0;
    let mut body = Body::new(TraceKind::Transform("vmap"));
    for x in xs {
        let length = x.size(0).map_err(|error| error.at("vmap"))?.0;
        if (&length - &size).known().is_some_and(|difference| difference != 0) {
            return Err(Error::invalid(format!("vmap is given the lengths {size} and {length}"))
                .with_help("give all mapped axes the same size"));
        }
        body.takes(x, 1)?;
    }
    let outputs = function(&body.placeholders)?;
    let (body, captured) = body.finish(&outputs)?;
    let operands: Vec<&Tensor> = xs.iter().copied().chain(&captured).collect();
    let batched: Vec<bool> = (0..operands.len()).map(|position| position < xs.len()).collect();
    let results = record_stored(&operands, |graph, operands| {
        for &x in &operands[..xs.len()] {
            _ = graph.assume_equal(&graph.shape(x)[0].clone(), &size);
        }
        graph.inline_batched(&body, operands, &batched, &size)
    })?;
    Ok(stored_for_each(results, &outputs))
}
