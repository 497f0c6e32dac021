//! Tensors: making, reading and differentiating them. An op's error is raised at once, so no handle carries one.

use std::path::PathBuf;

use numpy::PyUntypedArray;
use pyo3::prelude::*;
use tensorweft::Error;
use tensorweft_graph::Scalar;
use tensorweft_runtime::tensor;

use crate::arrays;
use crate::device::Device;
use crate::errors::{OrRaise, carried};
use crate::size::{SizeLike, sizes_of};
use crate::work::aside;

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
        Ok(Self(made))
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
    fn full(value: Number, shape: Vec<SizeLike>, dtype: &str) -> PyResult<Self> {
        let value = value.scalar();
        let scalar = tensor::record(&[], |graph, _| {
            let dtype = arrays::dtype_named(dtype)?;
            if !dtype.is_float() && !dtype.is_storage() && value.cast(dtype).as_f64() != value.as_f64() {
                return Err(Error::invalid(format!("{value} is not a value of {dtype}, the tensor's dtype"))
                    .with_help("cast the tensor to a dtype that holds it"));
            }
            Ok(graph.scalar(dtype, value))
        });
        Self::checked(scalar.expand(&sizes_of(shape)))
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

    fn cast(&self, dtype: &str) -> PyResult<Self> {
        Self::checked(self.0.cast(arrays::dtype_named(dtype).or_raise()?))
    }

    fn to(&self, device: &Device) -> PyResult<Self> {
        Self::checked(self.0.to(&device.0))
    }

    fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyUntypedArray>> {
        let x = arrays::readable(&self.0);
        let array = match tensor::on_host(&x) {
            Some(array) => array,
            None => aside(py, move || async move { tensor::to_array(&x).await })?,
        };
        arrays::to_numpy(py, array)
    }
}

#[pyfunction]
pub fn eval_all(py: Python<'_>, tensors: Vec<Tensor>) -> PyResult<()> {
    aside(py, move || async move { tensor::compute_together(&borrowed(&tensors)).await })
}

#[pyfunction]
pub fn value_and_grad(function: &Bound<'_, PyAny>, at: Vec<Tensor>) -> PyResult<(Tensor, Vec<Tensor>)> {
    let call = |followed: &[tensorweft::Tensor]| {
        Tensor::returned(function.call1((followed.iter().cloned().map(Tensor).collect::<Vec<_>>(),)))
    };
    let (value, gradients) = tensorweft::value_and_grad(call, &borrowed(&at));
    Ok((Tensor::checked(value)?, gradients.into_iter().map(Tensor::checked).collect::<PyResult<_>>()?))
}

/// Carried values, and outputs.
type Scanned = (Vec<Tensor>, Vec<Tensor>);

#[pyfunction]
pub fn scan(step: &Bound<'_, PyAny>, init: Vec<Tensor>, xs: Vec<Tensor>, reverse: bool) -> PyResult<Scanned> {
    let handles = |tensors: &[tensorweft::Tensor]| tensors.iter().cloned().map(Tensor).collect::<Vec<_>>();
    let tensors = |handles: Vec<Tensor>| handles.into_iter().map(|handle| handle.0).collect();
    let call = |carry: &[tensorweft::Tensor], entries: &[tensorweft::Tensor]| {
        let returned = step.call1((handles(carry), handles(entries))).and_then(|result| result.extract::<Scanned>());
        let (next, outputs) = returned.map_err(carried)?;
        Ok((tensors(next), tensors(outputs)))
    };
    let (last, stacks) = tensor::try_scan(call, &borrowed(&init), &borrowed(&xs), reverse).or_raise()?;
    Ok((handles(&last), handles(&stacks)))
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
