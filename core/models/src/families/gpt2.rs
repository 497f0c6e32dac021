//! GPT-2.

use tensorweft_graph::Result;

use super::{DECODER_HEADS, Family};
use crate::blocks::inputs::Text;
use crate::blocks::{Activation, Attention, Residual, heads};
use crate::builder::Builder;

pub(super) const GPT2: Family = Family {
    model_type: "gpt2",
    class: "GPT2",
    prefixes: &["transformer."],
    heads: DECODER_HEADS,
    lora_targets: &["c_attn"],
    renamed_on_load: &[],
    has_transposed_weights: true,
    build,
};

fn build(builder: &Builder) -> Result<()> {
    let Builder { config, .. } = builder;
    config.require("add_cross_attention", false)?;
    let body = builder.body();
    let text = Text::declare(builder)?;
    let activation = Activation::read(config, "activation_function", "gelu_new")?;
    let epsilon = config.epsilon("layer_norm_epsilon", 1e-5)?;
    let residual = Residual { is_pre_norm: true, epsilon, dropout: config.rate("resid_pdrop", 0.1)? };
    let plain = Attention::new(config.count("n_head", 12)?, config.rate("attn_pdrop", 0.1)?);
    let is_scaled = config.flag("scale_attn_weights", true)?;
    let is_scaled_by_depth = config.flag("scale_attn_by_inverse_layer_idx", false)?;

    let embedded = body.embedding("wte", &text.ids) + text.position_embeddings(&body, "wpe", 0)?;
    let head_size = embedded.size(2)?.value()? / plain.heads;
    let scale = if is_scaled { (head_size as f32).sqrt().recip() } else { 1.0 };
    let mut x = builder.dropout(&embedded, config.rate("embd_pdrop", 0.1)?);
    let bias = text.bias();
    for (number, layer) in body.list("h", config.count("n_layer", 12)?)?.iter().enumerate() {
        let scale = if is_scaled_by_depth { scale / (number + 1) as f32 } else { scale };
        let attention = Attention { is_causal: true, scale: Some(scale), ..plain };
        x = residual.apply(layer, "ln_1", &x, |x| {
            let heads = attention.split_fused(&layer.transposed_linear("attn.c_attn", x))?;
            Ok(layer.transposed_linear("attn.c_proj", &attention.attend(builder, heads, bias.as_ref())?))
        })?;
        x = residual.apply(layer, "ln_2", &x, |x| {
            Ok(layer.transposed_linear("mlp.c_proj", &activation.apply(&layer.transposed_linear("mlp.c_fc", x))))
        })?;
    }
    let states = body.layer_norm("ln_f", &x, epsilon);
    heads::on_decoder(builder, &states, &text, || {
        Ok(heads::output_embedding(&builder.top(), "lm_head", &body.weight("wte.weight"), true)?.project(&states))
    })
}
