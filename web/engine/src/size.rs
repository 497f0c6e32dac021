//! Sizes, which inside a trace may be symbols.

use wasm_bindgen::prelude::*;

use crate::host::Throws;

#[wasm_bindgen]
#[derive(Clone)]
pub struct Size(pub(crate) tensorweft::Size);

#[wasm_bindgen]
impl Size {
    pub fn of(number: i32) -> Self {
        Self(number.into())
    }

    pub fn named(name: &str) -> Self {
        Self(name.into())
    }

    pub fn share(&self) -> Self {
        self.clone()
    }

    /// `op` is one of `+`, `-`, `*` and `/`.
    pub fn join(self, op: char, other: Size) -> Self {
        Self(match op {
            '+' => self.0 + other.0,
            '-' => self.0 - other.0,
            '*' => self.0 * other.0,
            _ => self.0 / other.0,
        })
    }

    pub fn value(self) -> Throws<f64> {
        Ok(self.0.signed_value()? as f64)
    }

    pub fn text(self) -> String {
        self.0.to_string()
    }
}

#[wasm_bindgen]
#[derive(Default)]
pub struct Sizes(pub(crate) Vec<tensorweft::Size>);

#[wasm_bindgen]
impl Sizes {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    pub fn push(&mut self, size: Size) {
        self.0.push(size.0);
    }
}
