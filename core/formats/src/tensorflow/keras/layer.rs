//! One use of a layer: its settings, its weights and its arguments.

use std::cell::{Cell, RefCell};

use serde_json::Value as Json;
use tensorweft_graph::{Array, DType, Result};

use super::call::{Args, NAMED, Tensor, only};
use super::config::Config;
use super::dialect::Dialect;
use super::entry;
use super::translator::Translator;
use super::weights::Weights;
use super::{bounds, dtypes};
use crate::diagnose::damaged;
use crate::onnx::builder::{Builder, NoteKind, Value};
use crate::tensorflow::call::unsupported;

/// Translates a layer or a model.
type Apply<'a> = fn(&'a Translator<'a>, &'a Json, &Weights<'a>, Args<'a>) -> Result<Vec<Tensor<'a>>>;

pub struct Layer<'a> {
    pub translator: &'a Translator<'a>,
    pub builder: &'a Builder,
    pub entry: &'a Json,
    pub config: Config<'a>,
    pub args: Args<'a>,
    weights: Weights<'a>,
    arrays: Vec<&'a Array>,
    taken: Cell<usize>,
    /// The cells, layers and activations in it whose settings have been opened.
    parts: RefCell<Vec<&'a Json>>,
    apply: Apply<'a>,
}

impl<'a> Layer<'a> {
    pub fn new(
        translator: &'a Translator<'a>,
        entry: &'a Json,
        weights: &Weights<'a>,
        args: Args<'a>,
        apply: Apply<'a>,
    ) -> Self {
        let mut arrays = weights.in_order(entry);
        if arrays.is_empty() {
            arrays = translator.holders.shared_with(entry).map_or(arrays, |shared| shared.in_order(entry));
        }
        Self {
            translator,
            builder: translator.builder,
            entry,
            config: translator.config(entry),
            args,
            weights: weights.clone(),
            arrays,
            taken: Cell::new(0),
            parts: RefCell::default(),
            apply,
        }
    }

    pub fn is_three(&self) -> bool {
        self.translator.dialect != Dialect::Two
    }

    /// Whether Keras 3 wrote the file, in this minor version or a later one.
    pub fn is_since(&self, minor: u32) -> bool {
        self.translator.dialect >= Dialect::Three { minor }
    }

    /// Before Keras 3.4, a layer whose input is a list looks for a mask on the list itself, and finds none.
    pub fn passes_masks_of_lists(&self) -> bool {
        !self.is_three() || self.is_since(4)
    }

    /// The settings of a part of it, which must all be read as its own must. The layer's dtype holds for its parts.
    pub fn config_of(&self, part: &'a Json) -> Config<'a> {
        self.parts.borrow_mut().push(part);
        let config = self.translator.config(part);
        config.ignore(&["dtype"]);
        config
    }

    /// The name of its dtype or its policy.
    pub fn policy(&self) -> &'a str {
        let policy = self.config.get("dtype");
        policy.as_str().or(policy["config"]["name"].as_str()).unwrap_or("float32")
    }

    /// The floats that it computes with.
    pub fn float(&self) -> DType {
        if self.policy() == "float64" { DType::F64 } else { DType::F32 }
    }

    pub fn real(&self, x: Tensor<'a>) -> Value<'a> {
        x.value.cast(self.float())
    }

    fn autocast(&self, x: Tensor<'a>) -> Tensor<'a> {
        let takes_any = matches!(
            entry::class(self.entry),
            "CategoryEncoding" | "Discretization" | "Embedding" | "TensorFlowOpLayer"
        );
        if takes_any { x } else { Tensor { value: dtypes::autocast(x.value, self.float()), ..x } }
    }

    /// An argument that is a list of operands.
    pub fn tensors(&self, name: &str) -> Result<Vec<Tensor<'a>>> {
        let given = self.args.get(NAMED, name).map_or(Ok(Vec::new()), |arg| arg.tensors(self.builder))?;
        Ok(given.into_iter().map(|x| self.autocast(x)).collect())
    }

    /// An argument that is one operand, other than the first.
    pub fn tensor(&self, name: &str) -> Result<Option<Tensor<'a>>> {
        self.args.get(NAMED, name).map(|arg| arg.tensor(self.builder)).transpose()
    }

