//! Tokens sampled from logits.

use tensorweft_graph::{Array, Composite, Op, Result, SAMPLE_SETTINGS, Value};

use crate::Builder;

/// Each row has settings of its own. Some rows are full of ties, some are mostly barred, and a few have no answer.
pub fn sample(case: &mut Builder) -> Result<Vec<Value>> {
    const ROWS: usize = 6;
    let vocabulary = [300, 4200, 1, 37, 2, 1025, 16, 260, 3, 64][case.number % 10];
    let mut logits = Vec::new();
    let mut settings = Vec::new();
    for _ in 0..ROWS {
        let step = case.pick(&[1e-6, 1e-6, 1.0, 100.0]);
        let barred = case.pick(&[0.0, 0.0, 0.9]);
        let mut draw = |_| match case.rng.f32() < barred {
            true => f32::NEG_INFINITY,
            false => ((case.rng.f32() * 8.0 - 4.0) / step).round() * step,
        };
        logits.extend((0..vocabulary).map(&mut draw));
        if case.one_in(12) {
            let at = logits.len() - 1 - case.rng.usize(..vocabulary);
            logits[at] = case.pick(&[f32::NAN, f32::INFINITY]);
        }
        let inverse_temperature = case.pick(&[1.0, 0.3, 2.5, 1e30]);
        let top_k = case.pick(&[1.0, 2.0, 41.0, 1e19, 1e19, 1e19]);
        let top_p = case.pick(&[1.0, 1.0, 0.9173, 0.3719, 1e-9]);
        settings.extend([inverse_temperature, top_k, top_p, 1.0 - case.rng.f32()]);
    }
    let logits = Array::from_vec(logits, &[ROWS, vocabulary])?;
    let logits = case.input_as(&[ROWS.into(), case.dim(vocabulary, case.number % 4 == 3)], logits);
    let settings = case.input(Array::from_vec(settings, &[ROWS, SAMPLE_SETTINGS])?);
    Ok(vec![case.graph.push(Op::Composite(Composite::Sample), &[logits, settings])?])
}
