//! Exact int8 GEMM: u8 activations times s8 weights, four steps of K to an instruction.
//!
//! Without VNNI, x86 adds pairs of products in 16 bits. Few pairs of weights are large enough to overflow that, and
//! the second of each such pair is moved to a list of extras, which take a step of their own.
#![allow(unsafe_code)]

mod micro;
#[cfg(target_arch = "x86_64")]
mod tiled;
mod unit;

use std::cell::Cell;
use std::sync::OnceLock;

use tensorweft_graph::{DType, Result, Storage};

pub use self::micro::Finish;
pub use self::unit::{STRIP, STRIP_RESULTS, Unit};
use super::Stored;
use crate::block::Block;
use crate::context::{Shared, chunks};
use crate::pool::Pool;
use crate::simd::Simd;
use crate::weights::filled;

/// Rows of words after the last panel, which a tile may read.
const SLACK: usize = 15;

/// In panels of `PANEL` columns. Each segment of K is padded with zeros to whole words.
pub struct ByteWeights {
    words: Block,
    pub columns: usize,
    /// The rows of words in a segment, and in a panel.
    steps: usize,
    pub rows: usize,
    /// By column, padded to whole panels: the sum of its quantised values, and its zero point.
    pub totals: Vec<i32>,
    pub zeros: Vec<i32>,
    /// By vector of columns.
    extras: Vec<Extras>,
}

#[derive(Default)]
pub struct Extras {
    /// The segment of each, and the offset within it.
    places: Vec<[u32; 2]>,
    words: Vec<u32>,
}

impl ByteWeights {
    /// K is in segments of `run`.
    pub fn pack<S: Simd>(simd: S, pool: &Pool, [quants, zeros]: &[Stored; 2], run: usize) -> Result<Self> {
        let columns = quants.columns;
        let steps = run.div_ceil(4);
        let shift = if quants.dtype() == DType::U8 { 0x80 } else { 0 };
        let rows = quants.rows() / run * steps;
        let padded = columns.next_multiple_of(S::PANEL);
        let found: Vec<OnceLock<_>> = (0..padded / S::PANEL).map(|_| OnceLock::new()).collect();
        let words = filled(pool, found.len(), rows * S::PANEL, SLACK * S::PANEL, |panel, words| {
            let k_ranges = chunks(0..quants.rows(), run).flat_map(|segment| chunks(segment, 4));
            for (k_ranges, out) in k_ranges.zip(words.chunks_exact_mut(S::PANEL)) {
                quants.words(k_ranges, panel * S::PANEL, shift, out);
            }
            found[panel].get_or_init(|| survey(simd, words, steps));
        })?;
        let mut zeros: Vec<i32> =
            zeros.row(0, 0).map(|zero| f32::from_le_bytes(zero) as i32 - i32::from(shift)).collect();
        zeros.resize(padded, 0);
        let (mut totals, mut extras) = (Vec::new(), Vec::new());
        for (panel_totals, panel_extras) in found.into_iter().filter_map(OnceLock::into_inner) {
            totals.extend(panel_totals);
            extras.extend(panel_extras);
        }
        Ok(Self { words, columns, steps, rows, totals, zeros, extras })
    }

    pub fn byte_len(&self) -> usize {
        self.words.bytes().len() + self.extras.iter().map(|extras| size_of_val(&extras.words[..])).sum::<usize>()
    }

    /// Spreads prefetches of panels from `panel` on, which need not exist, over GEMMs of `height` rows with as many.
    pub fn prefetcher<S: Simd>(&self, panel: usize, height: usize) -> Prefetcher {
        let next = self.words.bytes().as_ptr().cast::<f32>().wrapping_add(panel * self.rows * S::PANEL);
        Prefetcher { next: next.into(), step: S::PANEL.div_ceil(height.div_ceil(S::TILE_ROWS)).min(16) }
    }

    /// Writes the product of `left` and a panel to `out`, whose rows are `stride` apart and are this task's own.
    pub fn multiply<S: Simd>(
        &self,
        simd: S,
        left: &Left,
        panel: usize,
        finish: &Finish,
        (out, stride): (Shared<f32>, usize),
    ) {
        let (width, height) = (S::PANEL.min(self.columns - panel * S::PANEL), left.rows.len());
        assert!(left.segments.len() * self.steps == self.rows);
        let out = out.part(0, (height - 1) * stride + width).as_ptr();
        assert!(left.reach + 4 * self.steps <= left.data.len());
        let words = &bytemuck::cast_slice(self.words.bytes())[panel * self.rows * S::PANEL..][..self.rows * S::PANEL];
        let args = micro::MicroKernelArgs {
            left,
            words,
            steps: self.steps,
            extras: &self.extras[panel * S::TILE_VECTORS..][..S::TILE_VECTORS],
            finish,
            out,
            width,
            stride,
        };
        // SAFETY: the assertions above cover every row, segment and result, and `survey` found the extras among the steps.
        unsafe { micro::multiply(simd, &args) };
    }
}

/// Sums a panel's columns, and takes out its extras.
fn survey<S: Simd>(simd: S, words: &mut [u32], steps: usize) -> (Vec<i32>, Vec<Extras>) {
    let (mut totals, mut extras) = (vec![0i32; S::PANEL], Vec::new());
    extras.resize_with(S::TILE_VECTORS, Extras::default);
    simd.run(
        #[inline(always)]
        || {
            for (row, words) in words.chunks_exact_mut(S::PANEL).enumerate() {
                let mut masks = [0; 64];
                for ((total, mask), &word) in totals[..S::PANEL].iter_mut().zip(&mut masks).zip(&*words) {
                    let field = |place: u32| (word << (24 - 8 * place)) as i32 >> 24;
                    let (low, high) = (field(0) + field(1), field(2) + field(3));
                    *total = total.wrapping_add(low + high);
                    // The second weight of each pair that could overflow.
                    *mask = (u32::from(low.abs() > 128) * 0xff00) | (u32::from(high.abs() > 128) * 0xff00_0000);
                }
                let vectors = words.chunks_exact_mut(S::LANES).zip(masks.chunks_exact(S::LANES)).zip(&mut extras);
                for ((words, masks), extras) in vectors.filter(|_| simd.dot_saturates()) {
                    if masks.iter().fold(0, |any, mask| any | mask) != 0 {
                        extras.places.push([row / steps, row % steps * 4].map(|place| place as u32));
                        extras.words.extend(words.iter().zip(masks).map(|(word, mask)| word & mask));
                        words.iter_mut().zip(masks).for_each(|(word, mask)| *word &= !mask);
                    }
                }
            }
        },
    );
    (totals, extras)
}

/// Row `r` is, for each segment `s`, the bytes at `rows[r] + segments[s]`. Whole words are read.
pub struct Left<'a> {
    data: &'a [u8],
    rows: &'a [usize],
    segments: &'a [usize],
    /// Where the furthest segment starts.
    reach: usize,
    prefetcher: &'a Prefetcher,
}

impl<'a> Left<'a> {
    pub fn new(data: &'a [u8], rows: &'a [usize], segments: &'a [usize], prefetcher: &'a Prefetcher) -> Self {
        let furthest = |offsets: &[usize]| offsets.iter().copied().max().unwrap_or(0);
        Self { data, rows, segments, reach: furthest(rows) + furthest(segments), prefetcher }
    }
}

/// Weights that are prefetched while others are multiplied: where the next are, and the words in each step.
pub struct Prefetcher {
    next: Cell<*const f32>,
    step: usize,
}
