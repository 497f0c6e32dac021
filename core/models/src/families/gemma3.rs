//! The language model of Gemma 3: norms on both sides of each branch, and a sliding window in most layers.

use serde_json::json;
use tensorweft_graph::Result;

use super::Family;
use super::llama::{LLAMA, MLP, PROJECTIONS};
use crate::blocks::inputs::Text;
use crate::blocks::{Activation, Attention, LayerKind, Mlp, Rotary, heads};
use crate::builder::Builder;
use crate::config::Config;

pub(super) const GEMMA3: Family = Family {
    model_type: "gemma3_text",
    class: "Gemma3",
    prefixes: &["model.", "language_model.model."],
    build,
    ..LLAMA
};

/// The `model_type` of checkpoints that also have a vision tower.
pub(super) const MULTIMODAL: &str = "gemma3";
/// A norm's weight is its scale less this.
const NORM_OFFSET: f32 = 1.0;

/// Such a checkpoint's configuration, as that of its language model alone.
pub(super) fn language_model(config: &Config) -> Result<Config> {
    let mut text = config.section("text_config")?;
    text.settings.insert("model_type".into(), GEMMA3.model_type.into());
    text.settings.insert("architectures".into(), json!(["Gemma3ForCausalLM"]));
    Ok(text)
}

fn build(builder: &Builder) -> Result<()> {
    let Builder { config, .. } = builder;
    config.require("attn_logit_softcapping", ())?;
    config.require("use_bidirectional_attention", false)?;
    config.require("is_causal", true)?;
    let body = builder.body();
    let text = Text::declare(builder)?;
    let layers = body.list("layers", config.count("num_hidden_layers", 26)?)?;
    let period = config.count("sliding_window_pattern", 6)?;
    let kinds = LayerKind::read(config, layers.len(), |layer| (layer + 1) % period != 0)?;
    let epsilon = config.epsilon("rms_norm_eps", 1e-6)?;
    let mlp = Mlp { has_bias: false, ..Mlp::new(Activation::read(config, "hidden_activation", "gelu_pytorch_tanh")?) };

    let full = Attention {
        kv_heads: config.count("num_key_value_heads", 4)?,
        scale: Some(config.number("query_pre_attn_scalar", 256.0)?.sqrt().recip() as f32),
        is_causal: true,
        biases: [config.flag("attention_bias", false)?; 4],
        ..Attention::new(config.count("num_attention_heads", 8)?, config.rate("attention_dropout", 0.0)?)
    };
    let sliding = Attention { window: Some(config.count("sliding_window", 4096)? - 1), ..full };
    let head_size = config.count("head_dim", 256)?;
    let rotary = |kind, old_settings| Rotary::read(config, kind, old_settings, head_size, &text.positions()?);
    let full_rotary = rotary(LayerKind::Full, (config.number("rope_theta", 1e6)?, true))?;
    let sliding_rotary = rotary(LayerKind::Sliding, (config.number("rope_local_base_freq", 1e4)?, false))?;

    let embedded = body.embedding("embed_tokens", &text.ids);
    let mut x = &embedded * (embedded.size(2)?.value()? as f64).sqrt();
    let bias = text.bias();
    for (layer, kind) in layers.iter().zip(kinds) {
        let norm = |name: &str, x: &_| layer.rms_norm(name, x, epsilon, NORM_OFFSET);
        let (attention, rotary) =
            if kind == LayerKind::Full { (full, &full_rotary) } else { (sliding, &sliding_rotary) };
        let [queries, keys, values] = attention.project(layer, PROJECTIONS, [&norm("input_layernorm", &x); 3])?;
        let heads = rotary.apply([norm("self_attn.q_norm", &queries), norm("self_attn.k_norm", &keys), values]);
        let mixed = attention.attend(builder, heads, bias.as_ref())?;
        x = x + norm("post_attention_layernorm", &layer.linear_with(PROJECTIONS[3], &mixed, attention.biases[3]));
        x = &x + norm("post_feedforward_layernorm", &mlp.gated(layer, MLP, &norm("pre_feedforward_layernorm", &x)));
    }
    let states = body.rms_norm("norm", &x, epsilon, NORM_OFFSET);
    heads::on_decoder(builder, &states, &text, || {
        let embedding = body.weight("embed_tokens.weight");
        let logits = heads::output_embedding(&builder.top(), "lm_head", &embedding, true)?.project(&states);
        Ok(match config.optional_number("final_logit_softcapping")? {
            Some(cap) => (logits / cap).tanh() * cap,
            None => logits,
        })
    })
}
