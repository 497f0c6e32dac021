//! 3×3 convs by Winograd's F(4×4, 3×3), with a quarter of the multiplications.
//!
//! Each 6×6 patch of the input is transformed into 36 points. At each point, patches by channels are multiplied with
//! the filter's channels by filters, which is transformed at load if it is constant. The 36 products transform back into 4×4 outputs.

#![allow(unsafe_code)]

mod transform;

use std::ops::Range;

use tensorweft_compiler::{Access, BufferId, Work};
use tensorweft_graph::{Result, Sizes, Window};

use self::transform::both_axes;
use super::Bound;
use crate::context::{Context, Scratch, Shared, chunks, share};
use crate::epilogue::{Epilogue, Target};
use crate::gemm::{Left, Panels, Right, multiply};
use crate::interpreter::Tile;
use crate::simd::Simd;
use crate::strided::sizes_of;

const POINTS: usize = 36;
/// The most patches in a task. Their products at all points stay in the second-level cache.
const TASK_PATCHES: usize = 30;
/// The most patches that are transformed before any are multiplied, which bounds the workspace.
const ROUND_PATCHES: usize = 16 * TASK_PATCHES;
/// Between the points' matrices, so that they do not fall into the same cache sets.
const GAP: usize = 16;

/// Filters in a task.
const fn block_width<S: Simd>() -> usize {
    if S::PANEL > 32 { S::PANEL } else { 32 }
}

/// Whether this way pays. With few channels the transforms outweigh the saving, and with few patches, reading a
/// filter that has grown fourfold does.
pub fn suits(work: &Work) -> bool {
    let Work::Conv { x, w, window, groups: 1 } = work else { return false };
    let patches = |axis: usize| (window.positions(axis, &x.view.shape[axis + 1]).estimate().max(0) as u64).div_ceil(4);
    let wide = |axis: usize| w.view.shape[axis].estimate() >= 32;
    let plain = window.size == [3, 3] && window.strides == [1, 1] && window.dilations == [1, 1];
    let images = x.view.shape[0].as_usize().unwrap_or(1) as u64;
    plain && wide(0) && wide(3) && patches(0).saturating_mul(patches(1)).saturating_mul(images) >= 16
}

/// The number of blocks that a transformed filter has, and the length of each.
pub fn filter_blocks<S: Simd>(panels: &Panels) -> (usize, usize) {
    (panels.columns().div_ceil(block_width::<S>()), POINTS * (panels.depth / 9) * block_width::<S>())
}

/// Writes `blocks` of the transformed filter to `out`. Each is its panels at each point in turn. Panels past the
/// last filter are left as they are, and their products are never stored.
pub fn pack_filter<S: Simd>(simd: S, panels: &Panels, source: &[u8], blocks: Range<usize>, out: &mut [f32]) {
    let (per_block, tap_len) = (block_width::<S>() / S::PANEL, panels.panel_len() / 9);
    let mut taps = vec![0.0; panels.panel_len()];
    for (block, out) in blocks.zip(out.chunks_exact_mut(filter_blocks::<S>(panels).1)) {
        for panel in block * per_block..panels.count().min((block + 1) * per_block) {
            panels.pack(simd, source, panel..panel + 1, &mut taps);
            simd.run(
                #[inline(always)]
                || {
                    for at in (0..tap_len).step_by(S::LANES) {
                        let place = |point: usize| (point * per_block + panel % per_block) * tap_len + at;
                        both_axes(
                            simd,
                            #[inline(always)]
                            |values| transform::filter(simd, values),
                            #[inline(always)]
                            |tap| simd.read(&taps[tap * tap_len + at..][..S::LANES]),
                            #[inline(always)]
                            |point, value| simd.write(&mut out[place(point)..][..S::LANES], value),
                        );
                    }
                },
            );
        }
    }
}

