//! Sessions: new shapes, late builds, threads, and what they say of bad inputs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tensorweft_graph::{
    Array, Built, DType, Dim, ErrorKind, Graph, HostProgram, InputSpec, MapOp, ModelDefinition, Port, Result, Subgraph,
    Value,
};
use tensorweft_runtime::{DeviceHandle, RunOptions, Session, Tensor, session};

type Body = fn(&mut Graph, &[Value], &[InputSpec]) -> Result<Option<Value>>;

/// A body that returns `None` needs the value of the last input.
struct Toy {
    body: Body,
    builds: AtomicUsize,
}

impl Subgraph for Toy {
    fn build(&self, specs: &[InputSpec]) -> Result<Built> {
        self.builds.fetch_add(1, Ordering::Relaxed);
        let mut graph = Graph::new();
        let inputs: Vec<Value> = specs.iter().map(|spec| graph.input(spec.ty())).collect();
        let Some(y) = (self.body)(&mut graph, &inputs, specs)? else {
            return Ok(Built::NeedsValues(vec![specs.len() - 1]));
        };
        graph.outputs.push(y);
        Ok(Built::Graph(graph))
    }
}

/// It has the one output `y`.
struct ToyModel {
    inputs: Vec<Port>,
    output: [Port; 1],
    program: HostProgram,
}

impl ModelDefinition for ToyModel {
    fn name(&self) -> &str {
        "toy.onnx"
    }

    fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    fn outputs(&self) -> &[Port] {
        &self.output
    }

    fn host_program(&self) -> &HostProgram {
        &self.program
    }
}

fn open(inputs: &[(&str, DType, &str)], body: Body) -> (Session, Arc<Toy>) {
    let dim = |text: &str| text.parse::<i64>().map_or_else(|_| Dim::symbol(text), Dim::from);
    let port = |&(name, dtype, dims): &(&str, DType, &str)| {
        Port::tensor(name, dtype, Some(dims.split_whitespace().map(dim).collect()))
    };
    let toy = Arc::new(Toy { body, builds: 0.into() });
    let program = HostProgram::of(toy.clone(), inputs.len(), 1);
    let model = ToyModel { inputs: inputs.iter().map(port).collect(), output: [port(&("y", DType::F32, ""))], program };
    (session::new(Arc::new(model), &DeviceHandle::cpu().unwrap(), true).unwrap(), toy)
}

fn adder(a: &str, b: &str) -> (Session, Arc<Toy>) {
    open(&[("a", DType::F32, a), ("b", DType::F32, b)], |graph, x, _| graph.map(MapOp::Add, x).map(Some))
}

fn ones(shape: &[usize]) -> Tensor {
    Tensor::full(1f32, shape)
}

#[test]
fn threads_share_one_build_over_many_sizes() {
    let (session, toy) = adder("n 300", "n 300");
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let session = &session;
            scope.spawn(move || {
                for n in 0..60 {
                    let a = Tensor::from_vec(vec![thread as f32; n * 300], &[n, 300]).unwrap();
                    let y = session.run([("a", &a), ("b", &a)]).unwrap()["y"].to_vec::<f32>().unwrap();
                    assert_eq!(y, vec![2.0 * thread as f32; n * 300]);
                }
            });
        }
    });
    assert_eq!(toy.builds.load(Ordering::Relaxed), 1);
}

#[test]
fn a_failed_guard_builds_again_once() {
    let (session, toy) = adder("m", "n");
    for _ in 0..2 {
        let outputs = session.run([("b", ones(&[3])), ("a", ones(&[1]))]).unwrap();
        assert_eq!(outputs[0].to_vec::<f32>().unwrap(), [2.0; 3]);
    }
    assert_eq!(toy.builds.load(Ordering::Relaxed), 2);
}

#[test]
fn sizes_that_keep_changing_become_symbols() {
    let (session, toy) = adder("m", "n");
    for n in 2..40 {
        let outputs = session.run([("b", ones(&[n])), ("a", ones(&[1]))]).unwrap();
        assert_eq!(outputs[0].to_vec::<f32>().unwrap(), vec![2.0; n]);
    }
    assert_eq!(toy.builds.load(Ordering::Relaxed), 3);
}

