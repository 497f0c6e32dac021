//! A device's counters, as `bench` and `generate` show them.

use serde_json::Value;
use tensorweft::internal::devices::{Counter, Counts};

pub fn json(counts: Counts) -> Value {
    Counter::ALL.into_iter().map(|(counter, name)| (name, counts[counter])).collect()
}

pub fn text(counts: Counts) -> String {
    Counter::ALL.map(|(counter, name)| format!("{} {}", name.replace('_', " "), counts[counter])).join(", ")
}
