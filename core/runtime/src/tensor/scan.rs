//! A loop over the first axis of tensors, whose body is traced once.

use tensorweft_graph::{Error, LoopInput, Result, ScanLoop};

use super::complex::stored_for_each;
use super::join::Body;
use super::record::record_stored;
use super::{Tensor, TraceKind};

/// Runs `step` over the first axis of `xs`, as JAX's `scan` does. Returns the last carried values, and the outputs of
/// all steps, stacked along a new first axis.
///
/// `step` gets the carried values, which start as `init`, and one entry of each of `xs`. It gives the next carried
/// values, in the same dtypes and shapes, and its outputs. It is called once, and cannot read what it is given.
/// Gradients reach `init`, `xs` and any other tensor that it uses. For a counted loop, scan [`Tensor::arange`].
///
/// # Errors
/// If `xs` is empty or its lengths differ, if the carried values change their types, or if an op was refused.
pub fn scan(
    step: impl FnOnce(&[Tensor], &[Tensor]) -> (Vec<Tensor>, Vec<Tensor>),
    init: &[&Tensor],
    xs: &[&Tensor],
) -> Result<(Vec<Tensor>, Vec<Tensor>)> {
    try_scan(|carried, entries| Ok(step(carried, entries)), init, xs, false)
}

/// [`scan`] with a step that may fail. In `reverse` it starts at the last entry, and each output has its entry's place.
pub fn try_scan(
    step: impl FnOnce(&[Tensor], &[Tensor]) -> Result<(Vec<Tensor>, Vec<Tensor>)>,
    init: &[&Tensor],
    xs: &[&Tensor],
    reverse: bool,
) -> Result<(Vec<Tensor>, Vec<Tensor>)> {
    let Some(first) = xs.first() else {
        return Err(Error::invalid("a scan needs a tensor to scan").with_help("for a counted loop, scan an arange"));
    };
    let trip_count = first.size(0).map_err(|error| error.at("scan"))?.0;
    let mut body = Body::new(TraceKind::Transform("scan"));
    for value in init {
        body.takes(value, 0)?;
    }
    for x in xs {
        let length = x.size(0).map_err(|error| error.at("scan"))?.0;
        if (&length - &trip_count).known().is_some_and(|difference| difference != 0) {
            return Err(Error::invalid(format!("a scan is given the lengths {trip_count} and {length}"))
                .with_help("give all scanned tensors the same first axis, which a `length` must equal too"));
        }
        body.takes(x, 1)?;
    }
    let (carried, entries) = body.placeholders.split_at(init.len());
    let (mut next, outputs) = step(carried, entries)?;
    if next.len() != init.len() {
        let message = format!("a scan starts with {} carried values, and its step gives {}", init.len(), next.len());
        return Err(Error::invalid(message).with_help("return one for each"));
    }
    next.extend(outputs);
    let (body, captured) = body.finish(&next)?;

    let mut inputs = vec![LoopInput::Carried; init.len()];
    inputs.resize(init.len() + xs.len(), LoopInput::Scanned);
    inputs.resize(body.inputs().len(), LoopInput::Captured);
    let scan = ScanLoop { body, inputs, trip_count, reverse };
    let operands: Vec<&Tensor> = init.iter().chain(xs).copied().chain(&captured).collect();
    let mut last =
        stored_for_each(record_stored(&operands, |graph, operands| graph.push_loop(&scan, operands))?, &next);
    let stacks = last.split_off(init.len());
    Ok((last, stacks))
}