pub struct Winograd {
    input: BufferId,
    /// Rows and columns of an input image, of the padding before them, of an output image and of its patches.
    extent: [usize; 2],
    border: [usize; 2],
    output: [usize; 2],
    grid: [usize; 2],
    patches: usize,
    channels: usize,
    filters: usize,
    right: (Panels, Right),
    epilogue: Epilogue,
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
            channels,
            filters: right.0.columns(),
            right,
            epilogue,
        })
    }

    /// The distance between the points' matrices in the workspace.
    fn plane(&self) -> usize {
        self.patches.min(ROUND_PATCHES) * self.channels.next_multiple_of(16) + GAP
    }

    /// A patch's image, and the first row and column of its outputs.
    fn locate(&self, patch: usize) -> [usize; 3] {
        [patch / self.grid[1] / self.grid[0], patch / self.grid[1] % self.grid[0] * 4, patch % self.grid[1] * 4]
    }

    /// Transforms one patch into row `row` of each point's matrix.
    fn spread<S: Simd>(&self, simd: S, input: &[f32], zeros: &[f32], patch: usize, row: usize, points: Shared<f32>) {
        let ([image, top, left], channels, plane) = (self.locate(patch), self.channels, self.plane());
        let inside = |axis: usize, at: usize| at.checked_sub(self.border[axis]).filter(|&at| at < self.extent[axis]);
        let pixels: [*const f32; POINTS] =
            std::array::from_fn(|place| match (inside(0, top + place / 6), inside(1, left + place % 6)) {
                (Some(y), Some(x)) => {
                    input[((image * self.extent[0] + y) * self.extent[1] + x) * channels..][..channels].as_ptr()
                }
                _ => zeros[..channels].as_ptr(),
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

    /// Computes and stores one block of filters for `patches`, whose points start at row `first_row`.
    fn finish<S: Simd>(
        &self,
        context: &Context<S>,
        [points, filter]: [&[f32]; 2],
        first_row: usize,
        patches: Range<usize>,
        block: usize,
        scratch: &mut Scratch,
    ) {
        let (simd, width, count) = (context.simd, block_width::<S>(), patches.len());
        let (plane, line) = (count * width + GAP, count * 4 * width);
        let [products, pixels, results] =
            scratch.floats.take([POINTS * plane, 4 * line, self.epilogue.scratch_len(line)]);
        let rows: [usize; TASK_PATCHES] =
            std::array::from_fn(|row| (first_row + row) * self.channels.next_multiple_of(16));
        for (point, products) in products.chunks_exact_mut(plane).enumerate() {
            let left = Left {
                data: &points[point * self.plane()..],
                rows: &rows[..count],
                segments: &[0],
                run: self.channels,
            };
            let panels = &filter[(block * POINTS + point) * self.channels * width..];
            multiply(simd, &left, panels, &Target::plain(products, count, width, width));
        }
        simd.run(
            #[inline(always)]
            || {
                for at in (0..count * width).step_by(S::LANES) {
                    let (products, first) =
                        (&products[at..][..(POINTS - 1) * plane + S::LANES], at / width * 4 * width + at % width);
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

        // Patches that lie side by side give four runs of neighbouring pixels.
        let mut patch = patches.start;
        while patch < patches.end {
            let ([image, top, left], end) =
                (self.locate(patch), patches.end.min((patch + 1).next_multiple_of(self.grid[1])));
            for y in top..self.output[0].min(top + 4) {
                let first = (image * self.output[0] + y) * self.output[1] + left;
                let rows = first..first + (4 * (end - patch)).min(self.output[1] - left);
                let tile = Tile { rows, columns: block * width..self.filters.min((block + 1) * width) };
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
        let (blocks, len) = filter_blocks::<S>(&self.right.0);
        POINTS * self.plane() + if matches!(self.right.1, Right::Buffer(_)) { blocks * len } else { 0 }
    }

    fn run(&self, context: &Context<S>, workspace: &mut [f32]) {
        let (workspace, room) = workspace.split_at_mut(POINTS * self.plane());
        let filter = match &self.right {
            (_, Right::Packed(start)) => &context.packed[*start..],
            (panels, Right::Buffer(buffer)) => {
                let (blocks, len) = filter_blocks::<S>(panels);
                context.fill_parts(&mut room[..blocks * len], len, |own, out| {
                    pack_filter(context.simd, panels, context.read(*buffer), own, out)
                });
                room
            }
            (_, Right::Levels(_)) => unreachable!("a quantised conv is direct"),
        };
        let (input, rounds) = (context.read(self.input), self.patches.div_ceil(ROUND_PATCHES));
        for round in (0..rounds).map(|round| share(self.patches, rounds, round)) {
            let points = Shared::new(workspace);
            context.for_ranges(round.len(), POINTS * self.channels, |rows, scratch| {
                let [zeros] = scratch.floats.take([self.channels]);
                zeros.fill(0.0);
                rows.for_each(|row| self.spread(context.simd, input, zeros, round.start + row, row, points));
            });
            let (groups, blocks) = (round.len().div_ceil(TASK_PATCHES), self.filters.div_ceil(block_width::<S>()));
            context.for_each(groups * blocks, |task, scratch| {
                // Neighbouring tasks, which one thread takes, share the larger operand.
                let (group, block) = match round.len() >= self.filters {
                    true => (task / blocks, task % blocks),
                    false => (task % groups, task / groups),
                };
                let rows = share(round.len(), groups, group);
                self.finish(
                    context,
                    [workspace, filter],
                    rows.start,
                    round.start + rows.start..round.start + rows.end,
                    block,
                    scratch,
                );
            });
        }
    }
}
