//! A GGUF file's tensors under transformers' names, with what llama.cpp's converter did to them undone.

use std::collections::BTreeMap;

use serde_json::Value;
use tensorweft_formats::gguf::StoredTensor;
use tensorweft_graph::{Array, DType, Error, ErrorKind, Result};

use super::Architecture;
use super::keys::CONVERT_AGAIN;
use crate::Weights;
use crate::rows::derived_rows;

type Names = &'static [(&'static str, &'static str)];

const TOP: Names = &[("token_embd", "model.embed_tokens"), ("output_norm", "model.norm"), ("output", "lm_head")];
const LAYER: Names = &[
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_output", "self_attn.o_proj"),
    ("attn_q_norm", "self_attn.q_norm"),
    ("attn_k_norm", "self_attn.k_norm"),
    ("ffn_norm", "post_attention_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
];
/// These come before [`LAYER`].
const GEMMA3_LAYER: Names = &[
    ("post_attention_norm", "post_attention_layernorm"),
    ("ffn_norm", "pre_feedforward_layernorm"),
    ("post_ffw_norm", "post_feedforward_layernorm"),
];
const GPT2_TOP: Names = &[
    ("token_embd", "transformer.wte"),
    ("position_embd", "transformer.wpe"),
    ("output_norm", "transformer.ln_f"),
    ("output", "lm_head"),
];
const GPT2_LAYER: Names = &[
    ("attn_norm", "ln_1"),
    ("attn_qkv", "attn.c_attn"),
    ("attn_output", "attn.c_proj"),
    ("ffn_norm", "ln_2"),
    ("ffn_up", "mlp.c_fc"),
    ("ffn_down", "mlp.c_proj"),
];

pub(super) fn weights(
    architecture: Architecture,
    config: &Value,
    tensors: BTreeMap<String, StoredTensor>,
) -> Result<Weights> {
    let mut weights = Weights::default();
    for (stored_name, mut tensor) in tensors {
        let name = name_in_transformers(architecture, &stored_name).ok_or_else(|| {
            Error::unsupported(format!("its tensor {stored_name:?} belongs to no layer that is implemented"))
                .with_help("use the model's ONNX export")
        })?;
        let at_tensor = |error: Error| error.at(format_args!("tensor {stored_name:?}"));
        for (layer, heads) in [(".q_proj.", "num_attention_heads"), (".k_proj.", "num_key_value_heads")] {
            if architecture == Architecture::Llama && name.contains(layer) {
                let [heads, head_size] = [heads, "head_dim"].map(|key| config[key].as_u64().unwrap_or(0) as usize);
                tensor.array = with_halves_apart(&tensor.array, heads, head_size).map_err(at_tensor)?;
            }
        }
        if architecture == Architecture::Gemma3 && name.ends_with("norm.weight") && tensor.format.is_none() {
            // The converter added the 1 that transformers adds in each run.
            let lowered = tensor.array.scalars().map(|scale| (scale.as_f64() - 1.0).into());
            tensor.array = Array::from_scalars(DType::F32, tensor.array.shape(), lowered)?;
        }
        weights.insert(name, tensor);
    }
    Ok(weights)
}

fn name_in_transformers(architecture: Architecture, stored: &str) -> Option<String> {
    let (top, layers, in_layer): (Names, _, &[Names]) = match architecture {
        Architecture::Gpt2 => (GPT2_TOP, "transformer.h", &[GPT2_LAYER]),
        Architecture::Gemma3 => (TOP, "model.layers", &[GEMMA3_LAYER, LAYER]),
        _ => (TOP, "model.layers", &[LAYER]),
    };
    let find = |names: Names, part: &str| names.iter().find(|(name, _)| *name == part).map(|&(_, name)| name);
    match stored.split('.').collect::<Vec<_>>()[..] {
        [part, kind] => Some(format!("{}.{kind}", find(top, part)?)),
        ["blk", number, part, kind] => {
            Some(format!("{layers}.{number}.{}.{kind}", in_layer.iter().find_map(|names| find(names, part))?))
        }
        _ => None,
    }
}

/// RoPE turns pairs of a head's rows. In the file they are neighbours, and in transformers half a head apart.
fn with_halves_apart(array: &Array, heads: usize, head_size: usize) -> Result<Array> {
    let rows = heads.checked_mul(head_size).filter(|&rows| array.shape().first() == Some(&rows));
    let Some(rows) = rows.filter(|_| head_size.is_multiple_of(2) && !array.is_empty()) else {
        let message = format!("it is {}, for {heads} heads of {head_size}", array.ty());
        return Err(Error::new(ErrorKind::InvalidFile, message).with_help(CONVERT_AGAIN));
    };
    let (head_bytes, row_bytes) = (array.bytes().len() / heads, array.bytes().len() / rows);
    let bytes = derived_rows(array.bytes(), heads, head_bytes, move |head, out| {
        for half in [0, 1] {
            head.chunks_exact(row_bytes).skip(half).step_by(2).for_each(|row| out.extend_from_slice(row));
        }
    });
    Array::from_bytes(array.dtype(), array.shape().to_vec(), bytes)
}
