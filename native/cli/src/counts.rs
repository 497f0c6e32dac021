//! A device's counters, as `bench` and `generate` show them.

use serde_json::Value;
use tensorweft::Counts;

pub fn json(counts: Counts) -> Value {
    counts.iter().collect()
}

pub fn text(counts: Counts) -> String {
    counts.iter().map(|(name, count)| format!("{} {count}", name.replace('_', " "))).collect::<Vec<_>>().join(", ")
}
