//! Scatter, in the order of the updates. Threads share out the lines along the scattered axis, which never meet.
#![allow(unsafe_code)]

use std::ops::Range;

use tensorweft_compiler::{Access, BufferId};
use tensorweft_graph::{DType, ReduceOp, Result, Scalar, Sizes};

use super::Bound;
use crate::context::Context;
use crate::simd::Simd;
use crate::strided::{Strided, sizes_of};

pub struct Scatter {
    indices: (BufferId, Strided),
    updates: (BufferId, Strided),
    /// Of the indices.
    shape: Vec<usize>,
    len: usize,
    dtype: DType,
    join: Option<ReduceOp>,
}

impl Scatter {
    pub fn new(
        [indices, updates]: [&Access; 2],
        len: usize,
        dtype: DType,
        join: Option<ReduceOp>,
        sizes: &Sizes,
    ) -> Result<Self> {
        let bind = |access: &Access| Strided::new(&access.view, sizes).map(|view| (access.buffer, view));
        Ok(Self {
            indices: bind(indices)?,
            updates: bind(updates)?,
            shape: sizes_of(&indices.view.shape, sizes)?,
            len,
            dtype,
            join,
        })
    }

    /// An embedding's gradient.
    fn add_rows<S: Simd>(&self, context: &Context<S>) {
        let (indices, updates) = (context.read::<i64>(self.indices.0), context.read::<f32>(self.updates.0));
        self.for_rows(context, |outer, row, columns| {
            let Some(start) = self.place(outer, indices[self.indices.1.at(row, 0) as usize], columns.start) else {
                return;
            };
            // SAFETY: the columns are lines of this task.
            let sums = unsafe { context.output::<f32>().part(start, columns.len()).as_mut_slice() };
            sums.iter_mut()
                .zip(&updates[self.updates.1.at(row, columns.start) as usize..])
                .for_each(|(sum, update)| *sum += update);
        });
    }

    /// Calls `visit` with each row of the updates in order, its place along the first axis, and a task's columns.
    fn for_rows<S: Simd>(&self, context: &Context<S>, visit: impl Fn(usize, usize, Range<usize>) + Sync) {
        let (count, inner) = (self.shape[1], self.shape[2]);
        context.for_ranges(self.shape[0] * inner, count, |lines, _| {
            for outer in lines.start / inner..lines.end.div_ceil(inner) {
                let columns = lines.start.saturating_sub(outer * inner)..inner.min(lines.end - outer * inner);
                (outer * count..(outer + 1) * count).for_each(|row| visit(outer, row, columns.clone()));
            }
        });
    }

    fn place(&self, outer: usize, index: i64, column: usize) -> Option<usize> {
        let index = usize::try_from(if index < 0 { index + self.len as i64 } else { index }).ok()?;
        (index < self.len).then(|| (outer * self.len + index) * self.shape[2] + column)
    }

    fn put<S: Simd, const N: usize>(&self, context: &Context<S>)
    where
        [u8; N]: bytemuck::Pod,
    {
        let (indices, updates) = (context.read::<i64>(self.indices.0), context.read::<[u8; N]>(self.updates.0));
        let output = context.output::<[u8; N]>();
        let value = |bytes: [u8; N]| {
            Scalar::from_bits(self.dtype, bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)))
        };
        self.for_rows(context, |outer, row, columns| {
            for column in columns {
                let update = updates[self.updates.1.at(row, column) as usize];
                let Some(place) = self.place(outer, indices[self.indices.1.at(row, column) as usize], column) else {
                    continue;
                };
                // SAFETY: the place lies on a line of this range.
                let place = unsafe { &mut output.part(place, 1).as_mut_slice()[0] };
                *place = self.join.map_or(update, |op| {
                    let joined = op.combiner().apply(self.dtype, &[value(*place), value(update)]).to_bits(self.dtype);
                    std::array::from_fn(|byte| joined.to_le_bytes()[byte])
                });
            }
        });
    }
}

impl<S: Simd> Bound<S> for Scatter {
    fn run(&self, context: &Context<S>, _: &mut [f32]) {
        let by_rows = self.indices.1.column_stride == 0 && self.updates.1.column_stride == 1;
        if by_rows && (self.dtype, self.join) == (DType::F32, Some(ReduceOp::Sum)) {
            return self.add_rows(context);
        }
        match self.dtype.size() {
            1 => self.put::<S, 1>(context),
            2 => self.put::<S, 2>(context),
            4 => self.put::<S, 4>(context),
            _ => self.put::<S, 8>(context),
        }
    }
}
