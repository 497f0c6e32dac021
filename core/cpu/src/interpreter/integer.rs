//! Maps of integers, once for every width.

use bytemuck::Pod;
use tensorweft_graph::{DType, MapOp};

use super::fill;
use crate::math::double::ROUNDER;
use crate::simd::Simd;

pub trait Integer: Pod + Ord + From<bool> + std::ops::BitAnd<Output = Self> + std::ops::BitXor<Output = Self> {
    const ONES: Self;

    /// `wrap` takes a result to a narrower dtype that this type holds. Returns false for an op of another kind.
    fn map<S: Simd>(
        simd: S,
        op: MapOp,
        args: [&[Self]; 2],
        out: &mut [Self],
        wrap: impl Fn(Self) -> Self + Copy,
    ) -> bool;
}

/// Returns false for an op of another kind.
pub fn compare<S: Simd, T: Integer, R: From<bool>>(simd: S, op: MapOp, args: [&[T]; 2], out: &mut [R]) -> bool {
    match op {
        MapOp::Cast(DType::Bool) => fill(simd, args, out, |x, _| R::from(x != T::zeroed())),
        MapOp::Equal => fill(simd, args, out, |x, y| R::from(x == y)),
        MapOp::Less => fill(simd, args, out, |x, y| R::from(x < y)),
        MapOp::LessEqual => fill(simd, args, out, |x, y| R::from(x <= y)),
        _ => return false,
    }
    true
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Integer for $integer {
            const ONES: Self = !0;

            fn map<S: Simd>(
                simd: S,
                op: MapOp,
                args: [&[Self]; 2],
                out: &mut [Self],
                wrap: impl Fn(Self) -> Self + Copy,
            ) -> bool {
                #[inline(always)]
                fn is_negative(x: $integer) -> bool {
                    x.cmp(&0).is_lt()
                }
                /// Vectors divide only floats, and f64 is exact for up to 32 bits.
                #[inline(always)]
                fn quotient(x: $integer, y: $integer) -> $integer {
                    let rounded = (x as f64 / y as f64).trunc() + ROUNDER;
                    rounded.to_bits().wrapping_sub(ROUNDER.to_bits()) as $integer
                }
                #[inline(always)]
                fn are_short(numbers: &[$integer]) -> bool {
                    numbers.iter().fold(true, |all, &x| all & (x == x as i32 as $integer) & ((x as i32).is_negative() == is_negative(x)))
                }
                #[inline(always)]
                fn power(mut base: $integer, exponent: $integer) -> $integer {
                    if is_negative(exponent) && base != 1 && base != !0 {
                        return 0;
                    }
                    // Only the parity of a negative exponent still matters.
                    let mut bits = exponent as u64;
                    let mut power: $integer = 1;
                    while bits != 0 {
                        power = power.wrapping_mul(if bits & 1 == 1 { base } else { 1 });
                        base = base.wrapping_mul(base);
                        bits >>= 1;
                    }
                    power
                }
                let is_shift = |count: Self| (count as u64) < Self::BITS.into();
                let is_long_division = Self::BITS == 64
                    && matches!(op, MapOp::Div | MapOp::Rem)
                    && !(crate::SPECIALISES && simd.run(#[inline(always)] || are_short(args[0]) & are_short(args[1])));
                match op {
                    MapOp::Div if is_long_division => fill(simd, args, out, |x, y| if y == 0 { 0 } else { x.wrapping_div(y) }),
                    MapOp::Rem if is_long_division => fill(simd, args, out, |x, y| if y == 0 { 0 } else { x.wrapping_rem(y) }),
                    MapOp::Neg => fill(simd, args, out, move |x, _| wrap(x.wrapping_neg())),
                    MapOp::Abs => fill(simd, args, out, move |x, _| if is_negative(x) { wrap(x.wrapping_neg()) } else { x }),
                    MapOp::Sign => fill(simd, args, out, |x, _| if is_negative(x) { !0 } else { x.min(1) }),
                    MapOp::Not => fill(simd, args, out, move |x, _| wrap(!x)),
                    MapOp::Add => fill(simd, args, out, move |x, y| wrap(x.wrapping_add(y))),
                    MapOp::Sub => fill(simd, args, out, move |x, y| wrap(x.wrapping_sub(y))),
                    MapOp::Mul => fill(simd, args, out, move |x, y| wrap(x.wrapping_mul(y))),
                    MapOp::Div => fill(simd, args, out, #[inline(always)] move |x, y| {
                        if y == 0 { 0 } else { wrap(quotient(x, y)) }
                    }),
                    MapOp::Rem => fill(simd, args, out, #[inline(always)] |x, y| {
                        if y == 0 { 0 } else { x.wrapping_sub(quotient(x, y).wrapping_mul(y)) }
                    }),
                    MapOp::Pow => fill(simd, args, out, move |x, y| wrap(power(x, y))),
                    MapOp::And => fill(simd, args, out, |x, y| x & y),
                    MapOp::Or => fill(simd, args, out, |x, y| x | y),
                    MapOp::Xor => fill(simd, args, out, |x, y| x ^ y),
                    MapOp::ShiftLeft => fill(simd, args, out, move |x, y| if is_shift(y) { wrap(x << y) } else { 0 }),
                    MapOp::ShiftRight => {
                        fill(simd, args, out, move |x, y| if is_shift(y) { x >> y } else { x >> (Self::BITS - 1) >> 1 })
                    }
                    MapOp::Min => fill(simd, args, out, Self::min),
                    MapOp::Max => fill(simd, args, out, Self::max),
                    _ => return false,
                }
                true
            }
        }
    )*};
}

integers!(u8, i8, u32, i32, u64, i64);
