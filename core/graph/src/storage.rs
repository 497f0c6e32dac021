//! The storage types. To every device their elements are bytes, and casts to and from them are composed here.

use crate::MapOp::{Add, And, Equal, IsNan, Less, Min, Mul, Or, Round, Select, ShiftRight};
use crate::{Array, Bytes, DType, Graph, Identity, MapOp, Result, Scalar, Value};

/// How a cast to an 8-bit float treats what it cannot hold.
#[derive(Clone, Copy)]
pub struct Narrowing {
    /// Whether too large a number becomes the largest, rather than infinity or NaN.
    pub saturate: bool,
    /// To a power of two: what is added to an f32's 23 bits of fraction before they are dropped.
    pub carry: i32,
}

impl Default for Narrowing {
    fn default() -> Self {
        Self { saturate: true, carry: FRACTION }
    }
}

const FRACTION: i32 = (1 << 23) - 1;

/// A float with a sign. Its codes are those of positive numbers.
struct Format {
    sign: i32,
    fraction_bits: i32,
    bias: i32,
    largest: i32,
    overflow: i32,
    /// If this is the sign bit, there is no negative zero.
    nan: i32,
}

impl DType {
    /// The bits of an element that count.
    #[doc(hidden)]
    pub const fn bits(self) -> usize {
        match self {
            Self::U2 | Self::I2 => 2,
            Self::U4 | Self::I4 | Self::F4E2M1 => 4,
            _ => 8 * self.size(),
        }
    }

    /// The least type with arithmetic that holds every value of this one.
    #[doc(hidden)]
    pub const fn unpacked(self) -> Self {
        match self {
            Self::U2 | Self::U4 => Self::U8,
            Self::I2 | Self::I4 => Self::I8,
            _ if self.is_storage() => Self::F32,
            _ => self,
        }
    }

    fn format(self) -> Option<Format> {
        let (sign, fraction_bits, bias, largest, overflow, nan) = match self {
            Self::F4E2M1 => (0x8, 1, 1, 0x7, 0x7, 0x8),
            Self::F8E4M3Fn => (0x80, 3, 7, 0x7e, 0x7f, 0x7f),
            Self::F8E4M3FnUz => (0x80, 3, 8, 0x7f, 0x80, 0x80),
            Self::F8E5M2 => (0x80, 2, 15, 0x7b, 0x7c, 0x7e),
            Self::F8E5M2FnUz => (0x80, 2, 16, 0x7f, 0x80, 0x80),
            _ => return None,
        };
        Some(Format { sign, fraction_bits, bias, largest, overflow, nan })
    }

    /// What a byte of a storage type stands for.
    fn meaning(self, byte: u8) -> Scalar {
        let code = i32::from(byte) & ((1 << self.bits()) - 1);
        let Some(Format { sign, fraction_bits, bias, largest, overflow, nan }) = self.format() else {
            return match self {
                Self::F8E8M0 => if code == 0xff { f64::NAN } else { 2f64.powi(code - 127) }.into(),
                Self::I2 | Self::I4 => (code << (32 - self.bits()) >> (32 - self.bits())).into(),
                _ => code.into(),
            };
        };
        let size = code & !sign;
        let (exponent, fraction) = (size >> fraction_bits, size & ((1 << fraction_bits) - 1));
        let digits = fraction + (exponent.min(1) << fraction_bits);
        let value = match size {
            _ if code == nan && self != Self::F4E2M1 => f64::NAN,
            _ if size <= largest => f64::from(digits) * 2f64.powi(exponent.max(1) - bias - fraction_bits),
            _ if size == overflow && overflow != nan => f64::INFINITY,
            _ => f64::NAN,
        };
        if code & sign == 0 { value } else { -value }.into()
    }

    /// The meaning of each byte.
    fn table(self) -> Array {
        Array::from_scalars(self.unpacked(), &[256], (0..=255).map(|byte| self.meaning(byte)))
            .expect("256 values fill it")
    }
}

impl Array {
    /// The values in a type with arithmetic: the array itself, unless it has a storage type.
    #[must_use]
    pub fn unpacked(&self) -> Self {
        if !self.dtype().is_storage() {
            return self.clone();
        }
        let (table, codes) = (self.dtype().table(), self.bytes().iter().map(|&code| usize::from(code)));
        let bytes = match &table.bytes()[..] {
            narrow if narrow.len() == 256 => Bytes::new(codes.map(|code| narrow[code]).collect::<Vec<u8>>()),
            wide => Bytes::new(codes.map(|code| wide.as_chunks().0[code]).map(u32::from_le_bytes).collect::<Vec<_>>()),
        };
        Self::from_bytes(table.dtype(), self.shape().to_vec(), bytes).expect("each element has its value")
    }
}

