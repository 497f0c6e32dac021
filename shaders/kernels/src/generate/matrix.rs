//! The load hook of the tiled kernels: a matrix that is read four columns at a time, and the tile that it is read into.

use tensorweft_compiler::{Access, View};
use tensorweft_graph::Dim;

use super::context::{Context, Source};
use super::index::{distance, divides, has_runs, is_vector};
use crate::ir::{Mem, Val};

pub(super) type Quad<'b> = Vec<Val<'b>>;

pub(super) trait Matrix<'b> {
    /// Four values of `row` from `column`, a multiple of four. Those outside the matrix are zero.
    fn quad(&self, row: Val<'b>, column: Val<'b>) -> Quad<'b>;

    /// Whether it is the rows of a column that lie side by side in memory.
    fn is_transposed(&self) -> bool {
        false
    }

    /// The transpose, if [`Matrix::is_transposed`] and two strides describe it.
    fn turned(&self) -> Option<Strided<'b>> {
        None
    }

    /// The buffer, whether a position is inside the matrix, and its element there.
    fn locate(&self, row: Val<'b>, column: Val<'b>) -> (Source<'b>, Val<'b>, Val<'b>);

    /// Whether `len` values of a row, from a multiple of `len`, are always one aligned run, all inside or all outside.
    fn has_runs(&self, _len: u32) -> bool {
        false
    }
}

/// One matrix of a batch, under any strides.
pub(super) struct Strided<'b> {
    source: Source<'b>,
    start: Val<'b>,
    shape: [Dim; 2],
    strides: [Dim; 2],
    /// Of the whole batch.
    view: View,
}

impl<'b> Strided<'b> {
    /// The last two axes of `access`, at row-major position `batch` of the others.
    pub(super) fn new(cx: &Context<'b>, access: &Access, batch: Val<'b>) -> Self {
        let (view, axis) = (&access.view, access.view.shape.len() - 2);
        let pair = |dims: &[Dim]| [dims[axis].clone(), dims[axis + 1].clone()];
        Self {
            source: cx.source(access.buffer),
            start: distance(batch, &view.shape[..axis], &view.strides[..axis]) + &view.offset,
            shape: pair(&view.shape),
            strides: pair(&view.strides),
            view: view.clone(),
        }
    }

    /// One value, or zero outside the matrix.
    pub(super) fn value(&self, row: Val<'b>, column: Val<'b>) -> Val<'b> {
        self.load(row, column, 1)[0]
    }

    fn load(&self, row: Val<'b>, column: Val<'b>, lanes: u32) -> Quad<'b> {
        let (source, inside, start) = self.locate(row, column);
        source.load_if(inside, start, lanes)
    }
}

impl<'b> Matrix<'b> for Strided<'b> {
    fn quad(&self, row: Val<'b>, column: Val<'b>) -> Quad<'b> {
        if !is_vector(&self.view, self.view.shape.len() - 1) {
            return (0..4).map(|lane| self.value(row, column + lane)).collect();
        }
        let (quad, columns) = (self.load(row, column, 4), &self.shape[1]);
        if divides(4, columns) {
            return quad;
        }
        (0..).zip(quad).map(|(lane, x)| (column + lane).below(columns).select(x, x.like(0))).collect()
    }

    fn is_transposed(&self) -> bool {
        self.strides[0] == 1 && self.strides[1] != 1
    }

    fn turned(&self) -> Option<Self> {
        let rank = self.view.shape.len();
        let order: Vec<usize> = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
        let [shape, strides] = [&self.shape, &self.strides].map(|[rows, columns]| [columns.clone(), rows.clone()]);
        self.is_transposed().then(|| Self { shape, strides, view: self.view.permute(&order), ..*self })
    }

    fn locate(&self, row: Val<'b>, column: Val<'b>) -> (Source<'b>, Val<'b>, Val<'b>) {
        let inside = row.below(&self.shape[0]) & column.below(&self.shape[1]);
        (self.source, inside, self.start + row * &self.strides[0] + column * &self.strides[1])
    }

    fn has_runs(&self, len: u32) -> bool {
        has_runs(&self.view, self.view.shape.len() - 1, len) && divides(len, &self.shape[1])
    }
}

/// A block of a matrix in workgroup memory, row by row, as vectors of four.
#[derive(Clone, Copy)]
pub(super) struct Staged<'b> {
    pub(super) memory: Mem<'b>,
    /// Where the block starts, how many vectors a row holds, and how far apart rows are.
    pub(super) start: Val<'b>,
    pub(super) quads: u32,
    pub(super) pitch: u32,
    pub(super) rows: u32,
}

/// A thread's share of a block, on its way to workgroup memory: row, vector and values.
pub(super) type Fetched<'b> = Vec<(Val<'b>, Val<'b>, Quad<'b>)>;

impl<'b> Staged<'b> {
    fn place(self, row: Val<'b>, quad: Val<'b>) -> Val<'b> {
        row * self.pitch + quad + self.start
    }

    pub(super) fn get(self, row: Val<'b>, quad: Val<'b>) -> Quad<'b> {
        self.memory.load(self.place(row, quad), 4)
    }

    pub(super) fn set(self, row: Val<'b>, quad: Val<'b>, values: &[Val<'b>]) {
        self.memory.store(self.place(row, quad), values);
    }

    /// Starts to read the block whose corner is at `row` and `column`, with neighbouring threads on neighbouring
    /// addresses. Where the block has fewer vectors than there are threads, some are read twice.
    pub(super) fn fetch(self, matrix: &dyn Matrix<'b>, row: Val<'b>, column: Val<'b>, threads: u32) -> Fetched<'b> {
        let fetch = |first: u32| {
            let at = (row.builder.thread() + first) % (self.rows * self.quads);
            let (down, across) = match matrix.is_transposed() {
                true => (at % self.rows, at / self.rows),
                false => (at / self.quads, at % self.quads),
            };
            (down, across, matrix.quad(row + down, column + across * 4))
        };
        (0..self.rows * self.quads).step_by(threads as usize).map(fetch).collect()
    }

    pub(super) fn put(self, fetched: Fetched<'b>, threads: u32) {
        for (row, quad, values) in fetched {
            let b = row.builder;
            let mine =
                if self.rows * self.quads < threads { b.thread().below(self.rows * self.quads) } else { b.bool(true) };
            b.when(mine, || self.set(row, quad, &values));
        }
    }
}
