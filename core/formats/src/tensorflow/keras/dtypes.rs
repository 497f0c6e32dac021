//! Keras' dtypes, and its rules for the dtype of a result. Halves are computed in f32.

use serde_json::Value as Json;
use tensorweft_graph::{DType, Result};

use crate::onnx::builder::Value;
use crate::tensorflow::call::unsupported;

/// A policy, which a layer has in place of a dtype, means floats.
pub fn named(name: &Json) -> Result<DType> {
    Ok(match name.as_str().unwrap_or("float32") {
        "float32" => DType::F32,
        "float16" => DType::F16,
        "bfloat16" => DType::BF16,
        "float64" => DType::F64,
        "int8" => DType::I8,
        "int16" => DType::I16,
        "int32" => DType::I32,
        "int64" => DType::I64,
        "uint8" => DType::U8,
        "uint16" => DType::U16,
        "uint32" => DType::U32,
        "bool" => DType::Bool,
        other => return unsupported(format!("dtype {}", other.escape_debug())),
    })
}

/// The floats that are computed with in place of `dtype`.
pub fn real(dtype: DType) -> DType {
    if dtype == DType::F64 { dtype } else { DType::F32 }
}

/// The narrowest that holds both, though only an operand of 64 bits makes a result of 64.
pub fn promoted(a: DType, b: DType) -> DType {
    let (narrow, wide) = if a.size() <= b.size() { (a, b) } else { (b, a) };
    let (signed, unsigned) = if a.is_signed() { (a, b) } else { (b, a) };
    match (a, b) {
        (DType::F64, _) | (_, DType::F64) => DType::F64,
        _ if a.is_float() || b.is_float() => DType::F32,
        (DType::Bool, other) | (other, DType::Bool) => other,
        _ if narrow.is_signed() == wide.is_signed() => wide,
        _ if signed.size() > unsigned.size() => signed,
        _ if unsigned == DType::U8 => DType::I16,
        _ => DType::I32,
    }
}

/// Keras casts floats to the dtype of the layer or the input that takes them. Halves wait until they are computed with.
pub fn autocast(x: Value, wanted: DType) -> Value {
    let is_cast = x.dtype().is_float() && real(x.dtype()) != real(wanted);
    if is_cast { x.cast(real(wanted)) } else { x }
}

/// That of a sum or a product of elements, in Keras 3.
pub fn accumulated(dtype: DType) -> DType {
    match dtype {
        DType::Bool | DType::I8 | DType::I16 => DType::I32,
        DType::U8 | DType::U16 => DType::U32,
        other => other,
    }
}
