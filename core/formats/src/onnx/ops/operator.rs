//! A row of the table of ops.

use tensorweft_graph::{Error, Result};

use super::index::FROM_END;
use crate::onnx::attributes::Attribute;
use crate::onnx::node::Import;
use crate::onnx::tensor;

/// The attributes that are graphs.
const GRAPHS: [&str; 5] = ["body", "then_branch", "else_branch", "score_mod", "prob_mod"];

/// An op that a model may use.
pub struct Operator {
    pub name: &'static str,
    /// Between spaces. One that is a choice of words has them after it, as in `mode=edge|wrap`. An integer
    /// that is supported only at its default has that after it, as in `qk_output=0`.
    pub attributes: &'static str,
    pub(crate) import: Import,
}

impl Operator {
    /// Whether the attribute can only have its default value, and so says nothing.
    pub(crate) fn is_fixed(&self, name: &str) -> bool {
        let choices = self.attributes.split_whitespace().filter_map(|entry| entry.split_once('='));
        choices.into_iter().any(|(key, words)| key == name && (words == "NONE" || words.parse::<i64>().is_ok()))
    }

    /// Refuses an attribute that the op does not have, or a word or dtype that it does not know. `None` is a graph.
    pub(crate) fn admit(&self, name: &str, value: Option<&Attribute>) -> Result<()> {
        let mut known = self.attributes.split_whitespace().map(|entry| entry.split_once('=').unwrap_or((entry, "")));
        match (known.find(|(key, _)| *key == name), value) {
            (None, Some(_)) if name == FROM_END && matches!(self.name, "Gather" | "GatherND" | "ScatterND") => Ok(()),
            (None, _) => Err(Error::unsupported(format!("attribute {name:?} of {}", self.name))),
            _ if GRAPHS.contains(&name) != value.is_none() => {
                Err(Error::unsupported(format!("attribute {name:?} of {} with that type", self.name)))
            }
            (Some((_, words)), Some(Attribute::Text(word)))
                if !words.is_empty() && !words.split('|').any(|allowed| allowed == word) =>
            {
                Err(Error::unsupported(format!("{name} {word:?} of {}", self.name)))
            }
            (Some((_, default)), Some(Attribute::Int(given)))
                if default.parse().is_ok_and(|only: i64| only != *given) =>
            {
                Err(Error::unsupported(format!("{name} {given} of {}", self.name)))
            }
            (Some(("to" | "dtype" | "output_dtype", _)), Some(Attribute::Int(code @ 1..))) => {
                tensor::dtype(*code).map(drop)
            }
            _ => Ok(()),
        }
    }
}
