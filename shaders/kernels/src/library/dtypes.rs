//! Dtypes in registers. A float of any width is an `F32` that holds a value of its dtype exactly. An integer narrower
//! than 32 bits is a `U32`, extended by its sign if it has one.

use tensorweft_graph::{DType, Scalar};

use super::integer::{is_negative, magnitude};
use crate::ir::{Builder, Op, Type, Val};

/// The elements of a buffer of `dtype`.
pub(crate) fn element(dtype: DType) -> Type {
    match (dtype, dtype.size()) {
        (DType::F16, _) => Type::F16,
        (DType::F32, _) => Type::F32,
        (_, 1) => Type::U8,
        (_, 2) => Type::U16,
        (_, 4) => Type::U32,
        _ => Type::U64,
    }
}

pub(crate) fn register(dtype: DType) -> Type {
    match dtype {
        DType::Bool => Type::Bool,
        _ if dtype.is_float() => Type::F32,
        _ => element(dtype).register(),
    }
}

/// The value of a loaded element.
pub(crate) fn decode(x: Val<'_>, dtype: DType) -> Val<'_> {
    match dtype {
        DType::Bool => x.above(0),
        DType::BF16 => (x << 16).as_float(),
        DType::I8 | DType::I16 => narrow(x, dtype),
        _ => x,
    }
}

/// What to store for a value.
pub(crate) fn encode(x: Val<'_>, dtype: DType) -> Val<'_> {
    match dtype {
        DType::Bool => x.to(Type::U32),
        DType::BF16 => x.bits() >> 16,
        _ => x,
    }
}

pub(crate) fn literal(b: &Builder, dtype: DType, value: Scalar) -> Val<'_> {
    match dtype.is_float() {
        true => b.f32(value.as_f64() as f32),
        false => b.constant(register(dtype), value.as_int() as u64),
    }
}

/// Rounds or wraps a register of `dtype`'s kind to `dtype`.
pub(crate) fn narrow(x: Val<'_>, dtype: DType) -> Val<'_> {
    match dtype {
        DType::U8 => x & 0xff,
        DType::U16 => x & 0xffff,
        DType::I8 => ((x & 0xff) ^ 0x80) - 0x80,
        DType::I16 => ((x & 0xffff) ^ 0x8000) - 0x8000,
        DType::BF16 => x.is_nan().select(x.builder.f32(f32::NAN), without_low_bits(x.bits(), 16).as_float()),
        DType::F16 if x.constant().is_some() => round_to_half(x),
        DType::F16 => x.builder.emit(Op::RoundToHalf, Type::F32, &[x]),
        _ => x,
    }
}

/// Rounds to a multiple of `2^count`, halves to even.
fn without_low_bits(bits: Val<'_>, count: u32) -> Val<'_> {
    (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) & (u32::MAX << count)
}

/// By hand, for a target whose own conversion may round either way.
pub(crate) fn round_to_half(x: Val<'_>) -> Val<'_> {
    let (size, least_normal, overflow) = (x.bits() & 0x7fff_ffff, 0x3880_0000, 65_520f32.to_bits());
    let subnormal = ((size.as_float() * HALF_STEPS).round() * (1.0 / HALF_STEPS)).bits();
    let finite = size.below(least_normal).select(subnormal, without_low_bits(size, 13));
    let rounded = size.below(overflow).select(finite, size.max(f32::INFINITY.to_bits()));
    (rounded | (x.bits() & 0x8000_0000)).as_float()
}

/// The value of dtype `to` that is stored as `x` is.
pub(crate) fn bitcast(x: Val<'_>, from: DType, to: DType) -> Val<'_> {
    let bits = match from {
        DType::F32 => x.bits(),
        DType::F16 => to_half(x),
        _ => encode(x, from),
    };
    let bits = if from.size() < 4 { bits & ((1 << (8 * from.size())) - 1) } else { bits };
    match to {
        DType::F32 => bits.as_float(),
        DType::F16 => from_half(bits),
        _ => decode(bits, to),
    }
}

/// As [`Scalar::cast`].
pub(crate) fn cast(x: Val<'_>, from: DType, to: DType) -> Val<'_> {
    let signed = from.is_signed();
    match (from.is_float(), to) {
        _ if from == to => x,
        (true, DType::Bool) => (x.bits() << 1).above(0),
        (false, DType::Bool) => x.above(0),
        (true, _) if to.is_float() => narrow(x, to),
        (true, _) if to.size() <= 2 => saturate_narrow(x, to),
        (true, _) => saturate(x, to),
        (false, _) if to.is_float() && from.is_integer() && from.size() <= 2 => {
            narrow(if signed { (small_to_float(x + (1 << 15)) - 32_768.0).opaque() } else { small_to_float(x) }, to)
        }
        (false, _) if to.is_float() => {
            let size = magnitude(x, signed).to(Type::F32);
            narrow(is_negative(x, signed).select(-size, size), to)
        }
        (false, _) if x.ty() == Type::U32 && register(to) == Type::U64 => {
            x.to(Type::U64) | (is_negative(x, signed).select(x.like(u64::MAX), 0).to(Type::U64) << 32)
        }
        (false, _) => narrow(x.to(register(to)), to),
    }
}

/// 2²³, the float whose last place is 1.
pub(crate) const WHOLE: f32 = 8_388_608.0;

/// 1.5 · 2²³. A whole number within ±2²² that is added to it, or to its bits, lands in the low bits of its mantissa.
pub(crate) const ROUNDER: f32 = 12_582_912.0;

/// For an integer below 2²³. Its bits become a mantissa, which is quicker than a conversion.
pub(crate) fn small_to_float(x: Val<'_>) -> Val<'_> {
    ((x | WHOLE.to_bits()).as_float() - WHOLE).opaque()
}

/// For a dtype whose bounds are exact as floats.
fn saturate_narrow(x: Val<'_>, to: DType) -> Val<'_> {
    let [lowest, highest] = [Scalar::lowest(to), Scalar::highest(to)].map(|bound| bound.as_f64() as f32);
    let inside = (!x.is_nan()).select(x.max(lowest).min(highest), 0.0);
    if !to.is_signed() {
        return inside.to(Type::U32);
    }
    let size = inside.abs().to(Type::U32);
    inside.below(0.0).select(-size, size)
}

fn saturate(x: Val<'_>, to: DType) -> Val<'_> {
    let (b, highest) = (x.builder, Scalar::highest(to));
    let (negative, size) = (x.bits().at_least(0x8000_0000), x.bits() & 0x7fff_ffff);
    let fits = size.below(((highest.as_int() + 1) as f32).to_bits());
    let whole = fits.select(size, 0).as_float().to(register(to));
    let inside = negative.select(if to.is_signed() { -whole } else { whole.like(0) }, whole);
    let bound = negative.select(literal(b, to, Scalar::lowest(to)), literal(b, to, highest));
    (fits | x.is_nan()).select(inside, bound)
}

/// The reciprocal of the least f16.
const HALF_STEPS: f32 = 16_777_216.0;

// These use integer arithmetic because WGSL's own packing functions may flush subnormals and lose infinities.

pub(crate) fn from_half(half: Val<'_>) -> Val<'_> {
    let size = half & 0x7fff;
    let normal = (size << 13) + size.below(0x7c00).select(size.like(0x3800_0000), 0x7000_0000);
    let subnormal = (size.to(Type::F32) * (1.0 / HALF_STEPS)).bits();
    (size.below(0x400).select(subnormal, normal) | ((half & 0x8000) << 16)).as_float()
}

/// The bits of a float that an f16 holds exactly.
pub(crate) fn to_half(x: Val<'_>) -> Val<'_> {
    let size = x.bits() & 0x7fff_ffff;
    let subnormal = (size.min(0x3880_0000).as_float() * HALF_STEPS).to(Type::U32);
    let finite = size.below(0x3880_0000).select(subnormal, (size - 0x3800_0000) >> 13);
    let special = size.above(0x7f80_0000).select(size.like(0x7e00), 0x7c00);
    size.below(0x7f80_0000).select(finite, special) | ((x.bits() >> 16) & 0x8000)
}
