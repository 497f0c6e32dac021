//! `automatic-speech-recognition` with a model that gives a character for each frame, such as wav2vec 2.0.

use std::ops::Range;

use tensorweft_graph::{Error, Result};

use super::{Inputs, config, with_content};
use crate::audio::{Chunk, Chunking};
use crate::model::floats_as;
use crate::scores::argmax;
use crate::settings::{Setting, Settings};
use crate::text::{clean_up, named_token};
use crate::{Files, Head, Host, Medium, Network, Surroundings, Value, audio};

/// Attention over a longer recording would take gigabytes, so it is cut into chunks unless the call says how.
const LONGEST_WHOLE_SECONDS: usize = 120;
const DEFAULT_CHUNK_SECONDS: f64 = 30.0;

pub struct Ctc {
    network: Box<dyn Network>,
    vocabulary: Vec<(usize, String)>,
    blank: String,
    space: String,
    lowercases: bool,
    cleans_up: bool,
    rate: usize,
    normalises: bool,
    samples_per_frame: usize,
}

impl Ctc {
    pub async fn open(host: &dyn Host) -> Result<Self> {
        const REMEDY: &str = "use a Whisper model, or one with a CTC head over raw samples, such as wav2vec 2.0";
        let files: &dyn Files = host;
        let config = config(host).await?;
        config.refuse_if_on(&["is_encoder_decoder"], REMEDY)?;
        let extractor = files.processor(&["feature_extractor", "audio_processor"]).await?;
        let class = extractor.get::<String>("feature_extractor_type")?;
        if class.is_some_and(|class| class != "Wav2Vec2FeatureExtractor") {
            return Err(extractor.unsupported("feature_extractor_type", REMEDY));
        }
        let tokenizer = files.settings("tokenizer_config.json").await?;
        let tokenizer = tokenizer.over(files.settings("special_tokens_map.json").await?.value());
        if tokenizer.get::<String>("tokenizer_class")?.is_some_and(|class| class != "Wav2Vec2CTCTokenizer") {
            return Err(tokenizer.unsupported("tokenizer_class", REMEDY));
        }
        let stored = files.settings("vocab.json").await?;
        let language = tokenizer.get::<String>("target_lang")?;
        let entries = language.map_or(stored.value(), |language| &stored.value()[&language[..]]).as_map();
        let added = files.settings("added_tokens.json").await?;
        let numbered = |(token, id): &(String, Value)| Some((usize::read(id)?, token.clone()));
        let vocabulary = entries.and_then(|entries| {
            entries.iter().chain(added.value().as_map().unwrap_or_default()).map(numbered).collect::<Option<Vec<_>>>()
        });
        let mut vocabulary = vocabulary.ok_or_else(|| {
            Error::invalid(format!("{} has no vocab.json that numbers its characters", host.name())).with_help(REMEDY)
        })?;
        vocabulary.sort();
        let token = |role: &str, usual: &str| named_token(&tokenizer.value()[role]).unwrap_or(usual).to_owned();
        let strides = config.get::<Vec<usize>>("conv_stride")?.unwrap_or(vec![320]);
        Ok(Self {
            vocabulary,
            blank: token("pad_token", "<pad>"),
            space: token("word_delimiter_token", "|"),
            lowercases: tokenizer.flag("do_lower_case")?,
            cleans_up: tokenizer.flag("clean_up_tokenization_spaces")?,
            rate: extractor.count("sampling_rate")?.unwrap_or(16_000),
            normalises: extractor.get("do_normalize")?.unwrap_or(true),
            samples_per_frame: strides.into_iter().fold(1, usize::saturating_mul).max(1),
            network: host.network(Head::Ctc).await?,
        })
    }

