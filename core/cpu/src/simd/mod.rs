//! The few vector instructions that micro-kernels need, for each instruction set.
//!
//! Short elementwise loops need none of them: they are plain Rust inside [`Simd::run`], where the compiler vectorises them.

#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod amx;
#[cfg(target_arch = "aarch64")]
mod arm;
#[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
mod native;
mod quad;
mod transpose;
#[cfg(target_feature = "simd128")]
mod wasm;
#[cfg(target_arch = "x86_64")]
mod x86;

#[cfg(target_arch = "x86_64")]
pub use amx::{Amx, TILE, Tiles};
#[cfg(target_arch = "aarch64")]
pub use arm::Neon;
pub use quad::Quad;
pub use transpose::{folded, transpose, transposed};
#[cfg(target_feature = "simd128")]
pub use wasm::Simd128;
#[cfg(target_arch = "x86_64")]
pub use x86::{Avx2, Avx512};

/// An instruction set. Holding a value proves that the processor has it.
pub trait Simd: Copy + Send + Sync + 'static {
    type Vector: Copy;
    const LANES: usize;
    /// Vectors across a GEMM tile. Its rows of them, one more row for `b` and a broadcast fill the register file.
    const TILE_VECTORS: usize;
    /// Rows down a GEMM tile: at most 6.
    const TILE_ROWS: usize = 6;
    /// Whether the micro-kernel takes several steps of K at a time.
    const UNROLLS: bool = true;
    /// Columns in a panel of packed weights.
    const PANEL: usize = Self::LANES * Self::TILE_VECTORS;

    /// Whether [`Simd::mul_add`] is sure to round only once.
    const ROUNDS_ONCE: bool = false;
    /// Whether some processors with this instruction set have [`Simd::fused_dot`].
    const MAY_FUSE_DOT: bool = false;
    /// What [`Simd::fused_dot`] takes off each unsigned byte first.
    const FUSED_DOT_LOWERS: i32 = 0;
    /// Likewise for [`Simd::wide_dot`].
    const WIDE_DOT_LOWERS: i32 = 0;
    /// Whether it has [`Simd::add_pairs`].
    const ADDS_PAIRS: bool = false;

    /// Calls `work` with the instruction set enabled. That reaches only code that is inlined into it, so `work` and
    /// all that it calls in a hot loop are `#[inline(always)]`.
    fn run<R>(self, work: impl FnOnce() -> R) -> R;

    /// The way to the kernels that only processors with AVX-512 have.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn as_avx512(self) -> Option<Avx512> {
        None
    }

    /// Whether GEMMs that are large enough round their operands to bf16.
    fn rounds_to_bf16(self) -> bool {
        false
    }

    fn splat(self, value: f32) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    /// `b` if either is NaN, as is `min`.
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn min(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// NaN if either is.
    fn max_or_nan(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// `value` where `gate` is above zero, and zero elsewhere.
    fn gated(self, gate: Self::Vector, value: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn div(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Ties go to the even.
    fn round(self, a: Self::Vector) -> Self::Vector;
    fn trunc(self, a: Self::Vector) -> Self::Vector;
    /// `yes` where `a < b`, and `no` elsewhere.
    fn if_less(self, a: Self::Vector, b: Self::Vector, yes: Self::Vector, no: Self::Vector) -> Self::Vector;
    fn if_nan(self, a: Self::Vector, yes: Self::Vector, no: Self::Vector) -> Self::Vector;
    /// The lanes of `a` and `b` in turn.
    fn interleave(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];

    /// Each lane's i32 as a float. Here and below, a *word* is the bits of a lane.
    fn word_to_float(self, words: Self::Vector) -> Self::Vector;
    /// `(word >> shift) & mask`.
    fn field(self, words: Self::Vector, shift: u32, mask: u32) -> Self::Vector;
    /// Adds the low bits of each word to the exponent of `a`.
    fn add_exponent(self, a: Self::Vector, words: Self::Vector) -> Self::Vector;
    /// `a * b + c`, wrapping.
    fn mul_add_words(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    /// Adds to each word of `acc` the four products of the bytes of the other two. See [`Simd::dot_saturates`].
    fn dot(self, acc: Self::Vector, unsigned: Self::Vector, signed: Self::Vector) -> Self::Vector;

    #[inline(always)]
    fn abs(self, a: Self::Vector) -> Self::Vector {
        self.field(a, 0, 0x7fff_ffff)
    }

    /// A [`Simd::dot`] that never saturates. No signed byte is -128.
    #[inline(always)]
    fn wide_dot(self, acc: Self::Vector, unsigned: Self::Vector, signed: Self::Vector) -> Self::Vector {
        self.dot(acc, unsigned, signed)
    }

    /// Adds to each i16 of `pairs` the two products of the bytes of the others. Those of `small` are below 128.
    #[inline(always)]
    fn add_pairs(self, _pairs: Self::Vector, _small: Self::Vector, _signed: Self::Vector) -> Self::Vector {
        unreachable!("it needs ADDS_PAIRS")
    }

    /// Adds to each word of `acc` the two i16s of `pairs`.
    #[inline(always)]
    fn add_widened(self, _acc: Self::Vector, _pairs: Self::Vector) -> Self::Vector {
        unreachable!("it needs ADDS_PAIRS")
    }

    /// `base | (word << shift) & mask`, where a negative shift is to the right.
    #[inline(always)]
    fn with_field(self, base: Self::Vector, words: Self::Vector, shift: i32, mask: u32) -> Self::Vector {
        on_words(self, base, words, |base, word| base | (word << shift.max(0) >> (-shift).max(0)) & mask)
    }

    /// The entry of `table` for each byte, which is below 16.
    #[inline(always)]
    fn look_up(self, table: &[u8; 16], bytes: Self::Vector) -> Self::Vector {
        on_words(self, bytes, bytes, |word, _| {
            u32::from_le_bytes(word.to_le_bytes().map(|byte| table[usize::from(byte & 15)]))
        })
    }

    /// The first `LANES` of `bytes`, each as a word, after an exclusive or with `flip`.
    #[inline(always)]
    fn read_bytes(self, bytes: &[u8], flip: u8) -> Self::Vector {
        let mut words = [0.0; 16];
        for (word, &byte) in words.iter_mut().zip(&bytes[..Self::LANES]) {
            *word = f32::from_bits((byte ^ flip).into());
        }
        self.read(&words)
    }

    /// Writes the low byte of each word to the first `4 · LANES` of `bytes`.
    #[inline(always)]
    fn write_bytes(self, bytes: &mut [u8], words: [Self::Vector; 4]) {
        let mut lanes = [0.0; 64];
        Quad { simd: self, vectors: words }.write(&mut lanes);
        for (byte, word) in bytes[..4 * Self::LANES].iter_mut().zip(lanes) {
            *byte = word.to_bits() as u8;
        }
    }

    /// Whether [`Simd::dot`] goes wrong where the first two products, or the last two, add up to more than an i16 holds,
    /// and the processor has no [`Simd::fused_dot`].
    fn dot_saturates(self) -> bool {
        false
    }

    /// Whether [`Simd::run_fused`] may be called.
    #[inline(always)]
    fn has_fused_dot(self) -> bool {
        false
    }

    /// Like [`Simd::run`], for work that calls [`Simd::fused_dot`].
    #[inline(always)]
    fn run_fused<R>(self, work: impl FnOnce() -> R) -> R {
        self.run(work)
    }

    /// An exact dot in one instruction.
    ///
    /// # Safety
    /// [`Simd::has_fused_dot`].
    #[inline(always)]
    unsafe fn fused_dot(self, acc: Self::Vector, unsigned: Self::Vector, signed: Self::Vector) -> Self::Vector {
        self.dot(acc, unsigned, signed)
    }

    /// The first `LANES` of `halves`, which are f16.
    #[inline(always)]
    fn read_halves(self, halves: &[u16]) -> Self::Vector {
        let mut floats = [0.0; 16];
        floats.iter_mut().zip(&halves[..Self::LANES]).for_each(|(float, &half)| *float = crate::math::from_half(half));
        self.read(&floats)
    }

    /// Writes the first `LANES` of `halves`. Each lane is an f16 already.
    #[inline(always)]
    fn write_halves(self, halves: &mut [u16], a: Self::Vector) {
        let mut floats = [0.0; 16];
        self.write(&mut floats, a);
        halves[..Self::LANES].iter_mut().zip(floats).for_each(|(half, float)| *half = crate::math::to_half(float));
    }

    /// `a * b + c`, where pairs of lanes hold the bits of f64s, as `a` does.
    #[inline(always)]
    fn mul_add_doubles(self, a: u64, b: Self::Vector, c: Self::Vector) -> Self::Vector {
        on_pairs(self, b, c, |b, c| (f64::from_bits(a) * f64::from_bits(b) + f64::from_bits(c)).to_bits())
    }

    /// Likewise for integers of 64 bits, wrapping.
    #[inline(always)]
    fn mul_add_longs(self, a: u64, b: Self::Vector, c: Self::Vector) -> Self::Vector {
        on_pairs(self, b, c, |b, c| a.wrapping_mul(b).wrapping_add(c))
    }

    /// The nearest f16 to each lane.
    #[inline(always)]
    fn round_to_half(self, a: Self::Vector) -> Self::Vector {
        let mut floats = [0.0; 16];
        self.write(&mut floats, a);
        floats[..Self::LANES].iter_mut().for_each(|float| *float = crate::math::round_to_half(*float));
        self.read(&floats)
    }

    /// The first `LANES` of `halves`, which are bf16.
    #[inline(always)]
    fn read_bf16(self, halves: &[u16]) -> Self::Vector {
        let mut floats = [0.0; 16];
        for (float, &half) in floats.iter_mut().zip(&halves[..Self::LANES]) {
            *float = f32::from_bits(u32::from(half) << 16);
        }
        self.read(&floats)
    }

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

    /// Prefetches the line at any address, valid or not, into the second-level cache.
    #[inline(always)]
    fn prefetch(self, _address: *const f32) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch never faults, and every x86-64 processor has it.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
        }
    }

    /// Where there is no [`Simd::prefetch`], reads so many floats from any address into the cache.
    #[inline(always)]
    fn fetch_now(self, _from: *const f32, _floats: usize) {}

    /// Like [`Simd::prefetch`], for a line that is about to be written, which the other cores must give up.
    #[inline(always)]
    fn prefetch_to_write(self, _address: *const f32) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: it never faults, and an x86-64 processor that lacks it does nothing.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) _address, options(nostack, readonly, preserves_flags));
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
}

