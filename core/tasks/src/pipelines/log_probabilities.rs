//! The option `logprobs`: how likely each generated token was, and which were likeliest in its place.

use std::sync::{Arc, Mutex};

use tensorweft_graph::Result;

use crate::Value;
use crate::generation::LogitsHook;
use crate::text::Tokenizer;

/// What a hook has seen of a batch.
pub struct Recorder {
    rows: Arc<Mutex<Vec<Row>>>,
    alternatives: usize,
}

#[derive(Clone, Default)]
struct Row {
    /// The log-probabilities for the token that is being chosen.
    latest: Vec<f32>,
    chosen: Vec<f32>,
    likeliest: Vec<Vec<(u32, f32)>>,
}

impl Row {
    /// The token of each step is known only at the next.
    fn settle(&mut self, token: Option<&u32>) {
        if self.chosen.len() < self.likeliest.len() {
            self.chosen.extend(token.and_then(|&token| self.latest.get(token as usize)));
        }
    }
}

impl Recorder {
    pub fn new(rows: usize, alternatives: usize) -> Self {
        Self { rows: Arc::new(vec![Row::default(); rows].into()), alternatives }
    }

    pub fn hook(&self) -> LogitsHook {
        let (rows, alternatives) = (self.rows.clone(), self.alternatives);
        Arc::new(move |row, tokens, logits| {
            let row = &mut rows.lock().expect("no holder panics")[row];
            row.settle(tokens.last());
            let peak = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            let total: f64 = logits.iter().map(|logit| f64::from((logit - peak).exp())).sum();
            row.latest = logits.iter().map(|logit| logit - peak - total.ln() as f32).collect();
            let mut ranked: Vec<(u32, f32)> = (0..).zip(row.latest.iter().copied()).collect();
            let order = |a: &(u32, f32), b: &(u32, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
            if alternatives < ranked.len() {
                ranked.select_nth_unstable_by(alternatives, order);
                ranked.truncate(alternatives);
            }
            ranked.sort_by(order);
            row.likeliest.push(ranked.into_iter().filter(|(_, log)| log.is_finite()).collect());
        })
    }

    /// An entry for each of `tokens`, which are those that the row was given.
    pub fn entries(&self, row: usize, tokens: &[u32], tokenizer: &Tokenizer) -> Result<Value> {
        let row = &mut self.rows.lock().expect("no holder panics")[row];
        row.settle(tokens.last());
        let entry = |token: u32, log: f32| -> Result<Vec<(&str, Value)>> {
            let text = tokenizer.decode(&[token], false)?;
            Ok(vec![("id", token.into()), ("token", text.into()), ("logprob", f64::from(log).into())])
        };
        let step = |((&token, &log), likeliest): ((&u32, &f32), &Vec<(u32, f32)>)| {
            let top = likeliest.iter().map(|&(token, log)| entry(token, log).map(Value::map)).collect::<Result<_>>()?;
            Ok(Value::map(entry(token, log)?.into_iter().chain([("top_logprobs", top)])))
        };
        tokens.iter().zip(&row.chosen).zip(&row.likeliest).map(step).collect()
    }
}
