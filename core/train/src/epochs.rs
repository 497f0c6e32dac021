//! The loop over epochs, which every language's `fit` drives: where it ends, its shuffled batches, and their metrics.
//!
//! Each call counts from where the one before it ended, and not from a checkpoint. So a program that is killed and run
//! again ends where an unbroken run does, however many calls it makes.

use std::ops::Range;
use std::sync::Arc;

use tensorweft_graph::{Error, Result};

use crate::evaluate::Sums;
use crate::trainer::Progress;
use crate::{Dataset, Metrics, Trainer, stream};

#[derive(Clone, Copy, Default)]
pub(crate) struct EpochCount {
    /// The epoch from which the next call counts.
    start: u64,
    /// The epochs that a call asked for, until it has finished them.
    unfinished: Option<u64>,
}

/// What an epoch came to.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Epoch {
    /// Counted from 1.
    pub number: u64,
    /// The mean over its steps.
    pub training: Metrics,
    /// At its end.
    pub validation: Option<Metrics>,
}

/// What [`EpochLoop::advance`] has done.
pub enum EpochEvent {
    Step {
        metrics: Metrics,
        /// The epoch's examples so far, and their mean.
        seen: u64,
        so_far: Metrics,
    },
    Epoch(Epoch),
}

/// The rows of each step that is left in an epoch.
#[derive(Clone)]
pub struct Batches {
    order: Arc<[usize]>,
    left: Range<usize>,
    batch: usize,
}

impl Iterator for Batches {
    type Item = Vec<usize>;

    fn next(&mut self) -> Option<Vec<usize>> {
        let start = self.left.start;
        self.left.start += self.batch.min(self.left.len());
        (start < self.left.start).then(|| self.order[start..self.left.start].to_vec())
    }
}

/// How a step and a validation are computed. By default that is on the calling thread, and on one rank.
#[allow(async_fn_in_trait)]
pub trait StepRunner {
    /// Sees an epoch's batches before its first step, to read them ahead.
    fn begin_epoch(&mut self, _trainer: &Trainer, _data: &Dataset, batches: Result<Batches>) -> Result<Batches> {
        batches
    }

    async fn step(&mut self, trainer: &mut Trainer, data: &Dataset, rows: &[usize]) -> Result<Metrics> {
        trainer.step_async(&data.batch_all(rows)?).await
    }

    /// Follows the epoch's last step.
    fn end_epoch(&mut self) -> Result<()> {
        Ok(())
    }

    async fn validate(&mut self, trainer: &Trainer, data: &Dataset, batch: usize) -> Result<Metrics> {
        trainer.evaluate_async(data, batch).await
    }
}

/// The [`StepRunner`] that has only the defaults.
pub struct LocalRunner;

impl StepRunner for LocalRunner {}

/// What one call of `fit` has to do, wherever its batches come from.
pub(crate) struct Call {
    pub last_epoch: u64,
    validation: Option<Dataset>,
    batch: usize,
    has_checkpoint: bool,
}

impl Call {
    pub fn begin(
        trainer: &mut Trainer,
        validation: Option<Dataset>,
        epochs: u64,
        batch: usize,
        has_checkpoint: bool,
    ) -> Self {
        let count = &mut trainer.epoch_count;
        if !has_checkpoint && count.unfinished.is_some_and(|asked| asked != epochs) {
            count.start = trainer.progress.epochs;
        }
        count.unfinished = Some(epochs);
        Self { last_epoch: count.start.saturating_add(epochs), validation, batch, has_checkpoint }
    }

    /// Follows the steps of the trainer's latest epoch, which came to `training`.
    pub async fn end_epoch(&self, trainer: &Trainer, runner: &mut impl StepRunner, training: Metrics) -> Result<Epoch> {
        runner.end_epoch()?;
        let validation = match &self.validation {
            Some(data) => Some(runner.validate(trainer, data, self.batch).await?),
            None => None,
        };
        Ok(Epoch { number: trainer.epochs(), training, validation })
    }

    pub fn finish(&self, trainer: &mut Trainer) {
        // A checkpoint may also hold the epochs of this program's later calls.
        let start = if self.has_checkpoint { self.last_epoch } else { trainer.epochs() };
        trainer.epoch_count = EpochCount { start, unfinished: None };
    }
}

/// One call of `fit`. It gives the trainer back after each step, so its caller may log, save, draw or stop.
pub struct EpochLoop {
    data: Dataset,
    call: Call,
    current: Option<CurrentEpoch>,
}

struct CurrentEpoch {
    batches: Batches,
    so_far: Option<Metrics>,
}

