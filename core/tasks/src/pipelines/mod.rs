//! The pipelines. Each takes the inputs and the options, and gives the results, of transformers' of the same name.

mod ctc;
mod detection;
mod embedding;
mod entities;
mod fill_mask;
mod log_probabilities;
mod picture_model;
mod pictures;
mod sentence_modules;
mod text2text;
mod text_classification;
mod text_generation;
mod text_model;
mod whisper;

use std::borrow::Cow;

use tensorweft_graph::{Error, Result};

use self::ctc::Ctc;
use self::detection::Detector;
use self::embedding::{Features, SentenceEmbedder};
use self::entities::Tagger;
use self::fill_mask::MaskFiller;
use self::pictures::{ImageClassifier, ImageFeatures, ImageMatcher};
pub use self::sentence_modules::{Pooling, pooling_of};
use self::text_classification::TextClassifier;
use self::text_generation::TextGenerator;
use self::text2text::TextRewriter;
use self::whisper::Whisper;
use crate::settings::Settings;
use crate::{Host, Medium, Surroundings, Task, Value};

pub struct Pipeline {
    task: Task,
    worker: Worker,
}

enum Worker {
    SentenceEmbedding(SentenceEmbedder),
    Features(Features),
    TextClassification(TextClassifier),
    ZeroShot(TextClassifier),
    Entities(Tagger),
    FillMask(MaskFiller),
    TextGeneration(TextGenerator),
    Text2Text(TextRewriter),
    ImageClassification(ImageClassifier),
    ImageFeatures(ImageFeatures),
    ZeroShotImage(ImageMatcher),
    Detection(Detector),
    Ctc(Ctc),
    Whisper(Whisper),
}

impl Pipeline {
    pub async fn open(task: Task, host: &dyn Host) -> Result<Self> {
        let worker = match task {
            Task::SentenceEmbedding => Worker::SentenceEmbedding(SentenceEmbedder::open(host).await?),
            Task::FeatureExtraction => Worker::Features(Features::open(host).await?),
            Task::TextClassification => Worker::TextClassification(TextClassifier::open(host).await?),
            Task::ZeroShotClassification => Worker::ZeroShot(TextClassifier::open(host).await?),
            Task::TokenClassification => Worker::Entities(Tagger::open(host).await?),
            Task::FillMask => Worker::FillMask(MaskFiller::open(host).await?),
            Task::TextGeneration => Worker::TextGeneration(TextGenerator::open(host).await?),
            Task::Text2TextGeneration => Worker::Text2Text(TextRewriter::open(host).await?),
            Task::ImageClassification => Worker::ImageClassification(ImageClassifier::open(host).await?),
            Task::ImageFeatureExtraction => Worker::ImageFeatures(ImageFeatures::open(host).await?),
            Task::ZeroShotImageClassification => Worker::ZeroShotImage(ImageMatcher::open(host).await?),
            Task::ObjectDetection => Worker::Detection(Detector::open(host).await?),
            Task::AutomaticSpeechRecognition => match model_type(&config(host).await?) {
                "whisper" => Worker::Whisper(Whisper::open(host).await?),
                _ => Worker::Ctc(Ctc::open(host).await?),
            },
        };
        Ok(Self { task, worker })
    }

    pub fn task(&self) -> Task {
        self.task
    }

    /// The text of tokens that `text-generation` has generated so far. Cleaning it up could change what was given out.
    pub fn detokenize(&self, tokens: &[u32]) -> Result<String> {
        match &self.worker {
            Worker::TextGeneration(worker) => worker.tokenizer.decode_with(tokens, true, Some(false)),
            _ => Err(Error::invalid(format!("{} does not stream its text", self.task))),
        }
    }

    /// Each of `options` overrides those before it.
    pub async fn run(&self, inputs: &Value, options: &[&Value], world: &dyn Surroundings) -> Result<Value> {
        let options = &flattened(options)?;
        match &self.worker {
            Worker::SentenceEmbedding(worker) => worker.run(inputs, options).await,
            Worker::Features(worker) => worker.run(inputs, options).await,
            Worker::TextClassification(worker) => worker.run(inputs, options).await,
            Worker::ZeroShot(worker) => worker.zero_shot(inputs, options).await,
            Worker::Entities(worker) => worker.run(inputs, options).await,
            Worker::FillMask(worker) => worker.run(inputs, options).await,
            Worker::TextGeneration(worker) => worker.run(inputs, options, world).await,
            Worker::Text2Text(worker) => worker.run(inputs, options).await,
            Worker::ImageClassification(worker) => worker.run(inputs, options, world).await,
            Worker::ImageFeatures(worker) => worker.run(inputs, options, world).await,
            Worker::ZeroShotImage(worker) => worker.run(inputs, options, world).await,
            Worker::Detection(worker) => worker.run(inputs, options, world).await,
            Worker::Ctc(worker) => worker.run(inputs, options, world).await,
            Worker::Whisper(worker) => worker.run(inputs, options, world).await,
        }
    }
}

