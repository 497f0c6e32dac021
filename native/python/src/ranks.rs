//! Ranks that talk through mpi4py, so that the wheel works with whatever MPI that was built against.

use std::sync::Arc;

use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use tensorweft::bindings::tensor;
use tensorweft::bindings::train::Transport;
use tensorweft::{AsDevice, Error, ErrorKind, Result, train};

use crate::device::Device;
use crate::errors::OrRaise;
use crate::tensor::Tensor;

#[pyclass(frozen)]
pub struct Ranks(pub train::Ranks);

#[pymethods]
impl Ranks {
    /// `calls` is the package's `Calls`.
    #[new]
    fn new(calls: Py<PyAny>, rank: usize, count: usize, local_rank: usize) -> PyResult<Self> {
        train::Ranks::over(Calls(calls), rank, count, local_rank).or_raise().map(Self)
    }

    #[staticmethod]
    fn alone(cause: &str, remedy: &str) -> PyResult<Self> {
        train::Ranks::alone(cause, remedy).or_raise().map(Self)
    }

    fn local_rank(&self) -> usize {
        self.0.local_rank()
    }

    fn rank(&self) -> usize {
        self.0.rank()
    }

    fn count(&self) -> usize {
        self.0.count()
    }

    /// The bytes of rank `root`. `topic` must be the same on all.
    fn broadcast(&self, py: Python<'_>, topic: &str, bytes: &[u8], root: usize) -> PyResult<Vec<u8>> {
        let group = self.0.group();
        py.detach(|| group.agree(topic, Ok(())).and_then(|()| group.broadcast(bytes.to_vec(), root))).or_raise()
    }

    fn all_reduce(&self, py: Python<'_>, device: &Device) -> PyResult<AllReduce> {
        py.detach(|| self.0.summation(device.0.handle())).or_raise().map(|sum| AllReduce(sum.into()))
    }
}

#[pyclass(frozen)]
pub struct AllReduce(Arc<tensor::Summation>);

#[pymethods]
impl AllReduce {
    fn sum(&self, vector: &Tensor) -> PyResult<Tensor> {
        Tensor::checked(tensor::all_reduce(&vector.0, &self.0))
    }
}

struct Calls(Py<PyAny>);

impl Calls {
    /// Calls `method` with a copy of `local` and with `number`, and fills `result` from the array that it gives.
    fn call<T: numpy::Element + Copy>(&self, method: &str, local: &[T], number: usize, result: &mut [T]) -> Result<()> {
        let outcome = Python::try_attach(|py| {
            let mut call = || -> PyResult<()> {
                let given = self.0.bind(py).call_method1(method, (PyArray1::from_slice(py, local), number))?;
                result.copy_from_slice(given.cast::<PyArray1<T>>()?.readonly().as_slice()?);
                Ok(())
            };
            call().map_err(|raised| raised.to_string())
        });
        outcome.unwrap_or_else(|| Err("Python is ending".into())).map_err(|cause| {
            Error::new(ErrorKind::DeviceUnavailable, format!("the other ranks cannot be reached: {cause}"))
                .with_help("start the job again, which resumes from its checkpoint")
        })
    }
}

impl Transport for Calls {
    fn gather(&self, local: &[u8], all: &mut [u8]) -> Result<()> {
        self.call("gather", local, all.len(), all)
    }

    fn broadcast(&self, bytes: &mut [u8], root: usize) -> Result<()> {
        let local = bytes.to_vec();
        self.call("broadcast", &local, root, bytes)
    }

    fn sum(&self, local: &[f32], sums: &mut [f32]) -> Result<()> {
        self.call("sum", local, sums.len(), sums)
    }
}
