//! The token loop of a language model.

mod decoder;
mod options;
mod roles;
mod sampler;

use std::fmt;
use std::sync::{Arc, Mutex};

pub use options::GenerateOptions;
use tensorweft_compiler::steps::pause;
use tensorweft_compiler::{Data, note};
use tensorweft_graph::{Array, Dim, Error, ModelDefinition, Result, Sizes};

use self::decoder::{Decoder, NEW};
use self::roles::{Role, Roles};
use self::sampler::Sampler;
use crate::cache::Variants;
use crate::kv_cache::{PAST, capacity_for};
use crate::{DeviceHandle, Overview, Program, Session, Tensor, lock, session, tensor};

/// The tokens that one prefill step takes. It bounds the step's memory.
const PREFILL_CHUNK: usize = 256;

/// A language model, compiled for a device to continue sequences of token ids. Cloning is cheap.
///
/// Its KV cache stays on the device and is updated in place. Where a model does not allow that, a
/// note on stderr says so. On native targets it is `Send + Sync`, and each text has a KV cache of its own.
#[derive(Clone)]
pub struct TokenGenerator(Arc<Shared>);

struct Shared {
    model: Arc<dyn ModelDefinition>,
    roles: Roles,
    device: DeviceHandle,
    engine: Engine,
}

enum Engine {
    Decoders(Decoders),
    /// For a model that is not a single graph, or has no KV cache.
    Session(Session),
}

struct Decoders {
    general: Arc<Decoder>,
    /// For sizes at which its guards fail.
    specialised: Mutex<Variants<Decoder>>,
}

pub async fn new(model: Arc<dyn ModelDefinition>, device: &DeviceHandle) -> Result<TokenGenerator> {
    pause().await;
    let (roles, name) = (Roles::of(&*model)?, model.name());
    let sizes = [if roles.one_at_a_time { Dim::ONE } else { Dim::symbol(NEW) }, Dim::symbol(PAST)];
    let general = if roles.has_kv_cache() {
        Decoder::compile(&*model, &roles, sizes, device).await.map_err(|error| error.at(name))?
    } else {
        None
    };
    let copied = |(position, (role, _)): (usize, &(Role, _))| {
        matches!(role, Role::Past { time: Some(_), .. })
            && !general.as_ref().is_some_and(|decoder| decoder.in_place[position])
    };
    if !roles.has_kv_cache() {
        note(format_args!("{name} has no KV cache, so each token runs the whole text again"));
    } else if roles.inputs.iter().enumerate().any(copied) {
        note(format_args!("{name} does more than append to its KV cache, so that is copied for each token"));
    }
    let engine = match general {
        Some(decoder) => Engine::Decoders(Decoders { general: decoder.into(), specialised: Mutex::default() }),
        None => Engine::Session(session::new_in_steps(model.clone(), device, true).await?),
    };
    Ok(TokenGenerator(Arc::new(Shared { model, roles, device: device.clone(), engine })))
}

impl TokenGenerator {
    /// The tokens that follow `prompt`. Each is computed when the iterator is asked for it.
    ///
    /// # Errors
    /// If the prompt is empty or an option is out of range, or if the device cannot hold the KV cache.
    pub fn generate(&self, prompt: &[u32], options: &GenerateOptions) -> Result<Tokens> {
        let (Shared { roles, device, engine, .. }, sampler) = (&*self.0, options.sampler()?);
        if prompt.is_empty() {
            return Err(Error::invalid("the prompt has no tokens").with_help("give at least one"));
        }
        let longest = prompt.len().saturating_add(options.max_tokens);
        let capacity = capacity_for(longest);
        let mut kv_caches = Vec::new();
        let in_place = if let Engine::Decoders(decoders) = engine {
            decoders.general.in_place.clone()
        } else {
            vec![false; roles.inputs.len()]
        };
        for ((role, port), &in_place) in roles.inputs.iter().zip(&in_place) {
            kv_caches.push(match role {
                _ if in_place => {
                    let shape = role.ty(port, &Dim::ZERO, &capacity.into()).shape_at(&Sizes::new());
                    let too_long = |error: Error| {
                        error.at(format_args!("a KV cache of {longest} tokens")).with_help("ask for fewer tokens")
                    };
                    Some(shape.and_then(|shape| device.backend.allocate(port.dtype, &shape)).map_err(too_long)?)
                }
                Role::Past { .. } => Some(Data::Host(role.array(port, &[], 0)?)),
                _ => None,
            });
        }
        Ok(Tokens {
            shared: self.0.clone(),
            text: prompt.to_vec(),
            seen: 0,
            longest,
            capacity,
            kv_caches,
            in_place,
            sampler,
            sampling_program: None,
            logits: None,
            stop_tokens: options.stop_tokens.clone(),
            ended: false,
        })
    }
}

