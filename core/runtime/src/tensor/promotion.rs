//! NumPy's type promotion, for the Python and TypeScript packages: true division, widened sums, and plain numbers.
//!
//! It differs in one point. Where NumPy makes f64 of 8- and 16-bit integers, this makes f32, which holds them exactly
//! and which every GPU has.

use tensorweft_graph::{DType, Error, MapOp, Result, Scalar, dims};

use super::{Tensor, failed};

/// One side of an elementwise op.
#[derive(Clone, Copy)]
pub enum Argument<'a> {
    Tensor(&'a Tensor),
    Number(Scalar),
}

/// The elementwise op of two arguments that both packages call `name`.
pub fn binary_op(name: &str) -> Option<MapOp> {
    Some(match name {
        "add" => MapOp::Add,
        "sub" => MapOp::Sub,
        "mul" => MapOp::Mul,
        "div" => MapOp::Div,
        "pow" => MapOp::Pow,
        "minimum" => MapOp::Min,
        "maximum" => MapOp::Max,
        "equal" => MapOp::Equal,
        "less" => MapOp::Less,
        _ => return None,
    })
}

/// `op` of the two, of which at least one is a tensor.
pub fn binary(op: MapOp, left: Argument, right: Argument) -> Result<Tensor> {
    let (x, number, number_is_first) = match (left, right) {
        (Argument::Tensor(x), Argument::Tensor(y)) if op == MapOp::Div => return divide(x, y),
        (Argument::Tensor(x), Argument::Tensor(y)) => return Ok(Tensor::map(op, &[x, y])),
        (Argument::Tensor(x), Argument::Number(number)) => (x, number, false),
        (Argument::Number(number), Argument::Tensor(x)) => (x, number, true),
        (Argument::Number(_), Argument::Number(_)) => return Err(Error::invalid("neither operand is a tensor")),
    };
    let mut dtype = x.dtype()?;
    if is_integral(dtype) {
        let is_negative = number.as_f64() < 0.0;
        if op == MapOp::Div || matches!(number, Scalar::Float(_)) {
            dtype = float_for(dtype);
        } else if matches!(op, MapOp::Equal | MapOp::Less) && number.cast(dtype) != number {
            // The number lies beyond one end of the dtype's range, so every element gives the same answer.
            return Ok(filled_like(x, op == MapOp::Less && is_negative == number_is_first));
        } else if op == MapOp::Pow && is_negative && !number_is_first {
            return Err(Error::invalid(format!("{dtype} cannot be raised to the power {number}"))
                .with_help("cast the tensor to a float dtype"));
        }
    }
    let x = x.cast(dtype);
    let number = super::operators::scalar(number, dtype);
    Ok(Tensor::map(op, &if number_is_first { [&number, &x] } else { [&x, &number] }))
}

/// Integers and bools are summed in 64 bits.
pub fn sum(x: &Tensor, axes: &[isize]) -> Tensor {
    widened(x).sum(axes)
}

/// Integers and bools are summed in 64 bits.
pub fn cumsum(x: &Tensor, axis: isize) -> Tensor {
    widened(x).cumsum(axis)
}

/// The mean of integers or bools is a float.
pub fn mean(x: &Tensor, axes: &[isize]) -> Tensor {
    let of_integers = |dtype: DType| {
        if float_for(dtype) == DType::F64 {
            return Ok(x.cast(DType::F64).mean(axes));
        }
        // A sum in f32 would not be exact.
        let total = sum(x, axes);
        let results: usize = total.shape()?.iter().product();
        let elements: usize = x.shape()?.iter().product();
        Ok(total.cast(DType::F32) / (elements / results.max(1)) as f64)
    };
    match x.dtype() {
        Ok(dtype) if is_integral(dtype) => of_integers(dtype).unwrap_or_else(failed),
        _ => x.mean(axes),
    }
}

/// Integers divide whatever their dtypes, so that `x / x.sum()` and `x / x.mean()` work.
fn divide(x: &Tensor, y: &Tensor) -> Result<Tensor> {
    let dtype = match (x.dtype()?, y.dtype()?) {
        (left, right) if is_integral(left) && is_integral(right) => float_for(left).max(float_for(right)),
        (float, other) | (other, float) if float.is_float() && is_integral(other) => float.accumulator(),
        _ => return Ok(x / y),
    };
    Ok(x.cast(dtype) / y.cast(dtype))
}

fn is_integral(dtype: DType) -> bool {
    dtype.is_integer() || dtype == DType::Bool
}

fn float_for(integral: DType) -> DType {
    if integral.size() <= 2 { DType::F32 } else { DType::F64 }
}

fn widened(x: &Tensor) -> Tensor {
    match x.dtype() {
        Ok(dtype) if dtype.is_integer() && !dtype.is_signed() => x.cast(DType::U64),
        Ok(dtype) if is_integral(dtype) => x.cast(DType::I64),
        _ => x.clone(),
    }
}

/// Bools of the shape of `x`, on its device.
fn filled_like(x: &Tensor, value: bool) -> Tensor {
    x.apply(|graph, _| {
        let scalar = graph.scalar(DType::Bool, value);
        graph.broadcast(scalar, &dims(x.shape()?))
    })
}
