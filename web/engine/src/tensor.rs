//! Tensors: making them, moving them and reading them.

use std::cell::Cell;

use js_sys::Uint8Array;
use tensorweft::Scalar;
use tensorweft::bindings::memory::Array;
use tensorweft::bindings::steps::at_once;
use tensorweft::bindings::tensor;
use tensorweft::{DType, Error, Result};
use wasm_bindgen::prelude::*;

use crate::device::Device;
use crate::host::Throws;
use crate::memory::Upload;
use crate::size::Size;
use crate::task::Task;

/// So many elements need not wait for the chunk of CPU kernels.
const MOST_CONVERTED_SINGLY: usize = 1 << 16;

thread_local!(static LIVE: Cell<usize> = const { Cell::new(0) });

#[wasm_bindgen]
pub fn live_tensors() -> usize {
    LIVE.get()
}

/// A tensor that carries no error.
#[wasm_bindgen]
pub struct Tensor(pub(crate) tensorweft::Tensor);

impl Tensor {
    pub(crate) fn new(inner: tensorweft::Tensor) -> Result<Self> {
        inner.dtype()?;
        LIVE.set(LIVE.get() + 1);
        Ok(Self(inner))
    }
}

pub(crate) fn handles(tensors: Vec<tensorweft::Tensor>) -> Result<Vec<Tensor>> {
    tensors.into_iter().map(Tensor::new).collect()
}

impl Drop for Tensor {
    fn drop(&mut self) {
        LIVE.set(LIVE.get() - 1);
    }
}

#[wasm_bindgen]
impl Tensor {
    /// `bytes` hold elements of `stored`, which are to become `dtype`. Floats may be rounded, and nothing else may change.
    /// If the result is still of `stored`, [`Tensor::converted`] does that.
    pub fn from_bytes(bytes: Upload, stored: &str, shape: Vec<usize>, dtype: &str) -> Throws<Tensor> {
        let (array, dtype) = (Array::from_bytes(dtype_named(stored)?, shape, bytes.into())?, dtype_named(dtype)?);
        if array.dtype() != dtype && !dtype.to_string().contains('f') {
            let exactly = |value: Scalar| (value.as_f64(), value.as_int());
            let changes = |&value: &Scalar| exactly(value.cast(dtype)) != exactly(value);
            if let Some(value) = array.scalars().find(changes) {
                let help = "give a dtype that holds it, or make the tensor first and then cast it";
                return Err(Error::invalid(format!("{value} is not a value of {dtype}")).with_help(help).into());
            }
        }
        let is_left = array.dtype() == dtype || array.len() > MOST_CONVERTED_SINGLY || dtype.is_storage();
        let converted = || Array::from_scalars(dtype, array.shape(), array.scalars().map(|value| value.cast(dtype)));
        Ok(Self::new(tensor::from_array(if is_left { array.clone() } else { converted()? }))?)
    }

    /// It is computed now, so that this one's dtype never reaches a GPU.
    pub fn converted(self, dtype: &str) -> Throws<Tensor> {
        Ok(Self::new(tensor::from_array(at_once(tensor::to_array(&self.0.cast(dtype_named(dtype)?)))?))?)
    }

    /// Its dtype and shape, as in messages.
    pub fn text(&self) -> Throws<String> {
        Ok(tensor::ty(&self.0)?.to_string())
    }

    /// With -1 for a size that is a symbol.
    pub fn shape(&self) -> Throws<Vec<i32>> {
        Ok(self.0.sizes()?.iter().map(|size| size.known().unwrap_or(-1) as i32).collect())
    }

    pub fn size(&self, axis: isize) -> Throws<Size> {
        Ok(Size(self.0.size(axis)?))
    }

    pub fn dtype(&self) -> Throws<String> {
        Ok(self.0.dtype()?.to_string())
    }

    pub fn device(&self) -> String {
        tensor::device_id(&self.0)
    }

    pub fn cast(&self, dtype: &str) -> Throws<Tensor> {
        Ok(Self::new(self.0.cast(dtype_named(dtype)?))?)
    }

    pub fn to(&self, device: &Device) -> Throws<Tensor> {
        Ok(Self::new(self.0.to(&device.0))?)
    }

    /// Another handle to the same tensor.
    pub fn share(&self) -> Throws<Tensor> {
        Ok(Self::new(self.0.clone())?)
    }

    pub fn eval(&self) -> Task {
        let inner = self.0.clone();
        Task::new(async move { tensor::stored_data(&inner).await.map(|_| JsValue::UNDEFINED) })
    }

    /// Gives the elements' bytes, with halves and storage types widened to f32, and complex parts interleaved.
    pub fn read(&self) -> Task {
        let inner = self.0.clone();
        Task::new(async move {
            let mut array = tensor::stored_data(&inner).await?.read().await?;
            if matches!(array.dtype(), DType::F16 | DType::BF16) || array.dtype().is_storage() {
                array = tensor::to_array(&tensor::from_array(array).cast(DType::F32)).await?;
            }
            Ok(Uint8Array::from(&array.bytes()[..]))
        })
    }
}

/// The parts of a concatenation, or the inputs of a run. The bindings cannot lend an array of handles.
#[wasm_bindgen]
#[derive(Default)]
pub struct Tensors(pub(crate) Vec<(String, tensorweft::Tensor)>);

#[wasm_bindgen]
impl Tensors {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    /// Computes them all in one run.
    pub fn eval(&self) -> Task {
        let all = Self(self.0.clone());
        Task::new(async move { tensor::compute_together(&all.all()).await.map(|()| JsValue::UNDEFINED) })
    }

    pub fn push(&mut self, name: String, tensor: &Tensor) {
        self.0.push((name, tensor.0.clone()));
    }
}

impl Tensors {
    pub(crate) fn all(&self) -> Vec<&tensorweft::Tensor> {
        self.0.iter().map(|(_, tensor)| tensor).collect()
    }
}

pub(crate) fn dtype_named(name: &str) -> Result<DType> {
    DType::named(name).ok_or_else(|| {
        let names: Vec<String> =
            DType::ALL.iter().chain(DType::COMPLEX).chain(DType::STORAGE).map(DType::to_string).collect();
        Error::invalid(format!("{name:?} is not a dtype")).with_help(format!("use one of {}", names.join(", ")))
    })
}
