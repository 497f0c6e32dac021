//! Hands a warp's accumulators to the epilogue. They pass through workgroup memory, 16 rows at a time, so that the
//! epilogue is written once, takes four neighbouring columns as in every other kernel, and stores whole lines.

use super::Accumulators;
use crate::ir::{Mem, Mma, Type, Val};

/// Words after each row, against bank conflicts.
const PADDING: u32 = 8;

/// The words that this many warps need for accumulators of `columns` columns each.
pub(super) fn words(warps: u32, columns: u32) -> u32 {
    warps * Mma::ROWS * (columns + PADDING)
}

/// `accumulators` holds rows of fragments. `finish` gets a row and a column within them, and the four values from
/// there. It starts with a barrier, so `memory` may have been in use until now.
pub(super) fn run<'b>(
    mma: Mma,
    memory: Mem<'b>,
    accumulators: &[Vec<Accumulators<'b>>],
    finish: impl FnOnce(Val<'b>, Val<'b>, &[Val<'b>]),
) {
    let b = accumulators[0][0][0].builder;
    let fragment = mma.fragments()[2];
    let columns = accumulators[0].len() as u32 * mma.columns();
    let (lane, top, pitch) = (b.thread() % mma.warp(), b.thread() / mma.warp() * Mma::ROWS, columns + PADDING);
    let (lane_row, lane_column) = fragment.of_lane(lane);
    let run = if fragment.of_value(1) == (0, 1) { 2 } else { 1 };
    let first = ((top + lane_row) * pitch + lane_column) / run;
    let is_float = mma.accumulator() == Type::F32;
    let to_word = |acc: Val<'b>| if is_float { acc.bits() } else { acc };
    let from_word = |word: Val<'b>| if is_float { word.as_float() } else { word };
    b.repeat(accumulators.len() as u32, |block| {
        b.barrier();
        for (number, accumulators) in (0u32..).zip(accumulators) {
            b.when(block.equals(number), || {
                let places = (0..accumulators.len()).flat_map(|tile| (0..fragment.values()).map(move |at| (tile, at)));
                for (tile, value) in places {
                    if value % run == 0 {
                        let (row, column) = fragment.of_value(value);
                        let values =
                            accumulators[tile][value as usize..][..run as usize].iter().map(|&acc| to_word(acc));
                        let offset = row * pitch + tile as u32 * mma.columns() + column;
                        memory.store(first + offset / run, &values.collect::<Vec<_>>());
                    }
                }
            });
        }
        b.barrier();
        b.repeat(Mma::ROWS * columns / 4 / mma.warp(), |round| {
            let at = round * mma.warp() + lane;
            let (row, quad) = (at / (columns / 4), at % (columns / 4));
            let values: Vec<Val<'b>> =
                memory.load((top + row) * (pitch / 4) + quad, 4).into_iter().map(from_word).collect();
            finish(block * Mma::ROWS + row, quad * 4, &values);
        });
    });
}
