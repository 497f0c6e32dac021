//! Transforms of functions. Each function takes a list of tensors and gives one; the package does the rest.

use pyo3::prelude::*;
use tensorweft::Result;
use tensorweft::bindings::tensor;

use crate::errors::{OrRaise, carried};
use crate::tensor::{Tensor, borrowed};

fn handles(tensors: &[tensorweft::Tensor]) -> Vec<Tensor> {
    tensors.iter().cloned().map(Tensor).collect()
}

fn tensors(handles: Vec<Tensor>) -> Vec<tensorweft::Tensor> {
    handles.into_iter().map(|handle| handle.0).collect()
}

fn called(function: &Bound<'_, PyAny>, given: &[tensorweft::Tensor]) -> Result<Vec<tensorweft::Tensor>> {
    function.call1((handles(given),)).and_then(|results| results.extract()).map(tensors).map_err(carried)
}

/// The value, and then the gradients.
#[pyfunction]
pub fn value_and_grad(function: &Bound<'_, PyAny>, at: Vec<Tensor>) -> PyResult<Vec<Tensor>> {
    let (value, gradients) =
        tensor::try_value_and_grad(|given| Ok(called(function, given)?.remove(0)), &borrowed(&at)).or_raise()?;
    Tensor::all_checked([vec![value], gradients].concat())
}

/// `function` gives its values and the function for their gradients.
#[pyfunction]
pub fn custom_gradient(function: &Bound<'_, PyAny>, at: Vec<Tensor>) -> PyResult<Vec<Tensor>> {
    let forward = |given: &[tensorweft::Tensor]| {
        let returned = function.call1((handles(given),)).and_then(|pair| pair.extract::<(Vec<Tensor>, Bound<PyAny>)>());
        let (values, backward) = returned.map_err(carried)?;
        Ok((tensors(values), move |gradients: &[tensorweft::Tensor]| called(&backward, gradients)))
    };
    Tensor::all_checked(tensor::try_custom_gradient(forward, &borrowed(&at)).or_raise()?)
}

/// `step` takes the carried values and then the entries. It and this give the carried values and then the outputs.
#[pyfunction]
pub fn scan(step: &Bound<'_, PyAny>, init: Vec<Tensor>, xs: Vec<Tensor>, reverse: bool) -> PyResult<Vec<Tensor>> {
    let call = |carry: &[tensorweft::Tensor], entries: &[tensorweft::Tensor]| {
        let mut next = called(step, &[carry, entries].concat())?;
        let outputs = next.split_off(carry.len());
        Ok((next, outputs))
    };
    let (last, stacks) = tensor::try_scan(call, &borrowed(&init), &borrowed(&xs), reverse).or_raise()?;
    Tensor::all_checked([last, stacks].concat())
}

#[pyfunction]
pub fn vmap(function: &Bound<'_, PyAny>, xs: Vec<Tensor>) -> PyResult<Vec<Tensor>> {
    Tensor::all_checked(tensor::try_vmap(|given| called(function, given), &borrowed(&xs)).or_raise()?)
}

#[pyfunction]
pub fn cond(
    condition: &Tensor,
    yes: &Bound<'_, PyAny>,
    no: &Bound<'_, PyAny>,
    operands: Vec<Tensor>,
) -> PyResult<Vec<Tensor>> {
    let results =
        tensor::try_cond(&condition.0, |given| called(yes, given), |given| called(no, given), &borrowed(&operands));
    Tensor::all_checked(results.or_raise()?)
}

#[pyfunction]
pub fn while_loop(condition: &Bound<'_, PyAny>, body: &Bound<'_, PyAny>, init: Vec<Tensor>) -> PyResult<Vec<Tensor>> {
    let holds = |given: &[tensorweft::Tensor]| Ok(called(condition, given)?.remove(0));
    Tensor::all_checked(tensor::try_while_loop(holds, |given| called(body, given), &borrowed(&init)).or_raise()?)
}
