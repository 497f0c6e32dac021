//! The gradients of attention. A task packs one head's keys and values, and takes its queries a block at a time: their
//! weights are computed again, and go through all five GEMMs while they are in cache.
//!
//! The gradients of the keys and the values are summed transposed, so that the weights are a right operand, which needs
//! no transposition.

use std::ops::Range;

use tensorweft_compiler::{Access, BufferId};
use tensorweft_graph::{MASKED, Result, Sizes};

use super::Bound;
use super::matmul::loader;
use super::scoring::{Scoring, pitch_for};
use crate::context::{Context, Scratch, chunks};
use crate::epilogue::Target;
use crate::gemm::{Left, Panels, multiply};
use crate::interpreter::{Formula, Tile};
use crate::simd::{Simd, transpose};

/// Queries taken at a time: a multiple of the micro-kernel's rows, and the K of the keys' and values' gradients.
const QUERIES: usize = 48;
/// Added to the rows of those gradients, so that they do not fall into the same sets of the cache.
const ROW_PADDING: usize = 16;

pub struct AttentionGradient {
    scoring: Scoring,
    /// The transposed keys, the transposed values, and the keys.
    packed: [(Panels, BufferId); 3],
    results: Formula,
    of_results: Formula,
    /// The queries of one head.
    height: usize,
    /// Where the rows of a transposed block of queries, or of their results' gradients, start.
    transposed_rows: Vec<usize>,
}

impl AttentionGradient {
    pub fn new<S: Simd>([q, k, v, y, g]: &[Access; 5], scoring: Scoring, sizes: &Sizes) -> Result<Self> {
        let batch_axes = k.view.shape.len() - 2;
        let swapped: Vec<usize> = (0..batch_axes).chain([batch_axes + 1, batch_axes]).collect();
        let transposed = |x: &Access| Panels::new::<S>(&x.view.permute(&swapped), batch_axes, sizes);
        let keys = Panels::new::<S>(&k.view, batch_axes, sizes)?;
        let packed = [(transposed(k)?, k.buffer), (transposed(v)?, v.buffer), (keys, k.buffer)];
        Ok(Self {
            scoring,
            results: loader(y, sizes)?,
            of_results: loader(g, sizes)?,
            height: q.view.shape[batch_axes].size_at(sizes)?,
            transposed_rows: (0..packed[0].0.k.max(packed[1].0.k)).map(|row| row * QUERIES).collect(),
            packed,
        })
    }

    fn run_head<S: Simd>(&self, context: &Context<S>, head: usize, scratch: &mut Scratch) {
        let Scratch { floats, spare_floats, registers, .. } = scratch;
        let simd = context.simd;
        let [(key_columns, _), (value_columns, _), _] = &self.packed;
        let (heads, tokens) = (key_columns.batches, key_columns.columns());
        let (head_dim, width) = (key_columns.k, value_columns.k);
        let widest = head_dim.max(width);
        let sum_pitch = tokens + ROW_PADDING;
        let lens = self.packed.each_ref().map(|(panels, _)| panels.per_matrix() * panels.panel_len());
        // A target that starts within its first row reaches into one more.
        let [transposed_keys, transposed_values, keys, of_keys, of_values] =
            spare_floats.take([lens[0], lens[1], lens[2], (head_dim + 1) * sum_pitch, (width + 1) * sum_pitch]);
        for ((panels, buffer), out) in self.packed.iter().zip([&mut *transposed_keys, transposed_values, keys]) {
            let of_head = head * panels.per_matrix()..(head + 1) * panels.per_matrix();
            panels.pack(simd, context.read(*buffer), of_head, out);
        }
        of_keys.fill(0.0);
        of_values.fill(0.0);

        let [weights, of_scores, bias, panels, queries, of_results, small] = floats.take([
            QUERIES * pitch_for(tokens),
            QUERIES * pitch_for(tokens),
            if self.scoring.has_bias() { QUERIES * tokens } else { 0 },
            QUERIES * tokens.next_multiple_of(S::PANEL),
            QUERIES * head_dim,
            QUERIES * width,
            (QUERIES + 1) * widest,
        ]);
        for rows in chunks(head * self.height..(head + 1) * self.height, QUERIES) {
            let count = rows.len();
            let gemm = |data: &[f32], stride: usize, run: usize, panels: &[f32], target: &Target| {
                let offsets: [usize; QUERIES] = std::array::from_fn(|row| row * stride);
                multiply(simd, &Left { data, rows: &offsets[..count], segments: &[0], run }, panels, target);
            };
            let queries = &mut queries[..count * head_dim];
            let of_results = &mut of_results[..count * width];
            self.scoring.load_queries(context, rows.start, head_dim, queries, registers);
            self.of_results.fill(context, rows.start * width, width, of_results, registers);
            self.results.fill(context, rows.start * width, width, &mut small[..count * width], registers);
            let needed = self.scoring.keys_for(context, rows.clone(), registers);
            let needed = needed.start / S::PANEL * S::PANEL..needed.end;
            let pitch = pitch_for(needed.len());

            let target = Target::plain(weights, count, needed.len(), pitch);
            gemm(queries, head_dim, head_dim, &transposed_keys[needed.start * head_dim..], &target);
            self.scoring.mask(context, rows.clone(), needed.clone(), [weights, bias], registers);
            let mut is_hidden = [false; QUERIES];
            for (is_hidden, scores) in is_hidden.iter_mut().zip(weights.chunks_exact(pitch)).take(count) {
                *is_hidden = scores.iter().all(|&score| score <= MASKED);
            }
            let mut scales = [0.0; QUERIES];
            self.scoring.exponentiate(simd, weights, pitch, &mut scales[..count]);
            let target = Target::plain(of_scores, count, needed.len(), pitch);
            gemm(of_results, width, width, &transposed_values[needed.start * width..], &target);
            for row in 0..count {
                let [weights, of_scores] =
                    [&mut *weights, of_scores].map(|all| &mut all[row * pitch..][..needed.len()]);
                let result_and_gradient = [&*small, of_results].map(|all| &all[row * width..][..width]);
                through_softmax(simd, weights, of_scores, scales[row], result_and_gradient);
                // A mask takes the place of its score, and only a row with nothing else gives it any weight.
                if is_hidden[row] {
                    of_scores.fill(0.0);
                }
            }

            // A part of K is one run of memory only within a panel.
            let at_once = if needed.len() == tokens { head_dim } else { S::PANEL };
            for columns in chunks(0..head_dim, at_once.max(1)) {
                let target = Target::plain(&mut small[columns.start..], count, columns.len(), head_dim);
                gemm(
                    of_scores,
                    pitch,
                    needed.len(),
                    &keys[columns.start * tokens + needed.start * S::PANEL..],
                    &target,
                );
            }
            let of_queries = &mut small[..count * head_dim];
            simd.run(
                #[inline(always)]
                || of_queries.iter_mut().for_each(|x| *x *= self.scoring.scale),
            );
            self.scoring.sink.store(context, &flat(rows.start * head_dim, of_queries.len()), of_queries, registers);

            for (left, columns, right, sums) in
                [(&*queries, head_dim, &*of_scores, &mut *of_keys), (of_results, width, weights, of_values)]
            {
                if columns > 0 {
                    copy_transposed(simd, [count, columns], (left, columns), (small, QUERIES));
                    pack::<S>(right, [count, needed.len()], pitch, panels);
                    let left = Left { data: small, rows: &self.transposed_rows[..columns], segments: &[0], run: count };
                    let target = Target::plain(&mut sums[needed.start..], columns, needed.len(), sum_pitch);
                    multiply(simd, &left, panels, &target.added_to());
                }
            }
        }

        let first_of_keys = heads * self.height * head_dim;
        let first_of_values = first_of_keys + heads * tokens * head_dim;
        for (first, columns, sums) in [(first_of_keys, head_dim, of_keys), (first_of_values, width, of_values)] {
            for block in chunks(0..tokens, QUERIES).filter(|_| columns > 0) {
                let out = &mut small[..block.len() * columns];
                copy_transposed(simd, [columns, block.len()], (&sums[block.start..], sum_pitch), (out, columns));
                let tile = flat(first + (head * tokens + block.start) * columns, out.len());
                self.scoring.sink.store(context, &tile, out, registers);
            }
        }
    }
}

