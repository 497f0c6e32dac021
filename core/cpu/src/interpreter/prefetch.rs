//! Prefetches the next block's memory while this one is worked on, a share at each pass. Otherwise the processor would
//! wait for memory in the first pass of each block, and memory for the processor in the others.

use arrayvec::ArrayVec;

use super::Tile;
use crate::block::CACHE_LINE;
use crate::simd::Simd;
use crate::strided::Strided;

const MOST_STREAMS: usize = 4;
/// Fewer elements are likely to be in a cache.
const LARGE: usize = 1 << 18;

pub(super) struct Prefetcher(ArrayVec<Stream, MOST_STREAMS>);

struct Stream {
    row: *const u8,
    /// In bytes: the place in the row, its length, and the distance to the next.
    at: usize,
    len: usize,
    pitch: usize,
    lines_per_pass: usize,
}

impl Prefetcher {
    pub fn suits(view: &Strided) -> bool {
        let moves = view.row_major_stride().is_some_and(|stride| stride > 0 || view.row_count() == 1);
        cfg!(target_arch = "x86_64") && moves && view.row_count().saturating_mul(view.columns) >= LARGE
    }

    /// Each stream is the start of a buffer, a view that [`Prefetcher::suits`], and the size of an element.
    #[inline]
    pub fn new<'a>(streams: impl Iterator<Item = (*const u8, &'a Strided, usize)>, tile: &Tile, passes: usize) -> Self {
        let stream = |(start, view, size): (*const u8, &Strided, usize)| {
            let (first, stride) =
                (view.at(tile.rows.start, tile.columns.start) as usize, view.row_major_stride().unwrap_or(0));
            let (skip, len) = if tile.rows.len() == 1 || stride == tile.columns.len() {
                (tile.len(), tile.len())
            } else {
                (tile.rows.len() * stride, tile.columns.len())
            };
            let lines_per_pass = (tile.len() * size).div_ceil(CACHE_LINE).div_ceil(passes);
            Stream {
                row: start.wrapping_add((first + skip) * size),
                at: 0,
                len: len * size,
                pitch: stride.max(len) * size,
                lines_per_pass,
            }
        };
        Self(streams.take(MOST_STREAMS).map(stream).collect())
    }

    #[inline]
    pub fn advance<S: Simd>(&mut self, simd: S) {
        for stream in &mut self.0 {
            for _ in 0..stream.lines_per_pass {
                simd.prefetch(stream.row.wrapping_add(stream.at).cast());
                stream.at += CACHE_LINE;
                if stream.at >= stream.len {
                    (stream.row, stream.at) = (stream.row.wrapping_add(stream.pitch), 0);
                }
            }
        }
    }
}
