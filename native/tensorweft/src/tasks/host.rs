//! Finds, compiles and runs the models that a pipeline asks for.

use std::cell::OnceCell;

use tensorweft_compiler::steps::pause;
use tensorweft_graph::{Array, Bytes, Port};
use tensorweft_runtime::generate::Conversation;
use tensorweft_runtime::tensor;
use tensorweft_tasks::generation::Decoding;
use tensorweft_tasks::{
    Files, Generator, Head, Host, Network, ONNX_DECODERS, ONNX_ENCODERS, Pending, onnx_paths, onnx_variant,
};

use super::generation::options;
use crate::model::repository::Repository;
use crate::{
    Device, Error, ErrorKind, GenerateOptions, Model, PipelineOptions, Result, Session, Tensor, TokenGenerator,
};

pub struct Loader<'a> {
    repository: &'a dyn Repository,
    device_for: &'a dyn Fn(&Model) -> Result<Device>,
    device: OnceCell<Device>,
    options: &'a PipelineOptions,
    /// A GGUF file is read first, since it holds the side files.
    gguf: Option<Model>,
}

impl<'a> Loader<'a> {
    pub fn new(
        repository: &'a dyn Repository,
        options: &'a PipelineOptions,
        device_for: &'a dyn Fn(&Model) -> Result<Device>,
    ) -> Result<Self> {
        let gguf = repository.is_gguf().then(|| options.as_asked(repository.load(None)?)).transpose()?;
        Ok(Self { repository, device_for, device: OnceCell::new(), options, gguf })
    }

    pub fn into_device(self) -> Device {
        self.device.into_inner().expect("every pipeline has a model")
    }

    fn device(&self, model: &Model) -> Result<Device> {
        let device = (self.device_for)(model)?;
        Ok(self.device.get_or_init(|| device).clone())
    }

    /// The ONNX file of one of these names. If the user named a part of an export, it is of the same variant.
    fn export(&self, names: &[&str]) -> Option<String> {
        let paths = match self.repository.named_file() {
            Some(file) => onnx_paths(names, onnx_variant(file)?),
            None => onnx_paths(names, ""),
        };
        paths.into_iter().find(|path| self.repository.has(path))
    }

    /// The checkpoint with this head, or `None` if the ONNX export is to be used.
    fn checkpoint(&self, head: crate::Head, has_export: bool) -> Result<Option<Model>> {
        if let Some(model) = &self.gguf {
            return if model.head() == Some(head) { Ok(model.clone()) } else { model.with_head(head) }.map(Some);
        }
        match self.repository.checkpoint(head, self.options.bits) {
            Err(error) if has_export && self.options.bits.is_none() && error.kind() == ErrorKind::Unsupported => {
                Ok(None)
            }
            found => found,
        }
    }

    fn model(&self, head: crate::Head, export_names: &[&str]) -> Result<Model> {
        let export = self.export(export_names).filter(|_| self.repository.named_file().is_none());
        match self.checkpoint(head, export.is_some())? {
            Some(model) => Ok(model),
            None => self.options.as_asked(self.repository.load(export.as_deref())?),
        }
    }

    /// A checkpoint is both, and an export has a file for each.
    fn encoder_and_decoder(&self) -> Result<(Option<Model>, Model)> {
        let exports = self.export(ONNX_ENCODERS).zip(self.export(ONNX_DECODERS));
        if let Some(model) = self.checkpoint(crate::Head::Seq2Seq, exports.is_some())? {
            return Ok((None, model));
        }
        let Some((encoder, decoder)) = exports else {
            self.repository.load(None)?;
            return Err(Error::invalid(format!(
                "{} has no encoder_model.onnx and decoder_model_merged.onnx",
                self.name()
            ))
            .with_help("make them with `optimum-cli export onnx`, or use the model's safetensors"));
        };
        Ok((Some(self.options.as_asked(self.repository.load(Some(&encoder))?)?), self.repository.load(Some(&decoder))?))
    }
}

impl Files for Loader<'_> {
    fn name(&self) -> &str {
        self.repository.name()
    }

    fn read<'a>(&'a self, path: &'a str) -> Pending<'a, Option<Bytes>> {
        Box::pin(async move {
            if let Some(model) = &self.gguf {
                return model.read_side_file(path);
            }
            self.repository.side_file(path)?.map(|path| tensorweft_formats::copy_of_file(&path)).transpose()
        })
    }
}

