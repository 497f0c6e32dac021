//! `weft generate`.

mod stop_strings;
mod writer;

use std::io::{self, BufRead, IsTerminal};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use clap::builder::NonEmptyStringValueParser;
use tensorweft::{Error, GenerateOptions, GenerationConfig, Result, Tokenizer, Value, read_file};

use self::writer::Writer;
use super::bench::ms;
use crate::console::{self, note};
use crate::device::DeviceArgs;
use crate::model;

#[derive(clap::Args)]
pub struct Args {
    #[arg(help = model::HELP)]
    model: PathBuf,
    /// What to say to a chat model, or the text for any other to continue [default: a chat, with each line of stdin as a turn]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// A chat model's system message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with = "raw")]
    system: Option<String>,
    /// Continue the prompt as it is, without the model's chat template
    #[arg(long, requires = "prompt")]
    raw: bool,
    /// Stop after this many tokens, if the model has not ended by then
    #[arg(long, value_name = "N", default_value = "256")]
    max_tokens: NonZeroUsize,
    /// End the text before this string. May be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    stop: Vec<String>,
    /// Go on past the model's end tokens, as for timing
    #[arg(long, conflicts_with = "json_schema")]
    ignore_eos: bool,
    /// Hold the text to the JSON schema in this file
    #[arg(long, value_name = "FILE")]
    json_schema: Option<PathBuf>,
    /// With --json: give each token's log-probability, and those of the N likeliest in its place
    #[arg(long, value_name = "N")]
    logprobs: Option<usize>,
    /// Guess up to N tokens a step from the text so far, which is faster where it repeats itself. No token changes
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "7")]
    prompt_lookup: Option<usize>,
    /// Take such guesses from a much smaller model with the same tokenizer
    #[arg(long, value_name = "MODEL", conflicts_with = "prompt_lookup")]
    draft: Option<PathBuf>,
    #[command(flatten)]
    quantisation: model::Quantisation,
    /// The tokenizer [default: the model's own]
    #[arg(long, value_name = "FILE")]
    tokenizer: Option<PathBuf>,
    #[command(flatten)]
    sampling: Sampling,
    #[command(flatten)]
    device: DeviceArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling (by default, the likeliest token is taken)")]
struct Sampling {
    /// Divide the logits by this [default: 1 with --top-k, --top-p or --min-p, else 0]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f64>,
    /// Choose among this many of the likeliest tokens
    #[arg(long, value_name = "N")]
    top_k: Option<usize>,
    /// Choose among the fewest of those whose probabilities add up to this
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f64>,
    /// Choose among those that are at least this share as likely as the likeliest
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    min_p: Option<f64>,
    /// Make the choices repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl Sampling {
    fn over(&self, mut options: GenerateOptions) -> GenerateOptions {
        if let Some(temperature) = self.temperature {
            options = options.temperature(temperature);
        }
        if let Some(k) = self.top_k {
            options = options.top_k(k);
        }
        if let Some(p) = self.top_p {
            options = options.top_p(p);
        }
        if let Some(share) = self.min_p {
            options = options.min_p(share);
        }
        if let Some(seed) = self.seed {
            options = options.seed(seed);
        }
        options
    }
}

pub fn execute(args: &Args, json: bool) -> Result<()> {
    if args.logprobs.is_some() && !json {
        return Err(Error::invalid("log-probabilities are given only in JSON").with_help("add --json"));
    }
    let schema = args.json_schema.as_deref().map(read_schema).transpose()?;
    let (device, model) = args.device.open_for_model(0, |options| {
        let model = args.quantisation.apply(model::open(&args.model)?)?;
        Ok((options.for_model(&model), model))
    })?;
    let tokenizer = &model::tokenizer(args.tokenizer.as_deref(), &model)?;
    let config = GenerationConfig::for_model(&model, tokenizer)?;
    let prompt = args.prompt.as_deref().map(|text| prompt(args, text, tokenizer)).transpose()?;
    // Before anything is compiled.
    match &prompt {
        Some((tokens, _)) => _ = config.options(tokens.len(), 1)?,
        None if tokenizer.has_chat_template()? => {}
        None => return Err(Error::invalid("the model has no chat template").with_help("give it a text with --prompt")),
    }

    let start = Instant::now();
    let generator = model.token_generator(&device)?;
    let load_ms = ms(model.load_time() + start.elapsed());
    let draft = args.draft.as_deref().map(|name| model::open(name)?.token_generator(&device)).transpose()?;
    let mut writer =
        Writer { args, json, device: &device, tokenizer, config, schema, generator, draft, load_ms, latest: None };
    match prompt {
        Some((tokens, is_chat)) => writer.write(&tokens, is_chat).map(drop),
        None => chat(&mut writer),
    }
}

fn read_schema(path: &std::path::Path) -> Result<Value> {
    String::from_utf8_lossy(&read_file(path)?).parse().map_err(|error: Error| error.at(path.display()))
}

fn message(role: &str, text: &str) -> Value {
    Value::map([("role", role.into()), ("content", text.into())])
}

fn laid_out(messages: Vec<Value>, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
    let text = tokenizer.chat(&messages.into(), true).map_err(|error| {
        error.with_help("leave out --system if it allows none, or lay the prompt out yourself and add --raw")
    })?;
    tokenizer.encode_bare(&text)
}

/// Each turn runs only its own tokens, since the KV cache has those before.
fn chat(writer: &mut Writer) -> Result<()> {
    let mut messages: Vec<Value> = writer.args.system.iter().map(|text| message("system", text)).collect();
    let is_typed = io::stdin().is_terminal();
    if is_typed {
        note("each line is a turn; Ctrl-D ends the chat");
    }
    let mut lines = io::stdin().lock().lines();
    loop {
        if is_typed {
            eprint!("> ");
        }
        let Some(line) = lines.next() else { return Ok(()) };
        let line = line.map_err(|cause| console::io_error("read", "stdin", &cause))?;
        let line = line.trim_start_matches('\u{feff}');
        if line.trim().is_empty() {
            continue;
        }
        messages.push(message("user", line));
        match laid_out(messages.clone(), writer.tokenizer).and_then(|prompt| writer.write(&prompt, true)) {
            Ok(Some(answer)) => messages.push(message("assistant", &answer)),
            Ok(None) => return Ok(()),
            // A person may go on with a shorter turn.
            Err(error) if is_typed => {
                console::error(&error);
                messages.pop();
            }
            Err(error) => return Err(error),
        }
    }
}

/// The prompt's tokens, and whether the chat template laid them out.
fn prompt(args: &Args, text: &str, tokenizer: &Tokenizer) -> Result<(Vec<u32>, bool)> {
    let bare = tokenizer.encode_bare(text)?;
    let is_laid_out = bare.first().is_some_and(|&first| tokenizer.is_special(first));
    let mut is_chat = !args.raw && tokenizer.has_chat_template()?;
    if is_chat && is_laid_out && args.system.is_none() {
        note("the prompt begins with a special token, so it is taken as it is, without the chat template");
        is_chat = false;
    }
    if is_chat {
        let system = args.system.iter().map(|system| message("system", system));
        return Ok((laid_out(system.chain([message("user", text)]).collect(), tokenizer)?, true));
    }
    if args.system.is_some() {
        return Err(Error::invalid("the model has no chat template, and so no place for --system")
            .with_help("put that text at the start of --prompt"));
    }
    // A prompt that begins with the token that the tokenizer puts first does not get a second.
    let whole = tokenizer.encode(text)?;
    Ok((if is_laid_out && whole.first() == bare.first() { bare } else { whole }, false))
}
