//! The token loop of a language model.
//!
//! `roles` says what each input of a model is for, and `decoder` compiles one step. `texts` holds the KV caches of a
//! batch and runs the steps, and `chooser` takes their logits through `filters` and `sampler`. Over those, `tokens`
//! streams one text, with `speculation` if it is asked for, and `batch` and `beams` finish several.

mod batch;
mod beams;
mod chooser;
mod constants;
mod conversation;
mod decoder;
mod filters;
mod options;
mod prelude;
mod roles;
mod sampler;
mod speculation;
mod texts;
mod tokens;

use std::fmt;
use std::sync::{Arc, Mutex};

pub use batch::Generated;
pub use conversation::Conversation;
pub use options::{EarlyStopping, GenerateOptions};
use tensorweft_compiler::note;
use tensorweft_compiler::steps::pause;
use tensorweft_graph::{Array, Dim, Error, GenerationParts, ModelDefinition, Result, Sizes};
pub use tokens::Tokens;

use self::constants::Constants;
use self::decoder::{BATCH, Decoder, NEW};
use self::roles::{Extent, Form, Role, Roles, Step};
use crate::cache::Variants;
use crate::kv_cache::{PAST, capacity_for};
use crate::{DeviceHandle, Overview, Session, lock, session, tensor};

/// A language model, compiled for a device to continue sequences of token ids. Cloning is cheap.
///
/// Its KV cache stays on the device and is updated in place. Where a model does not allow that, a
/// note on stderr says so. On native targets it is `Send + Sync`, and each text has a KV cache of its own.
#[derive(Clone)]
pub struct TokenGenerator {
    shared: Arc<Shared>,
    /// What the encoder gave, once it has run.
    constants: Option<Arc<Constants>>,
}

struct Shared {
    /// The decoder.
    model: Arc<dyn ModelDefinition>,
    encoder: Option<Session>,
    roles: Roles,
    /// Whether prompts of different lengths may share a batch. An export does not say how it takes padding.
    takes_padding: bool,
    /// The most tokens that it has positions for, if it says.
    context: Option<usize>,
    device: DeviceHandle,
    /// It samples from logits that have been filtered.
    host: DeviceHandle,
    engine: Engine,
    /// For the step in which a merged decoder makes the keys and values of its cross-attention.
    first_step: Mutex<Option<Arc<Session>>>,
}

enum Engine {
    Decoders(Decoders),
    /// For a model that is not a single graph, or has no KV cache.
    Session(Session),
}

struct Decoders {
    /// For one text.
    general: Arc<Decoder>,
    /// For batches, and for sizes at which its guards fail.
    specialised: Mutex<Variants<Decoder>>,
}

pub async fn new(model: Arc<dyn ModelDefinition>, device: &DeviceHandle) -> Result<TokenGenerator> {
    match model.generation_parts()? {
        Some(parts) => compile(parts, true, device).await,
        None => compile(GenerationParts { encoder: None, decoder: model, context: None }, false, device).await,
    }
}

/// For an encoder and a decoder that were exported apart.
pub async fn with_encoder(
    encoder: Arc<dyn ModelDefinition>,
    decoder: Arc<dyn ModelDefinition>,
    device: &DeviceHandle,
) -> Result<TokenGenerator> {
    if !decoder.inputs().iter().any(|port| port.name == "encoder_hidden_states") {
        return Err(Error::invalid(format!("{} does not take encoder_hidden_states", decoder.name()))
            .with_help("give the export's decoder_model_merged.onnx or decoder_model.onnx"));
    }
    compile(GenerationParts { encoder: Some(encoder), decoder, context: None }, false, device).await
}

