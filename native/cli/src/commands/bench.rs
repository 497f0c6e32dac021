//! `weft bench`: the flags, the timing, and the report that models and workloads share.

mod baseline;
mod fingerprint;
mod model;
mod profile;
mod trace;
mod training;
mod workload;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tensorweft::train::Ranks;
use tensorweft::{Counts, Device, Model, Result};

use self::baseline::{Baseline, BaselineArgs};
use self::workload::WorkloadArgs;
use crate::console::{self, counted};
use crate::counts;
use crate::device::{DeviceArgs, with_device_keys};
use crate::inputs::{InputArgs, Inputs, ShapeArgs};
use crate::overwrite;

/// Raised when a key of the JSON report changes its meaning or goes away.
const REPORT_VERSION: u32 = 1;
/// The first run is one of them.
const WARM_UP_RUNS: usize = 3;

/// What is run, and where.
#[derive(clap::Args)]
pub struct Subject {
    #[arg(help = format!("{}; or a workload: matmul, conv, attention, copy or nbody", crate::model::HELP))]
    model: PathBuf,
    #[command(flatten)]
    selection: crate::model::ModelArgs,
    /// Run steps of training: batch statistics, gradients, and SGD with momentum. For the built-in resnet50
    #[arg(long)]
    train: bool,
    /// Train on the x_train and y_train of this file, as one batch, and not on made-up data
    #[arg(long, value_name = "FILE", requires = "train", conflicts_with = "batch")]
    data: Option<PathBuf>,
    #[command(flatten)]
    workload: WorkloadArgs,
    #[command(flatten)]
    shapes: ShapeArgs,
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    pub device: DeviceArgs,
}

#[derive(clap::Args)]
pub struct Args {
    /// Timed runs, after 3 to warm up. A model's run ends with the outputs on the host
    #[arg(long, value_name = "N", default_value = "20")]
    runs: NonZeroUsize,
    /// Also time each kernel of a model, in 5 further runs, and measure the limits of the CPU
    #[arg(long)]
    profile: bool,
    /// Write the last profiled run to this file, as a trace that Perfetto opens
    #[arg(long, value_name = "FILE", requires = "profile")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    baseline: BaselineArgs,
}

impl Args {
    pub fn trains(&self) -> bool {
        self.subject.train
    }
}

struct Measured {
    /// The inputs, for people.
    inputs: String,
    load_ms: f64,
    /// Every run, the warm-up first.
    times: Vec<f64>,
    /// Of the last run.
    counts: Counts,
    /// What only a model or only a workload reports.
    keys: Value,
    lines: Vec<String>,
    /// Whether the result is right, as far as that was checked.
    right: bool,
}

impl Measured {
    fn count_images(&mut self, batch: usize, args: &Args, device: &Device) {
        let rate = batch as f64 * 1e3 / median(self.times[WARM_UP_RUNS..].to_vec());
        (self.keys["images_per_second"], self.keys["precision"]) =
            (json!(rate), json!(args.subject.workload.dtype().to_string()));
        self.lines.insert(0, format!("rate:       {rate:.2} images/s{}", caveat(device)));
    }
}

/// The device, and the model with its inputs unless the subject is training or a workload.
fn open(args: &Args, local_rank: usize) -> Result<(Device, Option<(Model, Inputs)>)> {
    let written = overwrite::named("--trace", &args.trace);
    let read =
        [overwrite::named("--data", &args.subject.data), overwrite::named("--baseline", &args.baseline.baseline)];
    overwrite::check(&written, &read.concat())?;
    if args.subject.train || workload::named(&args.subject.model).is_some() {
        return Ok((args.subject.device.open_for(local_rank)?, None));
    }
    args.subject.device.open_for_model(local_rank, |options| {
        let (model, inputs) = model::load(args)?;
        overwrite::check(&written, &args.subject.inputs.files_with(&model)?)?;
        Ok((options.for_runs(&model, &inputs.tensors), Some((model, inputs))))
    })
}

/// A model that is not `loaded` yet is loaded here.
fn measure(args: &Args, loaded: Option<(Model, Inputs)>, device: &Device, ranks: Option<&Ranks>) -> Result<Measured> {
    match workload::named(&args.subject.model) {
        _ if args.subject.train => training::measure(args, device, ranks),
        Some(workload) => workload::measure(workload, args, device),
        None => model::measure(args, loaded.map_or_else(|| model::load(args), Ok)?, device),
    }
}

