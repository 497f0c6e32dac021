//! Conv as an implicit GEMM.

use tensorweft_compiler::{Access, BufferId, View};
use tensorweft_graph::{Dim, Result, Sizes, Window};

use super::Bound;
use super::windows::{Border, TapReach, windows};
use crate::context::Context;
use crate::epilogue::Epilogue;
use crate::gemm::{Gemm, Panels, Right};
use crate::simd::Simd;

pub struct Conv {
    gemm: Gemm,
    input: BufferId,
    border: Border,
}

pub fn is_depthwise(w: &Access, groups: usize) -> bool {
    groups > 1 && w.view.shape[0] == groups as i64 && w.view.shape[w.view.shape.len() - 1] == 1
}

/// The filter as `[groups, window.., channels, filters]`; a depthwise one as a single group.
pub fn filter_matrices(w: &Access, groups: usize) -> Access {
    let groups = Dim::from(if is_depthwise(w, groups) { 1 } else { groups });
    let View { shape, strides, offset } = &w.view;
    let filters = shape[0].div_floor(&groups);
    let strides = [&[&strides[0] * &filters], &strides[1..], &strides[..1]].concat();
    let shape = [&[groups], &shape[1..], &[filters]].concat();
    Access { buffer: w.buffer, view: View { shape, strides, offset: offset.clone() } }
}

impl Conv {
    pub fn new(
        x: &Access,
        window: &Window,
        (panels, right): (Panels, Right),
        epilogue: Epilogue,
        sizes: &Sizes,
    ) -> Result<Self> {
        let (left, segments, border) = windows(x, window, panels.batches, sizes)?;
        // A task has few whole frames, or few lines beside a dilation. Zero times an infinite weight is not zero.
        let may_skip = window.size.len() > 2 || window.dilations.iter().any(|&dilation| dilation > 1);
        let reach = match &right {
            Right::Packed(block) if may_skip && block.floats().iter().fold(true, |all, x| all & x.is_finite()) => {
                TapReach::new(x, window, panels.batches, sizes)?
            }
            _ => None,
        };
        let gemm = Gemm { left, segments, panels, right, epilogue, side_by_side: true, reach };
        Ok(Self { gemm, input: x.buffer, border })
    }
}

impl<S: Simd> Bound<S> for Conv {
    fn workspace(&self) -> usize {
        self.gemm.workspace() + self.border.copy_len()
    }

    fn run(&self, context: &Context<S>, workspace: &mut [f32]) {
        let (panels, copy) = workspace.split_at_mut(self.gemm.workspace());
        self.gemm.run(context, self.border.padded(context, context.read(self.input), copy), panels);
    }
}
