//! What only sm_90a has: the tensor memory accelerator (TMA), the mbarriers on which it reports, and `wgmma`.

use tensorweft_graph::DType;

/// Each works on one workgroup array, which an index counts in chunks. An mbarrier takes one chunk.
///
/// Operands lie there in *lines* of [`Hopper::LINE`] values, from a multiple of 8 lines. The chunks of line `i` are
/// swizzled: chunk `c` is in place `c ^ (i % 8)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hopper {
    /// Readies the mbarrier at an index. TMA may use it after [`Hopper::PublishMbarriers`].
    InitMbarrier,
    PublishMbarriers,
    /// From an mbarrier's index and a count: its phase ends once that many bytes have landed.
    ExpectBytes,
    /// Starts to copy a box of the tensor map with this number, with zeros for what is outside the tensor. It takes the
    /// index to copy to, the mbarrier's, and the corner's coordinates.
    TmaLoad(usize),
    /// Likewise in im2col mode: each line has channels of one pixel, from the corner's pixel on.
    TmaLoadPixels(usize),
    /// From an mbarrier's index and the parity of a phase, to whether that phase ended within about two seconds.
    AwaitMbarrier,
    /// Comes before a run of [`Hopper::Multiply`]. All 128 threads of a warpgroup must reach this and the next three.
    WgmmaFence,
    /// Starts `accumulators += left · rightᵀ` over 64 rows and a K of 16, from the indices of the two operands. The
    /// private array `accumulators` must be left alone until that is done. Each warp holds 16 rows of it, as for
    /// `mma.sync`.
    ///
    /// A line runs along K, or in a `transposed` operand across it. There the next line is the next step of
    /// K, and the next [`Hopper::LINE`] rows or columns are as many lines further on.
    Multiply {
        accumulators: usize,
        dtype: DType,
        columns: u32,
        transposed: [bool; 2],
    },
    /// Makes a group of the MMAs that were started since the last group.
    WgmmaCommit,
    /// Waits for all groups but so many of the latest.
    WgmmaWait(u32),
    /// Ends the launch with an error, after which the device is lost.
    Abort,
}

impl Hopper {
    /// 128 bytes of halves.
    pub const LINE: u32 = 64;
}
