//! The inputs that a decoder has from its encoder.

use std::sync::{Arc, Mutex};

use tensorweft_compiler::Data;
use tensorweft_graph::{DType, Error, Result, Sizes};

use super::decoder::Decoder;
use super::roles::{Role, Step};
use super::{Shared, TokenGenerator};
use crate::{DeviceHandle, Tensor, lock, session, tensor};

pub(super) struct Constants {
    /// One for each constant input. Each has a row for each text.
    pub(super) values: Vec<Data>,
    /// What the prelude of the latest decoder made of them.
    prepared: Mutex<Option<(Arc<Decoder>, Vec<Data>)>>,
}

impl TokenGenerator {
    /// Runs the encoder of a model such as T5 or Whisper, and gives a generator whose texts attend to the result. Its
    /// prompts are the decoder's, which begin with the model's `decoder_start_token_id`. With a batch of inputs, it takes
    /// a batch of as many prompts.
    ///
    /// # Errors
    /// If the model has no encoder, or that refuses the inputs.
    #[cfg(not(target_family = "wasm"))]
    pub fn encode(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Tensor>)>) -> Result<Self> {
        pollster::block_on(self.encode_async(inputs))
    }

    /// [`TokenGenerator::encode`] without blocking.
    ///
    /// # Errors
    /// As for [`TokenGenerator::encode`].
    pub async fn encode_async(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Tensor>)>,
    ) -> Result<Self> {
        let inputs = inputs.into_iter().map(|(name, value)| (name.as_ref().to_owned(), value.into())).collect();
        let constants = Constants::new(self.shared.encode(inputs).await?);
        Ok(Self { shared: self.shared.clone(), constants: Some(constants) })
    }

    /// Those for so many prompts, if the model takes any. One row serves them all.
    pub(super) fn constants_for(&self, prompts: usize) -> Result<Option<&Arc<Constants>>> {
        let name = self.shared.model.name();
        match &self.constants {
            None if self.shared.encoder.is_some() => {
                Err(Error::invalid(format!("{name} has an encoder, which has not been run"))
                    .with_help("call `encode` first, and generate with what it gives; or use a pipeline"))
            }
            Some(constants) if ![1, prompts].contains(&constants.rows()) => Err(Error::invalid(format!(
                "{name} has encoded {} inputs, and is given {prompts} prompts",
                constants.rows()
            ))
            .with_help("give a batch with one prompt for each")),
            constants => Ok(constants.as_ref()),
        }
    }
}

impl Shared {
    async fn encode(&self, inputs: Vec<(String, Tensor)>) -> Result<Vec<Data>> {
        let name = self.model.name();
        let encoder = self.encoder.as_ref().ok_or_else(|| {
            Error::invalid(format!("{name} has no encoder")).with_help("give it the text as its prompt")
        })?;
        let mask = inputs.iter().find(|(name, _)| name == "attention_mask").map(|(_, mask)| mask.clone());
        let outputs = encoder.run_async(inputs).await?;
        let states = outputs.get("last_hidden_state").filter(|states| states.rank().is_ok_and(|rank| rank == 3));
        let states = states.ok_or_else(|| {
            Error::unsupported(format!("the encoder of {name} gives no last_hidden_state of three axes"))
                .with_help("export it with `optimum-cli export onnx`")
        })?;
        let mask = mask.unwrap_or(Tensor::filled(1, DType::I64, &states.sizes()?[..2]));
        let given = |name: &str, dtype| if name == "encoder_attention_mask" { &mask } else { states }.cast(dtype);

        let mut first_outputs = None;
        let mut values = Vec::new();
        for (role, port) in self.roles.constants() {
            let value = match *role {
                Role::Constant { present: Some(present) } => {
                    let outputs = match &mut first_outputs {
                        Some(outputs) => outputs,
                        empty => empty.insert(self.first_step(states.shape()?[0], &given).await?),
                    };
                    outputs[&self.model.outputs()[present].name[..]].clone()
                }
                _ => given(&port.name, port.dtype),
            };
            values.push(tensor::data(&value.to(&self.device)).await?);
        }
        Ok(values)
    }

    /// Runs a merged decoder on any token, without a KV cache.
    async fn first_step(&self, rows: usize, given: &dyn Fn(&str, DType) -> Tensor) -> Result<crate::Outputs> {
        let compiled = lock(&self.first_step).clone();
        let session = match compiled {
            Some(session) => session,
            None => session::new_in_steps(self.model.clone(), &self.device, true).await?.into(),
        };
        *lock(&self.first_step) = Some(session.clone());
        let step = Step { tokens: &vec![0; rows], past: 0, padding: &vec![0; rows] };
        let mut inputs = Vec::new();
        for (role, port) in &self.roles.inputs {
            let zeros = || {
                let shape = role.ty(port, &step.extent()).shape;
                let sizes: Vec<_> = shape.iter().map(|dim| dim.as_usize().unwrap_or(0).into()).collect();
                Tensor::filled(0, port.dtype, &sizes)
            };
            let value = match role {
                Role::Constant { present: None } => given(&port.name, port.dtype),
                Role::Constant { .. } => zeros(),
                _ if port.name == "use_cache_branch" => zeros(),
                _ => tensor::from_array(role.array(port, &step)?),
            };
            inputs.push((port.name.clone(), value));
        }
        session.run_async(inputs).await
    }
}

impl Constants {
    fn new(values: Vec<Data>) -> Arc<Self> {
        Arc::new(Self { values, prepared: Mutex::default() })
    }

    fn rows(&self) -> usize {
        self.values.first().map_or(1, |value| value.shape()[0])
    }

    /// Those of the prompts at these positions, which may repeat.
    pub(super) async fn select(self: &Arc<Self>, prompts: &[usize], device: &DeviceHandle) -> Result<Arc<Self>> {
        let rows: Vec<usize> = prompts.iter().map(|prompt| prompt % self.rows()).collect();
        if rows.iter().copied().eq(0..self.rows()) {
            return Ok(self.clone());
        }
        let mut values = Vec::new();
        for value in &self.values {
            values.push(take_rows(value, 0, &rows, device).await?);
        }
        Ok(Self::new(values))
    }

    /// The results of the decoder's prelude.
    pub(super) async fn prepared(&self, decoder: &Arc<Decoder>, sizes: &Sizes) -> Result<Vec<Data>> {
        let Some(prelude) = &decoder.prelude else { return Ok(Vec::new()) };
        if let Some((latest, results)) = &*lock(&self.prepared)
            && Arc::ptr_eq(latest, decoder)
        {
            return Ok(results.clone());
        }
        let results = prelude.run_at(sizes, self.values.clone()).await?;
        *lock(&self.prepared) = Some((decoder.clone(), results.clone()));
        Ok(results)
    }
}

pub(super) async fn take_rows(data: &Data, axis: usize, rows: &[usize], device: &DeviceHandle) -> Result<Data> {
    let rows = Tensor::from_vec(rows.iter().map(|&row| row as i64).collect(), &[rows.len()])?;
    tensor::data(&tensor::computed(data.clone(), device).take(axis as isize, &rows)).await
}