async fn compile(parts: GenerationParts, takes_padding: bool, device: &DeviceHandle) -> Result<TokenGenerator> {
    pause().await;
    let model = parts.decoder;
    let roles = Roles::of(&*model)?;
    let name = model.name();
    if let (None, Some((_, port))) = (&parts.encoder, roles.constants().next()) {
        return Err(Error::unsupported(format!(
            "{name} cannot generate text alone: it needs the input {:?}",
            port.name
        ))
        .with_help("give its encoder too, or use a pipeline"));
    }
    let general = if roles.has_kv_cache() {
        let extent = Extent::of_one_text(general_new(&roles), Dim::symbol(PAST));
        Decoder::compile(&*model, &roles, extent, device).await.map_err(|error| error.at(name))?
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
    let encoder = match parts.encoder {
        Some(encoder) => Some(session::new_in_steps(encoder, device, true).await?),
        None => None,
    };
    let host = DeviceHandle::new(device.host.clone(), device.host.clone());
    let device = device.clone();
    let context = parts.context;
    let shared =
        Shared { model, encoder, roles, takes_padding, context, device, host, engine, first_step: Mutex::default() };
    Ok(TokenGenerator { shared: shared.into(), constants: None })
}

/// The new tokens of every step that the model can take.
fn general_new(roles: &Roles) -> Dim {
    if roles.one_at_a_time { Dim::ONE } else { Dim::symbol(NEW) }
}

/// What decoding one token after `past` others would do, and the model's inputs for that.
pub async fn overview(generator: &TokenGenerator, past: usize) -> Result<(Overview, Vec<(String, Array)>)> {
    generator.constants_for(1)?;
    let shared = &*generator.shared;
    let length = past.saturating_add(1);
    let (new, past) = if shared.roles.has_kv_cache() { (1, past) } else { (length, 0) };
    let step = Step { tokens: &vec![0; new], past, padding: &[0] };
    let mut inputs = Vec::new();
    for (role, port) in &shared.roles.inputs {
        inputs.push((port.name.clone(), role.array(port, &step)?));
    }
    let overview = match &shared.engine {
        Engine::Decoders(decoders) => {
            let sizes = decoder::sizes(&step, capacity_for(length));
            shared.decoder(decoders, &sizes, Form::default()).await?.program.overview(&sizes)?
        }
        Engine::Session(session) => {
            let tensors = inputs.iter().map(|(name, array)| (name.clone(), tensor::from_array(array.clone())));
            session::overview(session, &tensors.collect::<Vec<_>>()).await?
        }
    };
    Ok((overview, inputs))
}

impl Shared {
    async fn decoder(&self, decoders: &Decoders, sizes: &Sizes, form: Form) -> Result<Arc<Decoder>> {
        let fit = |decoder: &Arc<Decoder>| decoder.accepts(sizes, form).then(|| decoder.clone());
        if let Some(found) = fit(&decoders.general).or_else(|| lock(&decoders.specialised).find(fit)) {
            return Ok(found);
        }
        // From the most general to this step's own sizes.
        let exact = Extent { batch: sizes[BATCH].into(), new: sizes[NEW].into(), past: sizes[PAST].into(), form };
        let any_past = Extent { past: Dim::symbol(PAST), ..exact.clone() };
        let any_batch = Extent { batch: Dim::symbol(BATCH), new: general_new(&self.roles), ..any_past.clone() };
        let any_new = Extent { new: Dim::symbol(NEW), ..any_past.clone() };
        let extents = match form.keeps_all_logits {
            true => [Some(any_new), Some(any_past), None],
            false => [(sizes[BATCH] > 1).then_some(any_batch), (sizes[PAST] > 0).then_some(any_past), Some(exact)],
        };
        for extent in extents.into_iter().flatten() {
            let compiled = Decoder::compile(&*self.model, &self.roles, extent, &self.device).await?;
            let serves =
                |decoder: &Decoder| decoder.accepts(sizes, form) && decoder.in_place == decoders.general.in_place;
            if let Some(decoder) = compiled.filter(serves).map(Arc::new) {
                lock(&decoders.specialised).insert(decoder.clone());
                return Ok(decoder);
            }
        }
        if form.keeps_all_logits {
            return Err(speculation::cannot_speculate());
        }
        if sizes[BATCH] > 1 && sizes[PAST] == 0 {
            return Err(Error::unsupported(format!("it does not take {} texts at once", sizes[BATCH]))
                .with_help("give one prompt at a time, with one beam"));
        }
        Err(Error::unsupported(format!("it treats its KV cache another way after {} tokens", sizes[PAST]))
            .with_help("ask for fewer tokens"))
    }

    /// Whether the input at this position is a KV cache with room to grow.
    fn is_in_place(&self, input: usize) -> bool {
        matches!(&self.engine, Engine::Decoders(decoders) if decoders.general.in_place[input])
    }

    /// Whether a step may take several tokens, and the KV caches may then forget some.
    fn can_take_back(&self) -> bool {
        let mut inputs = self.roles.inputs.iter().enumerate();
        let are_in_place =
            inputs.all(|(input, (role, _))| !matches!(role, Role::Past { .. }) || self.is_in_place(input));
        are_in_place && self.roles.has_kv_cache() && !self.roles.one_at_a_time
    }

    fn ensure_fits(&self, prompt: &[u32]) -> Result<()> {
        match self.context {
            _ if prompt.is_empty() => Err(Error::invalid("the prompt has no tokens").with_help("give at least one")),
            Some(context) if prompt.len() > context => Err(Error::invalid(format!(
                "the prompt has {} tokens, and the model has room for {context} in all",
                prompt.len()
            ))
            .with_help("shorten the prompt")),
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for TokenGenerator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TokenGenerator({} on {})", self.shared.model.name(), self.shared.device.id())
    }
}
