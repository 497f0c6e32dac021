//! A model as a layer.

pub(crate) mod origin;
mod passes;
mod replay;

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, OnceLock};

use lru::LruCache;
use tensorweft_compiler::lock;
use tensorweft_graph::{
    Array, DType, Effect, Error, Graph, GraphRequest, List, ModelDefinition, Parameter, ParametricGraph, Result,
    TensorType,
};
use tensorweft_runtime::{Tensor, tensor};

use self::replay::Replay;
use crate::network::LISTED;
use crate::scope::Kind;
use crate::{Layer, LayerId, Scope, attempt};

/// The graphs that are kept, each for one shape of input.
const KEPT_GRAPHS: NonZeroUsize = NonZeroUsize::new(4).unwrap();

/// A model's first output, as a layer whose weights are the model's parameters. A clone shares them on one scope.
///
/// Its first input is the layer's. Any others are the network's inputs that follow the one which the first is computed
/// from, or those given to [`Scope::apply_with`]. A model of a fixed batch size is run as many times as a batch needs.
#[derive(Clone)]
pub struct Imported {
    id: LayerId,
    model: Arc<dyn ModelDefinition>,
    parameters: Result<Arc<[Parameter]>>,
    /// The values that stand in for the model's outputs.
    cut: Option<Vec<String>>,
    attachments: Vec<Attachment>,
    always_predicts: bool,
    logits: bool,
    logarithm: bool,
    graphs: Arc<Mutex<LruCache<Form, Arc<ParametricGraph>>>>,
    guessed: Arc<OnceLock<Option<Imported>>>,
}

#[derive(Clone)]
struct Attachment {
    name: String,
    pattern: String,
    layer: Arc<dyn Layer>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Form {
    request: GraphRequest,
    precision: DType,
    logits: bool,
}

impl Imported {
    #[doc(hidden)]
    pub fn new(model: Arc<dyn ModelDefinition>) -> Self {
        Self {
            id: LayerId::unique(),
            parameters: model.parameters().map(Arc::from),
            model,
            cut: None,
            attachments: Vec::new(),
            always_predicts: false,
            logits: false,
            logarithm: false,
            graphs: Arc::new(LruCache::sparse(KEPT_GRAPHS).into()),
            guessed: Arc::default(),
        }
    }

    /// This layer with its model's parameters guessed, if they are declared.
    pub(crate) fn with_guessed_parameters(&self) -> Option<Self> {
        let guessed = self.guessed.get_or_init(|| self.model.with_guessed_parameters().map(Self::new));
        let Self { model, parameters, graphs, guessed, .. } = guessed.clone()?;
        Some(Self { model, parameters, graphs, guessed, ..self.clone() })
    }

    /// Leaves out a last softmax or sigmoid, so that a loss gets logits. An export of the model's own file still has it.
    #[must_use]
    pub fn logits(self) -> Self {
        Self { logits: true, ..self }
    }

    /// Takes the logarithm of the output, which is probabilities.
    #[doc(hidden)]
    #[must_use]
    pub fn logarithm(self) -> Self {
        Self { logarithm: true, ..self }
    }

    /// Runs the model as it predicts, also in training: without dropout or augmentation, and with stored statistics.
    #[must_use]
    pub fn inference_mode(self) -> Self {
        Self { always_predicts: true, ..self }
    }

    /// What [`Imported::cut`] takes: the model's outputs, the layers of a Keras model, and the outputs of its nodes.
    pub fn value_names(&self) -> Vec<String> {
        self.model.value_names()
    }

    /// Makes these values the model's outputs. What only others need is left out, with its weights.
    ///
    /// # Errors
    /// If there are no names, or one is not among [`Imported::value_names`].
    pub fn cut(self, names: &[&str]) -> Result<Self> {
        let known = self.value_names();
        if names.is_empty() {
            return Err(Error::invalid("a cut needs a value").with_help("give one of value_names"));
        }
        if let Some(unknown) = names.iter().find(|name| !known.iter().any(|other| other == *name)) {
            let similar: Vec<_> = known.iter().filter(|name| name.contains(unknown)).take(LISTED).collect();
            let help =
                if similar.is_empty() { "give one of value_names".into() } else { format!("it has {similar:?}") };
            return Err(Error::invalid(format!("{} has no value {unknown:?}", self.model.name())).with_help(help));
        }
        Ok(Self { cut: Some(names.iter().map(|&name| name.to_owned()).collect()), ..self })
    }

