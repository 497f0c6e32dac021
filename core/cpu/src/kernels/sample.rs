//! Samples a token from each row of logits. Only the tokens that top-k or top-p could keep are sorted.

use tensorweft_compiler::BufferId;
use tensorweft_graph::{ReduceOp, SAMPLE_SETTINGS};

use super::{Bound, lanes};
use crate::context::Context;
use crate::interpreter::{Sink, Values};
use crate::selection::sort_least;
use crate::simd::Simd;

pub struct Sample {
    pub logits: BufferId,
    pub settings: BufferId,
    pub rows: usize,
    pub vocabulary: usize,
    pub sink: Sink,
}

struct Candidate {
    token: usize,
    /// How far its logit is below the greatest.
    gap: f32,
    odds: f64,
}

impl<S: Simd> Bound<S> for Sample {
    fn run(&self, context: &Context<S>, _: &mut [f32]) {
        let logits = context.read::<f32>(self.logits);
        let settings = context.read::<f32>(self.settings).as_chunks::<SAMPLE_SETTINGS>().0;
        context.for_ranges(self.rows, 16 * self.vocabulary, |rows, scratch| {
            for row in rows {
                let token = sample(context.simd, &logits[row * self.vocabulary..][..self.vocabulary], settings[row]);
                let token = [token.map_or(-1, |token| token as i64) as u64];
                self.sink.store_range(context, row..row + 1, Some(Values::Wide(&token)), &mut scratch.registers);
            }
        });
    }
}

fn sample<S: Simd>(simd: S, logits: &[f32], settings: [f32; SAMPLE_SETTINGS]) -> Option<usize> {
    const RUN: usize = 256;
    let [inverse_temperature, top_k, top_p, draw] = settings;
    let (mut run_of_best, mut peak) = (0, f32::NEG_INFINITY);
    simd.run(
        #[inline(always)]
        || {
            for (number, run) in logits.chunks(RUN).enumerate() {
                let greatest = lanes::reduce(simd, ReduceOp::Max, run) as f32;
                if greatest > peak || greatest.is_nan() {
                    (run_of_best, peak) = (number, greatest);
                }
            }
        },
    );
    let best = (run_of_best * RUN..logits.len()).find(|&token| logits[token] == peak)?;
    let top_k = top_k as usize;
    if !peak.is_finite() || top_k <= 1 {
        return peak.is_finite().then_some(best);
    }
    let candidate = |(token, logit): (usize, &f32)| {
        let gap = (peak - logit).abs();
        Candidate { token, gap, odds: (-f64::from(gap) * f64::from(inverse_temperature)).exp() }
    };
    let mut kept: Vec<Candidate> = logits.iter().enumerate().map(candidate).collect();
    let likelier = |a: &Candidate, b: &Candidate| a.gap.total_cmp(&b.gap).then(a.token.cmp(&b.token));
    if top_k < kept.len() {
        sort_least(&mut kept, top_k, likelier);
    }
    if top_p < 1.0 || top_k < logits.len() {
        let top_p = f64::from(top_p);
        let whole = total(&kept);
        // Tokens this unlikely cannot together reach the mass that is cut off, so they need not be sorted.
        let negligible = (1.0 - top_p) * whole / kept.len() as f64;
        kept.retain(|candidate| candidate.token == best || candidate.odds >= negligible);
        kept.sort_unstable_by(likelier);
        kept.truncate(reaching(&kept, top_p * whole) + 1);
    }
    Some(kept[reaching(&kept, f64::from(draw) * total(&kept))].token)
}

fn total(candidates: &[Candidate]) -> f64 {
    candidates.iter().map(|candidate| candidate.odds).sum()
}

/// The position at which the running sum reaches `mass`. If rounding leaves it short, the last that has any odds.
fn reaching(candidates: &[Candidate], mut mass: f64) -> usize {
    let mut last = 0;
    for (position, candidate) in candidates.iter().enumerate().filter(|(_, candidate)| candidate.odds > 0.0) {
        last = position;
        mass -= candidate.odds;
        if mass <= 0.0 {
            break;
        }
    }
    last
}
