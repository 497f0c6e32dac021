//! The loop over epochs, with its progress bar, logs and checkpoints.

mod indices;
mod log;
mod progress;
mod signals;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use pollster::block_on;
use tensorweft_formats::{copy_of_file, io_error};
use tensorweft_graph::{Error, ErrorKind, Result};

use self::log::Log;
use self::progress::Progress;
use self::signals::StopRequests;
use crate::provenance::Provenance;
use crate::ranks::{Group, shard};
use crate::trainer::{diverged, means};
use crate::{Dataset, Metrics, Trainer, stream};

/// The batches that are read ahead of the step.
const PREFETCHED: usize = 2;

/// How [`Trainer::fit`] runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub struct FitOptions {
    epochs: u64,
    batch: usize,
    validation: Option<Dataset>,
    checkpoint: Option<PathBuf>,
    checkpoint_steps: u64,
    logs: Option<PathBuf>,
    model_files: Vec<PathBuf>,
    quiet: bool,
}

impl Default for FitOptions {
    /// One epoch, in batches of 32.
    fn default() -> Self {
        Self {
            epochs: 1,
            batch: 32,
            validation: None,
            checkpoint: None,
            checkpoint_steps: 0,
            logs: None,
            model_files: Vec::new(),
            quiet: false,
        }
    }
}

impl FitOptions {
    /// The epochs to train, after those of this trainer's earlier calls. A run that resumes from a checkpoint counts the
    /// epochs in that, and so stops where an unbroken one does.
    pub fn epochs(self, epochs: u64) -> Self {
        Self { epochs, ..self }
    }

    /// The examples in a step, on each rank. The last step of an epoch takes what is left.
    pub fn batch(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    /// Data to evaluate after each epoch.
    pub fn validation(self, data: &Dataset) -> Self {
        Self { validation: Some(data.clone()), ..self }
    }

    /// A file to resume from if it exists, and to save after each epoch. On Unix, SIGTERM and SIGINT then save it too, and
    /// end `fit` with [`ErrorKind::Interrupted`]. A checkpoint of other data or of another imported model is refused.
    pub fn checkpoint(self, path: impl Into<PathBuf>) -> Self {
        Self { checkpoint: Some(path.into()), ..self }
    }

    /// Also saves the checkpoint after each so many steps.
    pub fn checkpoint_every(self, steps: u64) -> Self {
        Self { checkpoint_steps: steps, ..self }
    }

    /// A folder for TensorBoard: the graph, each step's loss and rate, and each epoch's metrics and weights. If its
    /// disk fills up, the log ends and training goes on.
    pub fn tensorboard(self, folder: impl Into<PathBuf>) -> Self {
        Self { logs: Some(folder.into()), ..self }
    }

    /// The files that the model was read from, which a checkpoint must be of.
    #[doc(hidden)]
    pub fn model_files(self, model_files: Vec<PathBuf>) -> Self {
        Self { model_files, ..self }
    }

    /// Prints nothing. By default stderr gets a line for each epoch, and within one a bar if it is a terminal, or
    /// else a line each half minute.
    pub fn quiet(self) -> Self {
        Self { quiet: true, ..self }
    }
}

/// One call of `fit`.
struct Fitting<'a> {
    data: &'a Dataset,
    options: &'a FitOptions,
    group: &'a Group,
    stop: &'a dyn Fn() -> bool,
    last_epoch: u64,
    /// Rank 0 alone writes it.
    log: Log,
}

impl Fitting<'_> {
    fn speaks(&self) -> bool {
        !self.options.quiet && self.group.rank == 0
    }

    fn say(&self, line: std::fmt::Arguments) {
        if self.speaks() {
            _ = writeln!(std::io::stderr(), "{line}");
        }
    }

    /// Whether any rank has been asked to stop. All fail if one has an error in `outcome`.
    fn must_stop(&self, outcome: Result<()>) -> Result<bool> {
        Ok(self.group.share("the next batch", outcome.map(|()| [(self.stop)().into()]))?.contains(&[1.0]))
    }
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

impl Trainer {
    /// Trains on `data` in shuffled batches, which another thread reads ahead. Gives the epochs that this call finished.
    ///
    /// Joined ranks all give the whole data, and each takes its shard of every step. Rank 0 alone prints, logs, and
    /// reads and writes the checkpoint.
    ///
    /// # Errors
    /// Before the first step, if the data or the checkpoint does not fit. Later, if the loss is not finite, a file cannot
    /// be read or written, or a signal arrives. The last good checkpoint is kept.
    pub fn fit(&mut self, data: &Dataset, options: &FitOptions) -> Result<Vec<Epoch>> {
        // Until the first step there is nothing to save, so a signal may end the process.
        let requests = std::cell::LazyCell::new(|| options.checkpoint.is_some().then(StopRequests::listen));
        self.fit_until(data, options, &|| requests.as_ref().is_some_and(StopRequests::arrived))
    }

