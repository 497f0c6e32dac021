//! A network as an ONNX file.

use tensorweft_formats::onnx;
use tensorweft_graph::{Composite, DType, Dim, Graph, Op, Result, TensorType};
use tensorweft_runtime::Tensor;
use tensorweft_runtime::tensor::Trace;

use crate::Network;

/// A tensor's sizes are numbers. So the network is traced at these batches, to see how each size follows the batch.
const BATCHES: [usize; 3] = [37, 41, 47];

impl Network {
    /// Writes the network, with its weights and in f32, as an ONNX file. The file is replaced atomically.
    ///
    /// An imported model keeps its own graph and names. Any other has `input`, `input_1` and so on, and `output`. Its first
    /// size is open, unless the layers' ops depend on it; then it is the example's.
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
        if let Some(imported) = self.layer.as_imported()
            && let Some(file) = imported.file_with(&weights).await?
        {
            return Ok(file);
        }
        let (network, mut traces) = (Self { precision, ..self.clone() }, Vec::new());
        for batch in BATCHES {
            traces.extend(network.graph(Some(batch)).await);
        }
        let graph = match with_open_batch(&traces) {
            Some(graph) => graph,
            None => network.graph(None).await?,
        };
        let inputs: Vec<String> =
            (0..self.examples.len()).map(|at| if at == 0 { "input".into() } else { format!("input_{at}") }).collect();
        onnx::export(&graph, &inputs, &weights, &["output".into()])
    }

    /// Its inputs are the network's, and then the variables.
    pub(crate) async fn graph(&self, batch: Option<usize>) -> Result<Graph> {
        let trace = Trace::default();
        let input = |(dtype, shape): &(DType, Vec<usize>)| {
            let mut shape = shape.clone();
            shape.iter_mut().zip(batch).for_each(|(size, batch)| *size = batch);
            trace.placeholder(*dtype, &shape)
        };
        let inputs: Vec<Tensor> = self.examples.iter().map(input).collect();
        let weights: Vec<Tensor> =
            self.variables.iter().map(|each| trace.placeholder(each.data.dtype(), each.data.shape())).collect();
        let output = self.pass(inputs.clone(), self.bind(weights.iter().cloned())).run(&*self.layer).output;
        trace.graph(&inputs.iter().chain(&weights).collect::<Vec<_>>(), &[&output]).await
    }
}

/// The one graph that is each of the `traces` at its batch, if there is one.
fn with_open_batch(traces: &[Graph]) -> Option<Graph> {
    let [first, second, third] = traces else { return None };
    let line = |sizes: [&Dim; 3]| {
        let ([a, b, c], [x, y, z]) = (sizes.map(|size| size.known()), BATCHES.map(|batch| batch as i64));
        let slope = (b? - a?) / (y - x);
        (b? == a? + slope * (y - x) && c? == a? + slope * (z - x))
            .then_some(Dim::symbol("batch") * slope + (a? - slope * x))
    };
    let (mut open, mut values) = (Graph::new(), Vec::new());
    for (((_, node), (_, b)), (_, c)) in first.nodes().zip(second.nodes()).zip(third.nodes()) {
        let mut ops = [node, b, c].map(|node| node.op.clone());
        let [a_sizes, b_sizes, c_sizes] = ops.each_mut().map(sizes_in);
        for ((a, b), c) in a_sizes.into_iter().zip(b_sizes).zip(c_sizes) {
            *a = line([a, b, c])?;
            (*b, *c) = (a.clone(), a.clone());
        }
        [(b, &ops[1]), (c, &ops[2])]
            .iter()
            .all(|(other, op)| other.inputs == node.inputs && **op == ops[0])
            .then_some(())?;
        open.set_label(node.label.clone());
        let [op, ..] = ops;
        values.push(match op {
            Op::Input(_) => {
                let shape = (0..node.ty.shape.len()).map(|axis| line([node, b, c].map(|node| &node.ty.shape[axis])));
                open.input(TensorType::new(node.ty.dtype, shape.collect::<Option<_>>()?))
            }
            op => open.push(op, &node.inputs.iter().map(|input| values[input.index()]).collect::<Vec<_>>()).ok()?,
        });
    }
    (first.outputs == second.outputs && first.outputs == third.outputs && open.guards().is_empty()).then_some(())?;
    open.outputs = first.outputs.iter().map(|output| values[output.index()]).collect();
    Some(open)
}

fn sizes_in(op: &mut Op) -> Vec<&mut Dim> {
    match op {
        Op::Size(size) | Op::Iota(size) | Op::Composite(Composite::TopK { count: size, .. }) => vec![size],
        Op::Reshape(shape) | Op::Broadcast(shape) => shape.iter_mut().collect(),
        Op::Slice { start, len, .. } => vec![start, len],
        Op::Composite(Composite::Attention { band: Some(band), .. }) => {
            band.first.iter_mut().chain(&mut band.last).collect()
        }
        _ => Vec::new(),
    }
}
