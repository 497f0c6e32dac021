//! Pooling and depthwise conv, directly. Channels are last, so each tap of a window is a run of whole vectors.
//! Four positions are summed at once where their windows lie inside the input, to hide the latency of the adds.

#![allow(unsafe_code)]

use std::ops::Range;

use tensorweft_compiler::{Access, BufferId};
use tensorweft_graph::{PoolOp, Result, Sizes, Window};

use super::Bound;
use crate::context::{Context, chunks};
use crate::epilogue::{Epilogue, Target};
use crate::gemm::{Panels, Right};
use crate::interpreter::Tile;
use crate::simd::Simd;
use crate::strided::sizes_of;

const GROUP: usize = 4;
/// Results that are finished together, where the interpreter has part of the epilogue.
const BATCH: usize = 4096;

pub enum Fold {
    Pool(PoolOp),
    /// The filter, as one matrix of taps by channels.
    Weighted((Panels, Right)),
}

pub struct Sliding {
    input: BufferId,
    /// `[n, space.., c]`.
    shape: Vec<usize>,
    positions: Vec<usize>,
    window: Window,
    /// The taps along all spatial axes but the last.
    outer_taps: Vec<Vec<usize>>,
    fold: Fold,
    epilogue: Epilogue,
}

/// What the positions along one line of the output share.
struct Line<'a> {
    input: &'a [f32],
    weights: &'a [f32],
    /// For each outer tap that lies inside the input: its line's offset there, and the number of its first tap.
    sources: &'a [[u64; 2]],
    target: &'a Target<'a>,
}

type Slide<S> = fn(&Sliding, S, &Line, usize);

const SUM: u8 = 0;
const MAX: u8 = 1;
const WEIGHTED: u8 = 2;

impl Sliding {
    pub fn new(x: &Access, window: &Window, fold: Fold, epilogue: Epilogue, sizes: &Sizes) -> Result<Self> {
        let (shape, rank) = (sizes_of(&x.view.shape, sizes)?, window.size.len());
        let positions = (0..rank).map(|axis| window.positions(axis, &x.view.shape[axis + 1]).size_at(sizes));
        let (positions, outer_taps) = (positions.collect::<Result<_>>()?, Window::new(&window.size[..rank - 1]).taps());
        Ok(Self { input: x.buffer, shape, positions, window: window.clone(), outer_taps, fold, epilogue })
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

    /// Fills the target, whose first row is position `first` of the line.
    fn slide<S: Simd, const FOLD: u8>(&self, simd: S, line: &Line, first: usize) {
        let (last, rows) = (self.positions.len() - 1, line.target.rows);
        let size = self.window.size[last];
        let inside = |row: usize, tap: usize| self.source(last, first + row, tap).is_some();
        let whole = |row: usize| row + GROUP <= rows && inside(row, 0) && inside(row + GROUP - 1, size - 1);
        simd.run(
            #[inline(always)]
            || {
                let mut row = 0;
                while row < rows {
                    // A group that overlaps the one before is quicker than two or three single positions.
                    if let Some(start) = (row.saturating_sub(GROUP - 2)..=row).rev().find(|&start| whole(start)) {
                        self.rows::<S, FOLD, GROUP>(simd, line, first, start, 0..size);
                        row = start + GROUP;
                    } else {
                        let start = (0..size).find(|&tap| inside(row, tap)).unwrap_or(size);
                        let end = (start..size).rfind(|&tap| inside(row, tap)).map_or(start, |tap| tap + 1);
                        self.rows::<S, FOLD, 1>(simd, line, first, row, start..end);
                        row += 1;
                    }
                }
            },
        );
    }

    /// `taps` lie inside the line for all `M` positions.
    #[inline(always)]
    fn rows<S: Simd, const FOLD: u8, const M: usize>(
        &self,
        simd: S,
        line: &Line,
        first: usize,
        row: usize,
        taps: Range<usize>,
    ) {
        let (last, channels) = (self.positions.len() - 1, line.target.columns);
        let walk = Walk {
            start: self.source(last, first + row, taps.start).unwrap_or(0) * channels,
            position_step: self.window.strides[last].wrapping_mul(channels),
            tap_step: self.window.dilations[last].wrapping_mul(channels),
            panel_len: S::PANEL * self.window.size[last] * self.outer_taps.len(),
            taps,
        };
        let reach =
            walk.start + (M - 1) * walk.position_step + walk.taps.len().saturating_sub(1) * walk.tap_step + channels;
        assert!(
            walk.taps.is_empty() || line.sources.iter().all(|source| source[0] as usize + reach <= line.input.len())
        );
        assert!(FOLD != WEIGHTED || channels.div_ceil(S::PANEL) * walk.panel_len <= line.weights.len());
        let mut channel = 0;
        // SAFETY: the assertions cover every tap, and the blocks lie within the target.
        unsafe {
            while S::TILE_VECTORS == 4 && channel + 4 * S::LANES <= channels {
                walk.block::<S, FOLD, M, 4>(simd, line, [row, channel], S::LANES);
                channel += 4 * S::LANES;
            }
            while channel + 2 * S::LANES <= channels {
                walk.block::<S, FOLD, M, 2>(simd, line, [row, channel], S::LANES);
                channel += 2 * S::LANES;
            }
            while channel < channels {
                walk.block::<S, FOLD, M, 1>(simd, line, [row, channel], S::LANES.min(channels - channel));
                channel += S::LANES;
            }
        }
    }
}

/// How the windows of neighbouring positions lie in each line of the input.
struct Walk {
    start: usize,
    position_step: usize,
    tap_step: usize,
    panel_len: usize,
    taps: Range<usize>,
}

impl Walk {
    /// # Safety
    /// The block lies within the target and one panel, and its taps within the input and the weights.
    #[inline(always)]
    unsafe fn block<S: Simd, const FOLD: u8, const M: usize, const V: usize>(
        &self,
        simd: S,
        line: &Line,
        at: [usize; 2],
        lanes: usize,
    ) {
        let filter = at[1] / S::PANEL * self.panel_len + at[1] % S::PANEL + self.taps.start * S::PANEL;
        let mut sums = [[simd.splat(if FOLD == MAX { f32::NEG_INFINITY } else { 0.0 }); V]; M];
        // SAFETY: the caller vouches for every address.
        unsafe {
            for &[offset, first_tap] in line.sources {
                let mut input = line.input.as_ptr().wrapping_add(offset as usize + self.start + at[1]);
                let mut weights = line.weights.as_ptr().wrapping_add(filter + first_tap as usize * S::PANEL);
                for _ in self.taps.clone() {
                    for vector in 0..V {
                        let weight = if FOLD == WEIGHTED {
                            simd.load(weights.add(vector * S::LANES), S::LANES)
                        } else {
                            simd.splat(0.0)
                        };
                        for (row, sums) in sums.iter_mut().enumerate() {
                            let x = simd.load(input.add(row * self.position_step + vector * S::LANES), lanes);
                            sums[vector] = match FOLD {
                                SUM => simd.add(sums[vector], x),
                                MAX => simd.max_or_nan(sums[vector], x),
                                _ => simd.mul_add(x, weight, sums[vector]),
                            };
                        }
                    }
                    (input, weights) = (input.wrapping_add(self.tap_step), weights.wrapping_add(S::PANEL));
                }
            }
            line.target.store(simd, sums, at, lanes, false);
        }
    }
}

impl<S: Simd> Bound<S> for Sliding {
    fn workspace(&self) -> usize {
        if let Fold::Weighted((panels, Right::Buffer(_))) = &self.fold { panels.len() } else { 0 }
    }

