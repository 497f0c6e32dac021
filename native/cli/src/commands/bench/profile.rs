//! `--profile`: the time of each kernel.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use tensorweft::Result;
use tensorweft_compiler::Launch;

use super::{median, ms};
use crate::console::table;

const PROFILED_RUNS: usize = 5;

/// The launches of one kernel that do the same work.
#[derive(Default, Serialize)]
pub struct KernelTime {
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

/// Slowest first.
pub fn profile(mut run: impl FnMut() -> Result<Vec<(Launch, Duration)>>) -> Result<Vec<KernelTime>> {
    let runs = (0..PROFILED_RUNS).map(|_| run());
    let runs = runs.collect::<Result<Vec<_>>>()?;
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
                .filter(|(own, _)| own.kernel == launch.kernel)
                .map(|(_, time)| ms(*time))
                .collect(),
        );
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

pub fn lines(kernels: Vec<KernelTime>) -> Vec<String> {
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
    let title = vec![String::new(), format!("time per kernel (median of {PROFILED_RUNS} runs):")];
    [title, table([heading].into_iter().chain(kernels.into_iter().map(row)), &[0, 1, 2, 3])].concat()
}
