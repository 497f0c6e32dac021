//! The MODEL argument.

use std::path::Path;

use serde::de::DeserializeOwned;
use tensorweft::{DType, Error, ErrorKind, LoadOptions, Model, Result, Tokenizer, read_file};

use crate::overwrite::{self, Named};

const BUILT_IN: &str = "resnet50";

/// The help of the MODEL argument.
pub const HELP: &str = "An ONNX, GGUF, TFLite or Keras file, a frozen graph, a SavedModel, a TF.js model, a folder that \
                        holds one or config.json and safetensors, hf:OWNER/REPO[@REVISION][/FILE], or the \
                        built-in resnet50";

/// Which part of one of TensorFlow's files is the model.
#[derive(clap::Args)]
pub struct ModelArgs {
    /// The signature of a SavedModel or TFLite file [default: serving_default, or the only one]
    #[arg(long, value_name = "NAME")]
    signature: Option<String>,
    /// A tensor of a frozen graph to give rather than compute. May be repeated
    #[arg(long, value_name = "NODE[:N]")]
    graph_input: Vec<String>,
    /// A tensor of a frozen graph to return. May be repeated [default: those that nothing reads]
    #[arg(long, value_name = "NODE[:N]")]
    graph_output: Vec<String>,
    #[command(flatten)]
    quantisation: Quantisation,
}

#[derive(clap::Args)]
pub struct Quantisation {
    /// Round the weights of safetensors or of a float GGUF file to 8 or 4 bits
    #[arg(long = "quantise", alias = "quantize", value_name = "BITS")]
    pub bits: Option<u32>,
}

impl Quantisation {
    pub fn apply(&self, model: Model) -> Result<Model> {
        self.bits.map_or(Ok(model.clone()), |bits| model.quantised(bits))
    }
}

impl ModelArgs {
    pub fn open(&self, name: &Path) -> Result<Model> {
        let mut options = LoadOptions::default().inputs(&self.graph_input).outputs(&self.graph_output);
        if let Some(signature) = &self.signature {
            options = options.signature(signature);
        }
        self.quantisation.apply(open_with(name, &options)?)
    }
}

pub fn open(name: &Path) -> Result<Model> {
    open_with(name, &LoadOptions::default())
}

fn open_with(name: &Path, options: &LoadOptions) -> Result<Model> {
    if is_built_in(name) && *options == LoadOptions::default() {
        return Model::resnet50(DType::F32);
    }
    Model::load_with(name, options)
}

/// The files that no output may replace.
pub fn belongings(model: &Model) -> Vec<Named> {
    let Some((main, weights)) = model.files().split_first() else { return Vec::new() };
    [
        overwrite::named("the model", [main]),
        overwrite::named("the model's weights", weights),
        overwrite::named("a side file of the model", &model.side_files_on_disk()),
    ]
    .concat()
}

/// The one at `path`, or else the model's.
pub fn tokenizer(path: Option<&Path>, model: &Model) -> Result<Tokenizer> {
    path.map_or_else(|| Tokenizer::for_model(model), |path| Tokenizer::from_file(path, model))
}

/// A file or a folder of that name comes first.
pub fn is_built_in(name: &Path) -> bool {
    name.as_os_str() == BUILT_IN && !name.exists()
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = read_file(path)?;
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)).map_err(|cause| {
        Error::new(ErrorKind::InvalidFile, format!("cannot use {}: {cause}", path.display()))
            .with_help("correct the file, which must be JSON in UTF-8, or download it again")
    })
}