    pub fn inputs(&self) -> Result<Vec<Tensor<'a>>> {
        self.tensors("inputs")
    }

    /// Its one input, with the mask that the call gives, if it gives one.
    pub fn input(&self) -> Result<Tensor<'a>> {
        self.masked(only(self.inputs()?)?, "mask")
    }

    pub fn masked(&self, tensor: Tensor<'a>, argument: &str) -> Result<Tensor<'a>> {
        let given = self.tensor(argument)?.map(|mask| mask.value.cast(DType::Bool));
        Ok(Tensor { mask: given.or(tensor.mask), ..tensor })
    }

    pub fn x(&self) -> Result<Value<'a>> {
        self.input().map(|x| self.real(x))
    }

    /// Whether it may act otherwise in training than in a prediction.
    pub fn is_training(&self) -> bool {
        !self.translator.mode.get().always_predicts
    }

    /// The next of its weights. `role` goes into its name.
    pub fn weight(&self, role: &str) -> Result<Value<'a>> {
        Ok(self.stored(self.config, role)?.cast(self.float()))
    }

    /// The next of its weights as the file has it. `config` is that of the layer, or of the cell that has the weight.
    pub fn stored(&self, config: Config, role: &str) -> Result<Value<'a>> {
        let array = self.next_array(role)?;
        if !array.dtype().is_float() {
            return unsupported("a quantised layer");
        }
        let kind = match role {
            "moving_mean" | "moving_variance" => NoteKind::State,
            _ if self.translator.mode.get().is_frozen || *config.get("trainable") == false => NoteKind::Frozen,
            _ => NoteKind::Learning,
        };
        let setting = match role.rsplit('/').next().unwrap_or(role) {
            "depthwise_kernel" => "depthwise",
            "pointwise_kernel" => "pointwise",
            "recurrent_kernel" => "recurrent",
            other => other,
        };
        Ok(self.translator.weight(&format!("{}/{role}", entry::name(self.entry)), array, |weight| {
            self.builder.note(kind, "", &[weight]);
            bounds::note_weight(weight, config.unread(), setting);
        }))
    }

    pub fn next_array(&self, role: &str) -> Result<&'a Array> {
        let array = self.arrays.get(self.taken.replace(self.taken.get() + 1)).copied();
        array.ok_or_else(|| {
            damaged(format!("the file has no {role} for it"))
                .with_help("save the model again after it is built, and as .keras if its layers were renamed")
        })
    }

    /// The next weight, unless `setting` is off, which it is not by default.
    pub fn weight_if(&self, config: Config, setting: &str, role: &str) -> Result<Option<Value<'a>>> {
        config.flag(setting, true)?.then(|| Ok(self.stored(config, role)?.cast(self.float()))).transpose()
    }

    /// Applies the layer or model that it wraps, which gets all its weights.
    pub fn apply_wrapped(&self, wrapped: &'a Json, args: Args<'a>) -> Result<Vec<Tensor<'a>>> {
        self.taken.set(self.arrays.len());
        (self.apply)(self.translator, wrapped, &self.weights.wrapped(), args)
    }

    /// A setting or a weight that is left over shows a form of the layer that is not known here.
    pub fn finish(&self) -> Result<()> {
        let class = entry::class(self.entry);
        self.config.finish(class)?;
        for part in self.parts.take() {
            self.translator.config(part).finish(entry::class(part))?;
        }
        match self.arrays.len() {
            count if count == self.taken.get() => Ok(()),
            count => unsupported(format!("a {class} with {count} weights")),
        }
    }
}
