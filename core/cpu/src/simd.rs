//! The few vector instructions that micro-kernels need, for each instruction set.
//!
//! Elementwise loops need none of them: they are plain Rust inside [`Simd::run`], where the compiler vectorises them.

#![allow(unsafe_code)]

/// An instruction set. Holding a value proves that the processor has it.
pub trait Simd: Copy + Send + Sync + 'static {
    type Vector: Copy;
    const LANES: usize;
    /// Vectors across a GEMM tile. Six rows of them, one more row for `b` and a broadcast fill the register file.
    const TILE_VECTORS: usize;
    /// Columns in a panel of packed weights.
    const PANEL: usize = Self::LANES * Self::TILE_VECTORS;
    const HAS_FMA: bool;

    /// Calls `work` with the instruction set enabled. That reaches only code that is inlined into it, so `work` and
    /// all that it calls in a hot loop are `#[inline(always)]`.
    fn run<R>(self, work: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    /// `b` if either is NaN, as is `min`.
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn min(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// NaN if either is.
    fn max_or_nan(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// Loads the first `count` lanes, and zeros the rest.
    ///
    /// # Safety
    /// `count` is at most `LANES`, and that many floats are readable.
    unsafe fn load(self, from: *const f32, count: usize) -> Self::Vector;

    /// Stores the first `count` lanes.
    ///
    /// # Safety
    /// `count` is at most `LANES`, and that many floats are writable.
    unsafe fn store(self, to: *mut f32, value: Self::Vector, count: usize);

    /// Asks for the line at any address, valid or not, to be brought to the second-level cache.
    #[inline(always)]
    fn prefetch(self, _address: *const f32) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch never faults, and every x86-64 processor has it.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
        }
    }

    /// Loads as many lanes as `from` has.
    #[inline(always)]
    fn read(self, from: &[f32]) -> Self::Vector {
        // SAFETY: the count is within the slice.
        unsafe { self.load(from.as_ptr(), from.len().min(Self::LANES)) }
    }

    /// Stores as many lanes as `to` has.
    #[inline(always)]
    fn write(self, to: &mut [f32], value: Self::Vector) {
        // SAFETY: the count is within the slice.
        unsafe { self.store(to.as_mut_ptr(), value, to.len().min(Self::LANES)) }
    }

    /// `a * b + c` on one lane. Without the instruction, `f32::mul_add` would be a slow library call.
    #[inline(always)]
    fn fma(self, a: f32, b: f32, c: f32) -> f32 {
        if Self::HAS_FMA { a.mul_add(b, c) } else { a * b + c }
    }
}

/// Arrays, which the compiler maps to the target's baseline vectors.
#[derive(Clone, Copy)]
pub struct Portable<const LANES: usize, const TILE_VECTORS: usize>;

impl<const N: usize, const V: usize> Simd for Portable<N, V> {
    type Vector = [f32; N];
    const LANES: usize = N;
    const TILE_VECTORS: usize = V;
    const HAS_FMA: bool = cfg!(any(target_arch = "aarch64", target_feature = "fma"));

    #[inline(never)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    fn splat(self, value: f32) -> [f32; N] {
        [value; N]
    }

    #[inline(always)]
    fn add(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        std::array::from_fn(|lane| a[lane] + b[lane])
    }

    #[inline(always)]
    fn mul_add(self, a: [f32; N], b: [f32; N], c: [f32; N]) -> [f32; N] {
        std::array::from_fn(|lane| self.fma(a[lane], b[lane], c[lane]))
    }

    #[inline(always)]
    fn max(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        std::array::from_fn(|lane| if a[lane] > b[lane] { a[lane] } else { b[lane] })
    }

    #[inline(always)]
    fn min(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        std::array::from_fn(|lane| if a[lane] < b[lane] { a[lane] } else { b[lane] })
    }

    #[inline(always)]
    fn max_or_nan(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        std::array::from_fn(|lane| crate::math::max(a[lane], b[lane]))
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32, count: usize) -> [f32; N] {
        let mut lanes = [0.0; N];
        // SAFETY: the caller vouches for `count` floats, which fit the array.
        unsafe { from.copy_to_nonoverlapping(lanes.as_mut_ptr(), count) };
        lanes
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: [f32; N], count: usize) {
        // SAFETY: as in `load`.
        unsafe { to.copy_from_nonoverlapping(value.as_ptr(), count) }
    }
}

#[cfg(target_arch = "x86_64")]
pub use x86::{Avx2, Avx512};

#[cfg(target_arch = "x86_64")]
mod x86 {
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
            unsafe {
                if count == 8 { _mm256_loadu_ps(from) } else { _mm256_maskload_ps(from, self.first_lanes(count)) }
            }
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
                if count == 16 {
                    _mm512_storeu_ps(to, value)
                } else {
                    _mm512_mask_storeu_ps(to, first_lanes(count), value)
                }
            }
        }
    }
}
