//! How tokens are chosen: a call's options, over `generation_config.json`, over a task's defaults.

use std::sync::Arc;

use tensorweft_graph::{Error, Result};

use crate::settings::{Setting, Settings};
use crate::text::Tokenizer;
use crate::{Files, Value};

/// Changes the logits of a row, given that row's number and its tokens so far.
pub type LogitsHook = Arc<dyn Fn(usize, &[u32], &mut [f32]) + Send + Sync>;

const REMEDY: &str = "set it to null in the call, to generate without it";
const DEFAULT_NEW_TOKENS: usize = 256;
const DEFAULT_TOP_K: usize = 50;

/// What is not implemented, with the value at which it does nothing, and whether it matters only to sampling.
const OTHER_SETTINGS: [(&str, f64, bool); 16] = [
    ("constraints", 0.0, false),
    ("diversity_penalty", 0.0, false),
    ("dola_layers", 0.0, false),
    ("encoder_no_repeat_ngram_size", 0.0, false),
    ("encoder_repetition_penalty", 1.0, false),
    ("exponential_decay_length_penalty", 0.0, false),
    ("force_words_ids", 0.0, false),
    ("guidance_scale", 1.0, false),
    ("num_beam_groups", 1.0, false),
    ("penalty_alpha", 0.0, false),
    ("sequence_bias", 0.0, false),
    ("watermarking_config", 0.0, false),
    ("epsilon_cutoff", 0.0, true),
    ("eta_cutoff", 0.0, true),
    ("top_h", 0.0, true),
    ("typical_p", 1.0, true),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EarlyStopping {
    #[default]
    Heuristic,
    Eager,
    Never,
}

#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    pub temperature: f64,
    pub top_k: Option<usize>,
    pub top_p: Option<f64>,
    pub min_p: Option<f64>,
    pub seed: Option<u64>,
}

/// All that the token loop is told.
#[derive(Clone, Default)]
pub struct Decoding {
    pub max_tokens: usize,
    pub min_tokens: usize,
    pub stop_tokens: Vec<u32>,
    pub sampling: Option<Sampling>,
    pub repetition_penalty: Option<f64>,
    pub no_repeat_ngram_size: Option<usize>,
    pub suppress_tokens: Vec<u32>,
    pub begin_suppress_tokens: Vec<u32>,
    pub bad_words: Vec<Vec<u32>>,
    /// By position among the new tokens.
    pub forced_tokens: Vec<(usize, u32)>,
    pub beams: Option<usize>,
    pub length_penalty: Option<f64>,
    pub early_stopping: EarlyStopping,
    /// The most tokens that speculative decoding guesses from the text so far.
    pub prompt_lookup: Option<usize>,
    pub hook: Option<LogitsHook>,
}

impl Decoding {
    /// It comes after those that are there.
    pub fn add_hook(&mut self, next: LogitsHook) {
        self.hook = Some(match self.hook.take() {
            None => next,
            Some(first) => Arc::new(move |row, tokens, logits| {
                first(row, tokens, logits);
                next(row, tokens, logits);
            }),
        });
    }
}

/// What a model's files say of generating.
pub struct GenerationConfig {
    pub file: Settings,
    pub config: Settings,
    genai_ends: Vec<u32>,
}

/// A call's settings, before the length of a prompt is known.
#[derive(Clone)]
pub struct Generation {
    pub decoding: Decoding,
    new_tokens: Option<usize>,
    max_length: Option<usize>,
    min_new_tokens: Option<usize>,
    min_length: usize,
    forced_bos: Option<u32>,
    forced_eos: Option<u32>,
}

/// The places where a setting is looked for.
pub struct Layers<'a> {
    pub call: &'a Settings,
    pub file: &'a Settings,
}

