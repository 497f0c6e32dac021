//! Rows of blocks as floats.

use tensorweft_compiler::BufferId;
use tensorweft_graph::{BlockFormat, UnpackedBlock};

use super::Bound;
use crate::context::Context;
use crate::interpreter::{Sink, Tile};
use crate::simd::Simd;

pub struct Dequantise {
    pub blocks: BufferId,
    pub format: BlockFormat,
    pub sink: Sink,
}

impl<S: Simd> Bound<S> for Dequantise {
    fn run(&self, context: &Context<S>, _: &mut [f32]) {
        let (format, width) = (self.format, self.sink.view.columns);
        let row_bytes = format.row_bytes(width).expect("typing saw to that");
        let bytes = context.read::<u8>(self.blocks);
        context.for_ranges(self.sink.view.row_count(), width, |rows, scratch| {
            let [weights] = scratch.floats.take([width]);
            let mut block = UnpackedBlock::new(format);
            for row in rows {
                let blocks = bytes[row * row_bytes..][..row_bytes].chunks_exact(format.bytes());
                context.simd.run(
                    #[inline(always)]
                    || {
                        for (bytes, weights) in blocks.zip(weights.chunks_exact_mut(format.weights())) {
                            block.read(bytes);
                            block.dequantise(weights);
                        }
                    },
                );
                self.sink.store(
                    context,
                    &Tile { rows: row..row + 1, columns: 0..width },
                    weights,
                    &mut scratch.registers,
                );
            }
        });
    }
}
