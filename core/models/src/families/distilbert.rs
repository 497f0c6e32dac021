//! DistilBERT.

use tensorweft_graph::Result;

use super::Family;
use super::bert::{BERT, POSITIONS, WORDS};
use crate::Head;
use crate::blocks::inputs::Text;
use crate::blocks::{Activation, Attention, Mlp, Residual, heads};
use crate::builder::Builder;

pub(super) const DISTILBERT: Family = Family {
    model_type: "distilbert",
    class: "DistilBert",
    prefixes: &["distilbert."],
    lora_targets: &["q_lin", "v_lin"],
    build,
    ..BERT
};

const PROJECTIONS: [&str; 4] = ["attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin"];
const EPSILON: f32 = 1e-12;

fn build(builder: &Builder) -> Result<()> {
    let Builder { config, .. } = builder;
    let body = builder.body();
    let text = Text::declare(builder)?;
    let dropout = config.rate("dropout", 0.1)?;
    let attention = Attention::new(config.count("n_heads", 12)?, config.rate("attention_dropout", 0.1)?);
    let mlp = Mlp::new(Activation::read(config, "activation", "gelu")?);
    let residual = Residual { is_pre_norm: false, epsilon: EPSILON, dropout: 0.0 };

    let embedded = body.embedding(WORDS, &text.ids) + text.position_embeddings(&body, POSITIONS, 0)?;
    let mut x = builder.dropout(&body.layer_norm("embeddings.LayerNorm", &embedded, EPSILON), dropout);
    let bias = text.bias();
    for layer in body.list("transformer.layer", config.count("n_layers", 6)?)? {
        x = residual
            .apply(&layer, "sa_layer_norm", &x, |x| attention.apply(&layer, PROJECTIONS, [x; 3], bias.as_ref()))?;
        x = residual.apply(&layer, "output_layer_norm", &x, |x| {
            Ok(builder.dropout(&mlp.apply(&layer, ["ffn.lin1", "ffn.lin2"], x), dropout))
        })?;
    }

    let top = builder.top();
    match builder.head {
        Head::SequenceClassification => {
            let pooled = top.head_linear("pre_classifier", &heads::first_token(&x), true).relu();
            let pooled = builder.dropout(&pooled, config.rate("seq_classif_dropout", 0.2)?);
            builder.output("logits", &top.classifier("classifier", &pooled, true));
        }
        Head::MaskedLm => {
            let hidden = mlp.activation.apply(&top.linear("vocab_transform", &x));
            let hidden = top.layer_norm("vocab_layer_norm", &hidden, EPSILON);
            let words = heads::output_embedding(&top, "vocab_projector", &body.at(WORDS).weight("weight"), true)?;
            builder.output("logits", &(words.project(&hidden) + top.tensor("vocab_projector.bias")));
        }
        Head::QuestionAnswering => {
            heads::on_each_token(builder, &builder.dropout(&x, config.rate("qa_dropout", 0.1)?), 0.0)
        }
        _ => heads::on_each_token(builder, &x, dropout),
    }
    Ok(())
}
