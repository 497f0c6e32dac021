//! Attention over few keys, or with narrow heads. Packing such a head into panels would take longer than its GEMMs, and
//! most of each panel would be padding. So each query has a lane to itself, and keys and values are broadcast.

use std::ops::Range;

use tensorweft_compiler::{Access, Expr, Plan, Term};
use tensorweft_graph::{MASKED, Result, Sizes};

use super::{Bound, short_rows};
use crate::context::{Context, Scratch, chunks};
use crate::interpreter::{BLOCK, Formula, Sink, Tile};
use crate::simd::{Simd, transpose};
use crate::strided::sizes_of;

const FEW_KEYS: usize = 64;
const NARROW_HEAD: usize = 16;
/// The scores of a vector of queries have to stay in the first-level cache.
const MAX_KEYS: usize = 256;
const MAX_QUERIES: usize = 1024;
const MAX_HEAD: usize = 128;
/// Enough accumulators to hide their latency.
const CHAINS: usize = 8;

pub struct ShortAttention {
    operands: [Formula; 3],
    bias: Option<Formula>,
    shape: Shape,
    scale: f32,
    zero_nan: bool,
    sink: Sink,
}

#[derive(Clone, Copy)]
pub struct Shape {
    heads: usize,
    queries: usize,
    keys: usize,
    head_dim: usize,
    width: usize,
}

impl Shape {
    /// `None` if the general kernel is the quicker.
    pub fn of([q, k, v]: [&Access; 3], sizes: &Sizes) -> Result<Option<Self>> {
        let &[ref batch @ .., queries, head_dim] = &sizes_of(&q.view.shape, sizes)?[..] else { return Ok(None) };
        let keys = k.view.shape[batch.len()].size_at(sizes)?;
        let width = v.view.shape[batch.len() + 1].size_at(sizes)?;
        let most_keys = if head_dim.max(width) <= NARROW_HEAD { MAX_KEYS } else { FEW_KEYS };
        let fits = (1..=most_keys).contains(&keys) && (1..=MAX_HEAD).contains(&head_dim) && width <= MAX_HEAD;
        let shape = Self { heads: batch.iter().product(), queries, keys, head_dim, width };
        Ok((crate::SPECIALISES && fits && queries <= MAX_QUERIES).then_some(shape))
    }
}

/// One head, by rows.
struct Head<'a> {
    queries: &'a [f32],
    keys: &'a [f32],
    values: &'a [f32],
    bias: Option<&'a [f32]>,
}

impl ShortAttention {
    pub fn new(
        plan: &Plan,
        [q, k, v]: [&Access; 3],
        bias: Option<&Access>,
        shape: Shape,
        (scale, zero_nan): (f32, bool),
        sink: Sink,
        sizes: &Sizes,
    ) -> Result<Self> {
        let loader = |x: &Access| Formula::new(&Expr::of(plan.buffer(x.buffer).dtype, Term::Load(x.clone())), sizes);
        let operands = [loader(q)?, loader(k)?, loader(v)?];
        Ok(Self { operands, bias: bias.map(loader).transpose()?, shape, scale, zero_nan, sink })
    }

    fn attend_heads<S: Simd>(&self, context: &Context<S>, heads: Range<usize>, scratch: &mut Scratch) {
        let Shape { queries, keys, head_dim, width, .. } = self.shape;
        let bias_width = if self.bias.is_some() { keys } else { 0 };
        let matrices = [[queries, head_dim], [keys, head_dim], [keys, width], [queries, bias_width], [queries, width]];
        let [q_len, k_len, v_len, bias_len, y_len] = matrices.map(|[rows, columns]| rows * columns);
        let count = heads.len();
        let [q, k, v, bias, y, columns, scores] = scratch.floats.take([
            count * q_len,
            count * k_len,
            count * v_len,
            count * bias_len,
            count * y_len,
            head_dim.max(width) * S::LANES,
            keys * S::LANES,
        ]);
        let formulas = self.operands.iter().chain(&self.bias);
        for ((formula, out), [rows, columns]) in formulas.zip([&mut *q, k, v, bias]).zip(matrices) {
            formula.fill_rows(context, heads.start * rows..heads.end * rows, columns, out, &mut scratch.registers);
        }
        for number in 0..count {
            for rows in chunks(0..queries, S::LANES) {
                let first = number * queries + rows.start;
                let head = Head {
                    queries: &q[first * head_dim..][..rows.len() * head_dim],
                    keys: &k[number * k_len..][..k_len],
                    values: &v[number * v_len..][..v_len],
                    bias: self.bias.as_ref().map(|_| &bias[first * keys..]),
                };
                self.attend(context.simd, &head, columns, scores, &mut y[first * width..][..rows.len() * width]);
            }
        }
        let tile = Tile { rows: heads.start * queries..heads.end * queries, columns: 0..width };
        self.sink.store(context, &tile, y, &mut scratch.registers);
    }

