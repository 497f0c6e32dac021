//! How tokens are chosen.

use std::sync::Arc;

use tensorweft_graph::{Error, Result};

use super::TokenGenerator;
use super::filters::{Filters, Hook};
use super::sampler::Sampler;
use super::speculation::Guesser;

const MOST_BEAMS: usize = 1024;

/// How a [`TokenGenerator`](super::TokenGenerator) chooses tokens, and when it stops. By default it takes the likeliest,
/// 256 times. It samples once a temperature, `top_k`, `top_p` or `min_p` is set.
///
/// Options have the meanings that they have in transformers. Logits pass the repetition penalty, the bans, the forced
/// tokens and the hook, in that order, and then the temperature, top-k, top-p and min-p.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GenerateOptions {
    pub(super) max_tokens: usize,
    pub(super) stop_tokens: Vec<u32>,
    temperature: Option<f64>,
    top_k: Option<usize>,
    top_p: Option<f64>,
    min_p: Option<f64>,
    seed: Option<u64>,
    /// For speculative decoding, with the most for a step.
    pub(super) guesses: Option<(Guesser, usize)>,
    pub(super) filters: Filters,
    pub(super) beams: usize,
    pub(super) length_penalty: f64,
    pub(super) early_stopping: EarlyStopping,
}

/// When beam search gives up on finding a better text, once it has as many finished ones as beams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EarlyStopping {
    /// When no beam would beat one of them if it ended now. It is `early_stopping=False` in transformers.
    Heuristic,
    /// At once: `early_stopping=True`.
    Eager,
    /// When no beam could beat one of them at any length.
    Never,
}

impl Default for GenerateOptions {
    fn default() -> Self {
        Self {
            max_tokens: 256,
            stop_tokens: Vec::new(),
            temperature: None,
            top_k: None,
            top_p: None,
            min_p: None,
            seed: None,
            guesses: None,
            filters: Filters::default(),
            beams: 1,
            length_penalty: 1.0,
            early_stopping: EarlyStopping::Heuristic,
        }
    }
}

impl GenerateOptions {
    /// The most tokens to make. The KV cache is given room for them and the prompt at the start, rounded up.
    #[must_use]
    pub fn max_tokens(self, max_tokens: usize) -> Self {
        Self { max_tokens, ..self }
    }

    /// Tokens that end the text, and are not part of it.
    #[must_use]
    pub fn stop_tokens(self, tokens: impl IntoIterator<Item = u32>) -> Self {
        Self { stop_tokens: tokens.into_iter().collect(), ..self }
    }

    /// What the logits are divided by. Zero takes the likeliest token.
    #[must_use]
    pub fn temperature(self, temperature: f64) -> Self {
        Self { temperature: Some(temperature), ..self }
    }

    /// Samples among this many of the likeliest tokens.
    #[must_use]
    pub fn top_k(self, count: usize) -> Self {
        Self { top_k: Some(count), ..self }
    }

    /// Samples among the fewest of those whose probabilities add up to this.
    #[must_use]
    pub fn top_p(self, mass: f64) -> Self {
        Self { top_p: Some(mass), ..self }
    }

    /// Samples among those of them that are at least this share as likely as the likeliest.
    #[must_use]
    pub fn min_p(self, share: f64) -> Self {
        Self { min_p: Some(share), ..self }
    }

    /// Speculative decoding: guesses that the text goes on as it did where its last few tokens stood before, and checks up
    /// to this many guesses, and at most 7, in one step. It is faster where a text repeats its prompt, and changes no
    /// token. A batch does without it.
    #[must_use]
    pub fn prompt_lookup(self, tokens: usize) -> Self {
        Self { guesses: Some((Guesser::PromptLookup, tokens)), ..self }
    }

    /// The same with the guesses of a much smaller model that has the same tokenizer.
    #[must_use]
    pub fn draft(self, model: &TokenGenerator) -> Self {
        Self { guesses: Some((Guesser::Draft(model.clone()), usize::MAX)), ..self }
    }

    /// Makes sampling repeatable.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Makes each token of the prompt and the text less likely: its logit is divided by this, or multiplied if negative.
    #[must_use]
    pub fn repetition_penalty(mut self, penalty: f64) -> Self {
        self.filters.repetition_penalty = Some(penalty as f32).filter(|&penalty| penalty != 1.0);
        self
    }

    /// No run of this many tokens comes twice, the prompt included. Zero allows any.
    #[must_use]
    pub fn no_repeat_ngram_size(mut self, size: usize) -> Self {
        self.filters.no_repeat_ngram_size = size;
        self
    }

    /// No stop token comes before this many others have been made.
    #[must_use]
    pub fn min_tokens(mut self, min_tokens: usize) -> Self {
        self.filters.min_tokens = min_tokens;
        self
    }

