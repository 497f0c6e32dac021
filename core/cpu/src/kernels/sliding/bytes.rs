//! int8 depthwise conv. Its sums are short enough to be exact in f32, so a thread widens each line of the input once,
//! keeps those under the window in its cache, and uses the float kernels.

use std::sync::Arc;

use bytemuck::cast_slice_mut;
use tensorweft_compiler::Access;
use tensorweft_graph::{DType, Result, Sizes, Window};

use super::ring::Ring;
use super::{BATCH, GROUP, Line, WEIGHTED, Windows};
use crate::block::Block;
use crate::context::{Context, Scratch, chunks};
use crate::epilogue::Target;
use crate::gemm::Stored;
use crate::interpreter::Tile;
use crate::kernels::Bound;
use crate::kernels::integer_ends::{ByteInput, IntegerEpilogue};
use crate::simd::Simd;

pub struct ByteDepthwise {
    input: ByteInput,
    windows: Windows,
    filter: Arc<Block>,
    epilogue: IntegerEpilogue,
}

/// The panels of `quants - zeros`, which are matrices of taps by channels.
pub fn centred_filter<S: Simd>(quants: &Stored, zeros: &Stored) -> Result<Block> {
    let panel_len = quants.rows() * S::PANEL;
    let mut block = Block::new(quants.columns.div_ceil(S::PANEL) * panel_len * size_of::<f32>())?;
    let panels: &mut [f32] = cast_slice_mut(block.bytes_mut());
    panels.fill(0.0);
    for tap in 0..quants.rows() {
        for (channel, ([byte], zero)) in quants.row(tap, 0).zip(zeros.row(0, 0)).enumerate() {
            let quant = if quants.dtype() == DType::I8 { f32::from(byte as i8) } else { f32::from(byte) };
            panels[channel / S::PANEL * panel_len + tap * S::PANEL + channel % S::PANEL] =
                quant - f32::from_le_bytes(zero);
        }
    }
    Ok(block)
}

impl ByteDepthwise {
    pub fn new(
        x: &Access,
        window: &Window,
        input: ByteInput,
        filter: Arc<Block>,
        epilogue: IntegerEpilogue,
        sizes: &Sizes,
    ) -> Result<Self> {
        Ok(Self { input, windows: Windows::new(x, window, sizes)?, filter, epilogue })
    }

    fn fill_lines<S: Simd>(&self, context: &Context<S>, lines: std::ops::Range<usize>, scratch: &mut Scratch) {
        let Self { windows, epilogue, .. } = self;
        let last = windows.positions.len() - 1;
        let width = windows.positions[last];
        let channels = windows.shape[last + 2];
        let len = windows.shape[last + 1] * channels;
        let mut lines_held = Ring::new(windows.outer_taps.len(), len);
        let most = BATCH.div_ceil(channels).next_multiple_of(4 * GROUP).min(width);
        let [ring, results, factors, addends] =
            scratch.floats.take([lines_held.floats(), most * channels, channels, channels]);
        let is_affine = epilogue.fill_affine(context, 0..channels, [factors, addends], &mut scratch.registers);
        let mut sources = Vec::new();
        for line in lines {
            windows.find_sources(line, &mut sources);
            let sources: &mut [[u64; 2]] = sources.as_chunks_mut().0;
            lines_held.hold(sources, |from, to| self.widen(context, from, &mut ring[to..][..len]));
            for span in chunks(0..width, most) {
                let tile = Tile { rows: line * width + span.start..line * width + span.end, columns: 0..channels };
                let target = Target::plain(results, span.len(), channels, channels);
                let target = &if is_affine { target.scaled(factors, addends) } else { target };
                let weights = self.filter.floats();
                let line = Line { input: ring, weights, sources, target, channel: 0, coming: (ring.as_ptr(), 0) };
                windows.slide::<S, WEIGHTED>(context.simd, &line, span.start);
                if !is_affine {
                    results.iter_mut().for_each(|sum| *sum = f32::from_bits(*sum as i32 as u32));
                }
                epilogue.store(context, &tile, results, &mut scratch.words, &mut scratch.registers);
            }
        }
    }

    fn widen<S: Simd>(&self, context: &Context<S>, start: usize, out: &mut [f32]) {
        let bytes = &context.read::<u8>(self.input.buffer)[start..][..out.len()];
        let zero = self.input.zero(context);
        let flip = self.input.flip;
        context.simd.run(
            #[inline(always)]
            move || out.iter_mut().zip(bytes).for_each(|(out, &byte)| *out = (i32::from(byte ^ flip) - zero) as f32),
        );
    }
}

impl<S: Simd> Bound<S> for ByteDepthwise {
    fn run(&self, context: &Context<S>, _: &mut [f32]) {
        self.windows.for_line_ranges(context, |lines, scratch| self.fill_lines(context, lines, scratch));
    }
}
