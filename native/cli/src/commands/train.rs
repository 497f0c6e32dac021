//! `weft train`: fits a model's weights to arrays, to a table of texts, or to a folder of images.

mod data;
mod examples;
mod labels;
mod table;
mod texts;

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde_json::{Value, json};
use tensorweft::train::{Dataset, Epoch, FitOptions, Lora, Loss, Network, Optimizer, Ranks, Schedule, Trainer};
use tensorweft::{DType, Device, Error, Model, Result, Tensor, external_data_path};

use self::data::Arrays;
pub use self::data::array_named;
use self::examples::Examples;
use self::texts::TextArgs;
use crate::console::{self, io_error, json_number};
use crate::device::{DeviceArgs, Precision, with_device_keys};
use crate::model::belongings;
use crate::overwrite::{self, Named};

const CHECKPOINT: &str = "checkpoint.safetensors";
/// Within the folder of `--save`.
const SAVED_FILES: [&str; 2] = ["config.json", "model.safetensors"];
const ADAPTER_FOLDER: &str = "adapter";

#[derive(clap::Args)]
pub struct Args {
    #[arg(help = crate::model::HELP)]
    model: PathBuf,
    #[command(flatten)]
    selection: crate::model::ModelArgs,
    /// An .npz or .safetensors file of x_train, y_train, x_test and y_test; a CSV or JSON Lines file of texts; or a
    /// folder that has a folder of images for each class
    #[arg(long, value_name = "PATH")]
    data: PathBuf,
    /// The texts or images to test on [default: a tenth of --data]
    #[arg(long, value_name = "PATH")]
    test_data: Option<PathBuf>,
    /// Passes over the training data, with those of a checkpoint
    #[arg(long, value_name = "N", default_value = "1")]
    epochs: u64,
    /// Write the trained model here, as ONNX. One from safetensors becomes such a folder, unless this ends in .onnx
    #[arg(long, value_name = "PATH")]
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
    /// Decides the order of the examples, and new weights
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    #[command(flatten)]
    texts: TextArgs,
    #[command(flatten)]
    lora: LoraArgs,
    #[command(flatten)]
    optimizer: OptimizerArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "LoRA, for a model from safetensors")]
struct LoraArgs {
    /// Freeze the model, and train adapters of this rank
    #[arg(long, value_name = "RANK")]
    lora: Option<usize>,
    /// The adapters' results are multiplied by this over the rank [default: 8]
    #[arg(long, value_name = "X", requires = "lora")]
    lora_alpha: Option<f64>,
    /// The linear layers to adapt, by the ends of their names; repeat it [default: attention's queries and values]
    #[arg(long, value_name = "NAME", requires = "lora")]
    lora_target: Vec<String>,
}