#[inline(always)]
fn on_pairs<S: Simd>(simd: S, a: S::Vector, b: S::Vector, function: impl Fn(u64, u64) -> u64) -> S::Vector {
    let [mut firsts, mut seconds] = [[0u64; 8]; 2];
    simd.write(bytemuck::cast_slice_mut(&mut firsts), a);
    simd.write(bytemuck::cast_slice_mut(&mut seconds), b);
    for pair in 0..S::LANES / 2 {
        firsts[pair] = function(firsts[pair], seconds[pair]);
    }
    simd.read(bytemuck::cast_slice(&firsts))
}

#[inline(always)]
fn on_words<S: Simd>(simd: S, a: S::Vector, b: S::Vector, function: impl Fn(u32, u32) -> u32) -> S::Vector {
    let [mut firsts, mut seconds] = [[0u32; 16]; 2];
    simd.write(bytemuck::cast_slice_mut(&mut firsts), a);
    simd.write(bytemuck::cast_slice_mut(&mut seconds), b);
    for lane in 0..S::LANES {
        firsts[lane] = function(firsts[lane], seconds[lane]);
    }
    simd.read(bytemuck::cast_slice(&firsts))
}

/// Arrays, which the compiler maps to the target's baseline vectors.
#[derive(Clone, Copy)]
pub struct Portable<const LANES: usize, const TILE_VECTORS: usize>;