    fn run(&self, context: &Context<S>, workspace: &mut [f32]) {
        let (weights, slide): (&[f32], Slide<S>) = match &self.fold {
            Fold::Pool(PoolOp::Sum) => (&[], Self::slide::<S, SUM>),
            Fold::Pool(PoolOp::Max) => (&[], Self::slide::<S, MAX>),
            Fold::Weighted((_, Right::Levels(_))) => unreachable!("a quantised conv has one group"),
            Fold::Weighted((_, Right::Packed(start))) => (&context.packed[*start..], Self::slide::<S, WEIGHTED>),
            Fold::Weighted((panels, Right::Buffer(buffer))) => {
                panels.pack(context.simd, context.read(*buffer), 0..panels.count(), workspace);
                (workspace, Self::slide::<S, WEIGHTED>)
            }
        };
        let (last, input) = (self.positions.len() - 1, context.read(self.input));
        let (width, channels) = (self.positions[last], self.shape[last + 2]);
        let lines = self.shape[0] * self.positions[..last].iter().product::<usize>();
        let cost = (width * channels).saturating_mul(self.outer_taps.len() * self.window.size[last]) / 4;
        context.for_ranges(lines, cost.max(1), |lines, scratch| {
            for line in lines {
                self.find_sources(line, &mut scratch.words);
                for span in chunks(0..width, BATCH.div_ceil(channels).next_multiple_of(4 * GROUP)) {
                    let tile = Tile { rows: line * width + span.start..line * width + span.end, columns: 0..channels };
                    let [results] = scratch.floats.take([self.epilogue.scratch_len(tile.len())]);
                    self.epilogue.produce(context, &tile, results, &mut scratch.registers, |target| {
                        slide(
                            self,
                            context.simd,
                            &Line { input, weights, sources: scratch.words.as_chunks().0, target },
                            span.start,
                        );
                    });
                }
            }
        });
    }
}
