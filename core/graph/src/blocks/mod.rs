//! The block formats of GGUF, which are ggml's. A row of a matrix is a run of blocks, each with its own scales.
//!
//! `layout` says where each number of a block lies. The host's decoder and encoder, and the decomposition into
//! primitives, all follow from that.

mod decompose;
mod layout;
mod planes;
mod quantise;
mod unpacked;

pub use planes::{Planes, STEP_WORDS};
pub use unpacked::UnpackedBlock;

/// A weight is `d · scale · (level - zero) - dmin · min`. A block has the halves `d` and `dmin`, each of its *groups* the
/// integers `scale` and `min`, and each weight a *code*, which is its level or looks that up in the [`CODEBOOK`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BlockFormat {
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q8_0,
    Q2K,
    Q3K,
    Q4K,
    Q5K,
    Q6K,
    Iq4Nl,
    Iq4Xs,
}

/// The levels of IQ4_NL and IQ4_XS, around a zero of 128.
pub const CODEBOOK: [u8; 16] = [1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241];

impl BlockFormat {
    pub const ALL: [Self; 12] = {
        use BlockFormat::*;
        [Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K, Iq4Nl, Iq4Xs]
    };

    /// The weights in a block.
    pub fn weights(self) -> usize {
        if self.has_group_scales() { 256 } else { 32 }
    }

    /// The size of a block.
    pub fn bytes(self) -> usize {
        match self {
            Self::Q4_0 | Self::Iq4Nl => 18,
            Self::Q4_1 => 20,
            Self::Q5_0 => 22,
            Self::Q5_1 => 24,
            Self::Q8_0 => 34,
            Self::Q2K => 84,
            Self::Q3K => 110,
            Self::Q4K => 144,
            Self::Q5K => 176,
            Self::Q6K => 210,
            Self::Iq4Xs => 136,
        }
    }

    /// The weights in a group.
    pub fn group(self) -> usize {
        if matches!(self, Self::Q2K | Self::Q3K | Self::Q6K) { 16 } else { 32 }
    }

    /// Without them a block is one group, whose `scale` and `min` are 1.
    pub fn has_group_scales(self) -> bool {
        matches!(self, Self::Q2K | Self::Q3K | Self::Q4K | Self::Q5K | Self::Q6K | Self::Iq4Xs)
    }

    pub fn has_mins(self) -> bool {
        self.dmin_at().is_some()
    }

    pub fn zero(self) -> u8 {
        match self {
            Self::Q4_1 | Self::Q5_1 | Self::Q2K | Self::Q4K | Self::Q5K => 0,
            Self::Q3K => 4,
            Self::Q4_0 => 8,
            Self::Q5_0 => 16,
            Self::Q6K => 32,
            Self::Q8_0 | Self::Iq4Nl | Self::Iq4Xs => 128,
        }
    }

    /// How kernels hold its codes.
    pub fn planes(self) -> Planes {
        let [low, high] = self.code(0);
        Planes { low_bits: low.bits, high_bits: high.bits, has_codebook: matches!(self, Self::Iq4Nl | Self::Iq4Xs) }
    }

    /// The weights in a row of so many bytes, if those are whole blocks.
    pub fn row_weights(self, bytes: usize) -> Option<usize> {
        bytes.is_multiple_of(self.bytes()).then(|| (bytes / self.bytes()).checked_mul(self.weights()))?
    }

    /// The reverse.
    pub fn row_bytes(self, weights: usize) -> Option<usize> {
        weights.is_multiple_of(self.weights()).then(|| (weights / self.weights()).checked_mul(self.bytes()))?
    }
}