/// Runs as the shortest benchmark does.
pub fn run_briefly(subject: Subject, device: &Device) -> Result<()> {
    let args = Args { runs: NonZeroUsize::MIN, profile: false, trace: None, subject, baseline: Default::default() };
    measure(&args, None, device, None).map(drop)
}

/// Whether the result is right, and no slower than the baseline allows.
pub fn execute(args: &Args, ranks: Option<&Ranks>, json: bool) -> Result<bool> {
    let prepare = || Ok((Baseline::read(&args.baseline)?, open(args, ranks.map_or(0, Ranks::local_rank))?));
    let (baseline, (device, loaded)) = agreed(ranks, prepare())?;
    let Measured { inputs, load_ms, times, counts, keys, lines: extra_lines, right } =
        measure(args, loaded, &device, ranks)?;
    let (first_run_ms, second_run_ms, times) = (times[0], times[1], &times[WARM_UP_RUNS..]);
    let (median_ms, mean_ms) = (median(times.to_vec()), times.iter().sum::<f64>() / times.len() as f64);
    let min_ms = times.iter().copied().fold(f64::INFINITY, f64::min);
    let threads = args.subject.device.threads()?;
    let mut report = json!({
        "version": REPORT_VERSION,
        "weft_version": env!("CARGO_PKG_VERSION"),
        "model": args.subject.model.to_string_lossy(),
        "threads": threads,
        "tf32": args.subject.device.uses_tf32(&device),
        "bf16": args.subject.device.uses_bf16(&device),
        "load_ms": load_ms,
        "first_run_ms": first_run_ms,
        "second_run_ms": second_run_ms,
        "warmup_runs": WARM_UP_RUNS,
        "runs": times.len(),
        "median_ms": median_ms,
        "min_ms": min_ms,
        "mean_ms": mean_ms,
        "times_ms": times,
        "counts": counts::json(counts),
    });
    profile::add_kernel_choices(&mut report, &device);
    keys.as_object().into_iter().flatten().for_each(|(key, value)| report[key] = value.clone());
    let mut report = with_device_keys(report, &device);
    let baseline = baseline.filter(|_| ranks.is_none_or(|ranks| ranks.rank() == 0));
    let compared = baseline.map(|baseline| baseline.compare(&report, median_ms)).transpose();
    let comparison = compared.as_ref().ok().and_then(Option::as_ref);

    // Measurements that took minutes are shown even if the baseline turns out to be of something else.
    if json {
        report["baseline"] = json!(comparison);
        console::print_json(&report)?;
    } else {
        let threads = if device.info().id == "cpu" { format!(", {}", counted(threads, "thread")) } else { "".into() };
        let (runs, caveat) = (counted(times.len(), "run"), caveat(&device));
        let lines = vec![
            format!("device:     {device}{threads}"),
            format!("inputs:     {inputs}"),
            format!("load:       {load_ms:.2} ms"),
            format!("first run:  {first_run_ms:.2} ms (second {second_run_ms:.2})"),
            format!("median:     {median_ms:.3} ms (min {min_ms:.3}, mean {mean_ms:.3}, {runs}{caveat})"),
            format!("last run:   {}", counts::text(counts)),
        ];
        let compared = comparison.iter().map(|comparison| format!("baseline:   {comparison}")).collect();
        console::print(&[lines, compared, extra_lines].concat())?;
    }
    Ok(right && compared?.is_none_or(|comparison| comparison.passed))
}

/// `local`, if no rank has an error.
fn agreed<T>(ranks: Option<&Ranks>, local: Result<T>) -> Result<T> {
    match ranks {
        Some(ranks) => ranks.group().agree("loading", local),
        None => local,
    }
}

/// The milliseconds of the warm-up runs, then of the timed ones; and the counts of the last.
fn time_runs(args: &Args, device: &Device, mut run: impl FnMut() -> Result<()>) -> Result<(Vec<f64>, Counts)> {
    let mut times = Vec::new();
    let mut before = Counts::default();
    for _ in 0..args.runs.get().saturating_add(WARM_UP_RUNS) {
        before = device.counts();
        let start = Instant::now();
        run()?;
        times.push(ms(start.elapsed()));
    }
    Ok((times, device.counts() - before))
}

pub fn caveat(device: &Device) -> &'static str {
    if device.info().software { "; a software adapter's time, not a GPU's" } else { "" }
}

pub fn ms(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

pub fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[(times.len() - 1) / 2].midpoint(times[times.len() / 2])
}
