//! What a traced function declares a model with.

use std::sync::Arc;

use tensorweft::bindings::{jit, models};
use wasm_bindgen::prelude::*;

use crate::host::Throws;
use crate::model::Parsed;
use crate::size::{Size, Sizes};
use crate::task::Task;
use crate::tensor::{Tensor, dtype_named};

#[wasm_bindgen]
#[derive(Default)]
pub struct Tracer(jit::Tracer);

#[wasm_bindgen]
impl Tracer {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    pub fn input(&self, name: &str, dtype: &str, shape: Sizes) -> Throws<Tensor> {
        Ok(Tensor::new(self.0.input(name, dtype_named(dtype)?, &shape.0))?)
    }

    pub fn output(&self, name: &str, value: &Tensor) {
        self.0.output(name, &value.0);
    }

    pub fn parameter(&self, name: &str, value: &Tensor) -> Throws<Tensor> {
        Ok(Tensor::new(self.0.parameter(name, &value.0))?)
    }

    pub fn state(&self, name: &str, dtype: &str, shape: Sizes) -> Throws<Tensor> {
        Ok(Tensor::new(self.0.state(name, dtype_named(dtype)?, &shape.0))?)
    }

    pub fn set_state(&self, name: &str, value: &Tensor) {
        self.0.set_state(name, &value.0);
    }

    pub fn kv_cache(&self, name: &str, new: &Tensor, axis: isize) -> Throws<Tensor> {
        Ok(Tensor::new(self.0.kv_cache(name, &new.0, axis))?)
    }

    pub fn kv_length(&self) -> Size {
        Size(self.0.kv_length())
    }

    /// Gives a `Parsed`.
    pub fn finish(self) -> Task {
        Task::new(async move { Ok(Parsed(models::from_definition(Arc::new(jit::finish(self.0).await?)))) })
    }
}
