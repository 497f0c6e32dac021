//! Convs whose groups are narrower than a vector, as sums of depthwise ones. Each line of the input is kept in every
//! rotation of its groups' channels, so that all lanes work and no group meets another's values.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::cast_slice_mut;
use tensorweft_compiler::{Access, BufferId, Work};
use tensorweft_graph::{Result, Sizes, Window};

use super::ring::Ring;
use super::{Line, WEIGHTED, Windows};
use crate::block::Block;
use crate::context::{Context, Scratch};
use crate::epilogue::Epilogue;
use crate::gemm::Stored;
use crate::interpreter::Tile;
use crate::kernels::Bound;
use crate::simd::Simd;

pub struct NarrowGroups {
    input: BufferId,
    windows: Windows,
    filter: Arc<Block>,
    epilogue: Epilogue,
}

/// The channels of each group, in and out, if the work is such a conv, or one whose groups fill one vector.
pub fn narrow_group_size<S: Simd>(work: &Work) -> Option<usize> {
    let Work::Conv { w, groups: groups @ 2.., .. } = work else { return None };
    let size = w.view.shape.last()?.as_usize()?;
    // Eight rotations outgrow the cache, and are no quicker than the GEMM. wasm's download is better small.
    let is_narrow = (matches!(size, 2 | 4) && size < S::LANES || size == S::LANES) && crate::SPECIALISES;
    (is_narrow && w.view.shape[0] == (groups * size) as i64).then_some(size)
}

/// Panels whose rows are the outer taps, the rotations and then the taps along a line. The columns of `filter` are the
/// filters, and its rows are the taps and then a group's channels. Groups that fill a vector keep that order.
pub fn rotated_filter<S: Simd>(filter: &Stored, size: usize, line_taps: usize) -> Result<Block> {
    let panel_len = filter.rows() * S::PANEL;
    let mut block = Block::new(filter.columns.div_ceil(S::PANEL) * panel_len * size_of::<f32>())?;
    let panels: &mut [f32] = cast_slice_mut(block.bytes_mut());
    panels.fill(0.0);
    for stored_row in 0..filter.rows() {
        let (tap, channel) = (stored_row / size, stored_row % size);
        for (column, weight) in filter.row(stored_row, 0).enumerate() {
            let rotation = (channel + size - column % size) % size;
            let row = (tap / line_taps * size + rotation) * line_taps + tap % line_taps;
            let row = if size == S::LANES { stored_row } else { row };
            panels[column / S::PANEL * panel_len + row * S::PANEL + column % S::PANEL] = f32::from_le_bytes(weight);
        }
    }
    Ok(block)
}

impl NarrowGroups {
    pub fn new(
        x: &Access,
        window: &Window,
        size: usize,
        filter: Arc<Block>,
        epilogue: Epilogue,
        sizes: &Sizes,
    ) -> Result<Self> {
        let windows = Windows { forms: size, ..Windows::new(x, window, sizes)? };
        Ok(Self { input: x.buffer, windows, filter, epilogue })
    }

    fn fill_lines<S: Simd>(&self, context: &Context<S>, lines: Range<usize>, scratch: &mut Scratch) {
        let Self { windows, epilogue, .. } = self;
        let last = windows.positions.len() - 1;
        let width = windows.positions[last];
        let channels = windows.shape[last + 2];
        let len = windows.shape[last + 1] * channels;
        let pitch = len.next_multiple_of(16) + 16;
        let input: &[f32] = context.read(self.input);
        let mut lines_held = Ring::new(windows.outer_taps.len(), windows.forms * pitch);
        let [ring, results] = scratch.floats.take([lines_held.floats(), epilogue.scratch_len(width * channels)]);
        let mut sources = Vec::new();
        for line in lines {
            windows.find_sources(line, &mut scratch.words);
            let held: &mut [[u64; 2]] = scratch.words.as_chunks_mut().0;
            lines_held.hold(held, |from, to| {
                let (line, out) = (&input[from..][..len], &mut ring[to..]);
                match windows.forms {
                    2 => rotate::<S, 2>(context.simd, line, out, pitch),
                    _ => rotate::<S, 4>(context.simd, line, out, pitch),
                }
            });
            sources.clear();
            for &[offset, first_tap] in &*held {
                let [forms, pitch, line_taps] = [windows.forms, pitch, windows.window.size[last]].map(|n| n as u64);
                sources.extend((0..forms).map(|form| [offset + form * pitch, first_tap * forms + form * line_taps]));
            }
            let tile = Tile { rows: line * width..(line + 1) * width, columns: 0..channels };
            epilogue.produce(context, &tile, results, &mut scratch.registers, |target| {
                let weights = self.filter.floats();
                let coming = (ring.as_ptr(), 0);
                let line = Line { input: ring, weights, sources: &sources, target, channel: 0, coming };
                windows.slide::<S, WEIGHTED>(context.simd, &line, 0);
            });
        }
    }
}

/// Writes the `SIZE` rotations of a line, `pitch` apart.
fn rotate<S: Simd, const SIZE: usize>(simd: S, line: &[f32], out: &mut [f32], pitch: usize) {
    simd.run(
        #[inline(always)]
        || {
            for (rotation, out) in out.chunks_mut(pitch).take(SIZE).enumerate() {
                let stays: [f32; 16] = std::array::from_fn(|lane| f32::from(lane % SIZE + rotation < SIZE));
                let stays = simd.read(&stays);
                // The vectors at the ends would reach past the line.
                let first = S::LANES.min(line.len());
                let inner = first..((line.len() / S::LANES).saturating_sub(1) * S::LANES).max(first);
                for at in inner.clone().step_by(S::LANES) {
                    let ahead = simd.read(&line[at + rotation..][..S::LANES]);
                    let behind = simd.read(&line[at + rotation - SIZE..][..S::LANES]);
                    simd.write(&mut out[at..][..S::LANES], simd.if_less(simd.splat(0.0), stays, ahead, behind));
                }
                for at in (0..inner.start).chain(inner.end..line.len()) {
                    out[at] = line[at / SIZE * SIZE + (at + rotation) % SIZE];
                }
            }
        },
    );
}

impl<S: Simd> Bound<S> for NarrowGroups {
    fn run(&self, context: &Context<S>, _: &mut [f32]) {
        self.windows.for_line_ranges(context, |lines, scratch| self.fill_lines(context, lines, scratch));
    }
}
