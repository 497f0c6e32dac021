//! A constant matrix as a model stores it, read element by element while it is packed.

use tensorweft_compiler::{Access, Plan};
use tensorweft_graph::{Array, DType, Result, Sizes};

use crate::strided::Strided;

pub struct Stored {
    array: Array,
    /// Where each row starts.
    starts: Vec<isize>,
    stride: isize,
    pub columns: usize,
}

impl Stored {
    /// The last axis of `access` is the columns, and the others number the rows.
    pub fn new(plan: &Plan, access: &Access) -> Result<Self> {
        let (array, view) = (
            plan.constant(access.buffer).expect("legalisation saw to that").clone(),
            Strided::new(&access.view, &Sizes::new())?,
        );
        Ok(Self {
            array,
            starts: (0..view.row_count()).map(|row| view.at(row, 0)).collect(),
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
}

impl Drop for Stored {
    fn drop(&mut self) {
        self.array.bytes().release();
    }
}
