//! Exact products of unsigned bytes with weights of signed ones, four steps of the depth to an instruction.
//!
//! Without VNNI, x86 adds pairs of products in 16 bits. Few pairs of weights are large enough to overflow that, and
//! the second of each such pair is moved to a list of extras, which take a step of their own.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Range;

use tensorweft_graph::{DType, Result, Storage};

use super::Stored;
use crate::block::Block;
use crate::context::Shared;
use crate::pool::Pool;
use crate::simd::Simd;
use crate::weights::filled;

/// In panels of `PANEL` columns. Each segment of the depth is padded with zeros to whole words.
pub struct ByteWeights {
    words: Block,
    pub columns: usize,
    /// The rows of words in a segment, and in a panel.
    steps: usize,
    pub rows: usize,
    /// By column, padded to whole panels: the sum of its levels, and its zero point.
    pub totals: Vec<i32>,
    pub zeros: Vec<i32>,
    /// By vector of columns.
    extras: Vec<Extras>,
}

#[derive(Default)]
struct Extras {
    /// The segment of each, and the offset within it.
    places: Vec<[u32; 2]>,
    words: Vec<u32>,
}

impl ByteWeights {
    /// The depth is in segments of `run`.
    pub fn pack<S: Simd>(simd: S, pool: &Pool, [levels, zeros]: &[Stored; 2], run: usize) -> Result<Self> {
        let (columns, steps, shift) =
            (levels.columns, run.div_ceil(4), if levels.dtype() == DType::U8 { 0x80 } else { 0 });
        let (rows, padded) = (levels.rows() / run * steps, columns.next_multiple_of(S::PANEL));
        let mut words = filled(pool, padded / S::PANEL, rows * S::PANEL, |panel, words| {
            for row in 0..levels.rows() {
                let (segment, at) = (row / run, row % run);
                let out = words[(segment * steps + at / 4) * S::PANEL..][..S::PANEL].iter_mut();
                out.zip(levels.row(row, panel * S::PANEL))
                    .for_each(|(word, [byte])| *word |= u32::from(byte ^ shift) << (at % 4 * 8));
            }
        })?;
        let mut zeros: Vec<i32> =
            zeros.row(0, 0).map(|zero| f32::from_le_bytes(zero) as i32 - i32::from(shift)).collect();
        zeros.resize(padded, 0);
        let (mut totals, mut extras) = (vec![0i32; padded], Vec::new());
        extras.resize_with(padded / S::LANES, Extras::default);
        for (number, lanes) in
            bytemuck::cast_slice_mut::<u8, u32>(words.bytes_mut()).chunks_exact_mut(S::LANES).enumerate()
        {
            let row = number / S::TILE_VECTORS;
            let vector = row / rows * S::TILE_VECTORS + number % S::TILE_VECTORS;
            for (total, &word) in totals[vector * S::LANES..].iter_mut().zip(&*lanes) {
                *total = total.wrapping_add(fields(word).iter().sum());
            }
            if simd.dot_saturates() && lanes.iter().fold(0, |any, &word| any | overflowing(word)) != 0 {
                extras[vector].places.push([row % rows / steps, row % steps * 4].map(|place| place as u32));
                extras[vector].words.extend(lanes.iter().map(|&word| word & overflowing(word)));
                lanes.iter_mut().for_each(|word| *word &= !overflowing(*word));
            }
        }
        Ok(Self { words, columns, steps, rows, totals, zeros, extras })
    }

    pub fn byte_len(&self) -> usize {
        self.words.bytes().len() + self.extras.iter().map(|extras| size_of_val(&extras.words[..])).sum::<usize>()
    }

    /// Spreads the fetching of the panels from `panel` on, which need not exist, over the products of `height` rows with as many.
    pub fn ahead<S: Simd>(&self, panel: usize, height: usize) -> Ahead {
        let next = self.words.bytes().as_ptr().cast::<f32>().wrapping_add(panel * self.rows * S::PANEL);
        Ahead { next: next.into(), step: S::PANEL.div_ceil(height.div_ceil(S::TILE_ROWS)).min(16) }
    }

