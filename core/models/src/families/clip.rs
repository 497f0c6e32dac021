//! CLIP: a tower for texts and one for images.

use tensorweft_graph::{DType, Result};
use tensorweft_runtime::Tensor;

use super::Family;
use crate::Head;
use crate::blocks::inputs::{self, Text};
use crate::blocks::{Activation, Attention, Layer, LayerNames, Mlp, Residual, heads};
use crate::builder::Builder;
use crate::config::Config;

pub(super) const CLIP: Family = Family {
    model_type: "clip",
    class: "CLIP",
    prefixes: &[],
    heads: &[Head::Base, Head::TextTower, Head::VisionTower],
    lora_targets: &["q_proj", "v_proj"],
    renamed_on_load: &[],
    has_transposed_weights: false,
    build,
};

/// Checkpoints of one tower.
pub(super) const CLIP_TEXT: Family = Family { model_type: "clip_text_model", heads: &[Head::TextTower], ..CLIP };
pub(super) const CLIP_VISION: Family = Family { model_type: "clip_vision_model", heads: &[Head::VisionTower], ..CLIP };

const NAMES: LayerNames = LayerNames {
    attention_norm: "layer_norm1",
    mlp: ["mlp.fc1", "mlp.fc2"],
    mlp_norm: "layer_norm2",
    ..LayerNames::FAIRSEQ
};
/// Early configurations have this id for the end of a text, whose token is in truth the last of the vocabulary.
const WRONG_END_TOKEN: usize = 2;

struct Encoded {
    embedding: Tensor,
    states: Tensor,
}

fn build(builder: &Builder) -> Result<()> {
    let vision_config = tower_config(builder.config, "vision_config")?;
    let pixels = |batch| inputs::pixels(builder, &vision_config, batch, Some(vision_config.pair("image_size", 224)?));
    let (name, encoded) = match builder.head {
        Head::TextTower => ("text_embeds", encode_text(builder, &Text::declare(builder)?)?),
        Head::VisionTower => ("image_embeds", encode_image(builder, &vision_config, &pixels("batch_size")?)?),
        _ => {
            let text = Text::declare(builder)?;
            let images = encode_image(builder, &vision_config, &pixels("image_batch_size")?)?;
            compare(builder, &encode_text(builder, &text)?.embedding, &images.embedding);
            return Ok(());
        }
    };
    builder.output(name, &encoded.embedding);
    builder.output("last_hidden_state", &encoded.states);
    Ok(())
}

fn compare(builder: &Builder, texts: &Tensor, images: &Tensor) {
    let [texts, images] = [texts, images].map(|x| x / (x * x).sum(&[1]).sqrt().unsqueeze(1));
    let logits_per_text = texts.matmul(&images.transpose()) * builder.body().tensor("logit_scale").exp();
    builder.output("logits_per_image", &logits_per_text.transpose());
    builder.output("logits_per_text", &logits_per_text);
    builder.output("text_embeds", &texts);
    builder.output("image_embeds", &images);
}

/// In early files, a second section overrides the first.
fn tower_config(config: &Config, key: &str) -> Result<Config> {
    if config.text("model_type", "")? != CLIP.model_type {
        return Ok(config.clone());
    }
    let overriding = format!("{key}_dict");
    config.section(if config.get(&overriding).is_some() { &overriding } else { key })
}

fn layer(config: &Config, usual_heads: usize) -> Result<Layer> {
    Ok(Layer {
        names: &NAMES,
        attention: Attention::new(
            config.count("num_attention_heads", usual_heads)?,
            config.rate("attention_dropout", 0.0)?,
        ),
        mlp: Mlp::new(Activation::read(config, "hidden_act", "quick_gelu")?),
        residual: Residual { is_pre_norm: true, epsilon: config.epsilon("layer_norm_eps", 1e-5)?, dropout: 0.0 },
    })
}

fn encode_text(builder: &Builder, text: &Text) -> Result<Encoded> {
    let config = tower_config(builder.config, "text_config")?;
    let tower = builder.body().at("text_model");
    let mut layer = layer(&config, 8)?;
    layer.attention.is_causal = true;
    let x = tower.embedding("embeddings.token_embedding", &text.ids)
        + text.position_embeddings(&tower, "embeddings.position_embedding", 0)?;
    let layers = tower.list("encoder.layers", config.count("num_hidden_layers", 12)?)?;
    let x = layer.stack(&layers, x, text.bias().as_ref(), None)?;
    let states = tower.layer_norm("final_layer_norm", &x, layer.residual.epsilon);
    let ends = match config.index("eos_token_id", 49_407)? {
        WRONG_END_TOKEN => text.ids.cast(DType::F32).argmax(1),
        end => text.ids.equal(end as i64).cast(DType::F32).argmax(1),
    };
    Ok(Encoded {
        embedding: builder.body().linear_with("text_projection", &heads::token_at(&states, &ends), false),
        states,
    })
}

fn encode_image(builder: &Builder, config: &Config, pixels: &Tensor) -> Result<Encoded> {
    let tower = builder.body().at("vision_model");
    let layer = layer(config, 12)?;
    let names = ["embeddings.patch_embedding", "embeddings.class_embedding"];
    let tokens = inputs::patch_tokens(&tower, names, pixels, config.pair("patch_size", 32)?, false)?;
    let x = tokens + tower.tensor("embeddings.position_embedding.weight");
    // The checkpoints spell it so.
    let x = tower.layer_norm("pre_layrnorm", &x, layer.residual.epsilon);
    let states = layer.stack(&tower.list("encoder.layers", config.count("num_hidden_layers", 12)?)?, x, None, None)?;
    let pooled = tower.layer_norm("post_layernorm", &heads::first_token(&states), layer.residual.epsilon);
    Ok(Encoded { embedding: builder.body().linear_with("visual_projection", &pooled, false), states })
}
