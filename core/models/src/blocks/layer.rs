//! The usual layer of a transformer. Most families differ only in what they call its parts.

use tensorweft_graph::Result;
use tensorweft_runtime::Tensor;

use super::{Activation, Attention, Memory};
use crate::module::Module;

pub(crate) struct LayerNames {
    /// The projections of queries, keys, values and the result.
    pub(crate) attention: [&'static str; 4],
    pub(crate) attention_norm: &'static str,
    pub(crate) mlp: [&'static str; 2],
    pub(crate) mlp_norm: &'static str,
}

impl LayerNames {
    /// Those that BART, Whisper and DETR have from fairseq.
    pub(crate) const FAIRSEQ: Self = Self {
        attention: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.out_proj"],
        attention_norm: "self_attn_layer_norm",
        mlp: ["fc1", "fc2"],
        mlp_norm: "final_layer_norm",
    };
    pub(crate) const CROSS_ATTENTION: [&'static str; 4] =
        ["encoder_attn.q_proj", "encoder_attn.k_proj", "encoder_attn.v_proj", "encoder_attn.out_proj"];
    pub(crate) const CROSS_ATTENTION_NORM: &'static str = "encoder_attn_layer_norm";
}

/// A residual connection and its layer norm.
#[derive(Clone, Copy)]
pub(crate) struct Residual {
    /// Whether the branch's input is normalised, rather than the sum.
    pub(crate) is_pre_norm: bool,
    pub(crate) epsilon: f32,
    pub(crate) dropout: f64,
}

impl Residual {
    pub(crate) fn apply(
        &self,
        module: &Module,
        norm: &str,
        x: &Tensor,
        branch: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let normalised = |x: &Tensor| module.layer_norm(norm, x, self.epsilon);
        let input = if self.is_pre_norm { normalised(x) } else { x.clone() };
        let sum = x + module.builder.dropout(&branch(&input)?, self.dropout);
        Ok(if self.is_pre_norm { sum } else { normalised(&sum) })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Mlp {
    pub(crate) activation: Activation,
    /// After the activation.
    pub(crate) dropout: f64,
    pub(crate) has_bias: bool,
}

impl Mlp {
    pub(crate) fn new(activation: Activation) -> Self {
        Self { activation, dropout: 0.0, has_bias: true }
    }

    pub(crate) fn apply(&self, module: &Module, [up, down]: [&str; 2], x: &Tensor) -> Tensor {
        self.down(module, down, &self.activation.apply(&module.linear_with(up, x, self.has_bias)))
    }

    /// A gated linear unit, such as SwiGLU.
    pub(crate) fn gated(&self, module: &Module, [gate, up, down]: [&str; 3], x: &Tensor) -> Tensor {
        let [gate, up] = [gate, up].map(|name| module.linear_with(name, x, self.has_bias));
        self.down(module, down, &(self.activation.apply(&gate) * up))
    }

    /// The same with one projection, whose first half is the gate.
    pub(crate) fn fused_gated(&self, module: &Module, [both, down]: [&str; 2], x: &Tensor) -> Result<Tensor> {
        let both = module.linear_with(both, x, self.has_bias);
        let width = both.size(-1)? / 2;
        let hidden = self.activation.apply(&both.narrow(-1, 0, &width)) * both.narrow(-1, &width, &width);
        Ok(self.down(module, down, &hidden))
    }

    fn down(&self, module: &Module, name: &str, hidden: &Tensor) -> Tensor {
        module.linear_with(name, &module.builder.dropout(hidden, self.dropout), self.has_bias)
    }
}

/// Self-attention, then attention to an encoder if there is one, and an MLP.
pub(crate) struct Layer {
    pub(crate) names: &'static LayerNames,
    pub(crate) attention: Attention,
    pub(crate) mlp: Mlp,
    pub(crate) residual: Residual,
}

impl Layer {
    /// One such layer for each of `modules`, in turn.
    pub(crate) fn stack(
        &self,
        modules: &[Module],
        mut x: Tensor,
        bias: Option<&Tensor>,
        memory: Option<&Memory>,
    ) -> Result<Tensor> {
        let Self { names, attention, mlp, residual } = self;
        let cross_attention = Attention { is_causal: false, ..*attention };
        for module in modules {
            x = residual
                .apply(module, names.attention_norm, &x, |x| attention.apply(module, names.attention, [x; 3], bias))?;
            if let Some(Memory { states, bias }) = memory {
                x = residual.apply(module, LayerNames::CROSS_ATTENTION_NORM, &x, |x| {
                    cross_attention.apply(module, LayerNames::CROSS_ATTENTION, [x, states, states], bias.as_ref())
                })?;
            }
            x = residual.apply(module, names.mlp_norm, &x, |x| Ok(mlp.apply(module, names.mlp, x)))?;
        }
        Ok(x)
    }
}
