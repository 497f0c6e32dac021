//! The programs of a model share one copy of its weights, whatever the passes make of them.

use pollster::block_on;
use tensorweft_compiler::{Counter, Data, Role, compile};
use tensorweft_graph::{
    Activations, Array, Composite, DType, Dim, Graph, MapOp, Op, Result, Value, WeightFormat, Window, dims, reference,
};
use tensorweft_runtime::{DeviceHandle, Program};
use tensorweft_tests::standin::Scenario;
use tensorweft_tests::{Builder, Case, Family, compare};

use crate::Device;
use crate::work::{Form, Inference};

/// Large enough that no matrix is known by its content, or folded as it is compiled.
const K: usize = 288;
const N: usize = 256;

/// Each takes rows of `K` floats, and has weights that reach the device in a way of their own.
const LAYERS: [Family; 8] = [
    Family { name: "plain", count: 1, build: plain },
    Family { name: "qkv", count: 1, build: qkv },
    Family { name: "batch_norm", count: 1, build: batch_norm },
    Family { name: "folded", count: 1, build: folded },
    Family { name: "widened", count: 1, build: widened },
    Family { name: "four_bits", count: 1, build: four_bits },
    Family { name: "integer", count: 1, build: integer },
    Family { name: "two_views", count: 1, build: two_views },
];

pub fn scenarios() -> Vec<Scenario> {
    let mut scenarios = Vec::new();
    for device in Device::ALL {
        scenarios.push(device.scenario("weights_are_packed_once", weights_are_packed_once));
        scenarios.push(device.scenario("other_weights_are_told_apart", other_weights_are_told_apart));
        scenarios.push(device.scenario("variants_share_weights", variants_share_weights));
    }
    scenarios.push(Device::Cpu.scenario("half_weights_stay_16_bits", half_weights_stay_16_bits));
    scenarios.push(Scenario::new("derived_weights_are_not_computed_by_the_compiler", derived_weights_wait));
    scenarios
}

fn rows(case: &mut Builder) -> Value {
    let x = case.array(DType::F32, &[2, K]);
    case.magnitude = (K as f64).sqrt();
    case.input_as(&[Dim::symbol("rows"), K.into()], x)
}

fn weight(case: &mut Builder, dtype: DType, shape: &[usize]) -> Value {
    let array = case.array(dtype, shape);
    case.graph.constant(array)
}

fn plain(case: &mut Builder) -> Result<Vec<Value>> {
    let x = rows(case);
    let matrix = weight(case, DType::F32, &[K, N]);
    Ok(vec![case.graph.matmul(x, matrix)?])
}

fn qkv(case: &mut Builder) -> Result<Vec<Value>> {
    let x = rows(case);
    let matrices = [(); 3].map(|()| weight(case, DType::F32, &[K, 32]));
    matrices.into_iter().map(|matrix| case.graph.matmul(x, matrix)).collect()
}

/// One filter under two scales.
fn batch_norm(case: &mut Builder) -> Result<Vec<Value>> {
    let x = rows(case);
    let image = case.graph.reshape(x, &[case.graph.shape(x)[0].clone(), 1.into(), 1.into(), K.into()])?;
    let filter = weight(case, DType::F32, &[32, 1, 1, K]);
    let conv = Op::Composite(Composite::Conv { window: Window::new(&[1, 1]), groups: 1 });
    let mut outputs = Vec::new();
    for image in [image, case.graph.map(MapOp::Abs, &[image])?] {
        let scale = weight(case, DType::F32, &[32]);
        let filtered = case.graph.push(conv.clone(), &[image, filter])?;
        outputs.push(case.graph.map(MapOp::Mul, &[filtered, scale])?);
    }
    Ok(outputs)
}

/// Two functions of the same constants.
fn folded(case: &mut Builder) -> Result<Vec<Value>> {
    let x = rows(case);
    let terms = [(); 2].map(|()| weight(case, DType::F32, &[K, N]));
    let mut outputs = Vec::new();
    for op in [MapOp::Add, MapOp::Sub] {
        let matrix = case.graph.map(op, &terms)?;
        outputs.push(case.graph.matmul(x, matrix)?);
    }
    Ok(outputs)
}

fn widened(case: &mut Builder) -> Result<Vec<Value>> {
    let x = rows(case);
    let halves = weight(case, [DType::BF16, DType::F16][case.number % 2], &[N, K]);
    let matrix = case.graph.cast(halves, DType::F32)?;
    let matrix = case.graph.transpose(matrix)?;
    Ok(vec![case.graph.matmul(x, matrix)?])
}

fn four_bits(case: &mut Builder) -> Result<Vec<Value>> {
    let x = rows(case);
    let quants = weight(case, DType::U8, &[K / 2, N]);
    let [zeros, scales] = [(); 2].map(|()| weight(case, DType::F32, &[K / 16, N]));
    let format = WeightFormat::Uint4 { block: 16 };
    let gemm = Composite::Quantised { gemm: Box::new(Composite::MatMul), format, activations: Activations::Float };
    case.magnitude *= 4.0;
    Ok(vec![case.graph.push(Op::Composite(gemm), &[x, quants, zeros, scales])?])
}

