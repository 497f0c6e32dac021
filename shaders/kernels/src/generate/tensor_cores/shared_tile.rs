//! A shared-memory tile: a block of one operand, from which a warp reads its fragments.
//!
//! It is stored as lines of 16-byte chunks, with no padding. Instead a line's chunks are swizzled, by an exclusive or
//! with bits of the line's number, so that the lines which a warp reads together lie in different banks.

use tensorweft_graph::DType;

use super::{PIECE_ROWS, PIECE_WORDS, Words, bits_of, piece_k, word_places};
use crate::ir::{Fragment, Intrinsic, Mem, Mma, Op, Type, Val};

/// What a line holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Line {
    /// One row, along K.
    Row,
    /// One K of every row, in 16-bit values. Only `ldmatrix` can turn these into fragments.
    Values,
    /// One word of K of every row.
    Words,
}

/// Rows are the result's rows for a left operand, and its columns for a right one. Both sides are powers of two, with
/// at least 32 rows and two pieces of K.
#[derive(Clone, Copy)]
pub(super) struct SharedTile<'b> {
    /// Of words.
    pub(super) memory: Mem<'b>,
    pub(super) mma: Mma,
    /// The first chunk.
    pub(super) start: Val<'b>,
    pub(super) rows: u32,
    pub(super) k: u32,
    pub(super) line: Line,
}

/// The chunks in a tile of this size.
pub(super) fn chunks(mma: Mma, rows: u32, k: u32) -> u32 {
    rows * k / (4 * mma.per_word())
}

impl<'b> SharedTile<'b> {
    pub(super) fn per_chunk(self) -> u32 {
        4 * self.mma.per_word()
    }

    /// The tile of this pipeline stage, where `self` is that of the first.
    pub(super) fn stage(self, stage: Val<'b>) -> Self {
        Self { start: self.start + stage * chunks(self.mma, self.rows, self.k), ..self }
    }

    fn chunks_per_line(self) -> u32 {
        match self.line {
            Line::Row => self.k / self.per_chunk(),
            Line::Values => self.rows / 8,
            Line::Words => self.rows / 4,
        }
    }

    /// Where part `at` of line `first + line` is, counting in `parts` to a chunk. `first` is a multiple of eight, and so
    /// has no say in the swizzle: kept apart, it becomes an instruction's constant offset.
    pub(super) fn place(self, (first, line): (Val<'b>, Val<'b>), at: Val<'b>, parts: u32) -> Val<'b> {
        let spread = self.chunks_per_line().min(8);
        let flipped = if self.line == Line::Words { line % 4 * 2 } else { line / (8 / spread) % spread };
        (self.start + (first + line) * self.chunks_per_line()) * parts + (at ^ (flipped * parts))
    }

    /// Stores one value, in a tile of [`Line::Row`].
    pub(super) fn set(self, row: (Val<'b>, Val<'b>), k: Val<'b>, x: Val<'b>) {
        let values = if self.mma.per_word() == 2 { self.memory.view(Type::U16) } else { self.memory };
        values.set(self.place(row, k, self.per_chunk()), bits_of(self.mma, x));
    }

    /// The operands that cover `rows` rows from `top`, both multiples of 16, in the `piece`th piece of K.
    pub(super) fn read(self, fragment: Fragment, top: Val<'b>, rows: u32, piece: u32) -> Vec<Words<'b>> {
        let places = word_places(self.mma, fragment);
        let mut operands = Vec::new();
        for top in (0..rows).step_by(PIECE_ROWS as usize).map(|row| top + row) {
            let mut words = match self.line != Line::Words && self.mma.loads_matrices() {
                true => self.load_matrices(&places, top, piece),
                false => self.load_words(fragment, &places, top, piece),
            };
            if self.mma.dtype == DType::F32 {
                words.iter_mut().for_each(|word| *word = top.builder.emit(Op::ToTf32, Type::U32, &[word.as_float()]));
            }
            let per_operand = words.len() / (PIECE_ROWS / fragment.shape().0) as usize;
            operands.extend(words.chunks(per_operand).map(<[_]>::to_vec));
        }
        operands
    }

    /// A piece is four matrices, one for each of `places`. Eight threads point at the lines of each.
    fn load_matrices(self, places: &[(u32, u32)], top: Val<'b>, piece: u32) -> Words<'b> {
        let (b, thread) = (top.builder, top.builder.thread());
        let (odd, late) = (thread / 8 % 2, thread / 16 % 2);
        let row = top + odd * places[1].0 + late * places[2].0;
        let k = odd * places[1].1 + late * places[2].1 + piece * piece_k(self.mma);
        let transposed = self.line == Line::Values;
        let (line, along) = if transposed { (k, row) } else { (row, k) };
        let chunk = self.place((line, thread % 8), along / self.per_chunk(), 1);
        b.intrinsic(Intrinsic::LoadMatrices { memory: self.memory.number(), transposed }, &[chunk])
    }

    fn load_words(self, fragment: Fragment, places: &[(u32, u32)], top: Val<'b>, piece: u32) -> Words<'b> {
        let (b, per_word) = (top.builder, self.mma.per_word());
        let (lane_row, lane_k) = fragment.of_lane(b.thread());
        let lane_word = lane_k / per_word;
        let first_word = b.u32(piece * PIECE_WORDS);
        // Along a row, a thread's words are neighbours.
        let run = if self.line == Line::Row { places.len().min(4) as u32 } else { 1 };
        let load = |&(row, k): &(u32, u32)| {
            let row = lane_row + row;
            let word = lane_word + k / per_word;
            let index = match self.line {
                Line::Row => self.place((top, row), (first_word + word) / run, 4 / run),
                _ => self.place((first_word, word), top + row, 4),
            };
            self.memory.load(index, run)
        };
        places.iter().step_by(run as usize).flat_map(load).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::ir::{Builder, Space, Unit};

    /// Shared memory has 32 banks of one word, so eight chunks.
    #[test]
    fn what_a_warp_reads_together_lies_in_different_banks() {
        let b = Builder::default();
        let memory = b.memory(Space::Workgroup(1), Type::U32);
        for (rows, words) in [32, 64, 128].into_iter().flat_map(|rows| [16, 32, 64].map(|words| (rows, words))) {
            let shared_tile = |dtype, line| {
                let mma = Mma { unit: Unit::Ampere, dtype };
                SharedTile { memory, mma, start: b.u32(0), rows, k: words * mma.per_word(), line }
            };
            let bank = |shared_tile: SharedTile<'_>, line, at, parts| {
                let b = shared_tile.start.builder;
                shared_tile.place((b.u32(8), b.u32(line)), b.u32(at), parts).constant().unwrap() % u64::from(8 * parts)
            };
            for shared_tile in [Line::Row, Line::Values].map(|line| shared_tile(DType::F16, line)) {
                for chunk in 0..shared_tile.chunks_per_line() {
                    assert_eq!((0..8).map(|line| bank(shared_tile, line, chunk, 1)).collect::<BTreeSet<_>>().len(), 8);
                }
            }
            for top in (0..rows).step_by(8) {
                let banks = (0..32).map(|lane| bank(shared_tile(DType::F32, Line::Words), lane % 4, top + lane / 4, 4));
                assert_eq!(banks.collect::<BTreeSet<_>>().len(), 32);
            }
        }
    }
}
