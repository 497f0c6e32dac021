//! NEON, with its dot product of bytes where the processor has that.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::cast;

use super::native::{intrinsics, run_with};
use super::{Portable, Simd};

/// Every 64-bit ARM processor has NEON.
#[derive(Clone, Copy)]
pub struct Neon {
    dotprod: bool,
}

impl Neon {
    pub fn detect() -> Self {
        Self { dotprod: is_aarch64_feature_detected!("dotprod") }
    }
}

impl Simd for Neon {
    type Vector = float32x4_t;
    const LANES: usize = 4;
    const ROUNDS_ONCE: bool = true;
    const TILE_VECTORS: usize = 4;
    const MAY_FUSE_DOT: bool = true;
    /// The instruction takes signed bytes on both sides.
    const FUSED_DOT_LOWERS: i32 = 128;

    run_with!(run, "neon");
    run_with!(run_fused, "neon,dotprod", dotprod);

    intrinsics! {
        splat(value: f32) => vdupq_n_f32(value);
        add(a: float32x4_t, b: float32x4_t) => vaddq_f32(a, b);
        sub(a: float32x4_t, b: float32x4_t) => vsubq_f32(a, b);
        mul(a: float32x4_t, b: float32x4_t) => vmulq_f32(a, b);
        div(a: float32x4_t, b: float32x4_t) => vdivq_f32(a, b);
        mul_add(a: float32x4_t, b: float32x4_t, c: float32x4_t) => vfmaq_f32(c, a, b);
        round(a: float32x4_t) => vrndnq_f32(a);
        trunc(a: float32x4_t) => vrndq_f32(a);
        max(a: float32x4_t, b: float32x4_t) => vbslq_f32(vcgtq_f32(a, b), a, b);
        min(a: float32x4_t, b: float32x4_t) => vbslq_f32(vcltq_f32(a, b), a, b);
        max_or_nan(a: float32x4_t, b: float32x4_t) => vmaxq_f32(a, b);
        gated(gate: float32x4_t, value: float32x4_t) => cast(vandq_u32(vcgtzq_f32(gate), cast(value)));
        if_less(a: float32x4_t, b: float32x4_t, yes: float32x4_t, no: float32x4_t) => vbslq_f32(vcltq_f32(a, b), yes, no);
        if_nan(a: float32x4_t, yes: float32x4_t, no: float32x4_t) => vbslq_f32(vceqq_f32(a, a), no, yes);
        add_exponent(a: float32x4_t, words: float32x4_t) => cast(vaddq_u32(cast(a), vshlq_n_u32::<23>(cast(words))));
        word_to_float(words: float32x4_t) => vcvtq_f32_s32(cast(words));
        field(words: float32x4_t, shift: u32, mask: u32) => {
            cast(vandq_u32(vshlq_u32(cast(words), vdupq_n_s32(-(shift as i32))), vdupq_n_u32(mask)))
        };
        mul_add_words(a: float32x4_t, b: float32x4_t, c: float32x4_t) => cast(vmlaq_u32(cast(c), cast(a), cast(b)));
        look_up(table: &[u8; 16], bytes: float32x4_t) => cast(vqtbl1q_u8(cast(*table), cast(bytes)));
        read_halves(halves: &[u16]) => {
            // The intrinsic is not stable yet.
            let (four, wide): (uint16x4_t, float32x4_t);
            four = vld1_u16(halves[..Self::LANES].as_ptr());
            asm!("fcvtl {:v}.4s, {:v}.4h", out(vreg) wide, in(vreg) four, options(pure, nomem, nostack, preserves_flags));
            wide
        };
        dot(acc: float32x4_t, unsigned: float32x4_t, signed: float32x4_t) => {
            // A product fits 16 bits. The even bytes are taken first, then the odd.
            let (a, b): (uint16x8_t, int16x8_t) = (cast(unsigned), cast(signed));
            let even = vmulq_s16(cast(vandq_u16(a, vdupq_n_u16(0xff))), vshrq_n_s16::<8>(vshlq_n_s16::<8>(b)));
            let odd = vmulq_s16(cast(vshrq_n_u16::<8>(a)), vshrq_n_s16::<8>(b));
            cast(vpadalq_s16(vpadalq_s16(cast(acc), even), odd))
        };
    }

    #[inline(always)]
    fn interleave(self, a: float32x4_t, b: float32x4_t) -> [float32x4_t; 2] {
        // SAFETY: the processor has NEON.
        unsafe { [vzip1q_f32(a, b), vzip2q_f32(a, b)] }
    }

    #[inline(always)]
    fn has_fused_dot(self) -> bool {
        self.dotprod
    }

    /// The intrinsic is not stable yet.
    #[inline(always)]
    unsafe fn fused_dot(self, mut acc: float32x4_t, unsigned: float32x4_t, signed: float32x4_t) -> float32x4_t {
        // SAFETY: the caller has checked that the processor has the instruction, which touches only these registers.
        unsafe {
            asm!(
                ".arch_extension dotprod",
                "sdot {:v}.4s, {:v}.16b, {:v}.16b",
                inout(vreg) acc,
                in(vreg) veorq_u8(cast(unsigned), vdupq_n_u8(0x80)),
                in(vreg) signed,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        acc
    }

    #[inline(always)]
    fn prefetch(self, address: *const f32) {
        // SAFETY: a prefetch never faults.
        unsafe { asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) }
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32, count: usize) -> float32x4_t {
        // SAFETY: the caller vouches for `count` floats.
        unsafe { if count == 4 { vld1q_f32(from) } else { cast(Portable::<4, 4>.load(from, count)) } }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: float32x4_t, count: usize) {
        // SAFETY: as in `load`.
        unsafe { if count == 4 { vst1q_f32(to, value) } else { Portable::<4, 4>.store(to, cast(value), count) } }
    }
}
