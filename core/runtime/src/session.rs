//! A model on a device.
//!
//! One program, compiled over symbolic dims, normally serves every run. Where its guards fail, or the model's structure
//! depends on an input's shape or value, the session builds the model again for those inputs and caches the result.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tensorweft_compiler::steps::{at_once, pause};
use tensorweft_compiler::{Data, Launch};
use tensorweft_graph::{Array, Built, Error, ErrorKind, Fact, Result, Sizes, Source, TensorType, dims};

use crate::cache::ProgramCache;
use crate::inputs::{check_type, explain_refusal, in_model_order};
use crate::{DeviceHandle, Outputs, Overview, Program, Tensor, tensor};

/// Each specialised program holds its own packed weights, so few are kept.
const SPECIALISATIONS: usize = 4;

/// The shape of each input, and its bytes where the model's structure depends on them.
type Specialisation = Vec<(Vec<usize>, Option<Vec<u8>>)>;

/// A model, compiled for a device. It takes any batch size or sequence length that the model allows.
///
/// On native targets a session is `Send + Sync`, and several threads may run it at once.
pub struct Session {
    model: Arc<dyn Source>,
    device: DeviceHandle,
    fuse: bool,
    output_names: Arc<[String]>,
    general: Option<Arc<Program>>,
    specialised: ProgramCache<Specialisation>,
    /// By input: whether the model's structure is known to depend on its value.
    structural: Mutex<Vec<bool>>,
}

/// Compiles `model`, as far as that is possible before any input is seen.
pub fn new(model: Arc<dyn Source>, device: &DeviceHandle, fuse: bool) -> Result<Session> {
    at_once(new_in_steps(model, device, fuse))
}

/// [`new`], with pauses.
pub async fn new_in_steps(model: Arc<dyn Source>, device: &DeviceHandle, fuse: bool) -> Result<Session> {
    pause().await;
    let declared = model.inputs().iter().map(|port| Some(Fact::Type(TensorType::new(port.dtype, port.shape.clone()?))));
    let general = match declared.collect::<Option<Vec<_>>>().map(|facts| model.build(&facts)) {
        Some(Ok(Built::Graph(graph))) => Some(Program::compile_in_steps(graph, device, fuse).await.map(Arc::new)),
        Some(Err(error)) => Some(Err(error)),
        Some(Ok(Built::NeedsShapes | Built::NeedsValues(_))) | None => None,
    };
    Ok(Session {
        general: general.transpose().map_err(|error| error.at(model.name()))?,
        device: device.clone(),
        fuse,
        output_names: model.outputs().iter().map(|port| port.name.clone()).collect(),
        specialised: ProgramCache::new(SPECIALISATIONS),
        structural: Mutex::new(vec![false; model.inputs().len()]),
        model,
    })
}

/// What a run on these inputs would do.
pub async fn overview(session: &Session, inputs: &[(String, Tensor)]) -> Result<Overview> {
    let (program, sizes, _) = session.prepare(inputs.iter().cloned()).await?;
    program.overview(&sizes).map_err(|error| error.at(session.model.name()))
}

/// Compiles what a run on inputs like these needs, without running.
pub async fn warm_up(session: &Session, inputs: &[(String, Tensor)]) -> Result<()> {
    let (program, sizes, _) = session.prepare(inputs.iter().cloned()).await?;
    program.prepare(&sizes).await.map_err(|error| error.at(session.model.name()))
}

/// Runs once, timing each launch.
pub async fn profile(session: &Session, inputs: &[(String, Tensor)]) -> Result<Vec<(Launch, Duration)>> {
    let (program, sizes, data) = session.prepare(inputs.iter().cloned()).await?;
    let mut timings = Vec::new();
    program.run_at(&sizes, data, Some(&mut timings)).await?;
    Ok(timings)
}

