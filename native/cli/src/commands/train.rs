//! `weft train`: fits a classifier's weights to the arrays of a file.

mod data;

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde_json::{Value, json};
use tensorweft::train::{Dataset, Epoch, FitOptions, Loss, Network, Optimizer, Ranks, Schedule, Trainer};
use tensorweft::{DType, Device, Error, Model, Result, Tensor, external_data_path};

use self::data::Arrays;
pub use self::data::array_named;
use crate::console::{self, io_error, json_number};
use crate::device::{DeviceArgs, Precision, with_device_keys};
use crate::model::belongings;
use crate::overwrite::{self, Named};

const CHECKPOINT: &str = "checkpoint.safetensors";

#[derive(clap::Args)]
pub struct Args {
    #[arg(help = crate::model::HELP)]
    model: PathBuf,
    #[command(flatten)]
    selection: crate::model::ModelArgs,
    /// An .npz or .safetensors file of x_train, y_train, x_test and y_test
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    /// Passes over the training data, with those of a checkpoint
    #[arg(long, value_name = "N", default_value = "1")]
    epochs: u64,
    /// Write the trained model here, as ONNX
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// A folder for TensorBoard's log and for the checkpoint
    #[arg(long, value_name = "DIR")]
    logdir: Option<PathBuf>,
    /// The file to resume from, and to save after each epoch and on SIGTERM [default: DIR/checkpoint.safetensors]
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Also save it after each so many steps
    #[arg(long, value_name = "STEPS")]
    checkpoint_every: Option<NonZeroU64>,
    /// Train only the weights whose names start so; repeat it
    #[arg(long, value_name = "PREFIX")]
    only: Vec<String>,
    /// Leave the weights whose names start so as they are; repeat it
    #[arg(long, value_name = "PREFIX")]
    freeze: Vec<String>,
    /// The examples in a step, on each rank
    #[arg(long, value_name = "N", default_value = "32")]
    batch: NonZeroUsize,
    /// The type in which matmuls and convs run
    #[arg(long, default_value = "f32")]
    precision: Precision,
    /// Decides the order of the examples
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    #[command(flatten)]
    optimizer: OptimizerArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Optimiser")]
struct OptimizerArgs {
    /// The rule that updates the weights; sgd has a momentum of 0.9
    #[arg(long, default_value = "adam")]
    optimizer: Rule,
    /// The learning rate
    #[arg(long, visible_alias = "lr", value_name = "RATE", default_value = "0.001")]
    learning_rate: f64,
    /// How the rate falls to zero over the epochs
    #[arg(long, default_value = "constant")]
    schedule: Decay,
    /// Steps in which the rate first rises
    #[arg(long, value_name = "STEPS", default_value = "0")]
    warm_up: u64,
    /// How strongly weights are pulled toward zero [default: 0.01 for adamw, else 0]
    #[arg(long, value_name = "X")]
    weight_decay: Option<f64>,
    /// The largest joint norm of the gradients
    #[arg(long, value_name = "X")]
    clip_norm: Option<f64>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Rule {
    Adam,
    Adamw,
    Sgd,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Decay {
    Constant,
    Linear,
    Cosine,
}

impl OptimizerArgs {
    fn build(&self, steps: u64) -> Optimizer {
        let (rate, steps) = (self.learning_rate, steps.saturating_sub(self.warm_up));
        let schedule = match self.schedule {
            Decay::Constant => Schedule::constant(rate),
            Decay::Linear => Schedule::linear(rate, steps),
            Decay::Cosine => Schedule::cosine(rate, steps),
        }
        .warm_up(self.warm_up);
        let mut optimizer = match self.optimizer {
            Rule::Adam => Optimizer::adam(schedule),
            Rule::Adamw => Optimizer::adamw(schedule),
            Rule::Sgd => Optimizer::sgd(schedule).momentum(0.9),
        };
        if let Some(decay) = self.weight_decay {
            optimizer = optimizer.weight_decay(decay);
        }
        if let Some(norm) = self.clip_norm {
            optimizer = optimizer.clip_norm(norm);
        }
        optimizer
    }
}

impl Args {
    fn checkpoint(&self) -> Option<PathBuf> {
        self.checkpoint.clone().or(self.logdir.as_ref().map(|folder| folder.join(CHECKPOINT)))
    }

    fn written_files(&self) -> Vec<Named> {
        // A model over 2 GiB is saved with its weights beside it.
        let data = self.save.as_deref().map(external_data_path);
        [
            overwrite::named("--save", &self.save),
            overwrite::named("--save", &data),
            overwrite::named("the checkpoint", &self.checkpoint()),
        ]
        .concat()
    }
}

struct Prepared {
    trainer: Trainer,
    device: Device,
    train: Dataset,
    test: Dataset,
    model_files: Vec<PathBuf>,
}

fn prepare(args: &Args, ranks: &Ranks) -> Result<Prepared> {
    let (device, (model, [train, test])) = args.device.open_for_model(ranks.local_rank(), |options| {
        let model = args.selection.open(&args.model)?;
        overwrite::check(&args.written_files(), &belongings(&model))?;
        let arrays = Arrays::read(&args.data, &model)?;
        let names = model.inputs().into_iter().map(|port| port.name().to_owned());
        let batch: Vec<_> = names.zip(arrays[0].first_inputs(args.batch.get())?).collect();
        Ok((options.for_training(&model, &batch), (model, arrays)))
    })?;
    let (network, width) = classifier(args, &model, &train, &device)?;
    let in_file = |error: Error| error.at(args.data.display());
    let [train, test] = [train, test].map(|arrays| arrays.dataset(width).map_err(in_file));
    let (train, test): (Dataset, Dataset) = (train?, test?);

    let batch = args.batch.get();
    let steps = train.len().div_ceil(batch.saturating_mul(ranks.count()));
    let optimizer = args.optimizer.build(args.epochs.saturating_mul(steps as u64));
    let trainer = Trainer::new(network, loss_for(width), optimizer).map_err(|error| error.at(args.model.display()))?;
    [("x_train and y_train", &train), ("x_test and y_test", &test)]
        .iter()
        .try_for_each(|(name, data)| trainer.check(data, batch).map_err(|error| in_file(error.at(name))))?;
    Ok(Prepared { trainer, device, train, test, model_files: model.files().to_vec() })
}

pub fn execute(args: &Args, ranks: &Ranks, json: bool) -> Result<()> {
    let (group, batch) = (ranks.group(), args.batch.get());
    let checkpoint = args.checkpoint();
    group.lead("checking the paths", || check_paths(args, &checkpoint))?;
    let Prepared { mut trainer, device, train, test, model_files } = group.agree("loading", prepare(args, ranks))?;
    let exchange = ranks.join_and_tell(&mut trainer)?;
    let mut options = FitOptions::default()
        .epochs(args.epochs)
        .batch(batch)
        .validation(&test)
        .model_files(model_files)
        .checkpoint_every(args.checkpoint_every.map_or(0, NonZeroU64::get));
    if let Some(path) = &checkpoint {
        options = options.checkpoint(path);
    }
    if let Some(folder) = &args.logdir {
        options = options.tensorboard(folder);
    }

    let start = Instant::now();
    let epochs = trainer.fit(&train, &options)?;
    let seconds = start.elapsed().as_secs_f64();
    let result = epochs.last().and_then(|epoch| epoch.validation).map_or_else(|| trainer.evaluate(&test, batch), Ok)?;
    group.lead("saving the model", || args.save.iter().try_for_each(|path| trainer.network().export(path)))?;
    if !json {
        let saved = args.save.iter().map(|path| format!("wrote {}", path.display()));
        return console::print(&[format!("test {result}")].into_iter().chain(saved).collect::<Vec<_>>());
    }
    let shown = |path: &Option<PathBuf>| path.as_ref().map(|path| path.to_string_lossy().into_owned());
    let report = json!({
    "model": args.model.to_string_lossy(),
    "test_accuracy": result.accuracy,
    "test_loss": json_number(result.loss),
    "epochs": trainer.epochs(),
    "steps": trainer.steps(),
    "seconds": seconds,
    "ranks": ranks.count(),
    "gradient_exchange": exchange,
    "history": epochs.iter().map(epoch_json).collect::<Value>(),
    "checkpoint": shown(&checkpoint),
    "saved": shown(&args.save),
    });
    console::print_json(&with_device_keys(report, &device))
}

fn epoch_json(epoch: &Epoch) -> Value {
    let (train, test) = (epoch.training, epoch.validation);
    json!({"epoch": epoch.number, "loss": train.loss, "accuracy": train.accuracy, "test_loss": test.map(|test| json_number(test.loss)), "test_accuracy": test.and_then(|test| test.accuracy)})
}

/// So that a wrong one shows before the training and not after it.
fn check_paths(args: &Args, checkpoint: &Option<PathBuf>) -> Result<()> {
    if checkpoint.is_none() && args.checkpoint_every.is_some() {
        return Err(
            Error::invalid("--checkpoint-every has no file to save to").with_help("add --checkpoint or --logdir")
        );
    }
    let mut kept = [overwrite::named("--data", [&args.data]), overwrite::named("--logdir", &args.logdir)].concat();
    if let Some(folder) = &args.logdir {
        let entries = folder.read_dir().into_iter().flatten().flatten();
        let logs = entries.filter(|entry| entry.file_name().to_string_lossy().contains("tfevents"));
        kept.extend(logs.map(|log| ("a TensorBoard log", log.path())));
    }
    overwrite::check(&args.written_files(), &kept)?;
    // Training makes these folders, so the nearest one that exists is tried in their place.
    let made: Vec<&Path> =
        args.logdir.as_deref().into_iter().chain(checkpoint.as_deref().and_then(Path::parent)).collect();
    for path in args.save.iter().chain(checkpoint) {
        let will_be_made =
            |folder: &Path| !Path::new(".").join(folder).exists() && made.iter().any(|path| path.starts_with(folder));
        check_writable(path.ancestors().find(|part| !part.parent().is_some_and(will_be_made)).unwrap_or(path))?;
    }
    Ok(())
}

fn check_writable(path: &Path) -> Result<()> {
    let folder = Path::new(".").join(path.parent().unwrap_or(path));
    let trial =
        if path.is_dir() { Err(std::io::ErrorKind::IsADirectory.into()) } else { tempfile::tempfile_in(folder) };
    trial.map(drop).map_err(|cause| io_error("write", path, &cause).with_help("name a file in a folder that exists"))
}

/// The model as a network that gives logits, and how many it gives for an example.
fn classifier(args: &Args, model: &Model, train: &Arrays, device: &Device) -> Result<(Network, usize)> {
    let examples = train.first_inputs(args.batch.get())?;
    let examples: Vec<&Tensor> = examples.iter().collect();
    let layer = || model.layer().logits();
    let mut network = Network::new(layer(), &examples, args.seed, device)?;
    let output = network.predict(&examples);
    let width = class_count(&args.model, &output, examples[0].shape()?[0])?;
    let is_distribution =
        |row: &[f32]| row.iter().all(|&share| share >= 0.0) && (row.iter().sum::<f32>() - 1.0).abs() < 1e-3;
    if width > 1 && output.cast(DType::F32).to_vec::<f32>()?.chunks(width).all(is_distribution) {
        network = Network::new(layer().logarithm(), &examples, args.seed, device)?;
    }
    if !args.only.is_empty() {
        network = args.only.iter().try_fold(network.freeze("")?, |network, prefix| network.unfreeze(prefix))?;
    }
    let network = args.freeze.iter().try_fold(network, |network, prefix| network.freeze(prefix))?;
    Ok((network.with_precision(args.precision.into())?, width))
}

/// The logits that a classifier gives for each example of a batch.
pub fn class_count(model: &Path, output: &Tensor, batch: usize) -> Result<usize> {
    match *output.shape()? {
        [count] if count == batch => Ok(1),
        [count, width @ (1..)] if count == batch => Ok(width),
        ref shape => {
            let problem = format!("{} gives {shape:?}, and a classifier gives [batch, classes]", model.display());
            Err(Error::invalid(problem).with_help("train other models with the library"))
        }
    }
}

pub fn loss_for(classes: usize) -> Loss {
    if classes == 1 { Loss::binary_cross_entropy() } else { Loss::cross_entropy() }
}
