//! Gradients, loops and maps of functions of JavaScript's.
//!
//! Each such function takes an array of tensors. It gives `Tensors`, or nothing if it has failed.

use js_sys::{Array, Function};
use tensorweft::bindings::tensor;
use tensorweft::{Error, Result};
use wasm_bindgen::convert::TryFromJsValue;
use wasm_bindgen::prelude::*;

use crate::host::Throws;
use crate::tensor::{Tensor, Tensors, handles};

fn call(function: &Function, given: &[tensorweft::Tensor]) -> Result<Vec<tensorweft::Tensor>> {
    let arguments = Array::new();
    for handle in handles(given.to_vec())? {
        arguments.push(&handle.into());
    }
    let returned = function.call1(&JsValue::UNDEFINED, &arguments).unwrap_or_default();
    let results = Tensors::try_from_js_value(returned).map_err(|_| Error::invalid("the traced function failed"))?;
    Ok(results.all().into_iter().cloned().collect())
}

/// Gives the value, and then each gradient. `function` gives one tensor.
#[wasm_bindgen]
pub fn value_and_grad(function: &Function, at: &Tensors) -> Throws<Vec<Tensor>> {
    let (value, mut results) = tensor::try_value_and_grad(|x| Ok(call(function, x)?.remove(0)), &at.all())?;
    results.insert(0, value);
    Ok(handles(results)?)
}

#[wasm_bindgen]
pub fn custom_gradient(forward: &Function, backward: &Function, at: &Tensors) -> Throws<Vec<Tensor>> {
    let pulled_back = |gradients: &[tensorweft::Tensor]| call(backward, gradients);
    Ok(handles(tensor::try_custom_gradient(|x| Ok((call(forward, x)?, pulled_back)), &at.all())?)?)
}

#[wasm_bindgen]
pub fn vmap(function: &Function, xs: &Tensors) -> Throws<Vec<Tensor>> {
    Ok(handles(tensor::try_vmap(|entries| call(function, entries), &xs.all())?)?)
}

#[wasm_bindgen]
pub fn cond(condition: &Tensor, yes: &Function, no: &Function, operands: &Tensors) -> Throws<Vec<Tensor>> {
    Ok(handles(tensor::try_cond(&condition.0, |x| call(yes, x), |x| call(no, x), &operands.all())?)?)
}

/// `condition` gives one tensor.
#[wasm_bindgen]
pub fn while_loop(condition: &Function, body: &Function, init: &Tensors) -> Throws<Vec<Tensor>> {
    Ok(handles(tensor::try_while_loop(|x| Ok(call(condition, x)?.remove(0)), |x| call(body, x), &init.all())?)?)
}

/// Gives the last carried values, and then the stacked outputs. `step` takes the carried values and the entries, and
/// gives the next carried values and the outputs.
#[wasm_bindgen]
pub fn scan(step: &Function, init: &Tensors, xs: &Tensors, reverse: bool) -> Throws<Vec<Tensor>> {
    let traced = |carried: &[tensorweft::Tensor], entries: &[tensorweft::Tensor]| {
        let mut next = call(step, &[carried, entries].concat())?;
        let outputs = next.split_off(carried.len());
        Ok((next, outputs))
    };
    let (last, stacks) = tensor::try_scan(traced, &init.all(), &xs.all(), reverse)?;
    Ok(handles([last, stacks].concat())?)
}
