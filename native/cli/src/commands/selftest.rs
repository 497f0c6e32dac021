//! `weft selftest`.

mod junit;
mod rounds;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::builder::PossibleValuesParser;
use serde_json::{Value, json};
use tensorweft::internal::kernels::{
    EVERY_TILE, FAMILIES, Family, GPU_FAMILIES, PRODUCTION_SIZES, Tiles, WARM_RUNS, difference, warm_difference,
};
use tensorweft::{AsDevice, Device, Error, Result};

use self::rounds::{Outcome, Status};
use crate::console::{self, counted, table};
use crate::device::{DeviceArgs, with_device_keys};

/// Most of the time goes to the driver's compiler and the reference, which work on the CPU.
const MOST_WORKERS: usize = 8;

/// Of those that work on cases of production size, each of which takes hundreds of megabytes.
const MOST_LARGE_CASES: usize = 4;

/// These come last, each by itself. The first changes the device's tuning, and the third needs a run to get its addresses
/// again, to be replayed.
const ALONE: [Family; 3] = [EVERY_TILE, PRODUCTION_SIZES, WARM_RUNS];
/// The shares of the time that the other families get together, where each of those gets one.
const SHARES_TOGETHER: u32 = 3;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 if all passed, 1 if any failed, 3 if the device is absent or was lost.")]
pub struct Args {
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Start no case after this long, but for the first two of each family
    #[arg(long, value_name = "N", default_value = "60")]
    seconds: u64,
    /// Run only this family; repeat it
    #[arg(long, value_name = "NAME", hide_possible_values = true,
          value_parser = PossibleValuesParser::new(families().map(|family| family.name)))]
    family: Vec<String>,
    #[command(flatten)]
    device: DeviceArgs,
}

fn families() -> impl Iterator<Item = &'static Family> {
    FAMILIES.iter().chain(GPU_FAMILIES).chain(&ALONE)
}

/// Whether every family passed, and no fast path failed its known-answer check.
pub fn execute(args: &Args, json: bool) -> Result<bool> {
    let write_junit = |suite: &str, outcomes: &[Outcome], failed_checks: &[String], error| {
        args.junit.iter().try_for_each(|path| junit::write(path, suite, outcomes, failed_checks, error))
    };
    // Written first, so that a bad path costs no wait, and a crash leaves no earlier run's passes behind.
    let unfinished = Error::invalid("the self-test did not finish");
    write_junit("selftest", &[], &[], Some(&unfinished))?;
    let opened = args.device.open();
    let device = match &opened {
        Ok(device) => device,
        Err(error) => return write_junit("selftest", &[], &[], Some(error)).and(Err(error.clone())),
    };

    let families = chosen(args, device)?;
    console::note(format_args!("testing {device} for up to about {} s", args.seconds));
    let start = Instant::now();
    let tiles = Tiles::new(device.handle(), args.device.operands(device));
    let (outcomes, lost) = run(args, &families, device, &tiles)?;
    let seconds = start.elapsed().as_secs_f64();
    // The plain kernels have taken the place of these paths, so no case shows their fault.
    let failed_checks = device.handle().failed_checks();
    write_junit(&format!("selftest on {device}"), &outcomes, &failed_checks, lost.as_ref())?;

    let count = |status| outcomes.iter().filter(|outcome| outcome.status() == status).count();
    let [passed, failed] = [Status::Passed, Status::Failed].map(count);
    let cases: usize = outcomes.iter().map(|outcome| outcome.ran).sum();
    let listed: usize = families.iter().map(|family| family.count).sum();
    if json {
        let report = json!({
            "passed": passed,
            "failed": failed,
            "failed_checks": failed_checks,
            "cases": cases,
            "cases_listed": listed,
            "seconds": seconds,
            "tf32": args.device.uses_tf32(device),
            "bf16": args.device.uses_bf16(device),
            "tiles": tiles.reached(),
            "families": outcomes.iter().map(document).collect::<Value>(),
        });
        console::print_json(&with_device_keys(report, device))?;
    } else {
        let mut lines = vec![format!("device: {device}")];
        lines.extend(table(outcomes.iter().map(row), &[2]));
        if !tiles.reached().is_empty() {
            lines.push(format!("tiles: {}", Vec::from_iter(tiles.reached()).join(", ")));
        }
        for failure in outcomes.iter().filter_map(|outcome| outcome.failures.first()) {
            lines.extend([""].into_iter().chain(failure.lines()).map(String::from));
        }
        lines.extend(failed_checks.iter().cloned());
        let checks = match failed_checks.len() {
            0 => String::new(),
            count => format!(", and {} failed", counted(count, "known-answer check")),
        };
        lines.push(format!(
            "{passed} passed, {failed} failed{checks}; {cases} of {} in {seconds:.0} s",
            counted(listed, "case")
        ));
        console::print(&lines)?;
    }
    lost.map_or(Ok(failed == 0 && failed_checks.is_empty()), Err)
}

