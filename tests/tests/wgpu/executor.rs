//! The executor's own promises: what lasts from run to run, and what is refused.

use std::sync::Arc;

use pollster::block_on;
use tensorweft_compiler::{Backend, Data, Executable, plan_for};
use tensorweft_graph::{Array, DType, Dim, ErrorKind, Graph, MapOp, Op, ReduceOp, Result, Sizes, TensorType, Value};
use tensorweft_kernels::{GpuPlan, Target, offline};
use tensorweft_wgpu::Adapter;

type Test = fn(&Adapter);

macro_rules! tests {
    ($($name:ident,)*) => {
        pub const TESTS: &[(&str, Test)] = &[$((stringify!($name), $name),)*];
    };
}

tests! {
    threads_share_an_executable,
    outputs_feed_later_runs_and_stay_as_they_were,
    shapes_change_without_new_shaders,
    a_grid_of_many_workgroups_is_folded,
    a_heavy_kernel_is_launched_in_pieces,
    a_large_weight_arrives_whole,
    the_profile_times_each_launch,
    the_offline_report_is_the_real_one,
    what_is_past_a_limit_is_refused,
    foreign_and_misshapen_inputs_are_refused,
    a_lost_device_is_an_error,
}

fn open(adapter: &Adapter) -> Arc<dyn Backend> {
    block_on(adapter.open(adapter.features)).unwrap()
}

fn load(backend: &dyn Backend, build: impl FnOnce(&mut Graph) -> Result<Value>) -> Box<dyn Executable> {
    let mut graph = Graph::new();
    graph.outputs = vec![build(&mut graph).unwrap()];
    backend.load(plan_for(&graph, backend.max_buffers(), true)).unwrap()
}

fn n() -> Dim {
    Dim::symbol("n")
}

fn sizes(n: usize) -> Sizes {
    Sizes::from([("n".into(), n as i64)])
}

/// `x + Σx` for an i32 vector, through a temporary.
fn add_total(graph: &mut Graph) -> Result<Value> {
    let x = graph.input(TensorType::new(DType::I32, vec![n()]));
    let total = graph.reduce(ReduceOp::Sum, x, &[0])?;
    graph.map(MapOp::Add, &[x, total])
}

fn filled(value: i32, len: usize) -> Data {
    Data::Host(Array::from_vec(vec![value; len], &[len]).unwrap())
}

fn run(executable: &dyn Executable, input: &Data) -> Data {
    executable.run(&sizes(input.shape()[0]), std::slice::from_ref(input)).unwrap().remove(0)
}

fn values<T: tensorweft_graph::Element>(data: &Data) -> Vec<T> {
    block_on(data.read()).unwrap().to_vec().unwrap()
}

fn threads_share_an_executable(adapter: &Adapter) {
    let executable = load(&*open(adapter), add_total);
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let executable = &*executable;
            scope.spawn(move || {
                for round in 0..40 {
                    let (value, len) = (thread * 100 + round, 300 + round as usize % 2);
                    assert_eq!(
                        values::<i32>(&run(executable, &filled(value, len))),
                        vec![value * (len as i32 + 1); len]
                    );
                }
            });
        }
    });
}

fn outputs_feed_later_runs_and_stay_as_they_were(adapter: &Adapter) {
    let backend = open(adapter);
    let executable = load(&*backend, add_total);
    let first = backend.upload(&Array::from_vec(vec![1, 1], &[2]).unwrap()).unwrap();
    let chain: Vec<Data> = std::iter::successors(Some(first), |x| Some(run(&*executable, x))).take(12).collect();
    drop(executable);
    for (power, data) in (0..).zip(&chain) {
        assert!(matches!(data, Data::Device(data) if backend.holds(&**data)));
        assert_eq!(values::<i32>(data), [3i32.pow(power); 2]);
    }
}

fn shapes_change_without_new_shaders(adapter: &Adapter) {
    let executable = load(&*open(adapter), add_total);
    let sources = |len| executable.report(&sizes(len)).unwrap().launches.into_iter().map(|launch| launch.source);
    // More shapes than the executable keeps, twice over.
    for len in (0..40).chain(0..40).map(|step| step * 37) {
        assert_eq!(values::<i32>(&run(&*executable, &filled(2, len))), vec![2 * (len as i32 + 1); len]);
        assert!(len == 0 || sources(len).eq(sources(1)));
    }
}

fn a_grid_of_many_workgroups_is_folded(adapter: &Adapter) {
    // One thread for each element, since a symbolic length is not known to divide by four.
    let len = 256 * 70_001 + 3;
    let executable = load(&*open(adapter), |graph| {
        let positions = graph.push(Op::Iota(n()), &[])?;
        graph.cast(positions, DType::U32)
    });
    assert!(values::<u32>(&executable.run(&sizes(len), &[]).unwrap()[0]).into_iter().eq(0..len as u32));
}

