//! A batch of texts of one length, with their KV caches.

use std::sync::Arc;

use tensorweft_compiler::Data;
use tensorweft_compiler::steps::pause;
use tensorweft_graph::{Array, DType, Dim, Error, Graph, Op, Result, SAMPLE_SETTINGS, Sizes, TensorType};

use super::constants::{Constants, take_rows};
use super::roles::{Extent, Form, Role, Step};
use super::sampler::{self, Sampler};
use super::{Decoders, Engine, Shared, TokenGenerator, decoder};
use crate::kv_cache::{self, PAST, capacity_for};
use crate::{Program, Session, tensor};

/// The tokens that one prefill step takes, of all texts together. It bounds the step's memory.
const PREFILL_CHUNK: usize = 256;
/// The least that it takes of each.
const LEAST_CHUNK: usize = 16;

pub(super) struct Texts {
    pub(super) shared: Arc<Shared>,
    constants: Option<Arc<Constants>>,
    /// Each begins with its padding.
    rows: Vec<Vec<u32>>,
    padding: Vec<usize>,
    /// How much of each text is in the KV caches.
    pub(super) seen: usize,
    /// The length that the texts may reach, and the room in the KV caches.
    longest: usize,
    capacity: usize,
    /// By input.
    kv_caches: Vec<Option<Data>>,
    /// The program that reorders the caches that are updated in place, and the second set of them that it writes.
    reordering: Option<(Program, Vec<Data>)>,
}

impl Texts {
    /// With room for `max_tokens` after the longest of `prompts`. The others are padded on the left.
    pub(super) fn new(
        shared: &Arc<Shared>,
        constants: Option<Arc<Constants>>,
        prompts: &[&[u32]],
        max_tokens: usize,
    ) -> Result<Self> {
        let length = prompts.iter().map(|prompt| prompt.len()).max().unwrap_or(0);
        let longest = length.saturating_add(max_tokens);
        let mut texts = Self {
            shared: shared.clone(),
            constants,
            rows: prompts.iter().map(|prompt| [&vec![0; length - prompt.len()], *prompt].concat()).collect(),
            padding: prompts.iter().map(|prompt| length - prompt.len()).collect(),
            seen: 0,
            longest,
            capacity: capacity_for(longest),
            kv_caches: Vec::new(),
            reordering: None,
        };
        for (input, (role, _)) in shared.roles.inputs.iter().enumerate() {
            let cache = matches!(role, Role::Past { .. }).then(|| texts.empty_cache(input)).transpose()?;
            texts.kv_caches.push(cache);
        }
        Ok(texts)
    }

    fn cache_shape(&self, input: usize, capacity: usize) -> Result<Vec<usize>> {
        let (role, port) = &self.shared.roles.inputs[input];
        let extent = Extent { batch: self.rows.len().into(), ..Extent::of_one_text(Dim::ZERO, capacity.into()) };
        role.ty(port, &extent).shape_at(&Sizes::new())
    }

    fn empty_cache(&self, input: usize) -> Result<Data> {
        let (role, port) = &self.shared.roles.inputs[input];
        if !self.shared.is_in_place(input) {
            return role.array(port, &Step { tokens: &[], past: 0, padding: &self.padding }).map(Data::Host);
        }
        let shape = self.cache_shape(input, self.capacity);
        shape
            .and_then(|shape| self.shared.device.backend.allocate(port.dtype, &shape))
            .map_err(|error| self.too_long(error))
    }

    fn too_long(&self, error: Error) -> Error {
        error.at(format_args!("a KV cache of {} tokens", self.longest)).with_help("ask for fewer tokens")
    }

    pub(super) fn count(&self) -> usize {
        self.rows.len()
    }

    /// A prompt and the tokens after it.
    pub(super) fn text(&self, row: usize) -> &[u32] {
        &self.rows[row][self.padding[row]..]
    }

    /// Adds a token to each text.
    pub(super) fn push(&mut self, tokens: &[u32]) {
        self.rows.iter_mut().zip(tokens).for_each(|(row, &token)| row.push(token));
    }

    /// Replaces the only text. What it has in common with the start of `prompt` stays in the KV caches.
    pub(super) fn replace(&mut self, prompt: &[u32], max_tokens: usize) -> Result<()> {
        let common = self.rows[0][..self.seen].iter().zip(prompt).take_while(|(old, new)| old == new).count();
        // The last token has to run again, for its logits.
        let mut kept = common.min(prompt.len() - 1);
        if kept < self.seen {
            for input in 0..self.kv_caches.len() {
                // Nothing says how to take tokens out of such a cache.
                if self.kv_caches[input].is_some() && !self.shared.is_in_place(input) {
                    self.kv_caches[input] = Some(self.empty_cache(input)?);
                    kept = 0;
                }
            }
        }
        self.seen = kept;
        self.rows[0] = prompt.to_vec();
        self.longest = prompt.len().saturating_add(max_tokens);
        Ok(())
    }

