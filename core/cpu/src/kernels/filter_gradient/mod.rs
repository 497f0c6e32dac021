//! The gradient of a filter, or of any matrix that many rows share: a GEMM whose K is the positions, which is
//! the outer axis of both operands.
//!
//! A task holds a block of filters by taps and channels. It takes the positions a slice at a time: their gradients are
//! copied side by side, and their windows into panels, so that the micro-kernel reads both from the cache.
//! Narrower shapes, for which that copy would cost as much as the GEMM, have kernels of their own.
#![allow(unsafe_code)]

mod in_place;
mod lanewise;

use std::ops::Range;

use tensorweft_compiler::{Access, BufferId};
use tensorweft_graph::{Result, Sizes, Window};

use super::Bound;
use super::windows::{Border, windows};
use crate::context::{Context, Scratch, chunks, share};
use crate::gemm::{MAX_COLUMNS, MAX_ROWS};
use crate::interpreter::{Sink, Tile};
use crate::simd::Simd;
use crate::strided::{Strided, sizes_of};

/// The most positions in a slice.
const SLICE: usize = 96;
/// Between the positions of a slice of the gradient: an odd number of cache lines, so that they fall into all the sets.
const PITCH: usize = 16 * (MAX_ROWS.div_ceil(16) | 1);

pub struct FilterGradient {
    input: BufferId,
    gradient: BufferId,
    windows: Strided,
    segments: Vec<usize>,
    border: Border,
    groups: usize,
    split_k: usize,
    positions: usize,
    /// Of one group.
    filters: usize,
    channels: usize,
    sink: Sink,
}

impl FilterGradient {
    pub fn new(
        [x, gradient]: [&Access; 2],
        window: &Window,
        groups: usize,
        split_k: usize,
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
            split_k,
            positions,
            filters,
            channels: x.view.shape[x.view.shape.len() - 1].size_at(sizes)? / groups,
            sink,
        })
    }

    fn width(&self) -> usize {
        self.segments.len() * self.windows.columns
    }

    /// Copies `columns` of the windows from row `first` on into panels of `k` rows.
    #[inline(always)]
    fn pack<S: Simd>(&self, simd: S, input: &[f32], first: usize, k: usize, columns: Range<usize>, panels: &mut [f32]) {
        let run = self.windows.columns;
        for row in 0..k {
            let (window, mut done) = (&input[self.windows.at(first + row, 0) as usize..], 0);
            let (mut segment, mut at) = (columns.start / run, columns.start % run);
            while done < columns.len() {
                let len = (run - at).min(S::PANEL - done % S::PANEL).min(columns.len() - done);
                let out = &mut panels[(done / S::PANEL * k + row) * S::PANEL + done % S::PANEL..][..len];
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
        split: usize,
        group: usize,
        tile: Tile,
        scratch: &mut Scratch,
    ) {
        let (simd, gradient, Tile { rows, columns }) = (context.simd, context.read::<f32>(self.gradient), tile);
        let (height, width) = (rows.len().next_multiple_of(S::TILE_ROWS), columns.len().next_multiple_of(S::PANEL));
        let [acc, left, panels] = scratch.floats.take([height * width, SLICE * PITCH, SLICE * width]);
        let k_range = share(self.positions, self.split_k, split);
        let start = |position: usize| (position * self.groups + group) * self.filters + rows.start;
        acc.fill(0.0);
        // What lies past the edges is multiplied too, and could be slow if it were denormal.
        left.chunks_exact_mut(PITCH).for_each(|row| row[rows.len()..height].fill(0.0));
        if width > columns.len() {
            panels.fill(0.0);
        }
        let (tiles, run) = (height / S::TILE_ROWS * width / S::PANEL, self.windows.columns);
        let (segment, at) = (columns.start / run, columns.start % run);
        for slice in chunks(k_range.clone(), SLICE) {
            simd.run(
                #[inline(always)]
                || {
                    for (position, out) in slice.clone().zip(left.chunks_exact_mut(PITCH)) {
                        copy(simd, &gradient[start(position)..][..rows.len()], &mut out[..rows.len()]);
                    }
                    self.pack(simd, input, group * self.positions + slice.start, slice.len(), columns.clone(), panels);
                    // Each tile prefetches a few positions of the next slice.
                    let mut prefetch_at = chunks(slice.end..k_range.end.min(slice.end + SLICE), SLICE.div_ceil(tiles));
                    for (panel, right) in panels.chunks_exact(slice.len() * S::PANEL).take(width / S::PANEL).enumerate()
                    {
                        for row in (0..height).step_by(S::TILE_ROWS) {
                            for position in prefetch_at.next().into_iter().flatten() {
                                let window = self.windows.at(group * self.positions + position, 0) as usize
                                    + self.segments[segment]
                                    + at;
                                for lines in [
                                    &gradient[start(position)..][..rows.len()],
                                    &input[window..][..columns.len().min(run - at)],
                                ] {
                                    lines.iter().step_by(16).for_each(|line| simd.prefetch(line));
                                }
                            }
                            accumulate_tile(
                                simd,
                                &left[row..],
                                right,
                                &mut acc[row * width + panel * S::PANEL..],
                                width,
                            );
                        }
                    }
                },
            );
        }
        for row in (1..rows.len()).filter(|_| width > columns.len()) {
            acc.copy_within(row * width..row * width + columns.len(), row * columns.len());
        }
        let first = (split * self.groups + group) * self.filters;
        self.sink.store(
            context,
            &Tile { rows: first + rows.start..first + rows.end, columns },
            acc,
            &mut scratch.registers,
        );
    }
}

/// Adds a whole tile's products to `acc`, whose rows are `stride` apart. Each row of `panel` goes with the first few
/// elements of a row of `left`.
#[inline(always)]
fn accumulate_tile<S: Simd>(simd: S, left: &[f32], panel: &[f32], acc: &mut [f32], stride: usize) {
    let mut tile = [[simd.splat(0.0); 4]; 6];
    assert!((panel.len() / S::PANEL - 1) * PITCH + S::TILE_ROWS <= left.len());
    for (step, right) in panel.chunks_exact(S::PANEL).enumerate() {
        let mut vectors = [simd.splat(0.0); 4];
        for vector in 0..S::TILE_VECTORS {
            vectors[vector] = simd.read(&right[vector * S::LANES..][..S::LANES]);
        }
        for (row, row_acc) in tile[..S::TILE_ROWS].iter_mut().enumerate() {
            // SAFETY: the assertion covers the furthest of these.
            let x = simd.splat(unsafe { *left.get_unchecked(step * PITCH + row) });
            for vector in 0..S::TILE_VECTORS {
                row_acc[vector] = simd.mul_add(x, vectors[vector], row_acc[vector]);
            }
        }
    }
    for (row, row_acc) in tile[..S::TILE_ROWS].iter().enumerate() {
        for (vector, lanes) in acc[row * stride..][..S::PANEL].chunks_exact_mut(S::LANES).enumerate() {
            simd.write(lanes, simd.add(simd.read(lanes), row_acc[vector]));
        }
    }
}

/// Asks for what the next slice reads, a part with each tile of this one.
struct Prefetch<'a>(std::slice::Chunks<'a, f32>);

