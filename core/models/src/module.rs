//! A place in a model's tree of weights, and the layers that have weights. Shapes are those of the file.

use std::fmt::Display;

use tensorweft_formats::gguf::StoredTensor;
use tensorweft_graph::{Error, ErrorKind, ParameterKind, Result};
use tensorweft_runtime::{ConvOptions, Size, Tensor, sizes, tensor};

use crate::builder::{Builder, Init};
use crate::lora::is_target;
use crate::weights::Weight;

/// That of transformers' new layers.
const INITIAL_DEVIATION: f32 = 0.02;
const BATCH_NORM_EPSILON: f32 = 1e-5;
const BATCH_NORM_MOMENTUM: f64 = 0.1;

/// A layer that fails gives a tensor that carries the error.
#[derive(Clone)]
pub(crate) struct Module<'a> {
    pub(crate) builder: &'a Builder<'a>,
    is_in_body: bool,
    /// Empty, or ending in a dot.
    path: String,
}

impl<'a> Module<'a> {
    pub(crate) fn new(builder: &'a Builder<'a>, is_in_body: bool) -> Self {
        Self { builder, is_in_body, path: String::new() }
    }

    pub(crate) fn at(&self, name: impl Display) -> Self {
        Self { path: format!("{}{name}.", self.path), ..*self }
    }

    /// The first `count` entries of a list of modules.
    pub(crate) fn list(&self, name: &str, count: usize) -> Result<Vec<Self>> {
        let list = self.at(name);
        if count > 0 && !list.at(count - 1).exists() {
            let message =
                format!("config.json asks for {count} of {:?}, and the weights have fewer", self.stored_name(name));
            return Err(Error::new(ErrorKind::InvalidFile, message).with_help(SAME_CHECKPOINT));
        }
        Ok((0..count).map(|number| list.at(number)).collect())
    }

    /// Whether the file has any weight under it.
    pub(crate) fn exists(&self) -> bool {
        let prefix = self.stored_name("");
        self.builder.pretrained.weights.iter().any(|(name, _)| name.starts_with(&prefix))
    }

    fn stored_name(&self, name: &str) -> String {
        let prefix = if self.is_in_body { self.builder.pretrained.stored_prefix } else { "" };
        format!("{prefix}{}{name}", self.path)
    }

    fn parameter_name(&self, name: &str) -> String {
        let prefix = if self.is_in_body { self.builder.pretrained.prefix(self.builder.head) } else { "" };
        format!("{prefix}{}{name}", self.path)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.builder.pretrained.weights.get(&self.stored_name(name)).is_some()
    }

    fn stored(&self, name: &str) -> Result<StoredTensor> {
        let name = self.stored_name(name);
        self.builder.pretrained.weights.get(&name).cloned().ok_or_else(|| {
            let head = self.builder.head;
            let help = match (self.is_in_body, head.has_labels()) {
                (false, true) => {
                    format!("use a checkpoint that was trained for {head:?}, or give it labels and train it")
                }
                (false, false) => format!("use a checkpoint that was trained for {head:?}"),
                (true, _) => SAME_CHECKPOINT.into(),
            };
            Error::new(ErrorKind::InvalidFile, format!("it has no weight {name:?}")).with_help(help)
        })
    }

    /// With LoRA, only adapters, new layers and a classifier learn, as in peft.
    fn kind(&self) -> ParameterKind {
        let is_classifier = !self.is_in_body && self.builder.head.has_labels();
        if self.builder.pretrained.lora.is_none() || is_classifier {
            ParameterKind::Learning
        } else {
            ParameterKind::Frozen
        }
    }

    pub(crate) fn weight(&self, name: &str) -> Weight {
        self.first_weight(&[name])
    }

    /// A tied weight, which a file may have under any of its `names`. The parameter has the first.
    pub(crate) fn first_weight(&self, names: &[&str]) -> Weight {
        let stored = names.iter().find(|name| self.has(name)).unwrap_or(&names[0]);
        self.builder.parameter(&self.parameter_name(names[0]), self.kind(), || self.stored(stored))
    }

    /// A weight in f32.
    pub(crate) fn tensor(&self, name: &str) -> Tensor {
        self.weight(name).dense()
    }

    /// A weight that never learns.
    pub(crate) fn buffer(&self, name: &str) -> Tensor {
        self.builder.parameter(&self.parameter_name(name), ParameterKind::State, || self.stored(name)).dense()
    }

