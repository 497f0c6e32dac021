//! `text-generation`.

use std::sync::Arc;

use tensorweft_graph::{Error, Result};

use super::Inputs;
use super::log_probabilities::Recorder;
use crate::generation::{Decoding, GenerationConfig, Layers, LogitsHook, allow_only};
use crate::settings::Settings;
use crate::text::{ChatTemplate, Fit, Tokenizer};
use crate::{Generator, Host, Surroundings, Value};

/// Each row of a batch has a KV cache.
const DEFAULT_BATCH: usize = 8;

pub struct TextGenerator {
    generator: Box<dyn Generator>,
    pub tokenizer: Arc<Tokenizer>,
    template: Option<ChatTemplate>,
    config: GenerationConfig,
}

/// How tokens become a text again.
pub struct Detokenising {
    skips_special_tokens: bool,
    cleans_up: Option<bool>,
}

impl Detokenising {
    pub fn read(options: &Settings, cleans_up: Option<bool>) -> Result<Self> {
        Ok(Self {
            skips_special_tokens: options.get("skip_special_tokens")?.unwrap_or(true),
            cleans_up: options.get("clean_up_tokenization_spaces")?.or(cleans_up),
        })
    }

    pub fn text(&self, tokenizer: &Tokenizer, tokens: &[u32]) -> Result<String> {
        tokenizer.decode_with(tokens, self.skips_special_tokens, self.cleans_up)
    }
}

/// `num_return_sequences`. They are independent samples.
pub fn sequence_count(settings: &Layers<'_>, decoding: &Decoding) -> Result<usize> {
    const MOST: usize = 1 << 16;
    if decoding.sampling.is_none() || decoding.beams.is_some() {
        let remedy = "several sequences need do_sample, and num_beams of 1";
        settings.refuse_unless("num_return_sequences", 1.0).map_err(|error| error.with_help(remedy))?;
    }
    match settings.get("num_return_sequences")?.unwrap_or(1) {
        count @ 1..=MOST => Ok(count),
        _ => Err(settings.call.wrong("num_return_sequences", &format!("from 1 to {MOST}"))),
    }
}

