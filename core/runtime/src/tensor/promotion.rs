//! NumPy's type promotion, for the Python and TypeScript packages.
//!
//! It differs in one point. Where NumPy makes f16 or f64 of bools and of 8- and 16-bit integers alone, this makes f32,
//! which holds them exactly and which every GPU has.

use tensorweft_graph::{DType, Error, Misuse, Result, Scalar};

use super::complex::complex_for;
use super::operators::Side;
use super::{Operand, Tensor};

/// The least dtype that holds the values of both, or comes nearest.
pub fn common_dtype(a: DType, b: DType) -> Result<DType> {
    let (low, high) = (a.min(b), a.max(b));
    Ok(match (low, high) {
        _ if a == b => a,
        _ if a.is_storage() || b.is_storage() => {
            return Err(
                Error::misused(Misuse::DType, format!("{a} and {b} do not mix")).with_help("cast one to the other")
            );
        }
        (DType::Bool, _) => high,
        _ if high.is_complex() => complex_for(common_dtype(low.real(), high.real())?),
        (DType::F16, DType::BF16) => DType::F32,
        _ if low.is_float() => high,
        _ if high.is_float() && low.size() == 1 => high,
        _ if high.is_float() => high.max(float_for(low)),
        _ if a.is_signed() == b.is_signed() || (high.is_signed() && high.size() > low.size()) => high,
        _ => match high.size() {
            1 => DType::I16,
            2 => DType::I32,
            4 => DType::I64,
            _ => DType::F64,
        },
    })
}

pub(super) fn is_integral(dtype: DType) -> bool {
    dtype.is_integer() || dtype == DType::Bool
}

/// The dtype in which a function of real numbers is taken of `dtype`.
pub(super) fn float_for(dtype: DType) -> DType {
    match dtype.size() {
        _ if !is_integral(dtype) => dtype,
        1 | 2 => DType::F32,
        _ => DType::F64,
    }
}

/// The dtype in which `dtype` is summed or multiplied up.
pub(super) fn accumulated(dtype: DType) -> DType {
    match dtype {
        _ if dtype.is_integer() && !dtype.is_signed() => DType::U64,
        _ if is_integral(dtype) => DType::I64,
        _ => dtype,
    }
}

/// The dtype of an op on `operands`. A plain number counts only if it is of a higher kind than every tensor.
pub(super) fn result_dtype(operands: &[&Operand]) -> Result<DType> {
    let mut of_tensors = None;
    for operand in operands {
        if let Side::Tensor(x) = &operand.0 {
            of_tensors = Some(common_dtype(of_tensors.unwrap_or(x.dtype()?), x.dtype()?)?);
        }
    }
    let with_number = |dtype: DType, operand: &&Operand| match operand.0 {
        Side::Complex(_) => complex_for(float_for(dtype)),
        Side::Number(Scalar::Float(_)) => float_for(dtype),
        _ => dtype,
    };
    let is_whole = |operand: &&Operand| matches!(operand.0, Side::Number(Scalar::Int(_)) | Side::Symbolic(_));
    let dtype = operands.iter().fold(of_tensors.unwrap_or(DType::Bool), with_number);
    Ok(if dtype == DType::Bool && operands.iter().any(is_whole) { DType::I64 } else { dtype })
}

impl Operand {
    pub(super) fn into_dtype(self, dtype: DType) -> Tensor {
        self.or_of(dtype).cast(dtype)
    }
}

/// Both in the dtype that `adjust` makes of their common one.
pub(super) fn promoted(x: Operand, y: Operand, adjust: fn(DType) -> DType) -> Result<[Tensor; 2]> {
    let dtype = adjust(result_dtype(&[&x, &y])?);
    Ok([x.into_dtype(dtype), y.into_dtype(dtype)])
}

/// All in their common dtype.
pub(super) fn all_promoted(tensors: &[Tensor]) -> Result<Vec<Tensor>> {
    let operands: Vec<Operand> = tensors.iter().map(Operand::from).collect();
    let dtype = result_dtype(&Vec::from_iter(&operands))?;
    Ok(tensors.iter().map(|tensor| tensor.cast(dtype)).collect())
}

/// `compare` of the two, which is exact also for integers that no dtype holds both of.
pub(super) fn compared(x: Operand, y: Operand, compare: fn(&Tensor, &Tensor) -> Tensor) -> Result<Tensor> {
    let dtype = result_dtype(&[&x, &y])?;
    let is_beyond = |operand: &Operand| matches!(operand.0, Side::Number(number @ Scalar::Int(_)) if dtype.is_integer() && number.cast(dtype) != number);
    if is_beyond(&x) || is_beyond(&y) {
        // The number lies beyond one end of the dtype's range, so every element compares as zero does.
        let [x, y] = [x, y].map(|operand| match operand.0 {
            Side::Tensor(tensor) => tensor.cast(DType::I8).full_like(0),
            Side::Number(number) => Operand::from(number.as_f64().signum()).or_of(DType::I8),
            other => Operand(other).or_of(DType::I8),
        });
        return Ok(compare(&x, &y));
    }
    if let (Side::Tensor(a), Side::Tensor(b)) = (&x.0, &y.0)
        && dtype == DType::F64
        && a.dtype()?.is_integer()
        && b.dtype()?.is_integer()
    {
        let [a_sign, b_sign] = [a, b].map(|whole| -whole.less(0).cast(DType::I8));
        let as_unsigned = compare(&a.cast(DType::U64), &b.cast(DType::U64));
        return Ok(a_sign.equal(&b_sign).select(&as_unsigned, compare(&a_sign, &b_sign)));
    }
    Ok(compare(&x.into_dtype(dtype), &y.into_dtype(dtype)))
}
