//! AVX2 with FMA, and AVX-512.

use std::arch::x86_64::*;

use bytemuck::{cast, cast_slice};

use super::native::{intrinsics, run_with};
use super::{Amx, Simd};

const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;
const TOWARD_ZERO: i32 = _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC;

macro_rules! fused_dot {
    ($features:literal, $instruction:ident) => {
        const MAY_FUSE_DOT: bool = true;
        const ADDS_PAIRS: bool = true;

        run_with!(run_fused, $features, vnni);

        fn dot_saturates(self) -> bool {
            !self.vnni
        }

        #[inline(always)]
        fn has_fused_dot(self) -> bool {
            self.vnni
        }

        #[inline(always)]
        unsafe fn fused_dot(self, acc: Self::Vector, unsigned: Self::Vector, signed: Self::Vector) -> Self::Vector {
            // SAFETY: the caller has checked that the processor has the instruction.
            cast(unsafe { $instruction(cast(acc), cast(unsigned), cast(signed)) })
        }
    };
}

#[inline(always)]
fn low_bytes<S: Simd>(simd: S, mut words: [S::Vector; 4]) -> [S::Vector; 4] {
    for vector in &mut words {
        *vector = simd.field(*vector, 0, 0xff);
    }
    words
}

#[derive(Clone, Copy)]
pub struct Avx2 {
    vnni: bool,
}

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let has =
            is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
        has.then_some(Self { vnni: is_x86_feature_detected!("avxvnni") })
    }

    #[cfg(test)]
    pub fn without_vnni(self) -> Self {
        Self { vnni: false }
    }

    #[inline(always)]
    fn first_lanes(self, count: usize) -> __m256i {
        // SAFETY: `self` proves that the processor has the instructions.
        unsafe { _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)) }
    }
}

impl Simd for Avx2 {
    type Vector = __m256;
    const LANES: usize = 8;
    const TILE_VECTORS: usize = 2;
    const ROUNDS_ONCE: bool = true;
    const WIDE_DOT_LOWERS: i32 = 128;

    run_with!(run, "avx2,fma,f16c");
    fused_dot!("avx2,fma,f16c,avxvnni", _mm256_dpbusd_avx_epi32);

