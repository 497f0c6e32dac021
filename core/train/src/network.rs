//! Layers together with their weights, on a device.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use tensorweft_compiler::Data;
use tensorweft_compiler::steps::at_once;
use tensorweft_graph::{Array, DType, Error, Result};
use tensorweft_runtime::tensor::{self, Trace};
use tensorweft_runtime::{AsDevice, DeviceHandle, Tensor};

use crate::Layer;
use crate::imported::origin::{Origin, note_choice};
use crate::scope::{BoundVariable, Kind, Outcome, Pass, distinct};

/// A message lists no more differences than this.
pub(crate) const LISTED: usize = 12;

/// A layer and its weights, which stay on one device. Cloning is cheap, and gives a copy that training leaves alone.
#[derive(Clone)]
pub struct Network {
    pub(crate) layer: Arc<dyn Layer>,
    pub(crate) variables: Vec<Variable>,
    pub(crate) device: DeviceHandle,
    pub(crate) precision: DType,
    pub(crate) seed: u64,
    /// Whether it has the form of a checkpoint of version 1, in which no model's parameters are declared.
    pub(crate) guesses_parameters: bool,
    /// The dtype and shape of each.
    pub(crate) examples: Vec<(DType, Vec<usize>)>,
    pub(crate) output_names: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct Variable {
    pub name: String,
    pub kind: Kind,
    pub data: Data,
    /// The name that its layer asked for, if another layer had that.
    pub renamed_from: Option<String>,
    pub origin: Option<Origin>,
}

impl Network {
    /// Makes the weights that `layer` needs for inputs like `examples`, which are batches and are not read. The `seed`
    /// decides the first weights, dropout, and the order of the data.
    ///
    /// # Errors
    /// If a layer does not take its input, or the device cannot hold the weights.
    pub fn new(layer: impl Layer + 'static, examples: &[&Tensor], seed: u64, device: &impl AsDevice) -> Result<Self> {
        let examples =
            examples.iter().map(|example| Ok((example.dtype()?, example.shape()?.to_vec()))).collect::<Result<_>>()?;
        let network = Self {
            layer: Arc::new(layer),
            variables: Vec::new(),
            device: device.handle().clone(),
            precision: DType::F32,
            seed,
            guesses_parameters: false,
            examples,
            output_names: Vec::new(),
        };
        network.with_new_variables()
    }

    pub(crate) fn with_new_variables(mut self) -> Result<Self> {
        let trace = Trace::default();
        let mut made = Vec::new();
        for training in [true, false] {
            let inputs = self.examples.iter().map(|(dtype, shape)| trace.placeholder(*dtype, shape)).collect();
            let outcome = Pass { creating: Some(self.seed), training, ..self.pass(inputs, made) }.run(&*self.layer);
            outcome.outputs[0].shape()?;
            if !training && outcome.output_names != self.output_names {
                let (trained, other) = (&self.output_names, &outcome.output_names);
                return Err(Error::invalid(format!(
                    "the outputs are {trained:?} in training, and {other:?} outside it"
                ))
                .with_help("give the same ones in both"));
            }
            self.output_names = outcome.output_names;
            made = outcome.variables;
            made.iter_mut().for_each(|variable| variable.is_used = false);
        }
        self.variables.clear();
        for BoundVariable { name, kind, value, renamed_from, origin, .. } in made {
            let data = self.device.upload(&at_once(tensor::to_array(&value))?)?;
            self.variables.push(Variable { name, kind, data, renamed_from, origin });
        }
        Ok(self)
    }

    /// Mixed precision: matmuls and convs run in `F16` or `BF16`, while weights, norms, losses and updates stay f32.
    /// With `F16`, training scales the loss. It pays on GPUs; the CPU only rounds to these types, and gains nothing.
    ///
    /// # Errors
    /// If `dtype` is none of these, nor `F32`.
    pub fn with_precision(self, dtype: DType) -> Result<Self> {
        if !matches!(dtype, DType::F32 | DType::F16 | DType::BF16) {
            return Err(
                Error::invalid(format!("a network cannot compute in {dtype}")).with_help("use f32, f16 or bf16")
            );
        }
        Ok(Self { precision: dtype, ..self })
    }

    /// Keeps the weights whose names start with `prefix` as they are. The empty prefix names them all.
    ///
    /// # Errors
    /// If no weight has such a name.
    pub fn freeze(self, prefix: &str) -> Result<Self> {
        self.with_kind(prefix, Kind::Frozen)
    }

    /// Undoes [`Network::freeze`] for the weights whose names start with `prefix`.
    ///
    /// # Errors
    /// If no weight has such a name.
    pub fn unfreeze(self, prefix: &str) -> Result<Self> {
        self.with_kind(prefix, Kind::Learning)
    }

    fn with_kind(mut self, prefix: &str, kind: Kind) -> Result<Self> {
        note_choice(&mut self.variables, prefix, kind);
        let weights = self.variables.iter_mut().filter(|variable| variable.kind != Kind::State);
        let (named, others): (Vec<_>, Vec<_>) = weights.partition(|weight| weight.name.starts_with(prefix));
        if named.is_empty() {
            let last: Vec<&str> =
                others[others.len().saturating_sub(LISTED)..].iter().map(|weight| &weight.name[..]).collect();
            return Err(Error::invalid(format!("no weight's name starts with {prefix:?}"))
                .with_help(format!("the last ones are {last:?}")));
        }
        named.into_iter().for_each(|weight| weight.kind = kind);
        Ok(self)
    }

    /// The output for a batch, as it is outside training; of several, the first. It is lazy, and carries any error.
    pub fn predict(&self, inputs: &[&Tensor]) -> Tensor {
        crate::attempt(|| Ok(self.outcome(inputs)?.outputs.swap_remove(0)))
    }

