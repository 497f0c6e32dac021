//! A tokenizer and the network that it feeds.

use tensorweft_graph::{Dim, Error, Port, Result};
use tokenizers::{Encoding, TruncationStrategy};

use crate::model::{Floats, fixed_batch};
use crate::settings::Settings;
use crate::text::{Fit, Text, Tokenizer, batches, ids_port, pad};
use crate::{Head, Host, Network, Value};

pub struct TextModel {
    pub tokenizer: Tokenizer,
    pub network: Box<dyn Network>,
}

/// One text's part of an output.
pub struct Row<'a> {
    /// Without padding.
    pub values: &'a [f32],
    pub width: usize,
}

/// The options `truncation`, `max_length` and `add_special_tokens`. Padding never changes a result, so it is the
/// pipeline's affair.
pub fn fit(options: &Settings, longest: Option<usize>, truncates: bool) -> Result<Fit> {
    if options.raw("padding").and_then(Value::as_str) == Some("max_length") {
        return Err(options.unsupported("padding", "leave it out; texts are padded only within a batch"));
    }
    let max_length = options.count("max_length")?;
    let strategy = match options.raw("truncation") {
        Some(Value::Bool(true)) => Some(TruncationStrategy::LongestFirst),
        Some(Value::Bool(false)) => None,
        None | Some(Value::Null) => (truncates || max_length.is_some()).then_some(TruncationStrategy::LongestFirst),
        Some(_) => {
            let strategies = [
                ("longest_first", Some(TruncationStrategy::LongestFirst)),
                ("only_first", Some(TruncationStrategy::OnlyFirst)),
                ("only_second", Some(TruncationStrategy::OnlySecond)),
                ("do_not_truncate", None),
            ];
            options.choice("truncation", &strategies)?.flatten()
        }
    };
    Ok(Fit {
        special_tokens: options.get("add_special_tokens")?.unwrap_or(true),
        max_length: strategy.and(max_length.or(longest)),
        strategy: strategy.unwrap_or_default(),
        ..Fit::WHOLE
    })
}

/// The option `batch_size`, which bounds a batch.
pub fn batch_size(options: &Settings) -> Result<usize> {
    Ok(options.count("batch_size")?.unwrap_or(usize::MAX))
}

/// Fails for a text that has no tokens, or more than the model has positions for.
pub fn encode_all(tokenizer: &Tokenizer, texts: &[Text<'_>], fit: Fit) -> Result<Vec<Encoding>> {
    let encode = |(number, text): (usize, &Text<'_>)| {
        let encoding = tokenizer.encode(*text, fit)?.encoding;
        match (encoding.len(), tokenizer.positions) {
            (0, _) => Err(Error::invalid(format!("text {number} has no tokens")).with_help("give it some words")),
            (length, Some(positions)) if length > positions => {
                Err(Error::invalid(format!("text {number} has {length} tokens, and the model takes {positions}"))
                    .with_help("shorten it, or set the option truncation"))
            }
            _ => Ok(encoding),
        }
    };
    (1..).zip(texts).map(encode).collect()
}

/// The texts of each run, by position.
pub fn plan(encodings: &[Encoding], ports: &[Port], tokenizer: &Tokenizer, batch_size: usize) -> Vec<Vec<usize>> {
    let may_pad = tokenizer.pad_id.is_some() && ports.iter().any(|port| port.name == "attention_mask");
    let most = ids_port(ports).and_then(fixed_batch).unwrap_or(batch_size);
    batches(&encodings.iter().map(Encoding::len).collect::<Vec<_>>(), most, may_pad)
}

impl TextModel {
    pub async fn open(host: &dyn Host, head: Head) -> Result<Self> {
        let network = host.network(head).await?;
        let mut tokenizer = Tokenizer::open(host, None).await?;
        let shape = ids_port(network.inputs()).and_then(|port| port.shape.as_ref());
        if let Some(fixed) = shape.and_then(|shape| shape.last()).and_then(Dim::as_usize) {
            tokenizer.max_length = Some(fixed);
        }
        Ok(Self { tokenizer, network })
    }

    pub fn fit(&self, options: &Settings, truncates: bool) -> Result<Fit> {
        fit(options, self.tokenizer.max_length, truncates)
    }

    /// What `finish` makes of each text's `output`, given the text's position. With a `rank` of 3, the output has a
    /// vector for each token.
    pub async fn run<T>(
        &self,
        encodings: &[Encoding],
        output: String,
        rank: usize,
        batch_size: usize,
        mut finish: impl FnMut(usize, Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (ports, wanted) = (self.network.inputs(), [output]);
        let mut results = Vec::new();
        for batch in plan(encodings, ports, &self.tokenizer, batch_size) {
            let mut rows: Vec<&Encoding> = batch.iter().map(|&text| &encodings[text]).collect();
            rows.resize(ids_port(ports).and_then(fixed_batch).unwrap_or(rows.len()), rows[0]);
            // On the right, padding leaves each text as it would be alone.
            let padded = pad(&rows, ports, &self.tokenizer, false, 0)?;
            let output: Floats = self.network.floats(padded.inputs, &wanted, rows.len(), &[rank]).await?.swap_remove(0);
            if rank == 3 && output.shape[1] != padded.length {
                return Err(Error::invalid(format!("the model's {} does not have a vector for each token", wanted[0]))
                    .with_help("use a model that was trained and exported for the task"));
            }
            for (row, &text) in batch.iter().enumerate() {
                let tokens = if rank == 3 { encodings[text].len() } else { 1 };
                let values = &output.item(row)[..tokens * output.width()];
                results.push((text, finish(text, Row { values, width: output.width() })?));
            }
        }
        results.sort_by_key(|(text, _)| *text);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }
}