    /// Writes the product of `left` and a panel to `out`, whose rows are `stride` apart and are this task's own.
    /// It calls `before` with the rows of each tile.
    pub fn multiply<S: Simd>(
        &self,
        simd: S,
        left: &Left,
        panel: usize,
        finish: &Finish,
        (out, stride): (Shared<f32>, usize),
        before: impl Fn(Range<usize>),
    ) {
        let (width, height) = (S::PANEL.min(self.columns - panel * S::PANEL), left.rows.len());
        let furthest = |offsets: &[usize]| offsets.iter().copied().max().unwrap_or(0);
        assert!(left.segments.len() * self.steps == self.rows);
        let out = out.part(0, (height - 1) * stride + width).as_ptr();
        assert!(furthest(left.rows) + furthest(left.segments) + 4 * self.steps <= left.data.len());
        let words = &bytemuck::cast_slice(self.words.bytes())[panel * self.rows * S::PANEL..][..self.rows * S::PANEL];
        let job = Job {
            left,
            words,
            steps: self.steps,
            extras: &self.extras[panel * S::TILE_VECTORS..],
            finish,
            width,
            stride,
        };
        let tiles = height.div_ceil(S::TILE_ROWS);
        let (least, taller) = (height / tiles, height % tiles);
        let start = |tile: usize| tile * least + tile.min(taller);
        for rows in (0..tiles).map(|tile| start(tile)..start(tile + 1)) {
            before(rows.clone());
            macro_rules! choose { ($($m:literal)*) => {
                    match (rows.len(), simd.has_fused_dot(), width > 2 * S::LANES) {$(
                        ($m, true, true) if const { S::TILE_VECTORS > 2 } => tile::<S, $m, 4, true>,
                        ($m, _, true) if const { S::TILE_VECTORS > 2 } => tile::<S, $m, 4, false>,
                        ($m, true, _) if const { S::MAY_FUSE_DOT } => tile::<S, $m, 2, true>,
                        ($m, ..) if const { S::TILE_ROWS >= $m } => tile::<S, $m, 2, false>,
                    )*
                        _ => unreachable!("the rows fit a tile"),
                    }
                };
            }
            // SAFETY: the assertions above cover every row, segment and result, and a fused tile has its instruction.
            unsafe { choose!(1 2 3 4 5 6)(simd, &job, rows.start, out.add(rows.start * stride)) };
        }
    }
}

fn fields(word: u32) -> [i32; 4] {
    word.to_le_bytes().map(|byte| (byte as i8).into())
}

/// A mask of the second weight of each pair that could overflow.
fn overflowing(word: u32) -> u32 {
    let [a, b, c, d] = fields(word);
    (u32::from((a + b).abs() > 128) * 0xff00) | (u32::from((c + d).abs() > 128) * 0xff00_0000)
}

/// Row `r` is, for each segment `s`, the bytes at `rows[r] + segments[s]`. Whole words are read.
pub struct Left<'a> {
    pub data: &'a [u8],
    pub rows: &'a [usize],
    pub segments: &'a [usize],
    pub ahead: &'a Ahead,
}

/// Weights that are asked for while others are multiplied: where the next of them are, and how many words each step takes.
pub struct Ahead {
    next: Cell<*const f32>,
    step: usize,
}

/// What happens to sums in registers. Each list is by column, from the panel's first, unless it says otherwise.
pub struct Finish<'a> {
    /// Where the sums start.
    pub offsets: &'a [i32],
    /// The product of a number for each row and one for each column is added.
    pub outer: Option<[&'a [i32]; 2]>,
    /// With these, a sum becomes the float `sum · factor + addend`; without, it stays an i32.
    pub affine: Option<[&'a [f32]; 2]>,
}

struct Job<'a> {
    left: &'a Left<'a>,
    words: &'a [f32],
    steps: usize,
    extras: &'a [Extras],
    finish: &'a Finish<'a>,
    width: usize,
    stride: usize,
}

