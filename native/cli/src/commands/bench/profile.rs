//! `--profile`: the time and the rates of each kernel, and what the device could do at best.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use tensorweft::internal::devices::Limits;
use tensorweft::internal::plans::{self, Launch};
use tensorweft::{AsDevice, Device, Result, Session, Tensor};

use super::{Args, Measured, median, ms, trace};
use crate::console::table;

const PROFILED_RUNS: usize = 5;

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
    bytes: u64,
    weight_bytes: u64,
    gb_per_s: f64,
}

type Run = Vec<(Launch, Duration)>;

pub fn of_run(session: &Session, inputs: &[(String, Tensor)]) -> Result<Run> {
    pollster::block_on(plans::profile(session, inputs))
}

/// Adds what decided the device's choice of kernels to a JSON `report`.
pub fn add_kernel_choices(report: &mut Value, device: &Device) {
    report["failed_checks"] = json!(device.handle().failed_checks());
    report["tuned_products"] = json!(device.handle().tuning().map_or(0, |tuning| tuning.chosen().len()));
}

/// Adds the profile to `measured`, if one is asked for.
pub fn add(measured: &mut Measured, args: &Args, device: &Device, mut run: impl FnMut() -> Result<Run>) -> Result<()> {
    measured.keys["profile"] = json!(null);
    if !args.profile {
        return Ok(());
    }
    let runs = (0..PROFILED_RUNS).map(|_| run()).collect::<Result<Vec<_>>>()?;
    if let Some(path) = &args.trace {
        trace::write(path, &device.to_string(), &runs[PROFILED_RUNS - 1])?;
    }
    let kernels = kernel_times(&runs);
    let limits = device.handle().limits()?;
    let limits = limits.map(|limits| {
        (least_ms(&kernels, &limits), [limits.flops, limits.byte_ops, limits.bytes].map(|rate| rate / 1e9))
    });
    measured.keys["profile"] = json!(kernels);
    measured.lines.extend(lines(kernels));
    if let Some((least_ms, [flops, byte_ops, bytes])) = limits {
        measured.keys["limits"] =
            json!({"gflops_per_s": flops, "int8_gops_per_s": byte_ops, "gb_per_s": bytes, "least_ms": least_ms});
        let rates = format!("{flops:.0} GFLOP/s in f32, {byte_ops:.0} GOP/s in int8, {bytes:.1} GB/s from memory");
        measured.lines.extend([String::new(), format!("limits:     {rates}; at these a run takes {least_ms:.3} ms")]);
    }
    Ok(())
}

/// Each kernel's arithmetic at the peak rate, or the reading of its weights from memory if that takes longer.
fn least_ms(kernels: &[KernelTime], limits: &Limits) -> f64 {
    let seconds = |time: &KernelTime| {
        let peak = if time.kernel.starts_with("integer_") { limits.byte_ops } else { limits.flops };
        (time.flops as f64 / peak).max(time.weight_bytes as f64 / limits.bytes)
    };
    kernels.iter().map(seconds).sum::<f64>() * 1e3
}

/// Slowest first.
fn kernel_times(runs: &[Run]) -> Vec<KernelTime> {
    let mut groups: BTreeMap<_, KernelTime> = BTreeMap::new();
    for (position, (launch, _)) in runs[0].iter().enumerate() {
        let new =
            || KernelTime { kernel: launch.kernel.clone(), summary: launch.summary.clone(), ..Default::default() };
        let group = groups.entry((&launch.kernel, &launch.summary)).or_insert_with(new);
        group.nodes.push(launch.node.to_string());
        group.launches += 1;
        // Where control flow depends on random numbers, runs differ in their launches.
        group.ms += median(
            runs.iter()
                .filter_map(|run| run.get(position))
                .filter(|(timed, _)| timed.kernel == launch.kernel)
                .map(|(_, time)| ms(*time))
                .collect(),
        );
        group.flops += launch.flops;
        group.bytes += launch.bytes;
        group.weight_bytes += launch.weight_bytes;
    }
    let mut kernels: Vec<KernelTime> = groups.into_values().collect();
    let total: f64 = kernels.iter().map(|kernel| kernel.ms).sum();
    for kernel in kernels.iter_mut().filter(|kernel| kernel.ms > 0.0) {
        (kernel.share, kernel.gflops_per_s) = (kernel.ms / total, kernel.flops as f64 / kernel.ms / 1e6);
        kernel.gb_per_s = kernel.bytes as f64 / kernel.ms / 1e6;
    }
    kernels.sort_by(|a, b| b.ms.total_cmp(&a.ms));
    kernels
}

fn lines(kernels: Vec<KernelTime>) -> Vec<String> {
    let heading = ["ms", "share", "GFLOP/s", "GB/s", "launches", "kernel", "work"].map(String::from);
    let row = |KernelTime { kernel, summary, launches, ms, share, gflops_per_s, gb_per_s, .. }| {
        [
            format!("{ms:.3}"),
            format!("{:.1}%", share * 100.0),
            if gflops_per_s > 0.0 { format!("{gflops_per_s:.1}") } else { "-".into() },
            format!("{gb_per_s:.1}"),
            launches.to_string(),
            kernel,
            summary,
        ]
    };
    let title = vec![String::new(), format!("time per kernel (median of {PROFILED_RUNS} runs):")];
    [title, table([heading].into_iter().chain(kernels.into_iter().map(row)), &[0, 1, 2, 3, 4])].concat()
}
