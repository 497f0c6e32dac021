//! Data and trainers. A trainer works on its caller's thread, where the user's layers run, and ends a step that it
//! begins.

use std::cell::OnceCell;
use std::ops::ControlFlow;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyIterator, PyList};
use tensorweft::bindings::train::FitData;
use tensorweft::train::{self, Batch, Epoch, FitEvent, FitOptions, Metrics, Network};
use tensorweft::{ErrorKind, Result};

use crate::arrays::dtype_named;
use crate::device::Device;
use crate::errors::{OrRaise, carried};
use crate::layers::Layer;
use crate::lazy::extracted;
use crate::ranks::Ranks;
use crate::settings::{Optimizer, Schedule, Term, loss_of};
use crate::tensor::{Tensor, borrowed};
use crate::work::{aside, check_signals, here};

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct Dataset(train::Dataset);

#[pymethods]
impl Dataset {
    #[new]
    fn new(py: Python<'_>, inputs: Vec<Tensor>, targets: Vec<Tensor>) -> PyResult<Self> {
        aside(py, move || async move { train::Dataset::new_async(&borrowed(&inputs), &borrowed(&targets)).await })
            .map(Self)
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

    fn batch(&self, py: Python<'_>, rows: Vec<usize>) -> PyResult<[Vec<Tensor>; 2]> {
        let batch = py.detach(|| self.0.batch_all(&rows)).or_raise()?;
        Ok([batch.inputs, batch.targets].map(|tensors| tensors.into_iter().map(Tensor).collect()))
    }
}

#[derive(FromPyObject)]
enum Data {
    Dataset(Dataset),
    /// It gives an iterator of the handles of inputs and targets.
    Source(Py<PyAny>),
}

fn batches_of<'a>(source: &Py<PyAny>) -> Result<Box<dyn Iterator<Item = Result<Batch>> + 'a>> {
    let iterator: Py<PyIterator> =
        Python::attach(|py| source.bind(py).call0()?.try_iter().map(Bound::unbind)).map_err(carried)?;
    let batch_of = |item: PyResult<Bound<PyAny>>| {
        let (inputs, targets): (Vec<Tensor>, Vec<Tensor>) = item?.extract()?;
        Ok(Batch::new(&borrowed(&inputs), &borrowed(&targets)))
    };
    let next = move || Python::attach(|py| Some(batch_of(iterator.bind(py).clone().next()?).map_err(carried)));
    Ok(Box::new(std::iter::from_fn(next)))
}

extracted! {
    get_item;
    struct Setup {
        loss: Vec<Term>,
        optimizer: Optimizer,
        seed: u64,
        precision: String,
        only: Vec<String>,
        freeze: Vec<String>,
    }
}

extracted! {
    get_item;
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
        /// It takes a trainer, a step's metrics or `None`, and an epoch or `None`. It gives whether to stop.
        callback: Option<Py<PyAny>>,
    }
}

type MetricsTuple = (f64, Option<f64>);

fn as_tuple(metrics: Metrics) -> MetricsTuple {
    (metrics.loss, metrics.accuracy)
}

type EpochTuple = (u64, MetricsTuple, Option<MetricsTuple>);

fn epoch_tuple(epoch: Epoch) -> EpochTuple {
    (epoch.number, as_tuple(epoch.training), epoch.validation.map(as_tuple))
}

#[pyclass]
pub struct Trainer(train::Trainer);

/// The handle that `fit` was called on is borrowed, so the callback is lent the trainer in another.
fn call_back(callback: &Py<PyAny>, trainer: &mut train::Trainer, event: FitEvent) -> PyResult<bool> {
    let step = if let FitEvent::Step(metrics) = event { Some(as_tuple(metrics)) } else { None };
    let epoch = if let FitEvent::Epoch(epoch) = event { Some(epoch_tuple(epoch)) } else { None };
    Python::attach(|py| {
        let lent = Bound::new(py, Trainer(trainer.lend()))?;
        let stops = callback.bind(py).call1((&lent, step, epoch));
        std::mem::swap(trainer, &mut lent.borrow_mut().0);
        stops?.extract()
    })
}

fn build(layer: Layer, examples: &[Tensor], device: &Device, setup: Setup) -> Result<train::Trainer> {
    let mut network = Network::new(layer, &borrowed(examples), setup.seed, &device.0)?;
    if !setup.only.is_empty() {
        network = setup.only.iter().try_fold(network.freeze("")?, |network, prefix| network.unfreeze(prefix))?;
    }
    let network = setup.freeze.iter().try_fold(network, |network, prefix| network.freeze(prefix))?;
    let network = network.with_precision(dtype_named(&setup.precision)?)?;
    train::Trainer::new(network, loss_of(setup.loss), setup.optimizer.into())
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

    fn step(&mut self, py: Python<'_>, inputs: Vec<Tensor>, targets: Vec<Tensor>) -> PyResult<MetricsTuple> {
        py.detach(|| self.0.step_batch(&Batch::new(&borrowed(&inputs), &borrowed(&targets)))).map(as_tuple).or_raise()
    }

    fn fit(&mut self, py: Python<'_>, data: Data, request: Fit) -> PyResult<Vec<EpochTuple>> {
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
            let mut callback = request.callback.as_ref().map(|callback| {
                |trainer: &mut train::Trainer, event| match call_back(callback, trainer, event).map_err(carried)? {
                    true => Ok(ControlFlow::Break(())),
                    false => Ok(ControlFlow::Continue(())),
                }
            });
            let mut fit =
                |data: FitData| self.0.fit_until(data, &options, callback.as_mut().map(|each| each as _), &stop);
            let epochs = match &data {
                Data::Dataset(data) => fit(FitData::Dataset(&data.0)),
                Data::Source(source) => fit(FitData::Batches(&mut |_| batches_of(source))),
            };
            epochs.map_err(|error| match error.kind() {
                ErrorKind::Interrupted => raised.into_inner().unwrap_or(error),
                _ => error,
            })
        };
        Ok(py.detach(fit).or_raise()?.into_iter().map(epoch_tuple).collect())
    }

    fn evaluate(&self, py: Python<'_>, data: Data, batch: usize) -> PyResult<MetricsTuple> {
        let metrics = match data {
            Data::Dataset(data) => here(py, || self.0.evaluate_async(&data.0, batch)),
            Data::Source(source) => py.detach(|| self.0.evaluate_batches(batches_of(&source)?)).or_raise(),
        };
        metrics.map(as_tuple)
    }

    fn predict(&self, inputs: Vec<Tensor>) -> PyResult<Vec<Tensor>> {
        self.0.network().predict_all(&borrowed(&inputs)).into_iter().map(Tensor::checked).collect()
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
