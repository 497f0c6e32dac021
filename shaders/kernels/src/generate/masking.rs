//! What attention's bias and band do to a score, and which keys a tile of queries can skip.

use std::ops::Range;

use tensorweft_compiler::{Access, Work};
use tensorweft_graph::{BandMask, Dim, MASKED};

use super::context::Context;
use super::index::{last, leading};
use super::matrix::{Matrix, Strided};
use crate::ir::{Builder, Type, Val};

/// For one head.
pub(super) struct Masking<'b> {
    b: &'b Builder,
    bias: Option<Strided<'b>>,
    band: Option<&'b BandMask>,
    queries: &'b Dim,
    keys: &'b Dim,
    /// The threads that can share a test by shuffles.
    lanes: u32,
}

/// The blocks of keys that a tile visits: first those that all its queries see whole, and then the ragged ones. A
/// block that follows a whole one never passes the last key, so it too is loaded with no test.
pub(super) struct BlockOrder<'b> {
    pub(super) whole: Val<'b>,
    pub(super) ragged: Val<'b>,
    /// With a window: all the blocks, and the first whole one. The order wraps round from the last block to the first.
    rotation: Option<(Range<Val<'b>>, Val<'b>)>,
}

impl<'b> BlockOrder<'b> {
    pub(super) fn block(&self, step: Val<'b>) -> Val<'b> {
        let Some((all, first_whole)) = &self.rotation else { return step };
        let block = *first_whole + step;
        block.below(all.end).select(block, block - (all.end - all.start))
    }
}

impl<'b> Masking<'b> {
    pub(super) fn new(cx: &Context<'b>, bias: Option<&Access>, head: Val<'b>) -> Self {
        let (q, k, band) = match &cx.kernel.work {
            Work::Attention { q, k, band, .. } => (q, k, band),
            Work::AttentionGradient { operands, band, .. } => (&operands[0], &operands[1], band),
            _ => unreachable!("the kernel is attention"),
        };
        Self {
            b: cx.b,
            bias: bias.map(|access| Strided::new(cx, access, head)),
            band: band.as_ref(),
            queries: last(leading(&q.view.shape)),
            keys: last(leading(&k.view.shape)),
            lanes: cx.can.warp.unwrap_or(1),
        }
    }

    /// Whether each score either stays as it is or becomes minus infinity.
    pub(super) fn only_hides(&self) -> bool {
        self.bias.is_none() && self.finite_band().is_none()
    }

    fn finite_band(&self) -> Option<&'b BandMask> {
        self.band.filter(|band| band.fill.0.is_finite())
    }

    /// The score for a key that is known to exist, and to be within the row's band.
    pub(super) fn add_bias(&self, score: Val<'b>, row: Val<'b>, key: Val<'b>) -> Val<'b> {
        self.bias_at(row, key).map_or(score, |bias| biased(score, bias))
    }

    /// For a key that exists. A row past the last takes that one's bias, so no load is conditional, and rows that share
    /// their bias share its loads.
    fn bias_at(&self, row: Val<'b>, key: Val<'b>) -> Option<Val<'b>> {
        let (source, _, start) = self.bias.as_ref()?.locate(row.min(&(self.queries - 1)), key);
        Some(source.load(start, 1)[0])
    }

