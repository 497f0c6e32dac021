//! The settings of low-rank adaptation.

use tensorweft_graph::{Error, Result};

/// No layer of a real model is wider, so a greater rank is a mistake.
const HIGHEST_RANK: usize = 1 << 14;

/// Low-rank adaptation (LoRA), as in peft: a linear layer gives `x Wᵀ + (alpha / rank) x Aᵀ Bᵀ`, and `W` is frozen.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Lora {
    pub(crate) rank: usize,
    pub(crate) alpha: f64,
    pub(crate) dropout: f64,
    pub(crate) targets: Vec<String>,
}

impl Lora {
    /// Of this rank, with peft's defaults: an alpha of 8, no dropout, and attention's queries and values as the targets.
    pub fn new(rank: usize) -> Self {
        Self { rank, alpha: 8.0, dropout: 0.0, targets: Vec::new() }
    }

    /// What the adapters' results are multiplied by, once it is divided by the rank.
    #[must_use]
    pub fn alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    /// The share of an adapter's input that is dropped in training.
    #[must_use]
    pub fn dropout(self, rate: f64) -> Self {
        Self { dropout: rate, ..self }
    }

    /// The linear layers to adapt, by the ends of their names, such as `q_proj` or `attention.output.dense`.
    #[must_use]
    pub fn targets(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { targets: names.into_iter().map(Into::into).collect(), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if !(1..=HIGHEST_RANK).contains(&self.rank) {
            return Err(Error::invalid(format!("LoRA's rank is {}", self.rank))
                .with_help(format!("give 1 to {HIGHEST_RANK}; 8 or 16 is usual")));
        }
        if !(self.alpha.is_finite() && self.alpha > 0.0) {
            return Err(Error::invalid(format!("LoRA's alpha is {}", self.alpha)).with_help("give more than 0"));
        }
        if !(0.0..1.0).contains(&self.dropout) {
            return Err(
                Error::invalid(format!("LoRA's dropout is {}", self.dropout)).with_help("give a share from 0 up to 1")
            );
        }
        Ok(())
    }

    pub(crate) fn scale(&self) -> f64 {
        self.alpha / self.rank as f64
    }
}

pub(crate) fn is_target(layer: &str, target: &str) -> bool {
    layer.strip_suffix(target).is_some_and(|before| before.is_empty() || before.ends_with('.'))
}