/// So that the batches of a call do not repeat each other's choices.
pub fn reseeded(mut decoding: Decoding, batch: usize) -> Decoding {
    if let Some(seed) = decoding.sampling.as_mut().and_then(|sampling| sampling.seed.as_mut()) {
        *seed = seed.wrapping_add((batch as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    }
    decoding
}

impl TextGenerator {
    pub async fn open(host: &dyn Host) -> Result<Self> {
        let config = GenerationConfig::read(host).await?;
        if config.config.flag("is_encoder_decoder")? {
            return Err(Error::invalid(format!("{} is an encoder-decoder model", host.name()))
                .with_help("use the task text2text-generation"));
        }
        let generator = host.generator(false).await?;
        let template = ChatTemplate::open(host).await?;
        Ok(Self { generator, tokenizer: Tokenizer::open(host, None).await?.into(), template, config })
    }

    pub async fn run(&self, inputs: &Value, options: &Settings, world: &dyn Surroundings) -> Result<Value> {
        let defaults = Value::map([("do_sample", true.into()), ("temperature", 0.7.into())]);
        let generation = self.config.resolve(options, &defaults, &self.tokenizer)?;
        let settings = Layers { call: options, file: &self.config.file };
        let copies = sequence_count(&settings, &generation.decoding)?;
        let stop_strings = options.get("stop_sequence")?.or(settings.get::<Vec<String>>("stop_strings")?);
        let gives_all = options.get("return_full_text")?.unwrap_or(true);
        let detokenising = Detokenising::read(options, None)?;
        let batch_size = options.count("batch_size")?.unwrap_or(DEFAULT_BATCH);
        let prefix = options.get::<String>("prefix")?.or(self.config.config.get("prefix")?).unwrap_or_default();
        let max_length = options.count("max_length")?.or(self.tokenizer.max_length);
        let fit = Fit {
            special_tokens: options.get("add_special_tokens")?.unwrap_or(true),
            max_length: max_length.filter(|_| options.raw("truncation") == Some(&Value::Bool(true))),
            ..Fit::WHOLE
        };
        let continues: Option<bool> = options.get("continue_final_message")?;
        let mut variables = match options.raw("chat_template_kwargs") {
            None | Some(Value::Null) => Vec::new(),
            Some(given) => given.as_map().ok_or_else(|| options.wrong("chat_template_kwargs", "a map"))?.to_vec(),
        };
        for key in ["tools", "documents", "enable_thinking"] {
            variables.extend(options.raw(key).map(|value| (key.to_owned(), value.clone())));
        }
        let schema: Option<Value> = options.get("json_schema")?;
        let alternatives: Option<usize> = options.get("logprobs")?;
        if alternatives.is_some() && generation.decoding.beams.is_some() {
            return Err(options.unsupported("logprobs", "set num_beams to 1"));
        }
        options.finish()?;

        let inputs = if inputs[0].as_map().is_some() { Inputs::one(inputs) } else { Inputs::of(inputs) };
        let is_open = |chat: &[Value]| continues.unwrap_or(chat[chat.len() - 1]["role"].as_str() == Some("assistant"));
        let mut prompts = Vec::new();
        for input in inputs.items {
            let mut prompt = match input {
                Value::Text(text) => self.tokenizer.ids(&format!("{prefix}{text}"), fit)?,
                Value::List(chat)
                    if !chat.is_empty() && chat.iter().all(|message| message["role"].as_str().is_some()) =>
                {
                    let text = self.lay_out(input, is_open(chat), &variables, world)?;
                    self.tokenizer.ids(&text, Fit { special_tokens: false, ..fit })?
                }
                _ => {
                    return Err(Error::invalid(format!("{} is neither a text nor a chat", input.shown()))
                        .with_help("give a text, or a list of {\"role\": \"user\", \"content\": text}"));
                }
            };
            if prompt.is_empty() {
                prompt.extend(self.config.file.get::<u32>("bos_token_id")?);
            }
            prompts.extend(std::iter::repeat_n(prompt, copies));
        }

        let mut order = Vec::new();
        for (position, prompt) in prompts.iter().enumerate() {
            order.push((position, generation.after(prompt.len(), self.tokenizer.positions)?));
        }
        order.sort_by_key(|(position, _)| prompts[*position].len());
        let limits = |decoding: &Decoding| (decoding.max_tokens, decoding.min_tokens, decoding.forced_tokens.clone());
        let alike = order.chunk_by(|(_, a), (_, b)| limits(a) == limits(b));
        let mut texts = vec![(String::new(), None); prompts.len()];
        for (number, batch) in alike.flat_map(|alike| alike.chunks(batch_size)).enumerate() {
            let rows: Vec<Vec<u32>> = batch.iter().map(|(position, _)| prompts[*position].clone()).collect();
            let mut decoding = reseeded(batch[0].1.clone(), number);
            decoding.hook = world.logits_hook();
            let recorder = alternatives.map(|count| Recorder::new(rows.len(), count));
            if let Some(recorder) = &recorder {
                decoding.add_hook(recorder.hook());
            }
            if let Some(schema) = &schema {
                let starts = rows.iter().map(Vec::len).collect();
                decoding.add_hook(self.tokenizer.json_hook(schema, starts, decoding.stop_tokens.clone())?);
            }
            if let Some(strings) = &stop_strings {
                decoding.add_hook(self.stopping_at(strings.clone(), &rows, &decoding)?);
            }
            for (row, tokens) in self.generator.generate(&rows, &decoding).await?.iter().enumerate() {
                let entries = recorder.as_ref().map(|recorder| recorder.entries(row, tokens, &self.tokenizer));
                texts[batch[row].0] = (detokenising.text(&self.tokenizer, tokens)?, entries.transpose()?);
            }
        }

        let result = |(input, texts): (&Value, &[(String, Option<Value>)])| {
            let whole = |text: &String| match input {
                Value::Text(prompt) if gives_all => format!("{prompt}{text}").into(),
                Value::List(chat) if gives_all => extended(chat, text, is_open(chat)),
                _ => text.as_str().into(),
            };
            let sequence = |(text, entries): &(String, Option<Value>)| {
                let entries = entries.clone().map(|entries| ("logprobs", entries));
                Value::map([("generated_text", whole(text))].into_iter().chain(entries))
            };
            texts.iter().map(sequence).collect()
        };
        Ok(inputs.results(inputs.items.iter().zip(texts.chunks(copies)).map(result).collect()))
    }

    fn lay_out(
        &self,
        chat: &Value,
        is_open: bool,
        more: &[(String, Value)],
        world: &dyn Surroundings,
    ) -> Result<String> {
        let template = self.template.as_ref().ok_or_else(|| {
            Error::invalid("the model has no chat template")
                .with_help("give it a text, or use an instruction-tuned model")
        })?;
        let usual = [("messages".into(), chat.clone()), ("add_generation_prompt".into(), (!is_open).into())];
        let variables = Value::map(more.iter().cloned().chain(usual));
        let render = if is_open { ChatTemplate::render_open } else { ChatTemplate::render };
        render(template, &variables, self.tokenizer.special_tokens(), world.local_time())
    }

    /// Ends a row once its new text holds one of `strings`, which stays in it.
    fn stopping_at(&self, strings: Vec<String>, prompts: &[Vec<u32>], decoding: &Decoding) -> Result<LogitsHook> {
        let end = *decoding.stop_tokens.first().ok_or_else(|| {
            Error::unsupported("stop_strings needs a model with an end token").with_help("give eos_token_id")
        })?;
        let (tokenizer, starts): (_, Vec<usize>) = (self.tokenizer.clone(), prompts.iter().map(Vec::len).collect());
        // A token has at least one byte.
        let reach = strings.iter().map(String::len).max().unwrap_or(0) + 1;
        Ok(Arc::new(move |row, tokens, logits| {
            let recent = &tokens[starts[row].max(tokens.len().saturating_sub(reach))..];
            let text = tokenizer.decode(recent, false).unwrap_or_default();
            if strings.iter().any(|string| !string.is_empty() && text.contains(string)) {
                allow_only(logits, |_| false);
                logits.get_mut(end as usize).into_iter().for_each(|logit| *logit = 0.0);
            }
        }))
    }
}

/// The chat with the model's words, as a new message or at the end of the last.
fn extended(chat: &[Value], text: &str, is_open: bool) -> Value {
    let message = |role: Value, content: String| Value::map([("role", role), ("content", content.into())]);
    let (earlier, last) = match chat.split_last().filter(|_| is_open) {
        Some((last, earlier)) => {
            (earlier, message(last["role"].clone(), format!("{}{text}", last["content"].as_str().unwrap_or_default())))
        }
        None => (chat, message("assistant".into(), text.into())),
    };
    earlier.iter().cloned().chain([last]).collect()
}
