//! All of attention but its two GEMMs: the scale, the masks and the softmax.

use std::ops::Range;
use std::sync::Arc;

use tensorweft_compiler::Access;
use tensorweft_graph::{BandMask, Dim, MASKED, Result, Sizes};

use super::lanes;
use super::matmul::loader;
use crate::context::Context;
use crate::interpreter::{Formula, Registers, Sink};
use crate::simd::{Quad, Simd};

/// Rows of scores are padded to this, so that the softmax has no scalar tail.
pub const ROW_PADDING: usize = 32;

/// From one row of scores to the next.
pub fn pitch_for(keys: usize) -> usize {
    keys.max(1).next_multiple_of(ROW_PADDING)
}

#[derive(Clone)]
pub struct Scoring {
    queries: Arc<Formula>,
    bias: Option<Arc<Formula>>,
    band: Option<Band>,
    /// The queries and the keys of one head.
    height: usize,
    tokens: usize,
    pub scale: f32,
    pub zero_nan: bool,
    pub sink: Arc<Sink>,
}

/// A [`BandMask`] at the sizes of a run.
#[derive(Clone)]
struct Band {
    first: i64,
    last: i64,
    fill: f32,
    is_added: bool,
}

impl Band {
    fn new(mask: &BandMask, sizes: &Sizes) -> Result<Self> {
        let edge = |edge: &Option<Dim>, open: i64| edge.as_ref().map_or(Ok(open), |edge| edge.value_at(sizes));
        let first = edge(&mask.first, i64::MIN)?;
        Ok(Self { first, last: edge(&mask.last, i64::MAX)?, fill: mask.fill.0, is_added: mask.is_added })
    }

    /// Masks the scores of keys outside the band, whose `bias` may be absent.
    fn hide(&self, scores: &mut [f32], bias: Option<&[f32]>) {
        let bias = bias.filter(|_| self.is_added);
        if bias.is_none() && self.fill <= MASKED {
            return scores.fill(self.fill);
        }
        for (key, score) in scores.iter_mut().enumerate() {
            let bias = self.fill + bias.map_or(0.0, |bias| bias[key]);
            *score = if bias > MASKED { *score + bias } else { bias };
        }
    }
}

impl Scoring {
    pub fn new(
        [q, k]: [&Access; 2],
        bias: Option<&Access>,
        band: Option<&BandMask>,
        scale: f32,
        zero_nan: bool,
        sink: Sink,
        sizes: &Sizes,
    ) -> Result<Self> {
        let rows = |x: &Access| x.view.shape[x.view.shape.len() - 2].size_at(sizes);
        Ok(Self {
            queries: loader(q, sizes)?.into(),
            bias: bias.map(|bias| loader(bias, sizes).map(Arc::new)).transpose()?,
            band: band.map(|band| Band::new(band, sizes)).transpose()?,
            height: rows(q)?,
            tokens: rows(k)?,
            scale,
            zero_nan,
            sink: sink.into(),
        })
    }

    /// The same for another number of keys. It has no bias.
    pub fn with_keys(&self, tokens: &Dim, band: Option<&BandMask>, sizes: &Sizes) -> Result<Self> {
        let band = band.map(|band| Band::new(band, sizes)).transpose()?;
        Ok(Self { tokens: tokens.size_at(sizes)?, band, ..self.clone() })
    }

    pub fn tokens(&self) -> usize {
        self.tokens
    }

    pub fn has_bias(&self) -> bool {
        self.bias.is_some()
    }

    /// The keys within a row's band.
    fn seen(&self, row: usize) -> Range<usize> {
        let Some(band) = &self.band else { return 0..self.tokens };
        let key = |offset: i64| offset.saturating_add((row % self.height) as i64).clamp(0, self.tokens as i64) as usize;
        let start = key(band.first);
        start..key(band.last.saturating_add(1)).max(start)
    }

    /// The keys that some rows of one head need scores for. There is at least one, if the head has any.
    pub fn keys_for<S: Simd>(
        &self,
        context: &Context<S>,
        rows: Range<usize>,
        registers: &mut Registers,
    ) -> Range<usize> {
        let Some(band) = self.band.as_ref().filter(|_| self.tokens > 0) else { return 0..self.tokens };
        let mut outweighs_fill = |row: usize, key: usize| {
            let Some(formula) = &self.bias else { return true };
            let mut bias = [0.0];
            match formula.row(context, row) {
                Some(whole) => bias[0] = whole[key],
                None => formula.fill(context, row * self.tokens + key, self.tokens, &mut bias, registers),
            }
            bias[0] > band.fill / 2.0
        };
        // Padding lies at one end, so a row that has a key to attend to mostly has one at an end of its band.
        let has_a_key = |row: usize| {
            let seen = self.seen(row);
            !seen.is_empty() && (outweighs_fill(row, seen.end - 1) || outweighs_fill(row, seen.start))
        };
        // A row with no key weighs them all: evenly under a finite fill, and else with NaN, which its gradients get.
        if (band.fill.is_finite() || !self.zero_nan) && !rows.clone().all(has_a_key) {
            return 0..self.tokens;
        }
        let start = self.seen(rows.start).start.min(self.tokens - 1);
        start..self.seen(rows.end - 1).end.max(start + 1)
    }