/// The same bytes under two zero points.
fn integer(case: &mut Builder) -> Result<Vec<Value>> {
    let x = rows(case);
    let above = case.graph.map_scalar(MapOp::Less, x, 0.0)?;
    let bytes = case.graph.cast(above, DType::U8)?;
    let quants = weight(case, DType::I8, &[K, N]);
    let zero = case.graph.scalar(DType::F32, 0);
    let mut outputs = Vec::new();
    for zero_point in [0, 3] {
        let zeros = case.graph.full(DType::F32, zero_point, &dims(&[1, N]))?;
        let gemm = Composite::Integer { gemm: Box::new(Composite::MatMul) };
        outputs.push(case.graph.push(Op::Composite(gemm), &[bytes, quants, zeros, zero])?);
    }
    Ok(outputs)
}

fn two_views(case: &mut Builder) -> Result<Vec<Value>> {
    let x = rows(case);
    let square = weight(case, DType::F32, &[K, K]);
    let transposed = case.graph.transpose(square)?;
    Ok(vec![case.graph.matmul(x, square)?, case.graph.matmul(x, transposed)?])
}

/// The program, and the bytes that were packed for it. Runs are right, and pack nothing.
fn checked(case: &Case, device: &DeviceHandle, precision: f64) -> (Program, u64) {
    let packed = || device.counts()[Counter::BytesPacked];
    let before = packed();
    let program = Program::compile(case.graph.clone(), device, true).unwrap();
    let loaded = packed();
    let expected = reference::evaluate(&case.graph, &case.inputs).unwrap();
    for _ in 0..2 {
        let outputs = block_on(program.run(case.inputs.iter().cloned().map(Data::Host).collect())).unwrap();
        for (output, expected) in outputs.iter().zip(&expected) {
            let found = block_on(output.read()).unwrap();
            assert_eq!(compare(&found, expected, precision, case.magnitude), Ok(()), "{}", case.name);
        }
    }
    assert_eq!(packed(), loaded, "{}", case.name);
    (program, loaded - before)
}

fn weights_are_packed_once(device: &DeviceHandle) {
    for case in LAYERS.map(|family| family.case(0)) {
        let (first, packed) = checked(&case, device, 1e-5);
        assert!(packed > 0, "{}", case.name);
        let (second, packed_again) = checked(&case, device, 1e-5);
        assert_eq!(packed_again, 0, "{}", case.name);
        drop(first);
        assert_eq!(checked(&case, device, 1e-5).1, 0, "{}", case.name);
        drop(second);
        assert!(checked(&case, device, 1e-5).1 > 0, "{} outlived its programs", case.name);
    }
}

/// Each model's arrays are freed while its program lives, so the next one's may well have their addresses.
fn other_weights_are_told_apart(device: &DeviceHandle) {
    let mut programs = Vec::new();
    for family in LAYERS {
        for number in 0..2 {
            let (program, packed) = checked(&family.case(number), device, 1e-5);
            assert!(packed > 0, "{}", family.name);
            programs.push(program);
        }
    }
}

/// The model is compiled again for each number of rows.
fn variants_share_weights(device: &DeviceHandle) {
    let inference = Inference::new(Form::Specialised, device);
    let mut rng = fastrand::Rng::with_seed(1);
    inference.check(2, &mut rng);
    let packed = device.counts()[Counter::BytesPacked];
    for _ in 0..2 {
        (2..12).for_each(|rows| inference.check(rows, &mut rng));
    }
    assert!(packed > 0);
    assert_eq!(device.counts()[Counter::BytesPacked], packed);
    assert_eq!(inference.builds(), 10);
}

fn half_weights_stay_16_bits(device: &DeviceHandle) {
    fn halves(case: &mut Builder) -> Result<Vec<Value>> {
        let dtype = [DType::BF16, DType::F16][case.number % 2];
        let x = case.dense(dtype, &dims(&[[1, 7][case.number / 2], K]));
        let matrix = weight(case, dtype, &[K, N]);
        Ok(vec![case.graph.matmul(x, matrix)?])
    }
    let of_halves = Family { name: "halves", count: 4, build: halves };
    let cast = Family { name: "cast", count: 2, build: widened };
    for (family, precision) in [(of_halves, 8e-3), (cast, 1e-5)] {
        for number in 0..family.count {
            let (_, packed) = checked(&family.case(number), device, precision);
            assert!((2 * K * N..2 * K * N * 11 / 10).contains(&(packed as usize)), "{packed} bytes");
        }
    }
}

/// So a back end whose store has them never computes them.
fn derived_weights_wait() {
    let cpu = tensorweft_cpu::backend(&Default::default()).unwrap();
    let matrices = |graph: Graph| -> Vec<Array> {
        let plan = compile(graph, &*cpu, &*cpu, true).unwrap().remove(0).body;
        let constants = plan.buffers.into_iter().filter_map(|buffer| match buffer.role {
            Role::Constant(array) if array.len() > N => Some(array),
            _ => None,
        });
        constants.collect()
    };
    let fused_qkv = tensorweft_compiler::passes::fuse_qkv(LAYERS[1].case(0).graph).unwrap();
    for graph in [fused_qkv, LAYERS[2].case(0).graph, LAYERS[3].case(0).graph] {
        let matrices = matrices(graph);
        assert!(!matrices.is_empty() && matrices.iter().all(|matrix| matrix.bytes().is_pending()));
    }
}
