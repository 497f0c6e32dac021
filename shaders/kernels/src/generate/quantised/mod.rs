//! Matmul and conv with quantised weights, which stay packed in their buffer (`weights/packed.rs`).
//!
//! Each keeps the model's precision. Its [`Route`] follows from what the model lets happen to the activations, and
//! from what the target has. A few rows take `gemv.rs`, and more take the tiles of the float GEMM kernels.

mod activations;
mod block_dot;
mod blocks;
mod dequantise;
pub(super) mod gemv;
mod int8;

use tensorweft_compiler::{Access, Kernel, Work};
use tensorweft_graph::{Activations, DType, WeightFormat};

use self::dequantise::PackedWeights;
pub(super) use self::int8::Int8;
use super::context::Context;
use super::gemm::{GemmProblem, Operands};
use super::index::div_ceil;
use super::matrix::Strided;
use super::{ACTIVATIONS, Grid};
use crate::ir::Val;
use crate::target::Abilities;
use crate::weights::packed::{self, K_STEP};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    /// Weights become floats of the activations' dtype as they are loaded.
    Dequantise,
    /// Exact sums of products of bytes.
    Int8,
    /// The same, after two launches that find the activations' range and quantise them.
    DynamicInt8,
    /// Activations are quantised block by block, by a launch of their own.
    BlockDot,
    /// The same in a GEMV, whose threads quantise the blocks that they read.
    FusedBlockDot,
    /// Activations that may be quantised by block are rounded to bf16 by a launch of their own. That is closer, and on
    /// tensor cores it is no slower than bytes, whose sums would have to be scaled after each block.
    Bf16,
}

impl Route {
    /// `None` unless the work is a quantised matmul or conv. `dtype` is that of its activations.
    pub(super) fn of(work: &Work, dtype: DType, is_gemv: bool, can: &Abilities) -> Option<Self> {
        let (format, activations) = match work {
            Work::Integer { .. } => return Some(Self::Int8),
            Work::Quantised { format, activations, .. } => (format, activations),
            _ => return None,
        };
        let is_matmul = matches!(work.gemm(), Work::MatMul { .. });
        let on_matrices = |dtype| !is_gemv && (can.mma_for(dtype).is_some() || can.cooperative_for(dtype).is_some());
        let block = if let WeightFormat::Blocks(format) = format { format.group() } else { format.block() };
        let has_whole_blocks = block >= packed::extent(work)[0] || block % K_STEP as usize == 0;
        Some(match activations {
            Activations::Uint8ByTensor => Self::DynamicInt8,
            Activations::Int8ByBlock if is_matmul && !(dtype.size() == 2 && on_matrices(dtype)) => match () {
                () if on_matrices(DType::BF16) => Self::Bf16,
                () if can.dot_products && has_whole_blocks && is_gemv => Self::FusedBlockDot,
                () if can.dot_products && has_whole_blocks => Self::BlockDot,
                () => Self::Dequantise,
            },
            _ => Self::Dequantise,
        })
    }

    /// What the tiles of a GEMM hold, for activations of `dtype`. No matrix instruction takes `U32`.
    pub(super) fn tile_dtype(self, dtype: DType) -> DType {
        match self {
            Self::Dequantise => dtype,
            Self::Int8 | Self::DynamicInt8 => DType::I8,
            Self::BlockDot | Self::FusedBlockDot => DType::U32,
            Self::Bf16 => DType::BF16,
        }
    }
}

pub(super) use self::activations::{prepare, prepared_bytes, prepared_dtype};

/// The kernel, reading its activations as an earlier launch has left them.
fn with_activations(kernel: &Kernel, activations: Access) -> Kernel {
    let mut kernel = kernel.clone();
    if let Work::Quantised { gemm, .. } = &mut kernel.work
        && let Work::MatMul { a, .. } = &mut **gemm
    {
        debug_assert_eq!(activations.buffer, ACTIVATIONS);
        *a = activations;
    }
    kernel
}

/// The packed words as a matrix.
fn words<'b>(cx: &Context<'b>) -> Strided<'b> {
    let buffer = cx.kernel.work.operands()[1].buffer;
    Strided::new(cx, &Access { buffer, view: packed::words_view(&cx.kernel.work) }, cx.b.u32(0))
}

/// As [`GemmProblem::generate`], with the packed weights in place of the right operand.
pub(super) fn gemm<'a, 'b: 'a>(
    cx: &Context<'b>,
    route: Route,
    problem: &GemmProblem,
    stored: [&Access; 2],
    operands: &dyn Fn(Val<'b>) -> Operands<'a, 'b>,
) -> Grid {
    let name = cx.kernel.work.name();
    let dtype = route.tile_dtype(cx.dtype(stored[0].buffer));
    if matches!(route, Route::Dequantise | Route::Bf16) {
        let weights = PackedWeights::new(cx);
        let operands = |batch| Operands { right: Box::new(weights.clone()), ..operands(batch) };
        return problem.tiled(cx, name, dtype, &operands);
    }
    let k_len = packed::extent(&cx.kernel.work)[0].into();
    let in_words = GemmProblem { k: div_ceil(&k_len, K_STEP) * (K_STEP as usize / 4), ..problem.clone() };
    if route == Route::BlockDot {
        return block_dot::generate(cx, &in_words, stored[0]);
    }
    let int8 = cx.int8.get_or_init(|| Int8::new(cx));
    in_words.tiled(cx, name, dtype, &|batch| {
        let Operands { left, corner, .. } = operands(batch);
        Operands { left: Box::new(int8.activations(left)), right: Box::new(words(cx)), corner }
    })
}