impl Host for Loader<'_> {
    fn network(&self, head: Head) -> Pending<'_, Box<dyn Network>> {
        Box::pin(async move {
            let model = self.model(checkpoint_head(head), head.onnx_names())?;
            let session = model.compile(&self.device(&model)?)?;
            Ok(Box::new(Compiled { model, session }) as _)
        })
    }

    fn generator(&self, has_encoder: bool) -> Pending<'_, Box<dyn Generator>> {
        Box::pin(async move {
            let (encoder, decoder) = match has_encoder {
                true => self.encoder_and_decoder()?,
                false => (None, self.model(crate::Head::CausalLm, &[&["model"], ONNX_DECODERS].concat())?),
            };
            let device = self.device(&decoder)?;
            let generator = match &encoder {
                Some(encoder) => decoder.token_generator_with_async(encoder, &device).await?,
                None => decoder.token_generator_async(&device).await?,
            };
            let ports = encoder.as_ref().unwrap_or(&decoder).definition.given_inputs().iter();
            let encoder_inputs = ports.filter(|port| !port.name.starts_with("decoder_")).cloned().collect();
            let draft = match &self.options.draft {
                Some(draft) => Some(draft.token_generator_async(&device).await?),
                None => None,
            };
            Ok(Box::new(Decoder { conversation: Conversation::new(generator), encoder_inputs, draft }) as _)
        })
    }
}

fn checkpoint_head(head: Head) -> crate::Head {
    match head {
        Head::Base => crate::Head::Base,
        Head::Encoder => crate::Head::Encoder,
        Head::TextTower => crate::Head::TextTower,
        Head::VisionTower => crate::Head::VisionTower,
        Head::SequenceClassification => crate::Head::SequenceClassification,
        Head::TokenClassification => crate::Head::TokenClassification,
        Head::MaskedLm => crate::Head::MaskedLm,
        Head::Ctc => crate::Head::Ctc,
        Head::ImageClassification => crate::Head::ImageClassification,
        Head::ObjectDetection => crate::Head::ObjectDetection,
    }
}

fn tensors(inputs: Vec<(String, Array)>) -> impl Iterator<Item = (String, Tensor)> {
    inputs.into_iter().map(|(name, array)| (name, tensor::from_array(array)))
}

struct Compiled {
    model: Model,
    session: Session,
}

impl Network for Compiled {
    fn inputs(&self) -> &[Port] {
        self.model.definition.given_inputs()
    }

    fn outputs(&self) -> Vec<String> {
        self.model.definition.returned_outputs().iter().map(|port| port.name.clone()).collect()
    }

    fn ends_in_activation(&self, output: &str) -> bool {
        self.model.ends_in_activation(output)
    }

    fn run<'a>(&'a self, inputs: Vec<(String, Array)>, wanted: &'a [String]) -> Pending<'a, Vec<Array>> {
        Box::pin(async move {
            pause().await;
            let outputs = self.session.run_async(tensors(inputs)).await?;
            let output = |name: &String| {
                outputs.get(name).cloned().ok_or_else(|| Error::invalid(format!("the output {name:?} is not a tensor")))
            };
            tensor::to_arrays(&wanted.iter().map(output).collect::<Result<Vec<_>>>()?).await
        })
    }
}

struct Decoder {
    conversation: Conversation,
    encoder_inputs: Vec<Port>,
    draft: Option<TokenGenerator>,
}

impl Generator for Decoder {
    fn encoder_inputs(&self) -> &[Port] {
        &self.encoder_inputs
    }

    fn encode(&self, inputs: Vec<(String, Array)>) -> Pending<'_, Box<dyn Generator>> {
        Box::pin(async move {
            let generator = self.conversation.generator.encode_async(tensors(inputs)).await?;
            Ok(Box::new(Self { conversation: Conversation::new(generator), encoder_inputs: Vec::new(), draft: None })
                as _)
        })
    }

    fn generate<'a>(&'a self, prompts: &'a [Vec<u32>], decoding: &'a Decoding) -> Pending<'a, Vec<Vec<u32>>> {
        let options = self.draft.iter().fold(options(decoding), GenerateOptions::draft);
        Box::pin(async move { self.conversation.generate(prompts, &options).await })
    }
}
