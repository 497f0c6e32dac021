//! What the token loop asks of a device once it is warm: no new program, no new shader, and no copy of the cache.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use libtest_mimic::{Arguments, Trial};
use pollster::block_on;
use tensorweft_compiler::{Backend, Data, DeviceData, Executable, Pending, Placement, Plan, Report};
use tensorweft_graph::{
    Array, Built, DType, Dim, Fact, Graph, Op, Part, Port, Result, Script, Sizes, Source, TensorType, dims,
};
use tensorweft_runtime::{DeviceHandle, GenerateOptions, generate};

const WORDS: usize = 50;
const WIDTH: usize = 64;

/// One layer, whose two heads share their keys, which are its values too.
struct Layer;

impl Part for Layer {
    fn build(&self, facts: &[Fact]) -> Result<Built> {
        let (mut graph, mut random) = (Graph::new(), fastrand::Rng::with_seed(1));
        let [ids, past] = [0, 1].map(|input| graph.input(facts[input].ty()));
        let [table, out] = [[WORDS, WIDTH], [WIDTH, WORDS]].map(|shape| {
            graph.constant(Array::from_vec((0..WORDS * WIDTH).map(|_| random.f32() - 0.5).collect(), &shape).unwrap())
        });
        let x = graph.take(table, ids, 0).and_then(|x| graph.unsqueeze(x, 1))?;
        let present = graph.concat(&[past, x], 2)?;
        let [q, k] = [x, present]
            .map(|each| graph.broadcast(each, &[&dims(&[1, 2]), &graph.shape(each)[2..]].concat()).unwrap());
        let y = graph.attention([q, k, k], None, 1.0, false)?;
        let y = graph.slice(y, 1, Dim::ONE, 1, Dim::ONE).and_then(|y| graph.squeeze(y, &[1]))?;
        graph.outputs = vec![graph.matmul(y, out)?, present];
        Ok(Built::Graph(graph))
    }
}

struct Decoder([Port; 4], Script);

impl Source for Decoder {
    fn name(&self) -> &str {
        "decoder"
    }

    fn inputs(&self) -> &[Port] {
        &self.0[..2]
    }

    fn outputs(&self) -> &[Port] {
        &self.0[2..]
    }

    fn script(&self) -> &Script {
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

fn every_warm_token_costs_the_same(backend: Arc<dyn Backend>) {
    let cache = vec![Dim::ONE, Dim::ONE, Dim::symbol("past"), WIDTH.into()];
    let ports = [
        Port::tensor("input_ids", DType::I64, Some(vec![Dim::ONE, Dim::symbol("new")])),
        Port::tensor("past_key_values.0", DType::F32, Some(cache)),
        Port::tensor("logits", DType::F32, None),
        Port::tensor("present.0", DType::F32, None),
    ];
    let (seen, host) = (Arc::<Mutex<Seen>>::default(), tensorweft_cpu::backend(&Default::default()).unwrap());
    let device = DeviceHandle::new(Arc::new(Watched(backend, seen.clone())), host);
    let generator =
        block_on(generate::new(Arc::new(Decoder(ports, Script::of(Arc::new(Layer), 2, 2))), &device)).unwrap();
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

fn main() {
    let cpu = Some(tensorweft_cpu::backend(&Default::default()).unwrap());
    let wgpu = block_on(tensorweft_wgpu::adapters()).first().map(|own| block_on(own.open(own.features)).unwrap());
    let trial = |(name, backend): (&str, Option<Arc<dyn Backend>>)| {
        let absent = backend.is_none();
        let run = move || backend.map(every_warm_token_costs_the_same).ok_or("the device is absent".into());
        Trial::test(format!("{name}::every_warm_token_costs_the_same"), run).with_ignored_flag(absent)
    };
    libtest_mimic::run(&Arguments::from_args(), [("cpu", cpu), ("wgpu", wgpu)].map(trial).into()).exit();
}
