//! Holds generated text to a JSON schema, by banning each token that would leave it.

use std::fmt::Display;
use std::sync::{Arc, Mutex, OnceLock};

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory, token_bytes_from_tokenizer_json};
use serde_json::json;
use tensorweft_graph::{Error, Result};

use crate::Value;
use crate::generation::{LogitsHook, allow_only};

/// What a tokenizer keeps for all schemas. It takes a good part of a second to make.
#[derive(Default)]
pub struct Grammars(OnceLock<ParserFactory>);

/// A text so far, and where it stands in the schema.
#[derive(Clone)]
struct Progress {
    tokens: Vec<u32>,
    matcher: Matcher,
}

fn unusable(cause: impl Display) -> Error {
    let cause = cause.to_string();
    Error::invalid(format!("the JSON schema cannot be used: {}", cause.lines().next().unwrap_or_default()))
        .with_help("correct it, or leave out what is named")
}

impl Grammars {
    fn factory(&self, tokenizer: &tokenizers::Tokenizer) -> Result<&ParserFactory> {
        if let Some(factory) = self.0.get() {
            return Ok(factory);
        }
        let refused = |cause: &dyn Display| {
            Error::unsupported(format!("this tokenizer's texts cannot be held to a schema: {cause}"))
                .with_help("use a model whose tokens are bytes, or fall back to bytes")
        };
        let description = serde_json::to_value(tokenizer).map_err(|cause| refused(&cause))?;
        let mut words = token_bytes_from_tokenizer_json(&description).map_err(|cause| refused(&cause))?;
        // An end token of its own stands for those of each call.
        let end = words.len() as u32;
        words.push([&[TokTrie::SPECIAL_TOKEN_MARKER], &b"<end>"[..]].concat());
        let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(TokTrie::from(&TokRxInfo::new(end + 1, end), &words)));
        let mut factory = ParserFactory::new_simple(&tokens).map_err(|cause| refused(&cause))?;
        factory.quiet();
        Ok(self.0.get_or_init(|| factory))
    }

    /// `starts` has the length of each row's prompt. A text ends with one of `stop_tokens` once its value is whole.
    pub fn hook(
        &self,
        tokenizer: &tokenizers::Tokenizer,
        schema: &Value,
        starts: Vec<usize>,
        stop_tokens: Vec<u32>,
    ) -> Result<LogitsHook> {
        if stop_tokens.is_empty() {
            return Err(
                Error::unsupported("a JSON schema needs a model with an end token").with_help("give eos_token_id")
            );
        }
        let mut schema = serde_json::to_value(schema).map_err(unusable)?;
        let settings = schema.as_object_mut().ok_or_else(|| unusable("it is not an object"))?;
        // Given any white space, a small model may write nothing else.
        let spacing = json!({"whitespace_flexible": false, "item_separator": ", ", "key_separator": ": "});
        settings.entry("x-guidance").or_insert(spacing);
        let factory = self.factory(tokenizer)?;
        let end = factory.tok_env().tok_trie().eos_token();
        let parser = factory.create_parser(TopLevelGrammar::from_json_schema(schema)).map_err(unusable)?;
        let fresh = Progress { tokens: Vec::new(), matcher: Matcher::new(Ok(parser)) };
        let rows = Mutex::new((vec![fresh.clone(); starts.len()], fresh));
        Ok(Arc::new(move |row, text, logits| {
            let (rows, fresh) = &mut *rows.lock().expect("no holder panics");
            let (progress, tokens) = (&mut rows[row], &text[starts[row]..]);
            // Beams of one prompt take turns.
            if !tokens.starts_with(&progress.tokens) {
                *progress = fresh.clone();
            }
            let new = &tokens[progress.tokens.len()..];
            progress.tokens.extend(new);
            let mask = progress.matcher.consume_tokens(new).and_then(|()| progress.matcher.compute_mask_or_eos());
            allow_only(logits, |token| {
                let token = if stop_tokens.contains(&token) { Some(end) } else { (token < end).then_some(token) };
                mask.as_ref().ok().zip(token).is_some_and(|(mask, token)| mask.is_allowed(token))
            });
        }))
    }
}