    /// Puts `layer` after each matmul by a weight whose name contains `pattern`, as LoRA does. The layer is given the
    /// matmul's input, and its result as `scope.input(1)`, and gives what takes the place of that result. Its weights are
    /// under `name`, and then the name of the matmul's weight. A network is refused if there is no such matmul.
    #[must_use]
    pub fn attach(mut self, name: &str, pattern: &str, layer: impl Layer + 'static) -> Self {
        self.attachments.push(Attachment { name: name.into(), pattern: pattern.into(), layer: Arc::new(layer) });
        self
    }

    /// All of the model's outputs, or all the values of its cut, for all of its `inputs`. Both are in their order.
    pub fn forward_all(&self, inputs: &[&Tensor], scope: &Scope) -> Vec<Tensor> {
        let names = self.output_names();
        let inputs: Vec<Tensor> = inputs.iter().map(|&input| input.clone()).collect();
        self.run(&inputs, &names, scope).unwrap_or_else(|error| vec![tensor::failed(error); names.len()])
    }

    fn output_names(&self) -> Vec<String> {
        self.cut.clone().unwrap_or_else(|| self.model.outputs().iter().map(|port| port.name.clone()).collect())
    }

    fn parameters(&self) -> Result<&[Parameter]> {
        self.parameters.as_deref().map_err(Error::clone)
    }

    /// The model's ONNX file with these values of its parameters, if it has a file and is still that model.
    pub(crate) async fn file_with(&self, weights: &[(String, Array)]) -> Result<Option<Vec<u8>>> {
        if self.cut.is_some() || !self.attachments.is_empty() {
            return Ok(None);
        }
        let mut values = Vec::new();
        for ((_, new), parameter) in weights.iter().zip(self.parameters()?) {
            values.push(tensor::to_array(&tensor::from_array(new.clone()).cast(parameter.value.dtype())).await?);
        }
        self.model.file_with(&values)
    }

    fn graph(&self, inputs: Vec<TensorType>, outputs: &[String], scope: &Scope) -> Result<Arc<ParametricGraph>> {
        let is_frozen =
            |parameter: &Parameter| scope.kind_of(&parameter.name).unwrap_or(parameter.kind) == Kind::Frozen;
        let request = GraphRequest {
            inputs,
            training: scope.is_training() && !self.always_predicts,
            outputs: outputs.to_vec(),
            frozen: self.parameters()?.iter().map(is_frozen).collect(),
        };
        let form = Form { request, precision: scope.precision(), logits: self.logits };
        let mut graphs = lock(&self.graphs);
        if let Some(graph) = graphs.get(&form) {
            return Ok(graph.clone());
        }
        let ParametricGraph { graph, effects } = self.model.parametric_graph(&form.request)?;
        let graph = Arc::new(ParametricGraph { graph: passes::prepare(graph, form.precision, form.logits)?, effects });
        graphs.put(form, graph.clone());
        Ok(graph)
    }

