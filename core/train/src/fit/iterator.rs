//! The epochs of a native `fit` whose batches come from an iterator, of which each rank has its own.

use pollster::block_on;
use tensorweft_graph::{Error, Result};

use super::events::Events;
use super::runner::{Runner, Shard};
use crate::{Batch, EpochEvent, StreamLoop, Trainer};

/// Gives the batches of the epoch with this number.
pub type BatchSource<'a> = &'a mut dyn FnMut(u64) -> Result<Box<dyn Iterator<Item = Result<Batch>> + 'a>>;

pub(super) fn train(
    trainer: &mut Trainer,
    source: BatchSource,
    stream_loop: &mut StreamLoop,
    runner: &mut Runner,
    events: &mut Events,
) -> Result<()> {
    let group = runner.fitting.group;
    let mut latest: Option<Batch> = None;
    let mut is_described = false;
    let mut is_stopped = false;
    while !is_stopped && trainer.epochs() < stream_loop.last_epoch() {
        let mut batches = group.agree("the start of an epoch", source(trainer.epochs() + 1))?.fuse();
        runner.show_epoch(trainer, None);
        while !is_stopped {
            let next = batches.next().transpose();
            let local = next.and_then(|next| {
                let examples = next.as_ref().map_or(Ok(0), Batch::examples)?;
                latest = next.or(latest.take());
                Ok([examples as f64])
            });
            let all = group.share("the size of a batch", local)?;
            let examples = all.iter().map(|&[examples]| examples as usize).sum();
            if examples == 0 {
                break;
            }
            if stream_loop.skips(examples) {
                continue;
            }
            let mut batch = latest.clone().ok_or_else(|| {
                Error::invalid("this rank's iterator has no batch").with_help("give each rank one at least")
            });
            if !std::mem::replace(&mut is_described, true) {
                let log = &mut runner.fitting.log;
                batch = batch.and_then(|batch| log.describe(trainer, &batch, "batches of an iterator").map(|()| batch));
            }
            let metrics = runner.step_on(trainer, Shard { batch, counts: all[group.rank] != [0.0] })?;
            is_stopped = events.handle(stream_loop.count_step(trainer, metrics, examples), trainer, runner)?;
        }
        let epoch = block_on(stream_loop.end_epoch(trainer, runner))?;
        is_stopped |= events.handle(EpochEvent::Epoch(epoch), trainer, runner)?;
    }
    Ok(())
}
