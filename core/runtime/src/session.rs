//! A model on a device.

use std::collections::HashSet;
use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tensorweft_compiler::steps::{at_once, pause};
use tensorweft_compiler::{CancelCheck, Launch};
use tensorweft_graph::{Action, Array, Error, ErrorKind, HostStep, InputSpec, ModelDefinition, Port, Result, Slot};

#[cfg(not(target_family = "wasm"))]
use crate::RunOptions;
use crate::entropy::fresh_seed;
use crate::inputs::{explain_refusal, in_model_order};
use crate::lists::Held;
use crate::program::announce_on_host;
use crate::runner::{OpenBatch, Purpose, Runner};
use crate::stateful::Stateful;
use crate::subgraphs::SubgraphPrograms;
use crate::{DeviceHandle, Outputs, Overview, Tensor, indices, lock, tensor};

/// A model, compiled for a device. It takes any batch size or sequence length that the model allows.
///
/// On native targets a session is `Send + Sync`, and several threads may run it at once.
pub struct Session {
    model: Arc<dyn ModelDefinition>,
    subgraphs: SubgraphPrograms,
    /// For a model that has state, in place of its subgraphs' programs.
    stateful: Option<Box<Stateful>>,
    rng_counter: AtomicU32,
    zero_bad_indices: bool,
    /// Whether random ops without a seed act as if they had one.
    is_repeatable: bool,
    /// The steps that the user has been told run on the host.
    announced: Mutex<HashSet<String>>,
    fuse: bool,
    /// The model compiled again, by the inputs with default values that a run has given.
    variants: Mutex<Vec<(Vec<String>, Arc<Session>)>>,
}

/// Compiles `model`, as far as that is possible before any input is seen.
pub fn new(model: Arc<dyn ModelDefinition>, device: &DeviceHandle, fuse: bool) -> Result<Session> {
    at_once(new_in_steps(model, device, fuse))
}

/// [`new`], with pauses.
pub async fn new_in_steps(model: Arc<dyn ModelDefinition>, device: &DeviceHandle, fuse: bool) -> Result<Session> {
    pause().await;
    let stateful = match model.states() {
        [] => None,
        _ => Some(Stateful::compile(&*model, device, fuse).await.map_err(|error| error.at(model.name()))?.into()),
    };
    let session = Session { stateful, ..unprepared(model, device, fuse) };
    let mut first = session.model.host_program().body.steps.first().filter(|_| session.stateful.is_none()).cloned();
    while let Some(HostStep { action: Action::Subgraph(subgraph), inputs, .. }) = first {
        let Some(specs) = inputs.iter().map(|&slot| session.input_at(slot)?.spec()).collect::<Option<Vec<InputSpec>>>()
        else {
            break;
        };
        let steps = session.subgraphs.declare(&subgraph, specs).await.map_err(|error| {
            let help = error.help().unwrap_or("the fault is in the model; download or export it again").to_owned();
            if error.kind() == ErrorKind::InvalidInput { error.with_help(help) } else { error }.at(session.model.name())
        })?;
        first = steps.and_then(|steps| steps.first().cloned());
    }
    Ok(session)
}

fn unprepared(model: Arc<dyn ModelDefinition>, device: &DeviceHandle, fuse: bool) -> Session {
    Session {
        model,
        stateful: None,
        subgraphs: SubgraphPrograms::new(device, fuse),
        rng_counter: 0.into(),
        zero_bad_indices: false,
        is_repeatable: false,
        announced: Mutex::default(),
        fuse,
        variants: Mutex::default(),
    }
}

/// With `zero`, an index out of range gives zeros instead of an error, and a scatter leaves its update out.
pub fn zeroing_bad_indices(session: Session, zero: bool) -> Session {
    Session { zero_bad_indices: zero, ..session }
}

pub fn model(session: &Session) -> &Arc<dyn ModelDefinition> {
    &session.model
}

/// Makes all random ops give the same series in each such session, so that devices can be compared.
pub fn repeatable(session: Session) -> Session {
    Session { is_repeatable: true, ..session }
}

/// What a run on these inputs would do. Where that depends on what the model computes, it is run.
pub async fn overview(session: &Session, inputs: &[(String, Tensor)]) -> Result<Overview> {
    let variant = session.variant(inputs)?;
    let session = variant.as_deref().unwrap_or(session);
    let (mut overview, device) = (Overview::default(), &session.subgraphs.device);
    let stand_in = device
        .is_lost()
        .then(|| SubgraphPrograms::new(&DeviceHandle::new(device.host.clone(), device.host.clone()), true));
    let purpose = Purpose::Overview { overview: &mut overview, stand_in: stand_in.as_ref(), seen: HashSet::new() };
    session.execute(inputs.iter().cloned(), purpose, &|| Ok(())).await?;
    Ok(overview)
}

