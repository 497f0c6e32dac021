//! The families, by the `model_type` of `config.json`.

mod bart;
mod bert;
mod clip;
mod detr;
mod dinov2;
mod distilbert;
mod gemma3;
mod gpt2;
mod llama;
mod modernbert;
mod mpnet;
mod resnet;
mod roberta;
mod t5;
mod vit;
mod wav2vec2;
mod whisper;

use tensorweft_graph::{Error, Result};

use crate::Head;
use crate::builder::Builder;
use crate::config::{Config, USE_AN_EXPORT};

pub(crate) struct Family {
    pub(crate) model_type: &'static str,
    /// What the names of its classes in transformers start with.
    pub(crate) class: &'static str,
    /// What the names of the body's weights may start with, where there is a head. The first is transformers' own.
    pub(crate) prefixes: &'static [&'static str],
    pub(crate) heads: &'static [Head],
    /// The layers that LoRA adapts by default.
    pub(crate) lora_targets: &'static [&'static str],
    /// Parts of layers' names that transformers replaces, in turn, as it loads them. peft goes by the new names. An empty
    /// one means that the layer is taken apart.
    pub(crate) renamed_on_load: &'static [(&'static str, &'static str)],
    /// Whether the weights of linear layers are `[inputs, outputs]`.
    pub(crate) has_transposed_weights: bool,
    /// Declares the model with the builder's head, which is one of `heads`.
    pub(crate) build: fn(&Builder) -> Result<()>,
}

const FAMILIES: [&Family; 23] = [
    &bart::BART,
    &bert::BERT,
    &clip::CLIP,
    &clip::CLIP_TEXT,
    &clip::CLIP_VISION,
    &detr::DETR,
    &dinov2::DINOV2,
    &distilbert::DISTILBERT,
    &gemma3::GEMMA3,
    &gpt2::GPT2,
    &llama::LLAMA,
    &llama::MISTRAL,
    &llama::QWEN2,
    &llama::QWEN3,
    &modernbert::MODERNBERT,
    &mpnet::MPNET,
    &resnet::RESNET,
    &roberta::ROBERTA,
    &roberta::XLM_ROBERTA,
    &t5::T5,
    &vit::VIT,
    &wav2vec2::WAV2VEC2,
    &whisper::WHISPER,
];

/// Whether models of this `model_type` run from safetensors.
pub fn is_family(model_type: &str) -> bool {
    model_type == gemma3::MULTIMODAL || FAMILIES.iter().any(|family| family.model_type == model_type)
}

/// The family of a configuration, and the part of that which it reads.
pub(crate) fn of(config: Config) -> Result<(&'static Family, Config)> {
    let model_type = config.text("model_type", "")?;
    if model_type == gemma3::MULTIMODAL {
        return Ok((&gemma3::GEMMA3, gemma3::language_model(&config)?));
    }
    let Some(family) = FAMILIES.into_iter().find(|family| family.model_type == model_type) else {
        let message = match model_type {
            "" => "config.json has no model_type, so it is not a checkpoint of transformers".into(),
            _ => format!("the model_type {model_type:?} is not implemented"),
        };
        let known = FAMILIES.map(|family| family.model_type).join(", ");
        return Err(Error::unsupported(message).with_help(format!("{USE_AN_EXPORT}; safetensors serve for {known}")));
    };
    Ok((family, config))
}

impl Family {
    /// Its class in transformers for this head.
    pub(crate) fn class_of(&self, head: Head) -> String {
        match (self.model_type, head) {
            ("gpt2", Head::CausalLm) => "GPT2LMHeadModel".into(),
            ("gemma3_text", Head::Base | Head::SequenceClassification) => format!("Gemma3Text{}", head.class_ending()),
            _ => format!("{}{}", self.class, head.class_ending()),
        }
    }
}

const TEXT_ENCODER_HEADS: &[Head] =
    &[Head::Base, Head::SequenceClassification, Head::TokenClassification, Head::QuestionAnswering, Head::MaskedLm];
const DECODER_HEADS: &[Head] = &[Head::Base, Head::CausalLm, Head::SequenceClassification];
const IMAGE_HEADS: &[Head] = &[Head::Base, Head::ImageClassification];
