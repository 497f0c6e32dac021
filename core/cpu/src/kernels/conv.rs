//! Conv as an implicit GEMM. Channels are last, so a window is a few contiguous segments of the input, and the
//! micro-kernel reads them in place. Padding is a zero border around one copy of the input; there is no im2col buffer.

#![allow(unsafe_code)]

use tensorweft_compiler::{Access, BufferId, View};
use tensorweft_graph::{Dim, Result, Sizes, Window, dims, element_count};

use super::Bound;
use crate::context::{Context, Shared};
use crate::epilogue::Epilogue;
use crate::gemm::{Gemm, Panels, Right};
use crate::simd::Simd;
use crate::strided::{Strided, sizes_of};

pub struct Conv {
    gemm: Gemm,
    input: BufferId,
    /// `[n, space.., c]` without and with the border.
    shape: Vec<usize>,
    padded: Vec<usize>,
    pads: Vec<(usize, usize)>,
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
        let (shape, rank, groups) = (sizes_of(&x.view.shape, sizes)?, window.size.len(), panels.batches);
        let mut padded = shape.clone();
        padded[1..].iter_mut().zip(&window.pads).for_each(|(size, (before, after))| *size += before + after);
        element_count(&padded)?;
        let stride = |axis: usize| padded[axis + 1..].iter().product::<usize>();

        // Along the last spatial axis, neighbouring taps adjoin and make one segment.
        let (mut outer, mut run) = (window.clone(), shape[rank + 1] / groups);
        if groups == 1 && window.dilations[rank - 1] == 1 {
            run *= std::mem::replace(&mut outer.size[rank - 1], 1);
        }
        let offset =
            |tap: Vec<usize>| (0..rank).map(|axis| tap[axis] * window.dilations[axis] * stride(axis + 1)).sum();
        let segments = outer.taps().into_iter().map(offset).collect();

        let positions = (0..rank).map(|axis| window.positions(axis, &shape[axis + 1].into()));
        let steps = (0..rank).map(|axis| Dim::from(window.strides[axis]) * stride(axis + 1));
        let windows = View {
            shape: dims(&[groups, shape[0]]).into_iter().chain(positions).chain([run.into()]).collect(),
            strides: dims(&[run, stride(0)]).into_iter().chain(steps).chain([Dim::ONE]).collect(),
            offset: Dim::ZERO,
        };
        let gemm = Gemm { left: Strided::new(&windows, sizes)?, segments, panels, right, epilogue, side_by_side: true };
        Ok(Self { gemm, input: x.buffer, shape, padded, pads: window.pads.clone() })
    }

    /// The input's line along the last spatial axis that is line `line` of the padded copy, unless that is all border.
    fn source_line(&self, mut line: usize) -> Option<usize> {
        let (mut source, mut lines) = (0, 1);
        for axis in (1..self.pads.len()).rev() {
            let at =
                (line % self.padded[axis]).checked_sub(self.pads[axis - 1].0).filter(|&at| at < self.shape[axis])?;
            (source, lines, line) = (source + at * lines, lines * self.shape[axis], line / self.padded[axis]);
        }
        Some(source + line * lines)
    }
}

impl<S: Simd> Bound<S> for Conv {
    fn workspace(&self) -> usize {
        if self.padded == self.shape { 0 } else { self.padded.iter().product() }
    }

    fn run(&self, context: &Context<S>, workspace: &mut [f32]) {
        let (input, rank) = (context.read::<f32>(self.input), self.pads.len());
        if self.padded == self.shape {
            return self.gemm.run(context, input);
        }
        let [len, padded_len] = [&self.shape, &self.padded].map(|shape| shape[rank] * shape[rank + 1]);
        let (border, padded) = (self.pads[rank - 1].0 * self.shape[rank + 1], Shared::new(workspace));
        context.for_ranges(self.padded[..rank].iter().product(), padded_len, |lines, _| {
            for line in lines {
                // SAFETY: each line belongs to one range.
                let out = unsafe { padded.part(line * padded_len, padded_len).as_mut_slice() };
                let source = self.source_line(line).map_or(&[][..], |source| &input[source * len..][..len]);
                out[..border].fill(0.0);
                out[border..][..source.len()].copy_from_slice(source);
                out[border + source.len()..].fill(0.0);
            }
        });
        self.gemm.run(context, workspace);
    }
}
