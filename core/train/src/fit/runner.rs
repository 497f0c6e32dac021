//! The steps of a native `fit`: shared among ranks, read ahead, logged, and saved.

use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::Scope;
use std::time::Instant;

use tensorweft_graph::{Error, Result};

use super::Fitting;
use super::progress::Progress;
use crate::evaluate::Sums;
use crate::ranks::shard;
use crate::trainer::diverged;
use crate::{Batch, Batches, Dataset, Metrics, StepRunner, Trainer};

/// The batches that are read ahead of the step.
const PREFETCHED: usize = 2;

/// This rank's part of a step.
pub(super) struct Shard {
    pub batch: Result<Batch>,
    /// A rank that has no example left takes another's, or an earlier one, which does not count.
    pub counts: bool,
}

pub(super) struct Runner<'scope, 'a> {
    pub fitting: Fitting<'a>,
    pub progress: Progress,
    pub epoch_start: Instant,
    threads: &'scope Scope<'scope, 'a>,
    prefetched: Option<Receiver<Shard>>,
    has_stepped_in_epoch: bool,
    /// An error of the log waits for the ranks' next message.
    logged: Result<()>,
}

impl<'scope, 'a> Runner<'scope, 'a> {
    pub fn new(fitting: Fitting<'a>, threads: &'scope Scope<'scope, 'a>) -> Self {
        Self {
            fitting,
            progress: Progress::Hidden,
            epoch_start: Instant::now(),
            threads,
            prefetched: None,
            has_stepped_in_epoch: false,
            logged: Ok(()),
        }
    }

    /// Starts the clock and the bar of an epoch of `total` examples.
    pub fn show_epoch(&mut self, trainer: &Trainer, total: Option<u64>) {
        self.epoch_start = Instant::now();
        self.has_stepped_in_epoch = false;
        if self.fitting.speaks() {
            let title = format!("epoch {}/{}", trainer.epochs() + 1, self.fitting.last_epoch);
            self.progress = Progress::new(title, trainer.progress.seen, total);
        }
    }

    pub fn step_on(&mut self, trainer: &mut Trainer, Shard { batch, counts }: Shard) -> Result<Metrics> {
        let Fitting { options, .. } = self.fitting;
        let outcome = self.logged.clone().and(batch.as_ref().map(drop).map_err(Error::clone));
        let stopping = self.fitting.must_stop(outcome)?;
        let steps = trainer.steps();
        if stopping || (self.has_stepped_in_epoch && steps.checked_rem(options.checkpoint_steps) == Some(0)) {
            self.fitting.save(trainer)?;
        }
        if stopping {
            return Err(trainer.interrupted(options));
        }
        let metrics = trainer.step_with_others(&batch?, counts)?;
        self.logged = self.fitting.log.step(steps + 1, metrics.loss, trainer.optimizer.rate.at(steps));
        self.has_stepped_in_epoch = true;
        Ok(metrics)
    }
}

impl StepRunner for Runner<'_, '_> {
    fn begin_epoch(&mut self, trainer: &Trainer, data: &Dataset, batches: Result<Batches>) -> Result<Batches> {
        let group = self.fitting.group;
        let batches = group.agree("the start of an epoch", batches)?;
        self.show_epoch(trainer, Some(data.len() as u64));
        let (sender, receiver) = sync_channel(PREFETCHED);
        let mut unread = batches.clone();
        let data = data.clone();
        self.threads.spawn(move || {
            unread.try_for_each(|rows| {
                let local_rows = &rows[shard(rows.len(), group.rank, group.count)];
                let counts = !local_rows.is_empty();
                sender.send(Shard { batch: data.batch_all(if counts { local_rows } else { &rows[..1] }), counts }).ok()
            })
        });
        self.prefetched = Some(receiver);
        Ok(batches)
    }

    async fn step(&mut self, trainer: &mut Trainer, _: &Dataset, _: &[usize]) -> Result<Metrics> {
        let next = self.prefetched.as_ref().and_then(|shards| shards.recv().ok());
        self.step_on(trainer, next.expect("a shard is read for each step"))
    }

    fn end_epoch(&mut self) -> Result<()> {
        self.progress = Progress::Hidden;
        self.fitting.group.agree("the last step", self.logged.clone())
    }

    /// Each rank evaluates its shard of `data`.
    async fn validate(&mut self, trainer: &Trainer, data: &Dataset, _: usize) -> Result<Metrics> {
        let Fitting { options, group, stop, .. } = self.fitting;
        let local = trainer.sums_over(data, shard(data.len(), group.rank, group.count), options.batch, stop).await;
        let message = local.map(|Sums([loss, weight, right, answers])| [loss, weight, right, answers, stop().into()]);
        let all = group.share("validation", message)?;
        if all.iter().any(|&[.., stopped]| stopped > 0.0) {
            self.fitting.save(trainer)?;
            return Err(trainer.interrupted(options));
        }
        match trainer.means(Sums(std::array::from_fn(|at| all.iter().map(|of_rank| of_rank[at]).sum()))) {
            metrics if metrics.loss.is_finite() => Ok(metrics),
            Metrics { loss, .. } => Err(diverged(trainer.steps(), format!("the validation loss is {loss}"))),
        }
    }
}
