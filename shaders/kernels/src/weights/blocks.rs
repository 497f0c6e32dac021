//! Packs GGUF's blocks for a GPU, as rows of a word for each column. They are hardly larger than in the file.
//!
//! | Part | A word has |
//! |---|---|
//! | the low plane, then the high one | codes, as [`Planes`](tensorweft_graph::Planes) says |
//! | the halves | a block's `d`, and `dmin` above it |
//! | the scales, then the mins | those of four groups, if the format has them. A scale has 128 added |

use std::ops::Range;

use tensorweft_graph::{BlockFormat, UnpackedBlock, f16};

use super::packed::K_STEP;

/// The rows of each part.
pub(crate) struct Parts {
    pub(crate) low: Range<usize>,
    pub(crate) high: Range<usize>,
    pub(crate) halves: Range<usize>,
    pub(crate) scales: Range<usize>,
    pub(crate) mins: Range<usize>,
}

impl Parts {
    pub(crate) fn of(format: BlockFormat, k: usize) -> Self {
        let mut end = 0;
        let mut next = |rows: usize| {
            end += rows;
            end - rows..end
        };
        let steps = k / K_STEP as usize;
        let of_groups = if format.has_group_scales() { k / format.group() / 4 } else { 0 };
        Self {
            low: next(steps * format.planes().low_bits),
            high: next(steps * format.planes().high_bits),
            halves: next(k / format.weights()),
            scales: next(of_groups),
            mins: next(if format.has_mins() { of_groups } else { 0 }),
        }
    }
}

/// `column` gives the bytes of each of `n`.
pub(super) fn pack(format: BlockFormat, [k, n]: [usize; 2], column: impl Fn(usize) -> Vec<u8>) -> Vec<u32> {
    /// This is mostly a transposition, so columns move in bunches that fill a cache line.
    const COLUMNS: usize = 16;
    let (parts, planes) = (Parts::of(format, k), format.planes());
    let pitch = n.next_multiple_of(4);
    let mut words = vec![0; parts.mins.end * pitch];
    let mut block = UnpackedBlock::new(format);
    for first in (0..n).step_by(COLUMNS) {
        let bunch: Vec<Vec<u8>> = (first..n.min(first + COLUMNS)).map(&column).collect();
        for number in 0..k / format.weights() {
            for (at, bytes) in (first..).zip(&bunch) {
                block.read(&bytes[number * format.bytes()..]);
                avoid_zero_scales(&mut block);
                let mut put = |part: &Range<usize>, run: usize, values: &[u32]| {
                    let rows = (part.start + run * values.len()..part.end).zip(values);
                    rows.for_each(|(row, &value)| words[row * pitch + at] = value);
                };
                let steps = block.codes().chunks(K_STEP as usize);
                for (step, codes) in (number * steps.len()..).zip(steps) {
                    let packed = planes.pack(codes);
                    put(&parts.low, step, &packed[..planes.low_bits]);
                    put(&parts.high, step, &packed[planes.low_bits..planes.words()]);
                }
                put(&parts.halves, number, &[u32::from(block.d.to_bits()) | u32::from(block.dmin.to_bits()) << 16]);
                let quads = |bytes: [u8; 16]| [0, 1, 2, 3].map(|quad| u32::from_le_bytes(bytes.as_chunks().0[quad]));
                put(&parts.scales, number, &quads(block.scales.map(|scale| scale as u8 ^ 0x80))[..block.groups() / 4]);
                put(&parts.mins, number, &quads(block.mins)[..block.groups() / 4]);
            }
        }
    }
    words
}

/// Kernels divide a min by its scale, for a zero point. No weight changes.
fn avoid_zero_scales(block: &mut UnpackedBlock) {
    if !block.format.has_mins() {
        return;
    }
    let (len, is_flat) = (block.format.group(), block.d == f16::ZERO);
    for group in 0..block.groups() {
        if is_flat || block.scales[group] == 0 {
            block.scales[group] = 1;
            block.codes_mut()[group * len..][..len].fill(0);
        }
    }
    if is_flat {
        block.d = f16::ONE;
    }
}