    /// The inputs that are KV caches with room to grow, each with its axes of time and of texts.
    fn caches_in_place(&self) -> Vec<(usize, usize, usize)> {
        let axes = |(input, (role, _)): (usize, &(Role, _))| match *role {
            Role::Past { time: Some(time), row, .. } if self.shared.is_in_place(input) => Some((input, time, row?)),
            _ => None,
        };
        self.shared.roles.inputs.iter().enumerate().filter_map(axes).collect()
    }

    async fn make_room(&mut self) -> Result<()> {
        if self.longest <= self.capacity {
            return Ok(());
        }
        let capacity = capacity_for(self.longest);
        let mut caches = self.kv_caches.clone();
        for (input, time, _) in self.caches_in_place() {
            if let Some(cache) = &mut caches[input] {
                *cache = kv_cache::grown(cache, time, &self.cache_shape(input, capacity)?, &self.shared.device).await?;
            }
        }
        self.kv_caches = caches;
        self.capacity = capacity;
        Ok(())
    }

    /// Runs the tokens that the model has not seen. Gives the next token of each text, and their logits.
    pub(super) async fn advance(&mut self, sampler: &mut Sampler, draws: bool) -> Result<[Data; 2]> {
        self.make_room().await.map_err(|error| self.too_long(error))?;
        let roles = &self.shared.roles;
        let most = if !roles.has_kv_cache() {
            self.seen = 0;
            usize::MAX
        } else if roles.one_at_a_time {
            1
        } else {
            (PREFILL_CHUNK / self.rows.len()).max(LEAST_CHUNK)
        };
        let length = self.rows[0].len();
        loop {
            pause().await;
            let end = length.min(self.seen.saturating_add(most));
            let chosen = self.step(end, sampler.settings(self.rows.len(), draws && end == length)?, false).await?;
            self.seen = end;
            if end == length {
                return Ok(chosen);
            }
        }
    }

    /// Runs the last token of the only text, and `guesses` after it. Gives the logits after each. The KV caches hold the
    /// guesses beyond `seen`, so they count once that is raised.
    pub(super) async fn try_out(&mut self, guesses: &[u32]) -> Result<Data> {
        pause().await;
        let length = self.rows[0].len();
        let settings = Data::Host(Array::from_vec(vec![1f32; SAMPLE_SETTINGS], &[1, SAMPLE_SETTINGS])?);
        self.rows[0].extend(guesses);
        let outputs = self.step(length + guesses.len(), settings, true).await;
        self.rows[0].truncate(length);
        let [_, logits] = outputs?;
        self.seen = length;
        Ok(logits)
    }

    pub(super) fn is_of(&self, generator: &TokenGenerator) -> bool {
        Arc::ptr_eq(&self.shared, &generator.shared) && self.constants.is_none()
    }

    /// One prefill or decode step, which takes the texts up to `end`.
    async fn step(&mut self, end: usize, settings: Data, keeps_all_logits: bool) -> Result<[Data; 2]> {
        let shared = &*self.shared;
        let tokens: Vec<u32> = self.rows.iter().flat_map(|row| &row[self.seen..end]).copied().collect();
        let step = Step { tokens: &tokens, past: self.seen, padding: &self.padding };
        let mut constants = self.constants.iter().flat_map(|constants| &constants.values);
        let mut inputs = Vec::new();
        for ((role, port), cache) in shared.roles.inputs.iter().zip(&self.kv_caches) {
            let held = if let Role::Constant { .. } = role { constants.next() } else { cache.as_ref() };
            inputs.push(match (held, &shared.engine) {
                (Some(held), _) => held.clone(),
                (None, Engine::Decoders(_)) if role.is_computed() => {
                    Data::Host(Array::from_scalars(port.dtype, &[0], [])?)
                }
                (None, _) => Data::Host(role.array(port, &step)?),
            });
        }
        let mut outputs = match &shared.engine {
            Engine::Decoders(decoders) => {
                let form = Form { is_padded: step.is_padded(), keeps_all_logits };
                self.run_decoder(decoders, &step, form, inputs, settings).await?
            }
            Engine::Session(session) => self.run_session(session, inputs, settings).await?,
        };
        let renewed = self.kv_caches.iter_mut().enumerate().filter(|(input, _)| !shared.is_in_place(*input));
        renewed
            .filter_map(|(_, cache)| cache.as_mut())
            .zip(outputs.split_off(2))
            .for_each(|(cache, present)| *cache = present);
        Ok([outputs[0].clone(), outputs[1].clone()])
    }

