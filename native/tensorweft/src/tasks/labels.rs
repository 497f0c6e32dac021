//! A classifier's labels.

use pollster::block_on;
use tensorweft_tasks::Files;
use tensorweft_tasks::scores::{self, Activation, ranked};

use super::SideFiles;
use crate::{Model, Result};

/// The names of a classifier's classes, and how its output becomes their probabilities.
#[derive(Clone, Debug)]
pub struct Labels {
    inner: scores::Labels,
    model: Model,
}

/// A class, and how likely it is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Label {
    /// Its position in the output.
    pub index: usize,
    /// Its name.
    pub name: String,
    /// From 0 to 1.
    pub probability: f64,
}

impl Labels {
    /// From `id2label`, `problem_type` and `function_to_apply` in the model's `config.json`.
    ///
    /// # Errors
    /// If that is damaged.
    pub fn for_model(model: &Model) -> Result<Self> {
        let config = block_on((&SideFiles(model) as &dyn Files).settings("config.json"))?;
        Ok(Self { inner: scores::Labels::read(&config)?, model: model.clone() })
    }

    /// The `count` likeliest classes, given one item's `scores` in the model's `output`. `None` unless there is a score for
    /// each label, and they stand for probabilities. A sigmoid or a softmax that the model has applied is not repeated.
    pub fn top(&self, output: &str, scores: &[f32], count: usize) -> Option<Vec<Label>> {
        let activation = self.inner.activation(scores.len());
        if !self.inner.are_for(scores.len()) || activation == Activation::None {
            return None;
        }
        // A softmax may be spelt out in other ops.
        let adds_up = scores.iter().all(|&score| score >= 0.0) && (scores.iter().sum::<f32>() - 1.0).abs() < 1e-3;
        let is_applied = self.model.ends_in_activation(output) || activation == Activation::Softmax && adds_up;
        let scores = if is_applied { Activation::None } else { activation }.apply(scores);
        let label = |index: usize| Label { index, name: self.inner.name(index), probability: scores[index].into() };
        Some(ranked(&scores, count).into_iter().map(label).collect())
    }
}
