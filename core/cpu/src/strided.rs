//! Views with their sizes filled in, seen as matrices: the last axis is the columns, and the rest number the rows.

use std::ops::Range;

use tensorweft_compiler::View;
use tensorweft_graph::{Dim, Result, Sizes};

use crate::block::CACHE_LINE;
use crate::interpreter::Tile;

#[derive(Clone, Debug)]
pub struct Strided {
    /// Size and stride of the row axes, outermost first, merged where one stride walks several.
    rows: Vec<(usize, isize)>,
    pub columns: usize,
    pub column_stride: isize,
    offset: isize,
}

pub fn sizes_of(shape: &[Dim], sizes: &Sizes) -> Result<Vec<usize>> {
    let shape = shape.iter().map(|dim| dim.size_at(sizes)).collect::<Result<Vec<_>>>()?;
    tensorweft_graph::element_count(&shape).map(|_| shape)
}

impl Strided {
    pub fn new(view: &View, sizes: &Sizes) -> Result<Self> {
        let axis = |(size, stride): (&Dim, &Dim)| Ok((size.size_at(sizes)?, stride.value_at(sizes)? as isize));
        let mut axes = view.shape.iter().zip(&view.strides).map(axis).collect::<Result<Vec<_>>>()?;
        let (columns, column_stride) = axes.pop().unwrap_or((1, 1));
        let mut rows: Vec<(usize, isize)> = Vec::new();
        for (size, stride) in axes.into_iter().filter(|&(size, _)| size != 1) {
            let outer = rows.pop_if(|&mut (_, outer_stride)| outer_stride == stride * size as isize);
            rows.push((outer.map_or(1, |(outer_size, _)| outer_size) * size, stride));
        }
        let column_stride = if columns == 1 { 1 } else { column_stride };
        Ok(Self { rows, columns, column_stride, offset: view.offset.value_at(sizes)? as isize })
    }

    pub fn row_count(&self) -> usize {
        self.rows.iter().map(|&(size, _)| size).product()
    }

    /// The element at a position.
    #[inline]
    pub fn at(&self, mut row: usize, column: usize) -> isize {
        let mut offset = self.offset + column as isize * self.column_stride;
        let Some(((_, outermost), inner)) = self.rows.split_first() else { return offset };
        for &(size, stride) in inner.iter().rev() {
            offset += (row % size) as isize * stride;
            row /= size;
        }
        offset + row as isize * outermost
    }

    /// `rows` in runs that are evenly spaced: the number in each, where its `column` starts, and its stride. So a walk
    /// divides only when an axis outside the last two moves.
    #[inline]
    pub fn runs(&self, mut rows: Range<usize>, column: usize) -> impl Iterator<Item = (usize, isize, isize)> {
        let (size, stride) = self.rows.last().copied().unwrap_or((1, 0));
        let (outer_size, outer_stride) = self.rows.len().checked_sub(2).map_or((1, 0), |axis| self.rows[axis]);
        // Where the next run starts, and how many follow on from there without a division.
        let (mut next, mut following) = (0, 0);
        std::iter::from_fn(move || {
            let first = rows.clone().next()?;
            let mut skipped = 0;
            if following == 0 {
                // Most views have one row axis.
                let run = if first < size { 0 } else { first / size };
                skipped = first - run * size;
                following = if run < outer_size { outer_size - run } else { outer_size - run % outer_size };
                next = self.at(first, column) - skipped as isize * stride;
            }
            let count = rows.len().min(size - skipped);
            let start = next + skipped as isize * stride;
            rows.start += count;
            next += outer_stride;
            following -= 1;
            Some((count, start, stride))
        })
    }

    /// Fills `starts` with where the rows from `first` on start.
    pub fn row_starts(&self, first: usize, mut starts: &mut [usize]) {
        for (count, start, stride) in self.runs(first..first + starts.len(), 0) {
            let run = starts.split_off_mut(..count).expect("it is no longer");
            run.iter_mut().zip(0..).for_each(|(out, row)| *out = (start + row * stride).max(0) as usize);
        }
    }

    /// Lists the cache lines of a tile for prefetching, if its rows are contiguous. Its buffer is at `start`, with elements of `size`.
    #[inline]
    pub fn each_line(&self, start: *const u8, size: usize, tile: &Tile, visit: impl Fn(*const f32)) {
        if cfg!(target_arch = "x86_64") && self.column_stride == 1 {
            let adjoin = self.row_major_stride() == Some(tile.columns.len());
            let (rows, len) = if adjoin { (1, tile.len()) } else { (tile.rows.len(), tile.columns.len()) };
            for row in tile.rows.clone().take(rows) {
                let (first, mut at) = (start.wrapping_add(self.at(row, tile.columns.start) as usize * size), 0);
                while at < len * size {
                    visit(first.wrapping_add(at).cast());
                    at += CACHE_LINE;
                }
            }
        }
    }

    /// Whether all its elements lie one after another.
    pub fn is_contiguous(&self) -> bool {
        self.column_stride == 1 && (self.rows.is_empty() || self.row_major_stride() == Some(self.columns))
    }

    /// Whether neighbouring rows adjoin in memory and neighbouring columns do not.
    pub fn is_transposed(&self) -> bool {
        self.column_stride.abs() > 1 && self.rows.last().is_some_and(|&(_, stride)| stride == 1)
    }

    /// The most rows in one of [`Strided::runs`].
    pub fn longest_run(&self) -> usize {
        self.rows.last().map_or(1, |&(size, _)| size)
    }

    /// The step from each row to the next, if it is always the same.
    pub fn row_stride(&self) -> Option<isize> {
        match self.rows[..] {
            [] => Some(0),
            [(_, stride)] => Some(stride),
            _ => None,
        }
    }

    /// [`Strided::row_stride`], if rows are contiguous and do not run backward.
    pub fn row_major_stride(&self) -> Option<usize> {
        self.row_stride().filter(|_| self.column_stride == 1)?.try_into().ok()
    }
}
