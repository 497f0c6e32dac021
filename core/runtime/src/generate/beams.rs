//! Beam search, with transformers' scores and its rules for when to stop.

use tensorweft_graph::Result;

use super::chooser::Chooser;
use super::filters::all_banned;
use super::sampler::{not_finite, peak};
use super::texts::Texts;
use super::{EarlyStopping, GenerateOptions, Generated};

/// A beam and one more token.
#[derive(Clone, Copy)]
struct Candidate {
    /// The beam's row among the texts.
    row: usize,
    token: u32,
    log_probability: f32,
}

/// The search for one prompt.
struct Search {
    /// The row of its first beam.
    first_row: usize,
    /// By beam. One that is not in use has minus infinity.
    log_probabilities: Vec<f32>,
    /// The best first, and at most as many as there are beams.
    finished: Vec<(f32, Generated)>,
    is_done: bool,
}

/// `texts` has a row for each beam of each prompt. `prompts` has their positions in the batch.
pub(super) async fn search(texts: &mut Texts, chooser: &mut Chooser, prompts: &[usize]) -> Result<Vec<Generated>> {
    let GenerateOptions { beams, max_tokens, .. } = chooser.options;
    if max_tokens == 0 {
        return Ok(vec![Generated::default(); prompts.len()]);
    }
    let mut searches: Vec<Search> = (0..prompts.len()).map(|prompt| Search::new(prompt * beams, beams)).collect();
    loop {
        let mut logits = chooser.logits(texts).await?;
        let mut parents: Vec<usize> = (0..texts.count()).collect();
        let mut tokens = vec![0; texts.count()];
        for (search, &prompt) in searches.iter_mut().zip(prompts).filter(|(search, _)| !search.is_done) {
            let candidates = search.best_candidates(&mut logits, texts, chooser, prompt)?;
            for (beam, next) in search.advance(&candidates, texts, chooser).iter().enumerate() {
                parents[search.first_row + beam] = next.row;
                tokens[search.first_row + beam] = next.token;
            }
        }
        if searches.iter().all(|search| search.is_done) {
            let best = |search: Search| search.finished.into_iter().next().map(|(_, generated)| generated);
            return searches.into_iter().map(|search| best(search).ok_or_else(|| all_banned(chooser.made))).collect();
        }
        chooser.made += 1;
        texts.reorder(&parents).await?;
        texts.push(&tokens);
    }
}

impl Search {
    fn new(first_row: usize, beams: usize) -> Self {
        // At first all beams are the same text, so one stands for them.
        let log_probabilities = (0..beams).map(|beam| if beam == 0 { 0.0 } else { f32::NEG_INFINITY }).collect();
        Self { first_row, log_probabilities, finished: Vec::new(), is_done: false }
    }

    /// The likeliest first, and so many that every beam can go on even if each also stops in every way.
    fn best_candidates(
        &self,
        logits: &mut [f32],
        texts: &Texts,
        chooser: &Chooser,
        prompt: usize,
    ) -> Result<Vec<Candidate>> {
        let count = chooser.options.beams * (1 + chooser.options.stop_tokens.len());
        let vocabulary = logits.len() / texts.count();
        let mut best: Vec<Candidate> = Vec::new();
        let mut least = f32::NEG_INFINITY;
        for (row, &so_far) in (self.first_row..).zip(&self.log_probabilities).filter(|(_, so_far)| so_far.is_finite()) {
            let logits = &mut logits[row * vocabulary..][..vocabulary];
            log_softmax(logits)?;
            chooser.filter(prompt, texts.text(row), logits)?;
            for (token, logit) in (0..).zip(logits) {
                let log_probability = so_far + *logit;
                if log_probability > least {
                    let place = best.partition_point(|other| other.log_probability >= log_probability);
                    best.insert(place, Candidate { row, token, log_probability });
                    best.truncate(count);
                    least = best.get(count - 1).map_or(least, |last| last.log_probability);
                }
            }
        }
        Ok(best)
    }

    /// Notes the candidates that end, and gives those that become the beams.
    fn advance(&mut self, candidates: &[Candidate], texts: &Texts, chooser: &Chooser) -> Vec<Candidate> {
        let GenerateOptions { beams, max_tokens, length_penalty, early_stopping, ref stop_tokens, .. } =
            chooser.options;
        let length = chooser.made + 1;
        let score_at = |candidate: &Candidate, length: usize| {
            candidate.log_probability / (length as f64).powf(length_penalty) as f32
        };
        let mut running = Vec::new();
        for (rank, candidate) in candidates.iter().enumerate() {
            let stop_token = stop_tokens.contains(&candidate.token).then_some(candidate.token);
            if stop_token.is_none() && length < max_tokens {
                running.push(*candidate);
            } else if rank < beams {
                let text = texts.text(candidate.row);
                let mut tokens = text[text.len() - chooser.made..].to_vec();
                tokens.extend(stop_token.is_none().then_some(candidate.token));
                let score = score_at(candidate, length);
                let place = self.finished.partition_point(|(other, _)| *other >= score);
                self.finished.insert(place, (score, Generated { tokens, stop_token, score: Some(score) }));
            }
        }
        running.truncate(beams);
        self.finished.truncate(beams);
        for (beam, log_probability) in self.log_probabilities.iter_mut().enumerate() {
            *log_probability = running.get(beam).map_or(f32::NEG_INFINITY, |next| next.log_probability);
        }

        self.is_done = match (running.first(), self.finished.get(beams - 1), early_stopping) {
            (None, ..) | (_, Some(_), EarlyStopping::Eager) => true,
            (_, None, _) => false,
            (Some(best), Some((worst, _)), EarlyStopping::Never) if length_penalty > 0.0 => {
                score_at(best, max_tokens) <= *worst
            }
            (Some(best), Some((worst, _)), _) => score_at(best, length) <= *worst,
        };
        running
    }
}

fn log_softmax(logits: &mut [f32]) -> Result<()> {
    let greatest = peak(logits);
    if !greatest.is_finite() {
        return Err(not_finite(greatest));
    }
    let total: f64 = logits.iter().map(|logit| f64::from((logit - greatest).exp())).sum();
    let log_total = total.ln() as f32;
    logits.iter_mut().for_each(|logit| *logit = *logit - greatest - log_total);
    Ok(())
}
