//! The native `fit`: the loop over epochs with ranks, a progress bar, logs and checkpoints.

mod events;
mod indices;
mod iterator;
mod log;
mod progress;
mod runner;
mod signals;

use std::io::Write;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pollster::block_on;
use tensorweft_formats::{copy_of_file, io_error};
use tensorweft_graph::{Error, ErrorKind, Result};

use self::events::Events;
pub use self::events::{Callback, FitEvent};
pub use self::iterator::BatchSource;
use self::log::Log;
use self::runner::Runner;
use self::signals::StopRequests;
use crate::provenance::Provenance;
use crate::ranks::Group;
use crate::{Batch, Dataset, Epoch, EpochLoop, StreamLoop, Trainer, stream};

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

    /// The examples in a step, on each rank. The last step of an epoch takes what is left. With an iterator, it is
    /// only the validation's.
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

/// Where the batches of a `fit` come from.
pub enum FitData<'a> {
    Dataset(&'a Dataset),
    Batches(BatchSource<'a>),
}

/// One call of `fit`.
struct Fitting<'a> {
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

    fn set_last_epoch(&mut self, last_epoch: u64, trainer: &Trainer) {
        self.last_epoch = last_epoch;
        if self.options.epochs > 0 && trainer.epochs() >= last_epoch {
            self.say(format_args!("no epoch is left, so the checkpoint's weights are the result"));
        }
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
        self.fit_until_signal(FitData::Dataset(data), options, None)
    }

    /// [`Trainer::fit`], which calls `callback` after each step and each epoch. That may predict, evaluate, save or set
    /// the rate. Once it gives `Break`, on any rank, the epoch at hand ends as any does, and is the last.
    ///
    /// # Errors
    /// Those of [`Trainer::fit`] and of `callback`; or if that trains or restores.
    pub fn fit_with(
        &mut self,
        data: &Dataset,
        options: &FitOptions,
        mut callback: impl FnMut(&mut Trainer, FitEvent) -> Result<ControlFlow<()>>,
    ) -> Result<Vec<Epoch>> {
        self.fit_until_signal(FitData::Dataset(data), options, Some(&mut callback))
    }

    /// [`Trainer::fit`] for data that need not fit in memory. `batches` is given the number of each epoch, from 1, and
    /// gives its batches, which are taken one at a time on this thread.
    ///
    /// An epoch that is resumed leaves out as many examples as it has had. Joined ranks each give their own shard, and
    /// an epoch ends when all have run out.
    ///
    /// # Errors
    /// Those of [`Trainer::fit`] and of the iterator; or if an epoch has no batch.
    pub fn fit_batches<I: IntoIterator<Item = Result<Batch>>>(
        &mut self,
        batches: impl FnMut(u64) -> I,
        options: &FitOptions,
    ) -> Result<Vec<Epoch>> {
        self.fit_iterators(batches, options, None)
    }

    /// [`Trainer::fit_batches`] with the callback of [`Trainer::fit_with`].
    ///
    /// # Errors
    /// Those of both.
    pub fn fit_batches_with<I: IntoIterator<Item = Result<Batch>>>(
        &mut self,
        batches: impl FnMut(u64) -> I,
        options: &FitOptions,
        mut callback: impl FnMut(&mut Trainer, FitEvent) -> Result<ControlFlow<()>>,
    ) -> Result<Vec<Epoch>> {
        self.fit_iterators(batches, options, Some(&mut callback))
    }

    fn fit_iterators<I: IntoIterator<Item = Result<Batch>>>(
        &mut self,
        mut batches: impl FnMut(u64) -> I,
        options: &FitOptions,
        callback: Option<Callback>,
    ) -> Result<Vec<Epoch>> {
        let mut source = |epoch| Ok(Box::new(batches(epoch).into_iter()) as _);
        self.fit_until_signal(FitData::Batches(&mut source), options, callback)
    }

    fn fit_until_signal(
        &mut self,
        data: FitData,
        options: &FitOptions,
        callback: Option<Callback>,
    ) -> Result<Vec<Epoch>> {
        // Until the first step there is nothing to save, so a signal may end the process.
        let requests = std::cell::LazyCell::new(|| options.checkpoint.is_some().then(StopRequests::listen));
        self.fit_until(data, options, callback, &|| requests.as_ref().is_some_and(StopRequests::arrived))
    }

    /// [`Trainer::fit`], which asks `stop` before each batch and leaves signals alone. Once true, that must stay so.
    #[doc(hidden)]
    pub fn fit_until(
        &mut self,
        data: FitData,
        options: &FitOptions,
        callback: Option<Callback>,
        stop: &dyn Fn() -> bool,
    ) -> Result<Vec<Epoch>> {
        let group =
            self.data_parallel.as_ref().map_or_else(|| Arc::new(Group::alone()), |parallel| parallel.group.clone());
        let mut fitting = Fitting { options, group: &group, stop, last_epoch: 0, log: Log::default() };
        self.begin(if let FitData::Dataset(data) = data { Some(data) } else { None }, &mut fitting)?;
        let mut events = Events { callback, epochs: Vec::new() };
        std::thread::scope(|threads| self.train_epochs(data, &mut Runner::new(fitting, threads), &mut events))?;
        if options.checkpoint.is_some() && !events.epochs.is_empty() {
            self.resumable_checkpoint = options.checkpoint.clone();
        }
        Ok(events.epochs)
    }

    fn train_epochs(&mut self, data: FitData, runner: &mut Runner, events: &mut Events) -> Result<()> {
        let Fitting { options, group, .. } = runner.fitting;
        let validation = options.validation.clone();
        let batch = options.batch.saturating_mul(group.count);
        let has_checkpoint = options.checkpoint.is_some();
        let check_signals = |trainer: &Self, runner: &Runner| match runner.fitting.must_stop(Ok(()))? {
            true => Err(trainer.interrupted(options)),
            false => Ok(()),
        };
        match data {
            FitData::Dataset(data) => {
                let mut epoch_loop =
                    EpochLoop::begin(self, data.clone(), validation, options.epochs, batch, has_checkpoint);
                runner.fitting.set_last_epoch(epoch_loop.last_epoch(), self);
                while let Some(event) = block_on(epoch_loop.advance(self, runner))? {
                    if events.handle(event, self, runner)? {
                        epoch_loop.stop(self);
                    }
                }
                check_signals(self, runner).map(|()| epoch_loop.finish(self))
            }
            FitData::Batches(source) => {
                let mut stream_loop = StreamLoop::begin(self, validation, options.epochs, batch, has_checkpoint)?;
                runner.fitting.set_last_epoch(stream_loop.last_epoch(), self);
                iterator::train(self, source, &mut stream_loop, runner, events)?;
                check_signals(self, runner).map(|()| stream_loop.finish(self))
            }
        }
    }

    /// Checks the data, resumes, and opens the log. An iterator has no `data`.
    fn begin(&mut self, data: Option<&Dataset>, fitting: &mut Fitting) -> Result<()> {
        let Fitting { options, group, .. } = *fitting;
        let sets = [("the training data", data), ("the validation data", options.validation.as_ref())];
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
            let examples = data.map_or("an iterator".into(), |data| {
                format!("{} examples (targets {:08x})", data.len(), stream(0, &**data.targets()[0].bytes()).u32(..))
            });
            group.insist(
                &format!(
                    "{examples}, {} to validate, {epochs} epoch(s), batches of {batch}, \
                     checkpoint_every {checkpoint_steps}",
                    validation.as_ref().map_or(0, Dataset::len)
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
                fitting.log = Log::open(folder, self, options)?;
                if let Some(data) = data {
                    let summary = format!("{} examples in batches of {}", data.len(), options.batch);
                    fitting.log.describe(self, &data.first(options.batch)?, &summary)?;
                }
            }
            Ok(())
        })?;
        self.follow_rank_zero(group)?;
        // If this call fails, the next goes back to the last good checkpoint.
        self.resumable_checkpoint.take_if(|_| options.checkpoint.is_some());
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
