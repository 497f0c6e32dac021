//! The tasks, by transformers' names.

use std::fmt;
use std::str::FromStr;

use tensorweft_graph::Error;

/// What a pipeline does. It is parsed from, and displays as, a name such as `text-classification`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// One vector for a text, as sentence-transformers gives.
    SentenceEmbedding,
    /// One vector for each token of a text.
    FeatureExtraction,
    /// The labels of a text or of a pair. Also `sentiment-analysis`.
    TextClassification,
    /// The label of each token, or the entities of a text. Also `ner`.
    TokenClassification,
    /// How well given labels suit a text.
    ZeroShotClassification,
    /// The likeliest tokens for each mask in a text.
    FillMask,
    /// The continuation of a text, or the next message of a chat.
    TextGeneration,
    /// What an encoder-decoder model makes of a text.
    Text2TextGeneration,
    /// The labels of a picture.
    ImageClassification,
    /// The vectors of a picture's patches, or one for all of it.
    ImageFeatureExtraction,
    /// How well given labels suit a picture.
    ZeroShotImageClassification,
    /// The labelled boxes of what is in a picture.
    ObjectDetection,
    /// The words of a recording.
    AutomaticSpeechRecognition,
}

/// A task's first name is its usual one.
const NAMES: [(&str, Task); 15] = [
    ("sentence-embedding", Task::SentenceEmbedding),
    ("feature-extraction", Task::FeatureExtraction),
    ("text-classification", Task::TextClassification),
    ("sentiment-analysis", Task::TextClassification),
    ("token-classification", Task::TokenClassification),
    ("ner", Task::TokenClassification),
    ("zero-shot-classification", Task::ZeroShotClassification),
    ("fill-mask", Task::FillMask),
    ("text-generation", Task::TextGeneration),
    ("text2text-generation", Task::Text2TextGeneration),
    ("image-classification", Task::ImageClassification),
    ("image-feature-extraction", Task::ImageFeatureExtraction),
    ("zero-shot-image-classification", Task::ZeroShotImageClassification),
    ("object-detection", Task::ObjectDetection),
    ("automatic-speech-recognition", Task::AutomaticSpeechRecognition),
];

impl FromStr for Task {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        NAMES.iter().find(|(known, _)| *known == name).map(|&(_, task)| task).ok_or_else(|| {
            Error::unsupported(format!("there is no task {name:?}"))
                .with_help(format!("the tasks are {}", NAMES.map(|(name, _)| name).join(", ")))
        })
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES.iter().find(|(_, task)| task == self).map_or("", |(name, _)| name))
    }
}
