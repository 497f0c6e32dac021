//! The heads that several families have, and their ways to pick a token.

use tensorweft_graph::{DType, Result};
use tensorweft_runtime::Tensor;

use super::inputs::Text;
use crate::Head;
use crate::builder::Builder;
use crate::module::Module;
use crate::weights::Weight;

pub(crate) fn first_token(states: &Tensor) -> Tensor {
    states.narrow(1, 0, 1).squeeze(1)
}

/// Of each row of `states`, the token at its position in `[batch]`.
pub(crate) fn token_at(states: &Tensor, positions: &Tensor) -> Tensor {
    states.take_along_axis(&positions.unsqueeze(1).unsqueeze(2), 1).squeeze(1)
}

/// Of each row of `states`, the last token for which `is_chosen` holds.
pub(crate) fn last_token_where(states: &Tensor, is_chosen: &Tensor) -> Result<Tensor> {
    Ok(token_at(states, &(Tensor::iota(states.size(1)?) * is_chosen.cast(DType::I64)).max(&[1])))
}

/// Declares the outputs of the body alone, or of a linear layer on each token.
pub(crate) fn on_each_token(builder: &Builder, states: &Tensor, dropout: f64) {
    match builder.head {
        Head::TokenClassification => {
            builder.output("logits", &builder.top().classifier("classifier", &builder.dropout(states, dropout), true));
        }
        Head::QuestionAnswering => span(builder, &builder.top().linear("qa_outputs", states)),
        _ => builder.output("last_hidden_state", states),
    }
}

/// Declares where an answer starts and ends, given two logits for each token.
pub(crate) fn span(builder: &Builder, logits: &Tensor) {
    builder.output("start_logits", &logits.narrow(2, 0, 1).squeeze(2));
    builder.output("end_logits", &logits.narrow(2, 1, 1).squeeze(2));
}

/// The matrix of the layer `name` of `module` that gives logits. It is the embedding, if the two are tied.
pub(crate) fn output_embedding(
    module: &Module,
    name: &str,
    embedding: &Weight,
    is_usually_tied: bool,
) -> Result<Weight> {
    let is_tied = module.builder.config.flag("tie_word_embeddings", is_usually_tied)?;
    Ok(if is_tied { embedding.clone() } else { module.at(name).weight("weight") })
}

/// The bias of a masked language model's logits. transformers keeps it under two `names`, and a file has either or both.
pub(crate) fn vocabulary_bias(module: &Module, [shared, of_layer]: [&str; 2]) -> Result<Tensor> {
    let is_tied = module.builder.config.flag("tie_word_embeddings", true)?;
    Ok(module.tensor(if module.has(of_layer) && !(is_tied && module.has(shared)) { of_layer } else { shared }))
}

/// Declares the outputs of a model that is only a decoder.
pub(crate) fn on_decoder(
    builder: &Builder,
    states: &Tensor,
    text: &Text,
    logits: impl FnOnce() -> Result<Tensor>,
) -> Result<()> {
    match builder.head {
        Head::CausalLm => builder.output("logits", &logits()?),
        Head::SequenceClassification => {
            let padding = builder.config.get("pad_token_id").and_then(|id| id.as_i64()).unwrap_or(-1);
            let is_token =
                text.mask.iter().fold(text.ids.not_equal(padding), |is_token, mask| is_token & mask.not_equal(0));
            let last = last_token_where(states, &is_token)?;
            builder.output("logits", &builder.top().classifier("score", &last, false));
        }
        _ => builder.output("last_hidden_state", states),
    }
    Ok(())
}
