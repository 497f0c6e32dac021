//! One element of any dtype, and the meaning of every map op on it. Each back end is held to these definitions.

use std::f64::consts::{FRAC_1_SQRT_2, PI};
use std::fmt;

use half::{bf16, f16};

use crate::{DType, MapOp, ReduceOp};

/// An element, widened without loss. Bools are the integers 0 and 1, and an element of a storage type is its byte.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    /// Of any float dtype.
    Float(f64),
    /// Of any other.
    Int(i128),
}

use Scalar::{Float, Int};

impl Scalar {
    /// Reads the low `dtype.size()` bytes of `bits`.
    #[inline]
    #[doc(hidden)]
    pub fn from_bits(dtype: DType, bits: u64) -> Self {
        let unused = 64 - 8 * dtype.size() as u32;
        match dtype {
            DType::Bool => (bits as u8 != 0).into(),
            DType::F16 => Float(f16::from_bits(bits as u16).into()),
            DType::BF16 => Float(bf16::from_bits(bits as u16).into()),
            DType::F32 => Float(f32::from_bits(bits as u32).into()),
            DType::F64 => Float(f64::from_bits(bits)),
            _ if dtype.is_signed() => Int(((bits << unused) as i64 >> unused).into()),
            _ => Int((bits << unused >> unused).into()),
        }
    }

    /// The stored form after a [`Scalar::cast`], in the low `dtype.size()` bytes.
    #[inline]
    #[doc(hidden)]
    pub fn to_bits(self, dtype: DType) -> u64 {
        let single = || match self {
            Float(value) => value as f32,
            Int(value) => value as f32,
        };
        match (dtype, self) {
            (DType::Bool, _) => self.is_true().into(),
            (DType::F16, _) => f16::from_f32(single()).to_bits().into(),
            (DType::BF16, _) => bf16::from_f32(single()).to_bits().into(),
            (DType::F32, _) => single().to_bits().into(),
            (DType::F64, _) => self.as_f64().to_bits(),
            (_, Int(value)) => value as u64,
            (_, Float(value)) => {
                (value as i128).clamp(Self::lowest(dtype).as_int(), Self::highest(dtype).as_int()) as u64
            }
        }
    }

    /// Floats round to nearest even. Integers wrap. A float becomes an integer by dropping its fraction and
    /// saturating, and NaN becomes zero. Anything but zero is true.
    #[inline]
    #[must_use]
    #[doc(hidden)]
    pub fn cast(self, dtype: DType) -> Self {
        Self::from_bits(dtype, self.to_bits(dtype))
    }

    /// The nearest f64.
    #[inline]
    pub fn as_f64(self) -> f64 {
        // Inlined, this slow conversion would be made for floats too, to save a branch.
        #[inline(never)]
        fn of_integer(value: i128) -> f64 {
            value as f64
        }
        match self {
            Float(value) => value,
            Int(value) => of_integer(value),
        }
    }

    #[inline]
    #[doc(hidden)]
    pub fn as_int(self) -> i128 {
        // Inlined, it is also run on the padding of an integer, which valgrind reports to the C library's users.
        #[inline(never)]
        fn truncated(value: f64) -> i128 {
            value as i128
        }
        match self {
            Float(value) => truncated(value),
            Int(value) => value,
        }
    }

    #[inline]
    #[doc(hidden)]
    pub fn is_true(self) -> bool {
        self != Int(0) && self != Float(0.0)
    }

    /// A total order of two elements of one dtype, in which NaN is the greatest and the zeros are equal.
    #[inline]
    #[doc(hidden)]
    pub fn order(self, other: Self) -> std::cmp::Ordering {
        match (self, other) {
            (Float(a), Float(b)) => a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan())),
            _ => self.as_int().cmp(&other.as_int()),
        }
    }

    /// The least value of a dtype; for floats, minus infinity.
    #[doc(hidden)]
    pub fn lowest(dtype: DType) -> Self {
        match dtype {
            _ if dtype.is_float() => Float(f64::NEG_INFINITY),
            _ if dtype.is_signed() => Int(-1 << (8 * dtype.size() - 1)),
            _ => Int(0),
        }
    }

    /// The greatest value of a dtype; for floats, infinity.
    #[doc(hidden)]
    pub fn highest(dtype: DType) -> Self {
        match dtype {
            DType::Bool => Int(1),
            _ if dtype.is_float() => Float(f64::INFINITY),
            _ => Int((1 << (8 * dtype.size() - usize::from(dtype.is_signed()))) - 1),
        }
    }
}

