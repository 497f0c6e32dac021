//! The faults that random graphs have found, each at its smallest and with its right values. A seed would not keep
//! them, since any new step changes every graph.

use pollster::block_on;
use tensorweft_compiler::Data;
use tensorweft_graph::{Array, Composite, DType, Dim, MapOp, Op, ReduceOp, Result, Scalar, Value, Window, dims};
use tensorweft_runtime::{DeviceHandle, Program};

use crate::{Builder, Family};

type Build = fn(&mut Builder) -> Result<Vec<Value>>;

/// With the elements of all outputs.
const MENDED: &[(&str, Build, &[f64])] = &[
    ("a scatter joins halves in f32", scatter_of_halves, &[2048.0 + 8.0, 256.0 + 8.0, 1.0]),
    ("attention in f64 keeps its scale", attention_in_f64, &[0.574_442_516_811_659]),
    ("a conv of nothing but padding has gradients", conv_of_padding, &[0.0; 3]),
    ("a matmul with a matrix of open size has second gradients", open_matrix, &[3.0, 3.0, 3.0, 3.0]),
    ("nothing cancels an infinity", cancelled_infinities, &[f64::NAN; 5]),
    ("the mean of nothing is NaN", mean_of_nothing, &[f64::NAN]),
    ("GELU is exact near zero", gelu_near_zero, &[0.5 / (1 << 30) as f64]),
];

pub fn assert_mended(device: &DeviceHandle) {
    for &(name, build, expected) in MENDED {
        let case = Family { name, count: 1, build }.case(0);
        let program = Program::compile(case.graph, device, true).expect(name);
        let outputs = block_on(program.run(case.inputs.into_iter().map(Data::Host).collect())).expect(name);
        let arrays: Vec<Array> = outputs.iter().map(|output| block_on(output.read()).expect(name)).collect();
        let found: Vec<f64> = arrays.iter().flat_map(Array::scalars).map(Scalar::as_f64).collect();
        let close = |(found, expected): (&f64, &f64)| {
            (found - expected).abs() <= 1e-14 * expected.abs() || (found.is_nan() && expected.is_nan())
        };
        assert!(found.len() == expected.len() && found.iter().zip(expected).all(close), "{name}: got {found:?}");
    }
}

fn array(dtype: DType, shape: &[usize], values: &[f64]) -> Result<Array> {
    Array::from_scalars(dtype, shape, values.iter().map(|&value| value.into()))
}

fn input(case: &mut Builder, dtype: DType, shape: &[usize], values: &[f64]) -> Result<Value> {
    Ok(case.input(array(dtype, shape, values)?))
}

/// Each 1 is half a step of the sum, and the product passes the largest f16 on its way.
fn scatter_of_halves(case: &mut Builder) -> Result<Vec<Value>> {
    let mut join = |dtype, op, first: f64, updates: &[f64]| {
        let (data, shape) = (input(case, dtype, &[1], &[first])?, [updates.len()]);
        let (indices, updates) = (case.graph.full(DType::I64, 0, &dims(&shape))?, input(case, dtype, &shape, updates)?);
        case.graph.scatter([data, indices, updates], 0, Some(op))
    };
    Ok(vec![
        join(DType::F16, ReduceOp::Sum, 2048.0, &[1.0; 8])?,
        join(DType::BF16, ReduceOp::Sum, 256.0, &[1.0; 8])?,
        join(DType::F16, ReduceOp::Product, 1024.0, &[1024.0, 1.0 / 1024.0, 1.0 / 1024.0])?,
    ])
}

/// The sigmoid of 0.3, which is no f32.
fn attention_in_f64(case: &mut Builder) -> Result<Vec<Value>> {
    let q = input(case, DType::F64, &[1, 1], &[1.0])?;
    let [k, v] = [[1, 2], [2, 1]].map(|shape| input(case, DType::F64, &shape, &[1.0, 0.0]));
    let graph = &mut case.graph;
    let scores = graph.matmul(q, k?).and_then(|scores| graph.map_scalar(MapOp::Mul, scores, 0.3))?;
    Ok(vec![graph.softmax(scores, 1).and_then(|weights| graph.matmul(weights, v?))?])
}

/// The gradients of the sum of `y`.
fn gradients(case: &mut Builder, y: Value, inputs: &[Value]) -> Result<Vec<Value>> {
    let ones = case.graph.full(case.graph.dtype(y), 1, &Vec::from(case.graph.shape(y)))?;
    Ok(case.graph.gradients(y, ones, inputs)?.into_iter().flatten().collect())
}

fn conv_of_padding(case: &mut Builder) -> Result<Vec<Value>> {
    let (x, w) = (input(case, DType::F32, &[1, 0, 1], &[])?, input(case, DType::F32, &[1, 3, 1], &[1.0; 3])?);
    let window = Window { pads: vec![(2, 1)], ..Window::new(&[3]) };
    let y = case.graph.push(Op::Composite(Composite::Conv { window, groups: 1 }), &[x, w])?;
    gradients(case, y, &[x, w])
}

/// The gradient of `w` has each element of `x` once for each of its columns.
fn open_matrix(case: &mut Builder) -> Result<Vec<Value>> {
    let x = input(case, DType::F32, &[2, 2], &[1.0, 2.0, 3.0, 4.0])?;
    let w = case.input_as(&[2.into(), Dim::symbol("n")], array(DType::F32, &[2, 3], &[1.0; 6])?);
    let y = case.graph.matmul(x, w)?;
    let first = gradients(case, y, &[w])?[0];
    gradients(case, first, &[x])
}

fn cancelled_infinities(case: &mut Builder) -> Result<Vec<Value>> {
    let (x, zero) = (input(case, DType::F32, &[1], &[f64::INFINITY])?, input(case, DType::F32, &[1], &[0.0])?);
    let graph = &mut case.graph;
    let (never, masked) = (graph.full(DType::Bool, 0, &dims(&[1]))?, graph.scalar(DType::F32, f64::NEG_INFINITY));
    let masked = graph.map(MapOp::Select, &[never, zero, masked])?;
    Ok(vec![
        graph.map_scalar(MapOp::Mul, x, 0.0)?,
        graph.map(MapOp::Sub, &[x, x])?,
        graph.map(MapOp::Div, &[zero, zero])?,
        graph.softmax(x, 0)?,
        graph.softmax(masked, 0)?,
    ])
}

fn mean_of_nothing(case: &mut Builder) -> Result<Vec<Value>> {
    let x = input(case, DType::F32, &[0, 3], &[])?;
    Ok(vec![case.graph.reduce(ReduceOp::Mean, x, &[0, 1])?])
}

/// Half of `x`, to the last bit.
fn gelu_near_zero(case: &mut Builder) -> Result<Vec<Value>> {
    let x = input(case, DType::F32, &[1], &[1.0 / f64::from(1 << 30)])?;
    Ok(vec![case.graph.map(MapOp::Gelu, &[x])?])
}
