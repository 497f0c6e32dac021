//! Pooling and depthwise conv, directly. Channels are last, so each tap of a window is a run of whole vectors.
//! Four positions are summed at once where their windows lie inside the input, to hide the latency of the adds.

#![allow(unsafe_code)]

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
        let last = self.positions.len() - 1;
        let inside = |row: usize, tap: usize| self.source(last, first + row, tap).is_some();
        simd.run(
            #[inline(always)]
            || {
                let mut row = 0;
                while row < line.target.rows {
                    if row + GROUP <= line.target.rows
                        && inside(row, 0)
                        && inside(row + GROUP - 1, self.window.size[last] - 1)
                    {
                        self.rows::<S, FOLD, GROUP>(simd, line, first, row);
                        row += GROUP;
                    } else {
                        self.rows::<S, FOLD, 1>(simd, line, first, row);
                        row += 1;
                    }
                }
            },
        );
    }

    /// If `M` is more than one, all `M` windows lie inside the line.
    #[inline(always)]
    fn rows<S: Simd, const FOLD: u8, const M: usize>(&self, simd: S, line: &Line, first: usize, row: usize) {
        let (channels, mut channel) = (line.target.columns, 0);
        while channel + 2 * S::LANES <= channels {
            self.block::<S, FOLD, M, 2>(simd, line, first + row, [row, channel], S::LANES);
            channel += 2 * S::LANES;
        }
        while channel < channels {
            self.block::<S, FOLD, M, 1>(simd, line, first + row, [row, channel], S::LANES.min(channels - channel));
            channel += S::LANES;
        }
    }

    #[inline(always)]
    fn block<S: Simd, const FOLD: u8, const M: usize, const V: usize>(
        &self,
        simd: S,
        line: &Line,
        position: usize,
        at: [usize; 2],
        lanes: usize,
    ) {
        let (last, channels, channel) = (self.positions.len() - 1, line.target.columns, at[1]);
        let (size, step) = (self.window.size[last], self.window.strides[last] * channels);
        let filter = channel / S::PANEL * S::PANEL * size * self.outer_taps.len() + channel % S::PANEL;
        let mut sums = [[simd.splat(if FOLD == MAX { f32::NEG_INFINITY } else { 0.0 }); V]; M];
        for tap in 0..size {
            let Some(across) = self.source(last, position, tap) else { continue };
            for &[offset, first_tap] in line.sources {
                let input = &line.input[offset as usize + across * channels + channel..];
                assert!((M - 1) * step + (V - 1) * S::LANES + lanes <= input.len());
                for vector in 0..V {
                    let weight = match FOLD {
                        WEIGHTED => simd.read(
                            &line.weights[filter + (first_tap as usize + tap) * S::PANEL + vector * S::LANES..]
                                [..S::LANES],
                        ),
                        _ => simd.splat(0.0),
                    };
                    for (row, sums) in sums.iter_mut().enumerate() {
                        // SAFETY: the assertion covers the furthest of these.
                        let x = unsafe { simd.load(input.as_ptr().add(row * step + vector * S::LANES), lanes) };
                        sums[vector] = match FOLD {
                            SUM => simd.add(sums[vector], x),
                            MAX => simd.max_or_nan(sums[vector], x),
                            _ => simd.mul_add(x, weight, sums[vector]),
                        };
                    }
                }
            }
        }
        // SAFETY: `slide` and `rows` keep the block within the target's rows and columns.
        unsafe { line.target.store(simd, sums, at, lanes, false) };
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
