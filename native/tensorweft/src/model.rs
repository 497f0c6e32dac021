//! A model that has been read, and not yet compiled.

#[cfg(not(target_family = "wasm"))]
mod belongings;
#[cfg(all(feature = "hub", not(target_family = "wasm")))]
mod hub;
#[cfg(not(target_family = "wasm"))]
pub(crate) mod local;
mod port;
#[cfg(not(target_family = "wasm"))]
mod pretrained;
#[cfg(all(feature = "pipelines", not(target_family = "wasm")))]
pub(crate) mod repository;
#[cfg(not(target_family = "wasm"))]
pub(crate) mod source;

use std::fmt;
#[cfg(not(target_family = "wasm"))]
use std::path::{Path, PathBuf};
use std::sync::Arc;
#[cfg(not(target_family = "wasm"))]
use std::time::Duration;

use tensorweft_compiler::steps::at_once;
use tensorweft_formats::gguf::is_gguf;
#[cfg(not(target_family = "wasm"))]
use tensorweft_formats::onnx;
use tensorweft_graph::{Bytes, ModelDefinition};
use tensorweft_models::Pretrained;
use tensorweft_runtime::demand::Demand;
use tensorweft_runtime::{generate, session};
#[cfg(not(target_family = "wasm"))]
use tensorweft_train::synthetic;

pub use self::port::Port;
#[cfg(not(target_family = "wasm"))]
use self::pretrained::Checkpoint;
#[cfg(not(target_family = "wasm"))]
use self::source::{Content, Source};
use crate::train::{Imported, Network};
use crate::{AsDevice, Device, LoadOptions, Result, Session, TokenGenerator};

/// A model, read from a file or traced by [`jit`](crate::jit), and not tied to a device. Cloning is cheap.
#[derive(Clone)]
pub struct Model {
    pub(crate) definition: Arc<dyn ModelDefinition>,
    #[cfg(not(target_family = "wasm"))]
    pub(crate) source: Option<Arc<Source>>,
    #[cfg(not(target_family = "wasm"))]
    checkpoint: Option<Arc<Checkpoint>>,
}

/// How a model is compiled.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CompileOptions {
    fuse: bool,
    zero_bad_indices: bool,
}

impl Default for CompileOptions {
    fn default() -> Self {
        Self { fuse: true, zero_bad_indices: false }
    }
}

impl CompileOptions {
    /// Whether ops may be merged, as they are by default. Turning it off is slow, and serves to locate a fault.
    #[must_use]
    pub fn fuse(mut self, fuse: bool) -> Self {
        self.fuse = fuse;
        self
    }

    /// Whether an index out of range gives zeros, as TensorFlow's gather does on a GPU. By default it is an error.
    #[must_use]
    pub fn zero_bad_indices(mut self, zero: bool) -> Self {
        self.zero_bad_indices = zero;
        self
    }
}

