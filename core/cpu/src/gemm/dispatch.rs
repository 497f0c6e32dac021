//! Which instructions multiply floats. A whole GEMM chooses, not its tasks, so the threads change no result.

#[cfg(target_arch = "x86_64")]
use super::bf16::{Bf16, SIDE};
use super::block::{Upcoming, multiply_needed};
use super::{Grain, Left};
use crate::epilogue::Target;
use crate::simd::Simd;

#[derive(Clone, Copy)]
pub struct GemmDispatch<S> {
    simd: S,
    #[cfg(target_arch = "x86_64")]
    bf16: Option<Bf16>,
}

impl<S: Simd> GemmDispatch<S> {
    /// K is `segments` of `run`.
    pub fn choose(simd: S, _height: usize, _width: usize, _segments: usize, _run: usize) -> Self {
        Self {
            simd,
            #[cfg(target_arch = "x86_64")]
            bf16: Bf16::choose(simd, _height, _width, _segments, _run),
        }
    }

    pub fn grain(self) -> Grain {
        #[cfg(target_arch = "x86_64")]
        if self.bf16.is_some() {
            return Grain::Squares(SIDE);
        }
        Grain::Fine
    }

    /// The floats that [`GemmDispatch::multiply`] needs for so many rows.
    pub fn scratch_len(self, _rows: usize) -> usize {
        #[cfg(target_arch = "x86_64")]
        if let Some(bf16) = self.bf16 {
            return bf16.scratch_len(_rows);
        }
        0
    }

    /// As [`multiply_needed`].
    pub fn multiply(
        self,
        left: &Left,
        panels: &[f32],
        target: &Target,
        is_needed: &dyn Fn(usize) -> bool,
        upcoming: Option<Upcoming>,
        _scratch: &mut [f32],
    ) {
        #[cfg(target_arch = "x86_64")]
        if let Some(bf16) = self.bf16 {
            return bf16.multiply(left, panels, target, _scratch);
        }
        multiply_needed(self.simd, left, panels, target, is_needed, upcoming);
    }
}