/// Compiles what a run on inputs like these needs. A model of several steps has to be run for that.
pub async fn warm_up(session: &Session, inputs: &[(String, Tensor)]) -> Result<()> {
    let variant = session.variant(inputs)?;
    let session = variant.as_deref().unwrap_or(session);
    session.execute(inputs.iter().cloned(), Purpose::WarmUp, &|| Ok(())).await.map(drop)
}

/// Runs once, timing each launch.
pub async fn profile(session: &Session, inputs: &[(String, Tensor)]) -> Result<Vec<(Launch, Duration)>> {
    let variant = session.variant(inputs)?;
    let session = variant.as_deref().unwrap_or(session);
    let mut timings = Vec::new();
    session.execute(inputs.iter().cloned(), Purpose::Timings(&mut timings), &|| Ok(())).await?;
    Ok(timings)
}

/// [`Session::run_with`] without blocking.
#[cfg(not(target_family = "wasm"))]
pub async fn run_with(
    session: &Session,
    inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Tensor>)>,
    options: &RunOptions,
) -> Result<Outputs> {
    run_while(session, inputs, &options.start()).await
}

async fn run_while(
    session: &Session,
    inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Tensor>)>,
    check_cancelled: CancelCheck<'_>,
) -> Result<Outputs> {
    let inputs: Vec<_> = inputs.into_iter().collect();
    let variant = session.variant(&inputs)?;
    let session = variant.as_deref().unwrap_or(session);
    let (slots, mut named) = (session.execute(inputs, Purpose::Results, check_cancelled).await?, Vec::new());
    for (port, &slot) in session.model.outputs().iter().zip(&session.model.host_program().body.results) {
        match &slots[slot] {
            Held::Absent => {}
            Held::Tensor(data) => named.push((port.name.clone(), data)),
            Held::List(list) => {
                named.extend(list.iter().enumerate().map(|(position, data)| (port.element_name(position), data)))
            }
        }
    }
    Ok(Outputs(
        named
            .into_iter()
            .map(|(name, data)| (name, tensor::computed(data.clone(), &session.subgraphs.device)))
            .collect(),
    ))
}

impl Session {
    /// Runs the model on named inputs. The outputs stay on the device until they are read.
    ///
    /// The elements of a sequence are named `name[0]`, `name[1]` and so on, both ways. An optional input may be left out,
    /// and an optional output that has no value is. An input that has a default value is not listed, and may be given.
    ///
    /// # Errors
    /// If an input is missing or unknown or has the wrong dtype or shape, if an index is out of range, or if the device
    /// fails. A model that computes indices is waited for, to learn whether they fit.
    #[cfg(not(target_family = "wasm"))]
    pub fn run<N: AsRef<str>, T: Into<Tensor>>(&self, inputs: impl IntoIterator<Item = (N, T)>) -> Result<Outputs> {
        pollster::block_on(self.run_async(inputs))
    }

    /// [`Session::run`] without blocking. Dropping the future cancels what has not begun.
    ///
    /// # Errors
    /// As for [`Session::run`].
    pub async fn run_async<N: AsRef<str>, T: Into<Tensor>>(
        &self,
        inputs: impl IntoIterator<Item = (N, T)>,
    ) -> Result<Outputs> {
        run_while(self, inputs, &|| Ok(())).await
    }

    /// [`Session::run`] with a time limit, or a way to cancel it.
    ///
    /// # Errors
    /// As for [`Session::run`], or if the options end the run.
    #[cfg(not(target_family = "wasm"))]
    pub fn run_with<N: AsRef<str>, T: Into<Tensor>>(
        &self,
        inputs: impl IntoIterator<Item = (N, T)>,
        options: &RunOptions,
    ) -> Result<Outputs> {
        pollster::block_on(run_with(self, inputs, options))
    }

    /// Puts the model's state back to zeros, and empties its KV cache. A model from `jit` or a stateful Keras layer has one.
    ///
    /// # Errors
    /// If a run is using it.
    pub fn reset(&self) -> Result<()> {
        self.stateful.as_deref().map_or(Ok(()), Stateful::reset)
    }

