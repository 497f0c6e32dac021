//! Multi-head attention, with grouped queries, masks and a KV cache.

use tensorweft_graph::{DType, Error, Result};
use tensorweft_runtime::{AttentionOptions, Tensor, sizes};

use crate::builder::Builder;
use crate::module::Module;

/// What a mask of `[batch, keys]` adds to the scores, as `[batch, 1, 1, keys]`.
pub(crate) fn padding_bias(mask: &Tensor) -> Tensor {
    mask.equal(0).select(&Tensor::full(f32::MIN, &[]), 0).unsqueeze(1).unsqueeze(1)
}

/// What a decoder attends to of its encoder.
pub(crate) struct Memory {
    pub(crate) states: Tensor,
    pub(crate) bias: Option<Tensor>,
}

#[derive(Clone, Copy)]
pub(crate) struct Attention {
    pub(crate) heads: usize,
    /// Fewer than `heads` where queries are grouped.
    pub(crate) kv_heads: usize,
    /// By default, one over the root of a head's size.
    pub(crate) scale: Option<f32>,
    /// Causal attention has a KV cache while the model decodes.
    pub(crate) is_causal: bool,
    /// How many positions away a key may be.
    pub(crate) window: Option<usize>,
    pub(crate) dropout: f64,
    /// Whether the projections of queries, keys, values and the result have biases.
    pub(crate) biases: [bool; 4],
}

impl Attention {
    pub(crate) fn new(heads: usize, dropout: f64) -> Self {
        Self { heads, kv_heads: heads, scale: None, is_causal: false, window: None, dropout, biases: [true; 4] }
    }

    /// A whole block, whose four projections have these `names`. The first three have an input each.
    pub(crate) fn apply(
        &self,
        module: &Module,
        names: [&str; 4],
        inputs: [&Tensor; 3],
        bias: Option<&Tensor>,
    ) -> Result<Tensor> {
        let heads = self.project(module, names, inputs)?;
        self.attend(module.builder, heads, bias).map(|mixed| module.linear_with(names[3], &mixed, self.biases[3]))
    }

    /// Queries, keys and values, each `[batch, heads, tokens, size]`.
    pub(crate) fn project(&self, module: &Module, names: [&str; 4], inputs: [&Tensor; 3]) -> Result<[Tensor; 3]> {
        self.split_heads([0, 1, 2].map(|at| module.linear_with(names[at], inputs[at], self.biases[at])))
    }

    /// The same from one projection that has all three side by side.
    pub(crate) fn split_fused(&self, fused: &Tensor) -> Result<[Tensor; 3]> {
        let width = fused.size(-1)? / 3;
        self.split_heads([0, 1, 2].map(|at| fused.narrow(-1, &width * at, &width)))
    }

    fn split_heads(&self, [queries, keys, values]: [Tensor; 3]) -> Result<[Tensor; 3]> {
        let split = |x: Tensor, heads: usize| {
            let width = x.size(-1)?.value()?;
            if !width.is_multiple_of(heads) || !self.heads.is_multiple_of(heads) {
                let message = format!("{width} features do not make {heads} heads for {} of queries", self.heads);
                return Err(Error::invalid(message).with_help("correct the numbers of heads in config.json"));
            }
            Ok(x.view(&sizes![x.size(0)?, x.size(1)?, heads, width / heads]).permute(&[0, 2, 1, 3]))
        };
        Ok([split(queries, self.heads)?, split(keys, self.kv_heads)?, split(values, self.kv_heads)?])
    }

    /// Gives `[batch, tokens, heads · size]`. `bias` has four axes, and one head or one for each KV head.
    pub(crate) fn attend(&self, builder: &Builder, heads: [Tensor; 3], bias: Option<&Tensor>) -> Result<Tensor> {
        let [mut queries, mut keys, mut values] = heads;
        if self.is_causal {
            [keys, values] = builder.with_past(&keys, &values);
        }
        let [batch, tokens, size] = [queries.size(0)?, queries.size(2)?, queries.size(3)?];
        let mut bias = bias.cloned();
        if self.kv_heads < self.heads {
            // The heads of a group get an axis, along which their keys and values only broadcast.
            queries = queries.view(&sizes![&batch, self.kv_heads, self.heads / self.kv_heads, &tokens, &size]);
            [keys, values] = [keys, values].map(|x| x.unsqueeze(2));
            bias = bias.map(|bias| bias.unsqueeze(2));
        }
        let scale = self.scale.unwrap_or((size.value()? as f32).sqrt().recip());
        let mixed = if builder.is_training() && self.dropout > 0.0 {
            let scores = queries.matmul(&keys.transpose()) * scale;
            let scores = self.hide(&bias.into_iter().fold(scores, |scores, bias| scores + bias))?;
            builder.dropout(&scores.softmax(-1), self.dropout).matmul(&values)
        } else {
            let mut options = AttentionOptions::default().scale(scale).causal(self.is_causal);
            if let Some(distance) = self.window {
                options = options.window(distance);
            }
            queries.attention_with(&keys, &values, bias.as_ref(), options)
        };
        let mixed = mixed.view(&sizes![&batch, self.heads, &tokens, &size]).permute(&[0, 2, 1, 3]);
        Ok(mixed.view(&sizes![batch, tokens, size * self.heads]))
    }

    /// The scores with those of hidden keys at minus infinity.
    fn hide(&self, scores: &Tensor) -> Result<Tensor> {
        let ahead = Tensor::iota(scores.size(-1)?) - Tensor::iota(scores.size(-2)?).unsqueeze(1);
        let hidden = self.is_causal.then(|| ahead.greater(0));
        let too_far = self.window.map(|distance| ahead.abs().greater(distance as i64));
        let lowest = Tensor::filled(f32::NEG_INFINITY, DType::F32, &[]);
        Ok(hidden.iter().chain(&too_far).fold(scores.clone(), |scores, hidden| hidden.select(&lowest, scores)))
    }
}
