//! What only sm_90a has: a copy engine (TMA), the signals on which it reports (mbarriers), and `wgmma`.

use tensorweft_graph::DType;

/// Each works on one workgroup array, which an index counts in chunks. A signal takes one chunk.
///
/// Operands lie there in *lines* of [`Hopper::LINE`] values, from a multiple of 8 lines. The chunks of line `i` are
/// swizzled: chunk `c` is in place `c ^ (i % 8)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hopper {
    /// Readies the signal at an index. The copy engine may use it after [`Hopper::PublishSignals`].
    InitSignal,
    PublishSignals,
    /// From a signal's index and a count: its phase ends once that many bytes have landed.
    ExpectBytes,
    /// Starts to copy a box of the tensor map with this number, with zeros for what is outside the tensor. It takes the
    /// index to copy to, the signal's, and the corner's coordinates.
    CopyBox(usize),
    /// From a signal's index and the parity of a phase, to whether that phase ended within about two seconds.
    AwaitSignal,
    /// Comes before a run of [`Hopper::Multiply`]. All 128 threads of a warpgroup must reach this and the next three.
    BeginProducts,
    /// Starts `sums += left · rightᵀ` over 64 rows and a depth of 16, from the indices of the two operands. The private
    /// array `sums` must be left alone until that is done. Each warp holds 16 rows of it, as for `mma.sync`.
    ///
    /// A line runs along the depth, or in a `transposed` operand across it. There the next line is the next step of
    /// the depth, and the next [`Hopper::LINE`] rows or columns are as many lines further on.
    Multiply {
        sums: usize,
        dtype: DType,
        columns: u32,
        transposed: [bool; 2],
    },
    /// Makes a group of the products that were started since the last group.
    CommitProducts,
    /// Waits for all groups but so many of the latest.
    AwaitProducts(u32),
    /// Ends the launch with an error, after which the device is lost.
    Abort,
}

impl Hopper {
    /// 128 bytes of halves.
    pub const LINE: u32 = 64;
}
