//! A network as a model, and as an ONNX file.

use tensorweft_compiler::note;
use tensorweft_formats::onnx;
use tensorweft_graph::{DType, Dim, Graph, Guard, Port, Result, Sizes, TensorType, dims};
use tensorweft_runtime::Tensor;
use tensorweft_runtime::jit::TracedModel;
use tensorweft_runtime::tensor::{Trace, with_example_sizes};

use crate::Network;

const BATCH: &str = "batch";
const SEQUENCE: &str = "sequence";

impl Network {
    /// Writes the network, with its weights and in f32, as an ONNX file. The file is replaced atomically.
    ///
    /// An imported model keeps its own graph and names. Any other has `input`, `input_1` and so on, and `output` before
    /// any further outputs. Its batch is open, and so is the length of tokens, unless a layer goes by that size's
    /// number; it is then the example's.
    ///
    /// The weights of a model over 2 GiB go beside it as external data, in a file of its name with `.data` added.
    ///
    /// # Errors
    /// If an op has no ONNX form, or a file cannot be written.
    #[cfg(not(target_family = "wasm"))]
    pub fn export(&self, path: impl AsRef<std::path::Path>) -> Result<()> {
        let bytes = pollster::block_on(self.to_onnx(DType::F32))?;
        onnx::save(path.as_ref(), bytes, onnx::MAX_FILE_BYTES)
    }

    #[doc(hidden)]
    pub async fn to_onnx(&self, precision: DType) -> Result<Vec<u8>> {
        let mut weights = Vec::new();
        for variable in &self.variables {
            weights.push((variable.name.clone(), variable.data.read().await?));
        }
        if let Some(imported) = self.layer.as_imported() {
            let guessed = self.guesses_parameters.then(|| imported.with_guessed_parameters()).flatten();
            if let Some(file) = guessed.as_ref().unwrap_or(imported).file_with(&weights).await? {
                return Ok(file);
            }
        }
        let graph = Self { precision, ..self.clone() }.most_open_graph().await?;
        onnx::export(&graph, &self.input_names(), &weights, &self.output_names)
    }

    /// What `Model::from_network` holds: the same kind of model as `jit` makes.
    #[doc(hidden)]
    pub async fn to_model(&self) -> Result<TracedModel> {
        let graph = self.most_open_graph().await?;
        let mut parameters = Vec::new();
        for variable in &self.variables {
            parameters.push((variable.name.clone(), variable.data.read().await?, variable.kind));
        }
        let port = |name: &str, value| Port::tensor(name, graph.dtype(value), Some(graph.ty(value).shape.clone()));
        let inputs = self.input_names().iter().zip(graph.inputs()).map(|(name, &input)| port(name, input)).collect();
        let outputs = self.output_names.iter().zip(&graph.outputs).map(|(name, &output)| port(name, output)).collect();
        Ok(TracedModel::new(graph, inputs, outputs, parameters, Vec::new()).named("the network"))
    }

    fn input_names(&self) -> Vec<String> {
        (0..self.examples.len()).map(|at| if at == 0 { "input".into() } else { format!("input_{at}") }).collect()
    }

    async fn most_open_graph(&self) -> Result<Graph> {
        let has_tokens = self.tokens().is_some();
        for symbols in [&[BATCH, SEQUENCE][..], &[BATCH]].into_iter().skip(usize::from(!has_tokens)) {
            if let Some(graph) = self.graph_over(symbols).await {
                return Ok(graph);
            }
        }
        note(format_args!("a layer goes by the number of examples in a batch, so the export takes only that many"));
        self.graph().await
    }

    /// The length of the first input that is `[batch, tokens]` integers.
    fn tokens(&self) -> Option<usize> {
        self.examples.iter().find(|(dtype, shape)| dtype.is_integer() && shape.len() == 2).map(|(_, shape)| shape[1])
    }

    /// `None` unless the layers take any size for these symbols.
    async fn graph_over(&self, symbols: &[&str]) -> Option<Graph> {
        let batch = *self.examples.first()?.1.first()?;
        let numbers = |change: fn(usize) -> usize| -> Sizes {
            [(BATCH, batch), (SEQUENCE, self.tokens().unwrap_or(0))]
                .map(|(name, size)| (name.into(), change(size) as i64))
                .into()
        };
        // A size of 1 fits any axis of a reshape, and one past the example's may exceed a table of positions.
        let first = numbers(|size| size.max(2));
        let second = numbers(|size| if size > 2 { size - 1 } else { 3 });
        let (graph, assumed) = self.traced(symbols, first.clone()).await.ok()?;
        let is_pinned = |guard: &Guard| matches!(guard, Guard::Zero(_)) || !guard.holds(&first);
        if graph.guards().iter().any(is_pinned) {
            return None;
        }
        // `Tensor::shape` gives all of a tensor's sizes, of which most layers use only the fixed ones.
        if !assumed.is_empty() {
            let (other, _) = self.traced(symbols, second).await.ok()?;
            let nodes = |graph: &Graph| {
                graph.nodes().map(|(_, node)| (node.op.clone(), node.inputs.clone())).collect::<Vec<_>>()
            };
            (nodes(&graph) == nodes(&other) && graph.outputs == other.outputs).then_some(())?;
        }
        Some(graph)
    }

    /// At the examples' shapes. Its inputs are the network's, and then the variables.
    pub(crate) async fn graph(&self) -> Result<Graph> {
        Ok(self.traced(&[], Sizes::new()).await?.0)
    }

    /// Also gives what the layers assumed by reading a symbol as its number in `numbers`.
    async fn traced(&self, symbols: &[&str], numbers: Sizes) -> Result<(Graph, Vec<Guard>)> {
        let trace = Trace::default();
        let input = |(dtype, example): &(DType, Vec<usize>)| {
            let mut shape = dims(example);
            let is_sequence = example.len() == 2 && Some(example[1]) == self.tokens();
            let open = shape.iter_mut().zip(symbols).take(if is_sequence { 2 } else { 1 });
            open.for_each(|(size, symbol)| *size = Dim::symbol(symbol));
            trace.symbolic(TensorType::new(*dtype, shape), None)
        };
        let weights: Vec<Tensor> =
            self.variables.iter().map(|each| trace.placeholder(each.data.dtype(), each.data.shape())).collect();
        let ((inputs, outputs), assumed) = with_example_sizes(numbers, || {
            let inputs: Vec<Tensor> = self.examples.iter().map(input).collect();
            let outputs = self.pass(inputs.clone(), self.bind(weights.iter().cloned())).run(&*self.layer).outputs;
            (inputs, outputs)
        });
        let graph = trace.graph(&inputs.iter().chain(&weights).collect::<Vec<_>>(), &Vec::from_iter(&outputs)).await?;
        Ok((graph, assumed))
    }
}
