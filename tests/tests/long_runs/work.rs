//! One small inference in three forms, each of which checks its own answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tensorweft_formats::onnx::{OnnxModel, export};
use tensorweft_graph::{Action, HostProgram, ModelDefinition, Port};
use tensorweft_graph::{
    Array, Built, Bytes, DType, Dim, Graph, InputSpec, MapOp, Op, ReduceOp, Result, Subgraph, TensorType,
};
use tensorweft_runtime::tensor::from_array;
use tensorweft_runtime::{DeviceHandle, Tensor, session};

const WIDTH: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// A model that is compiled once.
    Symbolic,
    /// One that is compiled for each shape.
    Specialised,
    Tensors,
}

pub const FORMS: [(&str, Form); 3] =
    [("symbolic", Form::Symbolic), ("specialised", Form::Specialised), ("tensors", Form::Tensors)];

/// `relu(x w)` less the greatest of each column, over small whole numbers.
pub struct Inference {
    run: Box<dyn Fn(Tensor) -> Tensor + Send + Sync>,
    builds: Arc<AtomicUsize>,
}

fn weights() -> Vec<f32> {
    (0..WIDTH * WIDTH).map(|at| (at * at % 7) as f32 - 3.0).collect()
}

fn model() -> Result<OnnxModel> {
    let (mut graph, w) = (Graph::new(), Array::from_vec(weights(), &[WIDTH; 2])?);
    let x = graph.input(TensorType::new(DType::F32, vec![Dim::symbol("rows"), WIDTH.into()]));
    let w = graph.push(Op::Constant(w), &[])?;
    let hidden = graph.matmul(x, w).and_then(|product| graph.map_scalar(MapOp::Max, product, 0))?;
    let peaks = graph.reduce(ReduceOp::Max, hidden, &[0])?;
    graph.outputs = vec![graph.map(MapOp::Sub, &[hidden, peaks])?];
    OnnxModel::from_bytes("small", Bytes::new(export(&graph, &["x".into()], &[], &["y".into()])?))
}

/// The model, with its one subgraph watched.
struct Watched(OnnxModel, HostProgram);

struct WatchedSubgraph {
    subgraph: Arc<dyn Subgraph>,
    needs_shapes: bool,
    builds: Arc<AtomicUsize>,
}

impl ModelDefinition for Watched {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn inputs(&self) -> &[Port] {
        self.0.inputs()
    }

    fn outputs(&self) -> &[Port] {
        self.0.outputs()
    }

    fn host_program(&self) -> &HostProgram {
        &self.1
    }
}

impl Subgraph for WatchedSubgraph {
    fn build(&self, specs: &[InputSpec]) -> Result<Built> {
        if self.needs_shapes && specs[0].ty().known_shape().is_none() {
            return Ok(Built::NeedsShapes);
        }
        self.builds.fetch_add(1, Ordering::Relaxed);
        self.subgraph.build(specs)
    }
}

impl Inference {
    pub fn new(form: Form, device: &DeviceHandle) -> Self {
        let builds = Arc::new(AtomicUsize::new(0));
        if form == Form::Tensors {
            let w = Tensor::from_vec(weights(), &[WIDTH; 2]).unwrap().to(device);
            let run = move |x: Tensor| {
                let hidden = x.matmul(&w).relu();
                &hidden - hidden.max(&[0])
            };
            return Self { run: Box::new(run), builds };
        }
        let mut program = model().unwrap().host_program().clone();
        let Action::Subgraph(subgraph) = &mut program.body.steps[0].action else { panic!("the model is one subgraph") };
        *subgraph = Arc::new(WatchedSubgraph {
            subgraph: subgraph.clone(),
            needs_shapes: form == Form::Specialised,
            builds: builds.clone(),
        });
        let session = session::new(Arc::new(Watched(model().unwrap(), program)), device, true).unwrap();
        Self { run: Box::new(move |x| session.run([("x", x)]).unwrap()[0].clone()), builds }
    }

    /// How often the model has been imported.
    pub fn builds(&self) -> usize {
        self.builds.load(Ordering::Relaxed)
    }

    pub fn check(&self, rows: usize, rng: &mut fastrand::Rng) {
        let (x, w): (Vec<f32>, _) = ((0..rows * WIDTH).map(|_| rng.i8(..).into()).collect(), weights());
        let dot = |at: usize| (0..WIDTH).map(|k| x[at / WIDTH * WIDTH + k] * w[k * WIDTH + at % WIDTH]).sum::<f32>();
        let hidden: Vec<f32> = (0..x.len()).map(|at| dot(at).max(0.0)).collect();
        let peak = |column: usize| hidden[column..].iter().step_by(WIDTH).copied().fold(0.0, f32::max);
        let peaks: Vec<f32> = (0..WIDTH).map(peak).collect();
        let expected: Vec<f32> = hidden.iter().zip(peaks.iter().cycle()).map(|(each, peak)| each - peak).collect();
        let found = (self.run)(from_array(Array::from_vec(x, &[rows, WIDTH]).unwrap()));
        assert!(found.to_vec::<f32>().unwrap() == expected, "the answer for {rows} rows is wrong");
    }
}