/// The families to run. Those for tiles take a GPU, and full sizes on a software adapter would take minutes.
fn chosen(args: &Args, device: &Device) -> Result<Vec<&'static Family>> {
    let is_gpu = device.handle().tuning().is_some();
    let needs_gpu = |name: &str| name == EVERY_TILE.name || name == PRODUCTION_SIZES.name;
    if let Some(name) = args.family.iter().find(|name| needs_gpu(name) && !is_gpu) {
        return Err(
            Error::invalid(format!("the family {name} tests a GPU's tiles")).with_help("name a GPU with --device")
        );
    }
    let is_usual =
        |name: &str| (is_gpu || !needs_gpu(name)) && !(device.info().software && name == PRODUCTION_SIZES.name);
    let is_wanted = |family: &&Family| match args.family.is_empty() {
        true => is_usual(family.name),
        false => args.family.iter().any(|name| name == family.name),
    };
    Ok(families().filter(is_wanted).collect())
}

/// The outcome of each family, and the loss of the device if that ended the run.
fn run<'a>(
    args: &Args,
    families: &[&'a Family],
    device: &Device,
    tiles: &Tiles<'_>,
) -> Result<(Vec<Outcome<'a>>, Option<Error>)> {
    let handle = device.handle();
    let operands = args.device.operands(device);
    let runs_alone = |family: &&Family| ALONE.iter().any(|alone| alone.name == family.name);
    let (alone, together): (Vec<&Family>, Vec<&Family>) = families.iter().copied().partition(runs_alone);
    let workers = args.device.threads()?.min(MOST_WORKERS);
    let shares_together = if together.is_empty() { 0 } else { SHARES_TOGETHER };
    let share = Duration::from_secs(args.seconds) / (shares_together + alone.len() as u32);
    let (mut outcomes, mut lost) =
        rounds::run(&together, share * shares_together, workers, |case| difference(case, handle, operands));
    for family in alone {
        let workers = if family.name == PRODUCTION_SIZES.name { workers.min(MOST_LARGE_CASES) } else { 1 };
        let (of_family, lost_now) = rounds::run(&[family], share, workers, |case| match (&lost, handle.tuning()) {
            (Some(error), _) => Err(error.clone()),
            (None, Some(tuning)) if family.name == EVERY_TILE.name => tiles.with_every_tile(case, tuning),
            _ if family.name == PRODUCTION_SIZES.name => tiles.at_full_size(case),
            _ => warm_difference(case, handle, operands),
        });
        outcomes.extend(of_family);
        lost = lost.or(lost_now);
    }
    Ok((outcomes, lost))
}

fn row(outcome: &Outcome) -> [String; 4] {
    let wrong = if outcome.failures.is_empty() { "".into() } else { format!("{} wrong", outcome.failures.len()) };
    let cases = format!("{} of {}", outcome.ran, outcome.family.count);
    [outcome.status().name().into(), outcome.family.name.into(), cases, wrong]
}

fn document(outcome: &Outcome) -> Value {
    json!({
        "name": outcome.family.name,
        "status": outcome.status().name(),
        "cases": outcome.ran,
        "cases_listed": outcome.family.count,
        "failures": outcome.failures,
    })
}
