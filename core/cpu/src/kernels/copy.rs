//! A copy of contiguous rows, which moves their bytes whatever their dtype.

#![allow(unsafe_code)]

use tensorweft_compiler::{BufferId, ExprNode, Kernel, Term};
use tensorweft_graph::{Result, Sizes};

use super::Bound;
use crate::context::Context;
use crate::simd::Simd;
use crate::strided::Strided;

/// Shorter rows are quicker through the interpreter.
const MIN_ROW_BYTES: usize = 64;

pub struct RowCopy {
    source: BufferId,
    from: Strided,
    to: Strided,
    element_size: usize,
}

impl RowCopy {
    /// `None` for any other map.
    pub fn new(kernel: &Kernel, sizes: &Sizes) -> Result<Option<Self>> {
        let [ExprNode { dtype, term: Term::Load(access) }] = &kernel.epilogue.nodes[..] else { return Ok(None) };
        let from = Strided::new(&access.view, sizes)?;
        let to = Strided::new(&kernel.output.view, sizes)?;
        let suits = [from.column_stride, to.column_stride] == [1, 1] && to.columns * dtype.size() >= MIN_ROW_BYTES;
        Ok(suits.then(|| Self { source: access.buffer, from, to, element_size: dtype.size() }))
    }
}

impl<S: Simd> Bound<S> for RowCopy {
    fn run(&self, context: &Context<S>, _: &mut [f32]) {
        let size = self.element_size;
        let source: &[u8] = context.read(self.source);
        let output = context.output::<u8>();
        let copy = |from: isize, to: isize, len: usize| {
            // SAFETY: an output view reaches each element from one position, and each position belongs to one task.
            let out = unsafe { output.part(to as usize * size, len * size).as_mut_slice() };
            out.copy_from_slice(&source[from as usize * size..][..len * size]);
        };
        let width = self.to.columns;
        if self.to.row_count() == 1 {
            return context.for_ranges(width, 1, |columns, _| {
                copy(self.from.at(0, columns.start), self.to.at(0, columns.start), columns.len())
            });
        }
        context.for_ranges(self.to.row_count(), width, |rows, _| {
            let mut row = rows.start;
            for (count, mut from, from_stride) in self.from.runs(rows, 0) {
                for (count, to, to_stride) in self.to.runs(row..row + count, 0) {
                    for step in 0..count as isize {
                        copy(from, to + step * to_stride, width);
                        from += from_stride;
                    }
                }
                row += count;
            }
        });
    }
}
