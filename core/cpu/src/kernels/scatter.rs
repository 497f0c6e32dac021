//! Scatter, in the order of the updates. Threads share out the lines along the scattered axis, which never meet.
#![allow(unsafe_code)]

use std::ops::Range;

use tensorweft_compiler::{Access, BufferId};
use tensorweft_graph::{DType, ReduceOp, Result, Scalar, Sizes};

use super::Bound;
use crate::context::Context;
use crate::simd::Simd;
use crate::strided::sizes_of;

pub struct Scatter {
    indices: Operand,
    updates: Operand,
    /// Of the indices.
    shape: Vec<usize>,
    len: usize,
    dtype: DType,
    join: Option<ReduceOp>,
}

struct Operand {
    buffer: BufferId,
    offset: isize,
    strides: [isize; 3],
}

impl Operand {
    fn new(access: &Access, sizes: &Sizes) -> Result<Self> {
        let stride = |axis: usize| access.view.strides[axis].value_at(sizes).map(|stride| stride as isize);
        let offset = access.view.offset.value_at(sizes)? as isize;
        Ok(Self { buffer: access.buffer, offset, strides: [stride(0)?, stride(1)?, stride(2)?] })
    }

    #[inline(always)]
    fn at(&self, outer: usize, row: usize, column: usize) -> usize {
        let [outer_stride, row_stride, column_stride] = self.strides;
        (self.offset + outer as isize * outer_stride + row as isize * row_stride + column as isize * column_stride)
            as usize
    }
}

impl Scatter {
    pub fn new(
        [indices, updates]: [&Access; 2],
        len: usize,
        dtype: DType,
        join: Option<ReduceOp>,
        sizes: &Sizes,
    ) -> Result<Self> {
        Ok(Self {
            indices: Operand::new(indices, sizes)?,
            updates: Operand::new(updates, sizes)?,
            shape: sizes_of(&indices.view.shape, sizes)?,
            len,
            dtype,
            join,
        })
    }

    /// Whether one index places a whole contiguous row of the updates.
    fn goes_by_rows(&self) -> bool {
        self.indices.strides[2] == 0 && self.updates.strides[2] == 1
    }

    /// An embedding's gradient.
    fn add_rows<S: Simd>(&self, context: &Context<S>) {
        let (indices, updates) = (context.read::<i64>(self.indices.buffer), context.read::<f32>(self.updates.buffer));
        self.for_rows(context, |outer, row, columns| {
            let Some(start) = self.place(outer, indices[self.indices.at(outer, row, 0)], columns.start) else {
                return;
            };
            // SAFETY: the columns are lines of this task.
            let sums = unsafe { context.output::<f32>().part(start, columns.len()).as_mut_slice() };
            sums.iter_mut()
                .zip(&updates[self.updates.at(outer, row, columns.start)..])
                .for_each(|(sum, update)| *sum += update);
        });
    }

    /// Calls `visit` with each row of the updates in order, its place along the first axis, and a task's columns.
    fn for_rows<S: Simd>(&self, context: &Context<S>, visit: impl Fn(usize, usize, Range<usize>) + Sync) {
        let (count, inner) = (self.shape[1], self.shape[2]);
        context.for_ranges(self.shape[0] * inner, count, |lines, _| {
            for outer in lines.start / inner..lines.end.div_ceil(inner) {
                let columns = lines.start.saturating_sub(outer * inner)..inner.min(lines.end - outer * inner);
                (0..count).for_each(|row| visit(outer, row, columns.clone()));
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
        let (indices, updates) =
            (context.read::<i64>(self.indices.buffer), context.read::<[u8; N]>(self.updates.buffer));
        let output = context.output::<[u8; N]>();
        let value = |bytes: [u8; N]| {
            Scalar::from_bits(self.dtype, bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)))
        };
        let copies_rows = self.goes_by_rows() && self.join.is_none();
        self.for_rows(context, |outer, row, columns| {
            if copies_rows {
                if let Some(start) = self.place(outer, indices[self.indices.at(outer, row, 0)], columns.start) {
                    let row = &updates[self.updates.at(outer, row, columns.start)..][..columns.len()];
                    // SAFETY: the columns are lines of this task.
                    unsafe { output.part(start, row.len()).as_mut_slice() }.copy_from_slice(row);
                }
                return;
            }
            for column in columns {
                let update = updates[self.updates.at(outer, row, column)];
                let Some(place) = self.place(outer, indices[self.indices.at(outer, row, column)], column) else {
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
        if self.goes_by_rows() && (self.dtype, self.join) == (DType::F32, Some(ReduceOp::Sum)) {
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
