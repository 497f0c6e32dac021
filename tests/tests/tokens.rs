//! What the token loop asks of a device once it is warm: no new program, plan or shader, and no copy of the KV cache.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use libtest_mimic::{Arguments, Trial};
use pollster::block_on;
use tensorweft_compiler::{Backend, Counter, Data, DeviceData, Executable, Pending, Placement, Plan, Report};
use tensorweft_graph::{
    Array, Built, DType, Dim, Graph, HostProgram, InputSpec, MapOp, ModelDefinition, Op, Port, ReduceOp, Result, Sizes,
    Subgraph, TensorType, dims,
};
use tensorweft_runtime::{DeviceHandle, GenerateOptions, TokenGenerator, generate};

const WORDS: usize = 50;
const WIDTH: usize = 64;

/// One layer, whose two heads share their keys, which are its values too.
struct Layer {
    /// If so, each logit also gets a sum over the positions that are left of so many, which shrinks as the KV cache
    /// grows.
    positions: Option<usize>,
}

impl Subgraph for Layer {
    fn build(&self, specs: &[InputSpec]) -> Result<Built> {
        let (mut graph, mut random) = (Graph::new(), fastrand::Rng::with_seed(1));
        let [ids, past] = [0, 1].map(|input| graph.input(specs[input].ty()));
        let [table, out] = [[WORDS, WIDTH], [WIDTH, WORDS]].map(|shape| {
            graph.constant(Array::from_vec((0..WORDS * WIDTH).map(|_| random.f32() - 0.5).collect(), &shape).unwrap())
        });
        let x = graph.take(table, ids, 0).and_then(|x| graph.unsqueeze(x, 1))?;
        let present = graph.concat(&[past, x], 2)?;
        let [q, k] = [x, present]
            .map(|each| graph.broadcast(each, &[&dims(&[1, 2]), &graph.shape(each)[2..]].concat()).unwrap());
        let y = graph.attention([q, k, k], None, 1.0, false)?;
        let y = graph.slice(y, 1, Dim::ONE, 1, Dim::ONE).and_then(|y| graph.squeeze(y, &[1]))?;
        let mut logits = graph.matmul(y, out)?;
        if let Some(positions) = self.positions {
            let left = Dim::from(positions) - &graph.shape(present)[2];
            let steps = graph.push(Op::Iota(left), &[])?;
            let steps = graph.cast(steps, DType::F32)?;
            let running = graph.scan(ReduceOp::Max, steps, 0)?;
            let total = graph.reduce(ReduceOp::Sum, running, &[0])?;
            logits = graph.map(MapOp::Add, &[logits, total])?;
        }
        graph.outputs = vec![logits, present];
        Ok(Built::Graph(graph))
    }
}

struct Decoder([Port; 4], HostProgram);

impl ModelDefinition for Decoder {
    fn name(&self) -> &str {
        "decoder"
    }

    fn inputs(&self) -> &[Port] {
        &self.0[..2]
    }

    fn outputs(&self) -> &[Port] {
        &self.0[2..]
    }

    fn host_program(&self) -> &HostProgram {
        &self.1
    }
}

#[derive(Default)]
struct Seen {
    programs: usize,
    kernels: HashSet<String>,
    /// The elements that each run stored, and those that it was sent from the host.
    moved: Vec<[usize; 2]>,
}

struct Watched<T>(T, Arc<Mutex<Seen>>);

impl Backend for Watched<Arc<dyn Backend>> {
    fn id(&self) -> String {
        self.0.id()
    }

    fn placement(&self, op: &Op, operands: &[&TensorType], result: &TensorType) -> Placement {
        self.0.placement(op, operands, result)
    }

    fn max_buffers(&self) -> usize {
        self.0.max_buffers()
    }

    fn load(&self, plan: Plan) -> Result<Box<dyn Executable>> {
        self.1.lock().unwrap().programs += 1;
        let stored = plan.kernels.iter().map(|kernel| kernel.output.view.count()).collect::<Vec<_>>().iter().sum();
        Ok(Box::new(Watched((self.0.load(plan)?, stored), self.1.clone())))
    }

