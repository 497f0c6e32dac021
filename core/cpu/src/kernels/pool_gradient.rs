//! The gradient of a pool's input. A task takes some channels of one image, and adds each window's gradient to its
//! elements in a copy of its own.

use std::ops::Range;

use tensorweft_compiler::{Access, BufferId};
use tensorweft_graph::{PoolOp, Result, Sizes, Window};

use super::Bound;
use crate::context::{Context, Scratch, chunks};
use crate::interpreter::{Sink, Tile};
use crate::simd::Simd;
use crate::strided::sizes_of;

const CHANNELS: usize = 64;

pub struct PoolGradient {
    input: BufferId,
    gradient: BufferId,
    op: PoolOp,
    /// `[n, space.., c]`.
    shape: Vec<usize>,
    /// For each window of an image, the pixel of each tap, or `None` in the padding.
    pixels: Vec<Option<u32>>,
    taps: usize,
    sink: Sink,
}

impl PoolGradient {
    pub fn new([x, gradient]: [&Access; 2], op: PoolOp, window: &Window, sink: Sink, sizes: &Sizes) -> Result<Self> {
        let (shape, pooled, taps) =
            (sizes_of(&x.view.shape, sizes)?, sizes_of(&gradient.view.shape, sizes)?, window.taps());
        let pixel = |position: &[usize], tap: &[usize]| {
            (0..tap.len()).try_fold(0, |pixel, axis| {
                let at = (position[axis] * window.strides[axis] + tap[axis] * window.dilations[axis])
                    .checked_sub(window.pads[axis].0)?;
                (at < shape[axis + 1]).then_some(pixel * shape[axis + 1] as u32 + at as u32)
            })
        };
        let positions = Window::new(&pooled[1..pooled.len() - 1]).taps();
        let pixels = positions.iter().flat_map(|position| taps.iter().map(|tap| pixel(position, tap))).collect();
        Ok(Self { input: x.buffer, gradient: gradient.buffer, op, shape, pixels, taps: taps.len(), sink })
    }

    /// Adds a vector of one window's gradient to its pixels' sums. `input` and `sums` come with their pixels' strides.
    #[inline(always)]
    fn spread<S: Simd>(
        &self,
        simd: S,
        pixels: &[Option<u32>],
        shares: &[f32],
        (input, input_stride): (&[f32], usize),
        (sums, sum_stride): (&mut [f32], usize),
    ) {
        let share = simd.read(shares);
        let zero = simd.splat(0.0);
        let mut best = simd.splat(f32::NEG_INFINITY);
        let mut winner = zero;
        for (tap, pixel) in (0..).zip(pixels) {
            let (Some(pixel), PoolOp::Max) = (*pixel, self.op) else { continue };
            let x = simd.read(&input[pixel as usize * input_stride..][..shares.len()]);
            let tap = simd.splat(tap as f32);
            winner = simd.if_nan(x, simd.if_nan(best, winner, tap), simd.if_less(best, x, tap, winner));
            best = simd.max_or_nan(best, x);
        }
        for (tap, pixel) in (0..).zip(pixels) {
            let Some(pixel) = *pixel else { continue };
            let distance = simd.abs(simd.sub(winner, simd.splat(tap as f32)));
            let part = if self.op == PoolOp::Sum { share } else { simd.if_less(zero, distance, zero, share) };
            let sum = &mut sums[pixel as usize * sum_stride..][..shares.len()];
            simd.write(sum, simd.add(simd.read(sum), part));
        }
    }

    fn image<S: Simd>(&self, context: &Context<S>, image: usize, channel_range: Range<usize>, scratch: &mut Scratch) {
        let channels = self.shape[self.shape.len() - 1];
        let len = self.shape[1..self.shape.len() - 1].iter().product::<usize>();
        let width = channel_range.len();
        let input = &context.read::<f32>(self.input)[image * len * channels + channel_range.start..];
        let gradient = &context.read::<f32>(self.gradient)
            [image * self.pixels.len() / self.taps * channels + channel_range.start..];
        let [sums] = scratch.floats.take([len * width]);
        sums.fill(0.0);
        let simd = context.simd;
        simd.run(
            #[inline(always)]
            || {
                for (position, pixels) in self.pixels.chunks_exact(self.taps).enumerate() {
                    for lanes in chunks(0..width, S::LANES) {
                        let shares = &gradient[position * channels..][lanes.clone()];
                        let (input, sums) = (&input[lanes.start..], &mut sums[lanes.start..]);
                        // Two calls, so that the usual one has a constant length.
                        match shares.get(..S::LANES) {
                            Some(shares) => self.spread(simd, pixels, shares, (input, channels), (sums, width)),
                            None => self.spread(simd, pixels, shares, (input, channels), (sums, width)),
                        }
                    }
                }
            },
        );
        self.sink.store(
            context,
            &Tile { rows: image * len..(image + 1) * len, columns: channel_range },
            sums,
            &mut scratch.registers,
        );
    }
}

impl<S: Simd> Bound<S> for PoolGradient {
    fn run(&self, context: &Context<S>, _: &mut [f32]) {
        let channels = self.shape[self.shape.len() - 1];
        let blocks = channels.div_ceil(CHANNELS);
        context.for_each(self.shape[0] * blocks, |task, scratch| {
            let first = task % blocks * CHANNELS;
            self.image(context, task / blocks, first..channels.min(first + CHANNELS), scratch);
        });
    }
}
