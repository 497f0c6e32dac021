//! Data and trainers. A trainer works on its caller's thread, where the user's layers run, and ends a step that it
//! begins.

use std::cell::OnceCell;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyList;
use tensorweft::train::{self, FitOptions, Metrics, Network};
use tensorweft::{ErrorKind, Result};

use crate::arrays::dtype_named;
use crate::device::Device;
use crate::errors::OrRaise;
use crate::layers::Layer;
use crate::ranks::Ranks;
use crate::settings::{Loss, Optimizer, Schedule};
use crate::tensor::{Tensor, borrowed};
use crate::work::{aside, check_signals, here};

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct Dataset(train::Dataset);

#[pymethods]
impl Dataset {
    #[new]
    fn new(py: Python<'_>, inputs: Vec<Tensor>, targets: Tensor) -> PyResult<Self> {
        aside(py, move || async move { train::Dataset::new_async(&borrowed(&inputs), &targets.0).await }).map(Self)
    }

    #[staticmethod]
    fn from_idx(py: Python<'_>, inputs: PathBuf, labels: PathBuf) -> PyResult<Self> {
        aside(py, move || async move { train::Dataset::from_idx(inputs, labels) }).map(Self)
    }

    #[staticmethod]
    fn from_image_folder(py: Python<'_>, root: PathBuf, size: [u32; 2]) -> PyResult<Self> {
        aside(py, move || async move { train::Dataset::from_image_folder(root, size) }).map(Self)
    }

    fn len(&self) -> usize {
        self.0.len()
    }

    fn classes(&self) -> Vec<String> {
        self.0.classes().into()
    }

    fn batch(&self, py: Python<'_>, rows: Vec<usize>) -> PyResult<(Vec<Tensor>, Tensor)> {
        let (inputs, target) = py.detach(|| self.0.batch(&rows)).or_raise()?;
        Ok((inputs.into_iter().map(Tensor).collect(), Tensor(target)))
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Setup {
    loss: Loss,
    optimizer: Optimizer,
    seed: u64,
    precision: String,
    only: Vec<String>,
    freeze: Vec<String>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Fit {
    epochs: u64,
    batch: usize,
    validation: Option<Dataset>,
    checkpoint: Option<PathBuf>,
    checkpoint_every: u64,
    tensorboard: Option<PathBuf>,
    quiet: bool,
    /// The package's handlers list the signals that arrive.
    signals: Py<PyList>,
}

type MetricsTuple = (f64, Option<f64>);

fn as_tuple(metrics: Metrics) -> MetricsTuple {
    (metrics.loss, metrics.accuracy)
}

#[pyclass]
pub struct Trainer(train::Trainer);

fn build(layer: Layer, examples: &[Tensor], device: &Device, setup: Setup) -> Result<train::Trainer> {
    let mut network = Network::new(layer, &borrowed(examples), setup.seed, &device.0)?;
    if !setup.only.is_empty() {
        network = setup.only.iter().try_fold(network.freeze("")?, |network, prefix| network.unfreeze(prefix))?;
    }
    let network = setup.freeze.iter().try_fold(network, |network, prefix| network.freeze(prefix))?;
    let network = network.with_precision(dtype_named(&setup.precision)?)?;
    train::Trainer::new(network, setup.loss.into(), setup.optimizer.into())
}

#[pymethods]
impl Trainer {
    #[new]
    fn new(
        py: Python<'_>,
        layer: Layer,
        examples: Vec<Tensor>,
        device: &Device,
        ranks: &Ranks,
        setup: Setup,
    ) -> PyResult<Self> {
        let joined = || {
            let mut trainer = ranks.0.group().agree("a new trainer", build(layer, &examples, device, setup))?;
            ranks.0.join(&mut trainer).map(|()| Self(trainer))
        };
        py.detach(joined).or_raise()
    }

    fn steps(&self) -> u64 {
        self.0.steps()
    }

    fn epochs(&self) -> u64 {
        self.0.epochs()
    }

    fn set_rate(&mut self, rate: Schedule) -> PyResult<()> {
        self.0.set_rate(rate).or_raise()
    }

    fn step(&mut self, py: Python<'_>, inputs: Vec<Tensor>, target: &Tensor) -> PyResult<MetricsTuple> {
        py.detach(|| self.0.step(&borrowed(&inputs), &target.0)).map(as_tuple).or_raise()
    }

    fn fit(
        &mut self,
        py: Python<'_>,
        data: &Dataset,
        request: Fit,
    ) -> PyResult<Vec<(u64, MetricsTuple, Option<MetricsTuple>)>> {
        let mut options = FitOptions::default()
            .epochs(request.epochs)
            .batch(request.batch)
            .checkpoint_every(request.checkpoint_every);
        if let Some(data) = &request.validation {
            options = options.validation(&data.0);
        }
        if let Some(path) = request.checkpoint {
            options = options.checkpoint(path);
        }
        if let Some(folder) = request.tensorboard {
            options = options.tensorboard(folder);
        }
        if request.quiet {
            options = options.quiet();
        }
        let fit = || {
            // What a handler of the user's raises waits here until the checkpoint is saved.
            let raised = OnceCell::new();
            let stop = || {
                raised.get().is_some()
                    || check_signals().map_err(|error| raised.set(error)).is_err()
                    || Python::attach(|py| !request.signals.bind(py).is_empty())
            };
            self.0.fit_until(&data.0, &options, &stop).map_err(|error| match error.kind() {
                ErrorKind::Interrupted => raised.into_inner().unwrap_or(error),
                _ => error,
            })
        };
        let epochs = py.detach(fit).or_raise()?.into_iter();
        Ok(epochs.map(|epoch| (epoch.number, as_tuple(epoch.training), epoch.validation.map(as_tuple))).collect())
    }

    fn evaluate(&self, py: Python<'_>, data: &Dataset, batch: usize) -> PyResult<MetricsTuple> {
        here(py, || self.0.evaluate_async(&data.0, batch)).map(as_tuple)
    }

    fn predict(&self, inputs: Vec<Tensor>) -> PyResult<Tensor> {
        Tensor::checked(self.0.network().predict(&borrowed(&inputs)))
    }

    fn weights(&self) -> Vec<(String, Tensor)> {
        self.0.network().weights().into_iter().map(|(name, value)| (name, Tensor(value))).collect()
    }

    fn load_weights(&mut self, py: Python<'_>, named: Vec<(String, Tensor)>) -> PyResult<()> {
        here(py, || self.0.load_weights_async(named.into_iter().map(|(name, value)| (name, value.0)).collect()))
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.save(path)).or_raise()
    }

    fn restore(&mut self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.restore(path)).or_raise()
    }

    fn export(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.network().export(path)).or_raise()
    }
}