/// What decoding one token after `past` others would do, and the model's inputs for that.
pub async fn overview(generator: &TokenGenerator, past: usize) -> Result<(Overview, Vec<(String, Array)>)> {
    let shared = &*generator.0;
    let length = past.saturating_add(1);
    let (new, past) = if shared.roles.has_kv_cache() { (1, past) } else { (length, 0) };
    let mut inputs = Vec::new();
    for (role, port) in &shared.roles.inputs {
        inputs.push((port.name.clone(), role.array(port, &vec![0; new], past)?));
    }
    let overview = match &shared.engine {
        Engine::Decoders(decoders) => {
            let sizes = decoder::sizes(new, past, capacity_for(length));
            shared.decoder(decoders, &sizes).await?.program.overview(&sizes)?
        }
        Engine::Session(session) => {
            let tensors = inputs.iter().map(|(name, array)| (name.clone(), tensor::from_array(array.clone())));
            session::overview(session, &tensors.collect::<Vec<_>>()).await?
        }
    };
    Ok((overview, inputs))
}

/// The tokens of one text. After an error there are no more.
pub struct Tokens {
    shared: Arc<Shared>,
    text: Vec<u32>,
    /// How much of the text is in the KV caches.
    seen: usize,
    /// The length at which the text ends, and the room in the KV caches.
    longest: usize,
    capacity: usize,
    /// By input.
    kv_caches: Vec<Option<Data>>,
    in_place: Vec<bool>,
    sampler: Sampler,
    /// For the logits of an [`Engine::Session`].
    sampling_program: Option<Program>,
    logits: Option<Data>,
    stop_tokens: Vec<u32>,
    ended: bool,
}

#[cfg(not(target_family = "wasm"))]
impl Iterator for Tokens {
    type Item = Result<u32>;

    fn next(&mut self) -> Option<Result<u32>> {
        pollster::block_on(self.next_async()).transpose()
    }
}

impl Tokens {
    /// The next token, or `None` at the end: what the iterator gives, without blocking.
    ///
    /// # Errors
    /// If the device fails, or the model refuses the self.
    pub async fn next_async(&mut self) -> Result<Option<u32>> {
        if std::mem::replace(&mut self.ended, true) || self.text.len() == self.longest {
            return Ok(None);
        }
        let token = self.choose().await.map_err(|error| error.at(self.shared.model.name()))?;
        self.text.push(token);
        self.ended = self.stop_tokens.contains(&token);
        Ok((!self.ended).then_some(token))
    }

    /// The logits from which the latest token was chosen, in f32, before the temperature. They stay on the device
    /// unless the tensor is read. `None` before the first token.
    pub fn logits(&self) -> Option<Tensor> {
        self.logits.clone().map(|logits| tensor::computed(logits, &self.shared.device))
    }

    async fn choose(&mut self) -> Result<u32> {
        let roles = &self.shared.roles;
        let most = if !roles.has_kv_cache() {
            self.seen = 0;
            usize::MAX
        } else if roles.one_at_a_time {
            1
        } else {
            PREFILL_CHUNK
        };
        loop {
            pause().await;
            let end = self.text.len().min(self.seen.saturating_add(most));
            // So that the step gets the same buffer for its own.
            self.logits = None;
            let [token, logits] = self.step(end).await?;
            self.seen = end;
            if end == self.text.len() {
                return sampler::read_token(&token, self.logits.insert(logits)).await;
            }
        }
    }

