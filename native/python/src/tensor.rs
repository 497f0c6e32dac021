//! Tensors: making and reading them. An op's error is raised at once, so no handle carries one.

use std::path::PathBuf;

use numpy::PyUntypedArray;
use pyo3::prelude::*;
use tensorweft::Scalar;
use tensorweft::bindings::tensor;

use crate::arrays;
use crate::device::Device;
use crate::errors::{OrRaise, carried};
use crate::size::SizeLike;
use crate::work::{aside, here};

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct Tensor(pub tensorweft::Tensor);

#[derive(FromPyObject)]
pub enum Number {
    Whole(i128),
    Real(f64),
}

impl Number {
    pub fn scalar(&self) -> Scalar {
        match *self {
            Self::Whole(value) => Scalar::Int(value),
            Self::Real(value) => Scalar::Float(value),
        }
    }
}

impl Tensor {
    pub fn checked(made: tensorweft::Tensor) -> PyResult<Self> {
        made.dtype().or_raise()?;
        if tensor::is_due(&made) {
            Python::attach(|py| compute(py, vec![made.clone()]))?;
        }
        Ok(Self(made))
    }

    pub fn all_checked(made: Vec<tensorweft::Tensor>) -> PyResult<Vec<Self>> {
        let due: Vec<_> = made.iter().filter(|each| tensor::is_due(each)).cloned().collect();
        if !due.is_empty() {
            Python::attach(|py| compute(py, due))?;
        }
        made.into_iter().map(Self::checked).collect()
    }

    /// What a function of the user's gave, or else a tensor that carries its exception.
    pub fn returned(result: PyResult<Bound<'_, PyAny>>) -> tensorweft::Tensor {
        let given = result.and_then(|result| Ok(result.cast::<Self>()?.get().0.clone()));
        given.unwrap_or_else(|raised| tensor::failed(carried(raised)))
    }
}

pub fn borrowed(handles: &[Tensor]) -> Vec<&tensorweft::Tensor> {
    handles.iter().map(|handle| &handle.0).collect()
}

#[pymethods]
impl Tensor {
    /// Of a copy of `array`.
    #[new]
    fn new(array: &Bound<'_, PyUntypedArray>) -> PyResult<Self> {
        arrays::to_tensor(array, false)?.or_raise().map(Self)
    }

    #[staticmethod]
    fn arange(len: SizeLike) -> PyResult<Self> {
        Self::checked(tensorweft::Tensor::iota(len.size()))
    }

    fn shape(&self) -> PyResult<Vec<SizeLike>> {
        Ok(self.0.sizes().or_raise()?.into_iter().map(SizeLike::from).collect())
    }

    fn dtype(&self) -> PyResult<String> {
        Ok(self.0.dtype().or_raise()?.to_string())
    }

    fn device(&self) -> String {
        tensor::device_id(&self.0)
    }

    fn is_traced(&self) -> bool {
        tensor::is_traced(&self.0)
    }

    fn cast(&self, dtype: &str) -> PyResult<Self> {
        Self::checked(self.0.cast(arrays::dtype_named(dtype).or_raise()?))
    }

    fn to(&self, device: &Device) -> PyResult<Self> {
        Self::checked(self.0.to(&device.0))
    }

    /// The same value, apart from any memory that another library may change.
    fn detached(&self) -> PyResult<Self> {
        Self::checked(tensor::detached(&self.0))
    }

    /// Unless it `may_be_used_again`, it gives up its memory where that saves a copy.
    fn numpy<'py>(&self, py: Python<'py>, may_be_used_again: bool) -> PyResult<Bound<'py, PyUntypedArray>> {
        let x = arrays::readable(&self.0);
        let is_complex = x.dtype().or_raise()?.is_complex();
        let is_quick = tensor::is_quick(&x);
        let read = move || async move {
            let data = if may_be_used_again { tensor::stored_data(&x).await } else { tensor::take_data(&x).await };
            data?.read().await
        };
        arrays::to_numpy_as(py, if is_quick { here(py, read) } else { aside(py, read) }?, is_complex)
    }
}

fn compute(py: Python<'_>, tensors: Vec<tensorweft::Tensor>) -> PyResult<()> {
    let is_quick = tensors.iter().all(tensor::is_quick);
    let work = move || async move { tensor::compute_together(&Vec::from_iter(&tensors)).await };
    if is_quick { here(py, work) } else { aside(py, work) }
}

#[pyfunction]
pub fn eval_all(py: Python<'_>, tensors: Vec<Tensor>) -> PyResult<()> {
    compute(py, tensors.into_iter().map(|handle| handle.0).collect())
}

#[pyfunction]
pub fn load_tensors(py: Python<'_>, path: PathBuf) -> PyResult<Vec<(String, Tensor)>> {
    let named = aside(py, move || async move { tensorweft::load_tensors(path) })?;
    Ok(named.into_iter().map(|(name, value)| (name, Tensor(value))).collect())
}

#[pyfunction]
pub fn save_tensors(py: Python<'_>, path: PathBuf, named: Vec<(String, Tensor)>) -> PyResult<()> {
    py.detach(|| tensorweft::save_tensors(path, named.into_iter().map(|(name, value)| (name, value.0)))).or_raise()
}