    /// [`Trainer::fit`], which asks `stop` before each batch and leaves signals alone. Once true, that must stay so.
    #[doc(hidden)]
    pub fn fit_until(&mut self, data: &Dataset, options: &FitOptions, stop: &dyn Fn() -> bool) -> Result<Vec<Epoch>> {
        let group =
            self.data_parallel.as_ref().map_or_else(|| Arc::new(Group::alone()), |parallel| parallel.group.clone());
        let mut fitting = Fitting { data, options, group: &group, stop, last_epoch: 0, log: Log::default() };
        self.begin(&mut fitting)?;
        let mut epochs = Vec::new();
        while self.epochs() < fitting.last_epoch {
            let (number, start) = (self.epochs() + 1, Instant::now());
            let training = self.finish_epoch(&mut fitting)?;
            let validation = options.validation.as_ref().map(|data| self.validate(data, &fitting)).transpose()?;
            let epoch = Epoch { number, training, validation };
            group.lead("the end of an epoch", || {
                let logged = fitting.log.epoch(self, &epoch);
                options.checkpoint.iter().try_for_each(|path| self.save(path)).and(logged)
            })?;
            let validation = validation.map_or(String::new(), |metrics| format!("; validation {metrics}"));
            fitting.say(format_args!(
                "epoch {number}/{}: {training}{validation} ({:.1} s)",
                fitting.last_epoch,
                start.elapsed().as_secs_f64()
            ));
            epochs.push(epoch);
        }
        if fitting.must_stop(Ok(()))? {
            return Err(self.interrupted(options));
        }
        // A checkpoint may also hold the epochs of this program's later calls.
        self.end_epochs(if options.checkpoint.is_some() { fitting.last_epoch } else { self.epochs() });
        if options.checkpoint.is_some() && !epochs.is_empty() {
            self.resumable_checkpoint = options.checkpoint.clone();
        }
        Ok(epochs)
    }

    /// Checks the data, resumes, and opens the log.
    fn begin(&mut self, fitting: &mut Fitting) -> Result<()> {
        let Fitting { data, options, group, .. } = *fitting;
        let sets = [("the training data", Some(data)), ("the validation data", options.validation.as_ref())];
        let checked = sets.into_iter().try_for_each(|(name, data)| {
            let check = |data| {
                self.check(data, options.batch).and_then(|()| indices::check(&block_on(self.network.graph())?, data))
            };
            data.into_iter().try_for_each(check).map_err(|error| error.at(name))
        });
        group.agree("the start of fit", checked)?;
        if options.checkpoint_steps > 0 && options.checkpoint.is_none() {
            return Err(Error::invalid("checkpoint_every has no file to save to").with_help("give a checkpoint too"));
        }
        if group.count > 1 {
            let FitOptions { epochs, batch, validation, checkpoint_steps, .. } = options;
            let (targets, others) =
                (stream(0, &**data.targets().bytes()).u32(..), validation.as_ref().map(Dataset::len));
            group.insist(
                &format!(
                    "{} examples (targets {targets:08x}), {} to validate, {epochs} epoch(s), batches of {batch}, \
                     checkpoint_every {checkpoint_steps}",
                    data.len(),
                    others.unwrap_or(0)
                ),
                "give every rank the whole data and the same options; each takes its own shard",
            )?;
        }
        group.lead("resuming", || {
            let provenance = Provenance::of(data, &self.network, &options.model_files)?;
            if let Some(path) = &options.checkpoint {
                if path.exists() && options.checkpoint != self.resumable_checkpoint {
                    self.resume(path, &provenance, fitting)?;
                }
                prepare_folder(path)?;
            }
            self.checksums = provenance.checksums;
            if let Some(folder) = &options.logs {
                fitting.log = Log::open(folder, self, data, options)?;
            }
            Ok(())
        })?;
        self.follow_rank_zero(group)?;
        // If this call fails, the next goes back to the last good checkpoint.
        self.resumable_checkpoint.take_if(|_| options.checkpoint.is_some());
        fitting.last_epoch = self.begin_epochs(options.epochs, options.checkpoint.is_some());
        if options.epochs > 0 && self.epochs() >= fitting.last_epoch {
            fitting.say(format_args!("no epoch is left, so the checkpoint's weights are the result"));
        }
        Ok(())
    }

