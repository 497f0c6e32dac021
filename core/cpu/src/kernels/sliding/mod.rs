//! Pooling and depthwise conv, directly. Channels are last, so each tap of a window is a run of whole vectors.
//! Up to four positions are summed at once, to hide the latency of the adds.

#![allow(unsafe_code)]

mod bytes;
mod grouped;
mod ring;
mod walk;

use std::ops::Range;

use tensorweft_compiler::{Access, BufferId};
use tensorweft_graph::{PoolOp, Result, Sizes, Window};

pub use self::bytes::{ByteDepthwise, centred_filter};
pub use self::grouped::{NarrowGroups, narrow_group_size, rotated_filter};
use self::walk::{Run, STRIP, Walk, runs};
use super::Bound;
use crate::context::{Context, Scratch, chunks, share};
use crate::epilogue::{Epilogue, Target};
use crate::gemm::{Panels, Right, shares_rows};
use crate::interpreter::Tile;
use crate::simd::Simd;
use crate::strided::sizes_of;

const GROUP: usize = 4;
/// The greatest stride whose lines and positions are all prefetched.
const MAX_PREFETCH_STRIDE: usize = 2;
/// Threads share channels in multiples of this, which are whole panels and cache lines.
const CHANNEL_UNIT: usize = 64;
/// Results that are finished together, where the interpreter has part of the epilogue.
const BATCH: usize = 4096;

/// Enough to pay for filling a ring.
const RING_TASK_LINES: usize = 16;

pub enum Fold {
    Pool(PoolOp),
    /// The filter, as one matrix of taps by channels.
    Weighted((Panels, Right)),
}

pub struct Sliding {
    input: BufferId,
    windows: Windows,
    fold: Fold,
    epilogue: Epilogue,
}

/// Where the windows lie in the input.
struct Windows {
    /// `[n, space.., c]`.
    shape: Vec<usize>,
    positions: Vec<usize>,
    window: Window,
    /// The taps along all spatial axes but the last.
    outer_taps: Vec<Vec<usize>>,
    runs: Vec<Run>,
    /// The forms in which each line is read, each with weights of its own.
    forms: usize,
}

/// What the positions along one line of the output share.
struct Line<'a> {
    input: &'a [f32],
    weights: &'a [f32],
    /// For each outer tap that lies inside the input: its line's offset there, and the number of its first tap.
    sources: &'a [[u64; 2]],
    target: &'a Target<'a>,
    /// The channel of the target's first column.
    channel: usize,
    /// The first of the input's lines that only the next line of the output reads, and their number.
    coming: (*const f32, usize),
}

type Slide<S> = fn(&Windows, S, &Line, usize);

const SUM: u8 = 0;
const MAX: u8 = 1;
const WEIGHTED: u8 = 2;

impl Sliding {
    pub fn new(x: &Access, window: &Window, fold: Fold, epilogue: Epilogue, sizes: &Sizes) -> Result<Self> {
        Ok(Self { input: x.buffer, windows: Windows::new(x, window, sizes)?, fold, epilogue })
    }
}

impl Windows {
    fn new(x: &Access, window: &Window, sizes: &Sizes) -> Result<Self> {
        let (shape, rank) = (sizes_of(&x.view.shape, sizes)?, window.size.len());
        let positions = (0..rank).map(|axis| window.positions(axis, &x.view.shape[axis + 1]).size_at(sizes));
        let positions: Vec<usize> = positions.collect::<Result<_>>()?;
        let outer_taps = Window::new(&window.size[..rank - 1]).taps();
        let runs = runs(window, shape[rank], positions[rank - 1]);
        Ok(Self { shape, positions, window: window.clone(), outer_taps, runs, forms: 1 })
    }

    /// Shares out the output's lines among few tasks, for kernels whose tasks start with an empty [`ring::Ring`].
    fn for_line_ranges<S: Simd>(&self, context: &Context<S>, body: impl Fn(Range<usize>, &mut Scratch) + Sync) {
        let (width, outer) = self.positions.split_last().expect("a window has an axis");
        let lines = self.shape[0] * outer.iter().product::<usize>();
        let terms = self.window.size.iter().product::<usize>() * self.forms;
        let cost = (lines * width * self.shape[self.shape.len() - 1]).saturating_mul(terms) / 4;
        let threads = context.pool.threads();
        let each = if lines / threads >= 2 * RING_TASK_LINES { 2 } else { 1 };
        let tasks = context.tasks_for(cost).min(each * threads).min(lines);
        context.for_each(tasks, |task, scratch| body(share(lines, tasks, task), scratch));
    }

    /// Where tap `tap` of position `position` falls along a spatial axis, if that is inside the input.
    #[inline(always)]
    fn source(&self, axis: usize, position: usize, tap: usize) -> Option<usize> {
        let Window { strides, dilations, pads, .. } = &self.window;
        (position * strides[axis] + tap * dilations[axis])
            .checked_sub(pads[axis].0)
            .filter(|&at| at < self.shape[axis + 1])
    }

    fn find_sources(&self, line: usize, sources: &mut Vec<u64>) {
        let last = self.positions.len() - 1;
        let offset = |taps: &[usize]| {
            let (mut line, mut offset, mut stride) = (line, 0, self.shape[last + 1] * self.shape[last + 2]);
            for axis in (0..last).rev() {
                offset += self.source(axis, line % self.positions[axis], taps[axis])? * stride;
                (line, stride) = (line / self.positions[axis], stride * self.shape[axis + 1]);
            }
            Some(offset + line * stride)
        };
        sources.clear();
        for (taps, first) in self.outer_taps.iter().zip((0..).step_by(self.window.size[last])) {
            sources.extend(offset(taps).into_iter().flat_map(|offset| [offset as u64, first]));
        }
    }

