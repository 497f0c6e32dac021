//! A model as a layer.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use lru::LruCache;
use tensorweft_compiler::{lock, passes};
use tensorweft_graph::{
    Array, Composite, DType, Error, Graph, GraphRequest, List, MapOp, ModelDefinition, Op, Parameter, Result,
    TensorType, Value, dims,
};
use tensorweft_runtime::{Tensor, tensor};

use crate::{Layer, LayerId, Scope, attempt};

/// The graphs that are kept, each for one shape of input.
const KEPT_GRAPHS: NonZeroUsize = NonZeroUsize::new(4).unwrap();

/// A model's first output, as a layer whose weights are the model's float initialisers under their own names.
///
/// Its first input is the layer's. Any others are the network's inputs that follow the one which the first is computed
/// from, or those given to [`Scope::apply_with`]. Its batch norms keep their statistics. A model of a fixed batch size is run as many times as a batch needs.
pub struct Imported {
    id: LayerId,
    model: Arc<dyn ModelDefinition>,
    parameters: Result<Vec<Parameter>>,
    logits: bool,
    logarithm: bool,
    graphs: Mutex<LruCache<Shapes, Arc<Graph>>>,
}

/// The inputs, the precision, and whether it is in training.
type Shapes = (Vec<TensorType>, DType, bool);

impl Imported {
    #[doc(hidden)]
    pub fn new(model: Arc<dyn ModelDefinition>) -> Self {
        Self {
            id: LayerId::unique(),
            parameters: model.parameters(),
            model,
            logits: false,
            logarithm: false,
            graphs: LruCache::sparse(KEPT_GRAPHS).into(),
        }
    }

    /// Leaves out a last softmax or sigmoid, so that a loss gets logits. An export still has it.
    #[must_use]
    pub fn logits(self) -> Self {
        Self { logits: true, graphs: LruCache::sparse(KEPT_GRAPHS).into(), ..self }
    }

    /// Takes the logarithm of the output, which is probabilities.
    #[doc(hidden)]
    #[must_use]
    pub fn logarithm(self) -> Self {
        Self { logarithm: true, ..self }
    }

    fn parameters(&self) -> Result<&[Parameter]> {
        self.parameters.as_deref().map_err(Error::clone)
    }

    /// The model's ONNX file with these values of its parameters, if it has a file.
    pub(crate) async fn file_with(&self, weights: &[(String, Array)]) -> Result<Option<Vec<u8>>> {
        let mut values = Vec::new();
        for ((_, new), parameter) in weights.iter().zip(self.parameters()?) {
            values.push(tensor::to_array(&tensor::from_array(new.clone()).cast(parameter.value.dtype())).await?);
        }
        self.model.file_with(&values)
    }

    fn graph(&self, shapes: Shapes) -> Result<Arc<Graph>> {
        let mut graphs = lock(&self.graphs);
        if let Some(graph) = graphs.get(&shapes) {
            return Ok(graph.clone());
        }
        let request = GraphRequest {
            inputs: shapes.0.clone(),
            training: shapes.2,
            outputs: self.model.outputs().iter().take(1).map(|port| port.name.clone()).collect(),
            frozen: vec![false; self.parameters()?.len()],
        };
        let graph = self.model.parametric_graph(&request)?.graph;
        // Attention, norms and GELU have better gradients whole than in pieces.
        let graph = passes::raise(passes::simplify(graph)?)?;
        let squashed = Some(graph.under(graph.outputs[0])).filter(|&last| {
            self.logits && matches!(graph.node(last).op, Op::Composite(Composite::Softmax) | Op::Map(MapOp::Sigmoid))
        });
        let graph = Arc::new(graph.rewrite(|new, value, moved| {
            let (node, operands) = (graph.node(value), moved.all(&graph.node(value).inputs));
            match node.op {
                _ if squashed == Some(value) => Ok(Some(operands[0])),
                Op::Composite(Composite::MatMul | Composite::Conv { .. }) if node.ty.dtype == DType::F32 => {
                    let narrow =
                        operands.iter().map(|&x| cast_under_views(new, x, shapes.1)).collect::<Result<Vec<_>>>()?;
                    new.push(node.op.clone(), &narrow).and_then(|y| new.cast(y, DType::F32)).map(Some)
                }
                _ => Ok(None),
            }
        })?);
        graphs.put(shapes, graph.clone());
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

    fn run(&self, scope: &Scope, inputs: &[Tensor], weights: &[Tensor]) -> Result<Tensor> {
        let mut types = Vec::new();
        for (input, port) in inputs.iter().zip(self.model.inputs()) {
            let (dtype, shape) = (input.dtype()?, input.shape()?);
            let fits = port.shape.as_ref().is_none_or(|dims| {
                dims.len() == shape.len()
                    && dims.iter().zip(shape).all(|(dim, &size)| dim.as_usize().is_none_or(|known| known == size))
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
            types.push(TensorType::new(port.dtype, dims(shape)));
        }
        let inputs: Vec<Tensor> = inputs.iter().zip(&types).map(|(input, ty)| input.cast(ty.dtype)).collect();
        let graph = self.graph((types, scope.precision(), scope.is_training()))?;
        let key = scope.next_rng_key();
        let operands: Vec<&Tensor> = inputs.iter().chain([&key]).chain(weights).collect();
        let output = tensor::record(&operands, |traced, operands| Ok(traced.inline(&graph, operands)?[0]));
        Ok(if self.logarithm { output.cast(DType::F32).maximum(f32::MIN_POSITIVE).log() } else { output })
    }
}

/// A weight that a batch shares is cast once, and stays one matrix.
fn cast_under_views(graph: &mut Graph, x: Value, dtype: DType) -> Result<Value> {
    let node = graph.node(x).clone();
    if !node.op.is_view() {
        return graph.cast(x, dtype);
    }
    cast_under_views(graph, node.inputs[0], dtype).and_then(|operand| graph.push(node.op, &[operand]))
}

impl Layer for Imported {
    fn forward(&self, x: &Tensor, scope: &Scope) -> Tensor {
        let scope = &scope.owned_by(self.id);
        attempt(|| {
            let ports = self.model.inputs();
            let inputs = [std::slice::from_ref(x), self.other_inputs(x, scope)?].concat();
            let weight =
                |Parameter { name, value, .. }: &Parameter| scope.imported_weight(name, value).cast(value.dtype());
            let weights: Vec<Tensor> = self.parameters()?.iter().map(weight).collect();
            let fixed = ports[0].shape.as_ref().and_then(|shape| shape.first()?.as_usize());
            let (Some(fixed @ 1..), &[batch @ (1..), ..]) = (fixed, x.shape()?) else {
                return self.run(scope, &inputs, &weights);
            };
            let mut parts = Vec::new();
            for first in (0..batch).step_by(fixed) {
                // The last part is filled up with its own last example.
                let rows = (Tensor::arange(fixed) + first as i64).minimum(batch as i64 - 1);
                let part = |input: &Tensor| {
                    if first + fixed <= batch { input.slice(0, first..first + fixed) } else { input.take(0, &rows) }
                };
                parts.push(self.run(scope, &inputs.iter().map(part).collect::<Vec<_>>(), &weights)?);
            }
            Ok(Tensor::concat(&parts.iter().collect::<Vec<_>>(), 0).slice(0, ..batch))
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
