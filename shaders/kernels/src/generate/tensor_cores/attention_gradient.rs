//! The two passes of attention's gradients (`../attention_gradient.rs`) on tensor cores.
//!
//! Each of four warps has 16 queries, or 16 keys, which stay in shared memory with their results' gradients, or their
//! values. The other pair passes through in blocks of 64 or 32. Each block is multiplied along its rows for the scores
//! and the weights' gradients, and then down its columns for the sums.

use std::cell::OnceCell;
use std::f32::consts::LOG2_E;

use tensorweft_compiler::Access;
use tensorweft_graph::DType;

use super::attention::{MAX_HEAD, WARPS, as_operand, change_each, padded};
use super::online_softmax::{OnlineSoftmax, zero_accumulators};
use super::shared_tile::{Line, SharedTile, chunks};
use super::tile_loader::TileLoader;
use super::{Accumulators, Kept, PIECE_ROWS, epilogue, multiply, piece_k};
use crate::generate::attention_gradient::{Head, Of, Pass, of_score};
use crate::generate::context::Context;
use crate::generate::index::{div_ceil, last};
use crate::generate::matrix::Strided;
use crate::ir::{Intrinsic, Mma, Space, Type, Val};
use crate::library::dtypes::narrow;
use crate::target::NATIVE_SHARED_BYTES;

/// Of a workgroup.
pub(in crate::generate) const ROWS: u32 = WARPS * Mma::ROWS;

/// The sizes of the kernel.
#[derive(Clone, Copy)]
pub(in crate::generate) struct Tiles {
    mma: Mma,
    pass: Pass,
    /// Of a query and of a value.
    widths: [u32; 2],
    /// The rows of a block that passes through.
    block: u32,
}

impl Tiles {
    /// `None` unless the heads are of modest size, and every operand moves in whole chunks.
    pub(in crate::generate) fn choose(cx: &Context<'_>, [q, k, v, _, g]: &[Access; 5], pass: Pass) -> Option<Self> {
        let operands = [q, k, v, g];
        let mma = cx.mma_for(&operands)?;
        let head = |x: &Access| last(&x.view.shape).as_usize().filter(|size| (1..=MAX_HEAD).contains(size));
        let widths = [head(q)? as u32, head(v)? as u32];
        let moves_chunks =
            |x: &&Access| TileLoader::new(cx, mma, &Strided::new(cx, x, cx.b.u32(0)), false).moves_chunks();
        let smallest = Self { mma, pass, widths, block: 32 };
        // AMD's compiler spills with the longer block.
        let has_registers = smallest.is_narrow() && pass == Pass::Queries && mma.loads_matrices();
        let mut choices = has_registers.then_some(Self { block: 64, ..smallest }).into_iter().chain([smallest]);
        choices.find(|tiles| 4 * tiles.words() <= NATIVE_SHARED_BYTES).filter(|_| operands.iter().all(moves_chunks))
    }

    pub(in crate::generate) fn threads(self) -> u32 {
        WARPS * self.mma.warp()
    }

    fn is_narrow(self) -> bool {
        self.widths[0].max(self.widths[1]) <= 64
    }

    /// How many of the two blocks that pass through are summed.
    fn summed(self) -> usize {
        if self.pass == Pass::Queries { 1 } else { 2 }
    }

    /// Whether one copy of a block can be read both along its rows and down its columns.
    fn reads_both_ways(self) -> bool {
        self.mma.per_word() == 2 && self.mma.loads_matrices()
    }

    fn columns(self, which: usize) -> u32 {
        self.widths[which].next_multiple_of(PIECE_ROWS)
    }

    fn words(self) -> u32 {
        let widths = self.widths.map(padded);
        let mut values = (ROWS + self.block) * (widths[0] + widths[1]);
        if !self.reads_both_ways() {
            values += self.block * widths[..self.summed()].iter().sum::<u32>();
        }
        if !self.mma.chains() {
            values += ROWS * self.block;
        }
        (values / self.mma.per_word()).max(epilogue::words(WARPS, self.columns(0).max(self.columns(1))))
    }
}

