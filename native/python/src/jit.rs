//! Traced functions: those that are called, and those that become models.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use tensorweft::Error;
use tensorweft::bindings::jit;

use crate::arrays::dtype_named;
use crate::errors::{OrRaise, carried};
use crate::model::Model;
use crate::size::{SizeLike, sizes_of};
use crate::tensor::Tensor;
use crate::work::{aside, here};

#[pyclass(frozen)]
#[derive(Default)]
pub struct Jitted {
    traces: jit::Jitted,
    /// The elements of the largest call that was quick. Up to that, a call is spared the way to another thread.
    quick_elements: AtomicUsize,
}

const QUICK: Duration = Duration::from_millis(250);

/// A variable that a traced function may update in place.
#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct Cell(Arc<jit::Cell>);

#[pymethods]
impl Cell {
    #[new]
    fn new(value: Tensor) -> Self {
        Self(Arc::new(jit::Cell::new(value.0)))
    }

    fn get(&self, py: Python<'_>) -> PyResult<Tensor> {
        self.0.try_get().map_or_else(|| py.detach(|| self.0.get()).or_raise(), Ok).map(Tensor)
    }

    fn set(&self, value: Tensor) {
        self.0.set(value.0);
    }

    fn version(&self) -> u64 {
        self.0.version()
    }
}

/// The values of the `variables`, and then the `arguments`.
fn operands(py: Python<'_>, variables: &[Cell], arguments: Vec<Tensor>) -> PyResult<Vec<tensorweft::Tensor>> {
    let values = variables.iter().map(|variable| variable.get(py));
    values.chain(arguments.into_iter().map(Ok)).map(|each| Ok(each?.0)).collect()
}

#[pymethods]
impl Jitted {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// `function` takes the variables and the arguments. It gives its results, their layout, and its updates, each with
    /// its variable's position. This gives the first two, unless the function has to be called directly.
    fn call(
        &self,
        py: Python<'_>,
        function: Py<PyAny>,
        variables: Vec<Cell>,
        arguments: Vec<Tensor>,
    ) -> PyResult<Option<(Vec<Tensor>, usize)>> {
        let call = |placeholders: &[tensorweft::Tensor]| {
            let handles: Vec<Tensor> = placeholders.iter().cloned().map(Tensor).collect();
            let returned = Python::attach(|py| function.call1(py, (handles,))?.extract(py));
            let (results, layout, updates): (Vec<Tensor>, usize, Vec<(usize, Tensor)>) = returned.map_err(carried)?;
            let results = results.into_iter().map(|result| result.0).collect();
            let updates = updates.into_iter().map(|(position, update)| (position, update.0)).collect();
            Ok(jit::Returned { results, layout, updates })
        };
        let mut operands = operands(py, &variables, arguments)?;
        let Some(traced) = here(py, || self.traces.traced(&operands, call))? else { return Ok(None) };
        let layout = traced.layout;
        let elements = 1 + operands
            .iter()
            .flat_map(tensorweft::Tensor::shape)
            .map(|shape| shape.iter().product::<usize>())
            .sum::<usize>();
        let arguments = operands.split_off(variables.len());
        // The run would copy a variable that these still held.
        drop(operands);
        let variables: Vec<_> = variables.into_iter().map(|variable| variable.0).collect();
        let is_quick = elements <= self.quick_elements.load(Ordering::Relaxed);
        let start = Instant::now();
        let run = move || async move { traced.run(&variables, &arguments).await };
        let results = if is_quick { here(py, run) } else { aside(py, run) }?;
        match start.elapsed() < QUICK {
            true => self.quick_elements.fetch_max(elements, Ordering::Relaxed),
            false => self.quick_elements.fetch_min(elements - 1, Ordering::Relaxed),
        };
        Ok(Some((results.into_iter().map(Tensor).collect(), layout)))
    }

    /// The summary, the seconds, the flops and the bytes of each launch, for arguments that it has been called with.
    fn profile(
        &self,
        py: Python<'_>,
        variables: Vec<Cell>,
        arguments: Vec<Tensor>,
    ) -> PyResult<Vec<(String, f64, u64, u64)>> {
        let arguments = operands(py, &variables, arguments)?;
        let untraced = || Error::invalid("no trace serves these arguments").with_help("call the function first");
        let timings = here(py, || async {
            let traced = self.traces.traced(&arguments, |_| Err(untraced())).await?;
            traced.ok_or_else(untraced)?.profile(&arguments).await
        })?;
        let rows = timings.into_iter();
        Ok(rows.map(|(launch, time)| (launch.summary, time.as_secs_f64(), launch.flops, launch.bytes)).collect())
    }
}

/// Empty once it has made its model.
#[pyclass(unsendable)]
pub struct Tracer(Option<jit::Tracer>);

fn finished() -> Error {
    Error::invalid("a tracer was used after its function had returned").with_help("use each trace's own")
}

impl Tracer {
    fn open(&self) -> PyResult<&jit::Tracer> {
        self.0.as_ref().ok_or_else(finished).or_raise()
    }
}

#[pymethods]
impl Tracer {
    #[new]
    fn new() -> Self {
        Self(Some(jit::Tracer::default()))
    }

    fn input(&self, name: &str, dtype: &str, shape: Vec<SizeLike>) -> PyResult<Tensor> {
        Tensor::checked(self.open()?.input(name, dtype_named(dtype).or_raise()?, &sizes_of(shape)))
    }

    fn output(&self, name: &str, value: &Tensor) -> PyResult<()> {
        self.open().map(|tracer| tracer.output(name, &value.0))
    }

    fn parameter(&self, name: &str, value: &Tensor) -> PyResult<Tensor> {
        Tensor::checked(self.open()?.parameter(name, &value.0))
    }

    fn state(&self, name: &str, dtype: &str, shape: Vec<SizeLike>) -> PyResult<Tensor> {
        Tensor::checked(self.open()?.state(name, dtype_named(dtype).or_raise()?, &sizes_of(shape)))
    }

    fn set_state(&self, name: &str, value: &Tensor) -> PyResult<()> {
        self.open().map(|tracer| tracer.set_state(name, &value.0))
    }

    fn kv_cache(&self, name: &str, new: &Tensor, axis: isize) -> PyResult<Tensor> {
        Tensor::checked(self.open()?.kv_cache(name, &new.0, axis))
    }

    fn kv_length(&self) -> PyResult<SizeLike> {
        Ok(self.open()?.kv_length().into())
    }

    fn finish(&mut self, py: Python<'_>) -> PyResult<Model> {
        let tracer = self.0.take().ok_or_else(finished).or_raise()?;
        Ok(Model(tensorweft::Model::of(Arc::new(aside(py, move || jit::finish(tracer))?))))
    }
}
