//! `weft bench`.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::json;
use tensorweft::{Result, Session, Tensor};
use tensorweft_runtime::session;

use super::run_to_host;
use crate::console::{self, counted, table};
use crate::device::{DeviceArgs, with_device_keys};
use crate::inputs::{InputArgs, ShapeArgs};
use crate::model::{self, Model};

/// Raised when a key of the JSON report changes its meaning or goes away.
const REPORT_VERSION: u32 = 1;
/// The first run is one of them.
const WARM_UP_RUNS: usize = 3;
const PROFILED_RUNS: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    #[arg(help = model::HELP)]
    model: PathBuf,
    /// Timed runs, after 3 to warm up. Each ends with the outputs on the host
    #[arg(long, value_name = "N", default_value = "20")]
    runs: NonZeroUsize,
    /// Also time each kernel, in 5 further runs
    #[arg(long)]
    profile: bool,
    #[command(flatten)]
    shapes: ShapeArgs,
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

/// The launches of one kernel that do the same work.
#[derive(Default, Serialize)]
struct KernelTime {
    kernel: String,
    summary: String,
    nodes: Vec<String>,
    launches: usize,
    /// The sum of each launch's median.
    ms: f64,
    share: f64,
    flops: u64,
    gflops_per_s: f64,
}

pub fn execute(args: &Args, json: bool) -> Result<()> {
    let device = args.device.open()?;
    let model = Model::open(&args.model)?;
    let inputs = args.inputs.gather(&model, Some(&args.shapes))?;
    let tensors = inputs.tensors();

    let start = Instant::now();
    let session = model.compile(&device, true)?;
    let load_ms = ms(model.load_time + start.elapsed());
    let time_runs = |count: usize| {
        let time = |_| {
            let start = Instant::now();
            run_to_host(&session, &tensors).map(|_outputs| ms(start.elapsed()))
        };
        (0..count).map(time).collect::<Result<Vec<f64>>>()
    };
    let first_run_ms = time_runs(WARM_UP_RUNS)?[0];
    let times = time_runs(args.runs.get())?;
    let profile = args.profile.then(|| profile(&session, &tensors)).transpose()?;

    let (median_ms, mean_ms) = (median(times.clone()), times.iter().sum::<f64>() / times.len() as f64);
    let min_ms = times.iter().copied().fold(f64::INFINITY, f64::min);
    let threads = args.device.threads()?;
    if json {
        let report = json!({
            "version": REPORT_VERSION,
            "weft_version": env!("CARGO_PKG_VERSION"),
            "model": args.model.to_string_lossy(),
            "threads": threads,
            "input_shapes": inputs.shapes_json(),
            "load_ms": load_ms,
            "first_run_ms": first_run_ms,
            "warmup_runs": WARM_UP_RUNS,
            "runs": times.len(),
            "median_ms": median_ms,
            "min_ms": min_ms,
            "mean_ms": mean_ms,
            "times_ms": times,
            "profile": profile,
        });
        return console::print_json(&with_device_keys(report, &device));
    }

    let caveat = if device.info().software { "; a software adapter's time, not a GPU's" } else { "" };
    let threads = if device.info().id == "cpu" { format!(", {}", counted(threads, "thread")) } else { String::new() };
    let runs = counted(times.len(), "run");
    let mut lines = vec![
        format!("device:     {device}{threads}"),
        format!("inputs:     {}", inputs.describe()),
        format!("load:       {load_ms:.2} ms"),
        format!("first run:  {first_run_ms:.2} ms"),
        format!("median:     {median_ms:.3} ms (min {min_ms:.3}, mean {mean_ms:.3}, {runs}{caveat})"),
    ];
    if let Some(kernels) = profile {
        let heading = ["ms", "share", "GFLOP/s", "launches", "kernel", "work"].map(String::from);
        let row = |KernelTime { kernel, summary, launches, ms, share, gflops_per_s, .. }| {
            [
                format!("{ms:.3}"),
                format!("{:.1}%", share * 100.0),
                if gflops_per_s > 0.0 { format!("{gflops_per_s:.1}") } else { "-".into() },
                launches.to_string(),
                kernel,
                summary,
            ]
        };
        lines.extend([String::new(), format!("time per kernel (median of {PROFILED_RUNS} runs):")]);
        lines.extend(table([heading].into_iter().chain(kernels.into_iter().map(row)), &[0, 1, 2, 3]));
    }
    console::print(&lines)
}

/// Slowest first.
fn profile(session: &Session, inputs: &[(String, Tensor)]) -> Result<Vec<KernelTime>> {
    let runs = (0..PROFILED_RUNS).map(|_| pollster::block_on(session::profile(session, inputs)));
    let runs = runs.collect::<Result<Vec<_>>>()?;
    let mut groups: BTreeMap<_, KernelTime> = BTreeMap::new();
    for (position, (launch, _)) in runs[0].iter().enumerate() {
        let new =
            || KernelTime { kernel: launch.kernel.clone(), summary: launch.summary.clone(), ..Default::default() };
        let group = groups.entry((&launch.kernel, &launch.summary)).or_insert_with(new);
        group.nodes.push(launch.node.to_string());
        group.launches += 1;
        group.ms += median(runs.iter().map(|run| ms(run[position].1)).collect());
        group.flops += launch.flops;
    }
    let mut kernels: Vec<KernelTime> = groups.into_values().collect();
    let total: f64 = kernels.iter().map(|kernel| kernel.ms).sum();
    for kernel in kernels.iter_mut().filter(|kernel| kernel.ms > 0.0) {
        (kernel.share, kernel.gflops_per_s) = (kernel.ms / total, kernel.flops as f64 / kernel.ms / 1e6);
    }
    kernels.sort_by(|a, b| b.ms.total_cmp(&a.ms));
    Ok(kernels)
}

fn ms(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[(times.len() - 1) / 2].midpoint(times[times.len() / 2])
}