    /// Fills the target, whose first row is position `first` of the line. It takes a few channels at a time, so that their
    /// weights and inputs stay in the first-level cache.
    fn slide<S: Simd, const FOLD: u8>(&self, simd: S, line: &Line, first: usize) {
        let (last, columns) = (self.positions.len() - 1, line.target.columns);
        let (channels, len) = (self.shape[last + 2], self.shape[last + 1] * self.shape[last + 2]);
        let walk = Walk {
            runs: &self.runs,
            first,
            pad: self.window.pads[last].0.wrapping_mul(channels),
            position_step: self.window.strides[last].wrapping_mul(channels),
            tap_step: self.window.dilations[last].wrapping_mul(channels),
            channels,
            len,
            stride: self.window.strides[last].min(MAX_PREFETCH_STRIDE),
            panel_len: S::PANEL * self.window.size[last] * self.outer_taps.len() * self.forms,
        };
        assert!(line.channel.is_multiple_of(S::PANEL) && line.channel + columns <= channels);
        assert!(line.sources.iter().all(|source| source[0] as usize + len <= line.input.len()));
        assert!(FOLD != WEIGHTED || channels.div_ceil(S::PANEL) * walk.panel_len <= line.weights.len());

        let mut channel = 0;
        // SAFETY: a run's taps lie within a line of the input, and the assertions cover the lines and the target.
        unsafe {
            // The usual wide windows have a kernel each, except in wasm, whose download they would swell.
            if const { FOLD == WEIGHTED && !cfg!(target_family = "wasm") } && line.target.rows >= STRIP && channels > 0
            {
                channel = if columns % S::LANES == 0 { columns } else { columns / S::PANEL * S::PANEL };
                match [&self.window.size, &self.window.strides, &self.window.dilations].map(|list| list[last]) {
                    [5, 1, 1] => walk.strips::<S, 5>(simd, line, channel),
                    [7, 1, 1] => walk.strips::<S, 7>(simd, line, channel),
                    _ => channel = 0,
                }
            }
            while S::TILE_VECTORS == 4 && channel + 4 * S::LANES <= columns {
                walk.column::<S, FOLD, 4, true>(simd, line, channel);
                channel += 4 * S::LANES;
            }
            while channel + 2 * S::LANES <= columns {
                walk.column::<S, FOLD, 2, true>(simd, line, channel);
                channel += 2 * S::LANES;
            }
            while channel < columns {
                walk.column::<S, FOLD, 1, false>(simd, line, channel);
                channel += S::LANES;
            }
        }
    }
}

impl<S: Simd> Bound<S> for Sliding {
    fn workspace(&self) -> usize {
        if let Fold::Weighted((panels, Right::Buffer(_))) = &self.fold { panels.len() } else { 0 }
    }

    fn run(&self, context: &Context<S>, workspace: &mut [f32]) {
        let (weights, slide): (&[f32], Slide<S>) = match &self.fold {
            Fold::Pool(PoolOp::Sum) => (&[], Windows::slide::<S, SUM>),
            Fold::Pool(PoolOp::Max) => (&[], Windows::slide::<S, MAX>),
            Fold::Weighted((_, Right::QuantisedWeights(_))) => unreachable!("a quantised conv has one group"),
            Fold::Weighted((_, Right::Packed(block))) => (block.floats(), Windows::slide::<S, WEIGHTED>),
            Fold::Weighted((panels, Right::Buffer(buffer))) => {
                panels.pack(context.simd, context.read(*buffer), 0..panels.count(), workspace);
                (workspace, Windows::slide::<S, WEIGHTED>)
            }
        };
        let windows = &self.windows;
        let (last, input) = (windows.positions.len() - 1, context.read::<f32>(self.input));
        let (width, channels) = (windows.positions[last], windows.shape[last + 2]);
        let lines = windows.shape[0] * windows.positions[..last].iter().product::<usize>();
        let cost = (width * channels).saturating_mul(windows.outer_taps.len() * windows.window.size[last]) / 4;
        // The GEMM before may have given each thread its own columns, and they are still in its cache.
        let units = channels.div_ceil(CHANNEL_UNIT);
        let parts = if shares_rows([lines * width, channels], context.pool.threads()) {
            1
        } else {
            context.pool.threads().min(units)
        };
        let len = windows.shape[last + 1] * channels;
        let coming = if last == 1 && cfg!(target_arch = "x86_64") && !context.cached[1] {
            windows.window.strides[0].min(MAX_PREFETCH_STRIDE)
        } else {
            0
        };
        context.for_ranges(parts * lines, (cost / parts).max(1), |items, scratch| {
            for (unit_range, line) in items.map(|item| (share(units, parts, item / lines), item % lines)) {
                let columns = unit_range.start * CHANNEL_UNIT..channels.min(unit_range.end * CHANNEL_UNIT);
                windows.find_sources(line, &mut scratch.words);
                let sources: &[[u64; 2]] = scratch.words.as_chunks().0;
                let coming =
                    (input.as_ptr().wrapping_add(sources.last().map_or(0, |source| source[0] as usize) + len), coming);
                let most = if self.epilogue.scratch_len(1) == 0 { width } else { BATCH.div_ceil(columns.len()) };
                for span in chunks(0..width, most.next_multiple_of(4 * GROUP)) {
                    let tile =
                        Tile { rows: line * width + span.start..line * width + span.end, columns: columns.clone() };
                    let [results] = scratch.floats.take([self.epilogue.scratch_len(tile.len())]);
                    self.epilogue.produce(context, &tile, results, &mut scratch.registers, |target| {
                        let line = Line { input, weights, sources, target, channel: columns.start, coming };
                        slide(windows, context.simd, &line, span.start);
                    });
                }
            }
        });
    }
}
