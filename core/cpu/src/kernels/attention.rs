//! Fused attention. A task packs one head's keys and values, and takes its queries a few rows at a time through both
//! products and the softmax, so scores never leave the cache and the full score matrix never exists.

use std::ops::Range;

use tensorweft_compiler::{Access, BufferId};
use tensorweft_graph::{MASKED, Result, Sizes};

use super::matmul::loader;
use super::{Bound, lanes};
use crate::context::{Context, chunks, share};
use crate::epilogue::Target;
use crate::gemm::{Left, Panels, multiply};
use crate::interpreter::{Formula, Registers, Sink, Tile};
use crate::simd::{Quad, Simd};
use crate::strided::Strided;

/// Queries taken at a time: a multiple of the micro-kernel's rows.
const QUERIES: usize = 24;
/// Rows of scores are padded to this, so that the softmax has no scalar tail.
pub const ROW_PADDING: usize = 32;

/// All of attention but its two products.
pub struct Scoring {
    queries: Formula,
    bias: Option<Formula>,
    scale: f32,
    zero_nan: bool,
    pub sink: Sink,
}

impl Scoring {
    pub fn new(
        q: &Access,
        bias: Option<&Access>,
        scale: f32,
        zero_nan: bool,
        sink: Sink,
        sizes: &Sizes,
    ) -> Result<Self> {
        Ok(Self {
            queries: loader(q, sizes)?,
            bias: bias.map(|bias| loader(bias, sizes)).transpose()?,
            scale,
            zero_nan,
            sink,
        })
    }

    /// Fills `queries` from row `first` on, scaled.
    pub fn load_queries<S: Simd>(
        &self,
        context: &Context<S>,
        first: usize,
        depth: usize,
        queries: &mut [f32],
        registers: &mut Registers,
    ) {
        if self.queries.row(context, first).is_none() {
            self.queries.fill(context, first * depth, depth, queries, registers);
        }
        let (simd, scale) = (context.simd, self.scale);
        simd.run(
            #[inline(always)]
            || {
                for (row, query) in (first..).zip(queries.chunks_exact_mut(depth.max(1))) {
                    Quad::map(
                        simd,
                        self.queries.row(context, row),
                        query,
                        #[inline(always)]
                        |x| x * scale,
                    );
                }
            },
        );
    }

    /// Turns padded rows of scores, from row `first` on, into weights that are still to be multiplied by their `scales`.
    /// `bias` is working memory.
    pub fn weigh<S: Simd>(
        &self,
        context: &Context<S>,
        first: usize,
        tokens: usize,
        [scores, bias, scales]: [&mut [f32]; 3],
        registers: &mut Registers,
    ) {
        let (simd, pitch) = (context.simd, tokens.max(1).next_multiple_of(ROW_PADDING));
        if let Some(formula) = self.bias.as_ref().filter(|formula| formula.row(context, first).is_none()) {
            formula.fill(context, first * tokens, tokens, &mut bias[..scales.len() * tokens], registers);
        }
        simd.run(
            #[inline(always)]
            || {
                for (row, scores) in scores.chunks_exact_mut(pitch).take(scales.len()).enumerate() {
                    if let Some(formula) = &self.bias {
                        let bias = formula.row(context, first + row).unwrap_or_else(|| &bias[row * tokens..][..tokens]);
                        let (whole, tail) = bias.split_at(tokens / S::LANES * S::LANES);
                        for (scores, bias) in scores.chunks_exact_mut(S::LANES).zip(whole.chunks_exact(S::LANES)) {
                            add_bias(simd, scores, bias);
                        }
                        if !tail.is_empty() {
                            add_bias(simd, &mut scores[whole.len()..][..S::LANES], tail);
                        }
                    }
                    scores[tokens..].fill(f32::NEG_INFINITY);
                }
                lanes::exponentiate(simd, scores, pitch, scales);
                for (scores, scale) in scores.chunks_exact_mut(pitch).zip(scales) {
                    if tokens == 0 || (self.zero_nan && scale.is_nan()) {
                        scores.fill(0.0);
                        *scale = 1.0;
                    }
                }
            },
        );
    }
}

/// For one vector of scores. A mask takes the place of its score.
#[inline(always)]
fn add_bias<S: Simd>(simd: S, scores: &mut [f32], bias: &[f32]) {
    let bias = simd.read(bias);
    let sum = simd.add(simd.read(scores), bias);
    simd.write(scores, simd.if_less(simd.splat(MASKED), bias, sum, bias));
}

pub struct Attention {
    scoring: Scoring,
    keys: (Panels, BufferId),
    values: (Panels, BufferId),
    /// The queries, keys and values, for prefetching.
    operands: [(BufferId, Strided); 3],
}

