//! `weft doctor`.

use serde_json::{Value, json};
use tensorweft::internal::devices::CpuOptions;
use tensorweft::internal::doctor::{self, Finding};
use tensorweft::{DeviceOptions, Error, ErrorKind, Result};

use super::devices;
use crate::console::{print, print_json};

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0, or 3 if a requirement is not met.")]
pub struct Args {
    /// Require that this device opens and gives a known answer: gpu, cuda[:N], rocm[:N], wgpu[:N] or cpu
    #[arg(long, value_name = "DEVICE")]
    require: Option<String>,
    /// Require a CUDA GPU of at least this compute capability
    #[arg(long, value_name = "X.Y", value_parser = compute_capability)]
    min_compute_capability: Option<(u32, u32)>,
}

fn compute_capability(text: &str) -> Result<(u32, u32), &'static str> {
    let (major, minor) = text.split_once('.').unwrap_or((text, "0"));
    major.parse().ok().zip(minor.parse().ok()).ok_or("write major.minor, as in 8.0")
}

pub fn execute(args: &Args, json: bool) -> Result<()> {
    let any = DeviceOptions::default();
    let options = args.min_compute_capability.map_or(any.clone(), |(x, y)| any.min_compute_capability(x, y));
    let name = args.require.as_deref().or(args.min_compute_capability.map(|_| "cuda"));
    let required = match name.map(|name| doctor::require(name, &options)) {
        Some(Err(error)) if error.kind() == ErrorKind::InvalidInput => return Err(error),
        required => required,
    };
    let (findings, auto) = doctor::examine()?;
    let settings = CpuOptions::default();
    let ((_, threads), decided_by, mpi) = (settings.resolve()?, settings.threads_decided_by(), cfg!(feature = "mpi"));
    if json {
        let requirement = required.as_ref().map(|required| {
            let device = required.as_ref().ok().map(|device| &device.info().id);
            with_problem(json!({"met": required.is_ok(), "device": device}), required.as_ref().err())
        });
        let backends: Value = findings.iter().map(document).collect();
        print_json(&json!({
            "backends": backends,
            "auto": auto.info().id,
            "requirement": requirement,
            "threads": {"count": threads, "decided_by": decided_by},
            "mpi": mpi,
        }))?;
    } else {
        let mut report: Vec<String> = findings.iter().flat_map(lines).collect();
        report.push(format!("threads: {threads}, decided by {decided_by}"));
        report.push(format!("mpi: {}", if mpi { "built in" } else { "not in this build; its cargo feature is `mpi`" }));
        report.push(format!("auto takes {auto}"));
        report.extend(required.iter().flatten().map(|device| format!("the requirement is met by {device}")));
        print(&report)?;
    }
    let unmet = |mut error: Error| {
        // Whatever kept it from opening, the device cannot be had. And this report is what the usual help points to.
        let help = error.help().map(|help| help.replace("`weft doctor`", "the report"));
        error = Error::new(ErrorKind::DeviceUnavailable, error.message());
        help.into_iter().fold(error, Error::with_help)
    };
    required.transpose().map(drop).map_err(unmet)
}

fn is_usable(finding: &Finding) -> bool {
    finding.devices.iter().any(|(_, outcome)| outcome.is_ok())
}

fn lines(finding: &Finding) -> Vec<String> {
    let state = match (&finding.problem, is_usable(finding)) {
        (None, _) => "usable",
        (Some(_), true) => "usable in software only",
        (Some(_), false) => "not usable",
    };
    let explain = |indent: &str, error: &Error| {
        let remedy = error.help().map(|help| format!("{indent}remedy: {help}"));
        [format!("{indent}reason: {}", error.message())].into_iter().chain(remedy).collect::<Vec<_>>()
    };
    let mut lines = vec![format!("{}: {state}", finding.backend)];
    for (info, outcome) in &finding.devices {
        lines.push(format!("  {}", devices::row(info).join("  ")));
        lines.extend(outcome.as_ref().err().into_iter().flat_map(|error| explain("    ", error)));
    }
    // Where there is hardware, the problem is one of those just given.
    if finding.devices.iter().all(|(info, _)| info.software) {
        lines.extend(finding.problem.iter().flat_map(|error| explain("  ", error)));
    }
    lines
}

fn document(finding: &Finding) -> Value {
    let devices = finding.devices.iter().map(|(info, outcome)| {
        let mut device = with_problem(devices::document(info), outcome.as_ref().err());
        device["usable"] = json!(outcome.is_ok());
        device
    });
    let backend = json!({"name": finding.backend, "usable": is_usable(finding), "devices": devices.collect::<Value>()});
    with_problem(backend, finding.problem.as_ref())
}

fn with_problem(mut document: Value, problem: Option<&Error>) -> Value {
    document["reason"] = json!(problem.map(Error::message));
    document["help"] = json!(problem.and_then(Error::help));
    document
}
