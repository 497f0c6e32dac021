//! `MapOp::Quantise` and the cast to bytes after it, for a scale and a zero point that are known.
//!
//! That is most of an int8 layer's epilogue. Done step by step it has a division, a rounding and a conversion, which a
//! GPU does at a quarter of its rate or less. Here it has none, and gives the same bytes if `MulAdd` rounds once.

use tensorweft_graph::{DType, Scalar};

use super::dtypes::ROUNDER;
use crate::ir::Val;

pub(crate) struct Requantise {
    scale: f32,
    zero: i32,
    dtype: DType,
}

impl Requantise {
    /// `None` unless the zero point is a byte of `dtype`, and the scale is positive and far from the ends of f32.
    pub(crate) fn new(scale: f32, zero: f32, dtype: DType) -> Option<Self> {
        let is_byte =
            matches!(dtype, DType::U8 | DType::I8) && Scalar::from(f64::from(zero)).cast(dtype).as_f64() == zero.into();
        (is_byte && (1e-20..1e20).contains(&scale)).then_some(Self { scale, zero: zero as i32, dtype })
    }

    /// `pass` makes a value of each number that depends on the scale or the zero point.
    pub(crate) fn apply<'b>(&self, x: Val<'b>, pass: impl Fn(usize, u32) -> Val<'b>) -> Val<'b> {
        let bound = |byte: Scalar| (byte.as_int() as i32 - self.zero) as f32 * self.scale;
        let floats =
            [self.scale, self.scale.recip(), bound(Scalar::lowest(self.dtype)), bound(Scalar::highest(self.dtype))];
        let [scale, reciprocal, lowest, highest] = std::array::from_fn(|at| pass(at, floats[at].to_bits()).as_float());
        let offset = pass(floats.len(), (self.zero as u32).wrapping_sub(ROUNDER.to_bits()));

        let inside = x.max(lowest).min(highest);
        let rough = inside * reciprocal;
        let quotient = (-rough).mul_add(scale, inside).mul_add(reciprocal, rough);
        (!x.is_nan()).select((quotient + ROUNDER).bits() + offset, 0)
    }
}