pub(in crate::generate) fn generate<'b>(cx: &Context<'b>, tiles: Tiles, head: &Head<'_, 'b>) {
    let (b, Tiles { mma, pass, widths, block }) = (cx.b, tiles);
    let [left, right, held] = mma.fragments();
    let (zero, top, threads) = (b.u32(0), head.top, tiles.threads());
    let [q, k, v, _, g] = &head.matrices;
    let (staying, passing) = if pass == Pass::Queries { ([q, g], [k, v]) } else { ([k, v], [q, g]) };
    let [staying, along] = [staying, passing].map(|pair| pair.map(|matrix| TileLoader::new(cx, mma, matrix, false)));
    let down: Vec<_> = passing[..tiles.summed()].iter().map(|&matrix| TileLoader::new(cx, mma, matrix, true)).collect();

    let memory = b.memory(Space::Workgroup(tiles.words()), Type::U32);
    let mut used = 0;
    let mut allocate = |rows: u32, k: u32, line: Line| {
        let start = b.u32(used);
        used += chunks(mma, rows, k);
        SharedTile { memory, mma, start, rows, k, line }
    };
    let staying_tiles = [0, 1].map(|at| allocate(ROWS, padded(widths[at]), staying[at].line()));
    let along_tiles = [0, 1].map(|at| allocate(block, padded(widths[at]), along[at].line()));
    let down_tile = |(at, loader): (usize, &TileLoader<'_, 'b>)| match tiles.reads_both_ways() {
        true => SharedTile { rows: padded(widths[at]), k: block, line: loader.line(), ..along_tiles[at] },
        false => allocate(padded(widths[at]), block, loader.line()),
    };
    let down_tiles: Vec<SharedTile<'b>> = down.iter().enumerate().map(down_tile).collect();
    let weight_tile = (!mma.chains()).then(|| allocate(ROWS, block, Line::Row));

    let warp_top = b.thread() / mma.warp() * Mma::ROWS;
    let (lane_row, lane_column) = held.of_lane(b.thread());
    let await_copies = || {
        if cx.can.async_copies {
            b.intrinsic(Intrinsic::CommitCopies, &[]);
            b.intrinsic(Intrinsic::AwaitCopies(0), &[]);
        }
        b.barrier();
    };
    // Of the first pair they make the scores, and of the second the gradients of the weights.
    let dots = |which: usize| {
        let mut dots = zero_accumulators(b, mma, block);
        for piece in 0..widths[which].div_ceil(piece_k(mma)) {
            let rows = staying_tiles[which].read(left, warp_top, Mma::ROWS, piece);
            multiply(mma, &mut dots, &rows[0], &along_tiles[which].read(right, zero, block, piece));
        }
        dots
    };
    // Loads the block from row `first` on, and gives its scores.
    let score = |first: Val<'b>| {
        b.barrier();
        for at in 0..2 {
            along[at].start(along_tiles[at], first, zero, threads).land();
        }
        for (loader, &tile) in down.iter().zip(&down_tiles).filter(|_| !tiles.reads_both_ways()) {
            loader.start(tile, zero, first, threads).land();
        }
        await_copies();
        let mut scores = dots(0);
        change_each(mma, &mut scores, |row, column, dot| {
            let (row, column) = (top + warp_top + lane_row + row, first + lane_column + column);
            let (query, key) = if pass == Pass::Queries { (row, column) } else { (column, row) };
            head.masking.apply(dot * head.scale, query, key)
        });
        scores
    };
    let add_weighted = |sums: &mut [Accumulators<'b>], weights: &mut [Accumulators<'b>], which: usize| {
        if let Some(tile) = weight_tile {
            b.barrier();
            change_each(mma, weights, |row, column, weight| {
                // Storing rounds to f16, and reading rounds to TF32.
                let stored = if mma.dtype == DType::BF16 { narrow(weight, mma.dtype) } else { weight };
                tile.set((warp_top, lane_row + row), lane_column + column, stored);
                weight
            });
            b.barrier();
        }
        for piece in 0..block / piece_k(mma) {
            let rows = match weight_tile {
                Some(tile) => tile.read(left, warp_top, Mma::ROWS, piece).remove(0),
                None => as_operand(mma, weights, piece),
            };
            multiply(mma, sums, &rows, &down_tiles[which].read(right, zero, tiles.columns(which), piece));
        }
    };
    let store = |of: Of, sums: Vec<Accumulators<'b>>| {
        epilogue::run(mma, memory, &[sums], |row, column, quad| head.store(of, top + warp_top + row, column, quad));
    };
    let value_of = |fragments: &[Accumulators<'b>], row: u32, column: u32| {
        let value = (0..held.values()).position(|at| held.of_value(at) == (row, column % mma.columns()));
        fragments[(column / mma.columns()) as usize][value.expect("the thread holds it")]
    };

    let load_staying = |count: usize| {
        b.barrier();
        (0..count).for_each(|at| staying[at].start(staying_tiles[at], top, zero, threads).land());
        await_copies();
    };
    if pass == Pass::Queries {
        load_staying(2);
        let softmax = OnlineSoftmax::new(b, mma, tiles.columns(0), LOG2_E);
        let held_rows = softmax.held_rows();
        let which = |row: u32| held_rows.iter().position(|&held_row| held_row == row).expect("the thread holds it");
        // The threads of a row are neighbours.
        let in_row = 1 << held.lane.iter().filter(|(_, columns)| *columns != 0).count();
        let share = |row: u32| head.share_of_expected(top + warp_top + lane_row + row, b.thread() % in_row, in_row);
        let expected: Vec<_> = held_rows.iter().map(|&row| softmax.across_row(share(row), |x, y| x + y)).collect();
        let needed = head.masking.needed_keys(top, ROWS);
        b.repeat(&div_ceil(head.shape(Of::Keys)[0], block), |step| {
            b.when(head.masking.needs_block(&needed, step * block, block), || {
                let scores = score(step * block);
                let of_weights = dots(1);
                let mut weights = scores.clone();
                let mut sums = softmax.weigh(&mut weights);
                change_each(mma, &mut weights, |row, column, weight| {
                    let [score, of_weight] = [&scores, &of_weights].map(|all| value_of(all, row, column));
                    of_score(score, weight, of_weight, expected[which(row)])
                });
                add_weighted(&mut sums, &mut weights, 0);
                softmax.keep(&sums);
            });
        });
        let (mut sums, statistics) = softmax.into_sums();
        for ((&row, &[row_max, total]), &expected) in held_rows.iter().zip(&statistics).zip(&expected) {
            head.store_statistics(lane_column.equals(0), top + warp_top + lane_row + row, [row_max, total, expected]);
        }
        change_each(mma, &mut sums, |row, _, sum| head.of_query(sum, statistics[which(row)][1]));
        store(Of::Queries, sums);
    } else {
        // Two wide sums do not fit in registers together, so each then has a round. What the second
        // shares with the first stays in registers, so the lighter goes first.
        let rounds: &[&[Of]] =
            if tiles.is_narrow() { &[&[Of::Keys, Of::Values]] } else { &[&[Of::Values], &[Of::Keys]] };
        let which = |of: Of| usize::from(of == Of::Values);
        for &round in rounds {
            // The values' gradient does not read the values.
            load_staying(if round.contains(&Of::Keys) { 2 } else { 1 });
            let kept = round.iter().map(|&of| Kept::new(&zero_accumulators(b, mma, tiles.columns(which(of)))));
            let kept: Vec<Kept<'b>> = kept.collect();
            b.repeat(&div_ceil(head.shape(Of::Queries)[0], block), |step| {
                let first = step * block;
                b.when(head.masking.needs_block(&head.masking.needed_keys(first, block), top, ROWS), || {
                    let scores = score(first);
                    let statistics: Vec<_> = (0..block).map(|_| OnceCell::new()).collect();
                    let statistics = |column: u32| {
                        *statistics[column as usize].get_or_init(|| head.statistics(first + lane_column + column))
                    };
                    let mut weights = scores.clone();
                    change_each(mma, &mut weights, |_, column, score| statistics(column).weight(score));
                    for (&of, kept) in round.iter().zip(&kept) {
                        let mut factors = weights.clone();
                        if of == Of::Keys {
                            let of_weights = dots(1);
                            change_each(mma, &mut factors, |row, column, weight| {
                                let [score, of_weight] = [&scores, &of_weights].map(|all| value_of(all, row, column));
                                of_score(score, weight, of_weight, statistics(column).expected)
                            });
                        }
                        let mut sums = kept.get();
                        add_weighted(&mut sums, &mut factors, which(of));
                        kept.set(&sums);
                    }
                });
            });
            for (&of, kept) in round.iter().zip(&kept) {
                let mut sums = kept.get();
                change_each(mma, &mut sums, |_, _, sum| if of == Of::Keys { sum * head.scale } else { sum });
                store(of, sums);
            }
        }
    }
    cx.tile.set(Some([ROWS, block]));
}