    /// For one vector of queries. `columns` and `scores` are working memory.
    fn attend<S: Simd>(&self, simd: S, head: &Head, columns: &mut [f32], scores: &mut [f32], out: &mut [f32]) {
        let Shape { keys, head_dim, width, .. } = self.shape;
        let height = out.len() / width;
        simd.run(
            #[inline(always)]
            || {
                transpose(
                    simd,
                    [height, head_dim],
                    #[inline(always)]
                    |row, span| simd.mul(simd.read(&head.queries[row * head_dim..][span]), simd.splat(self.scale)),
                    #[inline(always)]
                    |column, _, vector| simd.write(&mut columns[column * S::LANES..][..S::LANES], vector),
                );
                multiply(simd, head.keys, [head_dim, 1], &columns[..head_dim * S::LANES], scores);
                if let Some(bias) = head.bias {
                    transpose(
                        simd,
                        [height, keys],
                        #[inline(always)]
                        |row, span| simd.read(&bias[row * keys..][span]),
                        #[inline(always)]
                        |key, _, bias| {
                            let scores = &mut scores[key * S::LANES..][..S::LANES];
                            let sum = simd.add(simd.read(scores), bias);
                            simd.write(scores, simd.if_less(simd.splat(MASKED), bias, sum, bias));
                        },
                    );
                }
                let mut scales = short_rows::exponentiate(simd, scores);
                if self.zero_nan {
                    for weights in scores.chunks_exact_mut(S::LANES) {
                        simd.write(weights, simd.if_nan(scales, simd.splat(0.0), simd.read(weights)));
                    }
                    scales = simd.if_nan(scales, simd.splat(1.0), scales);
                }
                multiply(simd, head.values, [1, width], scores, &mut columns[..width * S::LANES]);
                transpose(
                    simd,
                    [width, height],
                    #[inline(always)]
                    |column, _| simd.mul(simd.read(&columns[column * S::LANES..][..S::LANES]), scales),
                    #[inline(always)]
                    |row, span, vector| simd.write(&mut out[row * width..][span], vector),
                );
            },
        );
    }
}

/// Vector `i` of `out` becomes the sum of `matrix[i * down + j * across]` times vector `j` of `vectors`.
#[inline(always)]
fn multiply<S: Simd>(simd: S, matrix: &[f32], strides: [usize; 2], vectors: &[f32], out: &mut [f32]) {
    let count = out.len() / S::LANES;
    match count {
        CHAINS.. => multiply_in::<S, CHAINS>(simd, matrix, strides, vectors, out),
        4.. => multiply_in::<S, 4>(simd, matrix, strides, vectors, out),
        _ => multiply_in::<S, 1>(simd, matrix, strides, vectors, out),
    }
}

/// `out` has at least `M` vectors.
#[inline(always)]
#[allow(unsafe_code)]
fn multiply_in<S: Simd, const M: usize>(
    simd: S,
    matrix: &[f32],
    [down, across]: [usize; 2],
    vectors: &[f32],
    out: &mut [f32],
) {
    let count = out.len() / S::LANES;
    assert!((count - 1) * down + (vectors.len() / S::LANES - 1) * across < matrix.len());
    // The last block may overlap the one before.
    for top in (0..count).step_by(M).map(|top| top.min(count - M)) {
        let mut acc = [simd.splat(0.0); M];
        for (step, vector) in vectors.chunks_exact(S::LANES).enumerate() {
            let vector = simd.read(vector);
            for (row, sum) in acc.iter_mut().enumerate() {
                // SAFETY: the assertion covers the furthest element.
                let factor = unsafe { *matrix.get_unchecked((top + row) * down + step * across) };
                *sum = simd.mul_add(simd.splat(factor), vector, *sum);
            }
        }
        for (row, sum) in acc.into_iter().enumerate() {
            simd.write(&mut out[(top + row) * S::LANES..][..S::LANES], sum);
        }
    }
}

impl<S: Simd> Bound<S> for ShortAttention {
    fn run(&self, context: &Context<S>, _: &mut [f32]) {
        let Shape { heads, queries, keys, head_dim, width } = self.shape;
        let cost = queries.div_ceil(S::LANES) * keys * (head_dim + width + 16) + (queries + keys) * (head_dim + width);
        let together = (BLOCK / (queries.max(keys) * head_dim.max(width))).max(1);
        context.for_ranges(heads, cost, |heads, scratch| {
            chunks(heads, together).for_each(|heads| self.attend_heads(context, heads, scratch));
        });
    }
}
