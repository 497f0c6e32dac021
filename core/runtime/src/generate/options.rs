//! How tokens are chosen.

use tensorweft_graph::{Error, Result};

use super::sampler::Sampler;

/// How a [`TokenGenerator`](super::TokenGenerator) chooses tokens, and when it stops. By default it takes the likeliest,
/// 256 times. It samples once a temperature, `top_k` or `top_p` is set.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GenerateOptions {
    pub(super) max_tokens: usize,
    pub(super) stop_tokens: Vec<u32>,
    temperature: Option<f64>,
    top_k: Option<usize>,
    top_p: Option<f64>,
    seed: Option<u64>,
}

impl Default for GenerateOptions {
    fn default() -> Self {
        Self { max_tokens: 256, stop_tokens: Vec::new(), temperature: None, top_k: None, top_p: None, seed: None }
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

    /// Makes sampling repeatable.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    pub(super) fn sampler(&self) -> Result<Sampler> {
        let samples = self.top_k.is_some() || self.top_p.is_some();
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
            () => Ok(Sampler {
                // Within these, no gap between logits gives NaN, and beyond them nothing changes.
                inverse_temperature: temperature.recip().clamp(1e-30, 1e30) as f32,
                top_k: if temperature == 0.0 { 1.0 } else { top_k as f32 },
                top_p: top_p as f32,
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
                plain().top_p(1.5)
            ]
            .iter()
            .all(|options| options.sampler().is_err())
        );
    }
}