    intrinsics! {
        splat(value: f32) => _mm256_set1_ps(value);
        add(a: __m256, b: __m256) => _mm256_add_ps(a, b);
        mul_add(a: __m256, b: __m256, c: __m256) => _mm256_fmadd_ps(a, b, c);
        gated(gate: __m256, value: __m256) => _mm256_and_ps(_mm256_cmp_ps::<_CMP_GT_OQ>(gate, _mm256_setzero_ps()), value);
        sub(a: __m256, b: __m256) => _mm256_sub_ps(a, b);
        mul(a: __m256, b: __m256) => _mm256_mul_ps(a, b);
        div(a: __m256, b: __m256) => _mm256_div_ps(a, b);
        round(a: __m256) => _mm256_round_ps::<NEAREST>(a);
        trunc(a: __m256) => _mm256_round_ps::<TOWARD_ZERO>(a);
        if_less(a: __m256, b: __m256, yes: __m256, no: __m256) => _mm256_blendv_ps(no, yes, _mm256_cmp_ps::<_CMP_LT_OQ>(a, b));
        if_nan(a: __m256, yes: __m256, no: __m256) => _mm256_blendv_ps(no, yes, _mm256_cmp_ps::<_CMP_UNORD_Q>(a, a));
        add_exponent(a: __m256, words: __m256) => cast(_mm256_add_epi32(cast(a), _mm256_slli_epi32::<23>(cast(words))));
        read_bytes(bytes: &[u8], flip: u8) => {
            let eight = _mm_loadl_epi64(bytes[..Self::LANES].as_ptr().cast());
            cast(_mm256_cvtepu8_epi32(_mm_xor_si128(eight, _mm_set1_epi8(flip as i8))))
        };
        word_to_float(words: __m256) => _mm256_cvtepi32_ps(cast(words));
        field(words: __m256, shift: u32, mask: u32) => {
            let shifted = _mm256_srl_epi32(cast(words), _mm_cvtsi32_si128(shift as i32));
            cast(_mm256_and_si256(shifted, _mm256_set1_epi32(mask as i32)))
        };
        mul_add_words(a: __m256, b: __m256, c: __m256) => {
            cast(_mm256_add_epi32(_mm256_mullo_epi32(cast(a), cast(b)), cast(c)))
        };
        dot(acc: __m256, unsigned: __m256, signed: __m256) => {
            let pairs = _mm256_maddubs_epi16(cast(unsigned), cast(signed));
            cast(_mm256_add_epi32(cast(acc), _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))))
        };
        add_pairs(pairs: __m256, small: __m256, signed: __m256) => {
            cast(_mm256_add_epi16(cast(pairs), _mm256_maddubs_epi16(cast(small), cast(signed))))
        };
        add_widened(acc: __m256, pairs: __m256) => cast(_mm256_add_epi32(cast(acc), _mm256_madd_epi16(cast(pairs), _mm256_set1_epi16(1))));
        with_field(base: __m256, words: __m256, shift: i32, mask: u32) as simd => {
            let raised = _mm256_sll_epi32(cast(words), _mm_cvtsi32_si128(shift.max(0)));
            cast(_mm256_or_si256(cast(base), cast(simd.field(cast(raised), (-shift).max(0) as u32, mask))))
        };
        look_up(table: &[u8; 16], bytes: __m256) => cast(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(cast(*table)), cast(bytes)));
        wide_dot(acc: __m256, unsigned: __m256, signed: __m256) as simd => {
            // Sizes of up to 128 cannot saturate, so the signs go to the other side.
            let centred = _mm256_xor_si256(cast(unsigned), _mm256_set1_epi8(i8::MIN));
            simd.dot(acc, cast(_mm256_abs_epi8(centred)), cast(_mm256_sign_epi8(cast(signed), centred)))
        };
        read_halves(halves: &[u16]) => _mm256_cvtph_ps(bytemuck::pod_read_unaligned(cast_slice(&halves[..Self::LANES])));
        round_to_half(a: __m256) => _mm256_cvtph_ps(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(a));
        mul_add_doubles(a: u64, b: __m256, c: __m256) => cast(_mm256_fmadd_pd(_mm256_set1_pd(f64::from_bits(a)), cast(b), cast(c)));
        max(a: __m256, b: __m256) => _mm256_max_ps(a, b);
        min(a: __m256, b: __m256) => _mm256_min_ps(a, b);
        max_or_nan(a: __m256, b: __m256) => _mm256_or_ps(_mm256_max_ps(a, b), _mm256_cmp_ps::<_CMP_UNORD_Q>(a, b));
    }

    #[inline(always)]
    fn interleave(self, a: __m256, b: __m256) -> [__m256; 2] {
        // SAFETY: `self` proves that the processor has the instructions.
        unsafe {
            let (low, high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            [_mm256_permute2f128_ps::<0x20>(low, high), _mm256_permute2f128_ps::<0x31>(low, high)]
        }
    }

    #[inline(always)]
    fn write_halves(self, halves: &mut [u16], a: __m256) {
        // SAFETY: `self` proves that the processor has the instruction.
        let packed = unsafe { _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(a) };
        halves[..Self::LANES].copy_from_slice(cast_slice(&[packed]));
    }

    #[inline(always)]
    fn write_bytes(self, bytes: &mut [u8], words: [__m256; 4]) {
        let [a, b, c, d] = low_bytes(self, words);
        // SAFETY: `self` proves that the processor has the instructions.
        let packed = unsafe {
            let groups =
                _mm256_packus_epi16(_mm256_packus_epi32(cast(a), cast(b)), _mm256_packus_epi32(cast(c), cast(d)));
            _mm256_permutevar8x32_epi32(groups, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))
        };
        bytes[..32].copy_from_slice(bytemuck::bytes_of(&packed));
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32, count: usize) -> __m256 {
        // SAFETY: the caller vouches for `count` floats, and masked lanes are not touched.
        unsafe { if count == 8 { _mm256_loadu_ps(from) } else { _mm256_maskload_ps(from, self.first_lanes(count)) } }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: __m256, count: usize) {
        // SAFETY: as in `load`.
        unsafe {
            if count == 8 {
                _mm256_storeu_ps(to, value)
            } else {
                _mm256_maskstore_ps(to, self.first_lanes(count), value)
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct Avx512 {
    vnni: bool,
    amx: Option<Amx>,
    rounds: bool,
}

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let has = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl");
        Avx2::detect().filter(|_| has).map(|_| Self {
            vnni: is_x86_feature_detected!("avx512vnni"),
            amx: None,
            rounds: false,
        })
    }

    #[cfg(test)]
    pub fn without_vnni(self) -> Self {
        Self { vnni: false, ..self }
    }

    pub fn with_amx(self) -> Option<Self> {
        // The kernels for it use bf16 vectors too.
        self.rounding_to_bf16().and_then(|_| Amx::detect()).map(|amx| Self { amx: Some(amx), ..self })
    }

    /// Lets GEMMs round their operands to bf16, if the processor has instructions for that.
    pub fn rounding_to_bf16(self) -> Option<Self> {
        is_x86_feature_detected!("avx512bf16").then_some(Self { rounds: true, ..self })
    }

    #[inline(always)]
    pub fn add_words(self, a: __m512, b: __m512) -> __m512 {
        // SAFETY: `self` proves that the processor has the instruction.
        cast(unsafe { _mm512_add_epi32(cast(a), cast(b)) })
    }

    pub fn amx(self) -> Option<Amx> {
        self.amx
    }
}

#[inline(always)]
fn first_lanes(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as __mmask16
}

impl Simd for Avx512 {
    type Vector = __m512;
    const LANES: usize = 16;
    const TILE_VECTORS: usize = 4;
    const ROUNDS_ONCE: bool = true;

    run_with!(run, "avx2,fma,f16c,avx512f,avx512dq,avx512bw,avx512vl");
    fused_dot!("avx2,fma,f16c,avx512f,avx512dq,avx512bw,avx512vl,avx512vnni", _mm512_dpbusd_epi32);

    #[inline(always)]
    fn as_avx512(self) -> Option<Self> {
        Some(self)
    }

    fn rounds_to_bf16(self) -> bool {
        self.rounds
    }

    intrinsics! {
        splat(value: f32) => _mm512_set1_ps(value);
        add(a: __m512, b: __m512) => _mm512_add_ps(a, b);
        mul_add(a: __m512, b: __m512, c: __m512) => _mm512_fmadd_ps(a, b, c);
        gated(gate: __m512, value: __m512) => _mm512_maskz_mov_ps(_mm512_cmp_ps_mask::<_CMP_GT_OQ>(gate, _mm512_setzero_ps()), value);
        sub(a: __m512, b: __m512) => _mm512_sub_ps(a, b);
        mul(a: __m512, b: __m512) => _mm512_mul_ps(a, b);
        div(a: __m512, b: __m512) => _mm512_div_ps(a, b);
        round(a: __m512) => _mm512_roundscale_ps::<NEAREST>(a);
        trunc(a: __m512) => _mm512_roundscale_ps::<TOWARD_ZERO>(a);
        if_less(a: __m512, b: __m512, yes: __m512, no: __m512) => _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b), no, yes);
        if_nan(a: __m512, yes: __m512, no: __m512) => _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_UNORD_Q>(a, a), no, yes);
        add_exponent(a: __m512, words: __m512) => cast(_mm512_add_epi32(cast(a), _mm512_slli_epi32::<23>(cast(words))));
        read_bytes(bytes: &[u8], flip: u8) => {
            let sixteen = bytemuck::pod_read_unaligned(&bytes[..Self::LANES]);
            cast(_mm512_cvtepu8_epi32(_mm_xor_si128(sixteen, _mm_set1_epi8(flip as i8))))
        };
        word_to_float(words: __m512) => _mm512_cvtepi32_ps(cast(words));
        field(words: __m512, shift: u32, mask: u32) => {
            let shifted = _mm512_srl_epi32(cast(words), _mm_cvtsi32_si128(shift as i32));
            cast(_mm512_and_si512(shifted, _mm512_set1_epi32(mask as i32)))
        };
        mul_add_words(a: __m512, b: __m512, c: __m512) => {
            cast(_mm512_add_epi32(_mm512_mullo_epi32(cast(a), cast(b)), cast(c)))
        };
        dot(acc: __m512, unsigned: __m512, signed: __m512) => {
            let pairs = _mm512_maddubs_epi16(cast(unsigned), cast(signed));
            cast(_mm512_add_epi32(cast(acc), _mm512_madd_epi16(pairs, _mm512_set1_epi16(1))))
        };
        add_pairs(pairs: __m512, small: __m512, signed: __m512) => {
            cast(_mm512_add_epi16(cast(pairs), _mm512_maddubs_epi16(cast(small), cast(signed))))
        };
        add_widened(acc: __m512, pairs: __m512) => cast(_mm512_add_epi32(cast(acc), _mm512_madd_epi16(cast(pairs), _mm512_set1_epi16(1))));
        with_field(base: __m512, words: __m512, shift: i32, mask: u32) as simd => {
            let raised = _mm512_sll_epi32(cast(words), _mm_cvtsi32_si128(shift.max(0)));
            cast(_mm512_or_si512(cast(base), cast(simd.field(cast(raised), (-shift).max(0) as u32, mask))))
        };
        look_up(table: &[u8; 16], bytes: __m512) => cast(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(cast(*table)), cast(bytes)));
        wide_dot(acc: __m512, unsigned: __m512, signed: __m512) as simd => {
            let top = _mm512_and_si512(cast(unsigned), _mm512_set1_epi8(i8::MIN));
            simd.dot(simd.dot(acc, simd.field(unsigned, 0, 0x7f7f_7f7f), signed), cast(top), signed)
        };
        read_halves(halves: &[u16]) => _mm512_cvtph_ps(bytemuck::pod_read_unaligned(cast_slice(&halves[..Self::LANES])));
        round_to_half(a: __m512) => _mm512_cvtph_ps(_mm512_cvtps_ph::<NEAREST>(a));
        mul_add_doubles(a: u64, b: __m512, c: __m512) => cast(_mm512_fmadd_pd(_mm512_set1_pd(f64::from_bits(a)), cast(b), cast(c)));
        mul_add_longs(a: u64, b: __m512, c: __m512) => {
            cast(_mm512_add_epi64(_mm512_mullo_epi64(_mm512_set1_epi64(a as i64), cast(b)), cast(c)))
        };
        max(a: __m512, b: __m512) => _mm512_max_ps(a, b);
        min(a: __m512, b: __m512) => _mm512_min_ps(a, b);
        max_or_nan(a: __m512, b: __m512) => _mm512_mask_max_ps(a, _mm512_cmp_ps_mask::<_CMP_ORD_Q>(a, a), a, b);
    }

    #[inline(always)]
    fn interleave(self, a: __m512, b: __m512) -> [__m512; 2] {
        // SAFETY: `self` proves that the processor has the instructions.
        unsafe {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            [
                _mm512_permutex2var_ps(a, low, b),
                _mm512_permutex2var_ps(a, _mm512_add_epi32(low, _mm512_set1_epi32(8)), b),
            ]
        }
    }

    #[inline(always)]
    fn write_halves(self, halves: &mut [u16], a: __m512) {
        // SAFETY: `self` proves that the processor has the instruction.
        let packed = unsafe { _mm512_cvtps_ph::<NEAREST>(a) };
        halves[..Self::LANES].copy_from_slice(cast_slice(&[packed]));
    }

    #[inline(always)]
    fn write_bytes(self, bytes: &mut [u8], words: [__m512; 4]) {
        let [a, b, c, d] = low_bytes(self, words);
        // SAFETY: `self` proves that the processor has the instructions.
        let packed = unsafe {
            let groups =
                _mm512_packus_epi16(_mm512_packus_epi32(cast(a), cast(b)), _mm512_packus_epi32(cast(c), cast(d)));
            _mm512_permutexvar_epi32(_mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), groups)
        };
        bytes[..64].copy_from_slice(bytemuck::bytes_of(&packed));
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32, count: usize) -> __m512 {
        // SAFETY: the caller vouches for `count` floats, and masked lanes are not touched.
        unsafe { if count == 16 { _mm512_loadu_ps(from) } else { _mm512_maskz_loadu_ps(first_lanes(count), from) } }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: __m512, count: usize) {
        // SAFETY: as in `load`.
        unsafe {
            if count == 16 { _mm512_storeu_ps(to, value) } else { _mm512_mask_storeu_ps(to, first_lanes(count), value) }
        }
    }
}
