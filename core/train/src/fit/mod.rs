//! The native `fit`: the loop over epochs with ranks, a progress bar, logs and checkpoints.

mod indices;
mod log;
mod progress;
mod runner;
mod signals;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pollster::block_on;
use tensorweft_formats::{copy_of_file, io_error};
use tensorweft_graph::{Error, ErrorKind, Result};

use self::log::Log;
use self::runner::Runner;
use self::signals::StopRequests;
use crate::provenance::Provenance;
use crate::ranks::Group;
use crate::{Dataset, Epoch, EpochEvent, EpochLoop, Trainer, stream};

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

    fn save(&self, trainer: &Trainer) -> Result<()> {
        self.group.lead("a checkpoint", || self.options.checkpoint.iter().try_for_each(|path| trainer.save(path)))
    }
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
        let mut epoch_loop = self.begin(&mut fitting)?;
        let mut epochs = Vec::new();
        std::thread::scope(|threads| {
            let mut runner = Runner::new(fitting, threads);
            while let Some(event) = block_on(epoch_loop.advance(self, &mut runner))? {
                match event {
                    EpochEvent::Step { seen, so_far, .. } => runner.progress.show(seen, so_far),
                    EpochEvent::Epoch(epoch) => {
                        self.record(&epoch, &mut runner)?;
                        epochs.push(epoch);
                    }
                }
            }
            if runner.fitting.must_stop(Ok(()))? { Err(self.interrupted(options)) } else { Ok(()) }
        })?;
        epoch_loop.finish(self);
        if options.checkpoint.is_some() && !epochs.is_empty() {
            self.resumable_checkpoint = options.checkpoint.clone();
        }
        Ok(epochs)
    }

    /// Logs, saves and prints an epoch that has ended.
    fn record(&self, epoch: &Epoch, runner: &mut Runner) -> Result<()> {
        let Fitting { options, group, last_epoch, .. } = runner.fitting;
        group.lead("the end of an epoch", || {
            let logged = runner.fitting.log.epoch(self, epoch);
            options.checkpoint.iter().try_for_each(|path| self.save(path)).and(logged)
        })?;
        let Epoch { number, training, validation } = epoch;
        let validation = validation.map_or(String::new(), |metrics| format!("; validation {metrics}"));
        let seconds = runner.epoch_start.elapsed().as_secs_f64();
        runner.fitting.say(format_args!("epoch {number}/{last_epoch}: {training}{validation} ({seconds:.1} s)"));
        Ok(())
    }

    /// Checks the data, resumes, and opens the log.
    fn begin(&mut self, fitting: &mut Fitting) -> Result<EpochLoop> {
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
        let batch = options.batch.saturating_mul(group.count);
        let has_checkpoint = options.checkpoint.is_some();
        let epoch_loop =
            EpochLoop::begin(self, data.clone(), options.validation.clone(), options.epochs, batch, has_checkpoint);
        fitting.last_epoch = epoch_loop.last_epoch();
        if options.epochs > 0 && self.epochs() >= fitting.last_epoch {
            fitting.say(format_args!("no epoch is left, so the checkpoint's weights are the result"));
        }
        Ok(epoch_loop)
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