/// # Safety
/// `M` rows from `first` are readable, and as many at `out` are writable. With `FUSED`, the processor has that dot.
unsafe fn tile<S: Simd, const M: usize, const V: usize, const FUSED: bool>(
    simd: S,
    job: &Job,
    first: usize,
    out: *mut f32,
) {
    // SAFETY: the caller vouches for the rows and the instruction, and `words` has a row for each step.
    run::<S, FUSED>(
        simd,
        #[inline(always)]
        move || unsafe {
            let (Job { left, finish, .. }, zero) = (job, simd.splat(0.0));
            let rows: [*const u8; M] = std::array::from_fn(|row| left.data.as_ptr().add(left.rows[first + row]));
            let (mut sums, mut panel) = ([[zero; V]; M], job.words.as_ptr());
            for sums in &mut sums {
                for (vector, sum) in sums.iter_mut().enumerate() {
                    *sum = lanes(simd, bytemuck::cast_slice(finish.offsets), vector);
                }
            }
            let (mut ahead, ahead_step) = (left.ahead.next.get(), left.ahead.step);
            for &segment in left.segments {
                for at in (0..job.steps).map(|step| segment + 4 * step) {
                    simd.prefetch(ahead);
                    ahead = ahead.wrapping_add(ahead_step);
                    let mut right = [zero; V];
                    for (vector, right) in right.iter_mut().enumerate() {
                        *right = simd.load(panel.add(vector * S::LANES), S::LANES);
                    }
                    for (sums, row) in sums.iter_mut().zip(rows) {
                        let left = simd.splat(row.add(at).cast::<f32>().read_unaligned());
                        for (sum, right) in sums.iter_mut().zip(right) {
                            *sum = if FUSED { simd.fused_dot(*sum, left, right) } else { simd.dot(*sum, left, right) };
                        }
                    }
                    panel = panel.add(S::PANEL);
                }
            }
            left.ahead.next.set(ahead);
            macro_rules! extras { ($($vector:literal)*) => {$(
                if const { !FUSED && S::MAY_FUSE_DOT && V > $vector } {
                    let Extras { places, words } = &job.extras[$vector];
                    for (number, &[segment, at]) in places.iter().enumerate() {
                        let right = lanes(simd, bytemuck::cast_slice(words), number);
                        let at = left.segments[segment as usize] + at as usize;
                        for (sums, row) in sums.iter_mut().zip(rows) {
                            sums[$vector % V] = simd.dot(sums[$vector % V], simd.splat(row.add(at).cast::<f32>().read_unaligned()), right);
                        }
                    }
                }
            )*};
        }
            extras!(0 1 2 3);
            if let Some([by_row, by_column]) = finish.outer.map(|lists| lists.map(bytemuck::cast_slice::<i32, f32>)) {
                for (row, sums) in sums.iter_mut().enumerate() {
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        *sum =
                            simd.mul_add_words(simd.splat(by_row[first + row]), lanes(simd, by_column, vector), *sum);
                    }
                }
            }
            if let Some([factors, addends]) = finish.affine {
                for sums in &mut sums {
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        *sum = simd.add(
                            simd.mul(simd.word_to_float(*sum), lanes(simd, factors, vector)),
                            lanes(simd, addends, vector),
                        );
                    }
                }
            }
            let mut partial = [0.0; 64];
            for (row, sums) in sums.iter().enumerate() {
                let (out, whole) = (out.add(row * job.stride), job.width == V * S::LANES);
                let to = if whole { out } else { partial.as_mut_ptr() };
                for (vector, &sum) in sums.iter().enumerate() {
                    simd.store(to.add(vector * S::LANES), sum, S::LANES);
                }
                if !whole {
                    out.copy_from_nonoverlapping(to, job.width);
                }
            }
        },
    );
}

#[inline(always)]
fn run<S: Simd, const FUSED: bool>(simd: S, work: impl FnOnce()) {
    if FUSED { simd.run_fused(work) } else { simd.run(work) }
}

#[inline(always)]
fn lanes<S: Simd>(simd: S, list: &[f32], vector: usize) -> S::Vector {
    simd.read(&list[vector * S::LANES..][..S::LANES])
}
