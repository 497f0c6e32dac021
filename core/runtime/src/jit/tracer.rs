//! What a traced function declares: its inputs, outputs, parameters and state.

use std::cell::RefCell;
use std::fmt;

use tensorweft_graph::{DType, Dim, Error, ParameterKind, Port, Result, State, TensorType};

use super::TracedModel;
use crate::kv_cache::PAST;
use crate::tensor::{self, Trace, TraceKind, dims_of};
use crate::{Size, Tensor};

/// What `jit` hands a function, to declare a model with. Tensors that come from it have no values.
///
/// A declaration that is refused gives a tensor that carries the error, and `jit` returns it.
pub struct Tracer {
    trace: Trace,
    declared: RefCell<Declared>,
}

impl Default for Tracer {
    fn default() -> Self {
        Self { trace: Trace::new(TraceKind::Jit), declared: RefCell::default() }
    }
}

#[derive(Default)]
struct Declared {
    inputs: Vec<(String, Tensor)>,
    outputs: Vec<(String, Tensor)>,
    parameters: Vec<Parameter>,
    states: Vec<Carried>,
    error: Option<Error>,
}

struct Parameter {
    name: String,
    placeholder: Tensor,
    value: Tensor,
}

struct Carried {
    name: String,
    kind: State,
    placeholder: Tensor,
    next: Tensor,
}

fn twice(what: &str, name: &str) -> Error {
    Error::invalid(format!("{what} {name:?} is declared twice")).with_help("give each its own name")
}

impl Tracer {
    fn declare(&self, work: impl FnOnce(&mut Declared) -> Result<Tensor>) -> Tensor {
        let declared = &mut *self.declared.borrow_mut();
        work(declared).unwrap_or_else(|error| tensor::failed(declared.error.get_or_insert(error).clone()))
    }

    /// An input. A size that is a name may be any number, and is the same wherever that name stands.
    pub fn input(&self, name: &str, dtype: DType, shape: &[Size]) -> Tensor {
        self.declare(|declared| {
            if declared.inputs.iter().any(|(other, _)| other == name) {
                return Err(twice("the input", name));
            }
            let is_plain = |dim: &Dim| dim.as_usize().is_some() || dim.as_symbol().is_some_and(|name| **name != *PAST);
            if let Some(size) = shape.iter().find(|size| !is_plain(&size.0)) {
                return Err(Error::invalid(format!("input {name:?} has the size {size}"))
                    .with_help(format!("give a number or a name; {PAST:?} is kept for the KV cache's length")));
            }
            let placeholder = self.trace.symbolic(TensorType::new(dtype, dims_of(shape)), None);
            declared.inputs.push((name.into(), placeholder.clone()));
            Ok(placeholder)
        })
    }

    /// Makes `value` an output.
    pub fn output(&self, name: &str, value: &Tensor) {
        _ = self.declare(|declared| {
            if declared.outputs.iter().any(|(other, _)| other == name) {
                return Err(twice("the output", name));
            }
            value.dtype().map_err(|error| error.at(format_args!("output {name:?}")))?;
            declared.outputs.push((name.into(), value.clone()));
            Ok(value.clone())
        });
    }

    /// A weight, which keeps its name in an export and can be trained. Any other tensor that is used is a constant.
    pub fn parameter(&self, name: &str, value: &Tensor) -> Tensor {
        self.declare(|declared| {
            if declared.parameters.iter().any(|other| other.name == name) {
                return Err(twice("the parameter", name).with_help("declare it once, and use that tensor again"));
            }
            let placeholder = self.trace.placeholder(value.dtype()?, value.shape()?);
            declared.parameters.push(Parameter {
                name: name.into(),
                placeholder: placeholder.clone(),
                value: value.clone(),
            });
            Ok(placeholder)
        })
    }

    /// A tensor that a session keeps from one run to the next. It starts as zeros, and [`Tracer::set_state`] changes it.
    pub fn state(&self, name: &str, dtype: DType, shape: &[Size]) -> Tensor {
        self.declare(|declared| {
            let placeholder = self.trace.symbolic(TensorType::new(dtype, dims_of(shape)), None);
            declared.carry(name, State::Replaced, &placeholder, &placeholder)
        })
    }

    /// The value that a state has in the next run.
    pub fn set_state(&self, name: &str, value: &Tensor) {
        _ = self.declare(|declared| {
            let state = declared.states.iter_mut().find(|state| state.name == name && state.kind == State::Replaced);
            let state = state.ok_or_else(|| {
                Error::invalid(format!("there is no state {name:?} to set")).with_help("declare it with `state` first")
            })?;
            let (old, new) = (tensor::ty(&state.placeholder)?, tensor::ty(value)?);
            if old != new {
                return Err(Error::invalid(format!("the state {name:?} is {old}, and is set to {new}"))
                    .with_help("keep its dtype and shape; for a state that grows, use a KV cache"));
            }
            state.next = value.clone();
            Ok(value.clone())
        });
    }

