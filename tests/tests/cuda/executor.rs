//! What lasts from run to run: graphs, pooled memory, and arrays left on the card.

use pollster::block_on;
use tensorweft_compiler::retention::{LARGE_BYTES, MAX_AGE, TICK};
use tensorweft_compiler::{Counter, Data, plan_for};
use tensorweft_graph::{Array, DType, Dim, Graph, MapOp, ReduceOp, Sizes, TensorType};
use tensorweft_runtime::{DeviceHandle, Program};
use tensorweft_tests::standin::Scenario;

use crate::{GRAPH_LAUNCH, TWO_CARDS, backend, device, open, run};

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |name: &str, body: fn()| Scenario::new(format!("executor::{name}"), body).with("TRACE", 1);
    vec![
        scenario("warm_runs_replay_graphs", changing_inputs_and_shapes).logs(GRAPH_LAUNCH, 20),
        scenario("runs_go_on_without_graphs", changing_inputs_and_shapes)
            .with("FAULT", "no-graphs")
            .logs("note: kernels are launched one by one", 1),
        scenario("threads_share_a_program", threads_share_a_program).logs(GRAPH_LAUNCH, 1),
        scenario("unread_outputs_feed_later_runs", unread_outputs_feed_later_runs),
        scenario("large_arrays_pass_through_the_pinned_ring", large_arrays_pass_through_the_pinned_ring),
        scenario("large_idle_memory_goes_back", large_idle_memory_goes_back),
        scenario("the_profile_times_each_launch", the_profile_times_each_launch),
        scenario("two_cards_hand_arrays_over", two_cards_hand_arrays_over).with("CARDS", TWO_CARDS),
    ]
}

/// `x + Σx` for an i32 vector of any length, in two launches with a temporary between them.
fn add_total() -> Graph {
    let mut graph = Graph::new();
    let x = graph.input(TensorType::new(DType::I32, vec![Dim::symbol("n")]));
    let total = graph.reduce(ReduceOp::Sum, x, &[0]).unwrap();
    graph.outputs = vec![graph.map(MapOp::Add, &[x, total]).unwrap()];
    graph
}

pub fn program(device: &DeviceHandle) -> Program {
    Program::compile(add_total(), device, true).unwrap()
}

pub fn counting(first: i32, len: usize) -> Array {
    Array::from_vec((first..).take(len).collect(), &[len]).unwrap()
}

#[track_caller]
pub fn assert_total_added(output: &Array, first: i32, len: usize) {
    let total = (first..).take(len).fold(0, i32::wrapping_add);
    assert!(output.to_vec::<i32>().unwrap().into_iter().eq((first..).take(len).map(|x| x.wrapping_add(total))));
}

#[track_caller]
pub fn assert_runs(program: &Program, first: i32, len: usize) {
    assert_total_added(&run(program, &[counting(first, len)]).unwrap(), first, len);
}

fn changing_inputs_and_shapes() {
    let program = program(&device());
    // The first two lengths share their blocks, and so every address. The long one moves the arena.
    for (round, len) in (0..).zip([300, 301, 300, 0, 70_000, 301, 300, 70_000].into_iter().flat_map(|len| [len; 5])) {
        assert_runs(&program, round, len);
    }
    // More shapes than a program keeps, twice over.
    (1..40).chain(1..40).for_each(|len| assert_runs(&program, -7, len));
}

fn threads_share_a_program() {
    let program = &program(&device());
    std::thread::scope(|scope| {
        for thread in 0..4 {
            scope.spawn(move || {
                (0..60).for_each(|round| assert_runs(program, 100 * thread + round, 300 + round as usize % 2))
            });
        }
    });
}

fn unread_outputs_feed_later_runs() {
    let program = program(&device());
    let step = |x: &Data| block_on(program.run(vec![x.clone()])).unwrap().remove(0);
    let ones = Data::Host(Array::from_vec(vec![1, 1], &[2]).unwrap());
    // Every other output is dropped while its run is still queued, so its memory is used again.
    let chain: Vec<Data> = std::iter::successors(Some(ones), |x| Some(step(&step(x)))).take(9).collect();
    drop(program);
    for (power, data) in (0..).zip(&chain) {
        assert_eq!(block_on(data.read()).unwrap().to_vec::<i32>().unwrap(), [9i32.pow(power); 2]);
    }
}

fn large_arrays_pass_through_the_pinned_ring() {
    let (backend, arrays) =
        (backend(0, false).unwrap(), [counting(1, 5), counting(2, 5_500_001), counting(3, 2_000_000), counting(4, 9)]);
    let uploaded = arrays.each_ref().map(|array| backend.upload(array).unwrap());
    for (data, array) in uploaded.iter().zip(&arrays) {
        assert!(matches!(data, Data::Device(_)) && block_on(data.read()).unwrap().bytes()[..] == array.bytes()[..]);
    }
}

fn the_profile_times_each_launch() {
    let (backend, sizes) = (backend(0, false).unwrap(), Sizes::from([("n".into(), 100_000)]));
    let executable = backend.load(plan_for(&add_total(), backend.max_buffers(), true)).unwrap();
    let times = block_on(executable.profile(&sizes, &[Data::Host(counting(0, 100_000))])).unwrap();
    assert_eq!(times.len(), executable.report(&sizes).unwrap().launches.len());
    assert!(times.len() > 1 && times.iter().all(|time| !time.is_zero()));
}

fn two_cards_hand_arrays_over() {
    let programs = [0, 1].map(|ordinal| program(&open(ordinal, false).unwrap()));
    let mut data = Data::Host(Array::from_vec(vec![1, 1], &[2]).unwrap());
    for program in programs.iter().cycle().take(6) {
        data = block_on(program.run(vec![data])).unwrap().remove(0);
    }
    assert_eq!(block_on(data.read()).unwrap().to_vec::<i32>().unwrap(), [729; 2]);
}

fn large_idle_memory_goes_back() {
    let backend = backend(0, false).unwrap();
    let allocates = || {
        let before = backend.counts()[Counter::Buffers];
        backend.allocate(DType::U8, &[LARGE_BYTES]).unwrap();
        backend.counts()[Counter::Buffers] > before
    };
    // The first few also pin staging memory.
    assert!((0..8).any(|_| !allocates()));
    // A busy machine's timer may be late.
    assert!([2, 8].into_iter().any(|patience| {
        std::thread::sleep(TICK * MAX_AGE as u32 * patience);
        allocates()
    }));
}