    fn upload(&self, array: &Array) -> Result<Data> {
        self.0.upload(array)
    }

    fn allocate(&self, dtype: DType, shape: &[usize]) -> Result<Data> {
        self.0.allocate(dtype, shape)
    }

    fn holds(&self, data: &dyn DeviceData) -> bool {
        self.0.holds(data)
    }
}

impl Executable for Watched<(Box<dyn Executable>, Dim)> {
    fn run(&self, sizes: &Sizes, inputs: &[Data]) -> Result<Vec<Data>> {
        let mut seen = self.1.lock().unwrap();
        let sent = inputs.iter().map(|input| if let Data::Host(array) = input { array.len() } else { 0 });
        seen.moved.push([self.0.1.size_at(sizes)?, sent.sum()]);
        seen.kernels.extend(self.report(sizes)?.launches.into_iter().map(|launch| launch.kernel));
        self.0.0.run(sizes, inputs)
    }

    fn profile<'a>(&'a self, sizes: &'a Sizes, inputs: &'a [Data]) -> Pending<'a, Vec<Duration>> {
        self.0.0.profile(sizes, inputs)
    }

    fn report(&self, sizes: &Sizes) -> Result<Report> {
        self.0.0.report(sizes)
    }
}

fn open(backend: Arc<dyn Backend>, positions: Option<usize>) -> (TokenGenerator, DeviceHandle) {
    let cache = vec![Dim::ONE, Dim::ONE, Dim::symbol("past"), WIDTH.into()];
    let ports = [
        Port::tensor("input_ids", DType::I64, Some(vec![Dim::ONE, Dim::symbol("new")])),
        Port::tensor("past_key_values.0", DType::F32, Some(cache)),
        Port::tensor("logits", DType::F32, None),
        Port::tensor("present.0", DType::F32, None),
    ];
    let device = DeviceHandle::new(backend, cpu());
    let model = Decoder(ports, HostProgram::of(Arc::new(Layer { positions }), 2, 2));
    (block_on(generate::new(Arc::new(model), &device)).unwrap(), device)
}

fn cpu() -> Arc<dyn Backend> {
    tensorweft_cpu::backend(&Default::default()).unwrap()
}

fn sampled(seed: u64, count: usize) -> GenerateOptions {
    GenerateOptions::default().temperature(4.0).seed(seed).max_tokens(count)
}

fn text(generator: &TokenGenerator, prompt: &[u32], options: &GenerateOptions) -> Vec<u32> {
    generator.generate(prompt, options).unwrap().collect::<Result<_>>().unwrap()
}

fn every_warm_token_costs_the_same(backend: Arc<dyn Backend>) {
    let seen = Arc::<Mutex<Seen>>::default();
    let (generator, _) = open(Arc::new(Watched(backend, seen.clone())), None);
    let run = |prompt: &[u32], count| {
        let tokens = generator.generate(prompt, &GenerateOptions::default().max_tokens(count)).unwrap();
        assert_eq!(tokens.collect::<Result<Vec<_>>>().unwrap().len(), count);
        let mut seen = seen.lock().unwrap();
        (seen.programs, seen.kernels.len(), std::mem::take(&mut seen.moved))
    };
    let (programs, kernels, moved) = run(&[1, 2, 3, 4, 5, 6], 2);
    let later = run(&[9; 11], 201);
    assert_eq!((later.0, later.1), (programs, kernels));
    assert_eq!(later.2[1..], [moved[1]; 200]);
}

