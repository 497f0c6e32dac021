//! A network that is being trained, with all that decides its next step.

use std::fmt;
use std::num::NonZeroUsize;

use lru::LruCache;
use tensorweft_compiler::{Data, Launch};
use tensorweft_graph::{Array, DType, Error, ErrorKind, Result};
use tensorweft_runtime::{DeviceHandle, DonatingProgram, Overview, Tensor, tensor};

use crate::checkpoint::Checksums;
use crate::epochs::EpochCount;
use crate::frozen::{self, Constants};
use crate::scope::Kind;
use crate::step::{self, BatchTypes};
use crate::{Batch, Loss, Network, Optimizer, Schedule, stream};

/// The shapes of batch whose compiled step is kept.
pub(crate) const KEPT_STEPS: NonZeroUsize = NonZeroUsize::new(8).unwrap();
const FIRST_SCALE: f64 = 65_536.0;
/// The steps without an overflow after which the loss's scale doubles.
const CALM_STEPS: u64 = 2000;

/// A loss and an accuracy, as means over some examples.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Metrics {
    /// The mean loss.
    pub loss: f64,
    /// The share that was classed right, where the loss is a cross-entropy.
    pub accuracy: Option<f64>,
}

/// Trains a network. Each shape of batch compiles to one program, which does a whole step on the network's device.
pub struct Trainer {
    pub(crate) network: Network,
    pub(crate) loss: Loss,
    pub(crate) optimizer: Optimizer,
    /// For each weight that learns, in turn.
    pub(crate) slots: Vec<(String, Data)>,
    pub(crate) progress: Progress,
    pub(crate) epoch_count: EpochCount,
    pub(crate) checksums: Checksums,
    /// The checkpoint of the last `fit` that had one, if that trained to its end. The trainer is then no older than the file.
    #[cfg(not(target_family = "wasm"))]
    pub(crate) resumable_checkpoint: Option<std::path::PathBuf>,
    steps: LruCache<BatchTypes, Compiled>,
    #[cfg(not(target_family = "wasm"))]
    pub(crate) data_parallel: Option<crate::ranks::DataParallel>,
}

struct Compiled {
    program: DonatingProgram,
    constants: Constants,
    output_shapes: Vec<Vec<usize>>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    pub steps: u64,
    /// The steps that were not skipped for an overflow, in all and since the scale last changed.
    pub updates: u64,
    pub calm: u64,
    pub scale: f64,
    pub epochs: u64,
    /// How many examples this epoch has had, of how many, and their sums. An iterator's number counts as 0.
    pub seen: u64,
    pub examples: u64,
    pub sums: [f64; 2],
}

impl Trainer {
    /// Starts at step 0.
    ///
    /// # Errors
    /// If a setting is out of range, the network has no weight that is not frozen, it is not clear which weights of an
    /// imported model are frozen, or the device is full.
    pub fn new(network: Network, loss: Loss, optimizer: Optimizer) -> Result<Self> {
        optimizer.check()?;
        loss.check_settings(network.output_names.len())?;
        network.check_choices()?;
        let (mut learning, mut slots) =
            (network.variables.iter().filter(|variable| variable.kind == Kind::Learning).peekable(), Vec::new());
        learning.peek().ok_or_else(|| {
            Error::invalid("the network has no weights to train")
                .with_help("unfreeze some; a quantised model has none, so train its float form")
        })?;
        for (weight, slot) in learning.flat_map(|weight| optimizer.slots().iter().map(move |slot| (weight, slot))) {
            let zeros = Array::from_vec(vec![0f32; weight.data.shape().iter().product()], weight.data.shape())?;
            slots.push((format!("optimizer/{slot}/{}", weight.name), network.device.upload(&zeros)?));
        }
        Ok(Self::with_slots(network, loss, optimizer, slots))
    }

    fn with_slots(network: Network, loss: Loss, optimizer: Optimizer, slots: Vec<(String, Data)>) -> Self {
        Self {
            network,
            loss,
            optimizer,
            slots,
            progress: Progress { scale: FIRST_SCALE, ..Progress::default() },
            epoch_count: EpochCount::default(),
            checksums: Checksums::default(),
            #[cfg(not(target_family = "wasm"))]
            resumable_checkpoint: None,
            steps: LruCache::sparse(KEPT_STEPS),
            #[cfg(not(target_family = "wasm"))]
            data_parallel: None,
        }
    }

