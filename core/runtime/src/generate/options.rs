//! How tokens are chosen.

use std::hash::{BuildHasher, RandomState};

use tensorweft_graph::{Error, Result};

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
    /// The most tokens to make. The cache is given room for them and the prompt at the start.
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
                temperature,
                top_k,
                top_p,
                random: fastrand::Rng::with_seed(self.seed.unwrap_or_else(|| RandomState::new().hash_one(0))),
            }),
        }
    }
}

pub(super) struct Sampler {
    temperature: f64,
    top_k: usize,
    top_p: f64,
    random: fastrand::Rng,
}

impl Sampler {
    pub(super) fn choose(&mut self, logits: &[f32]) -> Result<u32> {
        let (best, peak) = (0..).zip(logits).fold((0, f32::NEG_INFINITY), |best, (token, &logit)| {
            if logit > best.1 || logit.is_nan() { (token, logit) } else { best }
        });
        if !peak.is_finite() {
            return Err(Error::invalid(format!("its greatest logit is {peak}")).with_help(
                "`weft compare` finds where a device goes wrong; if none does, use an export of higher precision",
            ));
        }
        if self.temperature == 0.0 {
            return Ok(best);
        }
        let mut odds: Vec<(u32, f64)> = (0..)
            .zip(logits)
            .map(|(token, &logit)| (token, (f64::from(logit - peak) / self.temperature).exp()))
            .collect();
        let likelier = |a: &(u32, f64), b: &(u32, f64)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        let total = |odds: &[(u32, f64)]| odds.iter().map(|(_, odds)| odds).sum::<f64>();
        if self.top_k < odds.len() {
            odds.select_nth_unstable_by(self.top_k, likelier);
            odds.truncate(self.top_k);
        }
        if self.top_p < 1.0 || self.top_k < logits.len() {
            // Tokens this unlikely cannot together reach the mass that is cut off, so they need not be sorted.
            let (whole, count) = (total(&odds), odds.len() as f64);
            odds.retain(|&(token, own)| token == best || own >= (1.0 - self.top_p) * whole / count);
            odds.sort_unstable_by(likelier);
            odds.truncate(reaching(&odds, self.top_p * whole) + 1);
        }
        Ok(odds[reaching(&odds, (1.0 - self.random.f64()) * total(&odds))].0)
    }
}

/// The position at which the running sum reaches `mass`, or else the last.
fn reaching(odds: &[(u32, f64)], mut mass: f64) -> usize {
    odds.iter()
        .position(|(_, own)| {
            mass -= own;
            mass <= 0.0
        })
        .unwrap_or(odds.len() - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(options: GenerateOptions) -> Vec<f64> {
        let (mut sampler, mut counts) = (options.seed(1).sampler().unwrap(), vec![0.0; 5]);
        let logits = [0.1f32, 0.4, 0.0, 0.2, 0.3].map(f32::ln);
        (0..20_000).for_each(|_| counts[sampler.choose(&logits).unwrap() as usize] += 1.0 / 20_000.0);
        counts
    }

    #[test]
    fn tokens_come_as_often_as_the_options_say() {
        let plain = GenerateOptions::default;
        for (options, odds) in [
            (plain(), [0, 1, 0, 0, 0]),
            (plain().temperature(1.0), [1, 4, 0, 2, 3]),
            (plain().temperature(0.5), [1, 16, 0, 4, 9]),
            (plain().top_k(2), [0, 4, 0, 0, 3]),
            (plain().top_p(0.8), [0, 4, 0, 2, 3]),
            (plain().top_k(3).top_p(0.75), [0, 4, 0, 0, 3]),
            (plain().top_p(1e-9), [0, 1, 0, 0, 0]),
        ] {
            let found = shares(options.clone());
            for (share, own) in found.iter().zip(odds) {
                let expected = f64::from(own) / f64::from(odds.iter().sum::<i32>());
                assert!((share - expected).abs() <= 0.02 * expected.sqrt(), "{options:?}: {found:?}");
            }
        }
    }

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
        assert!(plain().sampler().unwrap().choose(&[1.0, f32::NAN, 2.0]).is_err());
    }
}