    /// [`Network::predict`], followed by the outputs that [`Scope::output`](crate::Scope::output) adds.
    pub fn predict_all(&self, inputs: &[&Tensor]) -> Vec<Tensor> {
        let failed = |error| vec![tensor::failed(error); self.output_names.len()];
        self.outcome(inputs).map_or_else(failed, |outcome| outcome.outputs)
    }

    /// Of a pass outside training.
    pub(crate) fn outcome(&self, inputs: &[&Tensor]) -> Result<Outcome> {
        self.check_inputs(inputs)?;
        let inputs = inputs.iter().map(|input| distinct(&input.to(&self.device))).collect();
        Ok(self.pass(inputs, self.bind(self.weights().into_iter().map(|(_, value)| value))).run(&*self.layer))
    }

    /// The weights and the layers' states by name, in the order in which the layers use them.
    pub fn weights(&self) -> Vec<(String, Tensor)> {
        self.variables
            .iter()
            .map(|variable| (variable.name.clone(), tensor::computed(variable.data.clone(), &self.device)))
            .collect()
    }

    /// Replaces every weight and state with the tensor of its name; of two, with the later. Other names are ignored.
    ///
    /// # Errors
    /// If some are missing or have other shapes. The error lists them, and nothing is changed.
    #[cfg(not(target_family = "wasm"))]
    pub fn load_weights(
        &mut self,
        named: impl IntoIterator<Item = (impl Into<String>, impl Into<Tensor>)>,
    ) -> Result<()> {
        pollster::block_on(
            self.load_weights_async(named.into_iter().map(|(name, value)| (name.into(), value.into())).collect()),
        )
    }

    pub(crate) async fn load_weights_async(&mut self, named: Vec<(String, Tensor)>) -> Result<()> {
        let mut arrays = HashMap::new();
        for (name, value) in named {
            let array = tensor::to_array(&value).await?;
            let is_other_float = array.dtype().is_float() && array.dtype() != DType::F32;
            arrays.insert(
                name,
                if is_other_float {
                    tensor::to_array(&tensor::from_array(array).cast(DType::F32)).await?
                } else {
                    array
                },
            );
        }
        self.rename_former(&mut arrays, &[String::new()]);
        let wanted = self.variables.iter().map(|variable| (&variable.name, &variable.data));
        refuse("the weights do not fit the network", differences(wanted, &arrays))?;
        let data = self
            .variables
            .iter()
            .map(|variable| self.device.upload(&arrays[&variable.name]))
            .collect::<Result<Vec<_>>>()?;
        self.variables.iter_mut().zip(data).for_each(|(variable, data)| variable.data = data);
        Ok(())
    }

    pub(crate) fn check_inputs(&self, inputs: &[&Tensor]) -> Result<()> {
        if inputs.len() != self.examples.len() {
            return Err(Error::invalid(format!(
                "the network takes {} input(s), and was given {}",
                self.examples.len(),
                inputs.len()
            )));
        }
        for (position, (input, (_, example))) in inputs.iter().zip(&self.examples).enumerate() {
            if input.shape()?.len() != example.len() {
                return Err(Error::invalid(format!(
                    "input {position} has shape {:?}, and the network was made for {example:?}",
                    input.shape()?
                ))
                .with_help("give a batch with the same axes"));
            }
        }
        Ok(())
    }

    /// The variables with these values.
    pub(crate) fn bind(&self, values: impl IntoIterator<Item = Tensor>) -> Vec<BoundVariable> {
        self.variables
            .iter()
            .zip(values)
            .map(|(variable, value)| BoundVariable {
                name: variable.name.clone(),
                kind: variable.kind,
                value,
                next: None,
                renamed_from: variable.renamed_from.clone(),
                origin: None,
                constraint: None,
                is_used: false,
            })
            .collect()
    }

    /// A pass outside training.
    pub(crate) fn pass(&self, inputs: Vec<Tensor>, variables: Vec<BoundVariable>) -> Pass {
        let positions =
            variables.iter().map(|variable| variable.name.clone()).zip(0..).collect::<HashMap<_, _>>().into();
        Pass {
            training: false,
            precision: self.precision,
            guesses_parameters: self.guesses_parameters,
            inputs,
            key: Tensor::full(0u32, &[]),
            creating: None,
            variables: variables.into(),
            positions,
            penalties: Vec::new().into(),
            further_outputs: Vec::new().into(),
            rng_counter: 0.into(),
            located: false.into(),
        }
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Network({} tensors on {})", self.variables.len(), self.device.id())
    }
}

/// How `given` fails to hold what is `wanted`.
pub(crate) fn differences<'a>(
    wanted: impl Iterator<Item = (&'a String, &'a Data)>,
    given: &HashMap<String, Array>,
) -> Vec<String> {
    let difference = |(name, data): (&String, &Data)| match given.get(name) {
        None => Some(format!("{name:?} is missing")),
        Some(array) if (array.dtype(), array.shape()) == (data.dtype(), data.shape()) => None,
        Some(array) => Some(format!("{name:?} is {}, not {}{:?}", array.ty(), data.dtype(), data.shape())),
    };
    wanted.filter_map(difference).collect()
}

pub(crate) fn refuse(what: &str, mut differences: Vec<String>) -> Result<()> {
    if differences.is_empty() {
        return Ok(());
    }
    let more = differences.len().saturating_sub(LISTED);
    differences.truncate(LISTED);
    differences.extend((more > 0).then(|| format!("and {more} more")));
    Err(Error::invalid(format!("{what}:\n  {}", differences.join("\n  ")))
        .with_help("use the network and the settings that they were saved from"))
}
