//! The steps of a native `fit`: shared among ranks, read ahead, logged, and saved.

use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::Scope;
use std::time::Instant;

use tensorweft_graph::{Error, Result};
use tensorweft_runtime::Tensor;

use super::Fitting;
use super::progress::Progress;
use crate::ranks::shard;
use crate::trainer::{diverged, means};
use crate::{Batches, Dataset, Metrics, StepRunner, Trainer};

/// The batches that are read ahead of the step.
const PREFETCHED: usize = 2;

/// This rank's part of a step.
struct Shard {
    batch: Result<(Vec<Tensor>, Tensor)>,
    /// A rank that has no example left takes another's, which does not count.
    counts: bool,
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
}

impl StepRunner for Runner<'_, '_> {
    fn begin_epoch(&mut self, trainer: &Trainer, batches: Result<Batches>) -> Result<Batches> {
        let Fitting { data, group, last_epoch, .. } = self.fitting;
        self.epoch_start = Instant::now();
        let batches = group.agree("the start of an epoch", batches)?;
        if self.fitting.speaks() {
            let title = format!("epoch {}/{last_epoch}", trainer.epochs() + 1);
            self.progress = Progress::new(title, trainer.progress.seen, data.len() as u64);
        }
        let (sender, receiver) = sync_channel(PREFETCHED);
        let mut unread = batches.clone();
        self.threads.spawn(move || {
            unread.try_for_each(|rows| {
                let local_rows = &rows[shard(rows.len(), group.rank, group.count)];
                let counts = !local_rows.is_empty();
                sender.send(Shard { batch: data.batch(if counts { local_rows } else { &rows[..1] }), counts }).ok()
            })
        });
        self.prefetched = Some(receiver);
        self.has_stepped_in_epoch = false;
        Ok(batches)
    }

    async fn step(&mut self, trainer: &mut Trainer, _: &Dataset, _: &[usize]) -> Result<Metrics> {
        let Fitting { options, .. } = self.fitting;
        let next = self.prefetched.as_ref().and_then(|shards| shards.recv().ok());
        let Shard { batch, counts } = next.expect("a shard is read for each step");
        let outcome = self.logged.clone().and(batch.as_ref().map(drop).map_err(Error::clone));
        let stopping = self.fitting.must_stop(outcome)?;
        let steps = trainer.steps();
        if stopping || (self.has_stepped_in_epoch && steps.checked_rem(options.checkpoint_steps) == Some(0)) {
            self.fitting.save(trainer)?;
        }
        if stopping {
            return Err(trainer.interrupted(options));
        }
        let (inputs, target) = batch?;
        let metrics = trainer.step_with_others(&inputs.iter().collect::<Vec<_>>(), &target, counts)?;
        self.logged = self.fitting.log.step(steps + 1, metrics.loss, trainer.optimizer.rate.at(steps));
        self.has_stepped_in_epoch = true;
        Ok(metrics)
    }

    fn end_epoch(&mut self) -> Result<()> {
        self.progress = Progress::Hidden;
        self.fitting.group.agree("the last step", self.logged.clone())
    }

    /// Each rank evaluates its shard of `data`.
    async fn validate(&mut self, trainer: &Trainer, data: &Dataset, _: usize) -> Result<Metrics> {
        let Fitting { options, group, stop, .. } = self.fitting;
        let local = trainer.sums_over(data, shard(data.len(), group.rank, group.count), options.batch, stop).await;
        let message = local.map(|([loss, right], classes)| [loss, right, classes.into(), stop().into()]);
        let all = group.share("validation", message)?;
        if all.iter().any(|&[.., stopped]| stopped > 0.0) {
            self.fitting.save(trainer)?;
            return Err(trainer.interrupted(options));
        }
        let [loss, right, classes] = [0, 1, 2].map(|at| all.iter().map(|of_rank| of_rank[at]).sum::<f64>());
        match means([loss, right], data.len() as u64, classes > 0.0) {
            metrics if metrics.loss.is_finite() => Ok(metrics),
            Metrics { loss, .. } => Err(diverged(trainer.steps(), format!("the validation loss is {loss}"))),
        }
    }
}