    /// Goes on from the network, the optimiser's state and the progress of `other`.
    pub(crate) fn take_over(&mut self, other: Self) {
        self.network = other.network;
        self.slots = other.slots;
        self.progress = other.progress;
        self.checksums = other.checksums;
        self.steps.clear();
        #[cfg(not(target_family = "wasm"))]
        if let Some(parallel) = &mut self.data_parallel {
            parallel.forget_steps();
        }
    }

    /// Gives this trainer away for a while, to a callback of another language. What it leaves behind is only for
    /// [`std::mem::swap`].
    #[doc(hidden)]
    pub fn lend(&mut self) -> Self {
        let stand_in = Self::with_slots(self.network.clone(), self.loss.clone(), self.optimizer, Vec::new());
        std::mem::replace(self, stand_in)
    }

    /// The network, with its weights as they are now.
    pub fn network(&self) -> &Network {
        &self.network
    }

    #[doc(hidden)]
    pub async fn load_weights_async(&mut self, named: Vec<(String, Tensor)>) -> Result<()> {
        self.network.load_weights_async(named).await
    }

    /// Replaces the learning rate. A schedule still counts from step 0.
    ///
    /// # Errors
    /// If the rate is out of range.
    pub fn set_rate(&mut self, rate: impl Into<Schedule>) -> Result<()> {
        let mut optimizer = self.optimizer;
        optimizer.rate = rate.into();
        optimizer.check().map(|()| self.optimizer = optimizer)
    }

    /// The steps that have been taken.
    pub fn steps(&self) -> u64 {
        self.progress.steps
    }

    /// The epochs that `fit` has finished.
    pub fn epochs(&self) -> u64 {
        self.progress.epochs
    }

    /// Learns from one batch, and gives its metrics from before the update. Among joined ranks, both are of all their
    /// batches together.
    ///
    /// # Errors
    /// If the batch does not fit, a label is out of range, or the loss is not finite. The weights then stay as they were.
    #[cfg(not(target_family = "wasm"))]
    pub fn step(&mut self, inputs: &[&Tensor], target: &Tensor) -> Result<Metrics> {
        self.step_batch(&Batch::new(inputs, &[target]))
    }

    /// [`Trainer::step`] for a network of any number of outputs.
    ///
    /// # Errors
    /// As for [`Trainer::step`].
    #[cfg(not(target_family = "wasm"))]
    pub fn step_batch(&mut self, batch: &Batch) -> Result<Metrics> {
        self.step_with_others(batch, true)
    }

    #[doc(hidden)]
    pub async fn step_async(&mut self, batch: &Batch) -> Result<Metrics> {
        let mut operands = self.prepare(batch).await?;
        let mut inputs = Vec::from_iter(state_mut(&mut self.network, &mut self.slots).chain(&mut operands));
        let outputs = latest(&mut self.steps).program.run(&mut inputs).await?;
        self.count(&outputs[0]).await
    }

    /// Counts a step with these metrics. The device has skipped it if they are not finite.
    pub(crate) async fn count(&mut self, metrics: &Data) -> Result<Metrics> {
        let metrics: Vec<f64> = metrics.read().await?.scalars().map(|metric| metric.as_f64()).collect();
        let (progress, scaled) = (&mut self.progress, self.network.precision == DType::F16);
        if !metrics[0].is_finite() {
            return Err(diverged(progress.steps + 1, format!("the loss is {}", metrics[0])));
        }
        if metrics[1].is_finite() {
            (progress.updates, progress.calm) = (progress.updates + 1, (progress.calm + 1) % CALM_STEPS);
            progress.scale *= if scaled && progress.calm == 0 { 2.0 } else { 1.0 };
        } else if scaled && progress.scale > 1.0 {
            (progress.scale, progress.calm) = (progress.scale / 2.0, 0);
        } else {
            return Err(diverged(progress.steps + 1, format!("the norm of the gradients is {}", metrics[1])));
        }
        progress.steps += 1;
        Ok(Metrics { loss: metrics[0], accuracy: metrics.get(2).copied() })
    }

