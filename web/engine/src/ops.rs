//! The ops of tensors, by their names in Rust.

use tensorweft::Scalar;
use tensorweft::bindings::tensor::declarations::{self, Argument};
use tensorweft::{Error, Result};
use wasm_bindgen::prelude::*;

use crate::host::Throws;
use crate::size::{Size, Sizes};
use crate::tensor::{Tensor, Tensors, handles};

/// Those of one op. The bindings cannot lend an array of handles.
#[wasm_bindgen]
#[derive(Default)]
pub struct Arguments(Vec<Argument>);

#[wasm_bindgen]
impl Arguments {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    pub fn absent(&mut self) {
        self.0.push(Argument::Absent);
    }

    pub fn tensor(&mut self, tensor: &Tensor) {
        self.0.push(Argument::Tensor(tensor.0.clone()));
    }

    pub fn tensors(&mut self, tensors: Tensors) {
        self.0.push(Argument::Tensors(tensors.all().into_iter().cloned().collect()));
    }

    /// JavaScript writes 2 and 2.0 alike, so unless there are floats before it, a whole number is an integer.
    pub fn number(&mut self, number: f64) {
        let is_float = |argument: &Argument| matches!(argument, Argument::Tensor(x) if x.dtype().is_ok_and(|dtype| dtype.real().is_float()));
        let is_integer = number.fract() == 0.0 && number.abs() <= u64::MAX as f64 && !self.0.iter().any(is_float);
        self.0.push(Argument::Number(if is_integer { Scalar::Int(number as i128) } else { Scalar::Float(number) }));
    }

    pub fn float(&mut self, number: f64) {
        self.0.push(Argument::Number(Scalar::Float(number)));
    }

    pub fn flag(&mut self, truth: bool) {
        self.0.push(Argument::Flag(truth));
    }

    pub fn text(&mut self, text: String) {
        self.0.push(Argument::Text(text));
    }

    pub fn size(&mut self, size: Size) {
        self.0.push(Argument::Size(size.0));
    }

    pub fn list(&mut self, sizes: Sizes) {
        self.0.push(Argument::List(sizes.0));
    }

    /// `call` is the op's name in TypeScript.
    pub fn apply(self, op: &str, call: &str) -> Throws<Vec<Tensor>> {
        Ok(named(call, declarations::apply(op, self.0).and_then(handles))?)
    }
}

pub(crate) fn named<T>(call: &str, result: Result<T>) -> Result<T> {
    result.map_err(|error: Error| if error.message().starts_with(call) { error } else { error.at(call) })
}

#[wasm_bindgen]
pub fn arange(len: Size) -> Throws<Tensor> {
    Ok(named("arange", Tensor::new(tensorweft::Tensor::iota(len.0)))?)
}
