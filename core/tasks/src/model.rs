//! What a pipeline asks of its host. Inputs and outputs have the names and layouts of Optimum's ONNX exports.

use tensorweft_graph::{Array, DType, Dim, Error, Port, Result, Scalar};

use crate::generation::{Decoding, LogitsHook};
use crate::{Files, Medium, Pending, Value};

/// What a task needs on top of a model's body. An ONNX file has the one that it was exported with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Head {
    Base,
    /// The encoder of an encoder-decoder model.
    Encoder,
    TextTower,
    VisionTower,
    SequenceClassification,
    TokenClassification,
    MaskedLm,
    Ctc,
    ImageClassification,
    ObjectDetection,
}

pub const ONNX_ENCODERS: &[&str] = &["encoder_model"];
pub const ONNX_DECODERS: &[&str] = &["decoder_model_merged", "decoder_model"];

impl Head {
    /// What its ONNX file may be called, best first.
    pub fn onnx_names(self) -> &'static [&'static str] {
        match self {
            Self::Encoder => &["encoder_model", "model"],
            Self::TextTower => &["text_model", "model"],
            Self::VisionTower => &["vision_model", "model"],
            _ => &["model"],
        }
    }
}

/// Where Optimum and transformers.js put the files of these names. `variant` is a suffix such as `_quantized`.
pub fn onnx_paths(names: &[&str], variant: &str) -> Vec<String> {
    names.iter().flat_map(|name| ["", "onnx/"].map(|folder| format!("{folder}{name}{variant}.onnx"))).collect()
}

/// The variant of a file that is a part of an export.
pub fn onnx_variant(file: &str) -> Option<&str> {
    let stem = file.strip_suffix(".onnx")?;
    ONNX_DECODERS.iter().chain(ONNX_ENCODERS).find_map(|name| stem.strip_prefix(name))
}

pub trait Host: Files {
    fn network(&self, head: Head) -> Pending<'_, Box<dyn Network>>;

    fn generator(&self, has_encoder: bool) -> Pending<'_, Box<dyn Generator>>;
}

/// What a call may need of the world.
pub trait Surroundings {
    /// What [`Medium::decode`] makes of the picture or the recording that an input names.
    fn open<'a>(&'a self, location: &'a str, medium: Medium) -> Pending<'a, Value>;

    /// The same for an input that is a file's content.
    fn decode<'a>(&'a self, file: &'a [u8], medium: Medium) -> Pending<'a, Value>;

    /// In seconds from 1970, on the local clock.
    fn local_time(&self) -> i64;

    /// The user's, which comes before a task's own.
    fn logits_hook(&self) -> Option<LogitsHook> {
        None
    }
}

pub trait Network: Send + Sync {
    fn inputs(&self) -> &[Port];

    fn outputs(&self) -> Vec<String>;

    /// Whether the model itself applies a sigmoid or a softmax to this output.
    fn ends_in_activation(&self, output: &str) -> bool;

    /// Gives the `wanted` outputs, in that order.
    fn run<'a>(&'a self, inputs: Vec<(String, Array)>, wanted: &'a [String]) -> Pending<'a, Vec<Array>>;
}

pub trait Generator: Send + Sync {
    fn encoder_inputs(&self) -> &[Port];

    /// Runs the encoder. The result generates for the rows of these inputs.
    fn encode(&self, inputs: Vec<(String, Array)>) -> Pending<'_, Box<dyn Generator>>;

    /// The new tokens of each prompt, and the stop token if one was reached.
    fn generate<'a>(&'a self, prompts: &'a [Vec<u32>], decoding: &'a Decoding) -> Pending<'a, Vec<Vec<u32>>>;
}

/// An output, in f32.
pub struct Floats {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

impl Floats {
    pub fn of(array: &Array) -> Self {
        let values = array.to_vec().unwrap_or_else(|_| array.scalars().map(|value| value.as_f64() as f32).collect());
        Self { shape: array.shape().to_vec(), values }
    }

    /// What belongs to one item of the batch.
    pub fn item(&self, row: usize) -> &[f32] {
        let each = self.values.len() / self.shape[0];
        &self.values[row * each..][..each]
    }

    pub fn width(&self) -> usize {
        self.shape[self.shape.len() - 1]
    }

    /// One item as a batch of one.
    pub fn item_value(&self, row: usize) -> Value {
        Value::Array { shape: [&[1], &self.shape[1..]].concat(), values: self.item(row).to_vec() }
    }
}

pub fn floats_as(dtype: DType, values: Vec<f32>, shape: &[usize]) -> Result<Array> {
    match dtype {
        DType::F32 => Array::from_vec(values, shape),
        _ => Array::from_scalars(dtype, shape, values.into_iter().map(Scalar::from)),
    }
}

/// The size of a batch, if the port fixes it.
pub fn fixed_batch(port: &Port) -> Option<usize> {
    port.shape.as_ref()?.first().and_then(Dim::as_usize).filter(|&count| count > 0)
}

impl dyn Network + '_ {
    /// The first of `names` that the model gives, or else its first output if that has none of the usual names.
    pub fn output(&self, names: &[&str]) -> Result<String> {
        const USUAL: [&str; 6] =
            ["last_hidden_state", "logits", "logits_per_image", "pooler_output", "start_logits", "token_embeddings"];
        let outputs = self.outputs();
        let named = names.iter().find(|name| outputs.iter().any(|output| output == *name)).map(|name| name.to_string());
        named.or(outputs.first().filter(|first| !USUAL.contains(&first.as_str())).cloned()).ok_or_else(|| {
            Error::invalid(format!("the model gives {}, and this task needs {}", outputs.join(", "), names[0]))
                .with_help("use a model that was trained and exported for the task")
        })
    }

    /// An output of exactly this name.
    pub fn named_output(&self, name: &str) -> Result<String> {
        self.outputs().into_iter().find(|output| output == name).ok_or_else(|| {
            Error::invalid(format!("the model gives {}, and no {name}", self.outputs().join(", ")))
                .with_help("use a model that was trained and exported for the task")
        })
    }

    /// Runs a batch of `rows`, and checks that each output has that many, and one of the `ranks`.
    pub async fn floats(
        &self,
        inputs: Vec<(String, Array)>,
        wanted: &[String],
        rows: usize,
        ranks: &[usize],
    ) -> Result<Vec<Floats>> {
        let outputs = self.run(inputs, wanted).await?;
        let checked = |(array, name): (&Array, &String)| match array.shape() {
            shape if ranks.contains(&shape.len()) && shape[0] == rows && !array.is_empty() => Ok(Floats::of(array)),
            shape => {
                Err(Error::invalid(format!("the model's {name} has the shape {shape:?}, which does not suit the task"))
                    .with_help("use a model that was trained and exported for the task"))
            }
        };
        outputs.iter().zip(wanted).map(checked).collect()
    }
}