impl Model {
    /// Reads an ONNX, GGUF, TFLite or Keras file, a frozen graph, or the folder of a SavedModel or a TF.js model. The content
    /// tells which it is. Once loaded, the model does not depend on its files, except for the blobs of the Hugging Face
    /// cache, which never change.
    ///
    /// Another folder means its `model.onnx`, else `onnx/model.onnx`, else its only ONNX file, else the checkpoint of
    /// transformers that it holds as `config.json` and safetensors, else its only model. With the Cargo feature `hub`,
    /// `hf:OWNER/REPO[@REVISION][/FILE]` makes the same choice on the Hugging Face hub, and downloads into its cache.
    ///
    /// # Errors
    /// If the file is missing or damaged, or uses ops that are not supported; the error lists them all.
    #[cfg(not(target_family = "wasm"))]
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, &LoadOptions::default())
    }

    /// [`Model::load`] with options.
    ///
    /// # Errors
    /// As for [`Model::load`], or if the model has no such signature or tensor.
    #[cfg(not(target_family = "wasm"))]
    pub fn load_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        Self::from_source(Source::open(path.as_ref(), options)?, path.as_ref())
    }

    #[cfg(not(target_family = "wasm"))]
    fn from_source(source: Source, name: &Path) -> Result<Self> {
        let model = match &source.content {
            Content::Onnx(onnx) => Self::of(onnx.clone()),
            Content::Pretrained(pretrained) => Checkpoint::new(pretrained.clone(), name).into_model()?,
        };
        Ok(Self { source: Some(source.into()), ..model })
    }

    /// Reads a model that is one file.
    ///
    /// # Errors
    /// As for [`Model::load`].
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        let (name, bytes) = ("the model", Bytes::new(bytes));
        if !is_gguf(&bytes) {
            return Ok(Self::of(Arc::new(tensorweft_formats::from_bytes(name, bytes, &LoadOptions::default())?)));
        }
        let pretrained = Pretrained::from_gguf(name, &bytes, &|_| unreachable!("that name is of no part"))?;
        #[cfg(target_family = "wasm")]
        return Ok(Self::of(pretrained.model(pretrained.head())?));
        #[cfg(not(target_family = "wasm"))]
        Checkpoint::new(pretrained, name.as_ref()).into_model()
    }

    /// A network as it is outside training, with its present weights as the parameters. The ports are `input`, `input_1`
    /// and so on, and `output`. The batch and the length of tokens are open, as in an export.
    ///
    /// ```
    /// use tensorweft::train::{Dense, Network};
    /// use tensorweft::{Device, Model, Tensor};
    ///
    /// let device = Device::cpu()?;
    /// let network = Network::new(Dense::new(3), &[&Tensor::full(0f32, &[1, 4])], 0, &device)?;
    /// let x = Tensor::full(1f32, &[5, 4]);
    /// let outputs = Model::from_network(&network)?.compile(&device)?.run([("input", &x)])?;
    /// assert_eq!(outputs["output"].shape()?, [5, 3]);
    /// # Ok::<(), tensorweft::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the weights cannot be read from their device.
    #[cfg(not(target_family = "wasm"))]
    pub fn from_network(network: &Network) -> Result<Self> {
        pollster::block_on(Self::from_network_async(network))
    }

    /// [`Model::from_network`] without blocking.
    ///
    /// # Errors
    /// As for [`Model::from_network`].
    pub async fn from_network_async(network: &Network) -> Result<Self> {
        Ok(Self::of(Arc::new(network.to_model().await?)))
    }

    /// ResNet-50 with seeded weights, whose convs run in `precision`: a model to time without a download. Its `input` is
    /// `f32[batch, 3, 224, 224]`.
    ///
    /// # Errors
    /// Unless `precision` is f32, f16 or bf16.
    #[cfg(not(target_family = "wasm"))]
    pub fn resnet50(precision: crate::DType) -> Result<Self> {
        Ok(Self::of(Arc::new(pollster::block_on(synthetic::model(synthetic::SIDE, precision))?)))
    }

    #[doc(hidden)]
    pub fn of(definition: Arc<dyn ModelDefinition>) -> Self {
        Self {
            definition,
            #[cfg(not(target_family = "wasm"))]
            source: None,
            #[cfg(not(target_family = "wasm"))]
            checkpoint: None,
        }
    }

    /// Writes the model as an ONNX file, which is replaced atomically. A KV cache `X` becomes the input
    /// `past_key_values.X` and the output `present.X`; any other state, `past.X` and `present.X`.
    ///
    /// # Errors
    /// If an op has no ONNX form, or the file cannot be written.
    #[cfg(not(target_family = "wasm"))]
    pub fn export(&self, path: impl AsRef<Path>) -> Result<()> {
        let bytes = onnx::export_model(&*self.definition)?;
        onnx::save(path.as_ref(), bytes, onnx::MAX_FILE_BYTES)
    }

    /// What messages call the model: its file's path, if it has one.
    pub fn name(&self) -> &str {
        self.definition.name()
    }

    /// The files that the model was read from: the main one, and then those of its weights.
    #[cfg(not(target_family = "wasm"))]
    pub fn files(&self) -> &[PathBuf] {
        self.source.as_ref().map_or(&[], |source| &source.files)
    }

    /// The path of a file that comes with the model, such as `tokenizer.json` or `config.json`, if there is one. It lies
    /// beside the model, or above a folder named `onnx`. From the hub it is downloaded now, from the model's commit.
    ///
    /// # Errors
    /// If the download fails, or the file is a link that leads out of the model's folder.
    #[cfg(not(target_family = "wasm"))]
    pub fn side_file(&self, name: &str) -> Result<Option<PathBuf>> {
        self.source.as_ref().map_or(Ok(None), |source| source.home.side_file(name))
    }

    /// The content of a side file. A GGUF file holds its own.
    #[cfg(all(feature = "pipelines", not(target_family = "wasm")))]
    pub(crate) fn read_side_file(&self, name: &str) -> Result<Option<Bytes>> {
        if let Some(pretrained) = self.checkpoint.as_ref().map(|checkpoint| &checkpoint.pretrained) {
            let own = pretrained.side_file(name)?;
            if own.is_some() || pretrained.has_own_side_files() {
                return Ok(own.map(Bytes::new));
            }
        }
        self.side_file(name)?.map(|path| tensorweft_formats::copy_of_file(&path)).transpose()
    }

    /// The usual side files that lie with the model now, whether or not they have been asked for. Nothing is downloaded.
    #[cfg(not(target_family = "wasm"))]
    pub fn side_files_on_disk(&self) -> Vec<PathBuf> {
        self.files().first().map_or_else(Vec::new, |main| belongings::side_files_on_disk(main))
    }

    /// Whether the model itself makes probabilities of this output.
    #[cfg(all(feature = "pipelines", not(target_family = "wasm")))]
    pub(crate) fn ends_in_activation(&self, output: &str) -> bool {
        let content = self.source.as_ref().map(|source| &source.content);
        matches!(content, Some(Content::Onnx(onnx)) if onnx.ends_in_activation(output))
    }

    /// How long it took to read the model's files, downloads aside.
    #[cfg(not(target_family = "wasm"))]
    pub fn load_time(&self) -> Duration {
        self.source.as_ref().map_or(Duration::ZERO, |source| source.load_time)
    }

    /// What a run must be given, in the model's order.
    pub fn inputs(&self) -> Vec<Port> {
        self.definition.given_inputs().iter().cloned().map(Port).collect()
    }

    /// What a run gives, in the model's order.
    pub fn outputs(&self) -> Vec<Port> {
        self.definition.returned_outputs().iter().cloned().map(Port).collect()
    }

    /// Optimises the model and moves its weights to `device`.
    ///
    /// # Errors
    /// If a node is invalid or has an attribute that is not supported, or if the device cannot hold the model.
    pub fn compile(&self, device: &Device) -> Result<Session> {
        self.compile_with(device, &CompileOptions::default())
    }

    /// [`Model::compile`] with options.
    ///
    /// # Errors
    /// As for [`Model::compile`].
    pub fn compile_with(&self, device: &Device, options: &CompileOptions) -> Result<Session> {
        at_once(self.compile_with_async(device, options))
    }

    /// [`Model::compile`], which yields to the executor between its steps.
    ///
    /// # Errors
    /// As for [`Model::compile`].
    pub async fn compile_async(&self, device: &Device) -> Result<Session> {
        self.compile_with_async(device, &CompileOptions::default()).await
    }

    /// [`Model::compile_async`] with options.
    ///
    /// # Errors
    /// As for [`Model::compile`].
    pub async fn compile_with_async(&self, device: &Device, options: &CompileOptions) -> Result<Session> {
        let session = session::new_in_steps(self.definition.clone(), device.handle(), options.fuse).await?;
        Ok(session::zeroing_bad_indices(session, options.zero_bad_indices))
    }

    #[doc(hidden)]
    pub fn demand(&self) -> Demand {
        Demand::new(self.definition.clone(), &self.definition.weight_sizes())
    }

    /// The model as a layer, to train its weights or to build on.
    pub fn layer(&self) -> Imported {
        Imported::new(self.definition.clone())
    }

    /// Compiles a language model to generate tokens on `device`.
    ///
    /// # Errors
    /// As for [`Model::compile`], or if the model is neither a decoder that takes `input_ids` and gives `logits`, nor
    /// a checkpoint with an encoder and a decoder.
    #[cfg(not(target_family = "wasm"))]
    pub fn token_generator(&self, device: &Device) -> Result<TokenGenerator> {
        pollster::block_on(self.token_generator_async(device))
    }

    /// [`Model::token_generator`] without blocking.
    ///
    /// # Errors
    /// As for [`Model::token_generator`].
    pub async fn token_generator_async(&self, device: &Device) -> Result<TokenGenerator> {
        generate::new(self.definition.clone(), device.handle()).await
    }

    /// [`Model::token_generator`] for a decoder whose `encoder` is another file, as in Optimum's exports.
    ///
    /// # Errors
    /// As for [`Model::token_generator`], or if the decoder does not take `encoder_hidden_states`.
    #[cfg(not(target_family = "wasm"))]
    pub fn token_generator_with(&self, encoder: &Model, device: &Device) -> Result<TokenGenerator> {
        pollster::block_on(self.token_generator_with_async(encoder, device))
    }

    /// [`Model::token_generator_with`] without blocking.
    ///
    /// # Errors
    /// As for [`Model::token_generator_with`].
    pub async fn token_generator_with_async(&self, encoder: &Model, device: &Device) -> Result<TokenGenerator> {
        generate::with_encoder(encoder.definition.clone(), self.definition.clone(), device.handle()).await
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Model({})", self.definition.name())
    }
}
