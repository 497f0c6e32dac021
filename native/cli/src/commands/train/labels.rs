//! The labels of a data set, and the head that gives them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tensorweft::{Error, Head, Model, Result, Tensor};

use crate::console::note;
use crate::model::read_json;

/// A model whose outputs stand for the labels, and each example's target.
pub struct Labelled {
    pub model: Model,
    pub targets: Vec<f32>,
    pub is_regression: bool,
}

fn number(label: &str) -> Option<f64> {
    label.parse().ok().filter(|number: &f64| number.is_finite())
}

/// pandas writes whole numbers as floats once a column has had a gap.
pub fn normalised(label: &str) -> String {
    let label = label.trim();
    label.strip_suffix(".0").filter(|whole| whole.parse::<i64>().is_ok()).unwrap_or(label).into()
}

impl Labelled {
    /// The model keeps its `head` if that has just these classes. Else a checkpoint gets a new one.
    pub fn new(model: &Model, head: Head, labels: &[String], seed: u64) -> Result<Self> {
        let known = if model.head().is_none_or(|present| present == head) { known_labels(model)? } else { Vec::new() };
        let numbers: Option<Vec<f64>> = labels.iter().map(|label| number(label)).collect();
        let is_fractional = |numbers: &&Vec<f64>| numbers.iter().any(|number| number.fract() != 0.0);
        if let Some(scores) = numbers.as_ref().filter(is_fractional).filter(|_| head == Head::SequenceClassification) {
            note("the labels are fractions, so they are regressed");
            let keeps_head = known.len() == 1 || model.head().is_none();
            let model = if keeps_head { model.clone() } else { model.with_new_head(head, &["score"], seed)? };
            return Ok(Self {
                model,
                targets: scores.iter().map(|&score| score as f32).collect(),
                is_regression: true,
            });
        }

        let mut classes: Vec<&str> = Vec::from_iter(BTreeSet::from_iter(labels.iter().map(String::as_str)));
        if numbers.is_some() {
            classes.sort_by(|first, second| number(first).unwrap_or(0.0).total_cmp(&number(second).unwrap_or(0.0)));
        }
        if let [only] = classes[..] {
            return Err(
                Error::invalid(format!("every example has the label {only:?}")).with_help("give two classes or more")
            );
        }
        let id_in_model = |class: &str| {
            let named = known.iter().position(|name| name == class);
            let named = named.or_else(|| known.iter().position(|name| name.eq_ignore_ascii_case(class)));
            named.or(class.parse().ok().filter(|&id| id < known.len() || model.head().is_none()))
        };
        let ids: Option<Vec<usize>> = classes.iter().map(|class| id_in_model(class)).collect();
        let are_the_same = |ids: &Vec<usize>| ids.len() == known.len() && BTreeSet::from_iter(ids).len() == ids.len();
        let (model, ids) = match ids.filter(|ids| model.head().is_none() || are_the_same(ids)) {
            Some(ids) => (model.clone(), ids),
            None if model.head().is_some() => {
                note(format_args!("the model gets a new head, for {} labels", classes.len()));
                (model.with_new_head(head, &classes, seed)?, (0..classes.len()).collect())
            }
            None => {
                let unknown = classes.iter().find(|class| id_in_model(class).is_none()).unwrap_or(&classes[0]);
                return Err(Error::invalid(format!("{} has no class {unknown:?}", model.name()))
                    .with_help("use its labels or their numbers; only a model in safetensors can get a new head"));
            }
        };
        let id_of: BTreeMap<&str, usize> = classes.into_iter().zip(ids).collect();
        Ok(Self { model, targets: labels.iter().map(|label| id_of[&label[..]] as f32).collect(), is_regression: false })
    }

    /// Those of the examples at `rows`.
    pub fn targets_at(&self, rows: &[usize]) -> Result<Tensor> {
        let targets = Tensor::from_vec(rows.iter().map(|&row| self.targets[row]).collect(), &[rows.len()])?;
        Ok(if self.is_regression { targets } else { targets.cast(tensorweft::DType::I64) })
    }
}

/// Those of `id2label`, in the order of their numbers.
fn known_labels(model: &Model) -> Result<Vec<String>> {
    let config: Value = model.side_file("config.json")?.map(|path| read_json(&path)).transpose()?.unwrap_or_default();
    let names: Vec<String> =
        (0..).map_while(|id: usize| config["id2label"][id.to_string()].as_str().map(Into::into)).collect();
    // transformers leaves its default out.
    Ok(if names.is_empty() && model.head().is_some() { vec!["LABEL_0".into(), "LABEL_1".into()] } else { names })
}
