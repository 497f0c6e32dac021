//! SIMD128, with fused multiply-add in a module that is built with the feature `relaxed-simd`.

use std::arch::wasm32::*;
use std::hint::black_box;
use std::sync::LazyLock;

use super::Simd;

/// A module that has these instructions does not load without them, so there is nothing to detect.
#[derive(Clone, Copy)]
pub struct Simd128;

/// The relaxed dot promises only 7 bits on one side. What it does with the eighth is fixed for an engine and a
/// processor, and where it is VNNI's instruction that is an exact dot of unsigned bytes.
static DOT_IS_UNSIGNED: LazyLock<bool> = LazyLock::new(|| {
    let signed = i32x4(0x7f7f_7f7f, 0x8080_8080u32 as i32, 0x0000_01ff, 0x7f80_0302);
    let found = Simd128.run(|| relaxed_dot(black_box(i32x4_splat(1)), black_box(u8x16_splat(255)), black_box(signed)));
    i32x4_all_true(i32x4_eq(found, i32x4(4 * 127 * 255 + 1, -4 * 128 * 255 + 1, 1, 4 * 255 + 1)))
});

#[inline(always)]
fn relaxed_dot(acc: v128, unsigned: v128, signed: v128) -> v128 {
    if cfg!(feature = "relaxed-simd") { i32x4_relaxed_dot_i8x16_i7x16_add(signed, unsigned, acc) } else { acc }
}

impl Simd for Simd128 {
    type Vector = v128;
    const LANES: usize = 4;
    const TILE_VECTORS: usize = 2;
    /// An engine keeps some of x86's 16 registers for itself, so a taller tile spills.
    const TILE_ROWS: usize = 4;
    /// V8 does all the loads of an unrolled loop first, and spills them.
    const UNROLLS: bool = false;
    const ADDS_PAIRS: bool = true;
    const MAY_FUSE_DOT: bool = cfg!(feature = "relaxed-simd");

