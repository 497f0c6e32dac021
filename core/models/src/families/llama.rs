//! Llama, and the families that differ from it in a few settings: Mistral, Qwen 2 and Qwen 3.

use tensorweft_graph::Result;

use super::{DECODER_HEADS, Family};
use crate::blocks::inputs::Text;
use crate::blocks::{Activation, Attention, LayerKind, Mlp, Rotary, heads};
use crate::builder::Builder;
use crate::config::Config;

pub(super) const LLAMA: Family = Family {
    model_type: "llama",
    class: "Llama",
    prefixes: &["model."],
    heads: DECODER_HEADS,
    lora_targets: &["q_proj", "v_proj"],
    renamed_on_load: &[],
    has_transposed_weights: false,
    build: |builder| build(builder, &llama(builder.config)?),
};
pub(super) const MISTRAL: Family = Family {
    model_type: "mistral",
    class: "Mistral",
    build: |builder| build(builder, &mistral(builder.config)?),
    ..LLAMA
};
pub(super) const QWEN2: Family =
    Family { model_type: "qwen2", class: "Qwen2", build: |builder| build(builder, &qwen2(builder.config)?), ..LLAMA };
pub(super) const QWEN3: Family =
    Family { model_type: "qwen3", class: "Qwen3", build: |builder| build(builder, &qwen3(builder.config)?), ..LLAMA };

pub(super) const PROJECTIONS: [&str; 4] =
    ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj"];
pub(super) const MLP: [&str; 3] = ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"];

#[derive(Default)]
struct Variant {
    /// If the configuration has none. By default, one for each head of queries.
    usual_kv_heads: Option<usize>,
    attention_biases: [bool; 4],
    has_mlp_bias: bool,
    /// Whether each head of queries and of keys is normalised.
    has_head_norms: bool,
    /// The keys that a sliding layer sees, and the first such layer.
    window: Option<(usize, usize)>,
}

fn llama(config: &Config) -> Result<Variant> {
    let attention_biases = [config.flag("attention_bias", false)?; 4];
    Ok(Variant { attention_biases, has_mlp_bias: config.flag("mlp_bias", false)?, ..Variant::default() })
}

fn mistral(config: &Config) -> Result<Variant> {
    let window = config.nullable_count("sliding_window", 4096)?.map(|keys| (keys, 0));
    Ok(Variant { usual_kv_heads: Some(8), window, ..Variant::default() })
}

fn qwen2(config: &Config) -> Result<Variant> {
    let mut window = None;
    if config.flag("use_sliding_window", false)? {
        window = config.nullable_count("sliding_window", 4096)?.zip(Some(config.index("max_window_layers", 28)?));
    }
    Ok(Variant { attention_biases: [true, true, true, false], window, ..Variant::default() })
}

fn qwen3(config: &Config) -> Result<Variant> {
    Ok(Variant { attention_biases: [config.flag("attention_bias", false)?; 4], has_head_norms: true, ..qwen2(config)? })
}

fn build(builder: &Builder, variant: &Variant) -> Result<()> {
    let Builder { config, .. } = builder;
    config.require("is_causal", true)?;
    let body = builder.body();
    let text = Text::declare(builder)?;
    let layers = body.list("layers", config.count("num_hidden_layers", 32)?)?;
    let kinds = LayerKind::read(config, layers.len(), |layer| variant.window.is_some_and(|(_, first)| layer >= first))?;
    let epsilon = config.epsilon("rms_norm_eps", 1e-6)?;
    let mlp = Mlp { has_bias: variant.has_mlp_bias, ..Mlp::new(Activation::read(config, "hidden_act", "silu")?) };
    let query_heads = config.count("num_attention_heads", 32)?;
    let full = Attention {
        kv_heads: config.count("num_key_value_heads", variant.usual_kv_heads.unwrap_or(query_heads))?,
        is_causal: true,
        biases: variant.attention_biases,
        ..Attention::new(query_heads, config.rate("attention_dropout", 0.0)?)
    };
    let sliding = Attention { window: variant.window.map(|(keys, _)| keys - 1), ..full };
    let head_size = layers[0].weight("self_attn.q_proj.weight").stored.size(0)?.value()? / query_heads;
    let theta = config.number("rope_theta", 10_000.0)?;
    let rotary = Rotary::read(config, LayerKind::Full, (theta, true), head_size, &text.positions()?)?;

    let mut x = body.embedding("embed_tokens", &text.ids);
    let bias = text.bias();
    for (layer, kind) in layers.iter().zip(kinds) {
        let norm = |name: &str, x: &_| layer.rms_norm(name, x, epsilon, 0.0);
        let attention = if kind == LayerKind::Full { full } else { sliding };
        let [mut queries, mut keys, values] =
            attention.project(layer, PROJECTIONS, [&norm("input_layernorm", &x); 3])?;
        if variant.has_head_norms {
            queries = norm("self_attn.q_norm", &queries);
            keys = norm("self_attn.k_norm", &keys);
        }
        let mixed = attention.attend(builder, rotary.apply([queries, keys, values]), bias.as_ref())?;
        x = x + layer.linear_with(PROJECTIONS[3], &mixed, attention.biases[3]);
        x = &x + mlp.gated(layer, MLP, &norm("post_attention_layernorm", &x));
    }
    let states = body.rms_norm("norm", &x, epsilon, 0.0);
    heads::on_decoder(builder, &states, &text, || {
        let embedding = body.weight("embed_tokens.weight");
        Ok(heads::output_embedding(&builder.top(), "lm_head", &embedding, false)?.project(&states))
    })
}
