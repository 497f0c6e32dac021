//! Element types as numbers.

use tensorweft::{DType, Error, Result};

/// The type of a tensor's elements, numbered as in ONNX. Later versions may add some.
pub type WeftDType = i32;

pub const WEFT_F32: WeftDType = 1;
pub const WEFT_U8: WeftDType = 2;
pub const WEFT_I8: WeftDType = 3;
pub const WEFT_U16: WeftDType = 4;
pub const WEFT_I16: WeftDType = 5;
pub const WEFT_I32: WeftDType = 6;
pub const WEFT_I64: WeftDType = 7;
/// One byte each.
pub const WEFT_BOOL: WeftDType = 9;
pub const WEFT_F16: WeftDType = 10;
pub const WEFT_F64: WeftDType = 11;
pub const WEFT_U32: WeftDType = 12;
pub const WEFT_U64: WeftDType = 13;
pub const WEFT_BF16: WeftDType = 16;

const ALL: [(WeftDType, DType); 13] = [
    (WEFT_F32, DType::F32),
    (WEFT_U8, DType::U8),
    (WEFT_I8, DType::I8),
    (WEFT_U16, DType::U16),
    (WEFT_I16, DType::I16),
    (WEFT_I32, DType::I32),
    (WEFT_I64, DType::I64),
    (WEFT_BOOL, DType::Bool),
    (WEFT_F16, DType::F16),
    (WEFT_F64, DType::F64),
    (WEFT_U32, DType::U32),
    (WEFT_U64, DType::U64),
    (WEFT_BF16, DType::BF16),
];

pub(crate) fn from_number(number: WeftDType) -> Result<DType> {
    let unknown = || Error::invalid(format!("{number} is not a dtype")).with_help("give one such as WEFT_F32");
    ALL.iter().find(|(known, _)| *known == number).map(|&(_, dtype)| dtype).ok_or_else(unknown)
}

pub(crate) fn to_number(dtype: DType) -> Result<WeftDType> {
    let unknown = || Error::unsupported(format!("the C library has no {dtype}")).with_help("cast it within the model");
    ALL.iter().find(|(_, known)| *known == dtype).map(|&(number, _)| number).ok_or_else(unknown)
}
