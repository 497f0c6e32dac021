//! How the weights of a quantised GEMM are stored, and how precisely it takes its other operand.

use crate::BlockFormat;

/// An integer weight `q` stands for `(q - zero) · scale`, with a zero point and a scale for each `block` of a column.
/// A block is whole bytes, or else the whole column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WeightFormat {
    /// Four neighbours along K in a u8, the first in its low bits.
    Uint2 { block: usize },
    /// Two likewise.
    Uint4 { block: usize },
    /// A u8 or an i8 each.
    Int8 { block: usize },
    /// An f16 each, with one block. Only the CPU keeps weights so; a GPU multiplies halves as they are.
    F16,
    /// A bf16 each, likewise.
    BF16,
    /// A column is the bytes of its blocks, which hold their own scales. It counts as one block, likewise.
    Blocks(BlockFormat),
}

impl WeightFormat {
    /// Bytes with one zero point and one scale for each column.
    pub const PER_COLUMN: Self = Self::Int8 { block: usize::MAX };

    /// The format of integers of this width, if there is one.
    pub fn integers(bits: usize, block: usize) -> Option<Self> {
        match bits {
            2 => Some(Self::Uint2 { block }),
            4 => Some(Self::Uint4 { block }),
            8 => Some(Self::Int8 { block }),
            _ => None,
        }
    }

    /// Of one weight; or of blocks, those in the low plane.
    pub fn bits(self) -> usize {
        match self {
            Self::Uint2 { .. } => 2,
            Self::Uint4 { .. } => 4,
            Self::Int8 { .. } => 8,
            Self::F16 | Self::BF16 => 16,
            Self::Blocks(format) => format.planes().low_bits,
        }
    }

    /// The weights in a column of so many elements, unless those cut a block short.
    pub fn weights_in(self, elements: usize) -> Option<usize> {
        match self {
            Self::Blocks(format) => format.row_weights(elements),
            _ => Some(elements * self.per_element()),
        }
    }

    /// The weights in one element of their array, unless they are in blocks.
    pub fn per_element(self) -> usize {
        (8 / self.bits()).max(1)
    }

    pub fn block(self) -> usize {
        match self {
            Self::Uint2 { block } | Self::Uint4 { block } | Self::Int8 { block } => block,
            Self::F16 | Self::BF16 | Self::Blocks(_) => usize::MAX,
        }
    }
}

/// What a quantised GEMM does to its float operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activations {
    /// Nothing.
    Float,
    /// A device may round it, to no less than 8 bits of the largest value among [`Activations::BLOCK`] neighbours
    /// along K. GGUF's blocks are meant for that, and `accuracy_level` 4 of ONNX Runtime's MatMulNBits allows it.
    Int8ByBlock,
    /// It is quantised by [`Graph::dynamic_quantise`](crate::Graph::dynamic_quantise), and the GEMM is an
    /// [`Composite::Integer`](crate::Composite::Integer), scaled. It is a matmul of f32 and [`WeightFormat::PER_COLUMN`].
    Uint8ByTensor,
}

impl Activations {
    pub const BLOCK: usize = 32;
}
