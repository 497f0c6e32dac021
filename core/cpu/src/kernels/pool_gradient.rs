//! The gradient of a pool's input. A task takes some channels of one image, and adds each window's gradient to its
//! elements in a copy of its own.

use std::ops::Range;

use tensorweft_compiler::{Access, BufferId};
use tensorweft_graph::{PoolOp, Result, Sizes, Window};

use super::Bound;
use crate::context::{Context, Scratch};
use crate::interpreter::{Sink, Tile};
use crate::simd::Simd;
use crate::strided::sizes_of;

const CHANNELS: usize = 32;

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

    fn image<S: Simd>(&self, context: &Context<S>, image: usize, channel_range: Range<usize>, scratch: &mut Scratch) {
        let channels = self.shape[self.shape.len() - 1];
        let len = self.shape[1..self.shape.len() - 1].iter().product::<usize>();
        let width = channel_range.len();
        let input = &context.read::<f32>(self.input)[image * len * channels + channel_range.start..];
        let gradient = &context.read::<f32>(self.gradient)
            [image * self.pixels.len() / self.taps * channels + channel_range.start..];
        let [sums] = scratch.floats.take([len * width]);
        sums.fill(0.0);
        context.simd.run(
            #[inline(always)]
            || {
                for (position, pixels) in self.pixels.chunks_exact(self.taps).enumerate() {
                    let inside = || (0u32..).zip(pixels).filter_map(|(tap, pixel)| Some((tap, (*pixel)? as usize)));
                    let (mut best, mut winner) = ([f32::NEG_INFINITY; CHANNELS], [0; CHANNELS]);
                    let everywhere = self.op == PoolOp::Sum;
                    for (tap, pixel) in inside().filter(|_| !everywhere) {
                        for ((best, winner), &x) in
                            best.iter_mut().zip(&mut winner).zip(&input[pixel * channels..][..width])
                        {
                            let wins = (x > *best) | (x.is_nan() & !best.is_nan());
                            (*best, *winner) = if wins { (x, tap) } else { (*best, *winner) };
                        }
                    }
                    for (tap, pixel) in inside() {
                        for ((sum, &winner), &share) in sums[pixel * width..][..width]
                            .iter_mut()
                            .zip(&winner)
                            .zip(&gradient[position * channels..][..width])
                        {
                            *sum += if everywhere | (winner == tap) { share } else { 0.0 };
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