    /// The inputs after `x`, such as its mask. A network of two sentences has each one's inputs side by side.
    fn other_inputs<'a>(&self, x: &Tensor, scope: &'a Scope) -> Result<&'a [Tensor]> {
        let available = scope.inputs();
        let names: Vec<&str> = self.model.inputs().iter().map(|port| &port.name[..]).collect();
        let count = names.len();
        let refused =
            |why: String| Error::invalid(format!("{} takes the inputs {names:?}, and {why}", self.model.name()));
        if count == 0 || count > available.len() {
            return Err(refused(format!("the network has {}", available.len())));
        }
        if count == 1 || count == available.len() {
            return Ok(&available[1..count]);
        }
        let sources = tensor::dependencies(x, available)?;
        let first = sources.first().copied().unwrap_or(0);
        let end = first + count;
        let overlaps_first_group = (1..count).contains(&first);
        if overlaps_first_group || end > available.len() || sources.iter().any(|&source| source >= end) {
            let why = format!("it is not clear which go with one made from the network's inputs {sources:?}");
            return Err(refused(why).with_help(
                "give them all: scope.apply(name, layer, x, mask), or in Rust scope.apply_with(name, layer, &[x, mask])",
            ));
        }
        Ok(&available[first + 1..end])
    }

    /// The types in which the model takes `inputs`. The first size is not checked, since [`Imported::run`] sees to it.
    fn input_types(&self, inputs: &[Tensor]) -> Result<Vec<TensorType>> {
        let ports = self.model.inputs();
        if inputs.len() != ports.len() || ports.is_empty() {
            let names: Vec<&str> = ports.iter().map(|port| &port.name[..]).collect();
            let message = format!("{} takes the inputs {names:?}, and is given {}", self.model.name(), inputs.len());
            return Err(Error::invalid(message).with_help("give them all, in that order"));
        }
        let free_axes = usize::from(self.fixed_batch().is_some());
        let mut types = Vec::new();
        for (input, port) in inputs.iter().zip(ports) {
            let TensorType { dtype, shape } = tensor::ty(input)?;
            let fits = port.shape.as_ref().is_none_or(|dims| {
                dims.len() == shape.len()
                    && dims.iter().zip(&shape).skip(free_axes).all(|(dim, size)| dim.known().is_none() || dim == size)
            });
            if !fits || (dtype != port.dtype && !(dtype.is_float() && port.dtype.is_float())) {
                let wanted = port.shape.as_ref().map_or(String::new(), |shape| List(shape).to_string());
                return Err(Error::invalid(format!(
                    "input {:?} is {dtype}{shape:?}, but {} expects {}{wanted}",
                    port.name,
                    self.model.name(),
                    port.dtype
                ))
                .with_help("cast, reshape or transpose the data"));
            }
            types.push(TensorType::new(port.dtype, shape));
        }
        Ok(types)
    }

    fn fixed_batch(&self) -> Option<usize> {
        self.model.inputs().first()?.shape.as_ref()?.first()?.as_usize().filter(|&size| size > 0)
    }

    fn run(&self, inputs: &[Tensor], outputs: &[String], scope: &Scope) -> Result<Vec<Tensor>> {
        if scope.guesses_parameters()
            && let Some(guessed) = self.with_guessed_parameters()
        {
            return guessed.run(inputs, outputs, scope);
        }
        let scope = &scope.owned_by(self.id);
        let mut types = self.input_types(inputs)?;
        let batch = match types[0].shape.first() {
            Some(size) if size.known().is_none() && self.fixed_batch().is_some() => {
                return Err(Error::unsupported(format!("{} has a fixed batch size", self.model.name())));
            }
            size => size.and_then(|size| size.as_usize()).unwrap_or(0),
        };
        let Some(fixed) = self.fixed_batch().filter(|&fixed| fixed != batch && batch > 0) else {
            return self.run_once(inputs, outputs, scope);
        };
        types.iter_mut().filter_map(|ty| ty.shape.first_mut()).for_each(|size| *size = fixed.into());
        // What is computed over the batch cannot be computed in parts. Keras' layers take any batch.
        let spans_batch = |effect: &Effect| matches!(effect, Effect::Update(_) | Effect::Penalty(None));
        if self.graph(types, outputs, scope)?.effects.iter().any(spans_batch) {
            return self.run_once(inputs, outputs, scope);
        }
        let mut parts = Vec::new();
        for first in (0..batch).step_by(fixed) {
            // The last part is filled up with its own last example.
            let rows = (Tensor::arange(fixed) + first as i64).minimum(batch as i64 - 1);
            let part = |input: &Tensor| {
                if first + fixed <= batch { input.slice(0, first..first + fixed) } else { input.take(0, &rows) }
            };
            parts.push(self.run_once(&inputs.iter().map(part).collect::<Vec<_>>(), outputs, scope)?);
        }
        let joined = |output: usize| {
            if parts[0][output].shape()?.first() != Some(&fixed) {
                let message = format!(
                    "{:?} has no batch as its first axis, so the model cannot be run in parts",
                    outputs[output]
                );
                return Err(Error::invalid(message)
                    .with_help(format!("give batches of {fixed}, or export it with an open batch")));
            }
            Ok(Tensor::concat(&parts.iter().map(|part| &part[output]).collect::<Vec<_>>(), 0).slice(0, ..batch))
        };
        (0..outputs.len()).map(joined).collect()
    }

    fn run_once(&self, inputs: &[Tensor], outputs: &[String], scope: &Scope) -> Result<Vec<Tensor>> {
        let parameters = self.parameters()?;
        let types = self.input_types(inputs)?;
        let mut operands: Vec<Option<Tensor>> =
            inputs.iter().zip(&types).map(|(input, ty)| Some(input.cast(ty.dtype))).collect();
        operands.push(Some(scope.next_rng_key()));
        let first_parameter = operands.len();

        let ParametricGraph { graph, effects } = &*self.graph(types, outputs, scope)?;
        let use_counts = graph.use_counts();
        for (parameter, input) in parameters.iter().zip(&graph.inputs()[first_parameter..]) {
            let is_kept = self.cut.is_none() || use_counts[input.index()] > 0;
            operands.push(is_kept.then(|| match parameter.is_constant {
                true => tensor::from_array(parameter.value.clone()),
                false => scope.imported(parameter).cast(parameter.value.dtype()),
            }));
        }
        let mut replay = Replay::new(graph, operands);
        self.run_attachments(&mut replay, graph, first_parameter, scope)?;
        let mut results = replay.outputs()?;

        let values = results.split_off(outputs.len()).into_iter().zip(&graph.outputs[outputs.len()..]);
        for (&effect, (tensor, &value)) in effects.iter().zip(values) {
            match effect {
                Effect::Update(state) => scope.set_state(&parameters[state].name, &tensor),
                Effect::Penalty(weight) => scope.add_penalty(weight.map(|at| &parameters[at].name[..]), &tensor),
                Effect::Constraint(weight) if scope.is_training() => {
                    let constraint = passes::function_of(graph, first_parameter + weight, value)?;
                    scope.constrain(&parameters[weight].name, constraint);
                }
                Effect::Constraint(_) => {}
            }
        }
        if self.logarithm {
            results[0] = results[0].cast(DType::F32).maximum(f32::MIN_POSITIVE).log();
        }
        Ok(results)
    }

    fn run_attachments(&self, replay: &mut Replay, graph: &Graph, first_parameter: usize, scope: &Scope) -> Result<()> {
        let parameters = self.parameters()?;
        let weight_of = |value| Some(&parameters[passes::matrix_of(graph, value)?.checked_sub(first_parameter)?].name);
        let matmuls: Vec<_> = graph.nodes().filter_map(|(value, _)| Some((value, weight_of(value)?))).collect();
        for Attachment { pattern, .. } in &self.attachments {
            if !matmuls.iter().any(|(_, weight)| weight.contains(pattern)) {
                let first: Vec<_> = matmuls.iter().take(LISTED).map(|(_, weight)| weight).collect();
                let message =
                    format!("{} has no matmul by a weight whose name contains {pattern:?}", self.model.name());
                return Err(Error::invalid(message).with_help(format!("the first ones are by {first:?}")));
            }
        }
        for (matmul, weight) in matmuls {
            let attached: Vec<_> = self.attachments.iter().filter(|each| weight.contains(&each.pattern)).collect();
            if !attached.is_empty() {
                replay.intercept(matmul, |x, y| {
                    attached.iter().try_fold(y.clone(), |y, attachment| attachment.apply(weight, x, &y, scope))
                })?;
            }
        }
        Ok(())
    }
}

impl Attachment {
    /// The layer computes in f32, as its weights are.
    fn apply(&self, weight: &str, x: &Tensor, y: &Tensor, scope: &Scope) -> Result<Tensor> {
        let name = format!("{}.{weight}", self.name);
        let result = scope.apply_with(&name, &*self.layer, &[&x.cast(DType::F32), &y.cast(DType::F32)]);
        if result.sizes()? != y.sizes()? {
            let message = format!("layer {name:?} gives {:?}, and its matmul gives {:?}", result.sizes()?, y.sizes()?);
            return Err(Error::invalid(message).with_help("add its result to scope.input(1)"));
        }
        Ok(result.cast(y.dtype()?))
    }
}

impl Layer for Imported {
    fn forward(&self, x: &Tensor, scope: &Scope) -> Tensor {
        attempt(|| {
            let inputs = [std::slice::from_ref(x), self.other_inputs(x, scope)?].concat();
            Ok(self.run(&inputs, &self.output_names()[..1], scope)?.remove(0))
        })
    }

    fn as_imported(&self) -> Option<&Imported> {
        Some(self)
    }
}

impl std::fmt::Debug for Imported {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Imported({} weights)", self.parameters().map_or(0, <[_]>::len))
    }
}