    /// Declares a weight that is not taken from the file. [`Module::weight`] then finds it.
    fn create(&self, name: &str, shape: &[usize], init: Init) -> Weight {
        let name = self.parameter_name(name);
        self.builder.parameter(&name, ParameterKind::Learning, || {
            Ok(StoredTensor { array: self.builder.initial(&name, shape, init)?, format: None })
        })
    }

    /// Records a layer under its name, which its errors then have too.
    fn layer(&self, name: &str, x: &Tensor, work: impl FnOnce(&Self) -> Result<Tensor>) -> Tensor {
        if x.dtype().is_err() {
            return x.clone();
        }
        let label = self.parameter_name(name);
        let result = tensor::labelled(&label, || work(&self.at(name))).and_then(|y| y.dtype().map(|_| y));
        result.unwrap_or_else(|error| {
            tensor::failed(if error.kind() == ErrorKind::InvalidFile {
                error
            } else {
                error.at(label).with_help(SAME_CHECKPOINT)
            })
        })
    }

    /// A weight with an element for each of `len` features. Any other would broadcast.
    fn vector(&self, name: &str, len: &Size) -> Result<Tensor> {
        let vector = self.tensor(name);
        if vector.sizes()? != std::slice::from_ref(len) {
            return Err(Error::invalid(format!("its {name} has shape {:?}, for {len} features", vector.sizes()?)));
        }
        Ok(vector)
    }

    pub(crate) fn linear(&self, name: &str, x: &Tensor) -> Tensor {
        self.linear_with(name, x, true)
    }

    pub(crate) fn linear_with(&self, name: &str, x: &Tensor, has_bias: bool) -> Tensor {
        self.layer(name, x, |layer| layer.finish_linear(x, layer.weight("weight").project(x), has_bias))
    }

    /// GPT-2's `Conv1D`, whose weight is `[inputs, outputs]` as transformers stores it.
    pub(crate) fn transposed_linear(&self, name: &str, x: &Tensor) -> Tensor {
        self.layer(name, x, |layer| {
            let weight = layer.weight("weight");
            let is_transposed = self.builder.pretrained.has_transposed_weights() && weight.format.is_none();
            layer.finish_linear(x, if is_transposed { x.matmul(&weight.dense()) } else { weight.project(x) }, true)
        })
    }

    /// Adds the bias and the adapter to `y`, which is `x` times the weight.
    fn finish_linear(&self, x: &Tensor, mut y: Tensor, has_bias: bool) -> Result<Tensor> {
        if has_bias {
            y = &y + self.vector("bias", &y.size(-1)?)?;
        }
        let name = self.parameter_name("");
        let is_adapted = |target: &String| self.is_in_body && is_target(name.trim_end_matches('.'), target);
        let Some(lora) = self.builder.pretrained.lora.as_ref().filter(|lora| lora.targets.iter().any(is_adapted))
        else {
            return Ok(y);
        };
        let inputs = x.size(-1)?.value()?;
        let down = self.create("lora_A.weight", &[lora.rank, inputs], Init::Uniform((inputs as f32).sqrt().recip()));
        let up = self.create("lora_B.weight", &[y.size(-1)?.value()?, lora.rank], Init::Constant(0.0));
        Ok(y + up.project(&(down.project(&self.builder.dropout(x, lora.dropout)) * lora.scale())))
    }

    fn create_linear(&self, name: &str, [outputs, inputs]: [usize; 2], has_bias: bool) {
        self.at(name).create("weight", &[outputs, inputs], Init::Normal(INITIAL_DEVIATION));
        if has_bias {
            self.at(name).create("bias", &[outputs], Init::Constant(0.0));
        }
    }

    /// Whether a new head needs this layer, which the file lacks.
    fn is_to_create(&self, name: &str) -> bool {
        self.builder.pretrained.new_labels.is_some() && !self.at(name).exists()
    }

    /// A square linear layer of a head, before its classifier.
    pub(crate) fn head_linear(&self, name: &str, x: &Tensor, has_bias: bool) -> Tensor {
        if let (true, Ok(width)) = (self.is_to_create(name), width_of(x)) {
            self.create_linear(name, [width; 2], has_bias);
        }
        self.linear_with(name, x, has_bias)
    }

    /// A layer norm of a head.
    pub(crate) fn head_norm(&self, name: &str, x: &Tensor, epsilon: f32, has_bias: bool) -> Tensor {
        if let (true, Ok(width)) = (self.is_to_create(name), width_of(x)) {
            self.at(name).create("weight", &[width], Init::Constant(1.0));
            has_bias.then(|| self.at(name).create("bias", &[width], Init::Constant(0.0)));
        }
        self.layer_norm_with(name, x, epsilon, has_bias)
    }