    /// Appends `new` along `axis` to what earlier runs gave under this name, and gives all of it. A session updates
    /// the cache in place. All of a model's caches grow alike.
    pub fn kv_cache(&self, name: &str, new: &Tensor, axis: isize) -> Tensor {
        self.declare(|declared| {
            let length = new.size(axis).map_err(|error| error.at(format_args!("KV cache {name:?}")))?;
            let mut ty = tensor::ty(new)?;
            let position = axis.rem_euclid(ty.shape.len() as isize) as usize;
            let total = self.kv_length() + &length;
            for other in &declared.states {
                if let State::KvCache { axis } = other.kind
                    && other.next.size(axis as isize)? != total
                {
                    let message = format!("KV cache {name:?} grows by {length}, unlike {:?}", other.name);
                    return Err(Error::invalid(message).with_help("append the same number of tokens to each"));
                }
            }
            if length.0.symbols().iter().any(|symbol| **symbol == *PAST) {
                return Err(Error::invalid(format!("KV cache {name:?} grows by {length}"))
                    .with_help("append only the new tokens"));
            }
            ty.shape[position] = Dim::symbol(PAST);
            let past = self.trace.symbolic(ty, None);
            declared.carry(name, State::KvCache { axis: position }, &past, &Tensor::concat(&[&past, new], axis))
        })
    }

    /// The tokens that the KV caches hold before this run, which is the position of its first.
    pub fn kv_length(&self) -> Size {
        PAST.into()
    }
}

impl Declared {
    fn carry(&mut self, name: &str, kind: State, placeholder: &Tensor, next: &Tensor) -> Result<Tensor> {
        if self.states.iter().any(|other| other.name == name) {
            return Err(twice("the state", name));
        }
        self.states.push(Carried { name: name.into(), kind, placeholder: placeholder.clone(), next: next.clone() });
        Ok(next.clone())
    }
}

/// The model that has been declared. Its parameters and constants are read now.
pub async fn finish(tracer: Tracer) -> Result<TracedModel> {
    let Declared { mut inputs, mut outputs, parameters, states, error } = tracer.declared.into_inner();
    error.map_or(Ok(()), Err)?;
    let all_ports = inputs.iter().chain(&outputs).map(|(name, value)| (name, value));
    for (name, value) in all_ports.chain(states.iter().map(|state| (&state.name, &state.next))) {
        if tensor::ty(value)? != tensor::stored_ty(value)? {
            return Err(Error::invalid(format!("{name:?} is complex, and a model's ports and states are real"))
                .with_help("give it a last axis for its two parts, with `view_as_real` and `view_as_complex`"));
        }
    }
    if outputs.is_empty() {
        return Err(Error::invalid("the traced function has no output").with_help("declare one with `output`"));
    }
    let returned = outputs.len();
    let mut symbols = Vec::new();
    for (_, input) in &inputs {
        symbols.extend(input.sizes()?.iter().flat_map(|size| size.0.symbols()));
    }
    // Under these names, the token loop and other runtimes find an export's KV cache.
    for state in &states {
        let is_kv_cache = state.kind != State::Replaced;
        symbols.extend(is_kv_cache.then(|| PAST.into()));
        let prefix = if is_kv_cache { "past_key_values" } else { "past" };
        for (ports, prefix, value) in
            [(&mut inputs, prefix, &state.placeholder), (&mut outputs, "present", &state.next)]
        {
            let port = format!("{prefix}.{}", state.name);
            if ports.iter().any(|(other, _)| *other == port) {
                return Err(Error::invalid(format!("the name {port:?} is needed for the state {:?}", state.name))
                    .with_help("give that input or output, or the state, another name"));
            }
            ports.push((port, value.clone()));
        }
    }
    let mut values = Vec::new();
    for parameter in &parameters {
        let value = tensor::to_array(&parameter.value).await;
        values.push((
            parameter.name.clone(),
            value.map_err(|error| error.at(format_args!("parameter {:?}", parameter.name)))?,
            ParameterKind::Learning,
        ));
    }
    let placeholders = inputs.iter().map(|(_, input)| input).chain(parameters.iter().map(|each| &each.placeholder));
    let results: Vec<&Tensor> = outputs.iter().map(|(_, output)| output).collect();
    let graph = tracer.trace.graph(&placeholders.collect::<Vec<_>>(), &results).await;
    let graph = graph.map_err(|error| {
        let leak = results.iter().enumerate().find_map(|(position, result)| Some((position, tensor::leak_in(result)?)));
        match leak {
            Some((position, leak)) if position < returned => leak.at(format_args!("output {:?}", outputs[position].0)),
            Some((position, leak)) => leak.at(format_args!("state {:?}", states[position - returned].name)),
            None => error,
        }
    })?;
    if let Some(unbound) = graph.symbols().into_iter().find(|symbol| !symbols.contains(symbol)) {
        return Err(Error::invalid(format!("the size {unbound:?} is that of no input's axis and no KV cache"))
            .with_help("take sizes from the inputs"));
    }
    let ports = |named: &[(String, Tensor)]| -> Result<Vec<Port>> {
        let port =
            |(name, value): &(String, Tensor)| tensor::ty(value).map(|ty| Port::tensor(name, ty.dtype, Some(ty.shape)));
        named.iter().map(port).collect()
    };
    let states = states.iter().map(|state| state.kind).collect();
    Ok(TracedModel::new(graph, ports(&inputs)?, ports(&outputs)?, values, states))
}

impl fmt::Debug for Tracer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tracer({} inputs)", self.declared.borrow().inputs.len())
    }
}
