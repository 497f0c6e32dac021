//! What a model's side files say of generating.

use pollster::block_on;
use tensorweft_tasks::generation::{self, Decoding, Generation};
use tensorweft_tasks::{Settings, Value};

use super::{SideFiles, Tokenizer};
use crate::{EarlyStopping, GenerateOptions, Model, Result};

/// The end tokens, penalties and suppressed tokens of a language model. Sampling and beams are left to the caller.
pub struct GenerationConfig {
    generation: Generation,
    positions: Option<usize>,
}

impl GenerationConfig {
    /// From `generation_config.json`, `config.json`, `genai_config.json` and the tokenizer's end token.
    ///
    /// # Errors
    /// If a file is damaged, or has a setting that would change the tokens and is not supported.
    pub fn for_model(model: &Model, tokenizer: &Tokenizer) -> Result<Self> {
        let config = block_on(generation::GenerationConfig::read(&SideFiles(model)))?;
        let greedy = Settings::of_call(Value::map([("do_sample", false.into()), ("num_beams", 1.into())]))?;
        let generation = config.resolve(&greedy, &Value::Null, &tokenizer.inner)?;
        Ok(Self { generation, positions: tokenizer.inner.positions })
    }

    /// The options for up to `max_tokens` after a prompt of `prompt_tokens`, and how many of those the model has room for.
    ///
    /// # Errors
    /// If the prompt leaves no room.
    pub fn options(&self, prompt_tokens: usize, max_tokens: usize) -> Result<(GenerateOptions, usize)> {
        let decoding = self.generation.clone().limited_to(max_tokens).after(prompt_tokens, self.positions)?;
        Ok((options(&decoding), decoding.max_tokens))
    }

    /// A [logits hook](GenerateOptions::logits_hook) that holds the text after a prompt of `prompt_tokens` to a JSON
    /// `schema`, and ends it when the value is whole. It serves one prompt.
    ///
    /// # Errors
    /// If the schema is not valid or has a keyword that is not supported, or if the model has no end token.
    pub fn json_hook(
        &self,
        tokenizer: &Tokenizer,
        schema: &Value,
        prompt_tokens: usize,
    ) -> Result<impl Fn(usize, &[u32], &mut [f32]) + Send + Sync + use<>> {
        let hook =
            tokenizer.inner.json_hook(schema, vec![prompt_tokens], self.generation.decoding.stop_tokens.clone())?;
        Ok(move |_: usize, tokens: &[u32], logits: &mut [f32]| hook(0, tokens, logits))
    }
}

impl std::fmt::Debug for GenerationConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "GenerationConfig(ends at {:?})", self.generation.decoding.stop_tokens)
    }
}

pub(super) fn options(decoding: &Decoding) -> GenerateOptions {
    let mut options = GenerateOptions::default()
        .max_tokens(decoding.max_tokens)
        .min_tokens(decoding.min_tokens)
        .stop_tokens(decoding.stop_tokens.clone())
        .repetition_penalty(decoding.repetition_penalty.unwrap_or(1.0))
        .no_repeat_ngram_size(decoding.no_repeat_ngram_size.unwrap_or(0))
        .suppress_tokens(decoding.suppress_tokens.clone())
        .begin_suppress_tokens(decoding.begin_suppress_tokens.clone())
        .bad_words(decoding.bad_words.clone())
        .forced_tokens(decoding.forced_tokens.clone())
        .beams(decoding.beams.unwrap_or(1))
        .length_penalty(decoding.length_penalty.unwrap_or(1.0))
        .early_stopping(match decoding.early_stopping {
            generation::EarlyStopping::Heuristic => EarlyStopping::Heuristic,
            generation::EarlyStopping::Eager => EarlyStopping::Eager,
            generation::EarlyStopping::Never => EarlyStopping::Never,
        });
    if let Some(sampling) = decoding.sampling {
        options = options.temperature(sampling.temperature);
        if let Some(count) = sampling.top_k {
            options = options.top_k(count);
        }
        if let Some(mass) = sampling.top_p {
            options = options.top_p(mass);
        }
        if let Some(share) = sampling.min_p {
            options = options.min_p(share);
        }
        if let Some(seed) = sampling.seed {
            options = options.seed(seed);
        }
    }
    if let Some(tokens) = decoding.prompt_lookup {
        options = options.prompt_lookup(tokens);
    }
    match decoding.hook.clone() {
        Some(hook) => options.logits_hook(move |row, tokens, logits| hook(row, tokens, logits)),
        None => options,
    }
}
