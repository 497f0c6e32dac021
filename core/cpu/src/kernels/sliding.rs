//! Pooling and depthwise conv, directly. Channels are last, so each tap of a window is a run of whole vectors.
//! Up to four positions are summed at once, to hide the latency of the adds.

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
    runs: Vec<Run>,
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
        let positions: Vec<usize> = positions.collect::<Result<_>>()?;
        let outer_taps = Window::new(&window.size[..rank - 1]).taps();
        let runs = runs(window, shape[rank], positions[rank - 1]);
        Ok(Self { input: x.buffer, shape, positions, window: window.clone(), outer_taps, runs, fold, epilogue })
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
        let (last, channels) = (self.positions.len() - 1, line.target.columns);
        let walk = Walk {
            runs: &self.runs,
            first,
            pad: self.window.pads[last].0.wrapping_mul(channels),
            position_step: self.window.strides[last].wrapping_mul(channels),
            tap_step: self.window.dilations[last].wrapping_mul(channels),
            panel_len: S::PANEL * self.window.size[last] * self.outer_taps.len(),
        };
        let len = self.shape[last + 1] * channels;
        assert!(line.sources.iter().all(|source| source[0] as usize + len <= line.input.len()));
        assert!(FOLD != WEIGHTED || channels.div_ceil(S::PANEL) * walk.panel_len <= line.weights.len());

        let mut channel = 0;
        // SAFETY: a run's taps lie within a line of the input, and the assertions cover the lines and the target.
        unsafe {
            while S::TILE_VECTORS == 4 && channel + 4 * S::LANES <= channels {
                walk.column::<S, FOLD, 4, true>(simd, line, channel);
                channel += 4 * S::LANES;
            }
            while channel + 2 * S::LANES <= channels {
                walk.column::<S, FOLD, 2, true>(simd, line, channel);
                channel += 2 * S::LANES;
            }
            while channel < channels {
                walk.column::<S, FOLD, 1, false>(simd, line, channel);
                channel += S::LANES;
            }
        }
    }
}

/// Positions along the last spatial axis whose windows have the same taps inside the input.
struct Run {
    positions: Range<usize>,
    taps: Range<usize>,
}

/// Cuts `count` positions over a line of `len` into runs.
fn runs(window: &Window, len: usize, count: usize) -> Vec<Run> {
    let last = window.size.len() - 1;
    let (stride, dilation, pad) = (window.strides[last], window.dilations[last], window.pads[last].0);
    let (mut runs, mut start) = (Vec::new(), 0);
    while start < count {
        // The taps that fall short of each end of the input, and the position at which the last of them reaches it.
        let [low, high] = [pad, pad + len].map(|edge| {
            let short = edge.saturating_sub(start * stride).div_ceil(dilation).min(window.size[last]);
            (short, short.checked_sub(1).map_or(count, |tap| (edge - tap * dilation).div_ceil(stride)))
        });
        let end = count.min(low.1).min(high.1);
        runs.push(Run { positions: start..end, taps: low.0..high.0 });
        start = end;
    }
    runs
}

/// How the windows of neighbouring positions lie in each line of the input.
struct Walk<'a> {
    runs: &'a [Run],
    /// The position of the target's first row.
    first: usize,
    pad: usize,
    position_step: usize,
    tap_step: usize,
    panel_len: usize,
}

impl Walk<'_> {
    /// Fills `V` vectors of channels in each row of the target. Unless they are `WHOLE`, there is one.
    ///
    /// # Safety
    /// As for [`Walk::block`], with each run.
    unsafe fn column<S: Simd, const FOLD: u8, const V: usize, const WHOLE: bool>(
        &self,
        simd: S,
        line: &Line,
        channel: usize,
    ) {
        // SAFETY: the caller's duties are the same.
        simd.run(
            #[inline(always)]
            || unsafe {
                let lanes = if WHOLE { S::LANES } else { S::LANES.min(line.target.columns - channel) };
                for Run { positions, taps } in self.runs {
                    let (mut position, end) =
                        (positions.start.max(self.first), positions.end.min(self.first + line.target.rows));
                    while position < end {
                        // Five are three and two, since a single position would wait on its own sums.
                        let rows = if end - position == GROUP + 1 { GROUP - 1 } else { GROUP.min(end - position) };
                        let at = [position - self.first, channel];
                        match rows {
                            1 => self.block::<S, FOLD, 1, V>(simd, line, taps, at, lanes),
                            2 => self.block::<S, FOLD, 2, V>(simd, line, taps, at, lanes),
                            3 => self.block::<S, FOLD, 3, V>(simd, line, taps, at, lanes),
                            _ => self.block::<S, FOLD, GROUP, V>(simd, line, taps, at, lanes),
                        }
                        position += rows;
                    }
                }
            },
        );
    }

    /// # Safety
    /// The block lies within the target and one panel, and its taps within the input and the weights.
    #[inline(always)]
    unsafe fn block<S: Simd, const FOLD: u8, const M: usize, const V: usize>(
        &self,
        simd: S,
        line: &Line,
        taps: &Range<usize>,
        at: [usize; 2],
        lanes: usize,
    ) {
        let window = (self.first + at[0]).wrapping_mul(self.position_step).wrapping_sub(self.pad);
        let start = window.wrapping_add(taps.start.wrapping_mul(self.tap_step)).wrapping_add(at[1]);
        let filter = at[1] / S::PANEL * self.panel_len + at[1] % S::PANEL + taps.start * S::PANEL;
        let mut sums = [[simd.splat(if FOLD == MAX { f32::NEG_INFINITY } else { 0.0 }); V]; M];
        // SAFETY: the caller vouches for every address.
        unsafe {
            for &[offset, first_tap] in line.sources {
                let mut input = line.input.as_ptr().wrapping_add(offset as usize).wrapping_add(start);
                let mut weights = line.weights.as_ptr().wrapping_add(filter + first_tap as usize * S::PANEL);
                for _ in taps.clone() {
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
