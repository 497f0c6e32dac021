//! The probabilities of classes from an SVM's decisions between pairs of them: Platt's scaling, and then the second
//! method of Wu, Lin and Weng, "Probability estimates for multi-class classification by pairwise coupling".

use std::sync::Arc;

use tensorweft_graph::{Array, Error, HostOp, Result};

use super::{floats, operand, zeros};
use crate::onnx::attributes::Attributes;

// LIBSVM's, on which the last digits of its results depend.
const LEAST_PROBABILITY: f64 = 1e-7;
const MAX_ITERATIONS: usize = 100;
const TOLERANCE: f64 = 0.005;

/// In the order of the decisions.
pub fn pairs(classes: usize) -> impl Iterator<Item = [usize; 2]> {
    (0..classes).flat_map(move |first| (first + 1..classes).map(move |second| [first, second]))
}

pub fn probabilities(attributes: &Attributes) -> Result<HostOp> {
    let [slopes, shifts] = ["prob_a", "prob_b"].map(|name| attributes.required::<&[f32]>(name).map(<[_]>::to_vec));
    let (slopes, shifts, classes) = (slopes?, shifts?, attributes.required::<&[i64]>("vectors_per_class")?.len());
    if pairs(classes).take(slopes.len() + 1).count() != slopes.len() || shifts.len() != slopes.len() {
        return Err(Error::invalid("prob_a and prob_b must have a number for each pair of classes"));
    }
    Ok(Arc::new(move |inputs| {
        let decisions = floats(operand(inputs, 0)?)?;
        let (mut found, mut q) = (Vec::new(), zeros(&[classes, classes])?);
        for row in decisions.chunks(slopes.len()) {
            q.fill(0.0);
            for (([i, j], decision), (&slope, &shift)) in pairs(classes).zip(row).zip(slopes.iter().zip(&shifts)) {
                let wins = (1.0 + (decision * f64::from(slope) + f64::from(shift)).exp()).recip();
                let wins = wins.clamp(LEAST_PROBABILITY, 1.0 - LEAST_PROBABILITY);
                q[i * classes + i] += (1.0 - wins).powi(2);
                q[j * classes + j] += wins.powi(2);
                q[i * classes + j] = wins * (wins - 1.0);
                q[j * classes + i] = wins * (wins - 1.0);
            }
            found.extend(minimise(&q, classes).into_iter().map(|probability| probability as f32));
        }
        Ok(vec![Array::from_vec(found, &[decisions.len() / slopes.len(), classes])?])
    }))
}

/// The `p` that sums to one and makes `pᵀ q p` least, by descent along one class at a time.
fn minimise(q: &[f64], classes: usize) -> Vec<f64> {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let mut p = vec![1.0 / classes as f64; classes];
    for _ in 0..MAX_ITERATIONS {
        let mut slopes: Vec<f64> = q.chunks(classes).map(|row| dot(row, &p)).collect();
        let value = dot(&slopes, &p);
        if slopes.iter().all(|slope| (slope - value).abs() < TOLERANCE / classes as f64) {
            break;
        }
        for (class, row) in q.chunks(classes).enumerate() {
            let step = (dot(&slopes, &p) - slopes[class]) / row[class];
            p[class] += step;
            p.iter_mut().for_each(|each| *each /= 1.0 + step);
            slopes.iter_mut().zip(row).for_each(|(slope, entry)| *slope = (*slope + step * entry) / (1.0 + step));
        }
    }
    p
}