impl Graph {
    pub fn bitcast(&mut self, x: Value, to: DType) -> Result<Value> {
        let from = self.dtype(x);
        if from == to { Ok(x) } else { self.map(MapOp::Bitcast { from, to }, &[x]) }
    }

    /// `x` in [`DType::unpacked`].
    pub fn unpack(&mut self, x: Value) -> Result<Value> {
        if !self.dtype(x).is_storage() {
            return Ok(x);
        }
        if let Some(array) = self.as_constant(x) {
            let codes = array.clone();
            let make = move || Ok(codes.unpacked().bytes().clone());
            let method = Identity::of(&"unpack");
            let values = Array::derived(array.dtype().unpacked(), array.shape(), vec![array.clone()], method, make)?;
            return Ok(self.constant(values));
        }
        let (table, codes) = (self.constant(self.dtype(x).table()), self.bitcast(x, DType::U8)?);
        let codes = self.cast(codes, DType::I32)?;
        self.take(table, codes, 0)
    }

    /// Casts to the storage type `to`. Floats round to the nearest, and integers wrap.
    pub fn pack(&mut self, x: Value, to: DType, how: Narrowing) -> Result<Value> {
        let x = self.unpack(x)?;
        let codes = if to.unpacked().is_integer() {
            let whole = self.cast(x, DType::I32)?;
            self.map_scalar(And, whole, (1 << to.bits()) - 1)?
        } else {
            let x = self.cast(x, DType::F32)?;
            match to.format() {
                Some(format) => self.float_codes(x, &format, how.saturate)?,
                None => self.exponents(x, how)?,
            }
        };
        let bytes = self.cast(codes, DType::U8)?;
        self.bitcast(bytes, to)
    }

    /// `condition ? number : x`.
    fn overridden(&mut self, x: Value, condition: Value, number: i32) -> Result<Value> {
        let number = self.scalar(DType::I32, number);
        self.map(Select, &[condition, number, x])
    }

    fn float_codes(&mut self, x: Value, format: &Format, saturate: bool) -> Result<Value> {
        let &Format { sign, fraction_bits, bias, largest, overflow, nan } = format;
        let (bits, dropped) = (self.bitcast(x, DType::I32)?, 23 - fraction_bits);
        let size = self.map_scalar(And, bits, i32::MAX)?;
        let size = self.map_scalar(Min, size, f32::INFINITY.to_bits() as i32)?;

        // Just under a half, and the last bit that stays, round to even.
        let last = self.map_scalar(ShiftRight, size, dropped)?;
        let last = self.map_scalar(And, last, 1)?;
        let normal = self.map(Add, &[size, last])?;
        let normal = self.map_scalar(Add, normal, (1 << (dropped - 1)) - 1 - ((127 - bias) << 23))?;
        let normal = self.map_scalar(ShiftRight, normal, dropped)?;
        let subnormal = self.bitcast(size, DType::F32)?;
        let subnormal = self.map_scalar(Mul, subnormal, 2f64.powi(bias - 1 + fraction_bits))?;
        let subnormal = self.map(Round, &[subnormal])?;
        let (subnormal, tiny) = (self.cast(subnormal, DType::I32)?, self.map_scalar(Less, size, (128 - bias) << 23)?);
        let code = self.map(Select, &[tiny, subnormal, normal])?;
        let code = self.map_scalar(Min, code, if saturate { largest } else { overflow })?;
        let is_nan = self.map(IsNan, &[x])?;
        let code = self.overridden(code, is_nan, nan)?;

        let negative = self.map_scalar(ShiftRight, bits, 31)?;
        let mut signs = self.map_scalar(And, negative, sign)?;
        if nan == 0x80 {
            let zero = self.map_scalar(Equal, code, 0)?;
            signs = self.overridden(signs, zero, 0)?;
        }
        self.map(Or, &[code, signs])
    }

    fn exponents(&mut self, x: Value, how: Narrowing) -> Result<Value> {
        let bits = self.bitcast(x, DType::I32)?;
        let size = self.map_scalar(And, bits, i32::MAX)?;
        let finite = self.map_scalar(Min, size, f32::INFINITY.to_bits() as i32)?;
        let carried = self.map_scalar(Add, finite, how.carry)?;
        let mut code = self.map_scalar(ShiftRight, carried, 23)?;
        // The least power, 2^-127, is a subnormal f32.
        let (least, too_small) = (self.map_scalar(Less, size, (1 << 22) + 1)?, self.map_scalar(Less, size, 1 << 22)?);
        code = self.overridden(code, least, 0)?;
        code = if how.saturate { self.map_scalar(Min, code, 0xfe)? } else { self.overridden(code, too_small, 0xff)? };
        let is_nan = self.map(IsNan, &[x])?;
        self.overridden(code, is_nan, 0xff)
    }
}
