//! What follows each step and epoch of a native `fit`: the bar, the log, the checkpoint and the user's callback.

use std::ops::ControlFlow;

use tensorweft_graph::{Error, Result};

use super::Fitting;
use super::runner::Runner;
use crate::{Epoch, EpochEvent, Metrics, Trainer};

/// What a callback of [`Trainer::fit_with`] is told.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum FitEvent {
    /// A step has been taken, with these metrics.
    Step(Metrics),
    /// An epoch has ended. It has been validated, logged and saved.
    Epoch(Epoch),
}

pub type Callback<'a> = &'a mut dyn FnMut(&mut Trainer, FitEvent) -> Result<ControlFlow<()>>;

pub(super) struct Events<'a> {
    pub callback: Option<Callback<'a>>,
    /// Those that have ended.
    pub epochs: Vec<Epoch>,
}

impl Events<'_> {
    /// Gives whether a callback on any rank has asked to stop.
    pub fn handle(&mut self, event: EpochEvent, trainer: &mut Trainer, runner: &mut Runner) -> Result<bool> {
        let event = match event {
            EpochEvent::Step { metrics, seen, so_far } => {
                runner.progress.show(seen, so_far);
                FitEvent::Step(metrics)
            }
            EpochEvent::Epoch(epoch) => {
                record(&epoch, trainer, runner)?;
                self.epochs.push(epoch);
                FitEvent::Epoch(epoch)
            }
        };
        let Some(callback) = &mut self.callback else { return Ok(false) };
        let place = |trainer: &Trainer| [trainer.steps(), trainer.epochs(), trainer.progress.seen];
        let before = place(trainer);
        let stops = callback(trainer, event).and_then(|flow| match place(trainer) == before {
            true => Ok([f64::from(flow.is_break())]),
            false => Err(Error::invalid("a callback of fit has moved the trainer to another step")
                .with_help("stop in the callback, and train or restore once fit has returned")),
        });
        Ok(runner.fitting.group.share("a callback", stops)?.contains(&[1.0]))
    }
}

/// Logs, saves and prints an epoch that has ended.
fn record(epoch: &Epoch, trainer: &Trainer, runner: &mut Runner) -> Result<()> {
    let Fitting { options, group, last_epoch, .. } = runner.fitting;
    group.lead("the end of an epoch", || {
        let logged = runner.fitting.log.epoch(trainer, epoch);
        options.checkpoint.iter().try_for_each(|path| trainer.save(path)).and(logged)
    })?;
    let Epoch { number, training, validation } = epoch;
    let validation = validation.map_or(String::new(), |metrics| format!("; validation {metrics}"));
    let seconds = runner.epoch_start.elapsed().as_secs_f64();
    runner.fitting.say(format_args!("epoch {number}/{last_epoch}: {training}{validation} ({seconds:.1} s)"));
    Ok(())
}
