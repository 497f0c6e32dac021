//! A gather that is not fused with what follows. It moves bytes straight to the output, whatever their dtype.

#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::Pod;
use tensorweft_compiler::{BufferId, Expr, Kernel, Term, View};
use tensorweft_graph::{DType, Dim, Result, Sizes};

use super::Bound;
use crate::context::{Context, chunks};
use crate::interpreter::{BLOCK, Formula, Registers, Table, Tile};
use crate::simd::Simd;
use crate::strided::Strided;

/// Spans are copied if there are so many elements to each, on average.
const MIN_SPAN: usize = 16;
/// The rows that pay for finding the spans.
const MIN_SPAN_ROWS: usize = 4;

pub struct Gather {
    table: BufferId,
    base: Strided,
    dtype: DType,
    stride: isize,
    len: i64,
    indices: Formula,
    pattern: Pattern,
    output: Strided,
}

#[derive(Clone, Copy, PartialEq)]
enum Pattern {
    /// Each row has one index, and the formula one column.
    Rows,
    /// Each row takes the same columns of a contiguous line.
    Columns,
    Elements,
}

/// Neighbouring columns that take neighbouring elements.
struct Span {
    from: usize,
    len: usize,
}

impl Gather {
    /// `None` for any other map, or if the output has gaps.
    pub fn new(kernel: &Kernel, sizes: &Sizes) -> Result<Option<Self>> {
        let (last, earlier) = kernel.epilogue.nodes.split_last().expect("it has a node");
        let Term::Gather { base, stride, len, .. } = &last.term else { return Ok(None) };
        let output = Strided::new(&kernel.output.view, sizes)?;
        if !output.is_contiguous() {
            return Ok(None);
        }
        let table = base.buffer;
        let base = Strided::new(&base.view, sizes)?;
        let stride = stride.value_at(sizes)? as isize;
        let axis = kernel.shape().len() - 1;
        let indices = Expr { nodes: earlier.to_vec() };
        let one_column = |view: &View| (view.strides[axis] == 0).then(|| view.slice(axis, &Dim::ZERO, 1, &Dim::ONE));
        let repeats_rows = |view: &View| view.strides[..axis].iter().all(|stride| *stride == 0).then(|| view.clone());
        let (indices, pattern) = match indices.with_views(one_column) {
            Some(column) => (column, Pattern::Rows),
            None if (base.column_stride, stride) == (0, 1) && indices.with_views(repeats_rows).is_some() => {
                (indices, Pattern::Columns)
            }
            None => (indices, Pattern::Elements),
        };
        let indices = Formula::new(&indices, sizes)?;
        Ok(Some(Self { table, base, dtype: last.dtype, stride, len: len.value_at(sizes)?, indices, pattern, output }))
    }

    /// `None` if they are short, or if an index is out of range.
    fn spans<S: Simd>(&self, context: &Context<S>, table: &Table, registers: &mut Registers) -> Option<Vec<Span>> {
        let width = self.output.columns;
        let mut spans: Vec<Span> = Vec::new();
        for tile in Tile::covering(0..width, width) {
            for &index in self.indices.evaluate(context, &tile, None, registers).wide() {
                let from = table.offset_of(index)? as usize;
                let count = spans.len();
                match spans.last_mut() {
                    Some(span) if span.from + span.len == from => span.len += 1,
                    _ if count * MIN_SPAN > width => return None,
                    _ => spans.push(Span { from, len: 1 }),
                }
            }
        }
        Some(spans)
    }

    fn copy_spans<T: Pod>(&self, table: &[T], spans: &[Span], rows: Range<usize>, mut out: &mut [T]) {
        for (count, start, stride) in self.base.runs(rows, 0) {
            for line in (0..count as isize).map(|row| &table[(start + row * stride) as usize..]) {
                for span in spans {
                    match out.split_off_mut(..span.len).expect("the spans make up the rows") {
                        [one] => *one = line[span.from],
                        many => many.copy_from_slice(&line[span.from..][..span.len]),
                    }
                }
            }
        }
    }

    fn run_on<S: Simd, const N: usize>(&self, context: &Context<S>)
    where
        [u8; N]: Pod + Default,
    {
        let table = Table { bytes: context.read(self.table), dtype: self.dtype, stride: self.stride, len: self.len };
        let width = self.output.columns;
        let height = self.output.row_count();
        let output = context.output::<[u8; N]>();
        let place = |tile: &Tile| {
            let start = self.output.at(tile.rows.start, tile.columns.start) as usize;
            // SAFETY: the output has no gaps, a tile is whole rows or part of one, and it belongs to one task.
            unsafe { output.part(start, tile.len()).as_mut_slice() }
        };
        let copy = |tile: &Tile, indexed: &Tile, registers: &mut Registers| {
            let indices = self.indices.evaluate(context, indexed, None, registers).wide();
            table.copy_in(context.simd, &self.base, indices, tile, place(tile), |bytes: [u8; N]| bytes);
        };
        let copy_elements = |positions: Range<usize>, registers: &mut Registers| {
            Tile::covering(positions, width).for_each(|tile| copy(&tile, &tile, registers))
        };
        match self.pattern {
            Pattern::Rows => context.for_ranges(height, width + 8, |rows, scratch| {
                for rows in chunks(rows, BLOCK) {
                    let tile = Tile { rows: rows.clone(), columns: 0..width };
                    copy(&tile, &Tile { rows, columns: 0..1 }, &mut scratch.registers);
                }
            }),
            Pattern::Columns if height >= MIN_SPAN_ROWS => context.for_ranges(height, 2 * width, |rows, scratch| {
                match (rows.len() >= MIN_SPAN_ROWS).then(|| self.spans(context, &table, &mut scratch.registers)) {
                    Some(Some(spans)) => {
                        let out = place(&Tile { rows: rows.clone(), columns: 0..width });
                        self.copy_spans(table.bytes.as_chunks().0, &spans, rows, out)
                    }
                    _ => copy_elements(rows.start * width..rows.end * width, &mut scratch.registers),
                }
            }),
            _ => context.for_ranges(height * width, self.indices.cost() + 1, |positions, scratch| {
                copy_elements(positions, &mut scratch.registers)
            }),
        }
    }
}

impl<S: Simd> Bound<S> for Gather {
    fn run(&self, context: &Context<S>, _: &mut [f32]) {
        match self.dtype.size() {
            1 => self.run_on::<S, 1>(context),
            2 => self.run_on::<S, 2>(context),
            4 => self.run_on::<S, 4>(context),
            _ => self.run_on::<S, 8>(context),
        }
    }
}
