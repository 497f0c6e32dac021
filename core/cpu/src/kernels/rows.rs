//! Softmax, norms and scans: a few rows at a time are evaluated into scratch memory, transformed there, and stored.

use std::ops::Range;

use tensorweft_compiler::{Expr, RowOp};
use tensorweft_graph::{DType, ReduceOp, Result, Sizes};

use super::{Bound, lanes};
use crate::context::{Context, Scratch, chunks};
use crate::interpreter::{BLOCK, Formula, Sink, Tile, Values, is_narrow, to_word};
use crate::simd::Simd;

pub struct Rows {
    op: RowOp,
    source: Formula,
    sink: Sink,
}

impl Rows {
    pub fn new(op: RowOp, source: &Expr, sink: Sink, sizes: &Sizes) -> Result<Self> {
        Ok(Self { op, source: Formula::new(source, sizes)?, sink })
    }

    fn narrow<S: Simd>(&self, context: &Context<S>, positions: Range<usize>, scratch: &mut Scratch) {
        let (simd, width) = (context.simd, self.sink.view.columns);
        let rows = positions.start / width..positions.end / width;
        let [values, scales] = scratch.floats.take([positions.len(), rows.len()]);
        self.sink.prefetch(context, &Tile { rows, columns: 0..width.min(BLOCK) });
        self.source.fill(context, positions.start, width, values, &mut scratch.spare_registers);
        simd.run(
            #[inline(always)]
            || {
                if self.op == RowOp::Softmax {
                    lanes::exponentiate(simd, values, width, scales);
                }
                for (number, row) in values.chunks_exact_mut(width).enumerate() {
                    match self.op {
                        RowOp::Softmax => {
                            let scale = scales[number];
                            row.iter_mut().for_each(|x| *x *= scale);
                        }
                        RowOp::Norm { kind, epsilon } => lanes::normalise(simd, kind, epsilon.0, row),
                        RowOp::Scan(op) => {
                            let mut running = op.identity(DType::F64).as_f64();
                            for x in row {
                                running = super::reduce::join(op, running, (*x).into());
                                *x = running as f32;
                            }
                        }
                    }
                }
            },
        );
        self.sink.store_range(context, positions, Some(Values::Narrow(values)), &mut scratch.registers);
    }

    fn wide_scan<S: Simd>(&self, context: &Context<S>, op: ReduceOp, positions: Range<usize>, scratch: &mut Scratch) {
        let (dtype, width, words) = (self.source.dtype(), self.sink.view.columns, &mut scratch.words);
        let mut running = op.identity(dtype);
        words.clear();
        for tile in Tile::covering(positions.clone(), width) {
            let values = self.source.evaluate(context, &tile, None, &mut scratch.registers);
            for index in 0..tile.len() {
                let before = if words.len() % width == 0 { op.identity(dtype) } else { running };
                running = op.combiner().apply(dtype, &[before, values.get(dtype, index)]);
                words.push(to_word(dtype, running));
            }
        }
        self.sink.store_range(context, positions, Some(Values::Wide(words)), &mut scratch.registers);
    }
}

impl<S: Simd> Bound<S> for Rows {
    fn run(&self, context: &Context<S>, _: &mut [f32]) {
        let width = self.sink.view.columns;
        context.for_ranges(self.sink.view.row_count(), width * 2, |rows, scratch| {
            for rows in chunks(rows, (BLOCK / width).max(1)) {
                let positions = rows.start * width..rows.end * width;
                match self.op {
                    RowOp::Scan(op) if !is_narrow(self.source.dtype()) => {
                        self.wide_scan(context, op, positions, scratch)
                    }
                    _ => self.narrow(context, positions, scratch),
                }
            }
        });
    }
}
