//! A fused map of bools and of one integer dtype of 8 or 32 bits. Its registers hold them at their own width, where the
//! interpreter's would take up to eight times the vectors.

#![allow(unsafe_code)]

use std::ops::Range;

use arrayvec::ArrayVec;
use bytemuck::{cast_slice, cast_slice_mut};
use tensorweft_compiler::{BufferId, Kernel, MAX_EXPR_NODES, Term};
use tensorweft_graph::{DType, MapOp, Result, Sizes};

use super::Bound;
use crate::context::Context;
use crate::interpreter::{BLOCK, Integer, Tile, compare, contiguous, copy_in, fill};
use crate::simd::Simd;
use crate::strided::Strided;

/// The floats in a register, and from one to the next, so that they do not share cache sets.
const REGISTER: usize = BLOCK;
const PITCH: usize = REGISTER + 16;

pub struct IntegerMap {
    nodes: Vec<(DType, Operation)>,
    dtype: DType,
    output: Strided,
}

enum Operation {
    Load(BufferId, Strided),
    Literal(u64),
    /// The low 32 bits of each element's number.
    Index(Strided),
    Map(MapOp, Vec<usize>),
}

impl IntegerMap {
    /// `None` for any other map, for a mere copy, or if something is transposed or the output has gaps.
    pub fn new(kernel: &Kernel, sizes: &Sizes) -> Result<Option<Self>> {
        let expr = &kernel.epilogue;
        // An index that is only ever cast to u32, as a random number's counter is, is made in that dtype.
        let is_index = |position: usize| matches!(expr.nodes[position].term, Term::Index(_));
        let needs_wide_index = |term: &Term| match term {
            Term::Map(op, operands) => *op != MapOp::Cast(DType::U32) && operands.iter().any(|&each| is_index(each)),
            _ => false,
        };
        if expr.nodes.iter().any(|node| needs_wide_index(&node.term)) {
            return Ok(None);
        }
        let dtype_of = |position: usize| if is_index(position) { DType::U32 } else { expr.nodes[position].dtype };
        let mut integers = (0..expr.nodes.len()).map(dtype_of).filter(|&dtype| dtype != DType::Bool);
        let dtype = integers.next().unwrap_or(DType::U8);
        let has_kernel = matches!(dtype, DType::U8 | DType::I8 | DType::U32 | DType::I32);
        if !has_kernel || integers.any(|other| other != dtype) || expr.nodes.len() == 1 {
            return Ok(None);
        }
        let mut nodes = Vec::new();
        for (position, node) in expr.nodes.iter().enumerate() {
            let operation = match &node.term {
                Term::Load(access) => match Strided::new(&access.view, sizes)? {
                    view if view.is_transposed() => return Ok(None),
                    view => Operation::Load(access.buffer, view),
                },
                Term::Literal(bits) => Operation::Literal(*bits),
                Term::Index(view) => Operation::Index(Strided::new(view, sizes)?),
                Term::Map(MapOp::Bitcast { .. }, _) | Term::Result | Term::Gather { .. } => return Ok(None),
                Term::Map(op, operands) => Operation::Map(*op, operands.clone()),
            };
            nodes.push((dtype_of(position), operation));
        }
        let output = Strided::new(&kernel.output.view, sizes)?;
        Ok(output.is_contiguous().then_some(Self { nodes, dtype, output }))
    }

    fn store<S: Simd, T: Integer>(&self, context: &Context<S>, positions: Range<usize>, room: &mut [f32]) {
        let most = REGISTER * size_of::<f32>() / size_of::<T>();
        for ((dtype, operation), register) in self.nodes.iter().zip(room.chunks_exact_mut(PITCH)) {
            if let Operation::Literal(bits) = operation {
                let register = &mut cast_slice_mut::<f32, u8>(register)[..most.min(positions.len()) * dtype.size()];
                match dtype.size() {
                    1 => register.fill(*bits as u8),
                    _ => cast_slice_mut(register).fill(*bits as u32),
                }
            }
        }
        for tile in Tile::covering_with(most, positions, self.output.columns) {
            let mut values = ArrayVec::<&[u8], MAX_EXPR_NODES>::new();
            for ((dtype, operation), register) in self.nodes.iter().zip(room.chunks_exact_mut(PITCH)) {
                let size = dtype.size();
                let register = if values.len() + 1 < self.nodes.len() {
                    &mut cast_slice_mut(register)[..tile.len() * size]
                } else {
                    let start = self.output.at(tile.rows.start, tile.columns.start) as usize;
                    // SAFETY: the output has no gaps, a tile is whole rows or part of one, and it belongs to one task.
                    unsafe { context.output::<u8>().part(start * size, tile.len() * size).as_mut_slice() }
                };
                match operation {
                    Operation::Literal(_) => {}
                    Operation::Index(view) => number(context.simd, view, &tile, cast_slice_mut(register)),
                    Operation::Load(buffer, view) => {
                        values.push(load(context, context.read(*buffer), view, *dtype, &tile, register));
                        continue;
                    }
                    Operation::Map(op, operands) => {
                        let last = operands.len() - 1;
                        let args = [0, 1, 2].map(|arg| values[operands[arg.min(last)]]);
                        match (self.nodes[operands[last]].0, *dtype) {
                            (DType::Bool, DType::Bool) if *op == MapOp::Not => {
                                fill(context.simd, [args[0]; 2], register, |x, _| x ^ 1)
                            }
                            (DType::Bool, DType::Bool) => apply::<S, u8>(context.simd, *op, args, register),
                            (DType::Bool, _) => {
                                fill(context.simd, [args[0]; 2], cast_slice_mut(register), |x, _| T::from(x != 0))
                            }
                            _ => apply::<S, T>(context.simd, *op, args, register),
                        }
                    }
                }
                values.push(register);
            }
        }
    }
}

