//! A model's tokenizer and chat template.

use std::fmt;
use std::path::Path;
use std::sync::OnceLock;

use pollster::block_on;
use tensorweft_graph::{Bytes, Dim};
use tensorweft_runtime::tensor;
use tensorweft_tasks::text::{self, ChatTemplate, Fit, Text};
use tensorweft_tasks::{Files, Value};

use super::{SideFiles, local_time};
use crate::{Error, Model, Port, Result, Tensor};

/// Turns texts into a model's tokens and back, as transformers does with the same side files.
pub struct Tokenizer {
    pub(super) inner: text::Tokenizer,
    model: Model,
    template: OnceLock<Result<Option<ChatTemplate>>>,
}

/// Texts as a model's inputs.
#[derive(Debug)]
#[non_exhaustive]
pub struct TokenBatch {
    /// Those of the ids, `attention_mask`, `token_type_ids` and `position_ids` that the model takes, by name.
    pub inputs: Vec<(String, Tensor)>,
    /// For each text, which positions hold its tokens rather than padding.
    pub masks: Vec<Vec<bool>>,
    /// For each text, whether it was too long and has lost tokens.
    pub truncated: Vec<bool>,
}

impl Tokenizer {
    /// From the model's `tokenizer.json`, or else its `vocab.txt`, or its `vocab.json` and `merges.txt`.
    ///
    /// # Errors
    /// If it has none of those, or a side file is damaged.
    pub fn for_model(model: &Model) -> Result<Self> {
        Self::open(model, None)
    }

    /// From this `tokenizer.json`, and the model's other side files.
    ///
    /// # Errors
    /// If a file is missing or damaged.
    pub fn from_file(path: impl AsRef<Path>, model: &Model) -> Result<Self> {
        let bytes = tensorweft_formats::copy_of_file(path.as_ref())?;
        Self::open(model, Some((path.as_ref().display().to_string(), bytes)))
    }

    fn open(model: &Model, given: Option<(String, Bytes)>) -> Result<Self> {
        let files: &dyn Files = &SideFiles(model);
        let mut inner = block_on(text::Tokenizer::open(files, given))?;
        if let Some(length) = block_on(files.settings("sentence_bert_config.json"))?.count("max_seq_length")? {
            inner.max_length = Some(length.min(inner.positions.unwrap_or(length)));
        }
        Ok(Self { inner, model: model.clone(), template: OnceLock::new() })
    }

    /// The tokens of a whole text, with the special ones that the model expects around it.
    ///
    /// # Errors
    /// If the tokenizer's parts do not fit together.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.inner.ids(text, Fit::WHOLE)
    }

    /// [`Tokenizer::encode`] without adding special tokens, as for a chat that the template has laid out.
    ///
    /// # Errors
    /// As for [`Tokenizer::encode`].
    pub fn encode_bare(&self, text: &str) -> Result<Vec<u32>> {
        self.inner.ids(text, Fit::BARE)
    }

    /// Texts, each perhaps with a second, as the inputs for `ports`. They are truncated to the model's length, and padded
    /// to the longest or to the length that the ports fix.
    ///
    /// # Errors
    /// If no port takes tokens, or the model's length leaves no room for any.
    pub fn batch(&self, texts: &[(&str, Option<&str>)], ports: &[Port]) -> Result<TokenBatch> {
        let ports: Vec<_> = ports.iter().map(|port| port.0.clone()).collect();
        let ids_port = text::ids_port(&ports);
        let fixed = ids_port.and_then(|port| port.shape.as_ref()?.last().and_then(Dim::as_usize));
        let fit = Fit { max_length: fixed.or(self.inner.max_length), ..Fit::WHOLE };
        let encode = |&(first, second): &(&str, Option<&str>)| self.inner.encode(Text { first, second }, fit);
        let encoded = texts.iter().map(encode).collect::<Result<Vec<_>>>()?;
        let rows: Vec<_> = encoded.iter().map(|text| &text.encoding).collect();
        let padded = text::pad(&rows, &ports, &self.inner, self.inner.pads_left, 0)?;
        let mask = |tokens: usize| {
            let start = if self.inner.pads_left { padded.length - tokens } else { 0 };
            (0..padded.length).map(|at| (start..start + tokens).contains(&at)).collect()
        };
        Ok(TokenBatch {
            masks: rows.iter().map(|row| mask(row.len())).collect(),
            truncated: encoded.iter().map(|text| text.truncated).collect(),
            inputs: padded.inputs.into_iter().map(|(name, array)| (name, tensor::from_array(array))).collect(),
        })
    }

    /// The text of these tokens, without the special ones.
    ///
    /// # Errors
    /// As for [`Tokenizer::encode`].
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.inner.decode(tokens, true)
    }

    /// Decodes tokens as they come. A piece is empty until its character is whole.
    pub fn pieces(&self) -> impl FnMut(u32) -> Result<String> {
        self.inner.pieces()
    }

    /// Whether the token is one that marks a text up, such as its start or a chat's turn.
    pub fn is_special(&self, token: u32) -> bool {
        self.inner.is_special(token)
    }

    /// The token that fills up a batch, if the model names one.
    pub fn pad_token(&self) -> Option<u32> {
        self.inner.pad_id
    }

    /// The length to which [`Tokenizer::batch`] truncates, if the side files give one.
    pub fn max_length(&self) -> Option<usize> {
        self.inner.max_length
    }

    /// Makes [`Tokenizer::batch`] truncate to another length.
    #[must_use]
    pub fn with_max_length(mut self, max_length: usize) -> Self {
        self.inner.max_length = Some(max_length);
        self
    }

    /// Whether the model has a chat template.
    ///
    /// # Errors
    /// If the template cannot be read.
    pub fn has_chat_template(&self) -> Result<bool> {
        Ok(self.template()?.is_some())
    }

    /// A list of `{role, content}`, laid out by the model's chat template. With `add_generation_prompt` it ends where the
    /// model's answer begins.
    ///
    /// # Errors
    /// If the model has no template, or that refuses the messages.
    pub fn chat(&self, messages: &Value, add_generation_prompt: bool) -> Result<String> {
        let template = self.template()?.ok_or_else(|| {
            Error::invalid(format!("{} has no chat template", self.model.name())).with_help("give it a plain text")
        })?;
        let variables = [("messages", messages.clone()), ("add_generation_prompt", add_generation_prompt.into())];
        template.render(&Value::map(variables), self.inner.special_tokens(), local_time())
    }

    fn template(&self) -> Result<Option<&ChatTemplate>> {
        let opened = match self.template.get() {
            Some(opened) => opened,
            None => {
                let opened = block_on(ChatTemplate::open(&SideFiles(&self.model)));
                self.template.get_or_init(|| opened)
            }
        };
        opened.as_ref().map(Option::as_ref).map_err(Error::clone)
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tokenizer({})", self.model.name())
    }
}
