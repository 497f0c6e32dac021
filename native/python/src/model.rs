//! Models, read and compiled.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use numpy::PyUntypedArray;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tensorweft::bindings::{session, tensor};
use tensorweft::train::Lora;
use tensorweft::{CompileOptions, Error, LoadOptions, Port, RunOptions};

use crate::arrays;
use crate::device::Device;
use crate::errors::OrRaise;
use crate::layers::Layer;
use crate::tensor::Tensor;
use crate::work::{aside, here};

/// Ctrl-C can wait for a run this short, which is therefore spared the trip to another thread.
const SHORT: Duration = Duration::from_millis(250);

#[pyclass(frozen)]
pub struct Model(pub tensorweft::Model);

/// The fields of the package's `Port`.
type Described = (String, String, Option<Vec<Option<usize>>>, bool, bool, Option<Vec<String>>);

fn described(port: &Port) -> Described {
    let vocabulary = port.vocabulary().map(<[_]>::to_vec);
    let dtype = if vocabulary.is_some() { "string".into() } else { port.dtype().to_string() };
    (port.name().into(), dtype, port.shape(), port.is_sequence(), port.is_optional(), vocabulary)
}

#[pymethods]
impl Model {
    #[staticmethod]
    fn load(
        py: Python<'_>,
        path: PathBuf,
        signature: Option<String>,
        inputs: Vec<String>,
        outputs: Vec<String>,
    ) -> PyResult<Self> {
        let options = signature.into_iter().fold(LoadOptions::default(), LoadOptions::signature);
        let options = options.inputs(inputs).outputs(outputs);
        aside(py, move || async move { tensorweft::Model::load_with(path, &options) }).map(Self)
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, bytes: &[u8]) -> PyResult<Self> {
        let bytes = bytes.to_vec();
        aside(py, move || async move { tensorweft::Model::from_bytes(bytes) }).map(Self)
    }

    fn quantised(&self, bits: u32) -> PyResult<Self> {
        self.0.quantised(bits).map(Self).or_raise()
    }

    fn ports(&self) -> (Vec<Described>, Vec<Described>) {
        (self.0.inputs().iter().map(described).collect(), self.0.outputs().iter().map(described).collect())
    }

    fn compile(&self, py: Python<'_>, device: &Device, zero_bad_indices: bool) -> PyResult<Session> {
        let (model, device) = (self.0.clone(), device.0.clone());
        let options = CompileOptions::default().zero_bad_indices(zero_bad_indices);
        let session = aside(py, move || async move { model.compile_with(&device, &options) })?;
        Ok(Session { session: session.into(), short_below: 0.into() })
    }

    fn export(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.export(path)).or_raise()
    }

    /// With `labels`, the head is a new one.
    fn with_head(&self, head: &str, labels: Option<Vec<String>>, seed: u64) -> PyResult<Self> {
        let changed = head.parse().and_then(|head| match labels {
            Some(labels) => self.0.with_new_head(head, &labels, seed),
            None => self.0.with_head(head),
        });
        changed.map(Self).or_raise()
    }

    fn with_lora(&self, rank: usize, alpha: f64, dropout: f64, targets: Vec<String>, seed: u64) -> PyResult<Self> {
        self.0.with_lora(&Lora::new(rank).alpha(alpha).dropout(dropout).targets(targets), seed).map(Self).or_raise()
    }

    fn save_pretrained(
        &self,
        py: Python<'_>,
        folder: PathBuf,
        weights: Vec<(String, Tensor)>,
        only_adapter: bool,
    ) -> PyResult<()> {
        let model = self.0.clone();
        aside(py, move || async move {
            let trained = model.with_weights(weights.into_iter().map(|(name, value)| (name, value.0)))?;
            if only_adapter { trained.save_adapter(folder) } else { trained.save_pretrained(folder) }
        })
    }

    fn layer(&self, logits: bool) -> Layer {
        Layer::of(if logits { self.0.layer().logits() } else { self.0.layer() })
    }
}

#[pyclass(frozen)]
pub struct Session {
    session: Arc<tensorweft::Session>,
    /// Runs on fewer input elements than this have been short.
    short_below: AtomicUsize,
}

#[pymethods]
impl Session {
    fn reset(&self) -> PyResult<()> {
        self.session.reset().or_raise()
    }

    /// Each input is an array or a tensor's handle.
    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: &Bound<'py, PyDict>,
        timeout: Option<f64>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (mut named, mut elements) = (Vec::new(), 0);
        for (name, value) in inputs {
            let name: String = name.extract()?;
            let value = match value.cast::<PyUntypedArray>() {
                Ok(array) => arrays::to_tensor(array, true)?.map_err(|error| error.at(format_args!("input {name:?}"))),
                Err(_) => Ok(value.cast::<Tensor>()?.get().0.clone()),
            };
            let value = value.or_raise()?;
            elements += value.shape().map_or(0, |shape| shape.iter().product::<usize>());
            named.push((name, value));
        }
        let refusal = |_| Error::invalid("timeout is negative or not finite").with_help("give it in seconds, or None");
        let timeout = timeout.map(Duration::try_from_secs_f64).transpose().map_err(refusal).or_raise()?;
        let options = timeout.into_iter().fold(RunOptions::default(), RunOptions::timeout);
        // Lent arrays are let go of here, with the GIL. Elsewhere that takes a lock of PyO3's, which a fork could split.
        let _inputs = named.clone();
        let (session, start) = (self.session.clone(), Instant::now());
        let run = move || async move {
            let outputs = session::run_with(&session, named, &options).await?;
            let tensors: Vec<_> = outputs.iter().map(|(_, output)| arrays::readable(output)).collect();
            let names = outputs.iter().map(|(name, _)| name.to_owned());
            Ok(names.zip(tensor::to_arrays(&tensors).await?).collect::<Vec<_>>())
        };
        let arrays = if elements < self.short_below.load(Ordering::Relaxed) { here(py, run) } else { aside(py, run) };
        if start.elapsed() > SHORT {
            self.short_below.fetch_min(elements, Ordering::Relaxed);
        } else if arrays.is_ok() {
            self.short_below.fetch_max(elements + 1, Ordering::Relaxed);
        }
        let outputs = PyDict::new(py);
        arrays?.into_iter().try_for_each(|(name, array)| outputs.set_item(name, arrays::to_numpy(py, array)?))?;
        Ok(outputs)
    }
}
