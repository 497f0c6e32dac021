//! Runs a model that has state, which stays on the device from one run to the next.

use std::sync::Mutex;

use tensorweft_compiler::{CancelCheck, Data};
use tensorweft_graph::{Built, Dim, Error, InputSpec, ModelDefinition, Port, Result, Sizes, State, TensorType};

use crate::kv_cache::{self, Append, PAST};
use crate::signature::bind;
use crate::{DeviceHandle, Program, indices, lock};

pub(crate) struct Stateful {
    program: Program,
    device: DeviceHandle,
    specs: Vec<InputSpec>,
    /// Each state with its type, in which a KV cache has the size [`kv_cache::CAPACITY`].
    states: Vec<(State, TensorType)>,
    /// The input that each state is.
    state_ports: Vec<String>,
    /// The tokens that a run adds to each KV cache.
    growth: Dim,
    results: usize,
    /// `None` while a run has them.
    values: Mutex<Option<Values>>,
}

#[derive(Default)]
struct Values {
    /// Empty before the first run, whose inputs decide the shapes.
    data: Vec<Data>,
    past: usize,
    capacity: usize,
}

/// Gives the values back, however the run ends.
struct Borrowed<'a>(&'a Mutex<Option<Values>>, Values);

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        *lock(self.0) = Some(std::mem::take(&mut self.1));
    }
}

impl Stateful {
    pub(crate) async fn compile(model: &dyn ModelDefinition, device: &DeviceHandle, fuse: bool) -> Result<Self> {
        let mut specs: Vec<InputSpec> = model.inputs().iter().filter_map(Port::spec).collect();
        let Built::Graph(graph) = model.host_program().build(&specs)? else {
            return Err(Error::unsupported("a model that has state must be one graph")
                .with_help("if it has a scan, give that a fixed length"));
        };
        let given = model.given_inputs().len();
        let results = model.returned_outputs().len();
        specs.truncate(given);
        let mut appends = Vec::new();
        let mut growth = Dim::ZERO;
        for (number, state) in model.states().iter().enumerate() {
            if let State::KvCache { axis } = *state {
                appends.push(Append { input: given + number, output: results + number, axis });
                growth = &graph.shape(graph.outputs[results + number])[axis] - Dim::symbol(PAST);
            }
        }
        let mut step = kv_cache::update_in_place(&graph, &appends)?;
        let types = step.inputs()[given..].iter().map(|&input| step.ty(input).clone());
        let states: Vec<(State, TensorType)> = model.states().iter().copied().zip(types).collect();
        let mut updated = Vec::new();
        for (next, (state, _)) in step.outputs.split_off(results).into_iter().zip(&states) {
            if *state == State::Replaced { &mut step.outputs } else { &mut updated }.push(next);
        }
        kv_cache::keep_updates(&mut step, updated.into_iter())?;
        let varying = (!appends.is_empty()).then(kv_cache::varying);
        let program = Program::compile_varying(step, device, fuse, varying).await?;
        let values = Mutex::new(Some(Values::default()));
        let state_ports = model.inputs()[given..].iter().map(|port| port.name.clone()).collect();
        Ok(Self { program, device: device.clone(), specs, states, state_ports, growth, results, values })
    }

    fn borrow(&self) -> Result<Borrowed<'_>> {
        let values = lock(&self.values).take().ok_or_else(|| {
            Error::invalid("another run is using the model's state")
                .with_help("run it once at a time, or compile it again for a state of its own")
        })?;
        Ok(Borrowed(&self.values, values))
    }

    pub(crate) fn reset(&self) -> Result<()> {
        self.borrow()?.1 = Values::default();
        Ok(())
    }

    /// A run that fails leaves the state as it was.
    pub(crate) async fn run(
        &self,
        mut inputs: Vec<Data>,
        checks_indices: bool,
        check_cancelled: CancelCheck<'_>,
    ) -> Result<Vec<Data>> {
        let given: Vec<_> = inputs.iter().map(|data| (data, None)).collect();
        let mut sizes =
            bind(&self.specs, &given).ok_or_else(|| Error::invalid("the inputs have different sizes for one name"))?;
        let values = &mut self.borrow()?.1;
        let new = self.growth.size_at(&sizes)?;
        let capacity = match values.past + new {
            needed if needed <= values.capacity && !values.data.is_empty() => values.capacity,
            needed => kv_cache::capacity_for(needed.max(values.capacity + values.capacity / 2)),
        };
        sizes.extend(kv_cache::sizes(new, values.past, capacity));
        self.program.ensure_accepts(&sizes)?;
        let mut data = self.fitted(values, &sizes).await?;
        inputs.extend(data.iter().cloned());

        let mut unread = Vec::new();
        if checks_indices {
            self.program.index_checks.check_inputs(&inputs, &sizes, |_| None, &mut unread)?;
        }
        let mut outputs = self.program.run_while(&sizes, inputs, check_cancelled, None).await?;
        unread.extend(self.program.index_checks.take_findings(&mut outputs, &sizes).filter(|_| checks_indices));
        indices::verify(unread).await?;

        let replaced = data.iter_mut().zip(&self.states).filter(|(_, (state, _))| *state == State::Replaced);
        replaced.zip(outputs.split_off(self.results)).for_each(|((data, _), next)| *data = next);
        *values = Values { data, past: values.past + new, capacity };
        Ok(outputs)
    }

    /// The state in the shapes that a run at `sizes` takes.
    async fn fitted(&self, values: &Values, sizes: &Sizes) -> Result<Vec<Data>> {
        let mut fitted = Vec::new();
        for (number, (state, ty)) in self.states.iter().enumerate() {
            let shape = ty.shape_at(sizes)?;
            let Some(old) = values.data.get(number) else {
                fitted.push(self.device.backend.allocate(ty.dtype, &shape)?);
                continue;
            };
            let differs = |axis: usize| old.shape()[axis] != shape[axis];
            fitted.push(match *state {
                _ if old.shape() == shape => old.clone(),
                State::KvCache { axis } if !(0..shape.len()).any(|other| other != axis && differs(other)) => {
                    kv_cache::grown(old, axis, &shape, &self.device).await?
                }
                _ => return Err(self.misfit(number, old.shape().to_vec(), shape, values.past)),
            });
        }
        Ok(fitted)
    }

    fn misfit(&self, number: usize, mut held: Vec<usize>, mut needed: Vec<usize>, past: usize) -> Error {
        let port = &self.state_ports[number];
        let name = port.split_once('.').map_or(port.as_str(), |(_, name)| name);
        let mut kind = "state";
        // The capacity is no size that the caller knows.
        if let State::KvCache { axis } = self.states[number].0 {
            kind = "KV cache";
            held[axis] = past;
            needed[axis] = past;
        }
        Error::invalid(format!("the {kind} {name:?} has shape {held:?}, and these inputs need {needed:?}"))
            .with_help("keep the batch size, or reset the state first")
    }
}
