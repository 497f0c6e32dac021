//! Turns texts into a padded batch of tokens.

use std::path::Path;

use serde_json::Value;
use tensorweft::{Error, Model, Port, Result, Tensor};
use tokenizers::{Encoding, PaddingParams, PaddingStrategy, PostProcessor, TruncationParams};

use super::list_inputs;
use crate::console::note;
use crate::model::side_json;
use crate::tokenizer::{Tokenizer, named_token};

/// The longest fixed length that is padded to. Tokenizers that have no limit store 1e30.
const MAX_TOKENS: usize = 1 << 24;

pub struct Tokens {
    /// One for each input of the model; `None` where that is not made from text.
    pub tensors: Vec<Option<Tensor>>,
    /// The position of the input that takes the token ids.
    pub ids_input: usize,
    pub masks: Vec<Vec<bool>>,
}

pub fn tokenise(texts: &[String], tokenizer: Option<&Path>, model: &Model) -> Result<Tokens> {
    let ports = &model.inputs();
    let sole_integers = matches!(&ports[..], [only] if only.dtype().is_integer()).then_some(0);
    let ids_input = ports.iter().position(|port| port.name() == "input_ids").or(sole_integers).ok_or_else(|| {
        Error::invalid(format!("{} takes no text: it has no input named \"input_ids\"", model.name()))
            .with_help(format!("use --input; {}", list_inputs(ports)))
    })?;
    let mut tokenizer = Tokenizer::open(tokenizer, model, "--text")?;
    let fixed_length = ports[ids_input].shape().and_then(|shape| *shape.last()?);
    let (padding, truncation) = lengths(&tokenizer.inner, fixed_length, model)?;
    let limit = truncation.as_ref().map_or(0, |truncation| truncation.max_length);
    let encodings = tokenizer.with(|inner| {
        inner.with_padding(Some(padding)).with_truncation(truncation)?.encode_batch(texts.to_vec(), true)
    })?;
    let masks: Vec<Vec<bool>> =
        encodings.iter().map(|text| text.get_attention_mask().iter().map(|&mask| mask != 0).collect()).collect();
    for (number, (encoding, mask)) in (1..).zip(encodings.iter().zip(&masks)) {
        if !mask.contains(&true) {
            return Err(Error::invalid(format!("text {number} has no tokens")).with_help("give --text some words"));
        }
        if !encoding.get_overflowing().is_empty() {
            note(format_args!("text {number} is too long for the model, and was truncated to {limit} tokens"));
        }
    }
    if masks.iter().flatten().any(|&real| !real) && !ports.iter().any(|port| port.name() == "attention_mask") {
        note("the model takes no attention_mask, so padding may change its results");
    }
    let tensor = |(position, port): (usize, &Port)| {
        let role = if position == ids_input { "input_ids" } else { port.name() };
        let rows = encodings.iter().map(|encoding| row(role, encoding)).collect::<Option<Vec<_>>>()?;
        let values = rows.concat().into_iter().map(i64::from);
        Some(Tensor::from_scalars(values, port.dtype(), &[rows.len(), masks[0].len()]))
    };
    let tensors = ports.iter().enumerate().map(tensor).map(Option::transpose).collect::<Result<_>>()?;
    Ok(Tokens { tensors, ids_input, masks })
}

/// One text's part of the input called `role`, if text fills that.
fn row(role: &str, encoding: &Encoding) -> Option<Vec<u32>> {
    let mask = encoding.get_attention_mask();
    // Counting starts at the first token, also after padding on the left.
    let start = mask.iter().take_while(|&&real| real == 0).count();
    match role {
        "input_ids" => Some(encoding.get_ids().to_vec()),
        "attention_mask" => Some(mask.to_vec()),
        "token_type_ids" => Some(encoding.get_type_ids().to_vec()),
        "position_ids" => Some((0..mask.len()).map(|at| at.saturating_sub(start) as u32).collect()),
        _ => None,
    }
}

/// The lengths in tokenizer.json are whatever its author last trained with, so the model's own limits come first.
fn lengths(
    tokenizer: &tokenizers::Tokenizer,
    fixed: Option<usize>,
    model: &Model,
) -> Result<(PaddingParams, Option<TruncationParams>)> {
    let ignored = |error: &Error| note(format_args!("going on without its lengths: {}", error.message()));
    let [config, settings]: [Value; 2] = ["config.json", "tokenizer_config.json"]
        .map(|name| side_json(model, name).inspect_err(ignored).ok().flatten().unwrap_or_default());

    let pad_token = named_token(&settings["pad_token"]);
    let pad_id = pad_token.and_then(|token| tokenizer.token_to_id(token));
    let pad_id = pad_id.or(config["pad_token_id"].as_u64().and_then(|id| id.try_into().ok())).unwrap_or(0);
    let padding = PaddingParams {
        strategy: fixed.map_or(PaddingStrategy::BatchLongest, PaddingStrategy::Fixed),
        pad_to_multiple_of: None,
        ..tokenizer.get_padding().cloned().unwrap_or(PaddingParams { pad_id, ..Default::default() })
    };

    let stated = [&settings["model_max_length"], &config["max_position_embeddings"], &config["n_positions"]];
    let stated =
        stated.iter().filter_map(|limit| usize::try_from(limit.as_u64()?).ok()).filter(|&n| n <= MAX_TOKENS).min();
    let stored = tokenizer.get_truncation();
    let Some(max_length) = fixed.or(stated).or(stored.map(|stored| stored.max_length.min(MAX_TOKENS))) else {
        return Ok((padding, None));
    };
    let special = tokenizer.get_post_processor().map_or(0, |processor| processor.added_tokens(false));
    if !(special + 1..=MAX_TOKENS).contains(&max_length) {
        return Err(Error::invalid(format!("a text cannot be fitted to the model's length of {max_length} tokens"))
            .with_help(format!("the length must be from {} to {MAX_TOKENS}; give the ids with --input", special + 1)));
    }
    let direction = stored.map(|stored| stored.direction).unwrap_or_default();
    Ok((padding, Some(TruncationParams { max_length, direction, ..Default::default() })))
}
