//! The gradient of a filter, or of any matrix that many rows share: a product whose depth is the positions, which is
//! the outer axis of both operands.
//!
//! A task holds a block of filters by taps and channels. It takes the positions a slice at a time: their gradients are
//! copied side by side, and their windows into panels, so that the usual micro-kernel reads both from the cache.

use std::ops::Range;

use tensorweft_compiler::{Access, BufferId};
use tensorweft_graph::{Result, Sizes, Window};

use super::Bound;
use super::windows::{Border, windows};
use crate::context::{Context, Scratch, chunks, share};
use crate::epilogue::Target;
use crate::gemm::{Left, MAX_COLUMNS, MAX_ROWS, multiply};
use crate::interpreter::{Sink, Tile};
use crate::simd::Simd;
use crate::strided::{Strided, sizes_of};

/// The most positions in a slice.
const SLICE: usize = 128;

pub struct FilterGradient {
    input: BufferId,
    gradient: BufferId,
    windows: Strided,
    segments: Vec<usize>,
    border: Border,
    groups: usize,
    parts: usize,
    positions: usize,
    /// Of one group.
    filters: usize,
    sink: Sink,
}

impl FilterGradient {
    pub fn new(
        [x, gradient]: [&Access; 2],
        window: &Window,
        [groups, parts]: [usize; 2],
        sink: Sink,
        sizes: &Sizes,
    ) -> Result<Self> {
        let ((windows, segments, border), shape) =
            (windows(x, window, groups, sizes)?, sizes_of(&gradient.view.shape, sizes)?);
        let (positions, filters) = (shape[..shape.len() - 1].iter().product(), shape[shape.len() - 1] / groups);
        Ok(Self {
            input: x.buffer,
            gradient: gradient.buffer,
            windows,
            segments,
            border,
            groups,
            parts,
            positions,
            filters,
            sink,
        })
    }

    fn width(&self) -> usize {
        self.segments.len() * self.windows.columns
    }

    /// Copies `columns` of the windows from row `first` on into panels of `depth` rows.
    #[inline(always)]
    fn pack<S: Simd>(
        &self,
        simd: S,
        input: &[f32],
        first: usize,
        depth: usize,
        columns: Range<usize>,
        panels: &mut [f32],
    ) {
        let run = self.windows.columns;
        for row in 0..depth {
            let (window, mut done) = (&input[self.windows.at(first + row, 0) as usize..], 0);
            let (mut segment, mut at) = (columns.start / run, columns.start % run);
            while done < columns.len() {
                let len = (run - at).min(S::PANEL - done % S::PANEL).min(columns.len() - done);
                let out = &mut panels[(done / S::PANEL * depth + row) * S::PANEL + done % S::PANEL..][..len];
                copy(simd, &window[self.segments[segment] + at..][..len], out);
                (done, at) = (done + len, at + len);
                if at == run {
                    (segment, at) = (segment + 1, 0);
                }
            }
        }
    }

    fn block<S: Simd>(
        &self,
        context: &Context<S>,
        input: &[f32],
        [part, group]: [usize; 2],
        tile: Tile,
        scratch: &mut Scratch,
    ) {
        let (simd, gradient, Tile { rows, columns }) = (context.simd, context.read::<f32>(self.gradient), tile);
        // An odd number of cache lines, so that the rows fall into all the sets.
        let (pitch, padded) = (16 * (rows.len().div_ceil(16) | 1), columns.len().next_multiple_of(S::PANEL));
        let [sums, left, panels] = scratch.floats.take([rows.len() * columns.len(), SLICE * pitch, SLICE * padded]);
        let (starts, steps): ([usize; MAX_ROWS], [usize; SLICE]) =
            (std::array::from_fn(|row| row), std::array::from_fn(|step| step * pitch));
        let own = share(self.positions, self.parts, part);
        sums.fill(0.0);
        if padded > columns.len() {
            panels.fill(0.0);
        }
        for slice in chunks(own, SLICE) {
            simd.run(
                #[inline(always)]
                || {
                    for (position, out) in slice.clone().zip(left.chunks_exact_mut(pitch)) {
                        let start = (position * self.groups + group) * self.filters + rows.start;
                        copy(simd, &gradient[start..][..rows.len()], &mut out[..rows.len()]);
                    }
                    self.pack(simd, input, group * self.positions + slice.start, slice.len(), columns.clone(), panels);
                },
            );
            let left = Left { data: left, rows: &starts[..rows.len()], segments: &steps[..slice.len()], run: 1 };
            multiply(simd, &left, panels, &Target::plain(sums, rows.len(), columns.len(), columns.len()).adding());
        }
        let first = (part * self.groups + group) * self.filters;
        self.sink.store(
            context,
            &Tile { rows: first + rows.start..first + rows.end, columns },
            sums,
            &mut scratch.registers,
        );
    }
}

#[inline(always)]
fn copy<S: Simd>(simd: S, from: &[f32], to: &mut [f32]) {
    let whole = from.len() / S::LANES * S::LANES;
    for (from, to) in from.chunks_exact(S::LANES).zip(to.chunks_exact_mut(S::LANES)) {
        simd.write(to, simd.read(from));
    }
    if whole < from.len() {
        simd.write(&mut to[whole..], simd.read(&from[whole..]));
    }
}

impl<S: Simd> Bound<S> for FilterGradient {
    fn workspace(&self) -> usize {
        self.border.copy_len()
    }

    fn run(&self, context: &Context<S>, workspace: &mut [f32]) {
        let (input, panels) =
            (self.border.padded(context, context.read(self.input), workspace), self.width().div_ceil(S::PANEL));
        let (down, across) = (self.filters.div_ceil(MAX_ROWS), self.width().div_ceil(MAX_COLUMNS));
        context.for_each(self.parts * self.groups * down * across, |task, scratch| {
            let (product, own) = (task / (down * across), share(panels, across, task % across));
            let tile = Tile {
                rows: share(self.filters, down, task / across % down),
                columns: own.start * S::PANEL..self.width().min(own.end * S::PANEL),
            };
            self.block(context, input, [product / self.groups, product % self.groups], tile, scratch);
        });
    }
}