impl<const N: usize, const V: usize> Simd for Portable<N, V> {
    type Vector = [f32; N];
    const LANES: usize = N;
    const TILE_VECTORS: usize = V;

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
        // Without the instruction, `f32::mul_add` would be a slow library call.
        let fused = cfg!(any(target_arch = "aarch64", target_feature = "fma"));
        std::array::from_fn(|lane| if fused { a[lane].mul_add(b[lane], c[lane]) } else { a[lane] * b[lane] + c[lane] })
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
    fn gated(self, gate: [f32; N], value: [f32; N]) -> [f32; N] {
        std::array::from_fn(|lane| if gate[lane] > 0.0 { value[lane] } else { 0.0 })
    }

    #[inline(always)]
    fn sub(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        std::array::from_fn(|lane| a[lane] - b[lane])
    }

    #[inline(always)]
    fn mul(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        std::array::from_fn(|lane| a[lane] * b[lane])
    }

    #[inline(always)]
    fn div(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        std::array::from_fn(|lane| a[lane] / b[lane])
    }

    #[inline(always)]
    fn round(self, a: [f32; N]) -> [f32; N] {
        a.map(f32::round_ties_even)
    }

    #[inline(always)]
    fn trunc(self, a: [f32; N]) -> [f32; N] {
        a.map(f32::trunc)
    }

