//! NumPy's type promotion, for the Python and TypeScript packages: true division, widened sums, and plain numbers.
//!
//! It differs in one point. Where NumPy makes f64 of 8- and 16-bit integers, this makes f32, which holds them exactly
//! and which every GPU has.

use tensorweft_graph::{DType, Dim, Error, MapOp, Result, Scalar};

use super::operators::Side;
use super::{Operand, Size, Tensor, failed, ty};

/// `op` of the two, of which at least one is a tensor.
pub(super) fn binary(op: MapOp, left: Operand, right: Operand) -> Result<Tensor> {
    let (x, other, tensor_is_first) = match (left.0, right.0) {
        (Side::Tensor(x), Side::Tensor(y)) if op == MapOp::Div => return divide(&x, &y),
        (Side::Tensor(x), Side::Tensor(y)) => return Ok(Tensor::map(op, &[&x, &y])),
        (Side::Tensor(x), other) => (x, other, true),
        (other, Side::Tensor(x)) => (x, other, false),
        _ => return Err(Error::invalid("neither operand is a tensor")),
    };
    let mut dtype = x.dtype()?;
    if is_integral(dtype) {
        if op == MapOp::Div || matches!(other, Side::Number(Scalar::Float(_))) {
            dtype = float_for(dtype);
        } else if let Side::Number(number) = other {
            let is_negative = number.as_f64() < 0.0;
            if matches!(op, MapOp::Equal | MapOp::Less) && number.cast(dtype) != number {
                // The number lies beyond one end of the dtype's range, so every element gives the same answer.
                return Ok(filled_like(&x, op == MapOp::Less && is_negative != tensor_is_first));
            }
            if op == MapOp::Pow && is_negative && tensor_is_first {
                return Err(Error::invalid(format!("{dtype} cannot be raised to the power {number}"))
                    .with_help("cast the tensor to a float dtype"));
            }
        }
    }
    let x = x.cast(dtype);
    let other = Operand(other).or_of(dtype);
    Ok(Tensor::map(op, &if tensor_is_first { [&x, &other] } else { [&other, &x] }))
}

/// A tensor decides the dtype, and among plain numbers a float does.
pub(super) fn select(condition: &Tensor, yes: Operand, no: Operand) -> Result<Tensor> {
    let dtype = match (&yes.0, &no.0) {
        (Side::Tensor(x), _) | (_, Side::Tensor(x)) => x.dtype()?,
        (Side::Number(Scalar::Float(_)), _) | (_, Side::Number(Scalar::Float(_))) => DType::F32,
        _ => DType::I64,
    };
    Ok(condition.select(&yes.or_of(dtype), no))
}

/// Integers and bools are summed in 64 bits.
pub(super) fn sum(x: &Tensor, axes: &[isize]) -> Tensor {
    widened(x).sum(axes)
}

/// Integers and bools are summed in 64 bits.
pub(super) fn cumsum(x: &Tensor, axis: isize) -> Tensor {
    widened(x).cumsum(axis)
}

/// The mean of integers or bools is a float.
pub(super) fn mean(x: &Tensor, axes: &[isize]) -> Tensor {
    let of_integers = |dtype: DType| {
        if float_for(dtype) == DType::F64 {
            return Ok(x.cast(DType::F64).mean(axes));
        }
        // A sum in f32 would not be exact.
        let total = sum(x, axes);
        let count = axes.iter().map(|&axis| Ok(x.size(axis)?.0)).product::<Result<Dim>>()?;
        Ok(total.cast(DType::F32) / Size(count))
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
        graph.broadcast(scalar, &ty(x)?.shape)
    })
}
