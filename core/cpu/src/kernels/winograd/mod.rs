//! 3×3 convs by Winograd's F(4×4, 3×3), with a quarter of the multiplications.
//!
//! Each 6×6 patch of the input is transformed into 36 points. At each point, patches by channels are multiplied with
//! the filter's channels by filters, which is transformed at load if it is constant. The 36 products transform back into 4×4 outputs.
//! A patch that the `guard` refuses is summed directly instead.

#![allow(unsafe_code)]

mod filter;
mod guard;
mod transform;

use std::ops::Range;

use tensorweft_compiler::{Access, BufferId, Work};
use tensorweft_graph::{Dim, Result, Sizes, Window};

use self::filter::FilterBlock;
pub use self::filter::{filter_blocks, pack_filter};
use self::guard::Gains;
use self::transform::both_axes;
use super::Bound;
use crate::context::{Context, Scratch, Shared, chunks, share};
use crate::epilogue::{Epilogue, Target};
use crate::gemm::{Left, Panels, Right, multiply};
use crate::interpreter::Tile;
use crate::simd::Simd;
use crate::strided::sizes_of;

const POINTS: usize = 36;
const TAPS: usize = 9;
/// Of one patch.
const OUTPUTS: usize = 16;
/// The most patches in a task. Their products at all points stay in the second-level cache.
const TASK_PATCHES: usize = 32;
/// With fewer, reading the filter outweighs the products.
const FEWEST_PATCHES: usize = 16;
/// The most patches that are transformed before any are multiplied, which bounds the workspace.
const ROUND_PATCHES: usize = 16 * TASK_PATCHES;
/// Between the points' matrices, so that they do not fall into the same cache sets.
const GAP: usize = 16;

/// Filters in a task.
const fn block_width<S: Simd>() -> usize {
    if S::PANEL > 32 { S::PANEL } else { 32 }
}

pub fn suits(work: &Work) -> bool {
    matches!(work, Work::Conv { x, w, window, groups: 1 } if pays(&x.view.shape, &w.view.shape[0], window))
}

/// With few channels the transforms outweigh the saving. With few patches, reading a filter that has grown fourfold
/// does, and with few filters too there would be only one task.
pub fn pays(x: &[Dim], filters: &Dim, window: &Window) -> bool {
    if window.size != [3, 3] || window.strides != [1, 1] || window.dilations != [1, 1] {
        return false;
    }
    let along = |axis: usize| (window.positions(axis, &x[axis + 1]).estimate().max(0) as u64).div_ceil(4);
    let patches = along(0).saturating_mul(along(1)).saturating_mul(x[0].as_usize().unwrap_or(1) as u64);
    let fewest_patches = FEWEST_PATCHES as u64 * if filters.estimate() > 64 { 1 } else { 2 };
    filters.estimate() >= 32 && x[3].estimate() >= 32 && patches >= fewest_patches
}

pub struct Winograd {
    input: BufferId,
    /// Rows and columns of an input image, of the padding before them, of an output image and of its patches.
    extent: [usize; 2],
    border: [usize; 2],
    output: [usize; 2],
    grid: [usize; 2],
    patches: usize,
    input_pixels: usize,
    channels: usize,
    filters: usize,
    right: (Panels, Right),
    epilogue: Epilogue,
}

/// What the tasks of one round read.
struct Round<'a> {
    input: &'a [f32],
    filter: &'a [f32],
    first_patch: usize,
    /// By patch of the round: 1 if the guard admits it, and else 0.
    admitted: &'a [f32],
    /// Each point's matrix, with a row for each patch of the round. Only those of admitted patches are filled.
    points: &'a [f32],
    /// The distance between those matrices.
    plane: usize,
}

impl Winograd {
    pub fn new(x: &Access, window: &Window, right: (Panels, Right), epilogue: Epilogue, sizes: &Sizes) -> Result<Self> {
        let shape = sizes_of(&x.view.shape, sizes)?;
        let (extent, border) = ([shape[1], shape[2]], [0, 1].map(|axis| window.pads[axis].0));
        let output = [0, 1].map(|axis| extent[axis] + border[axis] + window.pads[axis].1 - 2);
        let grid = output.map(|size| size.div_ceil(4));
        let (patches, channels) = (shape[0] * grid[0] * grid[1], shape[3]);
        Ok(Self {
            input: x.buffer,
            extent,
            border,
            output,
            grid,
            patches,
            input_pixels: shape[..3].iter().product(),
            channels,
            filters: right.0.columns(),
            right,
            epilogue,
        })
    }

