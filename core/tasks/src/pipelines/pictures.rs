//! `image-classification`, `image-feature-extraction` and `zero-shot-image-classification`.

use tensorweft_graph::Result;

use super::picture_model::{PictureModel, Request};
use super::text_model::{batch_size, encode_all};
use super::{Inputs, config, has_towers, hypotheses, model_type};
use crate::scores::{Activation, Labels, ranked};
use crate::settings::Settings;
use crate::text::{Fit, Text, Tokenizer, pad};
use crate::{Head, Host, Surroundings, Value};

pub struct ImageClassifier {
    model: PictureModel,
    labels: Labels,
}

impl ImageClassifier {
    pub async fn open(host: &dyn Host) -> Result<Self> {
        let labels = Labels::read(&config(host).await?)?;
        Ok(Self { model: PictureModel::open(host, Head::ImageClassification).await?, labels })
    }

    pub async fn run(&self, inputs: &Value, options: &Settings, world: &dyn Surroundings) -> Result<Value> {
        let top_k = options.count("top_k")?.unwrap_or(5);
        let outputs = &[self.model.network.output(&["logits"])?];
        let activation = Activation::for_call(options, self.model.network.ends_in_activation(&outputs[0]))?;
        let request = Request { outputs, ranks: &[2], other_inputs: &[], batch_size: batch_size(options)? };
        options.finish()?;

        let inputs = Inputs::of(inputs);
        let results = self.model.run(inputs.items, request, world, |outputs, row, _| {
            let logits = outputs[0].item(row);
            Ok(self.labels.top(&activation.unwrap_or(self.labels.activation(logits.len())).apply(logits), top_k).into())
        });
        Ok(inputs.results(results.await?))
    }
}

pub struct ImageFeatures(PictureModel);

impl ImageFeatures {
    pub async fn open(host: &dyn Host) -> Result<Self> {
        let head = if has_towers(&config(host).await?) { Head::VisionTower } else { Head::Base };
        PictureModel::open(host, head).await.map(Self)
    }

    pub async fn run(&self, inputs: &Value, options: &Settings, world: &dyn Surroundings) -> Result<Value> {
        let network = &self.0.network;
        let outputs = &[match options.flag("pool")? {
            true => network.named_output("image_embeds").or_else(|_| network.named_output("pooler_output"))?,
            false => network.output(&["last_hidden_state", "image_embeds"])?,
        }];
        let request = Request { outputs, ranks: &[2, 3, 4], other_inputs: &[], batch_size: batch_size(options)? };
        options.finish()?;

        let inputs = Inputs::of(inputs);
        let results = self.0.run(inputs.items, request, world, |outputs, row, _| Ok(outputs[0].item_value(row)));
        Ok(inputs.results(results.await?))
    }
}

pub struct ImageMatcher {
    model: PictureModel,
    tokenizer: Tokenizer,
    /// It scores each label alone, and was trained on texts of one length.
    is_siglip: bool,
}

impl ImageMatcher {
    pub async fn open(host: &dyn Host) -> Result<Self> {
        let is_siglip = model_type(&config(host).await?).contains("siglip");
        let model = PictureModel::open(host, Head::Base).await?;
        model.network.named_output("logits_per_image")?;
        Ok(Self { model, tokenizer: Tokenizer::open(host, None).await?, is_siglip })
    }

    pub async fn run(&self, inputs: &Value, options: &Settings, world: &dyn Surroundings) -> Result<Value> {
        const SIGLIP_LENGTH: usize = 64;
        let (labels, sentences) = hypotheses(options, "This is a photo of {}.")?;
        let batch_size = batch_size(options)?;
        options.finish()?;

        let length = self.is_siglip.then_some(SIGLIP_LENGTH);
        let texts: Vec<Text> = sentences.iter().map(|sentence| sentence.as_str().into()).collect();
        let encodings = encode_all(&self.tokenizer, &texts, Fit { max_length: length, ..Fit::WHOLE })?;
        let rows: Vec<_> = encodings.iter().collect();
        let mut texts = pad(&rows, self.model.network.inputs(), &self.tokenizer, false, length.unwrap_or(0))?.inputs;
        if self.is_siglip {
            // It sees its padding.
            for (_, mask) in texts.iter_mut().filter(|(name, _)| name == "attention_mask") {
                *mask = crate::model::floats_as(mask.dtype(), vec![1.0; mask.len()], mask.shape())?;
            }
        }
        let request = Request { outputs: &["logits_per_image".into()], ranks: &[2], other_inputs: &texts, batch_size };
        let inputs = Inputs::of(inputs);
        let results = self.model.run(inputs.items, request, world, |outputs, row, _| {
            let activation = if self.is_siglip { Activation::Sigmoid } else { Activation::Softmax };
            let mut scores = activation.apply(outputs[0].item(row));
            scores.truncate(labels.len());
            let entry =
                |label: usize| Value::map([("score", scores[label].into()), ("label", labels[label].as_str().into())]);
            Ok(ranked(&scores, usize::MAX).into_iter().map(entry).collect())
        });
        Ok(inputs.results(results.await?))
    }
}