fn number<S: Simd>(simd: S, view: &Strided, tile: &Tile, out: &mut [u32]) {
    simd.run(
        #[inline(always)]
        || {
            for (row, out) in tile.rows.clone().zip(out.chunks_exact_mut(tile.columns.len())) {
                let mut next = view.at(row, tile.columns.start) as u32;
                for out in out {
                    *out = next;
                    next = next.wrapping_add(view.column_stride as u32);
                }
            }
        },
    );
}

/// A bool becomes 0 or 1, whatever its byte.
fn load<'a, S: Simd>(
    context: &Context<S>,
    bytes: &'a [u8],
    view: &Strided,
    dtype: DType,
    tile: &Tile,
    register: &'a mut [u8],
) -> &'a [u8] {
    let are_bits = |bytes: &[u8]| {
        context.simd.run(
            #[inline(always)]
            || bytes.iter().fold(0, |all, byte| all | byte) <= 1,
        )
    };
    match (dtype, contiguous(view, tile).map(|start| &bytes[start * dtype.size()..][..register.len()])) {
        (_, Some(ready)) if dtype != DType::Bool || are_bits(ready) => return ready,
        (DType::Bool, _) => copy_in(context.simd, bytes, view, tile, register, |x: u8| x.min(1)),
        (DType::U8 | DType::I8, _) => copy_in(context.simd, bytes, view, tile, register, |x: u8| x),
        _ => copy_in(context.simd, cast_slice(bytes), view, tile, cast_slice_mut(register), |x: u32| x),
    }
    register
}

/// An op on operands of `T`, apart from a condition.
fn apply<S: Simd, T: Integer>(simd: S, op: MapOp, [first, second, third]: [&[u8]; 3], out: &mut [u8]) {
    if op == MapOp::Select {
        return select::<S, T>(simd, first, [second, third].map(cast_slice), cast_slice_mut(out));
    }
    let args: [&[T]; 2] = [first, second].map(cast_slice);
    // What is left is a cast to the same dtype.
    if !compare(simd, op, args, out) && !T::map(simd, op, args, cast_slice_mut(out), |x| x) {
        out.copy_from_slice(first);
    }
}

fn select<S: Simd, T: Integer>(simd: S, takes: &[u8], [yeses, noes]: [&[T]; 2], out: &mut [T]) {
    simd.run(
        #[inline(always)]
        || {
            for (((out, &take), &yes), &no) in out.iter_mut().zip(takes).zip(yeses).zip(noes) {
                let mask = if take != 0 { T::ONES } else { T::zeroed() };
                *out = no ^ ((yes ^ no) & mask);
            }
        },
    );
}

impl<S: Simd> Bound<S> for IntegerMap {
    fn run(&self, context: &Context<S>, _: &mut [f32]) {
        let store = match self.dtype {
            DType::U8 => Self::store::<S, u8>,
            DType::I8 => Self::store::<S, i8>,
            DType::U32 => Self::store::<S, u32>,
            _ => Self::store::<S, i32>,
        };
        let len = self.output.row_count() * self.output.columns;
        // Tasks take whole cache lines.
        let unit = 64;
        context.for_ranges(len.div_ceil(unit), self.nodes.len() * self.dtype.size() * unit / 4, |units, scratch| {
            let [room] = scratch.floats.take([self.nodes.len() * PITCH]);
            store(self, context, units.start * unit..len.min(units.end * unit), room);
        });
    }
}
