//! The load hook of the tiled kernels: a matrix that is read four columns at a time, and the tile that it is read into.

use tensorweft_compiler::{Access, View};
use tensorweft_graph::Dim;

use super::context::{Context, InputBuffer};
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

    /// `len` values of `row` from `column`, both multiples of four.
    fn run(&self, row: Val<'b>, column: Val<'b>, len: u32) -> Vec<Val<'b>> {
        (0..len).step_by(4).flat_map(|first| self.quad(row, column + first)).collect()
    }

    /// The transpose, if that is the quicker to read along its rows.
    fn transposed(&self) -> Option<Box<dyn Matrix<'b> + 'b>> {
        None
    }

    /// The buffer, whether a position is inside the matrix, and its element there.
    fn locate(&self, row: Val<'b>, column: Val<'b>) -> (InputBuffer<'b>, Val<'b>, Val<'b>);

    /// Whether `len` values of a row, from a multiple of `len`, are always one aligned run, all inside or all outside.
    fn has_runs(&self, _len: u32) -> bool {
        false
    }

    /// Whether a [`Matrix::run`] of this length takes only a load or two, and so few registers.
    fn is_quick_in_runs(&self, len: u32) -> bool {
        self.has_runs(len)
    }

    /// For a matrix whose values are not the words that [`Matrix::locate`] finds.
    fn raw_words(&self) -> Option<RawWords<'b>> {
        None
    }
}

/// How words that were copied as they are become a matrix's values.
#[derive(Clone, Copy)]
pub(super) struct RawWords<'b> {
    /// Stands for those outside the matrix.
    pub(super) outside: Val<'b>,
    /// The bits to flip.
    pub(super) flip: u32,
}

/// One matrix of a batch, under any strides.
#[derive(Clone)]
pub(super) struct Strided<'b> {
    source: InputBuffer<'b>,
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

    /// A [`Matrix::run`] that starts inside the matrix, at a multiple of its length. It is mostly whole, and then needs
    /// no tests.
    pub(super) fn run_in_row(&self, row: Val<'b>, column: Val<'b>, len: u32) -> Vec<Val<'b>> {
        let widest = len.min(16 / self.source.element_bytes()).clamp(4, 8);
        let Some(lanes) = [widest, 4].into_iter().find(|&lanes| self.has_runs(lanes) && divides(len, &self.shape[1]))
        else {
            return self.run(row, column, len);
        };
        let (source, _, start) = self.locate(row, column);
        (0..len / lanes).flat_map(|vector| source.vector((start >> lanes.ilog2()) + vector, lanes)).collect()
    }

    /// The vector at `column` of each of `count` rows, in a dense matrix that has them all.
    pub(super) fn quads_down(&self, row: Val<'b>, column: Val<'b>, count: u32) -> Vec<Quad<'b>> {
        let (source, _, start) = self.locate(row, column);
        let pitch = row.builder.dim(&self.strides[0]) / 4;
        (0..count).map(|below| source.vector(start / 4 + pitch * below, 4)).collect()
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

    fn transposed(&self) -> Option<Box<dyn Matrix<'b> + 'b>> {
        let rank = self.view.shape.len();
        let order: Vec<usize> = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
        let [shape, strides] = [&self.shape, &self.strides].map(|[rows, columns]| [columns.clone(), rows.clone()]);
        self.is_transposed().then(|| Box::new(Self { shape, strides, view: self.view.permute(&order), ..*self }) as _)
    }

    fn locate(&self, row: Val<'b>, column: Val<'b>) -> (InputBuffer<'b>, Val<'b>, Val<'b>) {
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
    /// addresses. Where the vectors do not divide among the threads, some are read twice.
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
        for (first, (row, quad, values)) in (0..).step_by(threads as usize).zip(fetched) {
            let (b, left) = (row.builder, self.rows * self.quads - first);
            let mine = if left < threads { b.thread().below(left) } else { b.bool(true) };
            b.when(mine, || self.set(row, quad, &values));
        }
    }
}
