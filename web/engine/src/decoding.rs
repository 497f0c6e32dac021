//! The token loop as pipelines use it: with an encoder, batches, beams and filters.

use std::rc::Rc;

use js_sys::{Array, Uint32Array};
use tensorweft::bindings::generate::Conversation;
use tensorweft::{EarlyStopping, GenerateOptions};
use wasm_bindgen::prelude::*;

use crate::device::Device;
use crate::host::with_host;
use crate::model::Parsed;
use crate::task::Task;
use crate::tensor::Tensors;

#[wasm_bindgen]
extern "C" {
    /// What `web/tasks` makes of a `Decoding`.
    pub type Decoding;
    #[wasm_bindgen(method, indexing_getter)]
    fn number(decoding: &Decoding, key: &str) -> Option<f64>;
    #[wasm_bindgen(method, indexing_getter)]
    fn tokens(decoding: &Decoding, key: &str) -> Vec<u32>;
}

/// Lists of tokens come as one, with this after each.
const END_OF_LIST: u32 = u32::MAX;

fn lists(joined: &[u32]) -> Vec<Vec<u32>> {
    joined.split_inclusive(|&token| token == END_OF_LIST).map(|list| list[..list.len() - 1].to_vec()).collect()
}

fn options(decoding: &Decoding) -> GenerateOptions {
    let count = |key| decoding.number(key).map(|count| count as usize);
    let forced = decoding.tokens("forced_tokens");
    let mut options = GenerateOptions::default()
        .max_tokens(count("max_tokens").unwrap_or(0))
        .min_tokens(count("min_tokens").unwrap_or(0))
        .stop_tokens(decoding.tokens("stop_tokens"))
        .repetition_penalty(decoding.number("repetition_penalty").unwrap_or(1.0))
        .no_repeat_ngram_size(count("no_repeat_ngram_size").unwrap_or(0))
        .suppress_tokens(decoding.tokens("suppress_tokens"))
        .begin_suppress_tokens(decoding.tokens("begin_suppress_tokens"))
        .bad_words(lists(&decoding.tokens("bad_words")))
        .forced_tokens(forced.as_chunks().0.iter().map(|&[position, token]| (position as usize, token)))
        .beams(count("beams").unwrap_or(1))
        .length_penalty(decoding.number("length_penalty").unwrap_or(1.0))
        .early_stopping(match count("early_stopping") {
            Some(1) => EarlyStopping::Eager,
            Some(2) => EarlyStopping::Never,
            _ => EarlyStopping::Heuristic,
        });
    if let Some(temperature) = decoding.number("temperature") {
        options = options.temperature(temperature);
    }
    if let Some(count) = count("top_k") {
        options = options.top_k(count);
    }
    if let Some(mass) = decoding.number("top_p") {
        options = options.top_p(mass);
    }
    if let Some(share) = decoding.number("min_p") {
        options = options.min_p(share);
    }
    if let Some(tokens) = count("prompt_lookup") {
        options = options.prompt_lookup(tokens);
    }
    if let Some(seed) = decoding.number("seed") {
        options = options.seed(seed as u64);
    }
    match count("filter") {
        Some(filter) => options.logits_hook(move |row, tokens, logits| {
            _ = with_host(|host| host.filter_logits(filter, row, tokens, logits))
        }),
        None => options,
    }
}

#[wasm_bindgen]
pub struct Decoder(Rc<Conversation>);

fn handle(generator: tensorweft::TokenGenerator) -> Decoder {
    Decoder(Conversation::new(generator).into())
}

#[wasm_bindgen]
impl Decoder {
    /// Gives a `Decoder`.
    pub fn alone(decoder: &Parsed, device: &Device) -> Task {
        let (decoder, device) = (decoder.0.clone(), device.0.clone());
        Task::new(async move { decoder.token_generator_async(&device).await.map(handle) })
    }

    /// Gives a `Decoder`.
    pub fn with_encoder(encoder: &Parsed, decoder: &Parsed, device: &Device) -> Task {
        let (encoder, decoder, device) = (encoder.0.clone(), decoder.0.clone(), device.0.clone());
        Task::new(async move { decoder.token_generator_with_async(&encoder, &device).await.map(handle) })
    }

    /// Gives a `Decoder` for the rows of these inputs.
    pub fn encode(&self, inputs: &Tensors) -> Task {
        let (conversation, inputs) = (self.0.clone(), inputs.0.clone());
        Task::new(async move { conversation.generator.encode_async(inputs).await.map(handle) })
    }

    /// Gives the new tokens of each prompt.
    pub fn generate(&self, prompts: &[u32], decoding: &Decoding) -> Task {
        let (conversation, prompts, options) = (self.0.clone(), lists(prompts), options(decoding));
        Task::new(async move {
            let texts = conversation.generate(&prompts, &options).await?;
            Ok(texts.iter().map(|tokens| Uint32Array::from(&tokens[..])).collect::<Array>())
        })
    }
}
