//! Element types.

use std::fmt;

use bytemuck::Pod;
use half::{bf16, f16};

/// The type of a tensor's elements. The order of the variants, and so their numbers, may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DType {
    /// `bool`, stored as one byte.
    Bool,
    /// `u8`.
    U8,
    /// `i8`.
    I8,
    /// `u16`.
    U16,
    /// `i16`.
    I16,
    /// `u32`.
    U32,
    /// `i32`.
    I32,
    /// `u64`.
    U64,
    /// `i64`.
    I64,
    /// IEEE half precision.
    F16,
    /// bfloat16: the upper half of an `f32`.
    BF16,
    /// `f32`.
    F32,
    /// `f64`.
    F64,
    /// A 2-bit unsigned integer. This and all that follow, up to the complex types, are [storage types](DType::is_storage).
    U2,
    /// A 2-bit signed integer.
    I2,
    /// A 4-bit unsigned integer.
    U4,
    /// A 4-bit signed integer.
    I4,
    /// A 4-bit float, with neither infinity nor NaN.
    F4E2M1,
    /// An 8-bit float without infinity.
    F8E4M3Fn,
    /// An 8-bit float without infinity or negative zero.
    F8E4M3FnUz,
    /// An 8-bit float: the upper half of an `f16`.
    F8E5M2,
    /// An 8-bit float with the range of an `f16`, without infinity or negative zero.
    F8E5M2FnUz,
    /// A power of two, as the scales of microscaling formats are.
    F8E8M0,
    /// A complex number of two `f32`s. Only tensor code has complex numbers; a model's ports do not.
    C64,
    /// A complex number of two `f64`s.
    C128,
}

impl DType {
    #[doc(hidden)]
    pub const STORAGE: &[DType] = {
        use DType::*;
        &[U2, I2, U4, I4, F4E2M1, F8E4M3Fn, F8E4M3FnUz, F8E5M2, F8E5M2FnUz, F8E8M0]
    };

    #[doc(hidden)]
    pub const COMPLEX: &[DType] = &[Self::C64, Self::C128];

    /// All but the storage types and the complex ones.
    #[doc(hidden)]
    pub const ALL: &[DType] = {
        use DType::*;
        &[Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64]
    };

    /// The type that is displayed as `name`.
    #[doc(hidden)]
    pub fn named(name: &str) -> Option<DType> {
        [Self::ALL, Self::COMPLEX, Self::STORAGE].concat().into_iter().find(|dtype| dtype.to_string() == name)
    }

    /// Bytes per element.
    pub const fn size(self) -> usize {
        match self {
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 | Self::C64 => 8,
            Self::C128 => 16,
            _ => 1,
        }
    }

    /// Whether this type of 8 bits or fewer is only for keeping values: they can be rearranged and cast, and take no
    /// arithmetic. Each takes a byte. Such a type is none of float, integer and signed.
    pub const fn is_storage(self) -> bool {
        self as u8 > Self::F64 as u8 && !self.is_complex()
    }

    /// Whether this is a complex type. Such a type is none of float, integer and signed.
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// The type of a complex number's parts. Any other type is its own.
    #[must_use]
    pub const fn real(self) -> DType {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            other => other,
        }
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is an integer type, signed or not. `Bool` is not.
    pub const fn is_integer(self) -> bool {
        self as u8 >= Self::U8 as u8 && self as u8 <= Self::I64 as u8
    }

    /// Whether the type has negative values.
    pub const fn is_signed(self) -> bool {
        self.is_float() || matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// The type in which sums and norms of this type are carried out.
    #[doc(hidden)]
    pub const fn accumulator(self) -> DType {
        match self {
            Self::F16 | Self::BF16 => Self::F32,
            other => other,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that a tensor can hold: `bool`, the fixed-width integers, `f16`, `bf16`, `f32` and `f64`.
pub trait Element: sealed::Sealed + Copy + Send + Sync + 'static {
    /// The matching [`DType`].
    const DTYPE: DType;
    #[doc(hidden)]
    type Raw: Pod + Send + Sync;
    #[doc(hidden)]
    fn to_raw(self) -> Self::Raw;
    #[doc(hidden)]
    fn from_raw(raw: Self::Raw) -> Self;
}

macro_rules! plain_elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
            type Raw = Self;
            #[inline]
            fn to_raw(self) -> Self {
                self
            }
            #[inline]
            fn from_raw(raw: Self) -> Self {
                raw
            }
        }
    )*};
}

plain_elements!(u8 => U8, i8 => I8, u16 => U16, i16 => I16, u32 => U32, i32 => I32, u64 => U64, i64 => I64);
plain_elements!(f16 => F16, bf16 => BF16, f32 => F32, f64 => F64);

impl sealed::Sealed for bool {}
impl Element for bool {
    const DTYPE: DType = DType::Bool;
    type Raw = u8;
    #[inline]
    fn to_raw(self) -> u8 {
        self.into()
    }
    #[inline]
    fn from_raw(raw: u8) -> Self {
        raw != 0
    }
}
