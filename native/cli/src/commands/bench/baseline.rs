//! `--baseline`: compares a median with that of a stored report of the same thing.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;
use tensorweft::{Error, ErrorKind, Result, read_file};

use super::REPORT_VERSION;

const HOW_TO_MAKE: &str = "make one with `weft bench ... --json >> FILE`, with the same flags on the same device";

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Baseline")]
pub struct BaselineArgs {
    /// Compare with the last report of the same model, shapes and device in this file of --json reports
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// Exit with 1 if the median is more than this many percent over the baseline's
    #[arg(long, value_name = "PERCENT", default_value = "10", requires = "baseline", value_parser = percent)]
    threshold: f64,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.ok_or("give a percentage of zero or more, such as 10")
}

pub struct Baseline<'a> {
    path: &'a Path,
    threshold_percent: f64,
    /// Each with its median.
    reports: Vec<(Value, f64)>,
}

#[derive(Serialize)]
pub struct Comparison {
    median_ms: f64,
    change_percent: f64,
    threshold_percent: f64,
    pub passed: bool,
}

impl<'a> Baseline<'a> {
    /// The file holds reports one after another, or arrays of them.
    pub fn read(args: &'a BaselineArgs) -> Result<Option<Self>> {
        let Some(path) = &args.baseline else { return Ok(None) };
        let damaged = |cause: &dyn fmt::Display| {
            Error::new(ErrorKind::InvalidFile, format!("{} is not a baseline: {cause}", path.display()))
                .with_help(HOW_TO_MAKE)
        };
        let bytes = read_file(path)?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let mut reports = Vec::new();
        for document in serde_json::Deserializer::from_slice(text).into_iter::<Value>() {
            let document = document.map_err(|cause| damaged(&cause))?;
            for report in document.as_array().map_or(std::slice::from_ref(&document), Vec::as_slice) {
                let median = report["median_ms"].as_f64().filter(|&ms| ms > 0.0 && report["version"] == REPORT_VERSION);
                let needs = format!("a report needs version {REPORT_VERSION} and a positive median_ms");
                reports.push((report.clone(), median.ok_or_else(|| damaged(&needs))?));
            }
        }
        if reports.is_empty() {
            return Err(damaged(&"it holds no report"));
        }
        Ok(Some(Self { path, threshold_percent: args.threshold, reports }))
    }

    pub fn compare(&self, report: &Value, median_ms: f64) -> Result<Comparison> {
        let candidates = self.reports.iter().rev().map(|(stored, ms)| (differences(stored, report), *ms));
        // The nearest is one of the same model, if there is any.
        let nearest = candidates.min_by_key(|(found, _)| (found.iter().any(|(key, _)| *key == "model"), found.len()));
        let (differences, stored_ms) = nearest.expect("a baseline holds a report");
        if !differences.is_empty() {
            let (path, differences) = (self.path.display(), differences.into_iter().map(|(_, text)| text));
            let differences = differences.collect::<Vec<_>>().join("; ");
            return Err(Error::invalid(format!("{path} has no report of this run: in the nearest, {differences}"))
                .with_help(HOW_TO_MAKE));
        }
        let (change_percent, threshold_percent) = ((median_ms / stored_ms - 1.0) * 100.0, self.threshold_percent);
        Ok(Comparison {
            median_ms: stored_ms,
            change_percent,
            threshold_percent,
            passed: change_percent <= threshold_percent,
        })
    }
}

/// The keys in which two reports are of different things, each with a description.
fn differences(stored: &Value, report: &Value) -> Vec<(&'static str, String)> {
    let same = |key: &str| match (key, stored[key].as_str(), report[key].as_str()) {
        ("model", Some(a), Some(b)) => Path::new(a) == Path::new(b),
        // A scheduler hands out any of several equal cards.
        ("device", Some(a), Some(b)) => a.split(':').next() == b.split(':').next(),
        ("threads", ..) if report["device"] != "cpu" => true,
        ("tf32" | "bf16", ..) => (stored[key] == true) == (report[key] == true),
        ("ranks", ..) => stored[key].as_u64().unwrap_or(1) == report[key].as_u64().unwrap_or(1),
        _ => stored[key] == report[key],
    };
    let keys = [
        "model",
        "input_shapes",
        "train",
        "precision",
        "tf32",
        "bf16",
        "repeat",
        "device",
        "device_name",
        "threads",
        "ranks",
    ];
    let describe = |key: &'static str| (key, format!("{key} is {}, not {}", stored[key], report[key]));
    keys.into_iter().filter(|key| !same(key)).map(describe).collect()
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { median_ms, change_percent, threshold_percent, passed } = self;
        let verdict = if *passed { "within" } else { "SLOWER than" };
        write!(f, "{median_ms:.3} ms; now {change_percent:+.1}%, {verdict} the threshold of {threshold_percent}%")
    }
}
