//! Softmax, norms, scans and sorts: a few rows at a time are evaluated into scratch memory, transformed there, and stored.

use std::ops::Range;

use tensorweft_compiler::{Expr, RowOp};
use tensorweft_graph::{DType, ReduceOp, Result, Sizes};

use super::{Bound, bitonic, lanes, short_rows, wide_folds};
use crate::context::{Context, Scratch, chunks};
use crate::interpreter::{BAND, BLOCK, Formula, Sink, Tile, Values, is_narrow};
use crate::simd::Simd;

/// Past this, a band of rows would take too much scratch memory.
const MAX_BANDED_WIDTH: usize = 1 << 14;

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
        let is_short = short_rows::suit(self.op, width);
        let room = match self.op {
            RowOp::Sort { .. } => bitonic::room(width),
            _ if is_short => short_rows::ROOM,
            _ => rows.len(),
        };
        let [values, room] = scratch.floats.take([positions.len(), room]);
        self.sink.prefetch(context, &Tile { rows: rows.clone(), columns: 0..width.min(BLOCK) });
        self.source.fill_rows(context, rows.clone(), width, values, &mut scratch.spare_registers);
        match self.op {
            RowOp::Sort { descending } if crate::SPECIALISES => {
                values.chunks_exact_mut(width).for_each(|row| bitonic::sort_row(simd, row, descending, room))
            }
            _ if is_short => short_rows::transform(simd, self.op, values, width, room),
            _ => self.transform(simd, values, room),
        }
        self.sink.store(context, &Tile { rows, columns: 0..width }, values, &mut scratch.registers);
    }

    /// `scales` has room for a number for each row.
    fn transform<S: Simd>(&self, simd: S, values: &mut [f32], scales: &mut [f32]) {
        let width = self.sink.view.columns;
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
                        RowOp::Sort { .. } => unreachable!("it has its own function"),
                        RowOp::Scan(ReduceOp::Sum) => {
                            let mut running = 0.0;
                            for x in row {
                                running += f64::from(*x);
                                *x = running as f32;
                            }
                        }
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
    }

    fn wide_scan<S: Simd>(&self, context: &Context<S>, op: ReduceOp, positions: Range<usize>, scratch: &mut Scratch) {
        let (dtype, width, words) = (self.source.dtype(), self.sink.view.columns, &mut scratch.words);
        words.clear();
        for tile in Tile::covering(positions.clone(), width) {
            words.extend_from_slice(self.source.evaluate(context, &tile, None, &mut scratch.registers).wide());
        }
        wide_folds::scan(context.simd, op, dtype, words, width);
        wide_folds::wrap(dtype, words);
        self.sink.store_range(context, positions, Some(Values::Wide(words)), &mut scratch.registers);
    }
}

impl<S: Simd> Bound<S> for Rows {
    fn run(&self, context: &Context<S>, _: &mut [f32]) {
        let width = self.sink.view.columns;
        let is_transposed = self.source.is_transposed() || self.sink.is_transposed();
        let is_banded = (is_transposed && width <= MAX_BANDED_WIDTH) || short_rows::suit(self.op, width);
        let band = if is_banded { BAND } else { 1 };
        let height = self.sink.view.row_count();
        context.for_ranges(height.div_ceil(band), band * width * 2, |bands, scratch| {
            let rows = bands.start * band..height.min(bands.end * band);
            for rows in chunks(rows, (BLOCK / width / band).max(1) * band) {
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
