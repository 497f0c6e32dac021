//! What `fit` writes for TensorBoard. The log matters less than the run, so on a full disk it ends and training goes on.

use std::io;
use std::path::{Path, PathBuf};

use pollster::block_on;
use tensorweft_compiler::note;
use tensorweft_formats::io_error;
use tensorweft_graph::{ErrorKind, Result};

use super::{Epoch, FitOptions};
use crate::step::{self, BatchTypes};
use crate::{Batch, Metrics, TensorBoard, Trainer};

/// The steps between two looks at the free space, and more bytes than their entries take.
const STEPS_BETWEEN_CHECKS: u64 = 256;
const SPARE_BYTES: u64 = 64 << 10;

/// By default it writes nothing.
#[derive(Default)]
pub(super) struct Log {
    board: Option<TensorBoard>,
    reserve: Option<Reserve>,
}

/// The space that the log leaves free on a disk that it shares with the checkpoint.
struct Reserve {
    folder: PathBuf,
    bytes: u64,
}

impl Log {
    pub fn open(folder: &Path, trainer: &Trainer, options: &FitOptions) -> Result<Self> {
        let board = match TensorBoard::create_empty(folder) {
            Ok(board) => board,
            Err(cause) if matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
                note_end(io_error("write to", folder, &cause).message());
                return Ok(Self::default());
            }
            Err(cause) => return Err(io_error("write to", folder, &cause)),
        };
        let reserve = options.checkpoint.as_ref().filter(|checkpoint| disk::is_shared(folder, checkpoint)).map(|_| {
            let elements: usize = trainer.state().map(|(_, data)| data.shape().iter().product::<usize>()).sum();
            // The old checkpoint stays until the new one is whole.
            Reserve { folder: folder.into(), bytes: 2 * (elements * size_of::<f32>()) as u64 + SPARE_BYTES }
        });
        let mut log = Self { board: Some(board), reserve };
        log.check_room();
        log.write(|board| board.write_version().and_then(|()| board.restart_at(trainer.steps() + 1)))?;
        Ok(log)
    }

    /// The step's graph, the settings, and some of the `first` batch. `data` says where that is from.
    pub fn describe(&mut self, trainer: &Trainer, first: &Batch, data: &str) -> Result<()> {
        self.write(|board| write_start(board, trainer, first, data))
    }

    /// Steps are counted from 1.
    pub fn step(&mut self, number: u64, loss: f64, rate: f64) -> Result<()> {
        if number.is_multiple_of(STEPS_BETWEEN_CHECKS) {
            self.check_room();
        }
        self.write(|board| {
            board.scalar("step/loss", number, loss)?;
            board.scalar("step/learning_rate", number, rate)
        })
    }

    pub fn epoch(&mut self, trainer: &Trainer, epoch: &Epoch) -> Result<()> {
        self.check_room();
        self.write(|board| write_epoch(board, trainer, epoch))
    }

    fn write(&mut self, entries: impl FnOnce(&mut TensorBoard) -> Result<()>) -> Result<()> {
        match self.board.as_mut().map_or(Ok(()), entries) {
            // TensorBoard reads nothing after a record that is cut off, so there is no use in trying again.
            Err(error) if error.kind() == ErrorKind::Io => {
                self.board = None;
                note_end(error.message());
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn check_room(&mut self) {
        if self.board.is_some()
            && let Some(Reserve { folder, bytes }) = &self.reserve
            && disk::free_bytes(folder).is_some_and(|free| free < *bytes)
        {
            self.board = None;
            note_end(&format!("the space that is left in {} is kept for the checkpoint", folder.display()));
        }
    }
}

fn note_end(why: &str) {
    note(format_args!("training goes on without TensorBoard's log: {why}"));
}

fn write_start(board: &mut TensorBoard, trainer: &Trainer, first: &Batch, data: &str) -> Result<()> {
    let types = BatchTypes::of(first)?;
    let names: Vec<&str> = trainer.state().map(|(name, _)| &name[..]).collect();
    board.graph(&block_on(step::trace(trainer, &types))?.graph, &names)?;
    let settings = format!(
        "{data}, on {} in {}\n{:#?}",
        trainer.network.device.id(),
        trainer.network.precision,
        trainer.optimizer
    );
    board.text("settings", trainer.steps(), &settings)?;
    board.examples(&first.inputs[0], trainer.steps())
}

fn write_epoch(board: &mut TensorBoard, trainer: &Trainer, epoch: &Epoch) -> Result<()> {
    let step = trainer.steps();
    for (name, metrics) in [("training", Some(epoch.training)), ("validation", epoch.validation)] {
        let Some(Metrics { loss, accuracy }) = metrics else { continue };
        board.scalar(&format!("{name}/loss"), step, loss)?;
        if let Some(accuracy) = accuracy {
            board.scalar(&format!("{name}/accuracy"), step, accuracy)?;
        }
    }
    for (name, weight) in trainer.network.weights() {
        board.histogram(&format!("weights/{name}"), step, &weight)?;
    }
    Ok(())
}

#[cfg(unix)]
mod disk {
    use std::os::unix::fs::MetadataExt;
    use std::path::Path;

    /// Whether `file`, which need not exist, is on the file system of `folder`.
    pub fn is_shared(folder: &Path, file: &Path) -> bool {
        let device = |path: &Path| Some(Path::new(".").join(path).ancestors().find_map(|at| at.metadata().ok())?.dev());
        device(folder) == device(file)
    }

    /// Some network file systems give no sizes.
    pub fn free_bytes(folder: &Path) -> Option<u64> {
        let sizes = rustix::fs::statvfs(folder).ok().filter(|sizes| sizes.f_blocks > 0)?;
        Some(sizes.f_bavail.saturating_mul(sizes.f_frsize))
    }
}

#[cfg(not(unix))]
mod disk {
    use std::path::Path;

    pub fn is_shared(_: &Path, _: &Path) -> bool {
        false
    }

    pub fn free_bytes(_: &Path) -> Option<u64> {
        None
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn the_log_ends_before_it_takes_the_room_of_the_checkpoint() {
        let folder = tempfile::tempdir().unwrap();
        assert!(disk::is_shared(folder.path(), &folder.path().join("new/checkpoint")));
        for (bytes, goes_on) in [(1, true), (u64::MAX, false)] {
            let reserve = Reserve { folder: folder.path().into(), bytes };
            let mut log = Log { board: Some(TensorBoard::create(folder.path()).unwrap()), reserve: Some(reserve) };
            log.step(STEPS_BETWEEN_CHECKS, 1.0, 0.1).unwrap();
            assert_eq!(log.board.is_some(), goes_on);
        }
    }
}
