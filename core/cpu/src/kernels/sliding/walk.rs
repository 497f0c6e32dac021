//! Fills one line of the output, a few channels at a time.

use std::ops::Range;

use tensorweft_graph::Window;

use super::{GROUP, Line, MAX, SUM, WEIGHTED};
use crate::context::chunks;
use crate::simd::Simd;

/// The positions of a strip. With as many taps and an input, their accumulators fill 16 registers.
pub const STRIP: usize = 7;
/// The positions that a window three wide takes at once. 12 accumulators, 3 weights and an input fill 16 registers.
const THREES: usize = 6;

/// Positions along the last spatial axis whose windows have the same taps inside the input.
pub struct Run {
    positions: Range<usize>,
    taps: Range<usize>,
}

/// Cuts `count` positions over a line of `len` into runs.
pub fn runs(window: &Window, len: usize, count: usize) -> Vec<Run> {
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
pub struct Walk<'a> {
    pub runs: &'a [Run],
    /// The position of the target's first row.
    pub first: usize,
    pub pad: usize,
    pub position_step: usize,
    pub tap_step: usize,
    pub panel_len: usize,
    /// The floats in a position and in a line of the input.
    pub channels: usize,
    pub len: usize,
    /// The positions that are prefetched for each window.
    pub stride: usize,
}

