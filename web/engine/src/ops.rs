//! The ops of tensors, by their names in Rust.

use tensorweft::{Error, Result};
use tensorweft_graph::Scalar;
use tensorweft_runtime as runtime;
use tensorweft_runtime::tensor::declarations::{self, Argument};
use wasm_bindgen::prelude::*;

use crate::host::Throws;
use crate::size::{Size, Sizes};
use crate::tensor::{Tensor, Tensors};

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

    /// JavaScript writes 2 and 2.0 alike, so unless there are floats before it, a whole number is an integer.
    pub fn number(&mut self, number: f64) {
        let is_float = |argument: &Argument| matches!(argument, Argument::Tensor(x) if x.dtype().is_ok_and(|dtype| dtype.is_float()));
        let is_integer = number.fract() == 0.0 && !self.0.iter().any(is_float);
        self.0.push(Argument::Number(if is_integer { Scalar::Int(number as i128) } else { Scalar::Float(number) }));
    }

    pub fn size(&mut self, size: Size) {
        self.0.push(Argument::Size(size.0));
    }

    pub fn list(&mut self, sizes: Sizes) {
        self.0.push(Argument::List(sizes.0));
    }

    /// `method` is the op's name in TypeScript.
    pub fn apply(self, op: &str, method: &str) -> Throws<Tensor> {
        Ok(named(method, declarations::apply(op, self.0).map(|mut results| results.remove(0)))?)
    }
}

fn named(method: &str, result: Result<runtime::Tensor>) -> Result<Tensor> {
    let located = |error: Error| if error.message().starts_with(method) { error } else { error.at(method) };
    result.and_then(Tensor::new).map_err(located)
}

#[wasm_bindgen]
pub fn arange(len: Size) -> Throws<Tensor> {
    Ok(named("arange", Ok(runtime::Tensor::iota(len.0)))?)
}

#[wasm_bindgen]
pub fn concat(parts: &Tensors, axis: isize) -> Throws<Tensor> {
    Ok(named("concat", Ok(runtime::Tensor::concat(&parts.all(), axis)))?)
}

#[wasm_bindgen]
pub fn einsum(equation: &str, operands: &Tensors) -> Throws<Tensor> {
    Ok(named("einsum", Ok(runtime::Tensor::einsum(equation, &operands.all())))?)
}
