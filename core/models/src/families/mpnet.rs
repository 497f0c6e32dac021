//! MPNet: RoBERTa with T5's relative bias.

use tensorweft_graph::Result;

use super::bert::{self, BERT, POSITIONS, WORDS};
use super::{Family, roberta};
use crate::blocks::inputs::Text;
use crate::blocks::{LayerNames, RelativeBias};
use crate::builder::Builder;

pub(super) const MPNET: Family =
    Family { model_type: "mpnet", class: "MPNet", prefixes: &["mpnet."], lora_targets: &["q", "v"], build, ..BERT };

const NAMES: LayerNames = LayerNames {
    attention: ["attention.attn.q", "attention.attn.k", "attention.attn.v", "attention.attn.o"],
    attention_norm: "attention.LayerNorm",
    ..bert::NAMES
};
// transformers has these in its code, whatever the configuration says.
const PADDING: usize = 1;
const RELATIVE_BIAS: RelativeBias = RelativeBias { buckets: 32, max_distance: 128, is_causal: false };

fn build(builder: &Builder) -> Result<()> {
    let body = builder.body();
    let text = Text::declare(builder)?;
    let layer = bert::layer(builder.config, &NAMES)?;
    let embedded =
        body.embedding(WORDS, &text.ids) + body.embedding(POSITIONS, &roberta::positions(&text.ids, PADDING));
    let relative = RELATIVE_BIAS.apply(&body.at("encoder"), &text.length()?, &0.into())?;
    let states = bert::encode(builder, &layer, &embedded, text.bias().map(|padding| relative + padding))?;
    roberta::finish(builder, &layer, &states)
}
