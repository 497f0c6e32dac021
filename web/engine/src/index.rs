//! Indexing, and the ops whose results' sizes depend on values.

use tensorweft::bindings::tensor::{self, Join, Unique};
use tensorweft::{DType, Error, Result};
use wasm_bindgen::prelude::*;

use crate::host::Throws;
use crate::ops::named;
use crate::size::Size;
use crate::task::Task;
use crate::tensor::{Tensor, handles};

#[wasm_bindgen]
#[derive(Default)]
pub struct Index(Vec<tensor::Index>);

#[wasm_bindgen]
impl Index {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    pub fn at(&mut self, position: Size) {
        self.0.push(tensor::Index::At(position.0));
    }

    pub fn slice(&mut self, start: Option<Size>, stop: Option<Size>, step: i32) {
        let [start, stop] = [start, stop].map(|end| end.map(|end| end.0));
        self.0.push(tensor::Index::Slice { start, stop, step: step.into() });
    }

    pub fn tensor(&mut self, indices: &Tensor) {
        self.0.push(tensor::Index::Tensor(indices.0.clone()));
    }

    pub fn new_axis(&mut self) {
        self.0.push(tensor::Index::NewAxis);
    }

    pub fn ellipsis(&mut self) {
        self.0.push(tensor::Index::Ellipsis);
    }

    pub fn get(self, x: &Tensor, call: &str) -> Throws<Tensor> {
        if self.0.iter().any(|part| matches!(part, tensor::Index::Tensor(mask) if is_mask(mask))) {
            let error = Error::invalid("index: a mask has to be read to give the result's size");
            return Err(error.with_help("await booleanMask(mask), or index by what nonzero gives").into());
        }
        Ok(named(call, Tensor::new(x.0.index(&self.0)))?)
    }

    /// `join` is a position in `JOINS` in TypeScript.
    pub fn put(self, x: &Tensor, values: &Tensor, join: usize) -> Throws<Tensor> {
        let join = [Join::Replace, Join::Sum, Join::Product, Join::Min, Join::Max][join];
        Ok(named("indexPut", Tensor::new(x.0.index_put(&self.0, &values.0, join)))?)
    }
}

fn is_mask(x: &tensorweft::Tensor) -> bool {
    x.dtype().is_ok_and(|dtype| dtype == DType::Bool)
}

/// Gives an array of tensors.
fn reading(call: &'static str, work: impl Future<Output = Result<Vec<tensorweft::Tensor>>> + 'static) -> Task {
    Task::new(async move { named(call, work.await.and_then(handles)) })
}

#[wasm_bindgen]
impl Tensor {
    pub fn nonzero(&self) -> Task {
        let x = self.0.clone();
        reading("nonzero", async move { x.nonzero_async().await })
    }

    pub fn unique(&self) -> Task {
        let x = self.0.clone();
        reading("unique", async move {
            let Unique { values, indices, inverse_indices, counts, .. } = x.unique_async().await?;
            Ok(vec![values, indices, inverse_indices, counts])
        })
    }

    pub fn boolean_mask(&self, mask: &Tensor) -> Task {
        let (x, mask) = (self.0.clone(), mask.0.clone());
        reading("booleanMask", async move {
            if !is_mask(&mask) {
                let error = Error::invalid(format!("the mask is {}", tensor::ty(&mask)?));
                return Err(error.with_help("give bools; to pick by positions, use index"));
            }
            let on_host = tensor::from_array(tensor::to_array(&mask).await?);
            Ok(vec![x.index(&[tensor::Index::Tensor(on_host)])])
        })
    }

    /// Without an axis, it repeats the elements of the flattened tensor.
    pub fn repeat_each(&self, times: &Tensor, axis: Option<isize>) -> Task {
        let x = if axis.is_some() { self.0.clone() } else { self.0.flatten() };
        let times = times.0.clone();
        reading("repeatEach", async move { Ok(vec![x.repeat_each_async(&times, axis.unwrap_or(0)).await?]) })
    }
}
