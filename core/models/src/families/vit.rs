//! The vision transformer (ViT).

use tensorweft_graph::Result;

use super::{Family, IMAGE_HEADS};
use crate::Head;
use crate::blocks::{Activation, Attention, Layer, LayerNames, Mlp, Residual, heads, inputs};
use crate::builder::Builder;
use crate::config::Config;

pub(super) const VIT: Family = Family {
    model_type: "vit",
    class: "ViT",
    prefixes: &["vit."],
    heads: IMAGE_HEADS,
    lora_targets: &["query", "value"],
    renamed_on_load: &[
        ("encoder.layer.", "layers."),
        ("attention.query", "q_proj"),
        ("attention.key", "k_proj"),
        ("attention.value", "v_proj"),
        ("attention.output.dense", "attention.o_proj"),
        ("intermediate.dense", "mlp.fc1"),
        ("output.dense", "mlp.fc2"),
    ],
    has_transposed_weights: false,
    build,
};

pub(super) const NAMES: LayerNames = LayerNames {
    attention: [
        "attention.attention.query",
        "attention.attention.key",
        "attention.attention.value",
        "attention.output.dense",
    ],
    attention_norm: "layernorm_before",
    mlp: ["intermediate.dense", "output.dense"],
    mlp_norm: "layernorm_after",
};
pub(super) const PATCHES: [&str; 2] = ["embeddings.patch_embeddings.projection", "embeddings.cls_token"];

fn build(builder: &Builder) -> Result<()> {
    let Builder { config, .. } = builder;
    let body = builder.body();
    let pixels = inputs::pixels(builder, config, "batch_size", Some(config.pair("image_size", 224)?))?;
    let layer = layer(config, 1e-12)?;
    let tokens = inputs::patch_tokens(&body, PATCHES, &pixels, config.pair("patch_size", 16)?, true)?;
    let x = builder.dropout(&(tokens + body.tensor("embeddings.position_embeddings")), layer.residual.dropout);
    let x = layer.stack(&body.list("encoder.layer", config.count("num_hidden_layers", 12)?)?, x, None, None)?;
    let states = body.layer_norm("layernorm", &x, layer.residual.epsilon);

    let class_token = heads::first_token(&states);
    if builder.head == Head::ImageClassification {
        builder.output("logits", &builder.top().classifier("classifier", &class_token, true));
        return Ok(());
    }
    builder.output("last_hidden_state", &states);
    if body.at("pooler").exists() {
        let activation = Activation::read(config, "pooler_act", "tanh")?;
        builder.output("pooler_output", &activation.apply(&body.linear("pooler.dense", &class_token)));
    }
    Ok(())
}

/// The layer of a configuration that has ViT's settings.
pub(super) fn layer(config: &Config, usual_epsilon: f32) -> Result<Layer> {
    let has_bias = config.flag("qkv_bias", true)?;
    let heads = config.count("num_attention_heads", 12)?;
    Ok(Layer {
        names: &NAMES,
        attention: Attention {
            biases: [has_bias, has_bias, has_bias, true],
            ..Attention::new(heads, config.rate("attention_probs_dropout_prob", 0.0)?)
        },
        mlp: Mlp::new(Activation::read(config, "hidden_act", "gelu")?),
        residual: Residual {
            is_pre_norm: true,
            epsilon: config.epsilon("layer_norm_eps", usual_epsilon)?,
            dropout: config.rate("hidden_dropout_prob", 0.0)?,
        },
    })
}
