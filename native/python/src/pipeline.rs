//! Pipelines. The package hands over only plain values, and arrays of f32 or of a picture's bytes.

use std::path::PathBuf;
use std::sync::mpsc;

use numpy::{PyArrayDyn, PyArrayMethods, PyUntypedArrayMethods};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString};
use tensorweft::bindings::memory::Array;
use tensorweft::{Error, Image, PipelineOptions, Value};

use crate::arrays;
use crate::device::{Device, suited};
use crate::errors::OrRaise;
use crate::model::Model;
use crate::work::aside;

#[pyclass(frozen)]
pub struct Pipeline(tensorweft::Pipeline);

#[pymethods]
impl Pipeline {
    /// With `is_automatic`, the device gives way to another if it does not suit the model.
    #[new]
    #[allow(clippy::too_many_arguments)]
    fn load(
        py: Python<'_>,
        task: &str,
        model: PathBuf,
        device: &Device,
        is_automatic: bool,
        defaults: &Bound<'_, PyAny>,
        bits: Option<u32>,
        draft: Option<&Model>,
    ) -> PyResult<Self> {
        let options = bits.into_iter().fold(PipelineOptions::default(), PipelineOptions::quantise);
        let options = draft.into_iter().map(|model| model.0.clone()).fold(options, PipelineOptions::draft);
        let (task, device, defaults) = (task.parse().or_raise()?, device.0.clone(), value(defaults)?);
        let load = move || async move {
            tensorweft::Pipeline::load_with(task, model, &options, |model| {
                let other = if is_automatic { suited(&device, model)? } else { None };
                Ok(other.unwrap_or_else(|| device.clone()))
            })
        };
        Ok(Self(aside(py, load)?.with_defaults(defaults)))
    }

    fn task(&self) -> String {
        self.0.task().to_string()
    }

    fn device(&self) -> Device {
        Device(self.0.device().clone())
    }

    /// `hook` is given a text's tokens and its logits, and gives new logits.
    fn run<'py>(
        &self,
        inputs: &Bound<'py, PyAny>,
        options: &Bound<'py, PyAny>,
        hook: Option<Py<PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = inputs.py();
        let (mut pipeline, inputs, options) = (self.0.clone(), value(inputs)?, value(options)?);
        let (raise, raised) = mpsc::channel();
        if let Some(hook) = hook {
            let call = move |_, tokens: &[u32], logits: &mut [f32]| {
                if let Err(exception) = Python::attach(|py| call_hook(hook.bind(py), tokens, logits)) {
                    _ = raise.send(exception);
                    // That ends the text with an error.
                    logits.fill(f32::NAN);
                }
            };
            pipeline = pipeline.with_logits_hook(call).or_raise()?;
        }
        let result = aside(py, move || async move { pipeline.run_async(&inputs, &options).await });
        raised.try_recv().map_or_else(|_| object(py, result?), Err)
    }
}

fn call_hook(hook: &Bound<'_, PyAny>, tokens: &[u32], logits: &mut [f32]) -> PyResult<()> {
    let given = Value::Array { shape: vec![1, logits.len()], values: logits.to_vec() };
    let changed = hook.call1((tokens, object(hook.py(), given)?))?;
    // The package has checked its length.
    logits.iter_mut().zip(changed.cast::<PyArrayDyn<f32>>()?.to_vec()?).for_each(|(logit, new)| *logit = new);
    Ok(())
}

fn value(object: &Bound<'_, PyAny>) -> PyResult<Value> {
    Ok(if object.is_none() {
        Value::Null
    } else if object.is_instance_of::<PyString>() {
        Value::Text(object.extract()?)
    } else if object.is_instance_of::<PyBool>() {
        Value::Bool(object.extract()?)
    } else if object.is_instance_of::<PyInt>() {
        object.extract().map(Value::Integer).or_else(|_| object.extract().map(Value::Float))?
    } else if object.is_instance_of::<PyFloat>() {
        Value::Float(object.extract()?)
    } else if let Ok(bytes) = object.cast::<PyBytes>() {
        Value::Bytes(bytes.as_bytes().to_vec())
    } else if let Ok(items) = object.cast::<PyList>() {
        items.iter().map(|item| value(&item)).collect::<PyResult<_>>()?
    } else if let Ok(entries) = object.cast::<PyDict>() {
        Value::Map(entries.iter().map(|(key, item)| Ok((key.extract()?, value(&item)?))).collect::<PyResult<_>>()?)
    } else if let Ok(pixels) = object.cast::<PyArrayDyn<u8>>() {
        let [height, width, 3] = *pixels.shape() else {
            return Err(Error::invalid(format!("a picture has the shape {:?}", pixels.shape()))
                .with_help("give [height, width], or [height, width, channels] with 1, 3 or 4"))
            .or_raise();
        };
        let size = [height, width].map(|side| side.try_into().unwrap_or(u32::MAX));
        Image::from_rgb8(pixels.to_vec()?, size).or_raise()?.into()
    } else {
        let array = object.cast::<PyArrayDyn<f32>>()?;
        Value::Array { shape: array.shape().to_vec(), values: array.to_vec()? }
    })
}

fn object(py: Python<'_>, value: Value) -> PyResult<Bound<'_, PyAny>> {
    match value {
        Value::Bool(flag) => flag.into_bound_py_any(py),
        Value::Integer(number) => number.into_bound_py_any(py),
        Value::Float(number) => number.into_bound_py_any(py),
        Value::Text(text) => text.into_bound_py_any(py),
        Value::List(items) => {
            items.into_iter().map(|item| object(py, item)).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        Value::Map(entries) => {
            let map = PyDict::new(py);
            entries.into_iter().try_for_each(|(key, item)| map.set_item(key, object(py, item)?))?;
            Ok(map.into_any())
        }
        Value::Array { shape, values } => {
            Ok(arrays::to_numpy(py, Array::from_vec(values, &shape).or_raise()?)?.into_any())
        }
        _ => Ok(py.None().into_bound(py)),
    }
}
