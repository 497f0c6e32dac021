//! Collects what a model uses and this version lacks, so that one error lists it all.

use std::collections::BTreeMap;
use std::fmt::Write;

use tensorweft_graph::{Error, ErrorKind, Result};

/// How many users of one unsupported feature a message names.
const NAMED_USERS: usize = 8;

/// Each unsupported feature of a model, with what uses it.
#[derive(Default)]
pub struct Missing(BTreeMap<String, Vec<String>>);

impl Missing {
    /// Keeps an `Unsupported` error for the list, and passes any other on.
    pub fn note<T>(&mut self, kind: &str, name: &str, result: Result<T>) -> Result<Option<T>> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.0.entry(error.message().to_owned()).or_default().push(format!("{kind} {name:?}"));
                Ok(None)
            }
            Err(error) => Err(error.at(format_args!("{kind} {name:?}"))),
        }
    }

    #[cfg(feature = "translate")]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_result(self) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let mut message = String::from("the model uses what this version does not support:");
        for (feature, users) in self.0 {
            let (named, others) = users.split_at(users.len().min(NAMED_USERS));
            let _ = write!(message, "\n  {feature}: {}", named.join(", "));
            if !others.is_empty() {
                let _ = write!(message, " and {} more", others.len());
            }
        }
        Err(Error::unsupported(message)
            .with_help("export the model with other ops and dtypes; docs/operators.md lists the ops"))
    }
}
