//! From logits to labels and their scores.

use tensorweft_graph::Result;

use crate::Value;
use crate::settings::Settings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Sigmoid,
    Softmax,
    None,
}

impl Activation {
    /// `function_to_apply`, of a call or of `config.json`.
    fn read(settings: &Settings) -> Result<Option<Self>> {
        let choices = [
            ("sigmoid", Some(Self::Sigmoid)),
            ("softmax", Some(Self::Softmax)),
            ("none", Some(Self::None)),
            ("default", None),
        ];
        Ok(settings.choice("function_to_apply", &choices)?.flatten())
    }

    /// What a call asks for, if anything. Probabilities are left as they are.
    pub fn for_call(options: &Settings, gives_probabilities: bool) -> Result<Option<Self>> {
        Ok(Self::read(options)?.or(gives_probabilities.then_some(Self::None)))
    }

    pub fn apply(self, logits: &[f32]) -> Vec<f32> {
        match self {
            Self::Sigmoid => logits.iter().map(|&logit| sigmoid(logit)).collect(),
            Self::Softmax => softmax(logits),
            Self::None => logits.to_vec(),
        }
    }
}

/// What `config.json` says of a classifier.
#[derive(Clone, Debug, Default)]
pub struct Labels {
    /// Sorted by class.
    names: Vec<(usize, String)>,
    stated: Option<Activation>,
}

impl Labels {
    pub fn read(config: &Settings) -> Result<Self> {
        let named = |(id, name): &(String, Value)| {
            Some((id.parse().ok()?, name.as_str().map_or_else(|| name.to_string(), String::from)))
        };
        let names = match &config.value()["id2label"] {
            Value::Null => Some(Vec::new()),
            given => given.as_map().and_then(|entries| entries.iter().map(named).collect()),
        };
        let mut names = names.ok_or_else(|| config.wrong("id2label", "a map from numbers to names"))?;
        names.sort();
        let problems = [
            ("regression", Some(Activation::None)),
            ("multi_label_classification", Some(Activation::Sigmoid)),
            ("single_label_classification", None),
        ];
        let stated = Activation::read(config)?.or(config.choice("problem_type", &problems)?.flatten());
        Ok(Self { names, stated })
    }

    /// Whether the classes from 0 to `count` have names, and no others.
    pub fn are_for(&self, count: usize) -> bool {
        self.names.iter().map(|(class, _)| *class).eq(0..count)
    }

    pub fn name(&self, class: usize) -> String {
        let found = self.names.binary_search_by_key(&class, |(class, _)| *class);
        found.map_or_else(|_| format!("LABEL_{class}"), |at| self.names[at].1.clone())
    }

    pub fn find(&self, wanted: impl Fn(&str) -> bool) -> Option<usize> {
        self.names.iter().find(|(_, name)| wanted(name)).map(|(class, _)| *class)
    }

    pub fn activation(&self, classes: usize) -> Activation {
        self.stated.unwrap_or(if classes == 1 { Activation::Sigmoid } else { Activation::Softmax })
    }

    /// The `top_k` best as `{label, score}`.
    pub fn top(&self, scores: &[f32], top_k: usize) -> Vec<Value> {
        let entry = |class: usize| Value::map([("label", self.name(class).into()), ("score", scores[class].into())]);
        ranked(scores, top_k).into_iter().map(entry).collect()
    }
}

pub fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}

pub fn softmax(logits: &[f32]) -> Vec<f32> {
    let highest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let weights: Vec<f32> = logits.iter().map(|logit| (logit - highest).exp()).collect();
    let total = weights.iter().map(|&weight| f64::from(weight)).sum::<f64>() as f32;
    weights.into_iter().map(|weight| weight / total).collect()
}

/// The first of the highest.
pub fn argmax(scores: &[f32]) -> usize {
    (1..scores.len()).fold(0, |best, at| if scores[at] > scores[best] { at } else { best })
}

/// The positions of the `count` highest, best first. Of equals, the first comes first.
pub fn ranked(scores: &[f32], count: usize) -> Vec<usize> {
    let order = |a: &usize, b: &usize| scores[*b].total_cmp(&scores[*a]).then(a.cmp(b));
    let mut positions: Vec<usize> = (0..scores.len()).collect();
    if count < positions.len() {
        positions.select_nth_unstable_by(count, order);
        positions.truncate(count);
    }
    positions.sort_unstable_by(order);
    positions
}
