//! Turns texts into a padded batch of tokens.

use std::path::Path;

use tensorweft::{Error, Model, Result, Tensor};

use super::list_inputs;
use crate::console::note;
use crate::model;

pub struct Tokens {
    /// One for each input of the model; `None` where that is not made from text.
    pub tensors: Vec<Option<Tensor>>,
    /// The position of the input that takes the token ids.
    pub ids_input: usize,
    pub masks: Vec<Vec<bool>>,
}

pub fn tokenise(texts: &[String], pairs: &[String], tokenizer: Option<&Path>, model: &Model) -> Result<Tokens> {
    let ports = &model.inputs();
    let sole_integers = matches!(&ports[..], [only] if only.dtype().is_integer()).then_some(0);
    let ids_input = ports.iter().position(|port| port.name() == "input_ids").or(sole_integers).ok_or_else(|| {
        Error::invalid(format!("{} takes no text: it has no input named \"input_ids\"", model.name()))
            .with_help(format!("use --input; {}", list_inputs(ports)))
    })?;
    if !pairs.is_empty() && pairs.len() != texts.len() {
        return Err(Error::invalid(format!("there are {} of --text and {} of --text-pair", texts.len(), pairs.len()))
            .with_help("give one --text-pair for each --text"));
    }
    let paired = texts.iter().enumerate().map(|(at, text)| (text.as_str(), pairs.get(at).map(String::as_str)));
    let batch = model::tokenizer(tokenizer, model)?.batch(&paired.collect::<Vec<_>>(), ports)?;
    for (number, (mask, &truncated)) in (1..).zip(batch.masks.iter().zip(&batch.truncated)) {
        if !mask.contains(&true) {
            return Err(Error::invalid(format!("text {number} has no tokens")).with_help("give --text some words"));
        }
        if truncated {
            note(format_args!("text {number} is too long for the model, and was truncated to {} tokens", mask.len()));
        }
    }
    if batch.masks.iter().flatten().any(|&real| !real) && !ports.iter().any(|port| port.name() == "attention_mask") {
        note("the model takes no attention_mask, so padding may change its results");
    }
    let filled = |name: &str| batch.inputs.iter().find(|(input, _)| input == name).map(|(_, tensor)| tensor.clone());
    Ok(Tokens { tensors: ports.iter().map(|port| filled(port.name())).collect(), ids_input, masks: batch.masks })
}