    /// Fills `queries` from row `first` on, scaled.
    pub fn load_queries<S: Simd>(
        &self,
        context: &Context<S>,
        first: usize,
        head_dim: usize,
        queries: &mut [f32],
        registers: &mut Registers,
    ) {
        if self.queries.row(context, first).is_none() {
            self.queries.fill(context, first * head_dim, head_dim, queries, registers);
        }
        let (simd, scale) = (context.simd, self.scale);
        simd.run(
            #[inline(always)]
            || {
                for (row, query) in (first..).zip(queries.chunks_exact_mut(head_dim.max(1))) {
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

    /// Turns rows of scores for `keys`, from row `first` on, into weights that are still to be multiplied by their
    /// `scales`. `bias` is working memory.
    pub fn weigh<S: Simd>(
        &self,
        context: &Context<S>,
        first: usize,
        keys: Range<usize>,
        [scores, bias, scales]: [&mut [f32]; 3],
        registers: &mut Registers,
    ) {
        self.mask(context, first..first + scales.len(), keys.clone(), [scores, bias], registers);
        self.exponentiate(context.simd, scores, pitch_for(keys.len()), scales);
    }

    /// Applies the bias and the band to the scores of `rows` for `keys`.
    pub fn mask<S: Simd>(
        &self,
        context: &Context<S>,
        rows: Range<usize>,
        keys: Range<usize>,
        [scores, bias]: [&mut [f32]; 2],
        registers: &mut Registers,
    ) {
        let first = rows.start;
        let (simd, tokens, pitch) = (context.simd, self.tokens, pitch_for(keys.len()));
        if let Some(formula) = self.bias.as_ref().filter(|formula| formula.row(context, first).is_none()) {
            let (runs, len) = if keys.len() == tokens { (1, rows.len() * tokens) } else { (rows.len(), keys.len()) };
            for start in (0..runs).map(|row| row * tokens + keys.start) {
                formula.fill(context, first * tokens + start, tokens, &mut bias[start..][..len], registers);
            }
        }
        simd.run(
            #[inline(always)]
            || {
                for (row, scores) in scores.chunks_exact_mut(pitch).take(rows.len()).enumerate() {
                    let bias = self.bias.as_ref().map(|formula| {
                        &formula.row(context, first + row).unwrap_or_else(|| &bias[row * tokens..])[keys.clone()]
                    });
                    let seen = self.seen(first + row);
                    let [start, end] = [seen.start, seen.end].map(|key| key.clamp(keys.start, keys.end) - keys.start);
                    if let Some(bias) = bias {
                        add_biases(simd, &mut scores[start..], &bias[start..end]);
                    }
                    if let Some(band) = &self.band {
                        band.hide(&mut scores[..start], bias);
                        band.hide(&mut scores[end..keys.len()], bias.map(|bias| &bias[end..]));
                    }
                    scores[keys.len()..].fill(f32::NEG_INFINITY);
                }
            },
        );
    }

    /// Turns as many rows of masked scores as there are `scales` into weights.
    pub fn exponentiate<S: Simd>(&self, simd: S, scores: &mut [f32], pitch: usize, scales: &mut [f32]) {
        simd.run(
            #[inline(always)]
            || {
                lanes::exponentiate(simd, scores, pitch, scales);
                for (scores, scale) in scores.chunks_exact_mut(pitch).zip(scales) {
                    if self.tokens == 0 || (self.zero_nan && scale.is_nan()) {
                        scores.fill(0.0);
                        *scale = 1.0;
                    }
                }
            },
        );
    }
}

/// `scores` may be longer than `bias`, and the rest stay as they are.
#[inline(always)]
fn add_biases<S: Simd>(simd: S, scores: &mut [f32], bias: &[f32]) {
    let (whole, tail) = bias.split_at(bias.len() / S::LANES * S::LANES);
    for (scores, bias) in scores.chunks_exact_mut(S::LANES).zip(whole.chunks_exact(S::LANES)) {
        add_bias(simd, scores, bias);
    }
    if !tail.is_empty() {
        let end = scores.len().min(whole.len() + S::LANES);
        add_bias(simd, &mut scores[whole.len()..end], tail);
    }
}

/// For one vector of scores. A mask takes the place of its score.
#[inline(always)]
fn add_bias<S: Simd>(simd: S, scores: &mut [f32], bias: &[f32]) {
    let bias = simd.read(bias);
    let sum = simd.add(simd.read(scores), bias);
    simd.write(scores, simd.if_less(simd.splat(MASKED), bias, sum, bias));
}
