//! A loop whose body is a function of JavaScript's.

use js_sys::{Array, Function};
use tensorweft::{Error, Result};
use tensorweft_runtime::{self as runtime, tensor};
use wasm_bindgen::convert::TryFromJsValue;
use wasm_bindgen::prelude::*;

use crate::host::Throws;
use crate::tensor::{Tensor, Tensors};

/// Gives the last carried values, and then the stacked outputs. `step` takes an array of the carried values and the
/// entries. It gives the `Tensors` of the next carried values and the outputs, or nothing if it has failed.
#[wasm_bindgen]
pub fn scan(step: &Function, init: &Tensors, xs: &Tensors, reverse: bool) -> Throws<Vec<Tensor>> {
    let traced = |carried: &[runtime::Tensor], entries: &[runtime::Tensor]| {
        let handles = Array::new();
        for given in carried.iter().chain(entries) {
            handles.push(&Tensor::new(given.clone())?.into());
        }
        let returned = step.call1(&JsValue::UNDEFINED, &handles).unwrap_or_default();
        let results = Tensors::try_from_js_value(returned).map_err(|_| Error::invalid("the step of a scan failed"))?;
        let mut next: Vec<runtime::Tensor> = results.all().into_iter().cloned().collect();
        let outputs = next.split_off(carried.len());
        Ok((next, outputs))
    };
    let (last, stacks) = tensor::try_scan(traced, &init.all(), &xs.all(), reverse)?;
    Ok(last.into_iter().chain(stacks).map(Tensor::new).collect::<Result<_>>()?)
}