    /// Gives what a [`Decoder`](decoder::Decoder) does.
    async fn run_decoder(
        &self,
        decoders: &Decoders,
        step: &Step<'_>,
        form: Form,
        mut inputs: Vec<Data>,
        settings: Data,
    ) -> Result<Vec<Data>> {
        let roles = &self.shared.roles;
        let mut sizes = decoder::sizes(step, self.capacity);
        if form.keeps_all_logits {
            kv_cache::plan_for_any_past(&mut sizes, step.new_tokens());
        }
        for ((role, port), data) in roles.constants().zip(self.constants.iter().flat_map(|constants| &constants.values))
        {
            let declared = role.ty(port, &step.extent()).shape;
            let bound = declared.iter().zip(data.shape());
            sizes.extend(bound.filter_map(|(dim, &size)| Some((dim.as_symbol()?.clone(), size as i64))));
            if role.ty(port, &step.extent()).shape_at(&sizes)? != data.shape() {
                return Err(Error::invalid(format!(
                    "its encoder gives the shape {:?} for {:?}",
                    data.shape(),
                    port.name
                ))
                .with_help("use an encoder and a decoder of one model"));
            }
        }
        let decoder = self.shared.decoder(decoders, &sizes, form).await?;
        for (input, bound) in &decoder.index_bounds {
            let (role, port) = &roles.inputs[*input];
            if !matches!(role, Role::Past { .. } | Role::Constant { .. }) {
                bound.check(&role.array(port, step)?, &sizes, Some(&port.name))?;
            }
        }
        if step.is_padded() {
            inputs.push(numbers(step.padding, &[step.padding.len(), 1])?);
        }
        inputs.push(settings);
        if let Some(constants) = &self.constants {
            inputs.extend(constants.prepared(&decoder, &sizes).await?);
        }
        decoder.program.run_at(&sizes, inputs).await
    }

    /// The same for a model that is no decoder's program.
    async fn run_session(&self, session: &Session, inputs: Vec<Data>, settings: Data) -> Result<Vec<Data>> {
        let Shared { model, roles, device, .. } = &*self.shared;
        let named =
            roles.inputs.iter().zip(inputs).map(|((_, port), data)| (&port.name, tensor::computed(data, device)));
        let outputs = session.run_async(named).await?;
        let output = |position: usize| {
            outputs.get(&model.outputs()[position].name).ok_or_else(|| Error::invalid("an output is not a tensor"))
        };
        let logits = tensor::data(output(roles.logits)?).await?;
        let mut results = Vec::from(sampler::sample_from(logits, settings, device).await?);
        for (role, _) in &roles.inputs {
            if let Role::Past { present, .. } = *role {
                results.push(tensor::data(output(present)?).await?);
            }
        }
        Ok(results)
    }

    /// Makes each text a copy of its parent, which has the same prompt.
    pub(super) async fn reorder(&mut self, parents: &[usize]) -> Result<()> {
        if parents.iter().copied().eq(0..parents.len()) {
            return Ok(());
        }
        self.rows = parents.iter().map(|&parent| self.rows[parent].clone()).collect();
        for (input, cache) in
            self.kv_caches.iter_mut().enumerate().filter(|(input, _)| !self.shared.is_in_place(*input))
        {
            if let (Some(cache), Role::Past { row: Some(row), .. }) = (cache, self.shared.roles.inputs[input].0) {
                *cache = take_rows(cache, row, parents, &self.shared.device).await?;
            }
        }
        let in_place = self.caches_in_place();
        if in_place.is_empty() {
            return Ok(());
        }
        let (program, mut spares) = match self.reordering.take() {
            Some(reordering) => reordering,
            None => {
                let spares = in_place.iter().map(|&(input, ..)| self.empty_cache(input)).collect::<Result<Vec<_>>>()?;
                let graph = reordering_graph(&in_place, &spares, parents.len())?;
                (Program::compile_varying(graph, &self.shared.device, true, Some(kv_cache::varying())).await?, spares)
            }
        };
        let mut inputs = vec![numbers(parents, &[parents.len()])?];
        for (&(input, ..), spare) in in_place.iter().zip(&mut spares) {
            if let Some(cache) = &mut self.kv_caches[input] {
                inputs.extend([cache.clone(), spare.clone()]);
                std::mem::swap(cache, spare);
            }
        }
        program.run_at(&kv_cache::sizes(1, self.seen, self.capacity), inputs).await?;
        self.reordering = Some((program, spares));
        Ok(())
    }
}

fn numbers(values: &[usize], shape: &[usize]) -> Result<Data> {
    Array::from_vec(values.iter().map(|&value| value as i64).collect(), shape).map(Data::Host)
}

/// It takes the parents, and then each cache and the one to write. Only the tokens so far are copied.
fn reordering_graph(in_place: &[(usize, usize, usize)], caches: &[Data], texts: usize) -> Result<Graph> {
    let mut graph = Graph::new();
    let parents = graph.input(TensorType::new(DType::I64, vec![texts.into()]));
    let mut updated = Vec::new();
    for (&(_, time, row), cache) in in_place.iter().zip(caches) {
        let [source, target] =
            [(); 2].map(|()| graph.input(TensorType::new(cache.dtype(), tensorweft_graph::dims(cache.shape()))));
        let filled = graph.slice(source, time, Dim::ZERO, 1, Dim::symbol(PAST))?;
        let reordered = graph.take(filled, parents, row)?;
        updated.push(graph.push(Op::Update { axis: time, start: Dim::ZERO }, &[target, reordered])?);
    }
    kv_cache::keep_updates(&mut graph, updated.into_iter())?;
    Ok(graph)
}
