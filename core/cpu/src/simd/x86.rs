//! AVX2 with FMA, and AVX-512.

use std::arch::x86_64::*;

use super::Simd;

/// Methods whose bodies are register-only intrinsics.
macro_rules! intrinsics {
    ($($name:ident($($argument:ident: $ty:ty),*) => $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $ty),*) -> Self::Vector {
            // SAFETY: `self` proves that the processor has the instructions.
            unsafe { $body }
        }
    )*};
}

macro_rules! run_with {
    ($features:literal) => {
        #[inline(always)]
        fn run<R>(self, work: impl FnOnce() -> R) -> R {
            #[target_feature(enable = $features)]
            #[inline(never)]
            fn enabled<R>(work: impl FnOnce() -> R) -> R {
                work()
            }
            // SAFETY: `self` proves that the processor has the features.
            unsafe { enabled(work) }
        }
    };
}

#[derive(Clone, Copy)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")).then_some(Self(()))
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
    const HAS_FMA: bool = true;

    run_with!("avx2,fma");

    intrinsics! {
        splat(value: f32) => _mm256_set1_ps(value);
        add(a: __m256, b: __m256) => _mm256_add_ps(a, b);
        mul_add(a: __m256, b: __m256, c: __m256) => _mm256_fmadd_ps(a, b, c);
        max(a: __m256, b: __m256) => _mm256_max_ps(a, b);
        min(a: __m256, b: __m256) => _mm256_min_ps(a, b);
        max_or_nan(a: __m256, b: __m256) => _mm256_or_ps(_mm256_max_ps(a, b), _mm256_cmp_ps::<_CMP_UNORD_Q>(a, b));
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
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let has = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl");
        Avx2::detect().filter(|_| has).map(|_| Self(()))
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
    const HAS_FMA: bool = true;

    run_with!("avx2,fma,avx512f,avx512dq,avx512bw,avx512vl");

    intrinsics! {
        splat(value: f32) => _mm512_set1_ps(value);
        add(a: __m512, b: __m512) => _mm512_add_ps(a, b);
        mul_add(a: __m512, b: __m512, c: __m512) => _mm512_fmadd_ps(a, b, c);
        max(a: __m512, b: __m512) => _mm512_max_ps(a, b);
        min(a: __m512, b: __m512) => _mm512_min_ps(a, b);
        max_or_nan(a: __m512, b: __m512) => _mm512_mask_max_ps(a, _mm512_cmp_ps_mask::<_CMP_ORD_Q>(a, a), a, b);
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
