//! `sentence-embedding` and `feature-extraction`.

use tensorweft_graph::Result;

use super::sentence_modules::{Pooling, normalise, pooling_of};
use super::text_model::{TextModel, batch_size, encode_all, fit};
use super::{Inputs, config, has_towers, model_type};
use crate::settings::Settings;
use crate::text::{Fit, Text};
use crate::{Files, Head, Host, Value};

const TOKEN_VECTORS: [&str; 2] = ["last_hidden_state", "token_embeddings"];

async fn open_encoder(host: &dyn Host) -> Result<TextModel> {
    let config = config(host).await?;
    let head = match model_type(&config) {
        "t5" | "mt5" | "umt5" => Head::Encoder,
        _ if has_towers(&config) => Head::TextTower,
        _ => Head::Base,
    };
    TextModel::open(host, head).await
}

/// One vector for one text, and a matrix for a list.
fn stacked(vectors: Vec<Vec<f32>>, is_list: bool) -> Value {
    let shape = [vectors.len(), vectors.first().map_or(0, Vec::len)];
    Value::Array { shape: shape[usize::from(!is_list)..].to_vec(), values: vectors.concat() }
}

pub struct SentenceEmbedder {
    model: TextModel,
    pooling: Pooling,
    /// `config_sentence_transformers.json`.
    defaults: Settings,
}

impl SentenceEmbedder {
    pub async fn open(host: &dyn Host) -> Result<Self> {
        let pooling = pooling_of(host).await?;
        let defaults = (host as &dyn Files).settings("config_sentence_transformers.json").await?;
        Ok(Self { model: open_encoder(host).await?, pooling, defaults })
    }

    pub async fn run(&self, inputs: &Value, options: &Settings) -> Result<Value> {
        let Self { model, pooling, defaults } = self;
        let prompt = self.prompt(options)?;
        let longest = pooling.max_length.map(|length| length.min(model.tokenizer.positions.unwrap_or(length)));
        let fit = fit(options, longest.or(model.tokenizer.max_length), true)?;
        let mode = Pooling::chosen(options)?;
        let normalises = options.flag("normalize_embeddings")? | options.flag("normalize")?;
        let width = options.count("truncate_dim")?.or(defaults.count("truncate_dim")?).unwrap_or(usize::MAX);
        let batch_size = batch_size(options)?;
        _ = ["convert_to_numpy", "show_progress_bar"].map(|key| options.raw(key));
        options.finish()?;

        let inputs = Inputs::of(inputs);
        let prepare = |text: &str| {
            let text = format!("{prompt}{text}");
            if pooling.lowercases { text.to_lowercase() } else { text }
        };
        let texts: Vec<String> = inputs.texts()?.into_iter().map(prepare).collect();
        let texts: Vec<Text> = texts.iter().map(|text| text.as_str().into()).collect();
        let mut skipped = 0;
        if !pooling.includes_prompt && !prompt.is_empty() {
            let ids = model.tokenizer.ids(&prepare(""), Fit::WHOLE)?;
            skipped = ids.len() - usize::from(ids.last().is_some_and(|&last| model.tokenizer.is_special(last)));
        }
        let encodings = encode_all(&model.tokenizer, &texts, fit)?;
        let vectors = model.run(&encodings, model.network.output(&TOKEN_VECTORS)?, 3, batch_size, |_, row| {
            let mut embedding = pooling.apply_by(mode, row.values, row.width, skipped)?;
            embedding.truncate(width);
            if normalises {
                normalise(&mut embedding);
            }
            Ok(embedding)
        });
        Ok(stacked(vectors.await?, inputs.is_list))
    }

    fn prompt(&self, options: &Settings) -> Result<String> {
        let name = options.get::<String>("prompt_name")?.or(self.defaults.get("default_prompt_name")?);
        let prompts = &self.defaults.value()["prompts"];
        match (options.get("prompt")?, name) {
            (Some(prompt), _) => Ok(prompt),
            (None, None) => Ok(String::new()),
            (None, Some(name)) => match prompts.get(&name) {
                Some(prompt) => Ok(prompt.as_str().unwrap_or_default().into()),
                // Every model has these two, which are empty unless it says otherwise.
                None if name == "query" || name == "document" => Ok(String::new()),
                None => Err(options.wrong("prompt_name", &format!("one of the model's prompts, which are {prompts}"))),
            },
        }
    }
}

pub struct Features(TextModel);

impl Features {
    pub async fn open(host: &dyn Host) -> Result<Self> {
        open_encoder(host).await.map(Self)
    }

    pub async fn run(&self, inputs: &Value, options: &Settings) -> Result<Value> {
        let model = &self.0;
        let fit = model.fit(options, false)?;
        let pooling = Pooling::chosen(options)?.map(Pooling::by);
        let normalises = options.flag("normalize")?;
        let batch_size = batch_size(options)?;
        options.finish()?;

        let inputs = Inputs::of(inputs);
        let texts: Vec<Text> = inputs.texts()?.into_iter().map(Text::from).collect();
        let encodings = encode_all(&model.tokenizer, &texts, fit)?;
        let features = model.run(&encodings, model.network.output(&TOKEN_VECTORS)?, 3, batch_size, |_, row| {
            let pooled = pooling.as_ref().map(|pooling| pooling.apply(row.values, row.width, 0)).transpose()?;
            let mut values = pooled.unwrap_or_else(|| row.values.to_vec());
            if normalises {
                values.chunks_mut(row.width).for_each(normalise);
            }
            Ok((values, row.width))
        });
        let features = features.await?.into_iter();
        if pooling.is_some() {
            return Ok(stacked(features.map(|(vector, _)| vector).collect(), true));
        }
        let array =
            |(values, width): (Vec<f32>, usize)| Value::Array { shape: vec![1, values.len() / width, width], values };
        Ok(inputs.results(features.map(array).collect()))
    }
}