/// Transformers passes some options on in maps, and no name means two things.
fn flattened(layers: &[&Value]) -> Result<Settings> {
    const GROUPS: [&str; 4] = ["generate_kwargs", "tokenize_kwargs", "tokenizer_encode_kwargs", "tokenizer_kwargs"];
    let mut entries = Vec::new();
    for layer in layers {
        for (key, value) in Settings::of_call((*layer).clone())?.value().as_map().unwrap_or_default() {
            match value.as_map().filter(|_| GROUPS.contains(&key.as_str())) {
                Some(group) => entries.extend_from_slice(group),
                None => entries.push((key.clone(), value.clone())),
            }
        }
    }
    Settings::of_call(Value::Map(entries))
}

async fn config(host: &dyn Host) -> Result<Settings> {
    (host as &dyn crate::Files).settings("config.json").await
}

fn model_type(config: &Settings) -> &str {
    config.value()["model_type"].as_str().unwrap_or_default()
}

/// Whether the model has a tower for texts and one for pictures.
fn has_towers(config: &Settings) -> bool {
    ["text_config", "vision_config"].iter().all(|key| config.value()[*key].as_map().is_some())
}

/// One input or a list of them. The results take the same form.
struct Inputs<'a> {
    items: &'a [Value],
    is_list: bool,
}

impl<'a> Inputs<'a> {
    fn of(inputs: &'a Value) -> Self {
        inputs.as_list().map_or(Self::one(inputs), |items| Self { items, is_list: true })
    }

    fn one(input: &'a Value) -> Self {
        Self { items: std::slice::from_ref(input), is_list: false }
    }

    /// A list of numbers is one recording.
    fn recordings(inputs: &'a Value) -> Self {
        if inputs[0].as_f64().is_some() { Self::one(inputs) } else { Self::of(inputs) }
    }

    fn texts(&self) -> Result<Vec<&'a str>> {
        let text = |item: &'a Value| {
            item.as_str().ok_or_else(|| {
                Error::invalid(format!("{} is not a text", item.shown())).with_help("give a text, or a list of texts")
            })
        };
        self.items.iter().map(text).collect()
    }

    fn results(&self, mut results: Vec<Value>) -> Value {
        if self.is_list { Value::List(results) } else { results.swap_remove(0) }
    }
}

/// Does `work` with an input, or with the decoded content of the file that it is or names.
async fn with_content<T>(
    input: &Value,
    medium: Medium,
    world: &dyn Surroundings,
    work: impl FnOnce(&Value) -> Result<T>,
) -> Result<T> {
    let content = match input {
        Value::Text(location) => Cow::Owned(world.open(location, medium).await?),
        Value::Bytes(file) => Cow::Owned(world.decode(file, medium).await?),
        _ => Cow::Borrowed(input),
    };
    work(&content).map_err(|error| if let Value::Text(location) = input { error.at(location) } else { error })
}

/// The labels of a zero-shot task, and the sentence that the template makes of each.
fn hypotheses(options: &Settings, template: &str) -> Result<(Vec<String>, Vec<String>)> {
    let labels = match options.raw("candidate_labels") {
        Some(Value::Text(listed)) => {
            listed.split(',').map(str::trim).filter(|label| !label.is_empty()).map(String::from).collect()
        }
        _ => options.require::<Vec<String>>("candidate_labels")?,
    };
    if labels.is_empty() {
        return Err(options.wrong("candidate_labels", "at least one label"));
    }
    let template = options.get::<String>("hypothesis_template")?.unwrap_or(template.into()).replace("{0}", "{}");
    if !template.contains("{}") {
        return Err(options.wrong("hypothesis_template", "a sentence with {} in the label's place"));
    }
    let sentences = labels.iter().map(|label| template.replace("{}", label)).collect();
    Ok((labels, sentences))
}