    #[inline(always)]
    fn interleave(self, a: [f32; N], b: [f32; N]) -> [[f32; N]; 2] {
        let lane = |at: usize| if at.is_multiple_of(2) { a[at / 2] } else { b[at / 2] };
        [std::array::from_fn(lane), std::array::from_fn(|at| lane(N + at))]
    }

    #[inline(always)]
    fn if_less(self, a: [f32; N], b: [f32; N], yes: [f32; N], no: [f32; N]) -> [f32; N] {
        std::array::from_fn(|lane| if a[lane] < b[lane] { yes[lane] } else { no[lane] })
    }

    #[inline(always)]
    fn if_nan(self, a: [f32; N], yes: [f32; N], no: [f32; N]) -> [f32; N] {
        std::array::from_fn(|lane| if a[lane].is_nan() { yes[lane] } else { no[lane] })
    }

    #[inline(always)]
    fn add_exponent(self, a: [f32; N], words: [f32; N]) -> [f32; N] {
        std::array::from_fn(|lane| f32::from_bits(a[lane].to_bits().wrapping_add(words[lane].to_bits() << 23)))
    }

    #[inline(always)]
    fn word_to_float(self, words: [f32; N]) -> [f32; N] {
        std::array::from_fn(|lane| words[lane].to_bits() as i32 as f32)
    }

    #[inline(always)]
    fn field(self, words: [f32; N], shift: u32, mask: u32) -> [f32; N] {
        std::array::from_fn(|lane| f32::from_bits(words[lane].to_bits() >> shift & mask))
    }

    #[inline(always)]
    fn mul_add_words(self, a: [f32; N], b: [f32; N], c: [f32; N]) -> [f32; N] {
        std::array::from_fn(|lane| {
            f32::from_bits(a[lane].to_bits().wrapping_mul(b[lane].to_bits()).wrapping_add(c[lane].to_bits()))
        })
    }

    #[inline(always)]
    fn dot(self, acc: [f32; N], unsigned: [f32; N], signed: [f32; N]) -> [f32; N] {
        std::array::from_fn(|lane| {
            let (a, b) = (unsigned[lane].to_le_bytes(), signed[lane].to_le_bytes());
            let products = (0..4).map(|byte| i32::from(a[byte]) * i32::from(b[byte] as i8));
            f32::from_bits(acc[lane].to_bits().wrapping_add_signed(products.sum()))
        })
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
