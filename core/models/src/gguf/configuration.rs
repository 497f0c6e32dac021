//! The `config.json` that a GGUF file's keys amount to. Where a key is absent, llama.cpp's default holds.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tensorweft_formats::gguf::StoredTensor;
use tensorweft_graph::Result;

use super::Architecture;
use super::keys::{Settings, missing, unsupported};

/// What the tensors' shapes say anyway, or what only describes the model.
const DESCRIPTIVE: [&str; 4] = ["feed_forward_length", "vocab_size", "rope.scaling.finetuned", "pooling_type"];
/// No key gives Gemma 3's scale of queries. It differs only in the model that has this many layers.
const GEMMA3_27B_LAYERS: usize = 62;

/// It takes RoPE's table out of `tensors`.
pub(super) fn of(
    architecture: Architecture,
    mut settings: Settings,
    tensors: &mut BTreeMap<String, StoredTensor>,
) -> Result<Value> {
    let layers = settings.count("block_count")?;
    let width = settings.count("embedding_length")?;
    let heads = settings.count("attention.head_count")?;
    let context = settings.count("context_length")?;
    let mut config = match architecture {
        Architecture::Gpt2 => {
            settings.allow("attention.head_count_kv", heads as f64);
            json!({
                "n_layer": layers, "n_embd": width, "n_head": heads, "n_positions": context,
                "layer_norm_epsilon": epsilon(&mut settings, "attention.layer_norm_epsilon")?,
            })
        }
        _ => {
            let head_size = settings.optional_count("attention.key_length")?.unwrap_or(width / heads);
            settings.allow("attention.value_length", head_size as f64);
            settings.allow("rope.dimension_count", head_size as f64);
            json!({
                "num_hidden_layers": layers, "hidden_size": width, "num_attention_heads": heads, "head_dim": head_size,
                "num_key_value_heads": settings.optional_count("attention.head_count_kv")?.unwrap_or(heads),
                "max_position_embeddings": context,
                "rms_norm_eps": epsilon(&mut settings, "attention.layer_norm_rms_epsilon")?,
                "rope_theta": settings.number("rope.freq_base")?.unwrap_or(10_000.0),
                "rope_scaling": rope_scaling(&mut settings, tensors.remove("rope_freqs.weight"))?,
                "attention_bias": tensors.contains_key("blk.0.attn_q.bias"),
                "mlp_bias": tensors.contains_key("blk.0.ffn_up.bias"),
            })
        }
    };
    if architecture == Architecture::Gemma3 {
        let window = settings.optional_count("attention.sliding_window")?;
        let period = settings.optional_count("attention.sliding_window_pattern")?.unwrap_or(6);
        config["sliding_window"] = window.into();
        config["sliding_window_pattern"] = window.map_or(1, |_| period).into();
        config["rope_local_base_freq"] = settings.number("rope.freq_base_swa")?.into();
        config["final_logit_softcapping"] = settings.number("final_logit_softcapping")?.into();
        config["query_pre_attn_scalar"] =
            if layers == GEMMA3_27B_LAYERS { (width / heads).into() } else { config["head_dim"].clone() };
    }
    let (model_type, class) = match architecture {
        Architecture::Llama => ("llama", "LlamaForCausalLM"),
        Architecture::Qwen2 => ("qwen2", "Qwen2ForCausalLM"),
        Architecture::Qwen3 => ("qwen3", "Qwen3ForCausalLM"),
        Architecture::Gemma3 => ("gemma3_text", "Gemma3ForCausalLM"),
        Architecture::Gpt2 => ("gpt2", "GPT2LMHeadModel"),
    };
    config["model_type"] = model_type.into();
    config["architectures"] = json!([class]);
    config["tie_word_embeddings"] = (!tensors.contains_key("output.weight")).into();

    settings.ignore(&DESCRIPTIVE);
    settings.allow("attention.causal", 1.0);
    settings.allow("expert_count", 0.0);
    settings.allow("expert_used_count", 0.0);
    settings.finish().map(|()| config)
}

fn epsilon(settings: &mut Settings, name: &str) -> Result<f64> {
    settings.number(name)?.ok_or_else(|| missing(name))
}

fn rope_scaling(settings: &mut Settings, divisors: Option<StoredTensor>) -> Result<Value> {
    let kind = settings.text("rope.scaling.type")?;
    let factor = settings.number("rope.scaling.factor")?.or(settings.number("rope.scale_linear")?);
    let trained_length = settings.optional_count("rope.scaling.original_context_length")?;
    settings.allow("rope.scaling.attn_factor", 1.0);
    let mut scaling = match (kind.as_deref().unwrap_or("linear"), factor) {
        ("none", _) | ("linear" | "yarn", None) => json!({}),
        ("linear", Some(factor)) => json!({"rope_type": "linear", "factor": factor}),
        ("yarn", Some(factor)) => json!({
            "rope_type": "yarn", "factor": factor, "original_max_position_embeddings": trained_length,
            "beta_fast": settings.number("rope.scaling.yarn_beta_fast")?,
            "beta_slow": settings.number("rope.scaling.yarn_beta_slow")?,
        }),
        (kind, _) => return Err(unsupported("rope.scaling.type", kind)),
    };
    if let Some(StoredTensor { array, format }) = divisors {
        if format.is_some() || array.len() > 1 << 12 {
            return Err(unsupported("rope_freqs.weight", array.ty()));
        }
        scaling["frequency_divisors"] = array.scalars().map(|divisor| divisor.as_f64()).collect();
    }
    Ok(scaling)
}
