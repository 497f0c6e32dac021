//! A model that has been read, and not yet compiled.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use tensorweft_formats::onnx;
use tensorweft_graph::{Bytes, Dim, List, ModelDefinition};
use tensorweft_runtime::demand::Demand;

use crate::{AsDevice, DType, Device, LoadOptions, Result, Session, TokenGenerator};

/// A model, read from a file or traced by [`jit`](crate::jit), and not tied to a device. Cloning is cheap.
#[derive(Clone)]
pub struct Model(Arc<dyn ModelDefinition>);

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
    /// Reads an ONNX, TFLite or Keras file, a frozen graph, or the folder of a SavedModel or a TF.js model. The content
    /// tells which it is. Once loaded, the model does not depend on its files, except for the blobs of the Hugging Face
    /// cache, which never change.
    ///
    /// # Errors
    /// If the file is missing or damaged, or uses ops that are not supported; the error lists them all.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, &LoadOptions::default())
    }

    /// [`Model::load`] with options.
    ///
    /// # Errors
    /// As for [`Model::load`], or if the model has no such signature or tensor.
    pub fn load_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        Ok(Self(Arc::new(tensorweft_formats::load(path.as_ref(), options)?)))
    }

    /// Reads a model that is one file.
    ///
    /// # Errors
    /// As for [`Model::load`].
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Ok(Self(Arc::new(tensorweft_formats::from_bytes("the model", Bytes::new(bytes), &LoadOptions::default())?)))
    }

    #[doc(hidden)]
    pub fn of(definition: Arc<dyn ModelDefinition>) -> Self {
        Self(definition)
    }

    /// Writes the model as an ONNX file, which is replaced atomically. A KV cache `X` becomes the input
    /// `past_key_values.X` and the output `present.X`; any other state, `past.X` and `present.X`.
    ///
    /// # Errors
    /// If an op has no ONNX form, or the file cannot be written.
    pub fn export(&self, path: impl AsRef<Path>) -> Result<()> {
        let bytes = onnx::export_model(&*self.0)?;
        onnx::save(path.as_ref(), bytes, onnx::MAX_FILE_BYTES)
    }

    /// What a run must be given, in the model's order.
    pub fn inputs(&self) -> Vec<Port> {
        self.0.given_inputs().iter().cloned().map(Port).collect()
    }

    /// What a run gives, in the model's order.
    pub fn outputs(&self) -> Vec<Port> {
        self.0.returned_outputs().iter().cloned().map(Port).collect()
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
        let session = tensorweft_runtime::session::new(self.0.clone(), device.handle(), options.fuse)?;
        Ok(tensorweft_runtime::session::zeroing_bad_indices(session, options.zero_bad_indices))
    }

    #[doc(hidden)]
    pub fn demand(&self) -> Demand {
        Demand::new(self.0.clone(), &self.0.weight_sizes())
    }

    /// The model as a layer, to train its weights or to build on.
    pub fn layer(&self) -> crate::train::Imported {
        crate::train::Imported::new(self.0.clone())
    }

    /// Compiles a language model to generate tokens on `device`.
    ///
    /// # Errors
    /// As for [`Model::compile`], or if the model is not a decoder that takes `input_ids` and gives `logits`.
    pub fn token_generator(&self, device: &Device) -> Result<TokenGenerator> {
        pollster::block_on(tensorweft_runtime::generate::new(self.0.clone(), device.handle()))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Model({})", self.0.name())
    }
}

/// An input or output as a model declares it. It displays as `pixel_values: f32[batch, 3, 224, 224]`.
#[derive(Clone, Debug)]
pub struct Port(tensorweft_graph::Port);

impl Port {
    /// The name by which a run takes or gives it.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// Whether it is any number of such tensors, which a run takes or gives as `name[0]`, `name[1]` and so on.
    pub fn is_sequence(&self) -> bool {
        self.0.sequence
    }

    /// Whether a run may do without it.
    pub fn is_optional(&self) -> bool {
        self.0.optional
    }

    /// The size of each axis, `None` where it may vary; or `None` if even the number of axes is open.
    pub fn shape(&self) -> Option<Vec<Option<usize>>> {
        Some(self.0.shape.as_ref()?.iter().map(Dim::as_usize).collect())
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}{}", self.0.name, self.0.kind(), self.0.dtype)?;
        self.0.shape.iter().try_for_each(|shape| List(shape).fmt(f))
    }
}
