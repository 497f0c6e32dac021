//! `weft generate`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use serde_json::json;
use tensorweft::{Error, GenerateOptions, GenerationConfig, Result, Tokenizer, Value};

use super::bench::{caveat, median, ms};
use crate::console::{self, counted, note};
use crate::device::{DeviceArgs, with_device_keys};
use crate::{counts, cpu_time, model};

#[derive(clap::Args)]
pub struct Args {
    #[arg(help = model::HELP)]
    model: PathBuf,
    /// What to say to a chat model, or the text for any other to continue
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,
    /// A chat model's system message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with = "raw")]
    system: Option<String>,
    /// Continue the prompt as it is, without the model's chat template
    #[arg(long)]
    raw: bool,
    /// Stop after this many tokens, if the model has not ended by then
    #[arg(long, value_name = "N", default_value = "256")]
    max_tokens: NonZeroUsize,
    /// The tokenizer [default: the model's tokenizer.json]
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
    /// Divide the logits by this [default: 1 with --top-k or --top-p, else 0]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f64>,
    /// Choose among this many of the likeliest tokens
    #[arg(long, value_name = "N")]
    top_k: Option<usize>,
    /// Choose among the fewest of those whose probabilities add up to this
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f64>,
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
        if let Some(seed) = self.seed {
            options = options.seed(seed);
        }
        options
    }
}

pub fn execute(args: &Args, json: bool) -> Result<()> {
    let (device, model) = args.device.open_for_model(0, |options| {
        let model = model::open(&args.model)?;
        Ok((options.for_model(&model), model))
    })?;
    let tokenizer = model::tokenizer(args.tokenizer.as_deref(), &model)?;
    let (prompt, is_chat) = prompt(args, &tokenizer)?;
    let (options, max_tokens) =
        GenerationConfig::for_model(&model, &tokenizer)?.options(prompt.len(), args.max_tokens.get())?;
    if max_tokens < args.max_tokens.get() {
        note(format_args!("the model has room for only {} after this prompt", counted(max_tokens, "token")));
    }

    let start = Instant::now();
    let generator = model.token_generator(&device)?;
    let (load_ms, start) = (ms(model.load_time() + start.elapsed()), Instant::now());
    let after_load = device.counts();
    let mut steps = generator.generate(&prompt, &args.sampling.over(options))?;
    let mut piece_of = tokenizer.pieces();
    if !is_chat {
        // Whether a token begins with a space can depend on those before it.
        prompt.iter().try_for_each(|&token| piece_of(token).map(drop))?;
    }
    let (mut text, mut tokens, mut times) = (String::new(), Vec::new(), Vec::new());
    let mut before_last = after_load;
    let mut cpu_times = Vec::new();
    while tokens.len() < max_tokens {
        before_last = device.counts();
        let cpu_before = cpu_time::of_this_thread().filter(|_| !tokens.is_empty());
        let token = steps.next().transpose()?;
        cpu_times.extend(cpu_before.zip(cpu_time::of_this_thread()).map(|(before, after)| ms(after - before)));
        times.push(ms(start.elapsed()));
        let Some(token) = token else { break };
        let piece = piece_of(token)?;
        if !json && !console::stream(&piece)? {
            return Ok(());
        }
        text += &piece;
        tokens.push(token);
    }

    let at_end = device.counts();
    let tokens_per_second = match times[..] {
        [first, .., last] => (times.len() - 1) as f64 / (last - first) * 1e3,
        _ => 1e3 / times[0],
    };
    if json {
        let report = json!({
            "model": args.model.to_string_lossy(),
            "text": text,
            "tokens": tokens,
            "prompt_tokens": prompt.len(),
            "ended": tokens.len() < max_tokens,
            "load_ms": load_ms,
            "first_token_ms": times[0],
            "tokens_per_second": tokens_per_second,
            "host_cpu_ms_per_token": (!cpu_times.is_empty()).then(|| median(cpu_times)),
            "counts": counts::json(at_end - after_load),
            "last_token_counts": counts::json(at_end - before_last),
        });
        return console::print_json(&with_device_keys(report, &device));
    }
    console::stream("\n")?;
    let (count, caveat) = (counted(tokens.len(), "token"), caveat(&device));
    note(format_args!(
        "{count} on {device}: the first after {:.0} ms, then {tokens_per_second:.1} a second{caveat}",
        times[0]
    ));
    note(format_args!("the last token: {}", counts::text(at_end - before_last)));
    Ok(())
}

/// The prompt's tokens, and whether the chat template laid them out.
fn prompt(args: &Args, tokenizer: &Tokenizer) -> Result<(Vec<u32>, bool)> {
    let bare = tokenizer.encode_bare(&args.prompt)?;
    let is_laid_out = bare.first().is_some_and(|&first| tokenizer.is_special(first));
    let mut is_chat = !args.raw && tokenizer.has_chat_template()?;
    if is_chat && is_laid_out && args.system.is_none() {
        note("the prompt begins with a special token, so it is taken as it is, without the chat template");
        is_chat = false;
    }
    if is_chat {
        let turns = args.system.iter().map(|text| ("system", text)).chain([("user", &args.prompt)]);
        let message =
            |(role, text): (&str, &String)| Value::map([("role", role.into()), ("content", text.clone().into())]);
        let text = tokenizer.chat(&turns.map(message).collect(), true).map_err(|error| {
            error.with_help("leave out --system if it allows none, or lay the prompt out yourself and add --raw")
        })?;
        return Ok((tokenizer.encode_bare(&text)?, true));
    }
    if args.system.is_some() {
        return Err(Error::invalid("the model has no chat template, and so no place for --system")
            .with_help("put that text at the start of --prompt"));
    }
    // A prompt that begins with the token that the tokenizer puts first does not get a second.
    let whole = tokenizer.encode(&args.prompt)?;
    Ok((if is_laid_out && whole.first() == bare.first() { bare } else { whole }, false))
}
