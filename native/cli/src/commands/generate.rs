//! `weft generate`.

mod chat;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use serde_json::{Value, json};
use tensorweft::{Error, GenerateOptions, Model, Result};

use super::bench::{caveat, median, ms};
use crate::console::{self, counted, note};
use crate::device::{DeviceArgs, with_device_keys};
use crate::model::{self, side_json};
use crate::tokenizer::{Tokenizer, named_token};
use crate::{counts, cpu_time};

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
    fn options(&self) -> GenerateOptions {
        let mut options = GenerateOptions::default();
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
    let mut tokenizer = Tokenizer::open(args.tokenizer.as_deref(), &model, "--prompt")?;
    let side = |name| side_json::<Value>(&model, name).map(Option::unwrap_or_default);
    let (config, settings) = (side("config.json")?, side("tokenizer_config.json")?);
    let (prompt, is_chat) = prompt(args, &model, &settings, &mut tokenizer)?;
    let max_tokens = room(args.max_tokens.get(), prompt.len(), &config)?;
    let stops = stop_tokens([&config, &side("generation_config.json")?], &settings, &tokenizer);

    let start = Instant::now();
    let generator = model.token_generator(&device)?;
    let (load_ms, start) = (ms(model.load_time() + start.elapsed()), Instant::now());
    let after_load = device.counts();
    let mut steps = generator.generate(&prompt, &args.sampling.options().max_tokens(max_tokens).stop_tokens(stops))?;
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
fn prompt(args: &Args, model: &Model, settings: &Value, tokenizer: &mut Tokenizer) -> Result<(Vec<u32>, bool)> {
    let added = tokenizer.inner.get_added_tokens_decoder();
    let laid_out = added.values().any(|token| token.special && args.prompt.starts_with(&token.content));
    let mut template = if args.raw { None } else { chat::template(model, settings)? };
    if laid_out && args.system.is_none() && template.take().is_some() {
        note("the prompt begins with a special token, so it is taken as it is, without the chat template");
    }
    let text = match &template {
        Some(template) => chat::render(template, settings, args.system.as_deref(), &args.prompt)?,
        None if args.system.is_some() => {
            return Err(Error::invalid("the model has no chat template, and so no place for --system")
                .with_help("put that text at the start of --prompt"));
        }
        None => args.prompt.clone(),
    };
    let needs_special = template.is_none() && !laid_out;
    let encoding =
        tokenizer.with(|inner| inner.with_padding(None).with_truncation(None)?.encode(text, needs_special))?;
    Ok((encoding.get_ids().to_vec(), template.is_some()))
}

/// As many of `wanted` tokens as the model has positions for.
fn room(wanted: usize, prompt: usize, config: &Value) -> Result<usize> {
    let Some(positions) = config["max_position_embeddings"].as_u64().or(config["n_positions"].as_u64()) else {
        return Ok(wanted);
    };
    match usize::try_from(positions).unwrap_or(usize::MAX).saturating_sub(prompt) {
        0 => Err(Error::invalid(format!(
            "the prompt has {prompt} tokens, and the model has room for {positions} in all"
        ))
        .with_help("shorten the prompt")),
        left if left < wanted => {
            note(format_args!("the model has room for only {} after this prompt", counted(left, "token")));
            Ok(left)
        }
        _ => Ok(wanted),
    }
}

fn stop_tokens(configs: [&Value; 2], settings: &Value, tokenizer: &Tokenizer) -> Vec<u32> {
    let listed = configs
        .map(|config| &config["eos_token_id"])
        .into_iter()
        .flat_map(|ids| ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice));
    let named = named_token(&settings["eos_token"]).and_then(|token| tokenizer.inner.token_to_id(token));
    listed.filter_map(|id| id.as_u64()?.try_into().ok()).chain(named).collect()
}