impl Layers<'_> {
    /// A null in the call turns the file's setting off.
    fn holder(&self, key: &str) -> &Settings {
        if self.call.raw(key).is_some() { self.call } else { self.file }
    }

    pub fn get<T: Setting>(&self, key: &str) -> Result<Option<T>> {
        self.holder(key).get(key)
    }

    pub fn refuse_unless(&self, key: &str, neutral: f64) -> Result<()> {
        let holder = if self.call.value().get(key).is_some() { self.call } else { self.file };
        match &holder.value()[key] {
            Value::Null | Value::Bool(false) => Ok(()),
            value if value.as_f64() == Some(neutral) => Ok(()),
            _ => Err(holder.unsupported(key, REMEDY)),
        }
    }
}

impl GenerationConfig {
    pub async fn read(files: &dyn Files) -> Result<Self> {
        let mut file = files.settings("generation_config.json").await?;
        let config = files.settings("config.json").await?;
        let genai = files.settings("genai_config.json").await?;
        if !file.is_present() {
            // Older models have these settings among the others, and write out the defaults of their time.
            let is_default = |key: &str, value: &Value| {
                (key, value.as_f64()) == ("max_length", Some(20.0))
                    || (key, value) == ("do_sample", &Value::Bool(false))
            };
            let entries = config.value().as_map().unwrap_or_default().iter();
            let stated = entries.filter(|(key, value)| !is_default(key, value)).cloned();
            file = Settings::of_file("config.json", Value::map(stated));
        }
        let genai_ends = genai.section("model").get("eos_token_id")?.unwrap_or_default();
        Ok(Self { file, config, genai_ends })
    }

    /// Each of a model's files may name only some of them.
    pub fn end_tokens(&self, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
        let mut ends = self.genai_ends.clone();
        for settings in [&self.file, &self.config, &self.config.section("text_config")] {
            // Some write -1 for none.
            let listed = settings.get::<Vec<f64>>("eos_token_id")?.unwrap_or_default();
            ends.extend(listed.into_iter().filter(|&id| id >= 0.0).map(|id| id as u32));
        }
        ends.extend(tokenizer.special("eos_token").map(|(_, id)| id));
        ends.sort_unstable();
        ends.dedup();
        Ok(ends)
    }

    /// The token that the decoder of an encoder-decoder model starts from.
    pub fn decoder_start(&self) -> Result<u32> {
        let stated = self.file.get("decoder_start_token_id")?.or(self.config.get("decoder_start_token_id")?);
        stated.or(self.file.get("bos_token_id")?).ok_or_else(|| self.file.wrong("decoder_start_token_id", "a token"))
    }