    /// The linear layer that has an output for each label.
    pub(crate) fn classifier(&self, name: &str, x: &Tensor, has_bias: bool) -> Tensor {
        if let (Some(labels), Ok(width)) = (self.builder.pretrained.new_labels, width_of(x)) {
            self.create_linear(name, [labels, width], has_bias);
        }
        self.linear_with(name, x, has_bias)
    }

    pub(crate) fn embedding(&self, name: &str, ids: &Tensor) -> Tensor {
        self.layer(name, ids, |layer| Ok(layer.weight("weight").rows(ids)))
    }

    /// `len` rows of an embedding, from `first` on.
    pub(crate) fn leading_rows(&self, name: &str, first: usize, len: Size) -> Tensor {
        self.at(name).weight("weight").leading_rows(first, len)
    }

    pub(crate) fn layer_norm(&self, name: &str, x: &Tensor, epsilon: f32) -> Tensor {
        self.layer_norm_with(name, x, epsilon, true)
    }

    pub(crate) fn layer_norm_with(&self, name: &str, x: &Tensor, epsilon: f32, has_bias: bool) -> Tensor {
        self.layer(name, x, |layer| {
            let width = x.size(-1)?;
            let scaled = x.layer_norm(epsilon) * layer.vector("weight", &width)?;
            Ok(if has_bias { scaled + layer.vector("bias", &width)? } else { scaled })
        })
    }

    /// The scale is the weight plus `offset`.
    pub(crate) fn rms_norm(&self, name: &str, x: &Tensor, epsilon: f32, offset: f32) -> Tensor {
        self.layer(name, x, |layer| {
            let weight = layer.vector("weight", &x.size(-1)?)?;
            Ok(x.rms_norm(epsilon) * if offset == 0.0 { weight } else { weight + offset })
        })
    }

    /// [`Module::vector`] for the channels of `[batch, channels, space..]`.
    pub(crate) fn per_channel(&self, name: &str, x: &Tensor) -> Result<Tensor> {
        along_channels(&self.vector(name, &x.size(1)?)?, x)
    }

    pub(crate) fn conv(&self, name: &str, x: &Tensor, options: ConvOptions, has_bias: bool) -> Tensor {
        self.layer(name, x, |layer| {
            let y = x.conv(&layer.tensor("weight"), options);
            Ok(if has_bias { &y + layer.per_channel("bias", &y)? } else { y })
        })
    }

    /// Over `[batch, channels, height, width]`. It uses the batch's statistics only while it learns.
    pub(crate) fn batch_norm(&self, name: &str, x: &Tensor, is_frozen: bool) -> Tensor {
        self.layer(name, x, |layer| {
            let [mut mean, mut variance] = ["running_mean", "running_var"].map(|name| layer.buffer(name));
            if is_frozen {
                // Declared like this, they stay buffers below.
                _ = ["weight", "bias"].map(|name| layer.buffer(name));
            } else if self.builder.learns(&layer.parameter_name("weight")) {
                let count = Tensor::filled(x.size(0)? * x.size(2)? * x.size(3)?, x.dtype()?, &[]);
                let batch_mean = x.mean(&[0, 2, 3]);
                let centred = x - along_channels(&batch_mean, x)?;
                let batch_variance = (&centred * &centred).mean(&[0, 2, 3]);
                let unbiased = &batch_variance * &count / (&count - 1).maximum(1);
                for (name, old, new) in [("running_mean", &mean, &batch_mean), ("running_var", &variance, &unbiased)] {
                    let next = old + (new.stop_gradient() - old) * BATCH_NORM_MOMENTUM;
                    self.builder.update(layer.parameter_name(name), next);
                }
                [mean, variance] = [batch_mean, batch_variance];
            }
            let scale = layer.per_channel("weight", x)? / along_channels(&(variance + BATCH_NORM_EPSILON).sqrt(), x)?;
            Ok((x - along_channels(&mean, x)?) * scale + layer.per_channel("bias", x)?)
        })
    }
}

const SAME_CHECKPOINT: &str = "use config.json and weights of one checkpoint";

fn width_of(x: &Tensor) -> Result<usize> {
    x.size(-1)?.value()
}

fn along_channels(vector: &Tensor, x: &Tensor) -> Result<Tensor> {
    Ok(vector.view(&[&sizes![x.size(1)?][..], &vec![1.into(); x.rank()? - 2]].concat()))
}