/// A run of the vector that holds the results.
fn flat(start: usize, len: usize) -> Tile {
    Tile { rows: 0..1, columns: start..start + len }
}

/// Scales one row's `weights` to a total of one, and turns their gradients into those of the scores.
#[inline(never)]
fn through_softmax<S: Simd>(simd: S, weights: &mut [f32], gradients: &mut [f32], scale: f32, [y, g]: [&[f32]; 2]) {
    simd.run(
        #[inline(always)]
        || {
            let mut partial_sums = simd.splat(0.0);
            for (y, g) in y.chunks(S::LANES).zip(g.chunks(S::LANES)) {
                partial_sums = simd.add(partial_sums, simd.mul(simd.read(y), simd.read(g)));
            }
            let mut lanes = [0.0; 16];
            simd.write(&mut lanes[..S::LANES], partial_sums);
            let expected: f32 = lanes[..S::LANES].iter().sum();
            for (weight, gradient) in weights.iter_mut().zip(gradients) {
                *weight *= scale;
                *gradient = *weight * (*gradient - expected);
            }
        },
    );
}

/// Each matrix comes with the distance between its rows. The shape is that of the first.
#[inline(never)]
fn copy_transposed<S: Simd>(
    simd: S,
    shape: [usize; 2],
    (from, from_pitch): (&[f32], usize),
    (to, to_pitch): (&mut [f32], usize),
) {
    simd.run(
        #[inline(always)]
        || {
            transpose(
                simd,
                shape,
                #[inline(always)]
                |row, columns: Range<usize>| simd.read(&from[row * from_pitch..][columns]),
                #[inline(always)]
                |column, rows: Range<usize>, vector| simd.write(&mut to[column * to_pitch..][rows], vector),
            )
        },
    );
}

/// Lays a matrix out as [`Panels`] does.
fn pack<S: Simd>(matrix: &[f32], [rows, columns]: [usize; 2], pitch: usize, panels: &mut [f32]) {
    for (part, panel) in chunks(0..columns, S::PANEL).zip(panels.chunks_exact_mut(rows * S::PANEL)) {
        for (row, out) in matrix.chunks_exact(pitch).zip(panel.chunks_exact_mut(S::PANEL)) {
            if part.len() == S::PANEL {
                // A copy of a known length is no call.
                out.copy_from_slice(&row[part.start..][..S::PANEL]);
            } else {
                out[..part.len()].copy_from_slice(&row[part.clone()]);
                out[part.len()..].fill(0.0);
            }
        }
    }
}

impl<S: Simd> Bound<S> for AttentionGradient {
    fn run(&self, context: &Context<S>, _: &mut [f32]) {
        let [(keys, _), (values, _), _] = &self.packed;
        let cost = self.height.saturating_mul(keys.columns() * (3 * keys.k + 2 * values.k)) / S::LANES;
        context.for_ranges(keys.batches, cost + 1, |heads, scratch| {
            heads.for_each(|head| self.run_head(context, head, scratch));
        });
    }
}
