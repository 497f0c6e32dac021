//! The epochs of a `fit` whose batches come from an iterator. Its caller takes them from that, and trains on each.

use tensorweft_graph::{Error, Result};

use crate::epochs::Call;
use crate::trainer::Progress;
use crate::{Dataset, Epoch, EpochEvent, Metrics, StepRunner, Trainer};

pub(crate) const GIVE_NEW_ITERATOR: &str = "an iterator can be read only once, so give a function that makes a new one";

/// As [`EpochLoop`](crate::EpochLoop), for epochs whose length shows only at their end.
pub struct StreamLoop {
    call: Call,
    /// The examples that an epoch which was interrupted has had already.
    to_skip: u64,
}

impl StreamLoop {
    /// `batch` is that of the validation.
    pub fn begin(
        trainer: &mut Trainer,
        validation: Option<Dataset>,
        epochs: u64,
        batch: usize,
        has_checkpoint: bool,
    ) -> Result<Self> {
        let Progress { seen, examples, .. } = trainer.progress;
        if seen > 0 && examples > 0 {
            let message = format!("epoch {} began with {examples} examples, and not an iterator", trainer.epochs() + 1);
            return Err(Error::invalid(message).with_help("go on with the same data"));
        }
        Ok(Self { call: Call::begin(trainer, validation, epochs, batch, has_checkpoint), to_skip: seen })
    }

    pub fn last_epoch(&self) -> u64 {
        self.call.last_epoch
    }

    /// Whether to leave out the next batch, of so many examples.
    pub fn skips(&mut self, examples: usize) -> bool {
        let skips = self.to_skip > 0;
        self.to_skip = self.to_skip.saturating_sub(examples as u64);
        skips
    }

    pub fn count_step(&self, trainer: &mut Trainer, metrics: Metrics, examples: usize) -> EpochEvent {
        trainer.progress.examples = 0;
        trainer.count_step(metrics, examples)
    }

    pub async fn end_epoch(&mut self, trainer: &mut Trainer, runner: &mut impl StepRunner) -> Result<Epoch> {
        if trainer.progress.seen == 0 {
            return Err(
                Error::invalid(format!("epoch {} has no batch", trainer.epochs() + 1)).with_help(GIVE_NEW_ITERATOR)
            );
        }
        self.to_skip = 0;
        let training = trainer.epoch_so_far();
        trainer.close_epoch();
        self.call.end_epoch(trainer, runner, training).await
    }

    /// Ends the call after the trainer's latest epoch, even if more were asked for. The next counts from here.
    pub fn finish(&mut self, trainer: &mut Trainer) {
        self.call.last_epoch = self.call.last_epoch.min(trainer.epochs());
        self.call.finish(trainer);
    }
}
