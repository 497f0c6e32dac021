//! Fused maps that only a CPU is held to.

use tensorweft_graph::{Array, DType, MapOp, Result, Scalar, Value};

use crate::Builder;

/// Quick nodes that share their values, on awkward numbers. These amplify any error, so they need a device that rounds
/// each node as the reference does.
pub fn chains(case: &mut Builder) -> Result<Vec<Value>> {
    use MapOp::*;
    let awkward = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, 0.5, -1.5, 2.5, -0.25, 127.5, -128.5, 255.5];
    let (rows, columns) = (case.rng.usize(1..9), case.rng.usize(1..200));
    let mut values = Vec::new();
    for shape in [[rows, columns], [rows, columns], [1, columns], [1, 1]] {
        let mut number = |_| if case.one_in(8) { case.pick(&awkward) } else { case.rng.f64() * 40.0 - 20.0 };
        let numbers: Vec<Scalar> = (0..shape[0] * shape[1]).map(&mut number).map(Scalar::from).collect();
        values.push(case.input(Array::from_scalars(DType::F32, &shape, numbers)?));
    }
    let (mut x, zero) = (values[0], case.graph.scalar(DType::F32, 0));
    for _ in 0..case.rng.usize(1..12) {
        // A divisor is an input, since the sign of a computed zero is left open.
        let (mut operands, divisor) = ([x, case.pick(&values), case.pick(&values)], case.pick(&values[..4]));
        case.rng.shuffle(&mut operands[..2]);
        let (op, bytes) =
            (case.pick(&[Add, Sub, Sub, Mul, Neg, Round, Dequantise, Abs]), case.pick(&[DType::U8, DType::I8]));
        x = match case.rng.usize(..10) {
            0 => case.graph.map(Div, &[operands[0], divisor])?,
            1 => case.graph.map(Quantise, &[operands[0], divisor, operands[1]])?,
            2 => case.graph.cast(x, bytes).and_then(|quants| case.graph.cast(quants, DType::F32))?,
            3 => case.graph.map_scalar([Min, Max][values.len() % 2], x, 3)?,
            4 => case
                .graph
                .map(Less, &operands[..2])
                .and_then(|less| case.graph.map(Select, &[less, operands[2], zero]))?,
            _ => case.graph.map(op, &operands[..op.arity()])?,
        };
        values.push(x);
    }
    case.magnitude = 0.0;
    Ok(vec![x])
}
