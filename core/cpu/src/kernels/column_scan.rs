//! A scan whose neighbouring rows adjoin in memory. It takes many of them side by side, a step at a time.

use tensorweft_compiler::{Expr, Kernel, View};
use tensorweft_graph::{DType, ReduceOp, Result, Sizes};

use super::{Bound, lanes, wide_folds};
use crate::context::{Context, share};
use crate::interpreter::{BLOCK, Formula, Sink, Tile, Values, is_narrow, to_word};
use crate::simd::Simd;

/// With fewer side by side, a step is mostly the interpreter's overhead.
const MIN_WIDTH: usize = 128;

/// Its formulas have the scanned axis as their last but one.
pub struct ColumnScan {
    op: ReduceOp,
    source: Formula,
    len: usize,
    sink: Sink,
}

impl ColumnScan {
    /// `None` for a scan of another layout.
    pub fn new(op: ReduceOp, source: &Expr, kernel: &Kernel, sizes: &Sizes) -> Result<Option<Self>> {
        let shape = kernel.shape();
        let last = shape.len() - 1;
        let is_across = |view: &View| view.shape == shape && view.strides[last - 1] == 1;
        let suits =
            last > 0 && kernel.work.source_shape() == Some(shape) && source.accesses().any(|x| is_across(&x.view));
        if !suits || shape[last - 1].size_at(sizes)? < MIN_WIDTH {
            return Ok(None);
        }
        let mut order: Vec<usize> = (0..=last).collect();
        order.swap(last - 1, last);
        let swapped =
            |expr: &Expr| expr.with_views(|view| Some(view.permute(&order))).expect("any view can be permuted");
        Ok(Some(Self {
            op,
            source: Formula::new(&swapped(source), sizes)?,
            len: shape[last].size_at(sizes)?,
            sink: Sink::new(&swapped(&kernel.epilogue), &kernel.output.view.permute(&order), sizes)?,
        }))
    }
}

impl<S: Simd> Bound<S> for ColumnScan {
    fn run(&self, context: &Context<S>, _: &mut [f32]) {
        let dtype = self.source.dtype();
        let identity = to_word(if is_narrow(dtype) { DType::F64 } else { dtype }, self.op.identity(dtype));
        let width = self.sink.view.columns;
        let matrices = self.sink.view.row_count() / self.len;
        let strips = width.div_ceil(BLOCK).max(context.pool.threads().div_ceil(matrices).min(width / MIN_WIDTH));
        context.for_ranges(matrices * strips, self.len * width / strips, |items, scratch| {
            for item in items {
                let columns = share(width, strips, item % strips);
                let totals = &mut [identity; BLOCK][..columns.len()];
                let rounded = &mut [0.0; BLOCK][..columns.len()];
                for row in item / strips * self.len..(item / strips + 1) * self.len {
                    let tile = Tile { rows: row..row + 1, columns: columns.clone() };
                    match self.source.evaluate(context, &tile, None, &mut scratch.spare_registers) {
                        Values::Narrow(values) => {
                            let totals: &mut [f64] = bytemuck::cast_slice_mut(totals);
                            lanes::fold_rows(context.simd, self.op, totals, values, values.len());
                            context.simd.run(
                                #[inline(always)]
                                || rounded.iter_mut().zip(&*totals).for_each(|(out, &total)| *out = total as f32),
                            );
                            self.sink.store(context, &tile, rounded, &mut scratch.registers);
                        }
                        Values::Wide(words) => {
                            wide_folds::fold_rows(context.simd, self.op, dtype, totals, words);
                            wide_folds::wrap(dtype, totals);
                            self.sink.store_wide(context, &tile, totals, &mut scratch.registers);
                        }
                    }
                }
            }
        });
    }
}
