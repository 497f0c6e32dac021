//! Attention of a sequence to itself.

use tensorweft_graph::Error;
use tensorweft_runtime::{Tensor, sizes};

use super::{Dense, Layer};
use crate::{LayerId, Scope, attempt};

/// Multi-head attention over `[batch, tokens, width]`, between the dense layers `query`, `key`, `value` and `output`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct SelfAttention {
    id: LayerId,
    heads: usize,
    causal: bool,
    mask: Option<usize>,
}

impl SelfAttention {
    /// `heads` must divide the width.
    pub fn new(heads: usize) -> Self {
        Self { id: LayerId::unique(), heads, causal: false, mask: None }
    }

    /// Lets a token see only itself and those before it.
    pub fn causal(self) -> Self {
        Self { causal: true, id: LayerId::unique(), ..self }
    }

    /// Hides the tokens at which the network's input at `position`, of `[batch, tokens]`, is zero. For a second
    /// sequence, [`Scope::apply_with`] puts its own mask at that position.
    pub fn mask_input(self, position: usize) -> Self {
        Self { mask: Some(position), id: LayerId::unique(), ..self }
    }
}

impl Layer for SelfAttention {
    fn forward(&self, x: &Tensor, scope: &Scope) -> Tensor {
        let scope = &scope.owned_by(self.id);
        attempt(|| {
            let shape = x.sizes()?;
            let (batch, tokens, width) = match &shape[..] {
                [batch, tokens, width] if width.value()?.checked_rem(self.heads) == Some(0) => {
                    (batch, tokens, width.value()?)
                }
                _ => {
                    return Err(Error::invalid(format!(
                        "its input has shape {shape:?}, and it takes [batch, tokens, a multiple of {}]",
                        self.heads
                    )));
                }
            };
            let [query, key, value] = ["query", "key", "value"].map(|name| {
                scope
                    .apply(name, &Dense::new(width), x)
                    .view(&sizes![batch, tokens, self.heads, width / self.heads])
                    .permute(&[0, 2, 1, 3])
            });
            let places = Tensor::iota(tokens);
            // A token always sees itself, so that no row is all masked.
            let padding = self.mask.map(|position| {
                places.unsqueeze(1).equal(&places).select(
                    &Tensor::full(false, &[]),
                    scope.input(position).equal(0).view(&sizes![batch, 1, 1, tokens]),
                )
            });
            let bias =
                padding.map(|hidden| hidden.select(&Tensor::full(f32::NEG_INFINITY, &[]), 0).cast(scope.precision()));
            let attend = if self.causal { Tensor::causal_attention } else { Tensor::attention };
            let mixed =
                attend(&query, &key, &value, bias.as_ref()).permute(&[0, 2, 1, 3]).view(&sizes![batch, tokens, width]);
            Ok(scope.apply("output", &Dense::new(width), &mixed))
        })
    }
}