impl EpochLoop {
    /// `batch` is the examples of a step on all ranks together, and [`Trainer::check`] has passed the data. A call that
    /// was cut short is finished by the same call again, or by one that has a checkpoint.
    pub fn begin(
        trainer: &mut Trainer,
        data: Dataset,
        validation: Option<Dataset>,
        epochs: u64,
        batch: usize,
        has_checkpoint: bool,
    ) -> Self {
        Self { data, call: Call::begin(trainer, validation, epochs, batch, has_checkpoint), current: None }
    }

    pub fn last_epoch(&self) -> u64 {
        self.call.last_epoch
    }

    /// Whether the next [`EpochLoop::advance`] takes a step.
    pub fn is_before_step(&self, trainer: &Trainer) -> bool {
        match &self.current {
            Some(epoch) => !epoch.batches.left.is_empty(),
            None => trainer.epochs() < self.last_epoch(),
        }
    }

    /// Takes the next step, or ends the epoch. `None` once the last has ended. After an error the loop is of no use.
    pub async fn advance(&mut self, trainer: &mut Trainer, runner: &mut impl StepRunner) -> Result<Option<EpochEvent>> {
        let mut epoch = match self.current.take() {
            Some(epoch) => epoch,
            None if trainer.epochs() >= self.last_epoch() => return Ok(None),
            None => {
                CurrentEpoch { batches: runner.begin_epoch(trainer, &self.data, self.shuffled(trainer))?, so_far: None }
            }
        };
        let Some(rows) = epoch.batches.next() else {
            let training = epoch.so_far.expect("an epoch has a step left");
            return Ok(Some(EpochEvent::Epoch(self.call.end_epoch(trainer, runner, training).await?)));
        };
        let metrics = runner.step(trainer, &self.data, &rows).await?;
        trainer.progress.examples = self.data.len() as u64;
        let event = trainer.count_step(metrics, rows.len());
        epoch.so_far = Some(trainer.epoch_so_far());
        if epoch.batches.left.is_empty() {
            trainer.close_epoch();
        }
        self.current = Some(epoch);
        Ok(Some(event))
    }

    /// Takes no more steps. An epoch that has begun still ends as any does, and counts.
    pub fn stop(&mut self, trainer: &mut Trainer) {
        if let Some(epoch) = self.current.as_mut().filter(|epoch| !epoch.batches.left.is_empty()) {
            epoch.batches.left = 0..0;
            trainer.close_epoch();
        }
        self.call.last_epoch = self.call.last_epoch.min(trainer.epochs());
    }

    /// Ends the call, so that the next counts from here.
    pub fn finish(&self, trainer: &mut Trainer) {
        self.call.finish(trainer);
    }

    /// The rest of this epoch's examples, in its own shuffled order.
    fn shuffled(&self, trainer: &Trainer) -> Result<Batches> {
        let Progress { epochs, seen, examples, .. } = trainer.progress;
        let count = self.data.len();
        if seen > 0 && examples != count as u64 {
            let before = if examples == 0 { "an iterator".into() } else { format!("{examples} examples") };
            let message = format!("epoch {} began with {before}, and the data has {count}", epochs + 1);
            return Err(Error::invalid(message).with_help("go on with the same data"));
        }
        let mut order: Vec<usize> = (0..count).collect();
        let mut rng = stream(trainer.network.seed, format!("epoch {epochs}"));
        // Drawn as u64, so that the order is the same where a usize has 32 bits.
        (1..count).for_each(|last| order.swap(last, rng.u64(..=last as u64) as usize));
        Ok(Batches { order: order.into(), left: seen as usize..count, batch: self.call.batch })
    }
}

impl Trainer {
    /// Adds a step on so many examples to the epoch at hand.
    pub(crate) fn count_step(&mut self, metrics: Metrics, examples: usize) -> EpochEvent {
        self.progress.seen += examples as u64;
        for (sum, mean) in self.progress.sums.iter_mut().zip([metrics.loss, metrics.accuracy.unwrap_or(0.0)]) {
            *sum += mean * examples as f64;
        }
        EpochEvent::Step { metrics, seen: self.progress.seen, so_far: self.epoch_so_far() }
    }

    pub(crate) fn epoch_so_far(&self) -> Metrics {
        let Progress { sums: [loss, right], seen, .. } = self.progress;
        self.means(Sums([loss, seen as f64, right, seen as f64]))
    }

    pub(crate) fn close_epoch(&mut self) {
        self.progress.epochs += 1;
        self.progress.seen = 0;
        self.progress.sums = [0.0; 2];
    }
}