    /// One prefill or decode step. Takes the text up to `end`, and gives the next token and its logits.
    async fn step(&mut self, end: usize) -> Result<[Data; 2]> {
        let shared = &*self.shared;
        let new = &self.text[self.seen..end];
        let settings = self.sampler.settings(end == self.text.len())?;
        let mut inputs = Vec::new();
        for ((role, port), cache) in shared.roles.inputs.iter().zip(&self.kv_caches) {
            inputs.push(match (cache, &shared.engine) {
                (Some(cache), _) => cache.clone(),
                (None, Engine::Decoders(_)) if role.is_computed() => {
                    Data::Host(Array::from_scalars(port.dtype, &[0], [])?)
                }
                (None, _) => Data::Host(role.array(port, new, self.seen)?),
            });
        }
        let renewed = self
            .kv_caches
            .iter_mut()
            .zip(&self.in_place)
            .zip(&shared.roles.inputs)
            .filter(|((_, in_place), _)| !**in_place);
        let renewed =
            renewed.filter_map(
                |((cache, _), (role, _))| {
                    if let Role::Past { present, .. } = role { Some((cache, *present)) } else { None }
                },
            );
        match &shared.engine {
            Engine::Decoders(decoders) => {
                let sizes = decoder::sizes(new.len(), self.seen, self.capacity);
                let decoder = shared.decoder(decoders, &sizes).await?;
                for (input, bound) in &decoder.index_bounds {
                    let (role, port) = &shared.roles.inputs[*input];
                    if !matches!(role, Role::Past { .. }) {
                        bound.check(&role.array(port, new, self.seen)?, &sizes, Some(&port.name))?;
                    }
                }
                inputs.push(settings);
                let outputs = decoder.program.run_at(&sizes, inputs).await?;
                renewed.zip(&outputs[2..]).for_each(|((cache, _), present)| *cache = Some(present.clone()));
                Ok([outputs[0].clone(), outputs[1].clone()])
            }
            Engine::Session(session) => {
                let named = shared
                    .roles
                    .inputs
                    .iter()
                    .zip(inputs)
                    .map(|((_, port), data)| (&port.name, tensor::computed(data, &shared.device)));
                let outputs = session.run_async(named).await?;
                let output = |position: usize| {
                    outputs
                        .get(&shared.model.outputs()[position].name)
                        .ok_or_else(|| Error::invalid("an output is not a tensor"))
                };
                for (cache, present) in renewed {
                    *cache = Some(tensor::data(output(present)?).await?);
                }
                let logits = tensor::data(output(shared.roles.logits)?).await?;
                let program = match &mut self.sampling_program {
                    Some(program) => program,
                    empty => empty.insert(sampler::program(logits.dtype(), logits.shape().len(), &shared.device)?),
                };
                let outputs = program.run(vec![logits, settings]).await?;
                Ok([outputs[0].clone(), outputs[1].clone()])
            }
        }
    }
}

impl Shared {
    async fn decoder(&self, decoders: &Decoders, sizes: &Sizes) -> Result<Arc<Decoder>> {
        let fit = |decoder: &Arc<Decoder>| decoder.accepts(sizes).then(|| decoder.clone());
        if let Some(found) = fit(&decoders.general).or_else(|| lock(&decoders.specialised).find(fit)) {
            return Ok(found);
        }
        let new = Dim::from(sizes[NEW]);
        let in_place = &decoders.general.in_place;
        let pasts = (sizes[PAST] > 0).then(|| Dim::symbol(PAST)).into_iter().chain([sizes[PAST].into()]);
        for past in pasts {
            let compiled = Decoder::compile(&*self.model, &self.roles, [new.clone(), past], &self.device).await?;
            if let Some(decoder) =
                compiled.filter(|decoder| decoder.accepts(sizes) && decoder.in_place == *in_place).map(Arc::new)
            {
                lock(&decoders.specialised).insert(decoder.clone());
                return Ok(decoder);
            }
        }
        Err(Error::unsupported(format!("it treats its KV cache another way after {} tokens", sizes[PAST]))
            .with_help("ask for fewer tokens"))
    }
}

impl fmt::Debug for TokenGenerator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TokenGenerator({} on {})", self.0.model.name(), self.0.device.id())
    }
}

impl fmt::Debug for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tokens({} of at most {})", self.text.len(), self.longest)
    }
}
