//! T5, with version 1.1 and Flan-T5.

use tensorweft_graph::Result;
use tensorweft_runtime::Tensor;

use super::Family;
use crate::Head;
use crate::blocks::inputs::Text;
use crate::blocks::{Activation, Attention, Memory, Mlp, RelativeBias};
use crate::builder::Builder;
use crate::module::Module;
use crate::weights::Weight;

pub(super) const T5: Family = Family {
    model_type: "t5",
    class: "T5",
    prefixes: &[],
    heads: &[Head::Base, Head::Seq2Seq, Head::Encoder],
    lora_targets: &["q", "v"],
    renamed_on_load: &[],
    has_transposed_weights: false,
    build,
};

const PROJECTIONS: [&str; 4] = ["q", "k", "v", "o"];

fn build(builder: &Builder) -> Result<()> {
    let Builder { config, .. } = builder;
    let text = Text::declare(builder)?;
    let width = config.count("d_model", 512)?;
    let states = if builder.is_decoding() {
        stack(builder, &text, Some(&Memory::declare(builder, width, true)))?
    } else if builder.head == Head::Encoder {
        stack(builder, &text, None)?
    } else {
        let target = Text::declare_target(builder);
        stack(builder, &target, Some(&Memory { states: stack(builder, &text, None)?, bias: text.bias() }))?
    };
    if builder.head != Head::Seq2Seq {
        builder.output("last_hidden_state", &states);
        return Ok(());
    }
    // Version 5 of transformers writes that all are tied, and says apart whether they once were.
    let is_tied = config.flag("scale_decoder_outputs", config.flag("tie_word_embeddings", true)?)?;
    let states = if is_tied { states / (width as f64).sqrt() } else { states };
    let top = builder.top();
    let words = if top.has("lm_head.weight") && !is_tied { top.weight("lm_head.weight") } else { embedding(builder) };
    builder.output("logits", &words.project(&states));
    Ok(())
}

fn embedding(builder: &Builder) -> Weight {
    builder.body().first_weight(&["shared.weight", "encoder.embed_tokens.weight"])
}

/// The decoder if there is a `memory`, and else the encoder.
fn stack(builder: &Builder, text: &Text, memory: Option<&Memory>) -> Result<Tensor> {
    let Builder { config, .. } = builder;
    let is_causal = memory.is_some();
    let module = builder.body().at(if is_causal { "decoder" } else { "encoder" });
    let depth = config.count("num_layers", 6)?;
    let blocks = module.list("block", if is_causal { config.count("num_decoder_layers", depth)? } else { depth })?;
    let dropout = config.rate("dropout_rate", 0.1)?;
    let epsilon = config.epsilon("layer_norm_epsilon", 1e-6)?;
    let cross_attention =
        Attention { scale: Some(1.0), biases: [false; 4], ..Attention::new(config.count("num_heads", 8)?, dropout) };
    let attention = Attention { is_causal, ..cross_attention };

    let form = config.text("feed_forward_proj", "relu")?;
    let activation = if form == "gated-gelu" { "gelu_new" } else { form.trim_start_matches("gated-") };
    let activation = Activation::named(config.text("dense_act_fn", activation)?);
    let mlp = Mlp {
        activation: activation.ok_or_else(|| config.unsupported("feed_forward_proj"))?,
        dropout,
        has_bias: false,
    };

    let relative = RelativeBias {
        buckets: config.count("relative_attention_num_buckets", 32)?,
        max_distance: config.count("relative_attention_max_distance", 128)?,
        is_causal,
    };
    let relative = relative.apply(&blocks[0].at("layer.0.SelfAttention"), &text.length()?, &builder.past_length())?;
    let bias = text.bias().into_iter().fold(relative, |bias, padding| bias + padding);

    let residual = |layer: Module, x: Tensor, branch: &dyn Fn(&Module, &Tensor) -> Result<Tensor>| {
        Result::Ok(&x + builder.dropout(&branch(&layer, &layer.rms_norm("layer_norm", &x, epsilon, 0.0))?, dropout))
    };
    let mut x = builder.dropout(&embedding(builder).rows(&text.ids), dropout);
    for block in blocks {
        x = residual(block.at("layer.0"), x, &|layer, x| {
            attention.apply(&layer.at("SelfAttention"), PROJECTIONS, [x; 3], Some(&bias))
        })?;
        if let Some(Memory { states, bias }) = memory {
            x = residual(block.at("layer.1"), x, &|layer, x| {
                cross_attention.apply(&layer.at("EncDecAttention"), PROJECTIONS, [x, states, states], bias.as_ref())
            })?;
        }
        x = residual(block.at(if is_causal { "layer.2" } else { "layer.1" }), x, &|layer, x| {
            let dense = layer.at("DenseReluDense");
            Ok(if form.starts_with("gated-") {
                mlp.gated(&dense, ["wi_0", "wi_1", "wo"], x)
            } else {
                mlp.apply(&dense, ["wi", "wo"], x)
            })
        })?;
    }
    Ok(builder.dropout(&module.rms_norm("final_layer_norm", &x, epsilon, 0.0), dropout))
}