    /// The distance between the points' matrices, for a round of so many patches.
    fn plane(&self, patches: usize) -> usize {
        patches * self.channels.next_multiple_of(16) + GAP
    }

    fn shared_plane(&self) -> usize {
        self.plane(self.patches.min(ROUND_PATCHES))
    }

    /// The floats that [`Winograd::measure`] needs.
    fn measures_len(&self) -> usize {
        guard::gains_len(self.channels) + 2 * self.input_pixels
    }

    /// The floats in which a run packs the filter, unless that was done at load.
    fn filter_room<S: Simd>(&self) -> usize {
        let (blocks, len) = filter_blocks::<S>(&self.right.0);
        if matches!(self.right.1, Right::Buffer(_)) { blocks * len } else { 0 }
    }

    /// A patch's image, and the first row and column of its outputs.
    fn locate(&self, patch: usize) -> [usize; 3] {
        [patch / self.grid[1] / self.grid[0], patch / self.grid[1] % self.grid[0] * 4, patch % self.grid[1] * 4]
    }

    /// The input's pixel at each place of a patch, or `None` in the padding.
    fn sources(&self, patch: usize) -> [Option<usize>; POINTS] {
        let [image, top, left] = self.locate(patch);
        let inside = |axis: usize, at: usize| at.checked_sub(self.border[axis]).filter(|&at| at < self.extent[axis]);
        let mut sources = [None; POINTS];
        for (row, sources) in sources.chunks_exact_mut(6).enumerate() {
            let Some(y) = inside(0, top + row) else { continue };
            for (column, source) in sources.iter_mut().enumerate() {
                *source = inside(1, left + column).map(|x| (image * self.extent[0] + y) * self.extent[1] + x);
            }
        }
        sources
    }

