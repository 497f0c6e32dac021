//! `text-classification`, and `zero-shot-classification` over a model of entailment.

use tensorweft_graph::{Error, Result};
use tokenizers::TruncationStrategy;

use super::text_model::{TextModel, batch_size, encode_all};
use super::{Inputs, config, hypotheses};
use crate::scores::{Activation, Labels, ranked, softmax};
use crate::settings::Settings;
use crate::text::{Fit, Text};
use crate::{Head, Host, Value};

pub struct TextClassifier {
    model: TextModel,
    labels: Labels,
}

impl TextClassifier {
    pub async fn open(host: &dyn Host) -> Result<Self> {
        let labels = Labels::read(&config(host).await?)?;
        Ok(Self { model: TextModel::open(host, Head::SequenceClassification).await?, labels })
    }

    async fn logits(&self, texts: &[Text<'_>], fit: Fit, batch_size: usize) -> Result<Vec<Vec<f32>>> {
        let encodings = encode_all(&self.model.tokenizer, texts, fit)?;
        let output = self.model.network.output(&["logits"])?;
        self.model.run(&encodings, output, 2, batch_size, |_, row| Ok(row.values.to_vec())).await
    }

    pub async fn run(&self, inputs: &Value, options: &Settings) -> Result<Value> {
        // Without `top_k` a result is the best label, and with it a list, even of one.
        let top_k = options.raw("top_k").map(|_| options.count("top_k")).transpose()?;
        let network = &self.model.network;
        let activation = Activation::for_call(options, network.ends_in_activation(&network.output(&["logits"])?))?;
        let fit = self.model.fit(options, false)?;
        let batch_size = batch_size(options)?;
        options.finish()?;

        let batch = Inputs::of(inputs);
        let texts: Vec<Text> = batch.items.iter().map(text_or_pair).collect::<Result<_>>()?;
        let result = |logits: Vec<f32>| {
            let scores = activation.unwrap_or(self.labels.activation(logits.len())).apply(&logits);
            match top_k {
                None => self.labels.top(&scores, 1).swap_remove(0),
                Some(count) => self.labels.top(&scores, count.unwrap_or(usize::MAX)).into(),
            }
        };
        let results: Vec<Value> = self.logits(&texts, fit, batch_size).await?.into_iter().map(result).collect();
        Ok(if inputs.as_str().is_some() && top_k.is_none() { results.into() } else { batch.results(results) })
    }

    pub async fn zero_shot(&self, inputs: &Value, options: &Settings) -> Result<Value> {
        let (labels, sentences) = hypotheses(options, "This example is {}.")?;
        let independent = options.flag("multi_label")? || labels.len() == 1;
        let batch_size = batch_size(options)?;
        options.finish()?;

        let inputs = Inputs::of(inputs);
        let texts = inputs.texts()?;
        let pairs =
            texts.iter().flat_map(|&first| sentences.iter().map(move |second| Text { first, second: Some(second) }));
        let fit =
            Fit { max_length: self.model.tokenizer.max_length, strategy: TruncationStrategy::OnlyFirst, ..Fit::WHOLE };
        let logits = self.logits(&pairs.collect::<Vec<_>>(), fit, batch_size).await?;
        let classes = logits.first().map_or(usize::MAX, Vec::len);
        let entailment =
            self.labels.find(|name| name.to_lowercase().starts_with("entail")).filter(|&class| class < classes);
        let entailment = entailment.ok_or_else(|| {
            Error::invalid("the model has no label for entailment")
                .with_help("use a model that was trained on NLI, and whose config.json names that label in id2label")
        })?;
        let contradiction = if entailment == 0 { classes - 1 } else { 0 };
        let result = |(text, logits): (&&str, &[Vec<f32>])| {
            let scores = match independent {
                true => logits.iter().map(|pair| softmax(&[pair[contradiction], pair[entailment]])[1]).collect(),
                false => softmax(&logits.iter().map(|pair| pair[entailment]).collect::<Vec<_>>()),
            };
            let order = ranked(&scores, usize::MAX);
            Value::map([
                ("sequence", (*text).into()),
                ("labels", order.iter().map(|&label| labels[label].as_str()).collect()),
                ("scores", order.iter().map(|&label| scores[label]).collect()),
            ])
        };
        Ok(inputs.results(texts.iter().zip(logits.chunks(labels.len())).map(result).collect()))
    }
}

/// A pair is `{text, text_pair}`, or a list of two within the batch.
fn text_or_pair(input: &Value) -> Result<Text<'_>> {
    let is_known = |(key, _): &(String, Value)| key == "text" || key == "text_pair";
    let (first, second) = match input {
        Value::List(items) if items.len() == 2 => (&items[0], &items[1]),
        Value::List(items) if items.len() == 1 && items[0].as_list().is_some() => return text_or_pair(&items[0]),
        Value::Map(entries) if entries.iter().all(is_known) => (&input["text"], &input["text_pair"]),
        _ => (input, &Value::Null),
    };
    match (first, second) {
        (Value::Text(first), Value::Null | Value::Text(_)) => Ok(Text { first, second: second.as_str() }),
        _ => Err(Error::invalid(format!("{} is neither a text nor a pair", input.shown()))
            .with_help("give a text, {\"text\": first, \"text_pair\": second}, or a list of those")),
    }
}