impl<'a> Prefetch<'a> {
    const LINE: usize = 16;
    /// More at once would stall the tile.
    const MOST_LINES: usize = 64;

    #[inline(always)]
    fn new(values: &'a [f32], start: usize, len: usize, steps: usize) -> Self {
        let ahead = &values[start.min(values.len())..values.len().min(start + len)];
        let lines = len.div_ceil(steps * Self::LINE).clamp(1, Self::MOST_LINES);
        Self(ahead.chunks(lines * Self::LINE))
    }

    #[inline(always)]
    fn step<S: Simd>(&mut self, simd: S) {
        self.0.next().unwrap_or_default().iter().step_by(Self::LINE).for_each(|line| simd.prefetch(line));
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
        let input = self.border.padded(context, context.read(self.input), workspace);
        if crate::SPECIALISES && lanewise::suits::<S>(self) {
            return lanewise::run(self, context, input);
        }
        if crate::SPECIALISES && in_place::suits::<S>(self) {
            return in_place::run(self, context, input);
        }
        let panels = self.width().div_ceil(S::PANEL);
        let (down, across) = (self.filters.div_ceil(MAX_ROWS), self.width().div_ceil(MAX_COLUMNS));
        context.for_each(self.split_k * self.groups * down * across, |task, scratch| {
            let gemm = task / (down * across);
            let panel_range = share(panels, across, task % across);
            let tile = Tile {
                rows: share(self.filters, down, task / across % down),
                columns: panel_range.start * S::PANEL..self.width().min(panel_range.end * S::PANEL),
            };
            self.block(context, input, gemm / self.groups, gemm % self.groups, tile, scratch);
        });
    }
}