    /// The guard's measures of all the input's pixels.
    fn measure<'a, S: Simd>(&self, context: &Context<S>, filter: &[f32], room: &'a mut [f32]) -> &'a [[f32; 2]] {
        let (gains, measures) = room.split_at_mut(guard::gains_len(self.channels));
        let mut gains = Gains::of_no_filter(gains);
        for block in 0..self.filters.div_ceil(block_width::<S>()) {
            gains.include(FilterBlock::of::<S>(filter, self.channels, self.filters, block).gains);
        }
        let input: &[f32] = context.read(self.input);
        let measures = measures[..2 * self.input_pixels].as_chunks_mut().0;
        let shared = Shared::new(measures);
        context.for_ranges(self.input_pixels, self.channels, |pixels, _| {
            // SAFETY: the ranges are disjoint.
            let out = unsafe { shared.part(pixels.start, pixels.len()).as_mut_slice() };
            gains.measure(context.simd, &input[pixels.start * self.channels..], self.channels, out);
        });
        measures
    }

    fn admits(&self, patch: usize, sources: &[Option<usize>; POINTS], measures: &[[f32; 2]]) -> bool {
        let [_, top, left] = self.locate(patch);
        let pixels = std::array::from_fn(|place| sources[place].map_or([0.0; 2], |pixel| measures[pixel]));
        guard::admits(&pixels, (self.output[0] - top).min(4), (self.output[1] - left).min(4))
    }

    /// Transforms one patch into row `row` of each point's matrix.
    fn spread<S: Simd>(
        &self,
        simd: S,
        input: &[f32],
        zeros: &[f32],
        sources: &[Option<usize>; POINTS],
        row: usize,
        (points, plane): (Shared<f32>, usize),
    ) {
        let channels = self.channels;
        let pixels: [*const f32; POINTS] = std::array::from_fn(|place| {
            sources[place].map_or(zeros, |pixel| &input[pixel * channels..])[..channels].as_ptr()
        });
        let pitch = channels.next_multiple_of(16);
        let out = points.part(row * pitch, (POINTS - 1) * plane + pitch).as_ptr();
        simd.run(
            #[inline(always)]
            || {
                for lanes in chunks(0..channels, S::LANES) {
                    both_axes(
                        simd,
                        #[inline(always)]
                        |values| transform::input(simd, values),
                        // SAFETY: each pixel has `channels` floats.
                        #[inline(always)]
                        |place| unsafe { simd.load(pixels[place].add(lanes.start), lanes.len()) },
                        // SAFETY: this is within the part taken above, in a row, padded to whole vectors, of this patch's own.
                        #[inline(always)]
                        |point, value| unsafe { simd.store(out.add(point * plane + lanes.start), value, S::LANES) },
                    );
                }
            },
        );
    }

    /// Gives each of `patches` a verdict, and transforms those that the guard admits into rows from `first_row` on.
    fn spread_admitted<S: Simd>(
        &self,
        context: &Context<S>,
        measures: &[[f32; 2]],
        (patches, first_row): (Range<usize>, usize),
        verdicts: &mut [f32],
        points: (Shared<f32>, usize),
        scratch: &mut Scratch,
    ) {
        let [zeros] = scratch.floats.take([self.channels]);
        zeros.fill(0.0);
        for ((patch, row), verdict) in patches.zip(first_row..).zip(verdicts) {
            let sources = self.sources(patch);
            let is_admitted = self.admits(patch, &sources, measures);
            *verdict = is_admitted.into();
            if is_admitted {
                self.spread(context.simd, context.read(self.input), zeros, &sources, row, points);
            }
        }
    }

    /// Fills `pixels`, which is four lines of the outputs of `rows`, with those of the admitted patches.
    fn multiply_admitted<S: Simd>(
        &self,
        simd: S,
        round: &Round,
        filter: &FilterBlock,
        rows: Range<usize>,
        products: &mut [f32],
        pixels: &mut [f32],
    ) {
        let width = filter.width;
        let mut starts = [0; TASK_PATCHES];
        let mut first_outputs = [0; TASK_PATCHES];
        let mut count = 0;
        for row in rows.clone().filter(|&row| round.admitted[row] != 0.0) {
            starts[count] = row * self.channels.next_multiple_of(16);
            first_outputs[count] = (row - rows.start) * 4 * width;
            count += 1;
        }
        if count == 0 {
            return;
        }
        let plane = count * width + GAP;
        for (point, products) in products.chunks_exact_mut(plane).take(POINTS).enumerate() {
            let data = &round.points[point * round.plane..];
            let left = Left { data, rows: &starts[..count], segments: &[0], run: self.channels };
            let panels = &filter.points[point * self.channels * block_width::<S>()..];
            multiply(simd, &left, panels, &Target::plain(products, count, width, width));
        }
        let line = pixels.len() / 4;
        simd.run(
            #[inline(always)]
            || {
                for at in (0..count * width).step_by(S::LANES) {
                    let products = &products[at..][..(POINTS - 1) * plane + S::LANES];
                    let first = first_outputs[at / width] + at % width;
                    both_axes(
                        simd,
                        #[inline(always)]
                        |values| transform::output(simd, values),
                        #[inline(always)]
                        |point| simd.read(&products[point * plane..][..S::LANES]),
                        #[inline(always)]
                        |place, value| {
                            simd.write(&mut pixels[place / 4 * line + place % 4 * width + first..][..S::LANES], value)
                        },
                    );
                }
            },
        );
    }

    /// Fills `acc` with a patch's outputs as the direct kernel computes them, from a `copy` of its pixels.
    fn multiply_directly<S: Simd>(
        &self,
        simd: S,
        input: &[f32],
        filter: &FilterBlock,
        patch: usize,
        copy: &mut [f32],
        acc: &mut [f32],
    ) {
        let channels = self.channels;
        for (copy, source) in copy.chunks_exact_mut(channels).zip(self.sources(patch)) {
            match source {
                Some(pixel) => copy.copy_from_slice(&input[pixel * channels..][..channels]),
                None => copy.fill(0.0),
            }
        }
        let windows: [usize; OUTPUTS] = std::array::from_fn(|output| (output / 4 * 6 + output % 4) * channels);
        let left = Left { data: copy, rows: &windows, segments: &[0, 6 * channels, 12 * channels], run: 3 * channels };
        let width = filter.width;
        multiply(simd, &left, filter.taps, &Target::plain(acc, OUTPUTS, width, width));
    }

    /// Computes and stores one block of filters for some `rows` of a round.
    fn finish<S: Simd>(
        &self,
        context: &Context<S>,
        round: &Round,
        rows: Range<usize>,
        block: usize,
        scratch: &mut Scratch,
    ) {
        let simd = context.simd;
        let filter = FilterBlock::of::<S>(round.filter, self.channels, self.filters, block);
        let width = filter.width;
        let first_filter = block * block_width::<S>();
        let line = rows.len() * 4 * width;
        let [products, pixels, copy, results] = scratch.floats.take([
            POINTS * (rows.len() * width + GAP),
            4 * line,
            POINTS * self.channels,
            self.epilogue.scratch_len(line),
        ]);
        self.multiply_admitted(simd, round, &filter, rows.clone(), products, pixels);
        for row in rows.clone().filter(|&row| round.admitted[row] == 0.0) {
            self.multiply_directly(simd, round.input, &filter, round.first_patch + row, copy, products);
            for (line, acc) in pixels.chunks_exact_mut(line).zip(products.chunks_exact(4 * width)) {
                line[(row - rows.start) * 4 * width..][..4 * width].copy_from_slice(acc);
            }
        }

        let patches = round.first_patch + rows.start..round.first_patch + rows.end;
        // Patches that lie side by side give four runs of neighbouring pixels.
        let mut patch = patches.start;
        while patch < patches.end {
            let ([image, top, left], end) =
                (self.locate(patch), patches.end.min((patch + 1).next_multiple_of(self.grid[1])));
            for y in top..self.output[0].min(top + 4) {
                let first = (image * self.output[0] + y) * self.output[1] + left;
                let rows = first..first + (4 * (end - patch)).min(self.output[1] - left);
                let tile = Tile { rows, columns: first_filter..self.filters.min(first_filter + width) };
                let run = &pixels[(y - top) * line + (patch - patches.start) * 4 * width..];
                self.epilogue
                    .produce(context, &tile, results, &mut scratch.registers, |target| target.fill(simd, run, width));
            }
            patch = end;
        }
    }
}

