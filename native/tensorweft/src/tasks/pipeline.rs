//! From a text, a picture or a recording to an answer.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use pollster::block_on;
use tensorweft_tasks::generation::LogitsHook;
use tensorweft_tasks::{Medium, Pending, Surroundings, Task, Value};

use super::host::Loader;
use super::local_time;
use crate::model::repository;
use crate::{Device, Error, Model, Result};

/// A model with all that comes before and after it for one task. Its inputs, options and results are those of
/// transformers' pipeline of the same name. Cloning is cheap, and threads may share it.
///
/// ```no_run
/// let classifier = tensorweft::pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")?;
/// assert_eq!(classifier.run("What a fine day!")?[0]["label"].as_str(), Some("POSITIVE"));
/// # Ok::<(), tensorweft::Error>(())
/// ```
#[derive(Clone)]
pub struct Pipeline {
    inner: Arc<tensorweft_tasks::Pipeline>,
    device: Device,
    defaults: Value,
    hook: Option<LogitsHook>,
}

/// How a pipeline's model is made.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PipelineOptions {
    pub(super) bits: Option<u32>,
    pub(super) draft: Option<Model>,
}

impl PipelineOptions {
    /// Quantises the model as [`Model::quantised`] does.
    #[must_use]
    pub fn quantise(self, bits: u32) -> Self {
        Self { bits: Some(bits), ..self }
    }

    /// For text generation: the draft model of [speculative decoding](crate::GenerateOptions::draft).
    #[must_use]
    pub fn draft(self, model: Model) -> Self {
        Self { draft: Some(model), ..self }
    }

    pub(super) fn as_asked(&self, model: Model) -> Result<Model> {
        self.bits.map_or(Ok(model.clone()), |bits| model.quantised(bits))
    }
}

fn only_for_text_generation(task: Task, what: &str) -> Result<()> {
    match task {
        Task::TextGeneration => Ok(()),
        _ => Err(Error::unsupported(format!("{task} takes no {what}")).with_help("give one only to text-generation")),
    }
}

/// The pipeline for the task of this name, on the device that `auto` takes for the model.
///
/// # Errors
/// If there is no such task, or as for [`Pipeline::load`].
pub fn pipeline(task: &str, model: impl AsRef<Path>) -> Result<Pipeline> {
    let auto = |model: &Model| Device::auto_with(&crate::DeviceOptions::default().for_model(model));
    Pipeline::load_with(task.parse()?, model, &PipelineOptions::default(), auto)
}

impl Pipeline {
    /// Reads a model and compiles it for `device`. `model` is a folder, a model's file, or with the Cargo feature `hub`
    /// the name `OWNER/REPO[@REVISION][/FILE]` on the Hugging Face hub, with or without `hf:`. A path that exists comes
    /// first. Safetensors are taken if their family is supported, and else the ONNX export.
    ///
    /// # Errors
    /// If a file is missing or damaged, if the model does not suit the task, or if it needs something unsupported.
    pub fn load(task: Task, model: impl AsRef<Path>, device: &Device) -> Result<Self> {
        Self::load_with(task, model, &PipelineOptions::default(), |_| Ok(device.clone()))
    }

    /// [`Pipeline::load`] with options, on a device that is chosen once the model has been read.
    ///
    /// # Errors
    /// As for [`Pipeline::load`], or that of `device_for`.
    pub fn load_with(
        task: Task,
        model: impl AsRef<Path>,
        options: &PipelineOptions,
        device_for: impl Fn(&Model) -> Result<Device>,
    ) -> Result<Self> {
        options.draft.iter().try_for_each(|_| only_for_text_generation(task, "draft model"))?;
        repository::with(model.as_ref(), &|repository| {
            let loader = Loader::new(repository, options, &device_for)?;
            let inner = block_on(tensorweft_tasks::Pipeline::open(task, &loader))?.into();
            Ok(Self { inner, device: loader.into_device(), defaults: Value::Null, hook: None })
        })
    }

    /// The same pipeline, with a map of options that every run has unless it gives others.
    #[must_use]
    pub fn with_defaults(self, options: Value) -> Self {
        Self { defaults: options, ..self }
    }

    /// The same pipeline of text generation with a [logits hook](crate::GenerateOptions::logits_hook). A prompt's position
    /// is that in its batch, and batches are sorted by length.
    ///
    /// # Errors
    /// If the task is another.
    pub fn with_logits_hook(self, hook: impl Fn(usize, &[u32], &mut [f32]) + Send + Sync + 'static) -> Result<Self> {
        only_for_text_generation(self.task(), "logits hook")?;
        Ok(Self { hook: Some(Arc::new(hook)), ..self })
    }

    /// What it does.
    pub fn task(&self) -> Task {
        self.inner.task()
    }

    /// Where its model runs.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The result of an input, or the results of a list. A picture or a recording may be given by its path.
    ///
    /// # Errors
    /// If an input does not suit the task or cannot be read, or if the device fails.
    pub fn run(&self, inputs: impl Into<Value>) -> Result<Value> {
        self.run_with(inputs, &Value::Null)
    }

    /// [`Pipeline::run`] with a map of options.
    ///
    /// # Errors
    /// As for [`Pipeline::run`], or if an option is unknown or out of range.
    pub fn run_with(&self, inputs: impl Into<Value>, options: &Value) -> Result<Value> {
        block_on(self.run_async(&inputs.into(), options))
    }

    /// [`Pipeline::run_with`], which yields to the executor between batches and tokens.
    ///
    /// # Errors
    /// As for [`Pipeline::run_with`].
    pub async fn run_async(&self, inputs: &Value, options: &Value) -> Result<Value> {
        self.inner.run(inputs, &[&self.defaults, options], &ThisMachine(self)).await
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pipeline({} on {})", self.task(), self.device)
    }
}

struct ThisMachine<'a>(&'a Pipeline);

impl Surroundings for ThisMachine<'_> {
    fn logits_hook(&self) -> Option<LogitsHook> {
        self.0.hook.clone()
    }

    fn open<'a>(&'a self, location: &'a str, medium: Medium) -> Pending<'a, Value> {
        Box::pin(async move {
            if ["http://", "https://", "data:"].iter().any(|scheme| location.starts_with(scheme)) {
                return Err(Error::unsupported("an input is a URL, and those are not fetched")
                    .with_help("download it, and give its path or its bytes"));
            }
            medium.decode(&crate::read_file(location)?, Some(location))
        })
    }

    fn decode<'a>(&'a self, file: &'a [u8], medium: Medium) -> Pending<'a, Value> {
        Box::pin(async move { medium.decode(file, None) })
    }

    fn local_time(&self) -> i64 {
        local_time()
    }
}