impl Walk<'_> {
    /// Fills `V` vectors of channels in each row of the target. Unless they are `WHOLE`, there is one.
    ///
    /// # Safety
    /// As for [`Walk::block`], with each run.
    pub unsafe fn column<S: Simd, const FOLD: u8, const V: usize, const WHOLE: bool>(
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
                    if const { FOLD == WEIGHTED && !cfg!(target_family = "wasm") }
                        && (taps.len(), self.tap_step, lanes) == (3, self.channels, S::LANES)
                        && position + THREES <= end
                    {
                        let rows = position - self.first..end - self.first;
                        let stride = self.position_step;
                        if stride == self.channels {
                            self.threes::<S, 1, V>(simd, line, taps.start, rows, channel);
                            continue;
                        } else if stride == 2 * self.channels {
                            self.threes::<S, 2, V>(simd, line, taps.start, rows, channel);
                            continue;
                        }
                    }
                    while position < end {
                        // Five are three and two, since a single position would wait on its own accumulators.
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

    /// Prefetches this block of the next line. Passes over a few channels jump, which the processor does not foresee.
    #[inline(always)]
    fn prefetch<S: Simd, const M: usize, const V: usize>(&self, simd: S, line: &Line, at: [usize; 2]) {
        line.target.prefetch::<S, M, V>(simd, [at[0] + line.target.rows, at[1]]);
        let start = (self.first + at[0]).wrapping_mul(self.position_step).wrapping_add(line.channel + at[1]);
        for coming in 0..line.coming.1 {
            let mut place = line.coming.0.wrapping_add(coming * self.len).wrapping_add(start);
            for _ in 0..self.stride {
                for _ in 0..M {
                    for part in 0..(V * S::LANES).div_ceil(16) {
                        simd.prefetch(place.wrapping_add(16 * part));
                    }
                    place = place.wrapping_add(self.channels);
                }
            }
        }
    }

    /// A depthwise conv of three neighbouring taps from `tap` on, for at least [`THREES`] of the target's `rows`.
    ///
    /// # Safety
    /// As for [`Walk::block`].
    unsafe fn threes<S: Simd, const STRIDE: usize, const V: usize>(
        &self,
        simd: S,
        line: &Line,
        tap: usize,
        rows: Range<usize>,
        column: usize,
    ) {
        let (channel, step) = (line.channel + column, self.channels);
        let filter = channel / S::PANEL * self.panel_len + channel % S::PANEL + tap * S::PANEL;
        let start = ((self.first * STRIDE + tap) * step + channel).wrapping_sub(self.pad);
        let (start, filter) = (line.input.as_ptr().wrapping_add(start), line.weights.as_ptr().wrapping_add(filter));
        simd.run(
            #[inline(always)]
            // SAFETY: the caller vouches for every address.
            || unsafe {
                // The last block may overlap the one before.
                for row in rows.clone().step_by(THREES).map(|row| row.min(rows.end - THREES)) {
                    self.prefetch::<S, THREES, V>(simd, line, [row, column]);
                    let mut acc = [[simd.splat(0.0); V]; THREES];
                    for &[offset, first_tap] in line.sources {
                        let (input, filter) =
                            (start.wrapping_add(offset as usize + row * STRIDE * step), filter.add(first_tap as usize * S::PANEL));
                        for vector in 0..V {
                            let (mut input, mut weights) = (input.add(vector * S::LANES), [simd.splat(0.0); 3]);
                            for (tap, weight) in weights.iter_mut().enumerate() {
                                *weight = simd.load(filter.add(tap * S::PANEL + vector * S::LANES), S::LANES);
                            }
                            macro_rules! positions {
                                ($($position:literal)*) => {$(
                                    if const { $position < (THREES - 1) * STRIDE + 3 } {
                                        let x = simd.load(input, S::LANES);
                                        for (row, acc) in acc.iter_mut().enumerate() {
                                            if let Some(&weight) = weights.get(usize::wrapping_sub($position, row * STRIDE)) {
                                                acc[vector] = simd.mul_add(x, weight, acc[vector]);
                                            }
                                        }
                                    }
                                    input = input.wrapping_add(step);
                                )*};
                            }
                            positions!(0 1 2 3 4 5 6 7 8 9 10 11 12);
                            let _ = input;
                        }
                    }
                    line.target.store(simd, acc, [row, column], S::LANES, false);
                }
            },
        );
    }

    /// A depthwise conv of `TAPS` neighbouring taps and unit stride along the line, for the first `columns`, which are whole vectors. It
    /// loads each input once for all the windows of a strip.
    ///
    /// # Safety
    /// The target has at least [`STRIP`] rows, and the sources' lines and the weights are readable.
    pub unsafe fn strips<S: Simd, const TAPS: usize>(&self, simd: S, line: &Line, columns: usize) {
        let (rows, width, pad) = (line.target.rows, self.len / self.channels, self.pad / self.channels);
        simd.run(
            #[inline(always)]
            || {
                for cache_line in chunks(0..columns, 16) {
                    // The last strip may overlap the one before.
                    for row in (0..rows).step_by(STRIP).map(|row| row.min(rows - STRIP)) {
                        self.prefetch::<S, STRIP, 1>(simd, line, [row, cache_line.start]);
                        let first = (self.first + row).wrapping_sub(pad);
                        for column in cache_line.clone().step_by(S::LANES) {
                            // SAFETY: the caller's duties are the same.
                            unsafe { self.strip::<S, TAPS>(simd, line, [first, width], [row, column]) };
                        }
                    }
                }
            },
        );
    }

    /// Its windows start at position `first` of lines of `width`, which may be before them.
    ///
    /// # Safety
    /// As for [`Walk::strips`].
    #[inline(always)]
    unsafe fn strip<S: Simd, const TAPS: usize>(
        &self,
        simd: S,
        line: &Line,
        [first, width]: [usize; 2],
        at: [usize; 2],
    ) {
        let channel = line.channel + at[1];
        let mut acc = [[simd.splat(0.0)]; STRIP];
        let filter = line.weights.as_ptr().wrapping_add(channel / S::PANEL * self.panel_len + channel % S::PANEL);
        let start = line.input.as_ptr().wrapping_add(first.wrapping_mul(self.channels).wrapping_add(channel));
        // SAFETY: only positions inside a line are read, and the caller vouches for the rest.
        unsafe {
            for &[offset, first_tap] in line.sources {
                let (mut input, mut weights) = (start.wrapping_add(offset as usize), [simd.splat(0.0); TAPS]);
                for (tap, weight) in weights.iter_mut().enumerate() {
                    *weight = simd.load(filter.add((first_tap as usize + tap) * S::PANEL), S::LANES);
                }
                macro_rules! positions {
                    ($($position:literal)*) => {$(
                        if const { $position < STRIP - 1 + TAPS } && first.wrapping_add($position) < width {
                            let x = simd.load(input, S::LANES);
                            for (row, [sum]) in acc.iter_mut().enumerate() {
                                if let Some(&weight) = weights.get(usize::wrapping_sub($position, row)) {
                                    *sum = simd.mul_add(x, weight, *sum);
                                }
                            }
                        }
                        input = input.wrapping_add(self.channels);
                    )*};
                }
                positions!(0 1 2 3 4 5 6 7 8 9 10 11 12);
                const { assert!(STRIP - 1 + TAPS <= 13) };
                let _ = input;
            }
            line.target.store(simd, acc, at, S::LANES, false);
        }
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
        let channel = line.channel + at[1];
        let window = (self.first + at[0]).wrapping_mul(self.position_step).wrapping_sub(self.pad);
        let start = window.wrapping_add(taps.start.wrapping_mul(self.tap_step)).wrapping_add(channel);
        let filter = channel / S::PANEL * self.panel_len + channel % S::PANEL + taps.start * S::PANEL;
        self.prefetch::<S, M, V>(simd, line, at);
        let mut acc = [[simd.splat(if FOLD == MAX { f32::NEG_INFINITY } else { 0.0 }); V]; M];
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
                        for (row, acc) in acc.iter_mut().enumerate() {
                            let x = simd.load(input.add(row * self.position_step + vector * S::LANES), lanes);
                            acc[vector] = match FOLD {
                                SUM => simd.add(acc[vector], x),
                                MAX => simd.max_or_nan(acc[vector], x),
                                _ => simd.mul_add(x, weight, acc[vector]),
                            };
                        }
                    }
                    (input, weights) = (input.wrapping_add(self.tap_step), weights.wrapping_add(S::PANEL));
                }
            }
            line.target.store(simd, acc, at, lanes, false);
        }
    }
}