    fn resume(&mut self, path: &Path, provenance: &Provenance, fitting: &Fitting) -> Result<()> {
        let admit = |checksums, examples| provenance.admit(checksums, examples);
        self.load_checkpoint(&copy_of_file(path)?, &admit).map_err(|error| error.at(path.display()))?;
        fitting.say(format_args!(
            "resuming from {path:?}, after {} epoch(s) and {} steps",
            self.epochs(),
            self.steps()
        ));
        Ok(())
    }

    fn finish_epoch(&mut self, fitting: &mut Fitting) -> Result<Metrics> {
        let Fitting { data, options, group, .. } = *fitting;
        let rows = group.agree("the start of an epoch", self.remaining(data))?;
        let (title, mut seen) = (format!("epoch {}/{}", self.epochs() + 1, fitting.last_epoch), self.progress.seen);
        let mut progress =
            if fitting.speaks() { Progress::new(title, seen, data.len() as u64) } else { Progress::Hidden };
        std::thread::scope(|scope| {
            let ((sender, batches), mut so_far, mut logged) = (mpsc::sync_channel(PREFETCHED), None, Ok(()));
            scope.spawn(move || {
                rows.chunks(options.batch.saturating_mul(group.count)).try_for_each(|rows| {
                    let local_rows = &rows[shard(rows.len(), group.rank, group.count)];
                    let batch = data.batch(if local_rows.is_empty() { &rows[..1] } else { local_rows });
                    sender.send((batch, !local_rows.is_empty(), rows.len())).ok()
                })
            });
            for (batch, counts, examples) in batches {
                let stopping = fitting.must_stop(logged.and(batch.as_ref().map(drop).map_err(Error::clone)))?;
                let steps = self.steps();
                if stopping || (so_far.is_some() && steps.checked_rem(options.checkpoint_steps) == Some(0)) {
                    group.lead("a checkpoint", || options.checkpoint.iter().try_for_each(|path| self.save(path)))?;
                }
                if stopping {
                    return Err(self.interrupted(options));
                }
                let (inputs, target) = batch?;
                let step_metrics = self.step_with_others(&inputs.iter().collect::<Vec<_>>(), &target, counts)?;
                logged = fitting.log.step(steps + 1, step_metrics.loss, self.optimizer.rate.at(steps));
                seen += examples as u64;
                progress.show(seen, *so_far.insert(self.count_in(data, step_metrics, examples)));
            }
            group.agree("the last step", logged).map(|()| so_far.expect("an epoch has a step left"))
        })
    }

    /// Each rank evaluates its shard of `data`.
    fn validate(&self, data: &Dataset, Fitting { options, group, stop, .. }: &Fitting) -> Result<Metrics> {
        let local = block_on(self.sums_over(data, shard(data.len(), group.rank, group.count), options.batch, stop));
        let message = local.map(|([loss, right], classes)| [loss, right, classes.into(), stop().into()]);
        let all = group.share("validation", message)?;
        if all.iter().any(|&[.., stopped]| stopped > 0.0) {
            group.lead("a checkpoint", || options.checkpoint.iter().try_for_each(|path| self.save(path)))?;
            return Err(self.interrupted(options));
        }
        let [loss, right, classes] = [0, 1, 2].map(|at| all.iter().map(|of_rank| of_rank[at]).sum::<f64>());
        match means([loss, right], data.len() as u64, classes > 0.0) {
            metrics if metrics.loss.is_finite() => Ok(metrics),
            Metrics { loss, .. } => Err(diverged(self.steps(), format!("the validation loss is {loss}"))),
        }
    }

    fn interrupted(&self, options: &FitOptions) -> Error {
        let stopped = format!("a signal stopped training after step {}", self.steps());
        match options.checkpoint {
            Some(_) => Error::new(ErrorKind::Interrupted, format!("{stopped}, and the checkpoint is saved"))
                .with_help("run it again to go on from there"),
            None => Error::new(ErrorKind::Interrupted, stopped),
        }
    }
}

/// Makes the folder of a checkpoint, and clears away what killed runs had begun to write there.
fn prepare_folder(checkpoint: &Path) -> Result<()> {
    tensorweft_formats::remove_unfinished(checkpoint);
    let Some(folder) = checkpoint.parent() else { return Ok(()) };
    std::fs::create_dir_all(folder).map_err(|cause| io_error("create", folder, &cause))
}
