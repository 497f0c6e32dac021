//! `weft run`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tensorweft::{DType, Error, Label, Labels, Outputs, Pooling, Port, Result, Scalar, Tensor, save_tensors};

use super::run_to_host;
use crate::console::{self, io_error, json_number, note, table, type_name};
use crate::device::{DeviceArgs, with_device_keys};
use crate::inputs::{InputArgs, Inputs};
use crate::{interpret, model, overwrite};

/// How many values of an output a report has.
const LEADING_VALUES: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    #[arg(help = model::HELP)]
    model: PathBuf,
    #[command(flatten)]
    selection: model::ModelArgs,
    /// Save the outputs under their names, as .npz or .safetensors, or a single one as .npy
    #[arg(long, value_name = "OUT.npz")]
    output: Option<PathBuf>,
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

struct Findings<'a> {
    inputs: &'a Inputs,
    outputs: &'a Outputs,
    /// An output's name, and the top labels of each item.
    labels: Option<(&'a str, Vec<Vec<Label>>)>,
    /// An output's name, its pooling, and the cosine of each pair of texts.
    similarity: Option<(&'a str, Pooling, Vec<Vec<f64>>)>,
}

pub fn execute(args: &Args, json: bool) -> Result<()> {
    // Before a download or a long run, and again once the outputs are known.
    let check_output = |ports: &[Port]| args.output.iter().try_for_each(|path| check_destination(path, ports));
    check_output(&[])?;
    let (device, (model, inputs)) = args.device.open_for_model(0, |options| {
        let model = args.selection.open(&args.model)?;
        check_output(&model.outputs())?;
        overwrite::check(&overwrite::named("--output", &args.output), &args.inputs.files_with(&model)?)?;
        let inputs = args.inputs.gather(&model, None)?;
        Ok((options.for_runs(&model, &inputs.tensors), (model, inputs)))
    })?;
    let outputs = run_to_host(&model.compile(&device)?, &inputs.tensors)?;
    if let Some(path) = &args.output {
        save_tensors(path, outputs.iter())?;
        note(format_args!("wrote {}", path.display()));
    }

    // The outputs stand without these, so a bad side file does not fail the run.
    let has_scores = outputs.iter().any(|(_, output)| interpret::may_be_scores(output));
    let labels = has_scores.then(|| unless_failed("labels", Labels::for_model(&model))).flatten().and_then(|labels| {
        outputs.iter().find_map(|(name, output)| Some((name, interpret::top_labels(&labels, name, output)?)))
    });
    let masks = &inputs.token_masks;
    let embeddings = outputs.iter().find(|(name, output)| interpret::is_token_embeddings(name, output, masks));
    let similarity = embeddings.and_then(|(name, output)| {
        let pooling = unless_failed("similarity", Pooling::for_model(&model))?;
        let cosines = unless_failed("similarity", interpret::similarity(&pooling, output, masks))?;
        Some((name, pooling, cosines))
    });
    let findings = Findings { inputs: &inputs, outputs: &outputs, labels, similarity };
    match json {
        true => console::print_json(&with_device_keys(findings.document(&args.model)?, &device)),
        false => console::print(&[vec![format!("device: {device}")], findings.lines()?].concat()),
    }
}

fn unless_failed<T>(what: &str, found: Result<T>) -> Option<T> {
    found.inspect_err(|error| note(format_args!("no {what}: {}", error.message()))).ok()
}

fn check_destination(path: &Path, outputs: &[Port]) -> Result<()> {
    let refuse =
        |why: &str, help| Err(Error::invalid(format!("cannot write {}: {why}", path.display())).with_help(help));
    if path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator) {
        return refuse("it names a folder", "name a file, as in out.npz");
    }
    match &path.extension().unwrap_or_default().to_string_lossy().to_lowercase()[..] {
        "npy" if outputs.len() > 1 => return refuse("the model has several outputs", "write .npz or .safetensors"),
        "npy" | "npz" if outputs.iter().any(|port| port.dtype() == DType::BF16) => {
            return refuse("an output is bf16, which NumPy lacks", "write .safetensors");
        }
        "npy" | "npz" | "safetensors" => {}
        _ => return refuse("the extension names no tensor format", "end the name with .npz, .safetensors or .npy"),
    }
    tempfile::tempfile_in(Path::new(".").join(path).with_file_name("")).map(drop).map_err(|cause| {
        io_error("write", path, &cause.kind().into()).with_help("check that its folder exists and may be written to")
    })
}

