//! BERT.

use tensorweft_graph::Result;
use tensorweft_runtime::Tensor;

use super::{Family, TEXT_ENCODER_HEADS};
use crate::Head;
use crate::blocks::inputs::Text;
use crate::blocks::{Activation, Attention, Layer, LayerNames, Mlp, Residual, heads};
use crate::builder::Builder;
use crate::config::Config;

pub(super) const BERT: Family = Family {
    model_type: "bert",
    class: "Bert",
    prefixes: &["bert."],
    heads: TEXT_ENCODER_HEADS,
    lora_targets: &["query", "value"],
    renamed_on_load: &[],
    has_transposed_weights: false,
    build,
};

pub(super) const NAMES: LayerNames = LayerNames {
    attention: ["attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense"],
    attention_norm: "attention.output.LayerNorm",
    mlp: ["intermediate.dense", "output.dense"],
    mlp_norm: "output.LayerNorm",
};
pub(super) const WORDS: &str = "embeddings.word_embeddings";
pub(super) const POSITIONS: &str = "embeddings.position_embeddings";
pub(super) const TOKEN_TYPES: &str = "embeddings.token_type_embeddings";

fn build(builder: &Builder) -> Result<()> {
    let body = builder.body();
    let text = Text::declare(builder)?;
    let token_types = builder.tokens("token_type_ids");
    let layer = layer(builder.config, &NAMES)?;
    let embedded = body.embedding(WORDS, &text.ids) + body.embedding(TOKEN_TYPES, &token_types);
    let states = encode(builder, &layer, &(embedded + text.position_embeddings(&body, POSITIONS, 0)?), text.bias())?;

    let dropout = builder.config.rate("classifier_dropout", layer.residual.dropout)?;
    match builder.head {
        Head::SequenceClassification => {
            let pooled = body.head_linear("pooler.dense", &heads::first_token(&states), true).tanh();
            builder.output("logits", &builder.top().classifier("classifier", &builder.dropout(&pooled, dropout), true));
        }
        Head::MaskedLm => {
            let head = builder.top().at("cls.predictions");
            let hidden = layer.mlp.activation.apply(&head.linear("transform.dense", &states));
            let hidden = head.layer_norm("transform.LayerNorm", &hidden, layer.residual.epsilon);
            let words = heads::output_embedding(&head, "decoder", &body.at(WORDS).weight("weight"), true)?;
            builder
                .output("logits", &(words.project(&hidden) + heads::vocabulary_bias(&head, ["bias", "decoder.bias"])?));
        }
        _ => heads::on_each_token(builder, &states, dropout),
    }
    Ok(())
}

/// The layer of a configuration that has BERT's settings.
pub(super) fn layer(config: &Config, names: &'static LayerNames) -> Result<Layer> {
    config.require("position_embedding_type", "absolute")?;
    config.require("is_decoder", false)?;
    config.require("add_cross_attention", false)?;
    Ok(Layer {
        names,
        attention: Attention::new(
            config.count("num_attention_heads", 12)?,
            config.rate("attention_probs_dropout_prob", 0.1)?,
        ),
        mlp: Mlp::new(Activation::read(config, "hidden_act", "gelu")?),
        residual: Residual {
            is_pre_norm: false,
            epsilon: config.epsilon("layer_norm_eps", 1e-12)?,
            dropout: config.rate("hidden_dropout_prob", 0.1)?,
        },
    })
}

/// From the sum of the embeddings to the last hidden state.
pub(super) fn encode(builder: &Builder, layer: &Layer, embedded: &Tensor, bias: Option<Tensor>) -> Result<Tensor> {
    let body = builder.body();
    let x = body.layer_norm("embeddings.LayerNorm", embedded, layer.residual.epsilon);
    let layers = body.list("encoder.layer", builder.config.count("num_hidden_layers", 12)?)?;
    layer.stack(&layers, builder.dropout(&x, layer.residual.dropout), bias.as_ref(), None)
}