impl Attention {
    pub fn new<S: Simd>([q, k, v]: [&Access; 3], scoring: Scoring, sizes: &Sizes) -> Result<Self> {
        let batch_axes = k.view.shape.len() - 2;
        let transposed: Vec<usize> = (0..batch_axes).chain([batch_axes + 1, batch_axes]).collect();
        let operand = |access: &Access| Strided::new(&access.view, sizes).map(|view| (access.buffer, view));
        Ok(Self {
            scoring,
            operands: [operand(q)?, operand(k)?, operand(v)?],
            keys: (Panels::new::<S>(&k.view.permute(&transposed), batch_axes, sizes)?, k.buffer),
            values: (Panels::new::<S>(&v.view, batch_axes, sizes)?, v.buffer),
        })
    }

    /// Asks for some rows of an operand. A head's rows are short and far apart, which the processor does not foresee.
    fn prefetch<S: Simd>(&self, context: &Context<S>, operand: usize, rows: Range<usize>) {
        let (buffer, view) = &self.operands[operand];
        let tile = Tile { rows: rows.start..rows.end.min(view.row_count()), columns: 0..view.columns };
        view.each_line(context.read::<u8>(*buffer).as_ptr(), size_of::<f32>(), &tile, |line| {
            context.simd.prefetch(line)
        });
    }
}

impl<S: Simd> Bound<S> for Attention {
    fn run(&self, context: &Context<S>, _: &mut [f32]) {
        let (simd, (keys, _), (values, _)) = (context.simd, &self.keys, &self.values);
        let (heads, depth, tokens, width) = (keys.batches, keys.depth, keys.columns(), values.columns());
        let (height, pitch) = (self.scoring.sink.view.row_count() / heads, tokens.max(1).next_multiple_of(ROW_PADDING));
        // A head is split only to give every thread work, since each part packs it again.
        let cost = (heads * height).saturating_mul(tokens * (depth + width)) / S::LANES;
        let parts =
            context.tasks_for(cost).min(2 * context.pool.threads()).div_ceil(heads).min(height.div_ceil(QUERIES));
        context.for_ranges(heads * parts, cost / (heads * parts) + 1, |tasks, scratch| {
            let [key_len, value_len] = [keys, values].map(|panels| panels.per_matrix() * panels.panel_len());
            let bias_pitch = if self.scoring.bias.is_some() { tokens } else { 0 };
            let lens = [key_len, value_len, QUERIES * depth, QUERIES * pitch, QUERIES * bias_pitch, QUERIES * width];
            let [packed_keys, packed_values, queries, scores, bias, results] = scratch.floats.take(lens);
            for (head, part) in tasks.map(|task| (task / parts, task % parts)) {
                for ((panels, buffer), out) in [(&self.keys, &mut *packed_keys), (&self.values, &mut *packed_values)] {
                    panels.pack(
                        simd,
                        context.read(*buffer),
                        head * panels.per_matrix()..(head + 1) * panels.per_matrix(),
                        out,
                    );
                }
                let own = share(height, parts, part);
                let mut coming = chunks(
                    (head + 1) * tokens..(head + 2) * tokens,
                    tokens.div_ceil(own.len().div_ceil(QUERIES)).max(1),
                );
                for rows in chunks(head * height + own.start..head * height + own.end, QUERIES) {
                    let next_head = coming.next().unwrap_or_default();
                    let product = |data: &[f32], stride: usize, run: usize, panels: &[f32], target: &Target| {
                        let offsets: [usize; QUERIES] = std::array::from_fn(|row| row * stride);
                        multiply(
                            simd,
                            &Left { data, rows: &offsets[..rows.len()], segments: &[0], run },
                            panels,
                            target,
                        );
                    };
                    self.scoring.load_queries(
                        context,
                        rows.start,
                        depth,
                        &mut queries[..rows.len() * depth],
                        &mut scratch.registers,
                    );
                    self.prefetch(context, 0, rows.end..rows.end + QUERIES);
                    product(queries, depth, depth, packed_keys, &Target::plain(scores, rows.len(), tokens, pitch));
                    self.prefetch(context, 1, next_head.clone());
                    let mut scales = [0.0; QUERIES];
                    self.scoring.weigh(
                        context,
                        rows.start,
                        tokens,
                        [scores, bias, &mut scales[..rows.len()]],
                        &mut scratch.registers,
                    );
                    self.prefetch(context, 2, next_head);
                    self.scoring.sink.prefetch(context, &Tile { rows: rows.clone(), columns: 0..width });
                    product(scores, pitch, tokens, packed_values, &Target::plain(results, rows.len(), width, width));
                    simd.run(
                        #[inline(always)]
                        || {
                            for (row, scale) in results.chunks_exact_mut(width).zip(scales).take(rows.len()) {
                                row.iter_mut().for_each(|x| *x *= scale);
                            }
                        },
                    );
                    self.scoring.sink.store(
                        context,
                        &Tile { rows, columns: 0..width },
                        results,
                        &mut scratch.registers,
                    );
                }
            }
        });
    }
}
