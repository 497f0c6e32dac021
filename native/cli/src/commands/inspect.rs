//! `weft inspect`.

mod launches;
mod training;

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tensorweft::internal::devices::{DeviceHandle, HipTarget, PtxTarget, Target, WgslTarget, offline};
use tensorweft::internal::models::{Composition, compile, composition, token_overview};
use tensorweft::internal::plans::{Overview, overview};
use tensorweft::{AsDevice, DeviceOptions, Error, Model, Port, Result, Size};

use crate::console::{self, counted, io_error, note, table};
use crate::device::{DeviceArgs, Precision};
use crate::inputs::{InputArgs, Inputs, ShapeArgs};
use crate::model;
use crate::overwrite::{self, Named};

#[derive(clap::Args)]
pub struct Args {
    #[arg(help = model::HELP)]
    model: PathBuf,
    #[command(flatten)]
    selection: model::ModelArgs,
    /// Show one step of training a classifier: forward, backward and update
    #[arg(long, conflicts_with = "generate")]
    train: bool,
    /// The dtype of that step's matmuls and convs
    #[arg(long, default_value = "f32", requires = "train")]
    precision: Precision,
    /// Write one source file for each distinct kernel, and show that plan. No device is needed or opened
    #[arg(long, value_name = "LANGUAGE", requires = "out")]
    emit: Option<Language>,
    /// The processor that ptx or hip is for [default: sm_80, gfx90a]
    #[arg(long, requires = "emit")]
    target: Option<String>,
    /// The folder for --emit, made if need be
    #[arg(long, value_name = "DIR", requires = "emit")]
    out: Option<PathBuf>,
    /// Show the plan of one token that a language model decodes, as `weft generate` runs it
    #[arg(long)]
    generate: bool,
    /// The tokens before that one
    #[arg(long, value_name = "N", default_value = "31", requires = "generate")]
    past: u16,
    #[command(flatten)]
    shapes: ShapeArgs,
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Wgsl,
    Ptx,
    Hip,
}

impl Language {
    /// Also the extension of its files.
    fn name(self) -> &'static str {
        match self {
            Self::Wgsl => "wgsl",
            Self::Ptx => "ptx",
            Self::Hip => "hip",
        }
    }

    /// The target, and its name for people.
    fn target(self, processor: Option<&str>, tf32: bool) -> Result<(Target, String)> {
        let unknown = |processor, help| {
            Error::invalid(format!("{processor:?} is not a target for {}", self.name())).with_help(help)
        };
        match (self, processor) {
            (Self::Wgsl, None) => {
                Ok((Target::Wgsl(WgslTarget { dot_products: true, ..WgslTarget::default() }), "WGSL".into()))
            }
            (Self::Wgsl, Some(_)) => {
                Err(Error::invalid("WGSL is the same for every GPU").with_help("leave out --target"))
            }
            (Self::Ptx, _) => {
                let name = processor.unwrap_or("sm_80");
                let wgmma = name == "sm_90a";
                let sm = if wgmma { Some(90) } else { name.strip_prefix("sm_").and_then(|sm| sm.parse().ok()) };
                let sm = sm.filter(|sm| (61..1000).contains(sm));
                let sm =
                    sm.ok_or_else(|| unknown(name, "give sm_61 or later, as in sm_86 for compute capability 8.6"))?;
                Ok((Target::Ptx(PtxTarget { sm, matrix: true, tf32, wgmma, cores: None }), format!("PTX on {name}")))
            }
            (Self::Hip, _) => {
                let name = processor.unwrap_or("gfx90a");
                // A decimal generation, then two hexadecimal digits.
                let digits = name.strip_prefix("gfx").filter(|digits| digits.bytes().all(|c| c.is_ascii_hexdigit()));
                let generation = digits.and_then(|digits| digits[..digits.len().checked_sub(2)?].parse::<u8>().ok());
                let generation = generation.ok_or_else(|| unknown(name, "give one such as gfx90a or gfx1100"))?;
                let wave = if generation >= 10 { 32 } else { 64 };
                Ok((
                    Target::Hip(HipTarget { gfx: name.into(), wave, matrix: true, cores: None }),
                    format!("HIP on {name}"),
                ))
            }
        }
    }
}

pub fn execute(args: &Args, json: bool) -> Result<()> {
    let (device, device_id, device_text, (model, inputs)) = match args.emit {
        None => {
            let (device, loaded) = args.device.open_for_model(0, |options| load(args, options))?;
            (device.handle().clone(), device.info().id.clone(), device.to_string(), loaded)
        }
        Some(language) => {
            let (target, text) = language.target(args.target.as_deref(), args.device.tf32)?;
            (offline(target)?, language.name().into(), text, load(args, DeviceOptions::default())?.1)
        }
    };
    let (plan, inputs) = match inputs {
        None => token_plan(args, &model, &device)?,
        Some(inputs) if args.train => {
            (training::overview(&args.model, &model, &inputs, args.precision.into(), &device)?, inputs)
        }
        Some(inputs) => (run_plan(&model, &inputs, &device)?, inputs),
    };
    let files = match args.emit.zip(args.out.as_ref()) {
        Some((language, folder)) => Some(emit(&plan, language, folder, &args.inputs.files_with(&model)?)?),
        None => None,
    };
    let Composition { format, opset, op_counts } = composition(&model)?;
    if !json {
        return console::print(&lines(
            &model,
            &format,
            op_counts.into_iter().collect(),
            &inputs.describe()?,
            &plan,
            &device_text,
        ));
    }
    console::print_json(&json!({
        "model": args.model.to_string_lossy(),
        "opset": opset,
        "inputs": model.inputs().iter().map(port_json).collect::<Value>(),
        "outputs": model.outputs().iter().map(port_json).collect::<Value>(),
        "ops": op_counts,
        "device": device_id,
        "input_shapes": inputs.shapes_json()?,
        "kernel_launches": plan.launches.len(),
        "distinct_kernels": launch_counts(&plan).len(),
        "host_ops": plan.host_ops.len(),
        "host_op_names": plan.host_ops,
        "peak_bytes": plan.peak_bytes,
        "temporary_bytes": plan.temporary_bytes,
        "launches": plan.launches.iter().map(launches::json).collect::<Value>(),
        "files": files,
    }))
}