fn a_heavy_kernel_is_launched_in_pieces(adapter: &Adapter) {
    // The estimate takes every branch. With small operands, a 64-bit division skips its long loop and so is quick.
    let len = 16_000_000;
    let build = |graph: &mut Graph| {
        let positions = graph.push(Op::Iota(n()), &[])?;
        let moved = graph.push(Op::Size(n()), &[]).and_then(|len| graph.map(MapOp::Add, &[positions, len]))?;
        let thirds = graph.map_scalar(MapOp::Div, moved, 3)?;
        graph.map_scalar(MapOp::Rem, thirds, 1001).and_then(|x| graph.cast(x, DType::U32))
    };
    let mut graph = Graph::new();
    graph.outputs = vec![build(&mut graph).unwrap()];
    let (plan, _) = GpuPlan::new(plan_for(&graph, 8, true), Target::Wgsl(adapter.features), Default::default());
    assert!(plan.schedule(&sizes(len)).unwrap().dispatches[0].pieces(tensorweft_wgpu::SUBMIT_BUDGET).count() > 1);

    let output = load(&*open(adapter), build).run(&sizes(len), &[]).unwrap().remove(0);
    assert!(values::<u32>(&output).into_iter().eq((len as u32..2 * len as u32).map(|moved| moved / 3 % 1001)));
}

fn a_large_weight_arrives_whole(adapter: &Adapter) {
    let len = (33 << 20) + 3;
    let bytes = (0..len).map(|at| (at % 251) as u8).collect();
    let Data::Device(data) = open(adapter).upload(&Array::from_vec::<u8>(bytes, &[len]).unwrap()).unwrap() else {
        panic!("the array stayed on the host");
    };
    let read = block_on(data.read()).unwrap();
    assert!(read.bytes().iter().copied().eq((0..len).map(|at| (at % 251) as u8)));
}

fn the_profile_times_each_launch(adapter: &Adapter) {
    let executable = load(&*open(adapter), add_total);
    let times = block_on(executable.profile(&sizes(100_000), &[filled(1, 100_000)])).unwrap();
    assert_eq!(times.len(), executable.report(&sizes(100_000)).unwrap().launches.len());
    assert_eq!(times.len(), 3);
    assert!(times.iter().any(|time| !time.is_zero()));
}

fn the_offline_report_is_the_real_one(adapter: &Adapter) {
    let [real, offline] =
        [open(adapter), offline(Target::Wgsl(adapter.features))].map(|backend| load(&*backend, add_total));
    let report = |executable: &dyn Executable| format!("{:?}", executable.report(&sizes(999)).unwrap());
    assert_eq!(report(&*real), report(&*offline));
    assert_eq!(offline.run(&sizes(1), &[filled(1, 1)]).err().unwrap().kind(), ErrorKind::DeviceUnavailable);
}

fn what_is_past_a_limit_is_refused(adapter: &Adapter) {
    let backend = open(adapter);
    let positions = load(&*backend, |graph| graph.push(Op::Iota(n()), &[]));
    let refusal = |executable: &dyn Executable, len: usize| executable.run(&sizes(len), &[]).err().unwrap().to_string();
    assert!(refusal(&*positions, 1 << 31).contains("index at most 2147483647"));
    if let len @ ..0x7fff_ffff = adapter.max_tensor_bytes as usize / 8 + 1 {
        assert!(refusal(&*positions, len).contains(&format!("limit of {}", adapter.max_tensor_bytes)));
    }
    if adapter.name.contains("llvmpipe") {
        let running = load(&*backend, |graph| {
            let ones = graph.full(DType::U8, 1, &[n()])?;
            graph.scan(ReduceOp::Max, ones, 0)
        });
        assert!(refusal(&*running, 20_000_000).contains("stops at 65535"));
    }
    assert_eq!(values::<i64>(&positions.run(&sizes(3), &[]).unwrap()[0]), [0, 1, 2]);
}

fn foreign_and_misshapen_inputs_are_refused(adapter: &Adapter) {
    let executable = load(&*open(adapter), add_total);
    let foreign = open(adapter).upload(&Array::from_vec(vec![1, 1], &[2]).unwrap()).unwrap();
    for inputs in [&[foreign][..], &[filled(1, 1)], &[]] {
        assert_eq!(executable.run(&sizes(2), inputs).err().unwrap().kind(), ErrorKind::InvalidInput);
    }
}

fn a_lost_device_is_an_error(adapter: &Adapter) {
    let (backend, device) = block_on(adapter.open_with_device(adapter.features)).unwrap();
    let executable = load(&*backend, add_total);
    let output = run(&*executable, &filled(1, 2));
    device.destroy();
    let reads = [(); 2].map(|()| block_on(output.read()).err());
    for error in reads.into_iter().chain([executable.run(&sizes(2), &[filled(1, 2)]).err()]) {
        let error = error.unwrap();
        assert_eq!(error.kind(), ErrorKind::DeviceUnavailable, "{error}");
    }
}
