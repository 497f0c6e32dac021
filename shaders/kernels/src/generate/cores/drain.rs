//! Hands a warp's sums to the epilogue. They pass through workgroup memory, 16 rows at a time, so that the epilogue is
//! written once, takes four neighbouring columns as in every other kernel, and stores whole lines.

use super::Sums;
use crate::ir::{Mem, Mma, Type, Val};

/// Words after each row, against bank conflicts.
const PADDING: u32 = 8;

/// The words that this many warps need for sums of `columns` columns each.
pub(super) fn words(warps: u32, columns: u32) -> u32 {
    warps * Mma::ROWS * (columns + PADDING)
}

/// `sums` holds rows of fragments. `finish` gets a row and a column within them, and the four sums from there.
/// It starts with a barrier, so `memory` may have been in use until now.
pub(super) fn drain<'b>(
    mma: Mma,
    memory: Mem<'b>,
    sums: &[Vec<Sums<'b>>],
    finish: impl FnOnce(Val<'b>, Val<'b>, &[Val<'b>]),
) {
    let (b, fragment, columns) = (sums[0][0][0].builder, mma.fragments()[2], sums[0].len() as u32 * mma.columns());
    let (lane, top, pitch) = (b.thread() % mma.warp(), b.thread() / mma.warp() * Mma::ROWS, columns + PADDING);
    let (own_row, own_column) = fragment.of_lane(lane);
    let run = if fragment.of_value(1) == (0, 1) { 2 } else { 1 };
    let first = ((top + own_row) * pitch + own_column) / run;
    let is_float = mma.accumulator() == Type::F32;
    let to_word = |sum: Val<'b>| if is_float { sum.bits() } else { sum };
    let from_word = |word: Val<'b>| if is_float { word.as_float() } else { word };
    b.repeat(sums.len() as u32, |block| {
        b.barrier();
        for (number, sums) in (0u32..).zip(sums) {
            b.when(block.equals(number), || {
                for (tile, value) in (0..sums.len()).flat_map(|tile| (0..fragment.values()).map(move |at| (tile, at))) {
                    if value % run == 0 {
                        let (row, column) = fragment.of_value(value);
                        let values = sums[tile][value as usize..][..run as usize].iter().map(|&sum| to_word(sum));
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
