//! A network that is being trained, with all that decides its next step.

use std::fmt;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use lru::LruCache;
use tensorweft_compiler::steps::pause;
use tensorweft_compiler::{Data, Launch};
use tensorweft_graph::{Array, DType, Error, ErrorKind, Result, Sizes};
use tensorweft_runtime::{DeviceHandle, Overview, Program, Tensor, tensor};

use crate::checkpoint::Checksums;
use crate::epochs::EpochCount;
use crate::frozen::{self, Constants};
use crate::scope::Kind;
use crate::step::{self, Batch};
use crate::{Dataset, Loss, Network, Optimizer, Schedule, stream};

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
    steps: LruCache<Batch, Arc<Compiled>>,
    #[cfg(not(target_family = "wasm"))]
    pub(crate) data_parallel: Option<crate::ranks::DataParallel>,
}

struct Compiled {
    program: Program,
    constants: Constants,
    changed: Vec<usize>,
    output_shape: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    pub steps: u64,
    /// The steps that were not skipped for an overflow, in all and since the scale last changed.
    pub updates: u64,
    pub calm: u64,
    pub scale: f64,
    pub epochs: u64,
    /// How many examples this epoch has had, of how many, and their sums.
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
        Ok(Self {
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
        })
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
        self.step_with_others(inputs, target, true)
    }

    /// The metrics of all of `data`, taken `batch` examples at a time, as the network is outside training.
    ///
    /// # Errors
    /// If the data does not fit, or cannot be read.
    #[cfg(not(target_family = "wasm"))]
    pub fn evaluate(&self, data: &Dataset, batch: usize) -> Result<Metrics> {
        pollster::block_on(self.evaluate_async(data, batch))
    }

    #[doc(hidden)]
    pub async fn step_async(&mut self, inputs: &[&Tensor], target: &Tensor) -> Result<Metrics> {
        let (compiled, operands) = self.prepare(inputs, target).await?;
        self.accept(&compiled.changed, compiled.program.run(operands).await?).await
    }

    /// Takes on the results of a step, unless it has overflowed or diverged.
    pub(crate) async fn accept(&mut self, changed: &[usize], results: Vec<Data>) -> Result<Metrics> {
        let mut results = results.into_iter();
        let metrics: Vec<f64> = results
            .next()
            .expect("the metrics come first")
            .read()
            .await?
            .scalars()
            .map(|metric| metric.as_f64())
            .collect();
        let (progress, scaled) = (&mut self.progress, self.network.precision == DType::F16);
        if !metrics[0].is_finite() {
            return Err(diverged(progress.steps + 1, format!("the loss is {}", metrics[0])));
        }
        if metrics[1].is_finite() {
            let mut held: Vec<&mut Data> = self
                .network
                .variables
                .iter_mut()
                .map(|variable| &mut variable.data)
                .chain(self.slots.iter_mut().map(|(_, data)| data))
                .collect();
            changed.iter().zip(results).for_each(|(&at, data)| *held[at] = data);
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
        let (compiled, operands) = self.prepare(inputs, target).await?;
        compiled.program.profile(operands).await
    }

    /// What a step on this batch would launch, if the weights were on `device`.
    #[doc(hidden)]
    pub async fn overview(&self, inputs: &[&Tensor], target: &Tensor, device: &DeviceHandle) -> Result<Overview> {
        let traced = step::trace(self, &step::batch_of(inputs, target)?).await?;
        Program::compile_in_steps(traced.graph, device, true).await?.overview(&Sizes::new())
    }

    async fn prepare(&mut self, inputs: &[&Tensor], target: &Tensor) -> Result<(Arc<Compiled>, Vec<Data>)> {
        let batch = step::batch_of(inputs, target)?;
        let compiled = match self.steps.get(&batch).filter(|step| step.constants.are_current(&self.network)) {
            Some(compiled) => compiled.clone(),
            None => {
                let step::Traced { graph, changed, output_shape } = step::trace(self, &batch).await?;
                let (graph, constants) = frozen::bind(graph, &self.network, &changed)?;
                Arc::new(Compiled {
                    constants,
                    program: Program::compile_in_steps(graph, &self.network.device, true).await?,
                    changed,
                    output_shape,
                })
            }
        };
        self.steps.put(batch, compiled.clone());
        self.loss.check(&compiled.output_shape, &tensor::to_array(target).await?)?;
        Ok((compiled, self.operands(inputs, target, 0).await?))
    }

    /// Each `rank` draws random numbers of its own.
    pub(crate) async fn operands(&self, inputs: &[&Tensor], target: &Tensor, rank: usize) -> Result<Vec<Data>> {
        let mut operands: Vec<Data> = self.state().map(|(_, data)| data.clone()).collect();
        for each in inputs.iter().chain([&target]) {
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

    #[doc(hidden)]
    pub async fn evaluate_async(&self, data: &Dataset, batch: usize) -> Result<Metrics> {
        self.check(data, batch)?;
        let (sums, classes) = self.sums_over(data, 0..data.len(), batch, || false).await?;
        Ok(means(sums, data.len() as u64, classes))
    }

    /// The sums of the loss and of right answers, and whether there are such. They are cut short by `stop`.
    pub(crate) async fn sums_over(
        &self,
        data: &Dataset,
        rows: Range<usize>,
        batch: usize,
        stop: impl Fn() -> bool,
    ) -> Result<([f64; 2], bool)> {
        let mut sums = [0.0, 0.0];
        let mut classes = false;
        for rows in rows.collect::<Vec<_>>().chunks(batch) {
            if stop() {
                break;
            }
            pause().await;
            let (inputs, target) = data.batch(rows)?;
            let outcome = self.network.outcome(&inputs.iter().collect::<Vec<_>>())?;
            let accuracy = self.loss.accuracy(&outcome.output, &target);
            let metrics: Vec<Tensor> = [outcome.loss(&self.loss, &target)].into_iter().chain(accuracy).collect();
            tensor::compute_together(&metrics.iter().collect::<Vec<_>>()).await?;
            for (sum, metric) in sums.iter_mut().zip(&metrics) {
                *sum += tensor::to_array(metric).await?.get(0).as_f64() * rows.len() as f64;
            }
            classes = metrics.len() > 1;
        }
        Ok((sums, classes))
    }

    /// Refuses data that does not fit the network or the loss, without running either.
    #[doc(hidden)]
    pub fn check(&self, data: &Dataset, batch: usize) -> Result<()> {
        if batch == 0 {
            return Err(Error::invalid("a batch of 0 holds nothing").with_help("give a size of 1 or more"));
        }
        let (inputs, target) = data.batch(&(0..batch.min(data.len())).collect::<Vec<_>>())?;
        let output = self.network.predict(&inputs.iter().collect::<Vec<_>>());
        self.loss.of(&output, &target).shape()?;
        self.loss.check(output.shape()?, data.targets())
    }
}

pub(crate) fn diverged(step: u64, what: String) -> Error {
    Error::new(ErrorKind::Diverged, format!("step {step}: {what}"))
        .with_help("look for NaN or infinity in the data, lower the learning rate, or clip the gradients")
}

pub(crate) fn means([loss, right]: [f64; 2], count: u64, classes: bool) -> Metrics {
    Metrics { loss: loss / count as f64, accuracy: classes.then_some(right / count as f64) }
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
