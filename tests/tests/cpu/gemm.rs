//! What only the CPU's GEMMs do: pack weights, round to bf16, and cut bytes into tiles of AMX.

use libtest_mimic::Failed;
use pollster::block_on;
use tensorweft_compiler::Data;
use tensorweft_graph::{Array, Composite, DType, Op, Result, Scalar, Value, Window, dims, reference};
use tensorweft_runtime::{DeviceHandle, Program};
use tensorweft_tests::{Builder, Family, compare};

/// Past the tasks and the groups of panels, with rows that a tile can read in place and rows that it cannot.
pub const LARGE_BYTES: Family = Family { name: "large_integer_products", count: 4, build: large_bytes };

fn large_bytes(case: &mut Builder) -> Result<Vec<Value>> {
    let [m, k, n] = [[70, 128, 150], [290, 70, 40], [37, 1024, 200], [33, 2301, 130]][case.number % 4];
    let x = Array::from_vec((0..m * k).map(|_| case.rng.u8(..)).collect(), &[m, k])?;
    let weights = Array::from_vec((0..k * n).map(|_| case.rng.i8(..)).collect(), &[k, n])?;
    let zeros = Array::from_vec(vec![(case.number % 2) as f32; n], &[1, n])?;
    let operands =
        [case.input(x), case.graph.constant(weights), case.graph.constant(zeros), case.graph.scalar(DType::F32, 7)];
    Ok(vec![case.graph.push(Op::Composite(Composite::Integer { gemm: Box::new(Composite::MatMul) }), &operands)?])
}

fn integers(case: &mut Builder, shape: &[usize]) -> Result<Array> {
    Array::from_scalars(DType::F32, shape, case.array(DType::I32, shape).scalars().map(|x| x.as_f64().into()))
}

fn conv(case: &mut Builder, x: Value, filter: Array, stride: usize, groups: usize) -> Result<Value> {
    let window = Window { strides: vec![stride; 2], pads: vec![(1, 1); 2], ..Window::new(&[3, 3]) };
    let filter = case.graph.constant(filter);
    case.graph.push(Op::Composite(Composite::Conv { window, groups }), &[x, filter])
}

pub fn run(program: &Program, inputs: &[Array]) -> Result<Vec<Array>> {
    let outputs = block_on(program.run(inputs.iter().cloned().map(Data::Host).collect()))?;
    outputs.iter().map(|output| block_on(output.read())).collect()
}

pub fn threads_may_pack_the_same_weights(device: &DeviceHandle) -> Result<(), Failed> {
    fn build(case: &mut Builder) -> Result<Vec<Value>> {
        let (x, row) = (case.dense(DType::F32, &dims(&[1, 16, 16, 32])), case.dense(DType::F32, &dims(&[1, 1000])));
        let mut outputs = large_bytes(case)?;
        for (depth, stride) in [(32, 1), (32, 2), (1, 1)] {
            let filter = case.array(DType::F32, &[32, 3, 3, depth]);
            outputs.push(conv(case, x, filter, stride, 32 / depth)?);
        }
        let matrix = case.array(DType::F32, &[1000, 1100]);
        let matrix = case.graph.constant(matrix);
        outputs.push(case.graph.matmul(row, matrix)?);
        Ok(outputs)
    }
    let case = Family { name: "packed_by_two_threads", count: 1, build }.case(0);
    let compile_and_run = || run(&Program::compile(case.graph.clone(), device, true)?, &case.inputs);
    let both =
        std::thread::scope(|scope| [(); 2].map(|()| scope.spawn(compile_and_run)).map(|thread| thread.join().unwrap()));
    let expected = reference::evaluate(&case.graph, &case.inputs)?;
    for outputs in both {
        for (found, expected) in outputs?.iter().zip(&expected) {
            compare(found, expected, 1e-5, 1000f64.sqrt())?;
        }
    }
    Ok(())
}

/// Small integers are exact in bf16, and their sums in f32. The inputs are a little off them, which rounding undoes.
pub fn operands_are_rounded_to_bf16(device: &DeviceHandle) -> Result<(), Failed> {
    fn build(case: &mut Builder) -> Result<Vec<Value>> {
        // Sizes at which bf16 is the faster, and so is used.
        let [depth, width] = [case.rng.usize(30..50), case.rng.usize(81..97)];
        let product = if case.number.is_multiple_of(3) {
            let (x, filter) = (integers(case, &[1, 17, 15, depth])?, integers(case, &[width, 3, 3, depth])?);
            let x = case.input(x);
            conv(case, x, filter, 2, 1)?
        } else {
            let (height, depth) = (case.rng.usize(85..130), [0, 3, 11][case.number % 3] * depth);
            let (x, weights) = (integers(case, &[height, depth])?, integers(case, &[depth, width])?);
            let (x, weights) = (case.input(x), case.graph.constant(weights));
            case.graph.matmul(x, weights)?
        };
        let bias = integers(case, &[width]).map(|bias| case.graph.constant(bias))?;
        Ok(vec![case.graph.map(tensorweft_graph::MapOp::Add, &[product, bias])?])
    }
    for case in (Family { name: "bf16", count: 9, build }).cases() {
        let exact = &case.inputs[0];
        let off =
            Array::from_scalars(DType::F32, exact.shape(), exact.scalars().map(|x| Scalar::from(x.as_f64() * 0.9995)))?;
        let found = run(&Program::compile(case.graph.clone(), device, true)?, &[off])?;
        compare(&found[0], &reference::evaluate(&case.graph, &case.inputs)?[0], 0.0, 0.0)
            .map_err(|problem| format!("{}: {problem}", case.name))?;
    }
    Ok(())
}