    /// Tokens that are never chosen.
    #[must_use]
    pub fn suppress_tokens(mut self, tokens: impl IntoIterator<Item = u32>) -> Self {
        self.filters.suppressed = tokens.into_iter().collect();
        self
    }

    /// Tokens that are not chosen first.
    #[must_use]
    pub fn begin_suppress_tokens(mut self, tokens: impl IntoIterator<Item = u32>) -> Self {
        self.filters.suppressed_first = tokens.into_iter().collect();
        self
    }

    /// Runs of tokens that are never completed.
    #[must_use]
    pub fn bad_words(mut self, words: impl IntoIterator<Item = Vec<u32>>) -> Self {
        self.filters.bad_words = words.into_iter().collect();
        self
    }

    /// Tokens that come whatever the model says, each after its position among the new tokens, from 0.
    #[must_use]
    pub fn forced_tokens(mut self, tokens: impl IntoIterator<Item = (usize, u32)>) -> Self {
        self.filters.forced = tokens.into_iter().collect();
        self
    }

    /// A function that may change the logits before each token is chosen. It is given the position of the prompt in its
    /// batch, and that prompt with the tokens so far. In beam search, the logits are log-probabilities.
    #[must_use]
    pub fn logits_hook(mut self, hook: impl Fn(usize, &[u32], &mut [f32]) + Send + Sync + 'static) -> Self {
        self.filters.hook = Some(Hook(Arc::new(hook)));
        self
    }

    /// Above 1, beam search follows this many texts for each prompt, and gives the best. It cannot stream, so it is for
    /// `TokenGenerator::generate_batch`.
    #[must_use]
    pub fn beams(self, beams: usize) -> Self {
        Self { beams, ..self }
    }

    /// Beam search divides a text's log-probability by its length to this power, which is 1 by default.
    #[must_use]
    pub fn length_penalty(self, length_penalty: f64) -> Self {
        Self { length_penalty, ..self }
    }

    /// When beam search ends.
    #[must_use]
    pub fn early_stopping(self, early_stopping: EarlyStopping) -> Self {
        Self { early_stopping, ..self }
    }

    /// It also checks all the options.
    pub(super) fn sampler(&self) -> Result<Sampler> {
        let penalty = self.filters.repetition_penalty.unwrap_or(1.0);
        let samples = self.top_k.is_some() || self.top_p.is_some() || self.min_p.is_some();
        let min_p = self.min_p.unwrap_or(0.0);
        let (temperature, top_k, top_p) =
            (self.temperature.unwrap_or(samples.into()), self.top_k.unwrap_or(usize::MAX), self.top_p.unwrap_or(1.0));
        let refuse = |what: String, help| Err(Error::invalid(what).with_help(help));
        match () {
            () if !(0.0..f64::INFINITY).contains(&temperature) => {
                refuse(format!("the temperature is {temperature}"), "give zero or more")
            }
            () if top_k == 0 => refuse("top-k is 0".into(), "give 1 or more, or leave it out"),
            () if !(f64::MIN_POSITIVE..=1.0).contains(&top_p) => {
                refuse(format!("top-p is {top_p}"), "give more than 0, and at most 1")
            }
            () if !(0.0..=1.0).contains(&min_p) => refuse(format!("min-p is {min_p}"), "give a share from 0 to 1"),
            () if !(f32::MIN_POSITIVE..f32::INFINITY).contains(&penalty) => {
                refuse(format!("the repetition penalty is {penalty}"), "give more than 0; 1 is no penalty")
            }
            () if !(1..=MOST_BEAMS).contains(&self.beams) => {
                refuse(format!("there are {} beams", self.beams), "give 1 to 1024")
            }
            () if !self.length_penalty.is_finite() => {
                refuse(format!("the length penalty is {}", self.length_penalty), "give a finite number")
            }
            () if self.beams > 1 && temperature > 0.0 && top_k > 1 => {
                Err(Error::unsupported("beam search that samples is not implemented")
                    .with_help("use one beam, or do not sample"))
            }
            () => Ok(Sampler {
                // Within these, no gap between logits gives NaN, and beyond them nothing changes.
                inverse_temperature: temperature.recip().clamp(1e-30, 1e30) as f32,
                top_k: if temperature == 0.0 { 1.0 } else { top_k as f32 },
                top_p: top_p as f32,
                min_p: min_p as f32,
                random: fastrand::Rng::with_seed(self.seed.unwrap_or_else(crate::entropy::fresh_seed)),
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nonsense_is_refused() {
        let plain = GenerateOptions::default;
        assert!(
            [
                plain().temperature(-1.0),
                plain().temperature(f64::NAN),
                plain().top_k(0),
                plain().top_p(0.0),
                plain().top_p(1.5),
                plain().min_p(-0.1),
                plain().repetition_penalty(0.0),
                plain().beams(0),
                plain().beams(2).top_k(5),
                plain().length_penalty(f64::NAN),
            ]
            .iter()
            .all(|options| options.sampler().is_err())
        );
    }
}