#[test]
fn structure_may_depend_on_a_value() {
    let (session, _) = open(&[("x", DType::F32, "6"), ("rows", DType::I64, "")], |graph, x, specs| {
        let InputSpec::Value(rows) = &specs[1] else { return Ok(None) };
        let rows = rows.get(0).as_int() as i64;
        graph.reshape(x[0], &[rows.into(), (6 / rows).into()]).map(Some)
    });
    for rows in [2, 3, 2] {
        let outputs = session.run([("x", ones(&[6])), ("rows", Tensor::full(rows as i64, &[]))]).unwrap();
        assert_eq!(outputs["y"].shape().unwrap(), [rows, 6 / rows]);
    }
}

#[test]
fn bad_inputs_get_a_cause_and_a_remedy() {
    let (session, _) = adder("batch 3 4 4", "batch 3 4 4");
    let good = || ones(&[2, 3, 4, 4]);
    let refusal = |inputs: &[(&str, Tensor)]| session.run(inputs.iter().cloned()).unwrap_err().to_string();
    assert_eq!(
        refusal(&[("a", ones(&[2, 4, 4, 3])), ("b", good())]),
        "input \"a\" has shape [2, 4, 4, 3], but toy.onnx expects [batch, 3, 4, 4]\n  \
         help: the data looks channels-last; transpose it with axes (0, 3, 1, 2)"
    );
    assert!(refusal(&[("a", ones(&[3, 4, 4])), ("b", good())]).ends_with("add a leading batch axis of size 1"));
    assert!(
        refusal(&[("a", good().cast(DType::U8)), ("b", good())]).contains("has dtype u8, but toy.onnx expects f32")
    );
    assert!(
        refusal(&[("c", good())]).contains("no input named \"c\"\n  help: its inputs are \"a\" f32[batch, 3, 4, 4]")
    );
    assert!(refusal(&[("a", good())]).starts_with("toy.onnx also needs input \"b\""));
    assert!(refusal(&[("a", good()), ("a", good())]).starts_with("input \"a\" is given twice"));
    assert!(refusal(&[("a", good()), ("b", ones(&[5, 3, 4, 4]))]).contains("batch is 2 in input \"a\" but 5 in \"b\""));
}

#[test]
fn a_token_id_outside_the_table_is_an_error() {
    let (session, _) = open(&[("ids", DType::I64, "n")], |graph, x, _| {
        let table = graph.constant(Array::from_vec(vec![5f32, 6.0, 7.0], &[3])?);
        let ids = graph.in_range(table, x[0], 0)?;
        graph.take(table, ids, 0).map(Some)
    });
    let run = |ids: [i64; 2]| session.run([("ids", Tensor::from_vec(ids.to_vec(), &[2])?)])?["y"].to_vec::<f32>();
    assert_eq!(run([2, -3]).unwrap(), [7.0, 5.0]);
    assert_eq!(
        run([0, 3]).unwrap_err().message(),
        "toy.onnx: input \"ids\": element 1 is 3, but it indexes an axis of size 3"
    );
}

#[test]
fn a_run_can_be_ended_between_any_two_kernels_and_the_next_is_right() {
    let (session, _) = open(&[("x", DType::F32, "2 2")], |graph, x, _| {
        (0..3).try_fold(x[0], |power, _| graph.matmul(power, x[0])).map(Some)
    });
    let run = |options: RunOptions| session.run_with([("x", ones(&[2, 2]))], &options)?["y"].to_vec::<f32>();
    // It is asked once for the step, and once for each kernel.
    for last in 0..4 {
        let asked = AtomicUsize::new(0);
        let options = RunOptions::default().cancel_if(move || asked.fetch_add(1, Ordering::Relaxed) == last);
        assert_eq!(run(options).unwrap_err().kind(), ErrorKind::Interrupted);
        assert_eq!(run(RunOptions::default().timeout(Duration::MAX).cancel_if(|| false)).unwrap(), [8.0; 4]);
    }
    assert_eq!(run(RunOptions::default().timeout(Duration::ZERO)).unwrap_err().kind(), ErrorKind::TimedOut);
}
