//! The loop over epochs, with its progress bar, logs and checkpoints.

mod indices;
mod signals;

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Instant;

use indicatif::{ProgressBar, ProgressStyle};
use pollster::block_on;
use tensorweft_formats::io_error;
use tensorweft_graph::{Error, ErrorKind, Result};

use self::signals::StopRequests;
use crate::trainer::diverged;
use crate::{Dataset, Metrics, TensorBoard, Trainer, step};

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
    quiet: bool,
}

impl Default for FitOptions {
    /// One epoch, in batches of 32.
    fn default() -> Self {
        Self { epochs: 1, batch: 32, validation: None, checkpoint: None, checkpoint_steps: 0, logs: None, quiet: false }
    }
}

impl FitOptions {
    /// The number of epochs at which to stop. Those that the trainer or its checkpoint has behind it count.
    pub fn epochs(self, epochs: u64) -> Self {
        Self { epochs, ..self }
    }

    /// The examples in a step. The last step of an epoch takes what is left.
    pub fn batch(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    /// Data to evaluate after each epoch.
    pub fn validation(self, data: &Dataset) -> Self {
        Self { validation: Some(data.clone()), ..self }
    }

    /// A file to resume from if it exists, and to save after each epoch. On Unix, SIGTERM and SIGINT then save it too, and
    /// end `fit` with [`ErrorKind::Interrupted`].
    pub fn checkpoint(self, path: impl Into<PathBuf>) -> Self {
        Self { checkpoint: Some(path.into()), ..self }
    }

    /// Also saves the checkpoint after each so many steps.
    pub fn checkpoint_every(self, steps: u64) -> Self {
        Self { checkpoint_steps: steps, ..self }
    }

    /// A folder for TensorBoard: the graph, each step's loss and rate, and each epoch's metrics and weights.
    pub fn tensorboard(self, folder: impl Into<PathBuf>) -> Self {
        Self { logs: Some(folder.into()), ..self }
    }

    /// Prints nothing. By default stderr gets a line for each epoch, and a progress bar if it is a terminal.
    pub fn quiet(self) -> Self {
        Self { quiet: true, ..self }
    }

    fn say(&self, line: std::fmt::Arguments) {
        if !self.quiet {
            _ = writeln!(std::io::stderr(), "{line}");
        }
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
    /// # Errors
    /// Before the first step, if the data or the checkpoint does not fit. Later, if the loss is not finite, a file cannot
    /// be read or written, or a signal arrives. The last good checkpoint is kept.
    pub fn fit(&mut self, data: &Dataset, options: &FitOptions) -> Result<Vec<Epoch>> {
        for (name, data) in [("the training data", Some(data)), ("the validation data", options.validation.as_ref())] {
            let check = |data| {
                self.check(data, options.batch)
                    .and_then(|()| indices::check(&block_on(self.network.graph(None))?, data))
            };
            data.into_iter().try_for_each(check).map_err(|error| error.at(name))?;
        }
        if let Some(path) = &options.checkpoint {
            if path.exists() {
                self.restore(path)?;
                let done = if self.epochs() < options.epochs {
                    ""
                } else {
                    "; no epoch is left, so its weights are the result"
                };
                options.say(format_args!(
                    "resuming from {path:?}, after {} epoch(s) and {} steps{done}",
                    self.epochs(),
                    self.steps()
                ));
            }
            path.parent().iter().try_for_each(|folder| {
                std::fs::create_dir_all(folder).map_err(|cause| io_error("create", folder, &cause))
            })?;
        }
        let stop = options.checkpoint.is_some().then(StopRequests::listen);
        let mut board = options.logs.as_ref().map(|folder| self.open_board(folder, data, options)).transpose()?;
        let mut epochs = Vec::new();
        while self.epochs() < options.epochs {
            let (number, start) = (self.epochs() + 1, Instant::now());
            let training = self.finish_epoch(data, options, stop.as_ref(), board.as_mut())?;
            let validation = options.validation.as_ref().map(|data| self.evaluate(data, options.batch)).transpose()?;
            if let Some(Metrics { loss, .. }) = validation.filter(|metrics| !metrics.loss.is_finite()) {
                return Err(diverged(self.steps(), format!("the validation loss is {loss}")));
            }
            let epoch = Epoch { number, training, validation };
            let logged = board.iter_mut().try_for_each(|board| self.log_epoch(board, &epoch));
            options.checkpoint.iter().try_for_each(|path| self.save(path)).and(logged)?;
            let validation = validation.map_or(String::new(), |metrics| format!("; validation {metrics}"));
            options.say(format_args!(
                "epoch {number}/{}: {training}{validation} ({:.1} s)",
                options.epochs,
                start.elapsed().as_secs_f64()
            ));
            epochs.push(epoch);
        }
        if stop.is_some_and(|stop| stop.arrived()) {
            return Err(self.interrupted());
        }
        Ok(epochs)
    }

    fn finish_epoch(
        &mut self,
        data: &Dataset,
        options: &FitOptions,
        stop: Option<&StopRequests>,
        mut board: Option<&mut TensorBoard>,
    ) -> Result<Metrics> {
        let (rows, shown) = (self.remaining(data)?, !options.quiet && std::io::stderr().is_terminal());
        let style = ProgressStyle::with_template("{prefix} {bar:30} {pos}/{len}, {eta} left, {msg}")
            .expect("the template is valid");
        let bar = if shown { ProgressBar::new(data.len() as u64) } else { ProgressBar::hidden() };
        let bar = bar
            .with_style(style)
            .with_prefix(format!("epoch {}/{}", self.epochs() + 1, options.epochs))
            .with_position(self.progress.seen);
        std::thread::scope(|scope| {
            let ((sender, batches), mut so_far) = (mpsc::sync_channel(PREFETCHED), None);
            scope.spawn(move || rows.chunks(options.batch).try_for_each(|rows| sender.send(data.batch(rows)).ok()));
            for batch in batches {
                let (stopping, steps) = (stop.is_some_and(StopRequests::arrived), self.steps());
                if stopping || (so_far.is_some() && steps.checked_rem(options.checkpoint_steps) == Some(0)) {
                    options.checkpoint.iter().try_for_each(|path| self.save(path))?;
                }
                if stopping {
                    return Err(self.interrupted());
                }
                let [own, all] = block_on(self.advance(data, batch?))?;
                if let Some(board) = &mut board {
                    board.scalar("step/loss", steps + 1, own.loss)?;
                    board.scalar("step/learning_rate", steps + 1, self.optimizer.rate.at(steps))?;
                }
                bar.set_message(so_far.insert(all).to_string());
                bar.inc(options.batch as u64);
            }
            Ok(so_far.expect("an epoch has a step left"))
        })
    }

    fn interrupted(&self) -> Error {
        Error::new(
            ErrorKind::Interrupted,
            format!("a signal stopped training after step {}, and the checkpoint is saved", self.steps()),
        )
        .with_help("run it again to go on from there")
    }

    fn open_board(&self, folder: &Path, data: &Dataset, options: &FitOptions) -> Result<TensorBoard> {
        let mut board = TensorBoard::create(folder)?;
        board.restart_at(self.steps() + 1)?;
        let (inputs, target) = data.batch(&(0..options.batch.min(data.len())).collect::<Vec<_>>())?;
        let batch = step::batch_of(&inputs.iter().collect::<Vec<_>>(), &target)?;
        board.graph(
            &block_on(step::trace(self, &batch))?.graph,
            &self.state().map(|(name, _)| &name[..]).collect::<Vec<_>>(),
        )?;
        let (device, precision) = (self.network.device.id(), self.network.precision);
        board.text(
            "settings",
            self.steps(),
            &format!(
                "{} examples in batches of {}, on {device} in {precision}\n{:#?}",
                data.len(),
                options.batch,
                self.optimizer
            ),
        )?;
        board.examples(&inputs[0], self.steps())?;
        Ok(board)
    }

    fn log_epoch(&self, board: &mut TensorBoard, epoch: &Epoch) -> Result<()> {
        for (name, metrics) in [("training", Some(epoch.training)), ("validation", epoch.validation)] {
            let Some(Metrics { loss, accuracy }) = metrics else { continue };
            board.scalar(&format!("{name}/loss"), self.steps(), loss)?;
            accuracy
                .into_iter()
                .try_for_each(|accuracy| board.scalar(&format!("{name}/accuracy"), self.steps(), accuracy))?;
        }
        self.network
            .weights()
            .iter()
            .try_for_each(|(name, weight)| board.histogram(&format!("weights/{name}"), self.steps(), weight))
    }
}
