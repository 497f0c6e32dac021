//! Transposes in registers. All are to be called inside [`Simd::run`].

use std::ops::Range;

use super::Simd;

/// Of the first `LANES` vectors.
#[inline(always)]
pub fn transposed<S: Simd>(simd: S, mut square: [S::Vector; 16]) -> [S::Vector; 16] {
    for _ in 0..S::LANES.ilog2() {
        let before = square;
        for pair in 0..S::LANES / 2 {
            [square[2 * pair], square[2 * pair + 1]] = simd.interleave(before[pair], before[pair + S::LANES / 2]);
        }
    }
    square
}

/// The first `LANES` vectors, each with its lanes joined, as the lanes of one.
#[inline(always)]
pub fn folded<S: Simd>(
    simd: S,
    mut square: [S::Vector; 16],
    join: impl Fn(S::Vector, S::Vector) -> S::Vector,
) -> S::Vector {
    for half in [8, 4, 2, 1] {
        for pair in 0..if half < S::LANES { half } else { 0 } {
            let [low, high] = simd.interleave(square[pair], square[pair + half]);
            square[pair] = join(low, high);
        }
    }
    square[0]
}

/// Reads a matrix along its rows and writes it along its columns, a vector at a time.
#[inline(always)]
pub fn transpose<S: Simd>(
    simd: S,
    [rows, columns]: [usize; 2],
    read_row: impl Fn(usize, Range<usize>) -> S::Vector,
    mut write_column: impl FnMut(usize, Range<usize>, S::Vector),
) {
    for top in (0..rows).step_by(S::LANES) {
        for side in (0..columns).step_by(S::LANES) {
            let height = S::LANES.min(rows - top);
            let width = S::LANES.min(columns - side);
            let mut square = [simd.splat(0.0); 16];
            for (down, vector) in square[..S::LANES].iter_mut().enumerate() {
                *vector = read_row(top + down.min(height - 1), side..side + width);
            }
            for (across, vector) in transposed(simd, square).into_iter().enumerate().take(S::LANES) {
                if across < width {
                    write_column(side + across, top..top + height, vector);
                }
            }
        }
    }
}
