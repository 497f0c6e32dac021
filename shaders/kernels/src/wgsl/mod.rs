//! WGSL as a target: one step makes a program legal for it, and another prints that.

mod legalise;
mod print;
mod storage;
mod wide;

pub(crate) use legalise::legalise;
pub use print::Windows;
pub(crate) use print::print;

/// The optional parts of WGSL that kernels may use. The default, with none, runs on every WebGPU device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct WgslTarget {
    /// The multiprocessors or compute units, if known.
    pub cores: Option<u32>,
    /// `shader-f16`: half-precision buffers are read and written as such, rather than packed in words.
    pub f16: bool,
    /// Subgroup reductions.
    pub subgroups: bool,
    /// `packed_4x8_integer_dot_product`.
    pub dot_products: bool,
    /// The adapter's own conversion to f16 has been seen to round as IEEE 754 does, which WGSL does not promise.
    pub rounds_halves: bool,
    /// The text goes to a browser, which requires `enable subgroups;` where naga refuses it.
    pub browser: bool,
    /// The adapter runs on the CPU. Loop counts are then passed as arguments, since such a driver takes many times
    /// longer to compile a loop that it has unrolled.
    pub software: bool,
    /// It needs subgroups.
    pub cooperative: Option<Cooperative>,
}

/// Square matrices that a subgroup multiplies, with accumulators in f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cooperative {
    /// 8 or 16.
    pub side: u32,
    /// The threads of every subgroup: a power of two up to 64.
    pub subgroup: u32,
    /// The operands that they take. The first needs `shader-f16`.
    pub f16: bool,
    pub f32: bool,
}
