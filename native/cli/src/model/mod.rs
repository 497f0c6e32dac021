//! Finds the model that MODEL names, and the side files that describe it.

mod belongings;
#[cfg(feature = "hub")]
mod hub;
mod local;

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use tensorweft::{DType, Error, ErrorKind, LoadOptions, Result, Session};
use tensorweft_formats::onnx::OnnxModel;
use tensorweft_graph::Bytes;
use tensorweft_graph::ModelDefinition;
use tensorweft_runtime::demand::Demand;
use tensorweft_runtime::{AsDevice, DeviceHandle};
use tensorweft_train::synthetic;

pub use self::local::entries;

/// The help of the MODEL argument.
pub const HELP: &str = "An ONNX, TFLite or Keras file, a frozen graph, a SavedModel, a TF.js model, a folder that \
                        holds one, hf:OWNER/REPO[@REVISION][/FILE], or the built-in resnet50";

/// Where a folder or repository keeps its main model.
const USUAL_NAMES: [&str; 2] = ["model.onnx", "onnx/model.onnx"];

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
}

impl ModelArgs {
    pub fn open(&self, name: &Path) -> Result<Model> {
        let mut options = LoadOptions::default().inputs(&self.graph_input).outputs(&self.graph_output);
        if let Some(signature) = &self.signature {
            options = options.signature(signature);
        }
        Model::open_with(name, &options)
    }
}

pub struct Model {
    pub onnx: Arc<OnnxModel>,
    /// How long it took to open the file, downloads aside.
    pub load_time: Duration,
    /// Those that it was read from, the main one first.
    pub files: Vec<PathBuf>,
    home: Box<dyn Home>,
}

/// The place that a model came from.
trait Home {
    /// The file of this name that belongs to the model, fetched if need be.
    fn side_file(&self, name: &str) -> Result<Option<PathBuf>>;

    /// Makes sure of a file of weights, given its path from the model's folder.
    fn fetch(&self, _location: &Path) -> Result<()> {
        Ok(())
    }
}

impl Model {
    pub fn open(name: &Path) -> Result<Self> {
        Self::open_with(name, &LoadOptions::default())
    }

    fn open_with(name: &Path, options: &LoadOptions) -> Result<Self> {
        match name.to_str().and_then(|name| name.strip_prefix("hf:")) {
            #[cfg(feature = "hub")]
            Some(name) => hub::open(name, options),
            #[cfg(not(feature = "hub"))]
            Some(_) => Err(Error::unsupported("this build of weft cannot download models")
                .with_help("give the path of a downloaded model, or build weft with the feature `hub`")),
            None if is_built_in(name) && *options == LoadOptions::default() => Self::built_in(DType::F32),
            None => local::open(name, options),
        }
    }

    /// ResNet-50 with seeded weights, through the file that it exports.
    pub fn built_in(precision: DType) -> Result<Self> {
        let network = synthetic::network(synthetic::SIDE, &DeviceHandle::cpu()?)?;
        let (bytes, start) = (pollster::block_on(network.to_onnx(precision))?, Instant::now());
        let onnx = Arc::new(OnnxModel::from_bytes(synthetic::NAME, Bytes::new(bytes))?);
        Ok(Self { onnx, load_time: start.elapsed(), files: Vec::new(), home: Box::new(local::Folders(Vec::new())) })
    }

    fn load(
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
        let loaded = tensorweft_formats::load_with_files(path, named_folder, options, &fetch);
        let (onnx, files) = loaded.map_err(|error| fetch_error.take().unwrap_or(error))?;
        let load_time = start.elapsed().saturating_sub(fetch_time.get());
        Ok(Self { onnx: Arc::new(onnx), load_time, files, home: Box::new(home) })
    }

    pub fn demand(&self) -> Demand {
        Demand::new(self.onnx.clone(), &self.onnx.weight_sizes())
    }

    pub fn compile(&self, device: &impl AsDevice, fuse: bool) -> Result<Session> {
        tensorweft_runtime::session::new(self.onnx.clone(), device.handle(), fuse)
    }

    pub fn side_file(&self, name: &str) -> Result<Option<PathBuf>> {
        self.home.side_file(name)
    }

    pub fn side_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.side_file(name)?.map(|path| read_json(&path)).transpose()
    }
}

/// A file or a folder of that name comes first.
pub fn is_built_in(name: &Path) -> bool {
    name.as_os_str() == synthetic::NAME && !name.exists()
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = tensorweft_formats::copy_of_file(path)?;
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)).map_err(|cause| {
        Error::new(ErrorKind::InvalidFile, format!("cannot use {}: {cause}", path.display()))
            .with_help("correct the file, which must be JSON in UTF-8, or download it again")
    })
}

/// The main model among the files of `place`, a folder or a repository.
fn choose<'a>(place: &str, files: &'a [String]) -> Result<&'a str> {
    let models: Vec<&str> = files.iter().map(String::as_str).filter(|file| is_onnx(file)).collect();
    let usual = USUAL_NAMES.iter().find_map(|usual| models.iter().find(|model| model.eq_ignore_ascii_case(usual)));
    match (usual, &models[..]) {
        (Some(model), _) | (None, [model]) => Ok(model),
        (None, []) => Err(Error::invalid(format!("{place} holds no .onnx file")).with_help(
            "name one that has an ONNX export, or make one with `optimum-cli export onnx` or torch.onnx.export",
        )),
        (None, [first, ..]) => Err(Error::invalid(format!("{place} holds several models: {}", models.join(", ")))
            .with_help(format!("name one, as in {}/{first}", place.trim_end_matches('/')))),
    }
}

fn is_onnx(file: &str) -> bool {
    Path::new(file).extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

/// Whether it is a TFLite or Keras model. Transformers keeps weights alone in its `tf_model.h5`.
fn is_whole(file: &str) -> bool {
    let ends = |endings: &[&str]| endings.iter().any(|ending| file.to_lowercase().ends_with(ending));
    ends(&[".tflite", ".keras", ".h5"]) && !ends(&[".weights.h5", "tf_model.h5"])
}