impl MapOp {
    /// Applies the op to `args`, giving a result of type `dtype`.
    pub fn apply(self, dtype: DType, args: &[Scalar]) -> Scalar {
        let result = match (self, args) {
            (Self::Cast(_), &[x]) => x,
            (Self::Select, &[condition, yes, no]) => [no, yes][usize::from(condition.is_true())],
            (Self::Bitcast { from, to }, &[x]) => return Scalar::from_bits(to, x.to_bits(from)),
            (Self::Quantise | Self::Dequantise, &[x, scale, zero]) => {
                let [x, scale, zero] = [x, scale, zero].map(|operand| operand.as_f64() as f32);
                if self == Self::Quantise { (x / scale).round_ties_even() + zero } else { (x - zero) * scale }.into()
            }
            (_, &[Float(x)]) => self.on_floats(x, 0.0),
            (_, &[Float(x), y]) => self.on_floats(x, y.as_f64()),
            (_, &[Int(x)]) => self.on_integers(dtype, x, 0),
            (_, &[Int(x), y]) => self.on_integers(dtype, x, y.as_int()),
            _ => unreachable!("the graph checked the operands of {self:?}"),
        };
        result.cast(dtype)
    }

    fn on_floats(self, x: f64, y: f64) -> Scalar {
        Float(match self {
            Self::Neg => -x,
            Self::Abs => x.abs(),
            Self::Sign if x == 0.0 => 0.0,
            Self::Sign => x.signum(),
            Self::Floor => x.floor(),
            Self::Ceil => x.ceil(),
            Self::Round => x.round_ties_even(),
            Self::Sqrt => x.sqrt(),
            Self::Exp => x.exp(),
            Self::Log => x.ln(),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Tanh => x.tanh(),
            Self::Erf => libm::erf(x),
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
            Self::GeluTanh => 0.5 * x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x * x * x)).tanh()),
            Self::Add => x + y,
            Self::Sub => x - y,
            Self::Mul => x * y,
            Self::Div => x / y,
            Self::Rem => x % y,
            Self::Pow => x.powf(y),
            Self::Min | Self::Max if x.is_nan() || y.is_nan() => f64::NAN,
            Self::Min => x.min(y),
            Self::Max => x.max(y),
            Self::IsNan => return x.is_nan().into(),
            Self::Equal => return (x == y).into(),
            Self::Less => return (x < y).into(),
            Self::LessEqual => return (x <= y).into(),
            _ => unreachable!("the graph refuses {self:?} on floats"),
        })
    }

    fn on_integers(self, dtype: DType, x: i128, y: i128) -> Scalar {
        let shift = || if (0..64).contains(&y) { y as u32 } else { 64 };
        Int(match self {
            Self::Neg => -x,
            Self::Abs => x.abs(),
            Self::Sign => x.signum(),
            Self::Not if dtype == DType::Bool => 1 - x,
            Self::Not => !x,
            Self::Add => x + y,
            Self::Sub => x - y,
            Self::Mul => x.wrapping_mul(y),
            Self::Div => x.checked_div(y).unwrap_or(0),
            Self::Rem => x.checked_rem(y).unwrap_or(0),
            Self::Pow if y < 0 && x.abs() != 1 => 0,
            Self::Pow => (0..64).rev().fold(1i128, |power, bit| {
                power.wrapping_mul(power).wrapping_mul(if y.abs() >> bit & 1 == 1 { x } else { 1 })
            }),
            Self::Min => x.min(y),
            Self::Max => x.max(y),
            Self::And => x & y,
            Self::Or => x | y,
            Self::Xor => x ^ y,
            Self::ShiftLeft => x << shift(),
            Self::ShiftRight => x >> shift(),
            Self::Equal => (x == y).into(),
            Self::Less => (x < y).into(),
            Self::LessEqual => (x <= y).into(),
            _ => unreachable!("the graph refuses {self:?} on integers"),
        })
    }
}

impl ReduceOp {
    /// The result over no elements, before a mean's division.
    pub fn identity(self, dtype: DType) -> Scalar {
        match self {
            Self::Sum | Self::Mean => Int(0).cast(dtype),
            Self::Product => Int(1).cast(dtype),
            Self::Min => Scalar::highest(dtype),
            Self::Max => Scalar::lowest(dtype),
        }
    }
}

impl From<f64> for Scalar {
    fn from(value: f64) -> Self {
        Float(value)
    }
}

impl From<f32> for Scalar {
    fn from(value: f32) -> Self {
        Float(value.into())
    }
}

macro_rules! from_integers {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Scalar {
            fn from(value: $integer) -> Self {
                Int(value.into())
            }
        }
    )*};
}

from_integers!(bool, i32, i64, u64);

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Float(value) if f64::from(value as f32) == value => write!(f, "{:?}", value as f32),
            Float(value) => write!(f, "{value:?}"),
            Int(value) => write!(f, "{value}"),
        }
    }
}
