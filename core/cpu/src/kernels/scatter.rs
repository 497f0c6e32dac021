//! Scatter, in the order of the updates. Threads share out the lines along the scattered axis, which never meet.
#![allow(unsafe_code)]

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

    fn put<S: Simd, const N: usize>(&self, context: &Context<S>)
    where
        [u8; N]: bytemuck::Pod,
    {
        let (indices, updates) = (context.read::<i64>(self.indices.0), context.read::<[u8; N]>(self.updates.0));
        let (count, inner, len, output) = (self.shape[1], self.shape[2], self.len as i64, context.output::<[u8; N]>());
        let value = |bytes: [u8; N]| {
            Scalar::from_bits(self.dtype, bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)))
        };
        context.for_ranges(self.shape[0] * inner, 4 * count, |lines, _| {
            for outer in lines.start / inner..lines.end.div_ceil(inner) {
                let columns = lines.start.saturating_sub(outer * inner)..inner.min(lines.end - outer * inner);
                for (row, column) in (outer * count..(outer + 1) * count)
                    .flat_map(|row| columns.clone().map(move |column| (row, column)))
                {
                    let (index, update) = (
                        indices[self.indices.1.at(row, column) as usize],
                        updates[self.updates.1.at(row, column) as usize],
                    );
                    if !(-len..len).contains(&index) {
                        continue;
                    }
                    let place =
                        (outer * self.len + if index < 0 { index + len } else { index } as usize) * inner + column;
                    // SAFETY: the place lies on a line of this range.
                    let place = unsafe { &mut output.part(place, 1).as_mut_slice()[0] };
                    *place = self.join.map_or(update, |op| {
                        let joined =
                            op.combiner().apply(self.dtype, &[value(*place), value(update)]).to_bits(self.dtype);
                        std::array::from_fn(|byte| joined.to_le_bytes()[byte])
                    });
                }
            }
        });
    }
}

impl<S: Simd> Bound<S> for Scatter {
    fn run(&self, context: &Context<S>, _: &mut [f32]) {
        match self.dtype.size() {
            1 => self.put::<S, 1>(context),
            2 => self.put::<S, 2>(context),
            4 => self.put::<S, 4>(context),
            _ => self.put::<S, 8>(context),
        }
    }
}