impl<S: Simd> Bound<S> for Winograd {
    fn workspace(&self) -> usize {
        POINTS * self.shared_plane() + ROUND_PATCHES + self.measures_len() + self.filter_room::<S>()
    }

    fn run(&self, context: &Context<S>, workspace: &mut [f32]) {
        let (points, rest) = workspace.split_at_mut(POINTS * self.shared_plane());
        let (admitted, rest) = rest.split_at_mut(ROUND_PATCHES);
        let (room, measures) = rest.split_at_mut(self.filter_room::<S>());
        let filter = match &self.right {
            (_, Right::Packed(block)) => block.floats(),
            (panels, Right::Buffer(buffer)) => {
                context.fill_parts(room, filter_blocks::<S>(panels).1, |blocks, out| {
                    pack_filter(context.simd, panels, context.read(*buffer), blocks, out)
                });
                room
            }
            (_, Right::QuantisedWeights(_)) => unreachable!("a quantised conv is direct"),
        };
        let measures = self.measure(context, filter, measures);
        let input = context.read(self.input);
        let blocks = self.filters.div_ceil(block_width::<S>());
        let groups = self.patches.div_ceil(TASK_PATCHES).next_multiple_of(context.pool.threads());
        // If each thread has enough patches, it keeps their points in its own cache, and waits for no other.
        if self.patches / groups >= FEWEST_PATCHES {
            return context.for_each(groups, |group, scratch| {
                let patches = share(self.patches, groups, group);
                let plane = self.plane(patches.len());
                let mut room = std::mem::take(&mut scratch.spare_floats);
                let [points, admitted] = room.take([POINTS * plane, patches.len()]);
                let task_points = (Shared::new(points), plane);
                self.spread_admitted(context, measures, (patches.clone(), 0), admitted, task_points, scratch);
                let round = Round { input, filter, first_patch: patches.start, admitted, points, plane };
                (0..blocks).for_each(|block| self.finish(context, &round, 0..patches.len(), block, scratch));
                scratch.spare_floats = room;
            });
        }
        let plane = self.shared_plane();
        let rounds = self.patches.div_ceil(ROUND_PATCHES);
        for patches in (0..rounds).map(|round| share(self.patches, rounds, round)) {
            let shared_points = (Shared::new(points), plane);
            let verdicts = Shared::new(admitted);
            context.for_ranges(patches.len(), POINTS * self.channels, |rows, scratch| {
                // SAFETY: the ranges are disjoint.
                let verdicts = unsafe { verdicts.part(rows.start, rows.len()).as_mut_slice() };
                let part = (patches.start + rows.start..patches.start + rows.end, rows.start);
                self.spread_admitted(context, measures, part, verdicts, shared_points, scratch);
            });
            let round = Round { input, filter, first_patch: patches.start, admitted, points, plane };
            let groups = patches.len().div_ceil(TASK_PATCHES);
            context.for_each(groups * blocks, |task, scratch| {
                // Neighbouring tasks, which one thread takes, share the larger operand.
                let (group, block) = match patches.len() >= self.filters {
                    true => (task / blocks, task % blocks),
                    false => (task % groups, task / groups),
                };
                self.finish(context, &round, share(patches.len(), groups, group), block, scratch);
            });
        }
    }
}