/// [`Session::run`] without blocking.
pub async fn run(
    session: &Session,
    inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Tensor>)>,
) -> Result<Outputs> {
    let (program, sizes, data) = session.prepare(inputs).await?;
    let outputs = program.run_at(&sizes, data, None).await.map_err(|error| error.at(session.model.name()))?;
    let tensors = outputs.into_iter().map(|data| tensor::computed(data, &session.device)).collect();
    Ok(Outputs { names: session.output_names.clone(), tensors })
}

impl Session {
    /// Runs the model on named inputs. The outputs stay on the device until they are read.
    ///
    /// # Errors
    /// If an input is missing or unknown or has the wrong dtype or shape, or if the device fails.
    #[cfg(not(target_family = "wasm"))]
    pub fn run<N: AsRef<str>, T: Into<Tensor>>(&self, inputs: impl IntoIterator<Item = (N, T)>) -> Result<Outputs> {
        pollster::block_on(run(self, inputs))
    }

    async fn prepare(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Tensor>)>,
    ) -> Result<(Arc<Program>, Sizes, Vec<Data>)> {
        let ports = self.model.inputs();
        let name_input = |position: usize, error: Error| error.at(format_args!("input {:?}", ports[position].name));
        let mut data = Vec::with_capacity(ports.len());
        for (position, input) in in_model_order(&*self.model, inputs)?.into_iter().enumerate() {
            let input = tensor::data(&input.into()).await.map_err(|error| name_input(position, error))?;
            check_type(self.model.name(), &ports[position], input.dtype(), input.shape())?;
            data.push(input);
        }
        let fitted = |program: Arc<Program>| Some((program.sizes_for(data.iter().map(Data::shape))?, program));
        let (sizes, program) = match self.general.clone().and_then(fitted) {
            Some(general) => general,
            None => fitted(self.specialise(&data).await?).ok_or_else(|| self.unfinished())?,
        };
        for bound in &program.index_bounds {
            if let Data::Host(indices) = &data[bound.input] {
                bound.check(indices, &sizes).map_err(|error| name_input(bound.input, error))?;
            }
        }
        Ok((program, sizes, data))
    }

    async fn specialise(&self, data: &[Data]) -> Result<Arc<Program>> {
        let structural = || self.structural.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            let wanted = structural().clone();
            let mut values: Vec<Option<Array>> = Vec::new();
            for (input, &wanted) in data.iter().zip(&wanted) {
                values.push(if wanted { Some(input.read().await?) } else { None });
            }
            let known = || data.iter().zip(&values);
            let key =
                known().map(|(input, value)| (input.shape().to_vec(), value.as_ref().map(|v| v.bytes().to_vec())));
            let key: Specialisation = key.collect();
            if let Some(program) = self.specialised.get(&key) {
                return Ok(program);
            }
            let type_of = |input: &Data| Fact::Type(TensorType::new(input.dtype(), dims(input.shape())));
            let facts: Vec<Fact> =
                known().map(|(input, v)| v.clone().map_or_else(|| type_of(input), Fact::Value)).collect();
            match self.model.build(&facts).map_err(|error| self.refusal(error, data))? {
                Built::Graph(graph) => {
                    let program = Program::compile_in_steps(graph, &self.device, self.fuse).await;
                    return Ok(self.specialised.insert(key, program.map_err(|error| error.at(self.model.name()))?));
                }
                Built::NeedsValues(inputs) if inputs.iter().any(|&input| !wanted[input]) => {
                    inputs.into_iter().for_each(|input| structural()[input] = true);
                }
                Built::NeedsValues(_) | Built::NeedsShapes => return Err(self.unfinished()),
            }
        }
    }

    fn refusal(&self, error: Error, data: &[Data]) -> Error {
        let error = error.at(self.model.name());
        if error.kind() != ErrorKind::InvalidInput || error.help().is_some() {
            return error;
        }
        error.with_help(explain_refusal(self.model.inputs(), &data.iter().map(Data::shape).collect::<Vec<_>>()))
    }

    fn unfinished(&self) -> Error {
        Error::unsupported("its shapes cannot be worked out even from the inputs").at(self.model.name())
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Session({} on {})", self.model.name(), self.device.id())
    }
}