/// The model, with its inputs unless it generates, and the options of a device for the two.
fn load(args: &Args, options: DeviceOptions) -> Result<(DeviceOptions, (Model, Option<Inputs>))> {
    let model = args.selection.open(&args.model)?;
    if args.generate {
        return Ok((options.for_model(&model), (model, None)));
    }
    let inputs = args.inputs.gather(&model, Some(&args.shapes))?;
    let options = match args.train {
        true => options.for_training(&model, &inputs.tensors),
        false => options.for_runs(&model, &inputs.tensors),
    };
    Ok((options, (model, Some(inputs))))
}

fn run_plan(model: &Model, inputs: &Inputs, device: &DeviceHandle) -> Result<Overview> {
    pollster::block_on(overview(&compile(model, device)?, &inputs.tensors))
}

fn token_plan(args: &Args, model: &Model, device: &DeviceHandle) -> Result<(Overview, Inputs)> {
    if args.inputs.any() || !args.shapes.shape.is_empty() || args.shapes.batch.is_some() {
        return Err(Error::invalid("--generate takes no inputs, --shape or --batch")
            .with_help("it shows one token of one text; --past N sets how many came before"));
    }
    let (plan, tensors) = token_overview(model, device, args.past.into())?;
    Ok((plan, Inputs { tensors, captions: Vec::new(), token_masks: Vec::new() }))
}

fn port_json(port: &Port) -> Value {
    let dim = |dim: &Size| dim.known().map_or_else(|| json!(dim.to_string()), Value::from);
    let shape = port.sizes().map(|shape| shape.iter().map(dim).collect::<Value>());
    let mut described = json!({"name": port.name(), "dtype": port.dtype().to_string(), "shape": shape, "is_sequence": port.is_sequence(), "is_optional": port.is_optional()});
    if let Some(strings) = port.vocabulary() {
        described["vocabulary"] = strings.into();
    }
    described
}

fn launch_counts(plan: &Overview) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::new();
    plan.launches.iter().for_each(|launch| *counts.entry(&launch.kernel[..]).or_default() += 1);
    counts
}

fn lines(
    model: &Model,
    format: &str,
    mut ops: Vec<(String, usize)>,
    inputs: &str,
    plan: &Overview,
    device: &str,
) -> Vec<String> {
    let ports = |ports: &[Port]| table(ports.iter().map(|port| [port.name().to_owned(), port.type_name()]), &[]);
    ops.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let nodes = counted(ops.iter().map(|(_, count)| count).sum(), "node");
    let (nodes, heading) =
        if ops.is_empty() { (String::new(), None) } else { (format!(", {nodes}"), Some("ops:".into())) };
    let kernels = launch_counts(plan);
    let flops: f64 = plan.launches.iter().map(|launch| launch.flops as f64).sum();
    let totals = [
        ["kernel launches".into(), plan.launches.len().to_string()],
        ["distinct kernels".into(), kernels.len().to_string()],
        ["host ops".into(), format!("{}  {}", plan.host_ops.len(), plan.host_ops.join(", "))],
        ["peak memory".into(), format!("{:.1} MB", plan.peak_bytes as f64 / 1e6)],
        ["arithmetic".into(), format!("{:.2} GFLOP", flops / 1e9)],
    ];
    [
        vec![format!("{}: {format}{nodes}", model.name()), "inputs:".into()],
        ports(&model.inputs()),
        vec!["outputs:".into()],
        ports(&model.outputs()),
        heading.into_iter().collect(),
        table(ops.into_iter().map(|(op, count)| [count.to_string(), op]), &[0]),
        vec![format!("plan for {device}, with {inputs}:")],
        table(totals, &[]),
        vec!["launches of each kernel:".into()],
        table(kernels.into_iter().map(|(kernel, count)| [count.to_string(), kernel.into()]), &[0]),
        vec!["launches:".into()],
        launches::lines(&plan.launches),
    ]
    .concat()
}

/// Writes each distinct kernel's source, and returns the files' names.
fn emit(plan: &Overview, language: Language, folder: &Path, read: &[Named]) -> Result<Vec<String>> {
    let sources = plan
        .launches
        .iter()
        .filter_map(|launch| Some((format!("{}.{}", launch.kernel, language.name()), launch.source.as_ref()?)));
    let sources: BTreeMap<String, _> = sources.collect();
    let written: Vec<Named> = sources.keys().map(|name| ("--out", folder.join(name))).collect();
    overwrite::check(&written, read)?;
    fs::create_dir_all(folder).map_err(|cause| {
        io_error("write to", folder, &cause).with_help("give --out a folder that may be written to")
    })?;
    for (name, source) in &sources {
        tensorweft::internal::files::write_file(&folder.join(name), |file| file.write_all(source.as_bytes()))?;
    }
    note(format_args!("wrote {} to {}", counted(sources.len(), "kernel"), folder.display()));
    Ok(sources.into_keys().collect())
}
