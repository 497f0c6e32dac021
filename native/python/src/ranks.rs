//! Ranks that talk through mpi4py, so that the wheel works with whatever MPI that was built against.

use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use tensorweft::{Error, ErrorKind, Result, train};
use tensorweft_train::ranks::Transport;

use crate::errors::OrRaise;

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
