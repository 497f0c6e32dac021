//! One trace of a family: its ports, its parameters, and how it runs.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use tensorweft_compiler::stable_hash;
use tensorweft_compiler::steps::at_once;
use tensorweft_formats::gguf::StoredTensor;
use tensorweft_graph::{Array, DType, Error, ErrorKind, ParameterKind, Result};
use tensorweft_runtime::jit::{self, TracedModel, Tracer};
use tensorweft_runtime::{Size, Tensor, random, sizes, tensor};

use crate::config::Config;
use crate::lora::is_target;
use crate::module::Module;
use crate::weights::Weight;
use crate::{Head, Pretrained};

/// What a trace is for.
#[derive(Clone, Copy)]
pub(crate) enum Mode<'a> {
    Predict,
    /// The decoder alone, with a KV cache.
    Decode,
    /// With dropout. Its last input is the RNG key.
    Train {
        frozen: &'a BTreeSet<&'a str>,
    },
}

pub(crate) struct Traced {
    pub(crate) model: TracedModel,
    pub(crate) kinds: BTreeMap<String, ParameterKind>,
    /// The states whose next values are outputs, under their names.
    pub(crate) updated: Vec<String>,
}

/// How a weight that no file has starts.
#[derive(Clone, Copy)]
pub(crate) enum Init {
    Constant(f32),
    /// With this standard deviation.
    Normal(f32),
    /// Within this bound.
    Uniform(f32),
}

pub(crate) struct Builder<'a> {
    pub(crate) pretrained: &'a Pretrained,
    pub(crate) config: &'a Config,
    pub(crate) head: Head,
    mode: Mode<'a>,
    tracer: Tracer,
    parameters: RefCell<BTreeMap<String, (Weight, ParameterKind)>>,
    updates: RefCell<Vec<(String, Tensor)>>,
    rng_key: RefCell<Option<Tensor>>,
    dropouts: Cell<i64>,
    kv_caches: Cell<usize>,
}

pub(crate) fn trace(pretrained: &Pretrained, head: Head, mode: Mode) -> Result<Traced> {
    let builder = Builder {
        pretrained,
        config: &pretrained.config,
        head,
        mode,
        tracer: Tracer::default(),
        parameters: RefCell::default(),
        updates: RefCell::default(),
        rng_key: RefCell::default(),
        dropouts: Cell::new(0),
        kv_caches: Cell::new(0),
    };
    (pretrained.family.build)(&builder).and_then(|()| builder.finish()).map_err(|error| error.at(&pretrained.name))
}

