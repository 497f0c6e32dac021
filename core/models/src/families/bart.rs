//! BART.

use tensorweft_graph::{DType, Result};
use tensorweft_runtime::{Tensor, sizes};

use super::Family;
use crate::Head;
use crate::blocks::inputs::Text;
use crate::blocks::{Activation, Attention, Layer, LayerNames, Memory, Mlp, Residual, heads};
use crate::builder::Builder;
use crate::config::Config;
use crate::weights::Weight;

pub(super) const BART: Family = Family {
    model_type: "bart",
    class: "Bart",
    prefixes: &["model."],
    heads: &[Head::Base, Head::Seq2Seq, Head::Encoder, Head::SequenceClassification],
    lora_targets: &["q_proj", "v_proj"],
    renamed_on_load: &[],
    has_transposed_weights: false,
    build,
};

/// The row of position 0.
const FIRST_POSITION: usize = 2;

fn build(builder: &Builder) -> Result<()> {
    let Builder { config, .. } = builder;
    let text = Text::declare(builder)?;
    let states = if builder.is_decoding() {
        stack(builder, &text, Some(&Memory::declare(builder, config.count("d_model", 1024)?, true)))?
    } else if builder.head == Head::Encoder {
        stack(builder, &text, None)?
    } else {
        let target =
            if builder.head == Head::Seq2Seq { Text::declare_target(builder) } else { shifted(config, &text)? };
        stack(builder, &target, Some(&Memory { states: stack(builder, &text, None)?, bias: text.bias() }))?
    };

    let top = builder.top();
    match builder.head {
        Head::Seq2Seq => {
            let logits =
                heads::output_embedding(&top, "lm_head", &embedding(builder, "decoder")?, true)?.project(&states);
            let has_bias = top.has("final_logits_bias");
            builder.output("logits", &if has_bias { logits + top.buffer("final_logits_bias") } else { logits });
        }
        Head::SequenceClassification => {
            let head = top.at("classification_head");
            let dropout = config.rate("classifier_dropout", 0.0)?;
            let last = heads::last_token_where(&states, &text.ids.equal(config.index("eos_token_id", 2)? as i64))?;
            let pooled = head.head_linear("dense", &builder.dropout(&last, dropout), true).tanh();
            builder.output("logits", &head.classifier("out_proj", &builder.dropout(&pooled, dropout), true));
        }
        _ => builder.output("last_hidden_state", &states),
    }
    Ok(())
}

/// The decoder's input where none is given: the encoder's, one step later.
fn shifted(config: &Config, text: &Text) -> Result<Text> {
    let start = config.index("decoder_start_token_id", 2)? as i64;
    let start = Tensor::filled(start, DType::I64, &sizes![text.ids.size(0)?, 1]);
    Ok(Text::unmasked(Tensor::concat(&[&start, &text.ids], 1).narrow(1, 0, text.length()?)))
}

fn embedding(builder: &Builder, side: &str) -> Result<Weight> {
    Ok(match builder.config.flag("tie_word_embeddings", true)? {
        true => builder.body().first_weight(&[
            "shared.weight",
            "decoder.embed_tokens.weight",
            "encoder.embed_tokens.weight",
        ]),
        false => builder.body().first_weight(&[&format!("{side}.embed_tokens.weight"), "shared.weight"]),
    })
}

/// The decoder if there is a `memory`, and else the encoder.
fn stack(builder: &Builder, text: &Text, memory: Option<&Memory>) -> Result<Tensor> {
    let Builder { config, .. } = builder;
    let side = if memory.is_some() { "decoder" } else { "encoder" };
    let module = builder.body().at(side);
    let mut layer = layer(config, side, &Defaults { heads: 16, activation: "gelu", dropout: 0.1 })?;
    layer.attention.is_causal = memory.is_some();
    let mut embedded = embedding(builder, side)?.rows(&text.ids);
    if config.flag("scale_embedding", false)? {
        embedded = &embedded * (embedded.size(2)?.value()? as f64).sqrt();
    }
    let embedded = embedded + text.position_embeddings(&module, "embed_positions", FIRST_POSITION)?;
    let x = module.layer_norm("layernorm_embedding", &embedded, layer.residual.epsilon);
    let layers = module.list("layers", config.count(&format!("{side}_layers"), 12)?)?;
    layer.stack(&layers, builder.dropout(&x, layer.residual.dropout), text.bias().as_ref(), memory)
}

pub(super) struct Defaults {
    pub(super) heads: usize,
    pub(super) activation: &'static str,
    pub(super) dropout: f64,
}

/// The layer of the `side` "encoder" or "decoder", of a configuration that has BART's settings.
pub(super) fn layer(config: &Config, side: &str, defaults: &Defaults) -> Result<Layer> {
    let heads = config.count(&format!("{side}_attention_heads"), defaults.heads)?;
    let activation = Activation::read(config, "activation_function", defaults.activation)?;
    Ok(Layer {
        names: &LayerNames::FAIRSEQ,
        attention: Attention::new(heads, config.rate("attention_dropout", 0.0)?),
        mlp: Mlp { dropout: config.rate("activation_dropout", 0.0)?, ..Mlp::new(activation) },
        residual: Residual { is_pre_norm: false, epsilon: 1e-5, dropout: config.rate("dropout", defaults.dropout)? },
    })
}
