//! Scatter, in the order of the updates. Threads share out the lines along the scattered axis, which never meet.
#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::Pod;
use tensorweft_compiler::{Access, BufferId};
use tensorweft_graph::{DType, ReduceOp, Result, Scalar, Sizes};

use super::Bound;
use crate::SPECIALISES;
use crate::context::{Context, Shared};
use crate::simd::Simd;
use crate::strided::sizes_of;

#[derive(Clone, Copy)]
pub struct Scatter {
    indices: Operand,
    updates: Operand,
    /// Of the indices.
    shape: [usize; 3],
    len: usize,
    dtype: DType,
    join: Option<ReduceOp>,
}

#[derive(Clone, Copy)]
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
            shape: sizes_of(&indices.view.shape, sizes)?.try_into().expect("a scatter has three axes"),
            len,
            dtype,
            join,
        })
    }

    /// `None` if it is out of range.
    #[inline(always)]
    fn row_of(&self, index: i64) -> Option<usize> {
        let index = index.wrapping_add(index >> 63 & self.len as i64) as u64;
        (index < self.len as u64).then_some(index as usize)
    }

    /// Puts in place the `join` of what is there and each update.
    fn put<S: Simd, T: Pod + Send + Sync>(&self, context: &Context<S>, join: impl Fn(T, T) -> T + Sync) {
        let indices = context.read(self.indices.buffer);
        let updates = context.read(self.updates.buffer);
        let output = context.output();
        let [outers, count, inner] = self.shape;
        context.for_ranges(outers * inner, 2 * count, |lines, _| {
            for outer in lines.start / inner..lines.end.div_ceil(inner) {
                let columns = lines.start.saturating_sub(outer * inner)..inner.min(lines.end - outer * inner);
                let matrix = output.part(outer * self.len * inner, self.len * inner);
                // SAFETY: the columns of this matrix are lines of this task.
                unsafe { self.put_lines(indices, updates, outer, columns, matrix, &join) };
            }
        });
    }

    /// It takes a copy of itself, whose numbers stay in registers while elements are stored.
    ///
    /// # Safety
    /// Nothing else touches these `columns` of `matrix`, which is number `outer` of the output.
    unsafe fn put_lines<T: Pod>(
        self,
        indices: &[i64],
        updates: &[T],
        outer: usize,
        columns: Range<usize>,
        matrix: Shared<T>,
        join: impl Fn(T, T) -> T,
    ) {
        let [_, count, inner] = self.shape;
        let places = |row: usize, column: usize, len: usize| {
            let start = self.row_of(indices[self.indices.at(outer, row, column)])? * inner + column;
            // SAFETY: the caller vouches for the columns.
            Some(unsafe { matrix.part(start, len).as_mut_slice() })
        };
        let put_one = |row: usize, column: usize| {
            if let Some([place]) = places(row, column, 1) {
                *place = join(*place, updates[self.updates.at(outer, row, column)]);
            }
        };
        if SPECIALISES && inner == 1 {
            (0..count).for_each(|row| put_one(row, 0));
        } else if self.indices.strides[2] == 0 && self.updates.strides[2] == 1 {
            // One index places a whole row, as in an embedding's gradient.
            for row in 0..count {
                let Some(places) = places(row, columns.start, columns.len()) else { continue };
                let updates = &updates[self.updates.at(outer, row, columns.start)..];
                places.iter_mut().zip(updates).for_each(|(place, &update)| *place = join(*place, update));
            }
        } else {
            (0..count).for_each(|row| columns.clone().for_each(|column| put_one(row, column)));
        }
    }

    fn put_bytes<S: Simd, const N: usize>(&self, context: &Context<S>)
    where
        [u8; N]: Pod,
    {
        let Some(op) = self.join else { return self.put(context, |_, update: [u8; N]| update) };
        self.put(context, |old: [u8; N], update| {
            let joined = join_by_definition(op, self.dtype, [&old, &update]).to_le_bytes();
            std::array::from_fn(|byte| joined[byte])
        })
    }
}

#[inline(never)]
fn join_by_definition(op: ReduceOp, dtype: DType, operands: [&[u8]; 2]) -> u64 {
    let value =
        |bytes: &[u8]| Scalar::from_bits(dtype, bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
    op.combiner().apply(dtype, &operands.map(value)).to_bits(dtype)
}

impl<S: Simd> Bound<S> for Scatter {
    fn run(&self, context: &Context<S>, _: &mut [f32]) {
        macro_rules! floats {
            ($float:ty, $op:ident) => {
                match $op {
                    ReduceOp::Sum | ReduceOp::Mean => self.put(context, |a: $float, b| a + b),
                    ReduceOp::Product => self.put(context, |a: $float, b| a * b),
                    ReduceOp::Min => self.put(context, |a: $float, b| if a < b || a.is_nan() { a } else { b }),
                    ReduceOp::Max => self.put(context, |a: $float, b| if a > b || a.is_nan() { a } else { b }),
                }
            };
        }
        macro_rules! integers {
            ($integer:ty, $op:ident) => {
                match $op {
                    ReduceOp::Sum | ReduceOp::Mean => self.put(context, <$integer>::wrapping_add),
                    ReduceOp::Product => self.put(context, <$integer>::wrapping_mul),
                    ReduceOp::Min => self.put(context, <$integer>::min),
                    ReduceOp::Max => self.put(context, <$integer>::max),
                }
            };
        }
        match (self.dtype, self.join) {
            (DType::F32, Some(op)) if SPECIALISES => floats!(f32, op),
            (DType::F32, Some(ReduceOp::Sum)) => self.put(context, |a: f32, b| a + b),
            (DType::F64, Some(op)) if SPECIALISES => floats!(f64, op),
            (DType::I32, Some(op)) if SPECIALISES => integers!(i32, op),
            (DType::I64, Some(op)) if SPECIALISES => integers!(i64, op),
            (DType::I8, Some(op)) if SPECIALISES => integers!(i8, op),
            (DType::I16, Some(op)) if SPECIALISES => integers!(i16, op),
            (DType::U8, Some(op)) if SPECIALISES => integers!(u8, op),
            (DType::U16, Some(op)) if SPECIALISES => integers!(u16, op),
            (DType::U32, Some(op)) if SPECIALISES => integers!(u32, op),
            (DType::U64, Some(op)) if SPECIALISES => integers!(u64, op),
            (DType::F16, Some(op)) if SPECIALISES => floats!(half::f16, op),
            (DType::BF16, Some(op)) if SPECIALISES => floats!(half::bf16, op),
            (DType::Bool, Some(ReduceOp::Max)) if SPECIALISES => self.put(context, u8::max),
            (DType::Bool, Some(ReduceOp::Min)) if SPECIALISES => self.put(context, u8::min),
            _ => match self.dtype.size() {
                1 => self.put_bytes::<S, 1>(context),
                2 => self.put_bytes::<S, 2>(context),
                4 => self.put_bytes::<S, 4>(context),
                _ => self.put_bytes::<S, 8>(context),
            },
        }
    }
}
