//! The epoch at which a call of `fit` ends.
//!
//! Each call counts from where the one before it ended, and not from a checkpoint. So a program that is killed and run
//! again ends where an unbroken run does, however many calls it makes.

use crate::Trainer;

#[derive(Clone, Copy, Default)]
pub(crate) struct EpochCount {
    /// The epoch from which the next call counts.
    start: u64,
    /// The epochs that a call asked for, until it has finished them.
    unfinished: Option<u64>,
}

impl Trainer {
    /// The number of the last epoch of a call that asks for `epochs`. A call that was cut short is finished by the same
    /// call again, or by one that has a checkpoint.
    #[doc(hidden)]
    pub fn begin_epochs(&mut self, epochs: u64, has_checkpoint: bool) -> u64 {
        let count = &mut self.epoch_count;
        if !has_checkpoint && count.unfinished.is_some_and(|asked| asked != epochs) {
            count.start = self.progress.epochs;
        }
        count.unfinished = Some(epochs);
        count.start.saturating_add(epochs)
    }

    /// Ends that call. The next counts from `epoch`.
    #[doc(hidden)]
    pub fn end_epochs(&mut self, epoch: u64) {
        self.epoch_count = EpochCount { start: epoch, unfinished: None };
    }
}