    /// The session that takes these inputs, if some have default values here.
    fn variant<T>(&self, inputs: &[(impl AsRef<str>, T)]) -> Result<Option<Arc<Self>>> {
        const KEPT: usize = 8;
        let is_given = |name: &&str| inputs.iter().any(|(given, _)| given.as_ref() == *name);
        let overridden: Vec<String> =
            self.model.defaulted_inputs().into_iter().filter(is_given).map(Into::into).collect();
        if overridden.is_empty() {
            return Ok(None);
        }
        let mut variants = lock(&self.variants);
        if let Some((_, known)) = variants.iter().find(|(names, _)| *names == overridden) {
            return Ok(Some(known.clone()));
        }
        let Self { zero_bad_indices, is_repeatable, .. } = *self;
        let session = unprepared(self.model.with_inputs(&overridden)?, &self.subgraphs.device, self.fuse);
        #[cfg_attr(target_family = "wasm", allow(clippy::arc_with_non_send_sync))]
        let session = Arc::new(Self { zero_bad_indices, is_repeatable, ..session });
        variants.truncate(KEPT - 1);
        variants.insert(0, (overridden, session.clone()));
        Ok(Some(session))
    }

    /// Returns the host program's slots.
    async fn execute(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Tensor>)>,
        purpose: Purpose<'_>,
        check_cancelled: CancelCheck<'_>,
    ) -> Result<Vec<Held>> {
        let program = self.model.host_program();
        let mut slots = vec![Held::Absent; program.slots];
        program
            .inputs
            .iter()
            .zip(in_model_order(&*self.model, inputs).await?)
            .for_each(|(&slot, held)| slots[slot] = held);
        if let Some(stateful) = &self.stateful {
            // Nothing but a real run may change the state.
            if matches!(purpose, Purpose::Results) {
                let given = program.inputs.iter().filter_map(|&slot| slots[slot].tensor().ok().cloned()).collect();
                let outputs = stateful.run(given, !self.zero_bad_indices, check_cancelled).await;
                let outputs = outputs.map_err(|error| error.at(self.model.name()))?;
                program.body.results.iter().zip(outputs).for_each(|(&slot, data)| slots[slot] = Held::Tensor(data));
            }
            return Ok(slots);
        }
        let is_one_subgraph = matches!(program.body.steps[..], [HostStep { action: Action::Subgraph(_), .. }]);
        let batch = (!is_one_subgraph).then(|| OpenBatch::begin(&*self.subgraphs.device.backend));
        let unread = (!self.zero_bad_indices && !matches!(purpose, Purpose::WarmUp)).then(Vec::new);
        let mut runner =
            Runner { session: self, subgraphs: &self.subgraphs, slots: &mut slots, purpose, check_cancelled, unread };
        let ran = runner.steps(&program.body.steps, true).await;
        let submitted = batch.map_or(Ok(()), OpenBatch::end);
        // A bad index comes first, since its zeros may have led to the other error.
        let checked = indices::verify(runner.unread.unwrap_or_default()).await;
        checked.and(ran).and(submitted).map_err(|error| error.at(self.model.name()))?;
        Ok(slots)
    }

    pub(crate) fn input_at(&self, slot: Option<Slot>) -> Option<&Port> {
        Some(&self.model.inputs()[self.model.host_program().inputs.iter().position(|&input| Some(input) == slot)?])
    }

    /// What [`tensorweft_graph::RNG_KEY`] holds next.
    pub(crate) fn next_rng_key(&self) -> Array {
        let seeded = self.rng_counter.fetch_add(1, Ordering::Relaxed);
        let unseeded = if self.is_repeatable { seeded } else { fresh_seed() as u32 };
        Array::from_vec(vec![seeded, unseeded], &[2]).expect("there are two keys")
    }

    pub(crate) fn announce_on_host(&self, label: &str) {
        if lock(&self.announced).insert(label.into()) {
            announce_on_host(&self.subgraphs.device, label);
        }
    }

    /// Adds a remedy to the error of a build for the inputs in `slots`.
    pub(crate) fn explain(&self, error: Error, slots: &[Held]) -> Error {
        if error.kind() != ErrorKind::InvalidInput || error.help().is_some() {
            return error;
        }
        let given = self.model.inputs().iter().zip(&self.model.host_program().inputs);
        error.with_help(explain_refusal(
            &given.filter_map(|(port, &slot)| Some((port, slots[slot].tensor().ok()?.shape()))).collect::<Vec<_>>(),
        ))
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Session({} on {})", self.model.name(), self.subgraphs.device.id())
    }
}
