//! The ops of tensors, by their names in Rust.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyComplex, PyEllipsis, PyFloat, PyInt, PyList, PySlice, PyString, PyTuple};
use tensorweft::bindings::tensor::declarations::{self, Argument};
use tensorweft::{Index, Join};

use crate::errors::OrRaise;
use crate::lazy::names;
use crate::size::{Size, SizeLike, sizes_of};
use crate::tensor::{Number, Tensor};
use crate::work::here;

/// The package's `Tensor`, and its function that turns any other object into something that is known here.
static PACKAGE: PyOnceLock<[Py<PyAny>; 2]> = PyOnceLock::new();

#[pyfunction]
pub fn register(py: Python<'_>, class: Py<PyAny>, convert: Py<PyAny>) {
    _ = PACKAGE.set(py, [class, convert]);
}

/// Sizes come as a tuple and tensors as a list, once the package has converted them.
fn argument(given: &Bound<'_, PyAny>, all: Option<&Bound<'_, PyTuple>>) -> PyResult<Argument> {
    let py = given.py();
    let [class, convert] = PACKAGE.get(py).expect("the package has been imported");
    if given.get_type().is(class) {
        return argument(&given.getattr(&names(py).handle)?, None);
    }
    Ok(if let Ok(tensor) = given.cast::<Tensor>() {
        Argument::Tensor(tensor.get().0.clone())
    } else if given.is_none() {
        Argument::Absent
    } else if let Ok(truth) = given.cast::<PyBool>() {
        Argument::Flag(truth.is_true())
    } else if let Ok(number) = given.cast::<PyFloat>() {
        Argument::Number(number.value().into())
    } else if given.is_instance_of::<PyInt>() {
        Argument::Number(given.extract::<Number>()?.scalar())
    } else if let Ok(text) = given.cast::<PyString>() {
        Argument::Text(text.to_cow()?.into())
    } else if let Ok(number) = given.cast::<PyComplex>() {
        Argument::Complex([number.real(), number.imag()])
    } else if let Ok(size) = given.cast::<Size>() {
        Argument::Size(size.get().0.clone())
    } else if let Some(all) = all {
        argument(&convert.bind(py).call1((given, all))?, None)?
    } else if given.is_instance_of::<PyList>() {
        Argument::Tensors(given.extract::<Vec<Tensor>>()?.into_iter().map(|handle| handle.0).collect())
    } else {
        Argument::List(sizes_of(given.extract()?))
    })
}

fn recorded(op: &str, arguments: &Bound<'_, PyTuple>) -> PyResult<Vec<tensorweft::Tensor>> {
    let passed = arguments.iter().map(|given| argument(&given, Some(arguments)));
    declarations::apply(op, passed.collect::<PyResult<_>>()?).or_raise()
}

#[pyfunction]
pub fn apply(op: &str, arguments: &Bound<'_, PyTuple>) -> PyResult<Tensor> {
    Tensor::checked(recorded(op, arguments)?.swap_remove(0))
}

#[pyfunction]
pub fn apply_several(op: &str, arguments: &Bound<'_, PyTuple>) -> PyResult<Vec<Tensor>> {
    Tensor::all_checked(recorded(op, arguments)?)
}

fn index_part(given: &Bound<'_, PyAny>) -> PyResult<Index> {
    let py = given.py();
    let end = |name| PyResult::Ok(given.getattr(name)?.extract::<Option<SizeLike>>()?.map(SizeLike::size));
    Ok(match () {
        () if given.is_none() => Index::NewAxis,
        () if given.is_instance_of::<PyEllipsis>() => Index::Ellipsis,
        () if given.is_instance_of::<PySlice>() => Index::Slice {
            start: end(&names(py).start)?,
            stop: end(&names(py).stop)?,
            step: end(&names(py).step)?.map_or(Ok(1), |step| step.signed_value()).or_raise()?,
        },
        () if given.is_instance_of::<Tensor>() => Index::Tensor(given.extract::<Tensor>()?.0),
        () => Index::At(given.extract::<SizeLike>()?.size()),
    })
}

/// With `values`, a copy that has them there. A mask is read, so the GIL is let go.
#[pyfunction]
pub fn index(py: Python<'_>, x: &Tensor, parts: Vec<Bound<'_, PyAny>>, values: Option<&Tensor>) -> PyResult<Tensor> {
    let parts = parts.iter().map(index_part).collect::<PyResult<Vec<_>>>()?;
    let record = || values.map_or_else(|| x.0.index(&parts), |values| x.0.index_put(&parts, &values.0, Join::Replace));
    let has_tensors = parts.iter().any(|part| matches!(part, Index::Tensor(_)));
    Tensor::checked(if has_tensors { py.detach(record) } else { record() })
}

#[pyfunction]
pub fn nonzero(py: Python<'_>, x: &Tensor) -> PyResult<Vec<Tensor>> {
    Tensor::all_checked(here(py, || x.0.nonzero_async())?)
}

/// The values, their first positions, the inverse indices and the counts.
#[pyfunction]
pub fn unique(py: Python<'_>, x: &Tensor) -> PyResult<Vec<Tensor>> {
    let found = here(py, || x.0.unique_async())?;
    Tensor::all_checked(vec![found.values, found.indices, found.inverse_indices, found.counts])
}

#[pyfunction]
pub fn repeat_each(py: Python<'_>, x: &Tensor, times: &Tensor, axis: isize) -> PyResult<Tensor> {
    Tensor::checked(here(py, || x.0.repeat_each_async(&times.0, axis))?)
}

#[pyfunction]
pub fn common_dtype(a: &str, b: &str) -> PyResult<String> {
    let [a, b] = [a, b].map(crate::arrays::dtype_named);
    Ok(tensorweft::bindings::tensor::promotion::common_dtype(a.or_raise()?, b.or_raise()?).or_raise()?.to_string())
}
