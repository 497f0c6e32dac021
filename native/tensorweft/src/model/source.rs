//! Finds the model that a path or an `hf:` name means, and the side files that describe it.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tensorweft_formats::gguf::split_name;
use tensorweft_formats::onnx::OnnxModel;
use tensorweft_models::{CONFIG_FILE, INDEX_FILE, Pretrained, WEIGHTS_FILE, no_safetensors};

use super::pretrained;
use crate::{Error, LoadOptions, Result};

/// Where a folder or repository keeps its main model.
const USUAL_NAMES: [&str; 2] = ["model.onnx", "onnx/model.onnx"];

/// A model that was read from files.
pub struct Source {
    pub content: Content,
    /// How long it took to open the file, downloads aside.
    pub load_time: Duration,
    /// Those that it was read from, the main one first.
    pub files: Vec<PathBuf>,
    pub(super) home: Box<dyn Home>,
}

pub enum Content {
    Onnx(Arc<OnnxModel>),
    Pretrained(Pretrained),
}

/// The place that a model came from.
pub(super) trait Home: Send + Sync {
    /// The file of this name that belongs to the model, fetched if need be.
    fn side_file(&self, name: &str) -> Result<Option<PathBuf>>;

    /// Makes sure of a file of weights, given its path from the model's folder.
    fn fetch(&self, _location: &Path) -> Result<()> {
        Ok(())
    }
}

impl Source {
    pub(super) fn open(name: &Path, options: &LoadOptions) -> Result<Self> {
        match name.to_str().and_then(|name| name.strip_prefix("hf:")) {
            #[cfg(feature = "hub")]
            Some(name) => super::hub::open(name, options),
            #[cfg(not(feature = "hub"))]
            Some(_) => Err(no_hub()),
            None => super::local::open(name, options),
        }
    }

    pub(super) fn load(
        path: &Path,
        named_folder: Option<&Path>,
        options: &LoadOptions,
        home: impl Home + 'static,
    ) -> Result<Self> {
        let start = Instant::now();
        let fetch_time = Cell::new(Duration::ZERO);
        // The loader would advise on a missing file, where the download is what failed.
        let fetch_error = Cell::new(None);
        let fetch = |location: &Path| {
            let start = Instant::now();
            let fetched = home.fetch(location).inspect_err(|error| fetch_error.set(Some(error.clone())));
            fetch_time.update(|time| time + start.elapsed());
            fetched
        };
        let of_family = |(model, files)| (Content::Pretrained(model), files);
        let loaded = match () {
            () if pretrained::is_checkpoint(path) => pretrained::read(path, options, &fetch).map(of_family),
            () if pretrained::is_gguf(path) => pretrained::read_gguf(path, options, &fetch).map(of_family),
            () => tensorweft_formats::load_with_files(path, named_folder, options, &fetch)
                .map(|(model, files)| (Content::Onnx(model.into()), files)),
        };
        let (content, files) = loaded.map_err(|error| fetch_error.take().unwrap_or(error))?;
        let load_time = start.elapsed().saturating_sub(fetch_time.get());
        Ok(Self { content, load_time, files, home: Box::new(home) })
    }
}

#[cfg(not(feature = "hub"))]
pub(super) fn no_hub() -> Error {
    Error::unsupported("this build cannot download models")
        .with_help("give the path of a downloaded model, or build with the Cargo feature `hub`")
}

/// Among ONNX files and checkpoints.
fn choose<'a>(place: &str, files: &'a [String]) -> Result<&'a str> {
    let models: Vec<&str> = files.iter().map(String::as_str).filter(|file| is_onnx(file)).collect();
    let usual = USUAL_NAMES.iter().find_map(|usual| models.iter().find(|model| model.eq_ignore_ascii_case(usual)));
    match (usual, &models[..]) {
        (Some(model), _) | (None, [model]) => Ok(model),
        _ if has_checkpoint(files) => Ok(CONFIG_FILE),
        (None, []) if files.iter().any(|file| file == CONFIG_FILE) => Err(no_safetensors().at(place)),
        (None, []) => Err(Error::invalid(format!("{place} holds no .onnx file, and no {CONFIG_FILE} for safetensors"))
            .with_help(
                "name one that has an ONNX export, or make one with `optimum-cli export onnx` or torch.onnx.export",
            )),
        (None, [first, ..]) => Err(Error::invalid(format!("{place} holds several models: {}", models.join(", ")))
            .with_help(format!("name one, as in {}/{first}", place.trim_end_matches('/')))),
    }
}

/// Whether they hold a checkpoint of transformers in safetensors.
fn has_checkpoint(files: &[String]) -> bool {
    let has = |name: &str| files.iter().any(|file| file == name);
    has(CONFIG_FILE) && (has(WEIGHTS_FILE) || has(INDEX_FILE))
}

pub(super) fn is_onnx(file: &str) -> bool {
    Path::new(file).extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

pub(crate) fn has_gguf_name(file: &str) -> bool {
    file.to_lowercase().ends_with(".gguf")
}

/// Whether it is a TFLite or Keras model, or a GGUF file or its first part. Transformers keeps weights alone in its
/// `tf_model.h5`, and llama.cpp a vision tower in an `mmproj` file.
pub(super) fn is_whole(file: &str) -> bool {
    let ends = |endings: &[&str]| endings.iter().any(|ending| file.to_lowercase().ends_with(ending));
    let is_first = split_name(file).is_none_or(|(_, number, _)| number == 1);
    (ends(&[".tflite", ".keras", ".h5"]) && !ends(&[".weights.h5", "tf_model.h5"]))
        || (has_gguf_name(file) && is_first && !file.contains("mmproj"))
}

/// The main model among the `files` of `place`. An ONNX file and safetensors come before the other formats.
pub(super) fn main_model<'a>(place: &str, files: &'a [String]) -> Result<&'a str> {
    let whole: Vec<&str> = files.iter().map(String::as_str).filter(|file| is_whole(file)).collect();
    match (tensorweft_formats::main_name(|name| files.iter().any(|file| file == name)), &whole[..]) {
        _ if files.iter().any(|file| is_onnx(file)) || has_checkpoint(files) => choose(place, files),
        (Some(main), _) | (None, &[main]) => Ok(main),
        (None, []) => choose(place, files),
        (None, [first, ..]) => Err(Error::invalid(format!("{place} holds several models: {}", whole.join(", ")))
            .with_help(format!("name one, as in {}/{first}", place.trim_end_matches('/')))),
    }
}
