//! RoBERTa and XLM-R: BERT with other positions and heads.

use tensorweft_graph::{DType, Result};
use tensorweft_runtime::Tensor;

use super::Family;
use super::bert::{self, BERT, NAMES, POSITIONS, TOKEN_TYPES, WORDS};
use crate::Head;
use crate::blocks::inputs::Text;
use crate::blocks::{Layer, heads};
use crate::builder::Builder;

pub(super) const ROBERTA: Family =
    Family { model_type: "roberta", class: "Roberta", prefixes: &["roberta."], build, ..BERT };
pub(super) const XLM_ROBERTA: Family = Family { model_type: "xlm-roberta", class: "XLMRoberta", ..ROBERTA };

fn build(builder: &Builder) -> Result<()> {
    let body = builder.body();
    let text = Text::declare(builder)?;
    let layer = bert::layer(builder.config, &NAMES)?;
    let positions = positions(&text.ids, builder.config.index("pad_token_id", 1)?);
    let embedded = body.embedding(WORDS, &text.ids) + body.leading_rows(TOKEN_TYPES, 0, 1.into());
    let states = bert::encode(builder, &layer, &(embedded + body.embedding(POSITIONS, &positions)), text.bias())?;
    finish(builder, &layer, &states)
}

/// Tokens count from one more than the id of padding, which has that position itself.
pub(super) fn positions(ids: &Tensor, padding: usize) -> Tensor {
    let is_token = ids.not_equal(padding as i64).cast(DType::I64);
    is_token.cumsum(1) * is_token + padding as i64
}

/// Declares the head's outputs.
pub(super) fn finish(builder: &Builder, layer: &Layer, states: &Tensor) -> Result<()> {
    let dropout = builder.config.rate("classifier_dropout", layer.residual.dropout)?;
    match builder.head {
        Head::SequenceClassification => {
            let head = builder.top().at("classifier");
            let pooled = head.head_linear("dense", &builder.dropout(&heads::first_token(states), dropout), true).tanh();
            builder.output("logits", &head.classifier("out_proj", &builder.dropout(&pooled, dropout), true));
        }
        Head::MaskedLm => {
            let head = builder.top().at("lm_head");
            let hidden = head.layer_norm("layer_norm", &head.linear("dense", states).gelu(), layer.residual.epsilon);
            let words = heads::output_embedding(&head, "decoder", &builder.body().at(WORDS).weight("weight"), true)?;
            builder
                .output("logits", &(words.project(&hidden) + heads::vocabulary_bias(&head, ["bias", "decoder.bias"])?));
        }
        _ => heads::on_each_token(builder, states, dropout),
    }
    Ok(())
}
