//! What a model's outputs mean: a classifier's top labels, and how alike an encoder finds texts.

use std::collections::BTreeMap;

use serde::Deserialize;
use tensorweft::{DType, Scalar, Tensor};

const TOP: usize = 5;

/// The part of a `config.json` that describes a classifier.
#[derive(Default, Deserialize)]
pub struct Classes {
    id2label: Option<BTreeMap<usize, String>>,
    problem_type: Option<String>,
}

pub struct Label<'a> {
    pub index: usize,
    pub name: &'a str,
    pub probability: f64,
}

impl Classes {
    /// Whether `output` has the form of class scores, whatever the classes.
    pub fn may_fit(output: &Tensor) -> bool {
        matches!(shape_of_floats(output), Some([_] | [_, _] | [_, _, 1, 1]))
    }

    /// The likeliest labels of each item, if `output` has one score for each label.
    pub fn top(&self, output: &Tensor) -> Option<Vec<Vec<Label<'_>>>> {
        let labels = self.id2label.as_ref().filter(|_| Self::may_fit(output))?;
        let (&[classes] | &[_, classes, ..]) = shape_of_floats(output)? else { return None };
        if !labels.keys().copied().eq(0..classes) || self.problem_type.as_deref() == Some("regression") {
            return None;
        }
        let independent = classes == 1 || self.problem_type.as_deref() == Some("multi_label_classification");
        let top = |scores: &[f64]| {
            let scored = labels.iter().zip(probabilities(scores, independent));
            let mut top: Vec<Label> =
                scored.map(|((&index, name), probability)| Label { index, name, probability }).collect();
            top.sort_by(|a, b| b.probability.total_cmp(&a.probability));
            top.truncate(TOP);
            top
        };
        Some(floats(output)?.chunks(classes).map(top).collect())
    }
}

fn probabilities(scores: &[f64], independent: bool) -> Vec<f64> {
    if independent {
        return scores.iter().map(|score| 1.0 / (1.0 + (-score).exp())).collect();
    }
    // Some models end in a softmax of their own.
    if scores.iter().all(|&score| score >= 0.0) && (scores.iter().sum::<f64>() - 1.0).abs() < 1e-3 {
        return scores.to_vec();
    }
    let highest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let total: f64 = scores.iter().map(|score| (score - highest).exp()).sum();
    scores.iter().map(|score| (score - highest).exp() / total).collect()
}

/// The cosine of each pair of texts, if `output` holds an embedding for each of their tokens. Padding is left out.
pub fn similarity(name: &str, output: &Tensor, masks: &[Vec<bool>]) -> Option<Vec<Vec<f64>>> {
    let &[texts, tokens, width] = shape_of_floats(output)? else { return None };
    if name.contains("logits") || texts < 2 || texts != masks.len() || tokens != masks[0].len() {
        return None;
    }
    // The sum points the same way as the mean.
    let direction = |(embeddings, mask): (&[f64], &Vec<bool>)| {
        let mut sum = vec![0.0; width];
        for (token, _) in embeddings.chunks(width).zip(mask).filter(|(_, real)| **real) {
            sum.iter_mut().zip(token).for_each(|(sum, value)| *sum += value);
        }
        let length = dot(&sum, &sum).sqrt();
        sum.into_iter().map(|value| value / length).collect()
    };
    let directions: Vec<Vec<f64>> = floats(output)?.chunks(tokens * width).zip(masks).map(direction).collect();
    Some(directions.iter().map(|a| directions.iter().map(|b| dot(a, b).clamp(-1.0, 1.0)).collect()).collect())
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// `None` for other dtypes, and if it has no elements.
fn shape_of_floats(output: &Tensor) -> Option<&[usize]> {
    output.shape().ok().filter(|shape| !shape.contains(&0) && output.dtype().is_ok_and(DType::is_float))
}

fn floats(output: &Tensor) -> Option<Vec<f64>> {
    Some(output.scalars().ok()?.map(Scalar::as_f64).collect())
}