    pub async fn run(&self, inputs: &Value, options: &Settings, world: &dyn Surroundings) -> Result<Value> {
        let by_word = match options.raw("return_timestamps") {
            None | Some(Value::Null | Value::Bool(false)) => None,
            Some(Value::Text(unit)) if unit == "word" || unit == "char" => Some(unit == "word"),
            Some(_) => return Err(options.wrong("return_timestamps", "\"word\" or \"char\" for this model")),
        };
        let chunking = Chunking::read(options, None, self.rate, self.samples_per_frame)?;
        options.count("batch_size")?;
        options.finish()?;

        let inputs = Inputs::recordings(inputs);
        let mut results = Vec::new();
        for input in inputs.items {
            let samples =
                with_content(input, Medium::Sound, world, |content| audio::samples(content, self.rate)).await?;
            let chunking = match samples.len() > LONGEST_WHOLE_SECONDS * self.rate {
                true => Chunking::read(options, Some(DEFAULT_CHUNK_SECONDS), self.rate, self.samples_per_frame)?,
                false => chunking,
            };
            let whole = || vec![Chunk { samples: 0..samples.len(), left: 0, right: 0 }];
            let mut frames = Vec::new();
            for chunk in chunking.map_or_else(whole, |chunking| chunking.cut(samples.len())) {
                let found = self.frames(&samples[chunk.samples.clone()]).await?;
                let length = chunk.samples.len() as f64;
                let count = (length / self.samples_per_frame as f64).round_ties_even();
                let [left, right] =
                    [chunk.left, chunk.right].map(|margin| (margin as f64 / length * count).round_ties_even());
                frames.extend(found.into_iter().take((count - right) as usize).skip(left as usize));
            }
            results.push(self.transcript(&frames, by_word));
        }
        Ok(inputs.results(results))
    }

    /// The likeliest token of each.
    async fn frames(&self, samples: &[f32]) -> Result<Vec<usize>> {
        // Too short for the first convolutions to make one frame of it.
        if samples.len() < self.samples_per_frame.saturating_mul(2) {
            return Ok(Vec::new());
        }
        let mean = |value: &dyn Fn(f64) -> f64| {
            samples.iter().map(|&sample| value(sample.into())).sum::<f64>() / samples.len() as f64
        };
        let centre = if self.normalises { mean(&|sample| sample) } else { 0.0 };
        let spread = if self.normalises { (mean(&|sample| (sample - centre).powi(2)) + 1e-7).sqrt() } else { 1.0 };
        let mut inputs = Vec::new();
        for port in self.network.inputs() {
            let values = match &port.name[..] {
                "input_values" => {
                    samples.iter().map(|&sample| ((f64::from(sample) - centre) / spread) as f32).collect()
                }
                "attention_mask" => vec![1.0; samples.len()],
                _ => continue,
            };
            inputs.push((port.name.clone(), floats_as(port.dtype, values, &[1, samples.len()])?));
        }
        let logits = self.network.floats(inputs, &[self.network.output(&["logits"])?], 1, &[3]).await?.swap_remove(0);
        Ok(logits.values.chunks(logits.width()).map(argmax).collect())
    }

    fn transcript(&self, frames: &[usize], by_word: Option<bool>) -> Value {
        let mut characters: Vec<(&str, Range<usize>)> = Vec::new();
        let mut start = 0;
        for run in frames.chunk_by(|a, b| a == b) {
            let found = self.vocabulary.binary_search_by_key(&run[0], |(id, _)| *id);
            let token = found.map_or("<unk>", |at| &self.vocabulary[at].1);
            if token != self.blank {
                characters.push((if token == self.space { " " } else { token }, start..start + run.len()));
            }
            start += run.len();
        }
        let joined = |characters: &[(&str, Range<usize>)]| characters.iter().map(|(text, _)| *text).collect::<String>();
        let text = joined(&characters).trim().to_owned();
        let text = if self.lowercases { text.to_lowercase() } else { text };
        let mut entries = vec![("text", if self.cleans_up { clean_up(text) } else { text }.into())];
        let timed = |piece: &[(&str, Range<usize>)]| {
            let frames = [piece[0].1.start, piece[piece.len() - 1].1.end];
            let seconds = frames.map(|frame| frame as f64 * self.samples_per_frame as f64 / self.rate as f64);
            Value::map([("text", joined(piece).into()), ("timestamp", seconds.into())])
        };
        entries.extend(by_word.map(|by_word| match by_word {
            true => (
                "chunks",
                characters.split(|(text, _)| *text == " ").filter(|word| !word.is_empty()).map(timed).collect(),
            ),
            false => ("chunks", characters.chunks(1).map(timed).collect()),
        }));
        Value::map(entries)
    }
}