impl Builder<'_> {
    fn finish(self) -> Result<Traced> {
        if let Mode::Train { .. } = self.mode {
            _ = self.rng_key();
        }
        let updates = self.updates.take();
        updates.iter().for_each(|(name, value)| self.output(name, value));
        let kinds = self.parameters.take().into_iter().map(|(name, (_, kind))| (name, kind)).collect();
        let model = at_once(jit::finish(self.tracer))?;
        Ok(Traced { model, kinds, updated: updates.into_iter().map(|(name, _)| name).collect() })
    }

    /// The model's body, which is all that its base class has.
    pub(crate) fn body(&self) -> Module<'_> {
        Module::new(self, true)
    }

    /// Where the head's layers are.
    pub(crate) fn top(&self) -> Module<'_> {
        Module::new(self, false)
    }

    /// Inputs are declared before the first dropout, which declares the RNG key after them.
    pub(crate) fn input(&self, name: &str, dtype: DType, shape: &[Size]) -> Tensor {
        self.tracer.input(name, dtype, shape)
    }

    /// An input with a number for each token.
    pub(crate) fn tokens(&self, name: &str) -> Tensor {
        self.input(name, DType::I64, &sizes!["batch_size", "sequence_length"])
    }

    pub(crate) fn output(&self, name: &str, value: &Tensor) {
        self.tracer.output(name, value);
    }

    pub(crate) fn is_decoding(&self) -> bool {
        matches!(self.mode, Mode::Decode)
    }

    pub(crate) fn is_training(&self) -> bool {
        matches!(self.mode, Mode::Train { .. })
    }

    pub(crate) fn learns(&self, parameter: &str) -> bool {
        matches!(self.mode, Mode::Train { frozen } if !frozen.contains(parameter))
    }

    /// The tokens before those of this run.
    pub(crate) fn past_length(&self) -> Size {
        if self.is_decoding() { self.tracer.kv_length() } else { 0.into() }
    }

    /// The keys and the values of all tokens so far, given those of the new ones.
    pub(crate) fn with_past(&self, keys: &Tensor, values: &Tensor) -> [Tensor; 2] {
        if !self.is_decoding() {
            return [keys.clone(), values.clone()];
        }
        let layer = self.kv_caches.replace(self.kv_caches.get() + 1);
        let dtype = if self.pretrained.is_compact { DType::F16 } else { DType::F32 };
        let extended = |kind: &str, new: &Tensor| self.tracer.kv_cache(&format!("{layer}.{kind}"), &new.cast(dtype), 2);
        [extended("key", keys), extended("value", values)].map(|all| all.cast(DType::F32))
    }

    fn rng_key(&self) -> Tensor {
        self.rng_key.borrow_mut().get_or_insert_with(|| self.input("RNG key", DType::U32, &[])).clone()
    }

    pub(crate) fn dropout(&self, x: &Tensor, rate: f64) -> Tensor {
        if rate == 0.0 || !self.is_training() {
            return x.clone();
        }
        let stream = self.dropouts.replace(self.dropouts.get() + 1);
        let seed = self.rng_key().cast(DType::I64) + (stream << 32);
        let draws = x.sizes().map_or_else(tensor::failed, |shape| random::uniform(seed, &shape, DType::F32));
        draws.greater_equal(rate).select(&(x / (1.0 - rate)), 0)
    }

    /// Declares a parameter, the first time. `stored` is its value unless it has been trained.
    pub(crate) fn parameter(
        &self,
        name: &str,
        kind: ParameterKind,
        stored: impl FnOnce() -> Result<StoredTensor>,
    ) -> Weight {
        if let Some((weight, _)) = self.parameters.borrow().get(name) {
            return weight.clone();
        }
        let trained =
            self.pretrained.trained.get(name).map(|array| StoredTensor { array: array.clone(), format: None });
        let mut format = None;
        let value = trained.map_or_else(stored, Ok).and_then(|value| {
            format = value.format;
            if format.is_some() || matches!(value.array.dtype(), DType::F16 | DType::BF16 | DType::F32 | DType::F64) {
                return Ok(value.array);
            }
            Err(Error::new(ErrorKind::Unsupported, format!("the weight {name:?} is {}", value.array.ty()))
                .with_help("use a checkpoint whose weights are floats of 16 bits or more"))
        });
        let stored = self.tracer.parameter(name, &value.map_or_else(tensor::failed, tensor::from_array));
        let weight = Weight { stored, format };
        self.parameters.borrow_mut().insert(name.into(), (weight.clone(), kind));
        weight
    }

    /// A new weight, which is the same in every trace.
    pub(crate) fn initial(&self, name: &str, shape: &[usize], init: Init) -> Result<Array> {
        let mut rng = fastrand::Rng::with_seed(stable_hash(name.bytes().chain(self.pretrained.seed.to_le_bytes())));
        let element = |_| match init {
            Init::Constant(value) => value,
            Init::Uniform(bound) => bound * (2.0 * rng.f32() - 1.0),
            // The Box-Muller transform.
            Init::Normal(deviation) => {
                let radius = (-2.0 * (1.0 - rng.f32()).ln()).sqrt();
                deviation * radius * (std::f32::consts::TAU * rng.f32()).cos()
            }
        };
        let count = tensorweft_graph::element_count(shape)?;
        tensorweft_graph::ensure_room(count.saturating_mul(DType::F32.size()))?;
        Array::from_vec((0..count).map(element).collect(), shape)
    }

    /// Gives a state its value for the next step of training.
    pub(crate) fn update(&self, state: String, value: Tensor) {
        self.updates.borrow_mut().push((state, value));
    }
}

impl Traced {
    /// The layers that have an adapter.
    pub(crate) fn adapted_layers(&self) -> impl Iterator<Item = &str> {
        self.kinds.keys().filter_map(|name| name.strip_suffix(".lora_A.weight"))
    }

    pub(crate) fn ensure_adapted(&self, target: &str) -> Result<()> {
        if self.adapted_layers().any(|layer| is_target(layer, target)) {
            return Ok(());
        }
        let layers = self.kinds.keys().filter_map(|name| name.strip_suffix(".weight")?.rsplit('.').next());
        let layers: BTreeSet<&str> = layers.filter(|layer| !layer.starts_with("lora_")).collect();
        Err(Error::invalid(format!("its body has no linear layer {target:?} for LoRA to adapt"))
            .with_help(format!("choose linear ones among its layers, {layers:?}")))
    }
}