    /// The score for any key, if there is at least one.
    pub(super) fn apply(&self, score: Val<'b>, row: Val<'b>, key: Val<'b>) -> Val<'b> {
        let seen = self.seen(row);
        let is_seen = key.below(seen.end) & !key.below(seen.start);
        let existing = key.min(&(self.keys - 1));
        let Some(band) = self.finite_band() else {
            return is_seen.select(self.add_bias(score, row, existing), f32::NEG_INFINITY);
        };
        let bias = self.bias_at(row, existing).unwrap_or(self.b.f32(0.0));
        let hidden = if band.is_added { bias + band.fill.0 } else { self.b.f32(band.fill.0) };
        key.below(self.keys).select(biased(score, is_seen.select(bias, hidden)), f32::NEG_INFINITY)
    }

    /// The keys within a row's band. The start may be beyond the end.
    fn seen(&self, row: Val<'b>) -> Range<Val<'b>> {
        let first = self.band.and_then(|band| band.first.as_ref());
        let last = self.band.and_then(|band| band.last.as_ref());
        let start = first.map_or(self.b.u32(0), |first| self.key_at(row, first));
        start..last.map_or(self.b.dim(self.keys), |last| self.key_at(row, &(last + 1)))
    }

    /// `row + offset`, kept between zero and the number of keys. The offset may be negative, or of any size.
    fn key_at(&self, row: Val<'b>, offset: &Dim) -> Val<'b> {
        let (b, lifted) = (self.b, self.b.wide_dim(&(offset + self.queries)));
        let most = b.dim(&(self.queries + self.keys)).to(Type::U64);
        let lifted = (lifted >> 63).equals(0).select(lifted.min(most).to(Type::U32), 0);
        ((row + lifted).max(self.queries) - self.queries).min(self.keys)
    }

    fn last_row(&self, top: Val<'b>, rows: u32) -> Val<'b> {
        (top + rows).min(self.queries) - 1
    }

    /// The keys that `rows` queries from `top` on need scores for. All threads get the same.
    pub(super) fn needed_keys(&self, top: Val<'b>, rows: u32) -> Range<Val<'b>> {
        let needed = self.seen(top).start..self.seen(self.last_row(top, rows)).end;
        let Some(band) = self.finite_band() else { return needed };
        let may_skip = self.all_have_a_key(band, top, rows);
        may_skip.select(needed.start, 0)..may_skip.select(needed.end, self.keys)
    }

    /// Whether any of `keys` keys from `first` on is among those that are `needed`.
    pub(super) fn needs_block(&self, needed: &Range<Val<'b>>, first: Val<'b>, keys: u32) -> Val<'b> {
        self.b.bool(self.band.is_none()) | (first.below(needed.end) & (first + keys).above(needed.start))
    }

    /// Whether each query sees a key that outweighs those which a finite fill hides. Padding lies at one end, so only
    /// the ends of a band are tried.
    fn all_have_a_key(&self, band: &BandMask, top: Val<'b>, rows: u32) -> Val<'b> {
        let b = self.b;
        let lacking = b.var(b.u32(0));
        b.repeat(rows.div_ceil(self.lanes), |round| {
            let row = (top + round * self.lanes + b.thread() % self.lanes).min(self.last_row(top, rows));
            let seen = self.seen(row);
            let outweighs =
                |key| self.bias.as_ref().map_or(b.bool(true), |bias| bias.value(row, key).above(band.fill.0 / 2.0));
            let has_a_key = seen.start.below(seen.end) & (outweighs(seen.end - 1) | outweighs(seen.start));
            lacking.update(|lacking| has_a_key.select(lacking, 1));
        });
        (0..self.lanes.ilog2()).fold(lacking.get(), |any, bit| any | any.shuffle_xor(1 << bit)).equals(0)
    }

    /// For `rows` queries from `top` on, and blocks of `keys` keys.
    pub(super) fn block_order(&self, top: Val<'b>, rows: u32, keys: u32) -> BlockOrder<'b> {
        let round_up = |key: Val<'b>| (key + (keys - 1)) / keys;
        let needed = self.needed_keys(top, rows);
        let shared = self.seen(self.last_row(top, rows)).start..self.seen(top).end;
        let whole_end = shared.end.min(self.b.dim(self.keys).max(keys) - keys) / keys;
        if self.band.is_none_or(|band| band.first.is_none()) {
            return BlockOrder { whole: whole_end, ragged: round_up(needed.end) - whole_end, rotation: None };
        }
        let all = needed.start / keys..round_up(needed.end.max(needed.start));
        let first_whole = round_up(shared.start).min(all.end);
        let whole = whole_end.max(first_whole) - first_whole;
        BlockOrder { whole, ragged: all.end - all.start - whole, rotation: Some((all, first_whole)) }
    }
}

/// What lies behind a mask does not count, even if it is NaN.
fn biased<'b>(score: Val<'b>, bias: Val<'b>) -> Val<'b> {
    score.builder.f32(MASKED).below(bias).select((score + bias).opaque(), bias)
}
