//! The keys or the values of attention, as rows of f32. A KV cache may hold them as f16.

use std::ops::Range;

use tensorweft_compiler::{Access, BufferId, Plan};
use tensorweft_graph::{DType, Dim, Result, Sizes};

use crate::block::CACHE_LINE;
use crate::context::Context;
use crate::math::from_half;
use crate::simd::Simd;
use crate::strided::Strided;

/// How many tokens ahead of a read are prefetched.
const PREFETCH_TOKENS: isize = 32;

/// It serves any number of tokens.
pub struct KvRows {
    buffer: BufferId,
    pub is_half: bool,
    /// The first token of each head.
    heads: Strided,
    /// From one token to the next.
    stride: isize,
}

impl KvRows {
    pub fn new(plan: &Plan, access: &Access, sizes: &Sizes) -> Result<Self> {
        let axis = access.view.shape.len() - 2;
        Ok(Self {
            buffer: access.buffer,
            is_half: plan.buffer(access.buffer).dtype == DType::F16,
            heads: Strided::new(&access.view.slice(axis, &Dim::ZERO, 1, &Dim::ONE), sizes)?,
            stride: access.view.strides[axis].value_at(sizes)? as isize,
        })
    }

    pub fn width(&self) -> usize {
        self.heads.columns
    }

    /// Some tokens of a head, and how far apart they are: in place if they are rows of f32, and else in `room`.
    /// To be called inside [`Simd::run`].
    #[inline(always)]
    pub fn read<'a, S: Simd>(
        &self,
        context: &'a Context<S>,
        head: usize,
        tokens: Range<usize>,
        room: &'a mut [f32],
    ) -> (&'a [f32], usize) {
        let (simd, width, step) = (context.simd, self.width(), self.heads.column_stride);
        let first = self.heads.at(head, 0) + tokens.start as isize * self.stride;
        let size = if self.is_half { size_of::<u16>() } else { size_of::<f32>() };
        let bytes = context.read::<u8>(self.buffer);
        let starts = (0..tokens.len() as isize).map(|token| first + token * self.stride);
        for start in starts.clone() {
            let ahead = bytes.as_ptr().wrapping_offset((start + PREFETCH_TOKENS * self.stride) * size as isize);
            (0..width * size).step_by(CACHE_LINE).for_each(|at| simd.prefetch(ahead.wrapping_add(at).cast()));
        }
        if !self.is_half && step == 1 && self.stride >= 0 {
            return (&context.read(self.buffer)[first as usize..], self.stride as usize);
        }
        let whole = if self.is_half && step == 1 { width / S::LANES * S::LANES } else { 0 };
        let halves: &[u16] = if self.is_half { context.read(self.buffer) } else { &[] };
        let floats: &[f32] = if self.is_half { &[] } else { context.read(self.buffer) };
        for (start, out) in starts.zip(room.chunks_exact_mut(width.max(1))) {
            let (vectors, rest) = out.split_at_mut(whole);
            if whole > 0 {
                let row = halves[start as usize..][..whole].chunks_exact(S::LANES);
                for (out, lanes) in vectors.chunks_exact_mut(S::LANES).zip(row) {
                    simd.write(out, simd.read_halves(lanes));
                }
            }
            for (column, out) in (whole as isize..).zip(rest) {
                let at = (start + column * step) as usize;
                *out = if self.is_half { from_half(halves[at]) } else { floats[at] };
            }
        }
        (room, width)
    }
}