    /// Times each launch of a step, which changes nothing.
    #[doc(hidden)]
    pub async fn profile(&mut self, inputs: &[&Tensor], target: &Tensor) -> Result<Vec<(Launch, std::time::Duration)>> {
        let operands = self.prepare(&Batch::new(inputs, &[target])).await?;
        let inputs = self.state().map(|(_, data)| data.clone()).chain(operands).collect();
        latest(&mut self.steps).program.profile(inputs).await
    }

    /// What a step on this batch would launch, if the weights were on `device`.
    #[doc(hidden)]
    pub async fn overview(&self, inputs: &[&Tensor], target: &Tensor, device: &DeviceHandle) -> Result<Overview> {
        let traced = step::trace(self, &BatchTypes::of(&Batch::new(inputs, &[target]))?).await?;
        DonatingProgram::compile(traced.graph, traced.changed, device).await?.overview()
    }

    /// Brings the step for this batch to the front, and gives its operands.
    async fn prepare(&mut self, batch: &Batch) -> Result<Vec<Data>> {
        let types = BatchTypes::of(batch)?;
        if !self.steps.get(&types).is_some_and(|step| step.constants.are_current(&self.network)) {
            let step::Traced { graph, changed, output_shapes } = step::trace(self, &types).await?;
            let (graph, constants) = frozen::bind(graph, &self.network, &changed)?;
            let program = DonatingProgram::compile(graph, changed, &self.network.device).await?;
            self.steps.put(types, Compiled { program, constants, output_shapes });
        }
        self.loss.check(&latest(&mut self.steps).output_shapes, &batch.target_arrays().await?)?;
        self.operands(batch, 0).await
    }

    /// A step's inputs after the state. Each `rank` draws random numbers of its own.
    pub(crate) async fn operands(&self, batch: &Batch, rank: usize) -> Result<Vec<Data>> {
        let mut operands = Vec::new();
        for each in batch.inputs.iter().chain(&batch.targets) {
            operands.push(tensor::data(each).await?);
        }
        let Progress { steps, updates, scale, .. } = self.progress;
        let numbers = self.optimizer.numbers(steps, updates).into_iter().chain([scale]).map(Into::into);
        let key = stream(self.network.seed ^ (rank as u64) << 32, format!("step {steps}")).u32(..);
        operands.extend(
            [Array::scalar(DType::U32, i64::from(key)), Array::from_scalars(DType::F32, &[4], numbers)?]
                .map(Data::Host),
        );
        Ok(operands)
    }

    /// The variables, and then the optimiser's slots.
    pub(crate) fn state(&self) -> impl Iterator<Item = (&String, &Data)> {
        self.network
            .variables
            .iter()
            .map(|variable| (&variable.name, &variable.data))
            .chain(self.slots.iter().map(|(name, data)| (name, data)))
    }
}

/// As [`Trainer::state`].
pub(crate) fn state_mut<'a>(
    network: &'a mut Network,
    slots: &'a mut [(String, Data)],
) -> impl Iterator<Item = &'a mut Data> {
    network.variables.iter_mut().map(|variable| &mut variable.data).chain(slots.iter_mut().map(|(_, data)| data))
}

/// The step that was prepared last.
pub(crate) fn latest<T>(steps: &mut LruCache<BatchTypes, T>) -> &mut T {
    steps.iter_mut().next().expect("a step is prepared before it is taken").1
}

pub(crate) fn diverged(step: u64, what: String) -> Error {
    Error::new(ErrorKind::Diverged, format!("step {step}: {what}"))
        .with_help("look for NaN or infinity in the data, lower the learning rate, or clip the gradients")
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "loss {:.4}", self.loss)?;
        self.accuracy.iter().try_for_each(|accuracy| write!(f, ", accuracy {:.2}%", accuracy * 100.0))
    }
}

impl fmt::Debug for Trainer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Trainer({:?} at step {})", self.network, self.progress.steps)
    }
}
