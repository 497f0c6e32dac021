//! Writes the model's text after one prompt, and times it.

use std::time::Instant;

use serde_json::{Value as Json, json};
use tensorweft::{Device, GenerateOptions, GenerationConfig, Result, TokenGenerator, Tokenizer, Tokens, Value};

use super::Args;
use super::stop_strings::StopStrings;
use crate::commands::bench::{caveat, median, ms};
use crate::console::{self, counted, json_number, note};
use crate::device::with_device_keys;
use crate::{counts, cpu_time};

pub struct Writer<'a> {
    pub args: &'a Args,
    pub json: bool,
    pub device: &'a Device,
    pub tokenizer: &'a Tokenizer,
    pub config: GenerationConfig,
    pub schema: Option<Value>,
    pub generator: TokenGenerator,
    pub draft: Option<TokenGenerator>,
    pub load_ms: f64,
    /// The text before, whose KV cache serves the next.
    pub latest: Option<Tokens>,
}

impl Writer<'_> {
    /// Also how many tokens the model has room for.
    fn options(&self, prompt: &[u32]) -> Result<(GenerateOptions, usize)> {
        let wanted = self.args.max_tokens.get();
        let (mut options, max_tokens) = self.config.options(prompt.len(), wanted)?;
        if max_tokens < wanted {
            note(format_args!("the model has room for only {} after this prompt", counted(max_tokens, "token")));
        }
        if self.args.ignore_eos {
            options = options.stop_tokens([]);
        }
        if let Some(schema) = &self.schema {
            options = options.logits_hook(self.config.json_hook(self.tokenizer, schema, prompt.len())?);
        }
        if let Some(tokens) = self.args.prompt_lookup {
            options = options.prompt_lookup(tokens);
        }
        if let Some(draft) = &self.draft {
            options = options.draft(draft);
        }
        Ok((self.args.sampling.over(options), max_tokens))
    }

    /// Prints the text, and gives it. `None` if nothing reads it any more.
    pub fn write(&mut self, prompt: &[u32], is_chat: bool) -> Result<Option<String>> {
        let (options, max_tokens) = self.options(prompt)?;
        let (device, start, at_start) = (self.device, Instant::now(), self.device.counts());
        let mut steps = match self.latest.take() {
            Some(mut steps) => steps.resume(prompt, &options).map(|()| steps)?,
            None => self.generator.generate(prompt, &options)?,
        };
        let cached_tokens = steps.cached_tokens();
        let mut piece_of = self.tokenizer.pieces();
        if !is_chat {
            // Whether a token begins with a space can depend on those before it.
            prompt.iter().try_for_each(|&token| piece_of(token).map(drop))?;
        }
        let mut stops = StopStrings::new(&self.args.stop);
        let (mut text, mut tokens, mut times) = (String::new(), Vec::new(), Vec::new());
        let (mut cpu_times, mut log_probabilities) = (Vec::new(), Vec::new());
        let mut before_last = at_start;
        while tokens.len() < max_tokens && !stops.is_found {
            before_last = device.counts();
            let cpu_before = cpu_time::of_this_thread().filter(|_| !tokens.is_empty());
            let token = steps.next().transpose()?;
            cpu_times.extend(cpu_before.zip(cpu_time::of_this_thread()).map(|(before, after)| ms(after - before)));
            times.push(ms(start.elapsed()));
            let Some(token) = token else { break };
            if let Some(alternatives) = self.args.logprobs {
                log_probabilities.push(self.log_probabilities(&steps, token, alternatives)?);
            }
            let piece = stops.push(&piece_of(token)?);
            if !self.json && !console::stream(&piece)? {
                return Ok(None);
            }
            text += &piece;
            tokens.push(token);
        }
        let rest = stops.rest();
        text += &rest;
        self.latest = Some(steps);

        let at_end = device.counts();
        let tokens_per_second = match times[..] {
            [first, .., last] => (times.len() - 1) as f64 / (last - first) * 1e3,
            _ => 1e3 / times[0],
        };
        if self.json {
            let mut report = json!({
                "model": self.args.model.to_string_lossy(),
                "text": text,
                "tokens": tokens,
                "prompt_tokens": prompt.len(),
                "cached_tokens": cached_tokens,
                "ended": tokens.len() < max_tokens || stops.is_found,
                "load_ms": self.load_ms,
                "first_token_ms": times[0],
                "tokens_per_second": tokens_per_second,
                "host_cpu_ms_per_token": (!cpu_times.is_empty()).then(|| median(cpu_times)),
                "counts": counts::json(at_end - at_start),
                "last_token_counts": counts::json(at_end - before_last),
            });
            if self.args.logprobs.is_some() {
                report["logprobs"] = log_probabilities.into();
            }
            return console::print_json(&with_device_keys(report, device)).map(|()| Some(text));
        }
        console::stream(&format!("{rest}\n"))?;
        let (count, caveat) = (counted(tokens.len(), "token"), caveat(device));
        note(format_args!(
            "{count} on {device}: the first after {:.0} ms, then {tokens_per_second:.1} a second{caveat}",
            times[0]
        ));
        if self.args.prompt.is_some() {
            note(format_args!("the last token: {}", counts::text(at_end - before_last)));
        }
        Ok(Some(text))
    }

    fn log_probabilities(&self, steps: &Tokens, token: u32, alternatives: usize) -> Result<Json> {
        let logs = steps.logits().expect("a token has come").log_softmax(-1).to_vec::<f32>()?;
        let entry = |id: u32| {
            let text = self.tokenizer.decode(&[id])?;
            Ok(json!({"id": id, "token": text, "logprob": json_number(logs[id as usize])}))
        };
        let mut ranked: Vec<u32> = (0..logs.len() as u32).collect();
        ranked.sort_by(|&a, &b| logs[b as usize].total_cmp(&logs[a as usize]));
        let mut chosen: Json = entry(token)?;
        chosen["top_logprobs"] = ranked.into_iter().take(alternatives).map(entry).collect::<Result<_>>()?;
        Ok(chosen)
    }
}
