//! The cases for quantised GEMMs on matrix instructions.

use tensorweft_graph::{Activations, Array, Composite, DType, Op, Result, Scalar, Value, WeightFormat, Window, dims};

use super::Case;

/// Of the whole range of a u8.
fn bytes(case: &mut Case, shape: &[usize]) -> Result<Array> {
    let values = (0..shape.iter().product()).map(|_| Scalar::from(case.rng.i64(0..256)));
    Array::from_scalars(DType::U8, shape, values)
}

/// The weights are eighths within ±1, which no dtype rounds.
pub(super) fn matmul(case: &mut Case, activations: Activations) -> Result<Value> {
    let x = case.input(&[40, 160])?;
    let weights = bytes(case, &[80, 72]).map(|array| case.graph.constant(array))?;
    let [zeros, scales] = [8.0, 0.125].map(|value| case.graph.full(DType::F32, value, &dims(&[5, 72])));
    let format = WeightFormat::Uint4 { block: 32 };
    let composite = Composite::Quantised { gemm: Box::new(Composite::MatMul), format, activations };
    case.graph.push(Op::Composite(composite), &[x, weights, zeros?, scales?])
}

/// With padding, and with zero points on both sides.
pub(super) fn integer_conv(case: &mut Case) -> Result<Value> {
    let array = bytes(case, &[1, 6, 7, 32])?;
    let x = case.graph.input(array.ty());
    case.inputs.push(array);
    let weights = bytes(case, &[40, 3, 3, 32]).map(|array| case.graph.constant(array))?;
    let zeros = case.graph.full(DType::F32, 120, &dims(&[1, 40]))?;
    let zero = case.graph.scalar(DType::F32, 131);
    let window = Window { pads: vec![(1, 1); 2], ..Window::new(&[3, 3]) };
    let composite = Composite::Integer { gemm: Box::new(Composite::Conv { window, groups: 1 }) };
    case.graph.push(Op::Composite(composite), &[x, weights, zeros, zero])
}
