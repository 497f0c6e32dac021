//! T5's attention bias, which is learnt for buckets of distances.

use tensorweft_graph::{Error, Result};
use tensorweft_runtime::{Size, Tensor};

use crate::module::Module;

pub(crate) struct RelativeBias {
    pub(crate) buckets: usize,
    /// All keys that are this far or farther share a bucket.
    pub(crate) max_distance: usize,
    pub(crate) is_causal: bool,
}

impl RelativeBias {
    /// `[1, heads, tokens, past + tokens]`, from the embedding `relative_attention_bias` of `module`.
    pub(crate) fn apply(&self, module: &Module, tokens: &Size, past: &Size) -> Result<Tensor> {
        if self.buckets < 4 || self.max_distance <= self.buckets_each_way() / 2 {
            let message = format!("{} buckets cannot cover distances up to {}", self.buckets, self.max_distance);
            return Err(Error::invalid(message).with_help("correct the relative attention in config.json"));
        }
        let limit = self.max_distance as i64;
        let buckets: Vec<i64> = (-limit..=limit).map(|ahead| self.bucket(ahead) as i64).collect();
        let buckets = Tensor::from_vec(buckets, &[2 * self.max_distance + 1])?;
        let by_distance = module.embedding("relative_attention_bias", &buckets).transpose();
        let ahead = Tensor::iota(past + tokens) - (Tensor::iota(tokens) + past).unsqueeze(1);
        Ok(by_distance.take(1, &(ahead.clip(-limit, limit) + limit)).unsqueeze(0))
    }

    fn buckets_each_way(&self) -> usize {
        if self.is_causal { self.buckets } else { self.buckets / 2 }
    }

    /// Near keys have a bucket each, and far ones share buckets on a logarithmic scale. That is worked out in f32, as it
    /// was in training, since some distances lie on an edge.
    fn bucket(&self, ahead: i64) -> usize {
        let buckets = self.buckets_each_way();
        let first = if ahead > 0 && !self.is_causal { buckets } else { 0 };
        let distance = if self.is_causal { (-ahead).max(0) } else { ahead.abs() } as usize;
        let exact = buckets / 2;
        if distance < exact {
            return first + distance;
        }
        let share = (distance as f32 / exact as f32).ln() / (self.max_distance as f64 / exact as f64).ln() as f32;
        first + (exact + (share * (buckets - exact) as f32) as usize).min(buckets - 1)
    }
}
