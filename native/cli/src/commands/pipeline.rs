//! `weft pipeline`.

use std::path::PathBuf;

use tensorweft::{Error, Pipeline, PipelineOptions, Result, Task, Value};

use crate::console::{self, table};
use crate::device::DeviceArgs;
use crate::model;

/// How many values of an array are shown without `--json`.
const LEADING_VALUES: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// sentence-embedding, feature-extraction, text-classification, token-classification, zero-shot-classification,
    /// fill-mask, text-generation, text2text-generation, image-classification, image-feature-extraction,
    /// zero-shot-image-classification, object-detection or automatic-speech-recognition
    task: String,
    /// OWNER/REPO[@REVISION][/FILE] on the Hugging Face hub, with or without hf:, or a folder or a model's file
    model: PathBuf,
    /// A text, or the path of a picture or a recording. Several are a batch
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<String>,
    /// An option of the task, as transformers names it. The value is JSON, or else a text. May be repeated
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = parse_option)]
    option: Vec<(String, Value)>,
    /// Read each INPUT as JSON: a pair {"text": ..., "text_pair": ...}, or a chat's list of messages
    #[arg(long)]
    json_input: bool,
    /// Say each INPUT to a chat model, as its user
    #[arg(long, conflicts_with = "json_input")]
    chat: bool,
    /// For text-generation: a much smaller model with the same tokenizer, whose guesses make it faster
    #[arg(long, value_name = "MODEL")]
    draft: Option<PathBuf>,
    #[command(flatten)]
    quantisation: model::Quantisation,
    #[command(flatten)]
    device: DeviceArgs,
}

fn parse_option(text: &str) -> Result<(String, Value), String> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE, as in top_k=3")?;
    // As Python spells them.
    let spelt = [("True", true.into()), ("False", false.into()), ("None", Value::Null)];
    let known = spelt.into_iter().find(|(word, _)| *word == value).map(|(_, value)| value);
    Ok((name.replace('-', "_"), known.or(value.parse().ok()).unwrap_or(value.into())))
}

pub fn execute(args: &Args, json: bool) -> Result<()> {
    let task: Task = args.task.parse()?;
    let input = |(number, text): (usize, &String)| match () {
        () if args.json_input => text.parse().map_err(|error: Error| error.at(format_args!("input {number}"))),
        () if args.chat => Ok([Value::map([("role", "user".into()), ("content", text.as_str().into())])].into()),
        () => Ok(text.as_str().into()),
    };
    let mut inputs = (1..).zip(&args.inputs).map(input).collect::<Result<Vec<Value>>>()?;
    let mut options = args.quantisation.bits.into_iter().fold(PipelineOptions::default(), PipelineOptions::quantise);
    if let Some(draft) = &args.draft {
        options = options.draft(model::open(draft)?);
    }
    let pipeline = Pipeline::load_with(task, &args.model, &options, |model| {
        Ok(args.device.open_for_model(0, |options| Ok((options.for_model(model), ())))?.0)
    })?;
    let inputs = if inputs.len() == 1 { inputs.remove(0) } else { inputs.into() };
    let result = pipeline.run_with(inputs, &Value::Map(args.option.clone()))?;
    if json {
        return console::print_json(&result);
    }
    let lines = match result.as_list().filter(|results| results.len() > 1 && results.len() == args.inputs.len()) {
        Some(results) => {
            let block = |(input, result)| {
                [format!("{input}:")].into_iter().chain(lines(result).into_iter().map(|line| format!("  {line}")))
            };
            args.inputs.iter().zip(results).flat_map(block).collect()
        }
        None => lines(&result),
    };
    console::print(&lines)
}

/// A result for a person to read.
fn lines(result: &Value) -> Vec<String> {
    match result {
        Value::Text(text) => text.trim().lines().map(String::from).collect(),
        Value::Array { shape, values } => {
            let leading: Vec<String> = values.iter().take(LEADING_VALUES).map(|value| format!("{value:.4}")).collect();
            let more = if values.len() > LEADING_VALUES { ", ..." } else { "" };
            vec![format!("f32{shape:?} [{}{more}]", leading.join(", "))]
        }
        Value::List(items) if items.is_empty() => vec!["nothing was found".into()],
        Value::List(items) if items[0].get("score").is_some() => table(items.iter().map(scored), &[0]),
        Value::List(chat) if chat[0].get("role").is_some() => lines(&chat[chat.len() - 1]["content"]),
        Value::List(items) => items.iter().flat_map(lines).collect(),
        _ if result.get("score").is_some() => table([scored(result)], &[0]),
        _ if result.get("scores").is_some() => {
            let labels = result["labels"].as_list().unwrap_or_default().iter().enumerate();
            table(labels.map(|(rank, label)| [score(&result["scores"][rank]), text(label)]), &[0])
        }
        _ if result.get("chunks").is_some() => {
            let time = |time: &Value| time.as_f64().map_or(String::new(), |seconds| format!("{seconds:.2}"));
            let row = |chunk: &Value| {
                let times = &chunk["timestamp"];
                [time(&times[0]), time(&times[1]), text(&chunk["language"]), text(&chunk["text"])]
            };
            table(result["chunks"].as_list().unwrap_or_default().iter().map(row), &[0, 1])
        }
        _ => result.get("generated_text").or(result.get("text")).map_or_else(|| vec![result.to_string()], lines),
    }
}

/// The score, what has it, and where that is.
fn scored(item: &Value) -> [String; 3] {
    let first_of = |keys: &[&str]| keys.iter().find_map(|key| item.get(key)).map_or(String::new(), text);
    [
        score(&item["score"]),
        first_of(&["label", "entity_group", "entity", "token_str"]),
        first_of(&["word", "sequence", "box"]),
    ]
}

fn score(score: &Value) -> String {
    format!("{:.4}", score.as_f64().unwrap_or(f64::NAN))
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Text(text) => text.trim().into(),
        _ => value.to_string(),
    }
}
