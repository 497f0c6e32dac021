//! What a model is asked to compute.

use std::str::FromStr;

use tensorweft_graph::{Error, Result};

/// What follows a model's body, as the class in transformers says. It decides the inputs and outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Head {
    /// None: it gives `last_hidden_state`. CLIP gives both embeddings, and their similarities.
    Base,
    /// `logits` for each text.
    SequenceClassification,
    /// `logits` for each token.
    TokenClassification,
    /// `start_logits` and `end_logits` for each token.
    QuestionAnswering,
    /// `logits` over the vocabulary, for each token.
    MaskedLm,
    /// `logits` over the vocabulary, for the token after each.
    CausalLm,
    /// The same for `decoder_input_ids`, given the encoder's inputs.
    Seq2Seq,
    /// The `last_hidden_state` of an encoder-decoder model's encoder.
    Encoder,
    /// `logits` for each frame of a recording.
    Ctc,
    /// `logits` for each image.
    ImageClassification,
    /// `logits` and `pred_boxes` for each query.
    ObjectDetection,
    /// CLIP's `text_embeds`.
    TextTower,
    /// CLIP's `image_embeds`.
    VisionTower,
}

/// How the classes of each head end. The first for a head is the usual one.
const CLASS_ENDINGS: [(&str, Head); 16] = [
    ("ForSequenceClassification", Head::SequenceClassification),
    ("ForTokenClassification", Head::TokenClassification),
    ("ForQuestionAnswering", Head::QuestionAnswering),
    ("ForMaskedLM", Head::MaskedLm),
    ("ForCausalLM", Head::CausalLm),
    ("LMHeadModel", Head::CausalLm),
    ("ForConditionalGeneration", Head::Seq2Seq),
    ("WithLMHeadModel", Head::Seq2Seq),
    ("EncoderModel", Head::Encoder),
    ("ForCTC", Head::Ctc),
    ("ForImageClassification", Head::ImageClassification),
    ("ForObjectDetection", Head::ObjectDetection),
    ("TextModelWithProjection", Head::TextTower),
    ("VisionModelWithProjection", Head::VisionTower),
    ("Model", Head::Base),
    ("ForPreTraining", Head::Base),
];

impl FromStr for Head {
    type Err = Error;

    /// Its name in any case, with or without dashes, as in `sequence-classification`.
    fn from_str(name: &str) -> Result<Self> {
        let is_named = |head: &Self| format!("{head:?}").eq_ignore_ascii_case(&name.replace(['-', '_'], ""));
        CLASS_ENDINGS.into_iter().map(|(_, head)| head).find(is_named).ok_or_else(|| {
            Error::invalid(format!("there is no head {name:?}"))
                .with_help("give one such as base, sequence-classification, token-classification or causal-lm")
        })
    }
}

impl Head {
    /// The heads that a class of this name may have, the likeliest first.
    pub(crate) fn of_class(class: &str) -> impl Iterator<Item = Self> {
        CLASS_ENDINGS.into_iter().filter(move |(ending, _)| class.ends_with(ending)).map(|(_, head)| head)
    }

    pub(crate) fn class_ending(self) -> &'static str {
        CLASS_ENDINGS.into_iter().find(|&(_, head)| head == self).map_or("Model", |(ending, _)| ending)
    }

    /// Whether its outputs are the labels of `id2label`.
    pub(crate) fn has_labels(self) -> bool {
        matches!(self, Self::SequenceClassification | Self::TokenClassification | Self::ImageClassification)
    }
}