fn logits_are_read_only_when_they_are_asked_for(backend: Arc<dyn Backend>) {
    let (generator, device) = open(backend, None);
    let mut tokens = generator.generate(&[1, 2, 3], &GenerateOptions::default()).unwrap();
    assert!(tokens.logits().is_none());
    let first = tokens.next().unwrap().unwrap();
    let kept = tokens.logits().unwrap();
    let expected = kept.to_vec::<f32>().unwrap();
    let before = device.counts();
    assert_eq!(tokens.by_ref().take(5).count(), 5);
    assert!((device.counts() - before)[Counter::BytesReadBack] <= 5 * 8);
    assert_eq!(kept.to_vec::<f32>().unwrap(), expected);
    assert_eq!(expected.len(), WORDS);
    assert!(expected.iter().all(|&logit| logit <= expected[first as usize]));
}

fn texts_of_other_lengths_share_a_plan(backend: Arc<dyn Backend>) {
    let (generator, device) = open(backend, None);
    text(&generator, &[1], &sampled(1, 3));
    let before = device.counts();
    assert_eq!(text(&generator, &[2], &sampled(2, 140)), text(&open(cpu(), None).0, &[2], &sampled(2, 140)));
    let counts = device.counts() - before;
    assert_eq!([Counter::Plans, Counter::Buffers, Counter::BindGroups].map(|counter| counts[counter]), [0; 3]);
}

/// They share one instance, and each run must have its own length.
fn threads_decode_texts_of_their_own(backend: Arc<dyn Backend>) {
    let (generator, _) = &open(backend, None);
    let (on_cpu, _) = &open(cpu(), None);
    std::thread::scope(|scope| {
        for thread in 0..3 {
            let prompt = vec![thread as u32; 1 + 60 * thread];
            let options = sampled(thread as u64, 20);
            scope.spawn(move || assert_eq!(text(generator, &prompt, &options), text(on_cpu, &prompt, &options)));
        }
    });
}

/// A plan at the KV cache's capacity would leave it too little room.
fn a_tensor_may_shrink_as_the_kv_cache_grows(backend: Arc<dyn Backend>) {
    const POSITIONS: usize = 300;
    let (shifted, _) = open(backend, Some(POSITIONS));
    let (plain, _) = open(cpu(), None);
    let [mut found, mut expected] = [shifted, plain].map(|generator| generator.generate(&[4], &sampled(3, 1)).unwrap());
    assert!(found.next().unwrap().is_ok() && expected.next().unwrap().is_ok());
    let [found, expected] = [found, expected].map(|tokens| tokens.logits().unwrap().to_vec::<f32>().unwrap()[0]);
    let shift = (0..POSITIONS - 1).sum::<usize>() as f32;
    assert!((found - expected - shift).abs() < 0.1, "{found} is not {expected} + {shift}");
}

fn main() {
    type Test = fn(Arc<dyn Backend>);
    let anywhere: [(&str, Test); 2] = [
        ("every_warm_token_costs_the_same", every_warm_token_costs_the_same),
        ("logits_are_read_only_when_they_are_asked_for", logits_are_read_only_when_they_are_asked_for),
    ];
    let on_gpus: [(&str, Test); 3] = [
        ("texts_of_other_lengths_share_a_plan", texts_of_other_lengths_share_a_plan),
        ("threads_decode_texts_of_their_own", threads_decode_texts_of_their_own),
        ("a_tensor_may_shrink_as_the_kv_cache_grows", a_tensor_may_shrink_as_the_kv_cache_grows),
    ];
    let mut trials = Vec::new();
    for (name, test) in anywhere {
        trials.push(Trial::test(format!("cpu::{name}"), move || {
            test(cpu());
            Ok(())
        }));
    }
    let adapter =
        tensorweft_tests::expect_if_installed("lavapipe", block_on(tensorweft_wgpu::adapters()).into_iter().next());
    for (name, test) in anywhere.into_iter().chain(on_gpus) {
        // Each opens a device of its own, whose counters are then its own.
        let test_adapter = adapter.clone();
        let run = move || {
            test_adapter
                .map(|adapter| test(block_on(adapter.open(adapter.features)).unwrap()))
                .ok_or("the device is absent".into())
        };
        trials.push(Trial::test(format!("wgpu::{name}"), run).with_ignored_flag(adapter.is_none()));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