    #[inline(always)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        #[cfg_attr(feature = "relaxed-simd", target_feature(enable = "relaxed-simd"))]
        #[inline(never)]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        enabled(work)
    }

    #[inline(always)]
    fn splat(self, value: f32) -> v128 {
        f32x4_splat(value)
    }

    #[inline(always)]
    fn add(self, a: v128, b: v128) -> v128 {
        f32x4_add(a, b)
    }

    #[inline(always)]
    fn mul_add(self, a: v128, b: v128, c: v128) -> v128 {
        if cfg!(feature = "relaxed-simd") { f32x4_relaxed_madd(a, b, c) } else { f32x4_add(f32x4_mul(a, b), c) }
    }

    #[inline(always)]
    fn max(self, a: v128, b: v128) -> v128 {
        f32x4_pmax(b, a)
    }

    #[inline(always)]
    fn min(self, a: v128, b: v128) -> v128 {
        f32x4_pmin(b, a)
    }

    #[inline(always)]
    fn max_or_nan(self, a: v128, b: v128) -> v128 {
        v128_or(f32x4_pmax(b, a), f32x4_ne(a, a))
    }

    #[inline(always)]
    fn gated(self, gate: v128, value: v128) -> v128 {
        v128_and(f32x4_gt(gate, f32x4_splat(0.0)), value)
    }

    #[inline(always)]
    fn sub(self, a: v128, b: v128) -> v128 {
        f32x4_sub(a, b)
    }

    #[inline(always)]
    fn mul(self, a: v128, b: v128) -> v128 {
        f32x4_mul(a, b)
    }

    #[inline(always)]
    fn div(self, a: v128, b: v128) -> v128 {
        f32x4_div(a, b)
    }

    #[inline(always)]
    fn round(self, a: v128) -> v128 {
        f32x4_nearest(a)
    }

    #[inline(always)]
    fn trunc(self, a: v128) -> v128 {
        f32x4_trunc(a)
    }

    #[inline(always)]
    fn interleave(self, a: v128, b: v128) -> [v128; 2] {
        [i32x4_shuffle::<0, 4, 1, 5>(a, b), i32x4_shuffle::<2, 6, 3, 7>(a, b)]
    }

    #[inline(always)]
    fn if_less(self, a: v128, b: v128, yes: v128, no: v128) -> v128 {
        v128_bitselect(yes, no, f32x4_lt(a, b))
    }

    #[inline(always)]
    fn if_nan(self, a: v128, yes: v128, no: v128) -> v128 {
        v128_bitselect(yes, no, f32x4_ne(a, a))
    }

    #[inline(always)]
    fn add_exponent(self, a: v128, words: v128) -> v128 {
        i32x4_add(a, i32x4_shl(words, 23))
    }

    #[inline(always)]
    fn word_to_float(self, words: v128) -> v128 {
        f32x4_convert_i32x4(words)
    }

    #[inline(always)]
    fn field(self, words: v128, shift: u32, mask: u32) -> v128 {
        v128_and(u32x4_shr(words, shift), u32x4_splat(mask))
    }

    #[inline(always)]
    fn mul_add_words(self, a: v128, b: v128, c: v128) -> v128 {
        i32x4_add(i32x4_mul(a, b), c)
    }

    /// The relaxed dot takes only 7 bits on one side, so the bytes are widened: first the even ones, then the odd.
    #[inline(always)]
    fn dot(self, acc: v128, unsigned: v128, signed: v128) -> v128 {
        let even = i32x4_dot_i16x8(v128_and(unsigned, u16x8_splat(0xff)), i16x8_shr(i16x8_shl(signed, 8), 8));
        i32x4_add(i32x4_add(acc, even), i32x4_dot_i16x8(u16x8_shr(unsigned, 8), i16x8_shr(signed, 8)))
    }

    #[inline(always)]
    fn has_fused_dot(self) -> bool {
        *DOT_IS_UNSIGNED
    }

    #[inline(always)]
    unsafe fn fused_dot(self, acc: v128, unsigned: v128, signed: v128) -> v128 {
        relaxed_dot(acc, unsigned, signed)
    }

    /// Loads that nothing waits for are many at a time, where a tile's own are a few.
    #[inline(always)]
    fn fetch_now(self, from: *const f32, floats: usize) {
        let last = (memory_size(0) << 16).wrapping_sub(1);
        let lines = (from.addr()..from.addr().saturating_add(4 * floats).min(last)).step_by(64);
        // SAFETY: each byte is within the memory, where a load cannot trap, and its value is not used.
        black_box(lines.fold(0, |all, line| all | unsafe { from.with_addr(line).cast::<u8>().read_volatile() }));
    }

    #[inline(always)]
    fn add_pairs(self, pairs: v128, small: v128, signed: v128) -> v128 {
        if cfg!(feature = "relaxed-simd") {
            return i16x8_add(pairs, i16x8_relaxed_dot_i8x16_i7x16(signed, small));
        }
        let even = i16x8_mul(v128_and(small, u16x8_splat(0xff)), i16x8_shr(i16x8_shl(signed, 8), 8));
        i16x8_add(i16x8_add(pairs, even), i16x8_mul(u16x8_shr(small, 8), i16x8_shr(signed, 8)))
    }

    #[inline(always)]
    fn add_widened(self, acc: v128, pairs: v128) -> v128 {
        i32x4_add(acc, i32x4_extadd_pairwise_i16x8(pairs))
    }

    #[inline(always)]
    fn with_field(self, base: v128, words: v128, shift: i32, mask: u32) -> v128 {
        v128_or(base, self.field(i32x4_shl(words, shift.max(0) as u32), (-shift).max(0) as u32, mask))
    }

    #[inline(always)]
    fn look_up(self, table: &[u8; 16], bytes: v128) -> v128 {
        let [low, high] = bytemuck::cast(*table);
        i8x16_swizzle(u64x2(low, high), bytes)
    }

    #[inline(always)]
    fn read_halves(self, halves: &[u16]) -> v128 {
        // With the sign spread, the shift leaves it on top. The product then moves the exponent, of subnormals too.
        const REBIAS: f32 = (1u128 << 112) as f32;
        let four: u64 = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&halves[..Self::LANES]));
        let bits = v128_and(i32x4_shl(i32x4_extend_low_i16x8(u64x2_splat(four)), 13), u32x4_splat(0x8fff_e000));
        let floats = f32x4_mul(bits, f32x4_splat(REBIAS));
        let is_special = f32x4_ge(f32x4_abs(floats), f32x4_splat(65536.0));
        v128_or(floats, v128_and(is_special, u32x4_splat(0x7f80_0000)))
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32, count: usize) -> v128 {
        // SAFETY: the caller vouches for `count` floats, and these loads need no alignment.
        unsafe {
            match count {
                4 => v128_load(from.cast()),
                3 => v128_load32_lane::<2>(v128_load64_zero(from.cast()), from.add(2).cast()),
                2 => v128_load64_zero(from.cast()),
                1 => v128_load32_zero(from.cast()),
                _ => f32x4_splat(0.0),
            }
        }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: v128, count: usize) {
        // SAFETY: as in `load`.
        unsafe {
            match count {
                4 => v128_store(to.cast(), value),
                3 => {
                    v128_store64_lane::<0>(value, to.cast());
                    v128_store32_lane::<2>(value, to.add(2).cast());
                }
                2 => v128_store64_lane::<0>(value, to.cast()),
                1 => v128_store32_lane::<0>(value, to.cast()),
                _ => {}
            }
        }
    }
}
