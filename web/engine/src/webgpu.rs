//! Tensors as `GPUBuffer`s, which TypeScript fills from pictures, draws and copies.

use tensorweft::AsDevice;
use tensorweft::bindings::devices::web_buffer;
use tensorweft::bindings::steps::at_once;
use tensorweft::bindings::tensor;
use wasm_bindgen::prelude::*;

use crate::device::Device;
use crate::host::Throws;
use crate::tensor::{Tensor, dtype_named};

/// Zeros, which the caller may write over before anything reads them.
#[wasm_bindgen]
pub fn webgpu_zeros(device: &Device, dtype: &str, shape: Vec<usize>) -> Throws<Tensor> {
    let device = device.0.handle();
    tensorweft::bindings::memory::element_count(&shape)?;
    Ok(Tensor::new(tensor::computed(device.backend().allocate(dtype_named(dtype)?, &shape)?, device))?)
}

/// The buffer of a tensor that has been computed, once all the work on it has been submitted.
#[wasm_bindgen]
pub fn webgpu_buffer(device: &Device, computed: &Tensor) -> Throws<JsValue> {
    let data = at_once(tensor::stored_data(&computed.0))?;
    Ok(web_buffer(device.0.handle().backend(), &data)?.into())
}
