//! A constant matrix as a model stores it, read element by element while it is packed.

use std::borrow::Cow;
use std::ops::Range;

use tensorweft_compiler::{Access, Plan};
use tensorweft_graph::{Array, DType, Result, Sizes};

use crate::strided::Strided;

pub struct Stored {
    array: Array,
    /// Where each row starts.
    starts: Vec<isize>,
    stride: isize,
    has_contiguous_columns: bool,
    pub columns: usize,
}

impl Stored {
    /// The last axis of `access` is the columns, and the others number the rows.
    pub fn new(plan: &Plan, access: &Access) -> Result<Self> {
        let array = plan.constant(access.buffer).expect("legalisation saw to that").clone();
        array.bytes().compute()?;
        let view = Strided::new(&access.view, &Sizes::new())?;
        let starts: Vec<isize> = (0..view.row_count()).map(|row| view.at(row, 0)).collect();
        Ok(Self {
            array,
            has_contiguous_columns: !starts.is_empty() && starts.windows(2).all(|pair| pair[1] == pair[0] + 1),
            starts,
            stride: view.column_stride,
            columns: view.columns,
        })
    }

    pub fn rows(&self) -> usize {
        self.starts.len()
    }

    pub fn dtype(&self) -> DType {
        self.array.dtype()
    }

    /// Whether it is one number, repeated.
    pub fn is_uniform(&self) -> bool {
        self.array.len() == 1
    }

    /// The elements of `row` from column `first` on, each of `N` bytes.
    #[inline]
    pub fn row<const N: usize>(&self, row: usize, first: usize) -> impl Iterator<Item = [u8; N]> {
        let (elements, start) = (self.array.bytes().as_chunks().0, self.starts[row]);
        (first..self.columns).map(move |column| elements[(start + column as isize * self.stride) as usize])
    }

    #[inline]
    pub fn element<const N: usize>(&self, row: usize, column: usize) -> [u8; N] {
        self.row(row, column).next().expect("the column exists")
    }

    /// Of a matrix of bytes.
    pub fn column(&self, number: usize) -> Cow<'_, [u8]> {
        let place = |start: isize| (start + number as isize * self.stride) as usize;
        match self.has_contiguous_columns {
            true => self.array.bytes()[place(self.starts[0])..][..self.rows()].into(),
            false => self.starts.iter().map(|&start| self.array.bytes()[place(start)]).collect(),
        }
    }

    /// Fills `out` with a word for each column from `first` on: the bytes of up to four `rows`, each after an exclusive
    /// or with `flip`, and then zeros.
    pub fn words(&self, rows: Range<usize>, first: usize, flip: u8, out: &mut [u32]) {
        let (bytes, starts, count) = (&**self.array.bytes(), &self.starts[rows], out.len().min(self.columns - first));
        let at = |start: isize, column: usize| (start + (first + column) as isize * self.stride) as usize;
        let (out, flips) = (out[..count].iter_mut().enumerate(), u32::from_le_bytes([flip; 4]));
        match *starts {
            [a, b, c, d] if self.stride == 1 => {
                let [a, b, c, d] = [a, b, c, d].map(|start| &bytes[at(start, 0)..][..count]);
                let wide = |bytes: &[u8], column: usize, place: u32| u32::from(bytes[column]) << (8 * place);
                out.for_each(|(x, word)| {
                    *word = (wide(a, x, 0) | wide(b, x, 1) | wide(c, x, 2) | wide(d, x, 3)) ^ flips
                });
            }
            [a, b, c, d] if [b, c, d] == [a + 1, a + 2, a + 3] => {
                let four = |column: usize| bytemuck::pod_read_unaligned(&bytes[at(a, column)..][..4]);
                out.for_each(|(column, word)| *word = u32::from_le_bytes(four(column)) ^ flips);
            }
            [a, b, c, d] if a < b && b < c && c < d => {
                // One check of bounds for each word.
                let [b, c, d] = [b, c, d].map(|start| (start - a) as usize);
                let four = |x: usize| {
                    let span = &bytes[at(a, x)..][..d + 1];
                    [span[0], span[b], span[c], span[d]]
                };
                out.for_each(|(column, word)| *word = u32::from_le_bytes(four(column)) ^ flips);
            }
            _ => out.for_each(|(column, word)| {
                *word =
                    starts.iter().rev().fold(0, |word, &start| word << 8 | u32::from(bytes[at(start, column)] ^ flip));
            }),
        }
    }
}

impl Drop for Stored {
    fn drop(&mut self) {
        self.array.bytes().release();
    }
}