    /// `defaults` has what the task does where neither the call nor the file says.
    pub fn resolve(&self, call: &Settings, defaults: &Value, tokenizer: &Tokenizer) -> Result<Generation> {
        let stated = self.file.value().as_map().unwrap_or_default().iter().filter(|(_, value)| *value != Value::Null);
        let file = Settings::of_file(self.file.file(), Value::map(stated.cloned())).over(defaults);
        let settings = Layers { call, file: &file };
        let samples = settings.get("do_sample")?.unwrap_or(false);
        for (key, neutral, only_in_sampling) in OTHER_SETTINGS {
            if samples || !only_in_sampling {
                settings.refuse_unless(key, neutral)?;
            }
        }
        // These do not change the tokens.
        _ = ["pad_token_id", "use_cache"].map(|key| call.raw(key));
        let sampling = Sampling {
            temperature: settings.get("temperature")?.unwrap_or(1.0),
            top_k: match settings.holder("top_k").raw("top_k") {
                None => Some(DEFAULT_TOP_K),
                Some(_) => settings.get("top_k")?.filter(|&count| count > 0),
            },
            top_p: settings.get("top_p")?.filter(|&mass| mass != 1.0),
            min_p: settings.get("min_p")?,
            seed: call.get("seed")?,
        };
        let early_stopping = match settings.get("early_stopping")? {
            None | Some(Value::Bool(false)) => EarlyStopping::Heuristic,
            Some(Value::Bool(true)) => EarlyStopping::Eager,
            Some(Value::Text(text)) if text == "never" => EarlyStopping::Never,
            Some(_) => {
                return Err(settings.holder("early_stopping").wrong("early_stopping", "true, false or \"never\""));
            }
        };
        let decoding = Decoding {
            stop_tokens: call.get("eos_token_id")?.map_or_else(|| self.end_tokens(tokenizer), Ok)?,
            sampling: samples.then_some(sampling),
            repetition_penalty: settings.get("repetition_penalty")?.filter(|&penalty| penalty != 1.0),
            no_repeat_ngram_size: settings.get("no_repeat_ngram_size")?.filter(|&size| size > 0),
            suppress_tokens: settings.get("suppress_tokens")?.unwrap_or_default(),
            begin_suppress_tokens: settings.get("begin_suppress_tokens")?.unwrap_or_default(),
            bad_words: settings.get("bad_words_ids")?.unwrap_or_default(),
            beams: settings.holder("num_beams").count("num_beams")?.filter(|&beams| beams > 1),
            length_penalty: settings.get("length_penalty")?,
            early_stopping,
            prompt_lookup: call.get("prompt_lookup_num_tokens")?,
            ..Decoding::default()
        };
        let call_length: Option<usize> = call.get("max_length")?;
        Ok(Generation {
            decoding,
            new_tokens: call.get("max_new_tokens")?.or(file.get("max_new_tokens")?.filter(|_| call_length.is_none())),
            max_length: call_length.or(file.get("max_length")?),
            min_new_tokens: settings.get("min_new_tokens")?,
            min_length: settings.get("min_length")?.unwrap_or(0),
            forced_bos: settings.get("forced_bos_token_id")?,
            forced_eos: settings.get::<Vec<u32>>("forced_eos_token_id")?.and_then(|ids| ids.first().copied()),
        })
    }
}

impl Generation {
    pub fn limited_to(self, new_tokens: usize) -> Self {
        Self { new_tokens: Some(new_tokens), ..self }
    }

    /// For a prompt of `prompt` tokens, in a model that has room for `positions` in all.
    pub fn after(&self, prompt: usize, positions: Option<usize>) -> Result<Decoding> {
        let room = positions.map_or(usize::MAX, |positions| positions.saturating_sub(prompt));
        if room == 0 {
            let positions = positions.unwrap_or(0);
            return Err(Error::invalid(format!(
                "the prompt has {prompt} tokens, and the model has room for {positions} in all"
            ))
            .with_help("shorten the prompt"));
        }
        let wanted = match (self.new_tokens, self.max_length) {
            (None, Some(length)) if length <= prompt => {
                return Err(Error::invalid(format!("the prompt has {prompt} tokens, and max_length is {length}"))
                    .with_help("give max_new_tokens"));
            }
            (None, Some(length)) => length - prompt,
            (count, _) => count.unwrap_or(DEFAULT_NEW_TOKENS),
        };
        let max_tokens = wanted.min(room);
        let first = self.forced_bos.filter(|_| prompt == 1 && max_tokens > 0).map(|token| (0, token));
        let last = max_tokens.checked_sub(1).zip(self.forced_eos);
        let first = first.filter(|_| last.is_none_or(|(at, _)| at > 0));
        Ok(Decoding {
            max_tokens,
            min_tokens: self.min_new_tokens.unwrap_or(self.min_length.saturating_sub(prompt)).min(max_tokens),
            forced_tokens: first.into_iter().chain(last).collect(),
            ..self.decoding.clone()
        })
    }
}

/// Leaves only the tokens that `is_allowed`.
pub fn allow_only(logits: &mut [f32], is_allowed: impl Fn(u32) -> bool) {
    (0..).zip(logits).filter(|(token, _)| !is_allowed(*token)).for_each(|(_, logit)| *logit = f32::NEG_INFINITY);
}
