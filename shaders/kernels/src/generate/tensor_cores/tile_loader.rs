//! The tile loader moves blocks of an operand from its buffer into a [`SharedTile`], a chunk to a thread, keeping the
//! buffer's own order.
//!
//! Where chunks are contiguous and aligned they move as they are, by asynchronous copies if the target has them. Any
//! other operand is gathered through its load hook.

use super::shared_tile::{Line, SharedTile};
use super::{Words, pack};
use crate::generate::context::Context;
use crate::generate::matrix::Matrix;
use crate::ir::{Intrinsic, Mma, Val};

pub(super) struct TileLoader<'a, 'b> {
    given: &'a dyn Matrix<'b>,
    /// The transpose of `given`, if it is that one's rows which are quick to read.
    transposed: Option<Box<dyn Matrix<'b> + 'b>>,
    /// Whether K runs down the rows of [`TileLoader::matrix`].
    k_down: bool,
    mma: Mma,
    async_copies: bool,
}

/// Chunks in registers on their way to a shared-memory tile.
pub(super) struct Fetched<'b> {
    shared_tile: SharedTile<'b>,
    /// Whether this thread has any.
    mine: Val<'b>,
    chunks: Vec<(Val<'b>, Words<'b>)>,
}

impl<'a, 'b> TileLoader<'a, 'b> {
    /// With `k_down`, K runs down the rows of `given`, as in the right operand of a matmul.
    pub(super) fn new(cx: &Context<'b>, mma: Mma, given: &'a dyn Matrix<'b>, k_down: bool) -> Self {
        let transposed = given.transposed();
        Self { given, k_down: k_down != transposed.is_some(), transposed, mma, async_copies: cx.can.async_copies }
    }

    fn matrix(&self) -> &dyn Matrix<'b> {
        self.transposed.as_deref().unwrap_or(self.given)
    }

    pub(super) fn line(&self) -> Line {
        match self.k_down {
            false => Line::Row,
            true if self.mma.per_word() == 2 && self.mma.loads_matrices() => Line::Values,
            true => Line::Words,
        }
    }

    /// Whether a line is made by interleaving two rows of the matrix.
    fn interleaves(&self) -> bool {
        self.line() == Line::Words && self.mma.per_word() == 2
    }

    pub(super) fn moves_chunks(&self) -> bool {
        self.matrix().has_runs(4 * self.mma.per_word())
    }

    /// Whether a chunk on its way takes few registers.
    pub(super) fn is_light(&self) -> bool {
        self.matrix().is_quick_in_runs(4 * self.mma.per_word())
    }

    /// The operand's value for a word that was read from its shared-memory tile.
    pub(super) fn value_of(&self, word: Val<'b>) -> Val<'b> {
        self.given.raw_words().filter(|_| self.is_async()).map_or(word, |raw| word ^ raw.flip)
    }

    pub(super) fn is_async(&self) -> bool {
        self.async_copies && self.moves_chunks() && !self.interleaves()
    }

    /// Starts to move the block at `row` and `k` of the operand into `shared_tile`.
    pub(super) fn start(&self, shared_tile: SharedTile<'b>, row: Val<'b>, k: Val<'b>, threads: u32) -> Fetched<'b> {
        let b = row.builder;
        let per_chunk = shared_tile.per_chunk();
        let per_line = 1 + u32::from(self.interleaves());
        let ((top, height), (side, width)) = match self.k_down {
            true => ((k, shared_tile.k), (row, shared_tile.rows)),
            false => ((row, shared_tile.rows), (k, shared_tile.k)),
        };
        let (lines, across) = (height / per_line, width / per_chunk);
        let thread_line = b.thread() / across;
        let chunk = b.thread() % across;
        let mine = if lines * across < threads { thread_line.below(lines) } else { b.bool(true) };
        let mut chunks = Vec::new();
        for first in (0..lines).step_by((threads / across) as usize) {
            let place = |chunk| shared_tile.place((b.u32(first - first % 8), thread_line + first % 8), chunk, 1);
            let (row, column) = (top + (thread_line + first) * per_line, side + chunk * per_chunk);
            if self.is_async() {
                let (source, inside, start) = self.matrix().locate(row, column);
                let copy = Intrinsic::Copy { to: shared_tile.memory.number(), from: source.number() };
                if let Some(raw) = self.given.raw_words() {
                    b.when(mine & inside, || drop(b.intrinsic(copy, &[place(chunk), start / per_chunk, b.u32(16)])));
                    b.when(mine & !inside, || shared_tile.memory.store(place(chunk), &[raw.outside; 4]));
                } else {
                    let operands = [place(chunk), inside.select(start / per_chunk, 0), inside.select(b.u32(16), 0)];
                    b.when(mine, || drop(b.intrinsic(copy, &operands)));
                }
            } else if self.interleaves() {
                let pairs = self.chunk(row, column).into_iter().zip(self.chunk(row + 1, column));
                let words: Words<'b> =
                    pairs.flat_map(|(x, y)| [(x & 0xffff) | (y << 16), (x >> 16) | (y & 0xffff_0000)]).collect();
                chunks.extend((0u32..).zip(words.chunks(4)).map(|(at, words)| (place(chunk * 2 + at), words.to_vec())));
            } else {
                chunks.push((place(chunk), self.chunk(row, column)));
            }
        }
        Fetched { shared_tile, mine, chunks }
    }

    fn chunk(&self, row: Val<'b>, column: Val<'b>) -> Words<'b> {
        let (matrix, per_word) = (self.matrix(), self.mma.per_word());
        if self.moves_chunks() && per_word > 1 {
            let (source, inside, start) = matrix.locate(row, column);
            return source.words().load_if(inside, start / per_word, 4);
        }
        let values = matrix.run(row, column, 4 * per_word);
        values.chunks(per_word as usize).map(|values| pack(self.mma, values)).collect()
    }
}

impl Fetched<'_> {
    /// Stores the chunks. Asynchronous copies have none, and are awaited instead.
    pub(super) fn land(self) {
        if !self.chunks.is_empty() {
            let store = || self.chunks.iter().for_each(|(place, words)| self.shared_tile.memory.store(*place, words));
            self.mine.builder.when(self.mine, store);
        }
    }
}
