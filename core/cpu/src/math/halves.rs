//! Conversions of 16-bit floats without branches, so that loops of them vectorise.

const SIGN: u32 = 1 << 31;
const INFINITY: u32 = 0x7f80_0000;
/// The difference of the two formats' exponent biases, in an f32's bits.
const REBIAS: u32 = (127 - 15) << 23;
const MIN_NORMAL_HALF: f32 = 1.0 / (1 << 14) as f32;
const MAX_HALF: f32 = 65504.0;

/// The f16 with these bits.
#[inline(always)]
pub fn from_half(half: u16) -> f32 {
    let size = u32::from(half & 0x7fff);
    let sign = u32::from(half & 0x8000) << 16;
    let normal = (size << 13) + if size < 0x7c00 { REBIAS } else { 2 * REBIAS };
    let subnormal = (size as i32 as f32 / (1 << 24) as f32).to_bits();
    f32::from_bits(if size < 0x400 { subnormal } else { normal } | sign)
}

/// The nearest f16.
#[inline(always)]
pub fn round_to_half(x: f32) -> f32 {
    let size = x.abs();
    let power = f32::from_bits(size.to_bits() & INFINITY).clamp(MIN_NORMAL_HALF, 65536.0);
    // A sum with this keeps 11 bits of the size.
    let rounder = power * 8192.0;
    let rounded = (size + rounder) - rounder;
    if rounded > MAX_HALF { f32::INFINITY } else { rounded }.copysign(x)
}

/// The bits of `x`, which is an f16 already.
#[inline(always)]
pub fn to_half(x: f32) -> u16 {
    let size = x.abs();
    // The sum's last bit is worth as much as a subnormal's.
    let subnormal = (size + 0.5).to_bits() & 0x3ff;
    let normal = size.to_bits().wrapping_sub(REBIAS) >> 13;
    let special = if size.is_nan() { 0x7e00 } else { 0x7c00 };
    let finite = if size < MIN_NORMAL_HALF { subnormal } else { normal };
    (if size <= MAX_HALF { finite } else { special } | (x.to_bits() & SIGN) >> 16) as u16
}

/// The nearest bf16.
#[inline(always)]
pub fn round_to_bf16(x: f32) -> f32 {
    let bits = x.to_bits();
    let nudged = if x.is_nan() { bits | 1 << 22 } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) };
    f32::from_bits(nudged & 0xffff_0000)
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    #[test]
    fn conversions_agree_with_the_half_crate() {
        let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
        // Each tie of either format, and its neighbours.
        let near_ties = (0..1 << 20).flat_map(|top: u32| [(top << 12).wrapping_sub(1), top << 12, (top << 12) + 1]);
        for x in near_ties.map(f32::from_bits) {
            let half = f16::from_f32(x).to_f32();
            assert!(same(round_to_half(x), half), "{x:e}");
            assert!(same(from_half(to_half(half)), half), "{x:e}");
            assert!(same(round_to_bf16(x), bf16::from_f32(x).to_f32()), "{x:e}");
        }
    }
}
