//! The int8 GEMM on AMX, which reads the panels as they are, and the left rows at one stride.

use tensorweft_graph::Storage;

use super::micro::lanes;
use super::{ByteWeights, Finish, Left};
use crate::context::Shared;
use crate::simd::{Avx512, Simd, TILE, Tiles};

/// The most rows at a time.
pub const ROWS: usize = 2 * TILE;
/// A task may keep a copy of all its rows, so the words in one are bounded.
const LONGEST: usize = 8 << 10;

/// [`ROWS`] left rows of whole tiles, which are `stride` words apart. The first `height` matter.
pub struct Rows<'a> {
    words: &'a [f32],
    stride: usize,
    height: usize,
}

impl ByteWeights {
    /// Whether tiles are the faster for a GEMM of so many rows.
    pub fn suits_tiles(&self, height: usize) -> bool {
        height >= 4 && (TILE / 2..=LONGEST).contains(&self.rows)
    }

    /// The words that [`ByteWeights::arrange`] needs. Rows are an odd number of cache lines, so that they use all the sets.
    pub fn arranged_len(&self) -> usize {
        ROWS * (self.rows.next_multiple_of(TILE) | TILE)
    }

    /// The rows where they lie, if tiles can be loaded from there, and else in `room`, which may be `filled` already.
    pub fn arrange<'a>(&self, simd: Avx512, left: &Left<'a>, room: &'a mut [f32], filled: bool) -> Rows<'a> {
        let (height, first) = (left.rows.len(), left.rows[0]);
        let stride = left.rows.get(1).map_or(0, |second| second.saturating_sub(first));
        if left.segments == [0]
            && self.rows.is_multiple_of(TILE)
            && stride.is_multiple_of(4 * TILE)
            && left.rows.iter().enumerate().all(|(row, &start)| start == first + row * stride)
            && let Some(bytes) = left.data.get(first..first + (ROWS - 1) * stride + 4 * self.rows)
            && let Ok(words) = bytemuck::try_cast_slice(bytes)
        {
            return Rows { words, stride: stride / 4, height };
        }
        let (room, stride) = (&mut room[..self.arranged_len()], self.arranged_len() / ROWS);
        simd.run(
            #[inline(always)]
            || {
                for (out, row) in room.chunks_exact_mut(stride).zip(left.rows).filter(|_| !filled) {
                    simd.write(&mut out[self.rows..self.rows.next_multiple_of(TILE)], simd.splat(0.0));
                    for (number, segment) in left.segments.iter().enumerate() {
                        let from = left.data[row + segment..][..4 * self.steps].as_ptr().cast::<f32>();
                        let out = &mut out[number * self.steps..][..self.steps];
                        for (at, out) in out.chunks_mut(TILE).enumerate() {
                            // SAFETY: `from` is as long as the segment, and AVX-512 loads need no alignment.
                            simd.write(out, unsafe { simd.load(from.add(at * TILE), out.len()) });
                        }
                    }
                }
            },
        );
        Rows { words: room, stride, height }
    }

    /// Like [`ByteWeights::multiply`]. `acc` is working memory.
    #[expect(clippy::too_many_arguments)]
    pub fn multiply_tiles(
        &self,
        (simd, tiles): (Avx512, &Tiles),
        rows: &Rows,
        prefetcher: &super::Prefetcher,
        panel: usize,
        finish: &Finish,
        (out, stride): (Shared<f32>, usize),
        acc: &mut [f32],
    ) {
        const PANEL: usize = Avx512::PANEL;
        let (width, steps, tall) =
            (PANEL.min(self.columns - panel * PANEL), self.rows.div_ceil(TILE), rows.height > TILE);
        // The last step may reach past the panel, where the left rows have zeros.
        let words: &[f32] =
            &bytemuck::cast_slice(self.words.bytes())[panel * self.rows * PANEL..][..steps * TILE * PANEL];
        let out = out.part(0, (rows.height - 1) * stride + width).as_ptr();
        let mut next = prefetcher.next.get();
        for column in (0..width).step_by(2 * TILE) {
            tiles.zero_square();
            for step in 0..steps {
                // SAFETY: `arrange` gave whole tiles of all rows, and `words` has those of the panel.
                unsafe {
                    let (left, right) =
                        (rows.words.as_ptr().add(step * TILE), words.as_ptr().add(step * TILE * PANEL + column));
                    tiles.load::<4>(left, rows.stride);
                    tiles.load::<6>(right, PANEL);
                    tiles.add_bytes::<0, 4, 6>();
                    tiles.load::<7>(right.add(TILE), PANEL);
                    tiles.add_bytes::<1, 4, 7>();
                    if tall {
                        tiles.load::<5>(left.add(TILE * rows.stride), rows.stride);
                        tiles.add_bytes::<2, 5, 6>();
                        tiles.add_bytes::<3, 5, 7>();
                    }
                }
                for _ in 0..prefetcher.step {
                    simd.prefetch(next);
                    next = next.wrapping_add(TILE);
                }
            }
            tiles.store_square(&mut acc[column..], PANEL, tall);
        }
        prefetcher.next.set(next);
        simd.run(
            #[inline(always)]
            || {
                let offsets: [_; 4] =
                    std::array::from_fn(|vector| lanes(simd, bytemuck::cast_slice(finish.offsets), vector));
                for (row, acc) in acc.chunks_exact(PANEL).take(rows.height).enumerate() {
                    let mut row_acc = offsets;
                    for (vector, sum) in row_acc.iter_mut().enumerate() {
                        *sum = simd.add_words(*sum, lanes(simd, acc, vector));
                    }
                    // SAFETY: the part taken above holds the row.
                    unsafe { finish.store(simd, [row_acc], row, out.add(row * stride), [width, stride]) };
                }
            },
        );
    }

    /// Like [`ByteWeights::prefetcher`], but a step is counted in cache lines.
    pub fn tile_prefetcher(&self, panel: usize, height: usize) -> super::Prefetcher {
        super::Prefetcher {
            step: (2 * TILE).div_ceil(height.div_ceil(ROWS)),
            ..self.prefetcher::<Avx512>(panel, height)
        }
    }
}
