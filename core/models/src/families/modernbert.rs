//! ModernBERT: RoPE, a gated MLP, and local attention in most layers.

use tensorweft_graph::{DType, Result};
use tensorweft_runtime::Tensor;

use super::Family;
use super::bert::BERT;
use crate::Head;
use crate::blocks::inputs::Text;
use crate::blocks::{Activation, Attention, LayerKind, Mlp, Rotary, heads};
use crate::builder::Builder;
use crate::module::Module;

pub(super) const MODERNBERT: Family = Family {
    model_type: "modernbert",
    class: "ModernBert",
    prefixes: &["model."],
    lora_targets: &["Wqkv"],
    build,
    ..BERT
};

const WORDS: &str = "embeddings.tok_embeddings";

fn build(builder: &Builder) -> Result<()> {
    let Builder { config, .. } = builder;
    let text = Text::declare(builder)?;
    let epsilon = config.epsilon("norm_eps", 1e-5)?;
    let has_norm_bias = config.flag("norm_bias", false)?;
    let states = encode(builder, &text, &|module, name, x| module.layer_norm_with(name, x, epsilon, has_norm_bias))?;

    let top = builder.top();
    let transformed = |x: &Tensor| {
        let hidden = top.head_linear("head.dense", x, config.flag("classifier_bias", false)?);
        let hidden = Activation::read(config, "classifier_activation", "gelu")?.apply(&hidden);
        Result::Ok(top.head_norm("head.norm", &hidden, epsilon, has_norm_bias))
    };
    let classified = |x: &Tensor| {
        let hidden = builder.dropout(&transformed(x)?, config.rate("classifier_dropout", 0.0)?);
        Result::Ok(top.classifier("classifier", &hidden, true))
    };
    match builder.head {
        Head::SequenceClassification => {
            let pooled = match (config.text("classifier_pooling", "cls")?, &text.mask) {
                ("cls", _) => heads::first_token(&states),
                ("mean", Some(mask)) => {
                    let mask = mask.cast(DType::F32).unsqueeze(2);
                    (&states * &mask).sum(&[1]) / mask.sum(&[1])
                }
                _ => return Err(config.unsupported("classifier_pooling")),
            };
            builder.output("logits", &classified(&pooled)?);
        }
        Head::TokenClassification => builder.output("logits", &classified(&states)?),
        Head::QuestionAnswering => heads::span(builder, &classified(&states)?),
        Head::MaskedLm => {
            let words = heads::output_embedding(&top, "decoder", &builder.body().at(WORDS).weight("weight"), true)?;
            let logits = words.project(&transformed(&states)?);
            let has_bias = config.flag("decoder_bias", true)?;
            builder.output("logits", &if has_bias { logits + top.tensor("decoder.bias") } else { logits });
        }
        _ => builder.output("last_hidden_state", &states),
    }
    Ok(())
}

fn encode(builder: &Builder, text: &Text, norm: &dyn Fn(&Module, &str, &Tensor) -> Tensor) -> Result<Tensor> {
    let Builder { config, .. } = builder;
    let body = builder.body();
    let layers = body.list("layers", config.count("num_hidden_layers", 22)?)?;
    let period = config.count("global_attn_every_n_layers", 3)?;
    let kinds = LayerKind::read(config, layers.len(), |layer| layer % period != 0)?;
    let has_bias = config.flag("attention_bias", false)?;
    let mlp = Mlp {
        activation: Activation::read(config, "hidden_activation", "gelu")?,
        dropout: config.rate("mlp_dropout", 0.0)?,
        has_bias: config.flag("mlp_bias", false)?,
    };

    let global = Attention::new(config.count("num_attention_heads", 12)?, config.rate("attention_dropout", 0.0)?);
    let local = Attention { window: Some(config.count("local_attention", 128)? / 2), ..global };
    let head_size = config.count("hidden_size", 768)? / global.heads;
    let rotary = |kind, theta| Rotary::read(config, kind, (theta, true), head_size, &text.positions()?);
    let global_rotary = rotary(LayerKind::Full, config.number("global_rope_theta", 160_000.0)?)?;
    let local_rotary = rotary(LayerKind::Sliding, config.number("local_rope_theta", 10_000.0)?)?;

    let embedded = norm(&body, "embeddings.norm", &body.embedding(WORDS, &text.ids));
    let mut x = builder.dropout(&embedded, config.rate("embedding_dropout", 0.0)?);
    let bias = text.bias();
    for (number, (layer, kind)) in layers.iter().zip(kinds).enumerate() {
        let (attention, rotary) =
            if kind == LayerKind::Full { (global, &global_rotary) } else { (local, &local_rotary) };
        let input = if number == 0 { x.clone() } else { norm(layer, "attn_norm", &x) };
        let heads = rotary.apply(attention.split_fused(&layer.linear_with("attn.Wqkv", &input, has_bias))?);
        let attended = layer.linear_with("attn.Wo", &attention.attend(builder, heads, bias.as_ref())?, has_bias);
        x = x + builder.dropout(&attended, attention.dropout);
        x = &x + mlp.fused_gated(layer, ["mlp.Wi", "mlp.Wo"], &norm(layer, "mlp_norm", &x))?;
    }
    Ok(norm(&body, "final_norm", &x))
}