impl Findings<'_> {
    fn document(&self, model: &Path) -> Result<Value> {
        let output = |(name, output): (&str, &Tensor)| {
            let values: Value = output.scalars()?.take(LEADING_VALUES).map(json_number).collect();
            let dtype = output.dtype()?.to_string();
            Ok(json!({"name": name, "dtype": dtype, "shape": output.shape()?, "leading_values": values}))
        };
        let label = |l: &Label| json!({"index": l.index, "label": l.name, "probability": json_number(l.probability)});
        Ok(json!({
            "model": model.to_string_lossy(),
            "input_shapes": self.inputs.shapes_json()?,
            "outputs": self.outputs.iter().map(output).collect::<Result<Value>>()?,
            "labels": self.labels.as_ref().map(|(name, items)| json!({
                "output": name,
                "top": items.iter().map(|top| top.iter().map(label).collect::<Value>()).collect::<Value>(),
            })),
            "similarity": self.similarity.as_ref().map(|(name, _, rows)| json!({
                "output": name,
                "cosine": rows.iter().map(|row| row.iter().map(|&x| json_number(x)).collect::<Value>()).collect::<Value>(),
            })),
        }))
    }

    fn lines(&self) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for (name, output) in self.outputs.iter() {
            let values = output.scalars()?;
            let more = if values.len() > LEADING_VALUES { ", ..." } else { "" };
            let values: Vec<String> = values.take(LEADING_VALUES).map(short).collect();
            lines.extend([format!("{name}: {}", type_name(output)?), format!("  [{}{more}]", values.join(", "))]);
        }
        let caption = |item: usize, count: usize| match &self.inputs.captions {
            captions if captions.len() == count => format!("\"{}\"", abridged(&captions[item])),
            _ => format!("item {item}"),
        };
        if let Some((_, items)) = &self.labels {
            for (item, top) in items.iter().enumerate() {
                lines.extend([String::new(), format!("top labels of {}:", caption(item, items.len()))]);
                lines.extend(table(
                    top.iter().map(|l| [format!("{:.1}%", l.probability * 100.0), l.name.clone()]),
                    &[0],
                ));
            }
        }
        if let Some((name, pooling, rows)) = &self.similarity {
            lines.extend([String::new(), format!("cosine similarity of the texts ({name}, {pooling}-pooled):")]);
            let count = rows.len();
            let pairs = (0..count).flat_map(|a| (a + 1..count).map(move |b| (a, b)));
            lines.extend(table(
                pairs.map(|(a, b)| [format!("{:.3}", rows[a][b]), caption(a, count), caption(b, count)]),
                &[0],
            ));
        }
        Ok(lines)
    }
}

fn short(value: Scalar) -> String {
    match value {
        Scalar::Float(value) if value == 0.0 || (1e-3..1e5).contains(&value.abs()) => format!("{value:.4}"),
        Scalar::Float(value) => format!("{value:.3e}"),
        Scalar::Int(value) => value.to_string(),
    }
}

/// Both ends of a long text or path.
fn abridged(text: &str) -> String {
    match &text.chars().collect::<Vec<_>>()[..] {
        all if all.len() > 60 => {
            format!("{}...{}", String::from_iter(&all[..35]), String::from_iter(&all[all.len() - 20..]))
        }
        _ => text.to_owned(),
    }
}