impl LoraArgs {
    fn apply(&self, model: Model, seed: u64) -> Result<Model> {
        let Some(rank) = self.lora else { return Ok(model) };
        let mut lora = Lora::new(rank).targets(&self.lora_target);
        if let Some(alpha) = self.lora_alpha {
            lora = lora.alpha(alpha);
        }
        model.with_lora(&lora, seed)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Optimiser")]
struct OptimizerArgs {
    /// The rule that updates the weights; sgd has a momentum of 0.9
    #[arg(long, default_value = "adam")]
    optimizer: Rule,
    /// The learning rate [default: 0.001; 0.00005 for a model from safetensors, without --lora]
    #[arg(long, visible_alias = "lr", value_name = "RATE")]
    learning_rate: Option<f64>,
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
    /// At the usual rate, a model that `is_pretrained` would lose what it knows.
    fn build(&self, steps: u64, is_pretrained: bool) -> Optimizer {
        let rate = self.learning_rate.unwrap_or(if is_pretrained { 5e-5 } else { 1e-3 });
        let steps = steps.saturating_sub(self.warm_up);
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

    /// The folder to save a checkpoint of transformers into, if that is what `--save` means.
    fn save_folder(&self, model: &Model) -> Option<&Path> {
        let is_onnx = |path: &Path| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"));
        self.save.as_deref().filter(|path| model.head().is_some() && !is_onnx(path))
    }

    fn written_files(&self) -> Vec<Named> {
        // A model over 2 GiB is saved with its weights beside it.
        let data = self.save.as_deref().map(external_data_path);
        let in_folder = self.save.iter().filter(|path| path.is_dir());
        let in_folder: Vec<_> = in_folder.flat_map(|folder| SAVED_FILES.map(|name| folder.join(name))).collect();
        [
            overwrite::named("--save", &in_folder),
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
    model: Model,
}

enum Data {
    Arrays([Arrays; 2]),
    Examples(Box<[Dataset; 2]>, Option<Loss>),
}

/// Also gives the model with the head that the data needs.
fn read_data(args: &Args, model: Model) -> Result<(Model, Data)> {
    let test_data = args.test_data.as_deref();
    let is_table = !args.data.is_dir() && table::is_table(&args.data);
    if !is_table && args.texts.are_given() {
        return Err(Error::invalid(format!("{} is not a table of texts", args.data.display()))
            .with_help("leave out the flags for texts, or give a .csv, .tsv or .jsonl file"));
    }
    let Examples { model, train, test, loss } = if is_table {
        args.texts.examples(&model, &args.data, test_data, args.seed)?
    } else if args.data.is_dir() {
        examples::of_images(&model, &args.data, test_data, args.seed)?
    } else if test_data.is_some() {
        return Err(Error::invalid("--test-data is for texts and images").with_help("put x_test and y_test in --data"));
    } else {
        return Arrays::read(&args.data, &model).map(|arrays| (model, Data::Arrays(arrays)));
    };
    Ok((model, Data::Examples(Box::new([train, test]), loss)))
}

fn prepare(args: &Args, ranks: &Ranks) -> Result<Prepared> {
    let batch = args.batch.get();
    let (device, (model, data, first_inputs)) = args.device.open_for_model(ranks.local_rank(), |options| {
        let model = args.selection.open(&args.model)?;
        overwrite::check(&args.written_files(), &belongings(&model))?;
        check_kind_of_save(args, &model)?;
        let (model, data) = read_data(args, model)?;
        let model = args.lora.apply(model, args.seed)?;
        let first_inputs = match &data {
            Data::Arrays([train, _]) => train.first_inputs(batch)?,
            Data::Examples(datasets, _) => {
                let [train, _] = &**datasets;
                train.batch(&(0..batch.min(train.len())).collect::<Vec<_>>())?.0
            }
        };
        let names = model.inputs().into_iter().map(|port| port.name().to_owned());
        let named: Vec<_> = names.zip(first_inputs.clone()).collect();
        Ok((options.for_training(&model, &named), (model, data, first_inputs)))
    })?;
    let first_inputs: Vec<&Tensor> = first_inputs.iter().collect();
    let in_file = |error: Error| error.at(args.data.display());
    let (network, loss, [train, test], names) = match data {
        Data::Arrays(arrays) => {
            let (network, width) = classifier(args, &model, &first_inputs, &device)?;
            let [train, test] = arrays.map(|arrays| arrays.dataset(width).map_err(in_file));
            (network, loss_for(width), [train?, test?], ["x_train and y_train", "x_test and y_test"])
        }
        Data::Examples(datasets, loss) => {
            let (network, loss) = match loss {
                Some(loss) => (Network::new(model.layer(), &first_inputs, args.seed, &device)?, loss),
                None => classifier(args, &model, &first_inputs, &device)
                    .map(|(network, width)| (network, loss_for(width)))?,
            };
            (network, loss, *datasets, ["the training data", "the test data"])
        }
    };

    let steps = train.len().div_ceil(batch.saturating_mul(ranks.count()));
    let is_pretrained = model.head().is_some() && args.lora.lora.is_none();
    let optimizer = args.optimizer.build(args.epochs.saturating_mul(steps as u64), is_pretrained);
    let trainer =
        Trainer::new(as_chosen(args, network)?, loss, optimizer).map_err(|error| error.at(args.model.display()))?;
    for (name, data) in names.iter().zip([&train, &test]) {
        trainer.check(data, batch).map_err(|error| in_file(error.at(name)))?;
    }
    Ok(Prepared { trainer, device, train, test, model })
}

fn save(args: &Args, model: &Model, network: &Network) -> Result<()> {
    let Some(folder) = args.save_folder(model) else {
        return args.save.iter().try_for_each(|path| network.export(path));
    };
    let trained = model.with_weights(network.weights())?;
    trained.save_pretrained(folder)?;
    if args.lora.lora.is_some() { trained.save_adapter(folder.join(ADAPTER_FOLDER)) } else { Ok(()) }
}

pub fn execute(args: &Args, ranks: &Ranks, json: bool) -> Result<()> {
    let (group, batch) = (ranks.group(), args.batch.get());
    let checkpoint = args.checkpoint();
    group.lead("checking the paths", || check_paths(args, &checkpoint))?;
    let Prepared { mut trainer, device, train, test, model } = group.agree("loading", prepare(args, ranks))?;
    let exchange = ranks.join_and_tell(&mut trainer)?;
    let mut options = FitOptions::default()
        .epochs(args.epochs)
        .batch(batch)
        .validation(&test)
        .model_files(model.files().to_vec())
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
    group.lead("saving the model", || save(args, &model, trainer.network()))?;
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
    let mut kept = [
        overwrite::named("--data", [&args.data]),
        overwrite::named("--test-data", &args.test_data),
        overwrite::named("--logdir", &args.logdir),
    ]
    .concat();
    if let Some(folder) = &args.logdir {
        let entries = folder.read_dir().into_iter().flatten().flatten();
        let logs = entries.filter(|entry| entry.file_name().to_string_lossy().contains("tfevents"));
        kept.extend(logs.map(|log| ("a TensorBoard log", log.path())));
    }
    overwrite::check(&args.written_files(), &kept)?;
    // Training makes these folders, so the nearest one that exists is tried in their place.
    let made: Vec<&Path> =
        args.logdir.as_deref().into_iter().chain(checkpoint.as_deref().and_then(Path::parent)).collect();
    // Whether a folder may be saved into shows once the model is open.
    let within = args.save.as_ref().map(|path| if path.is_dir() { path.join(SAVED_FILES[0]) } else { path.clone() });
    for path in within.iter().chain(checkpoint) {
        let will_be_made =
            |folder: &Path| !Path::new(".").join(folder).exists() && made.iter().any(|path| path.starts_with(folder));
        check_writable(path.ancestors().find(|part| !part.parent().is_some_and(will_be_made)).unwrap_or(path))?;
    }
    Ok(())
}

fn check_kind_of_save(args: &Args, model: &Model) -> Result<()> {
    match (args.save_folder(model), &args.save) {
        (Some(folder), _) if folder.is_file() => Err(Error::invalid(format!("--save {} is a file", folder.display()))
            .with_help("name a folder for the safetensors, or an .onnx file")),
        (None, Some(path)) if path.is_dir() => check_writable(path),
        _ => Ok(()),
    }
}

fn check_writable(path: &Path) -> Result<()> {
    let folder = Path::new(".").join(path.parent().unwrap_or(path));
    let trial =
        if path.is_dir() { Err(std::io::ErrorKind::IsADirectory.into()) } else { tempfile::tempfile_in(folder) };
    trial.map(drop).map_err(|cause| io_error("write", path, &cause).with_help("name a file in a folder that exists"))
}

/// The model as a network that gives logits, and how many it gives for an example.
fn classifier(args: &Args, model: &Model, examples: &[&Tensor], device: &Device) -> Result<(Network, usize)> {
    let layer = || model.layer().logits();
    let mut network = Network::new(layer(), examples, args.seed, device)?;
    let output = network.predict(examples);
    let width = class_count(&args.model, &output, examples[0].shape()?[0])?;
    let is_distribution =
        |row: &[f32]| row.iter().all(|&share| share >= 0.0) && (row.iter().sum::<f32>() - 1.0).abs() < 1e-3;
    if width > 1
        && model.head().is_none()
        && output.cast(DType::F32).to_vec::<f32>()?.chunks(width).all(is_distribution)
    {
        network = Network::new(layer().logarithm(), examples, args.seed, device)?;
    }
    Ok((network, width))
}

/// With the weights that learn, and the precision, as the flags say.
fn as_chosen(args: &Args, mut network: Network) -> Result<Network> {
    if !args.only.is_empty() {
        network = args.only.iter().try_fold(network.freeze("")?, |network, prefix| network.unfreeze(prefix))?;
    }
    let network = args.freeze.iter().try_fold(network, |network, prefix| network.freeze(prefix))?;
    network.with_precision(args.precision.into())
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
