//! Times a built-in workload, whose data stays on the device, and checks its result.

use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Instant;

use pollster::block_on;
use serde_json::{Value, json};
use tensorweft::internal::kernels::{Resident, Settings, Work, Workload};
use tensorweft::{AsDevice, DType, Device, Error, Result};

use super::{Args, Measured, WARM_UP_RUNS, caveat, median, ms, time_runs};
use crate::console::{json_number, note};
use crate::device::Precision;

/// Waiting for a GPU can take as long as a fast kernel does.
const REPEAT_ON_A_GPU: usize = 10;

#[derive(clap::Args)]
#[command(next_help_heading = "Built-in workloads")]
pub struct WorkloadArgs {
    /// The side of matmul's matrices [default: 1024] or conv's images [56], or the number of attention's tokens [1024],
    /// copy's elements [16777216] or nbody's bodies [10240]
    #[arg(long, value_name = "N")]
    size: Option<NonZeroUsize>,
    /// The type of the data, or of the built-in resnet50's convs [default: f32]
    #[arg(long)]
    precision: Option<Precision>,
    /// Times that a run does the work before it waits; times are for one [default: 10 on a hardware GPU, else 1]
    #[arg(long, value_name = "N")]
    repeat: Option<NonZeroUsize>,
}

impl WorkloadArgs {
    /// Whether a flag is given that a model does not take.
    pub fn any(&self, built_in: bool) -> bool {
        self.size.or(self.repeat).is_some() || (self.precision.is_some() && !built_in)
    }

    pub fn dtype(&self) -> DType {
        self.precision.map_or(DType::F32, DType::from)
    }
}

pub fn named(name: &Path) -> Option<&'static Workload> {
    name.to_str().and_then(Workload::named)
}

pub fn measure(workload: &'static Workload, args: &Args, device: &Device) -> Result<Measured> {
    let name = workload.name;
    if args.profile || args.subject.inputs.any() || !args.subject.shapes.shape.is_empty() {
        return Err(Error::invalid(format!(
            "{name} is a built-in workload, and takes no inputs, --shape or --profile"
        ))
        .with_help(format!("use --size and --batch; for a model of that name, write ./{name}")));
    }
    if args.subject.model.exists() {
        note(format_args!("{name} is the built-in workload; for the model of that name, write ./{name}"));
    }
    let dtype = args.subject.workload.dtype();
    let or = |flag: Option<NonZeroUsize>, default| flag.map_or(default, NonZeroUsize::get);
    let settings = Settings {
        size: or(args.subject.workload.size, workload.default_size),
        batch: or(args.subject.shapes.batch, 1),
        dtype,
    };
    let on_a_gpu = device.info().id != "cpu" && !device.info().software;
    let repeat = or(args.subject.workload.repeat, if on_a_gpu { REPEAT_ON_A_GPU } else { 1 });

    let start = Instant::now();
    let resident = block_on(Resident::new(workload, settings, device.handle()))?;
    let load_ms = ms(start.elapsed());
    let mut last = None;
    let (mut times, counts) = time_runs(args, device, || {
        last = None;
        block_on(resident.run(repeat)).map(|result| last = Some(result))
    })?;
    // The first run is shown whole, since most of it is compiling.
    times[1..].iter_mut().for_each(|time| *time /= repeat as f64);
    let error = block_on(resident.error(&last.expect("there was a run")))?;
    let tolerance = resident.tolerance(args.subject.device.operands(device));
    let right = error <= tolerance;

    let (key, unit, work) = match (workload.work)(settings) {
        Work::Flops(flops) => ("gflops_per_s", "GFLOP/s", flops),
        Work::Bytes(bytes) => ("gb_per_s", "GB/s", bytes),
    };
    let rate = work / median(times[WARM_UP_RUNS..].to_vec()) / 1e6;
    let inputs = (workload.inputs)(settings);
    let mut keys = json!({
        "input_shapes": inputs.iter().cloned().collect::<Value>(),
        "precision": dtype.to_string(),
        "repeat": repeat,
        "gflops_per_s": null,
        "gb_per_s": null,
        "check": {"passed": right, "error": json_number(error), "tolerance": tolerance},
        "profile": null,
    });
    keys[key] = json!(rate);
    let verdict = if right { "right" } else { "WRONG" };
    let lines = vec![
        format!("rate:       {rate:.2} {unit}{}", caveat(device)),
        format!("result:     {verdict} (relative error {error:.1e}, {tolerance:.0e} allowed)"),
    ];
    let inputs: Vec<String> = inputs.iter().map(|(name, shape)| format!("{name} {dtype}{shape:?}")).collect();
    Ok(Measured { inputs: inputs.join(", "), load_ms, times, counts, keys, lines, right })
}
