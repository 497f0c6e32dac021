//! What each launch of a plan costs, and how it is spread over a GPU.

use serde_json::{Value, json};
use tensorweft::internal::plans::Launch;

use crate::console::table;

pub fn json(launch: &Launch) -> Value {
    json!({
        "kernel": launch.kernel,
        "summary": launch.summary,
        "node": *launch.node,
        "flops": launch.flops,
        "bytes": launch.bytes,
        "tile": launch.grid.and_then(|grid| grid.tile),
        "workgroups": launch.grid.map(|grid| grid.workgroups),
        "unit": launch.grid.map(|grid| grid.unit.name()),
    })
}

/// A row for each launch, in order.
pub fn lines(launches: &[Launch]) -> Vec<String> {
    let heading = ["MFLOP", "bytes", "workgroups", "tile", "unit", "work"].map(String::from);
    table([heading].into_iter().chain(launches.iter().map(row)), &[0, 1, 2])
}

fn row(launch: &Launch) -> [String; 6] {
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    [
        format!("{:.1}", launch.flops as f64 / 1e6),
        launch.bytes.to_string(),
        or_dash(launch.grid.map(|grid| grid.workgroups.to_string())),
        or_dash(launch.grid.and_then(|grid| grid.tile).map(|[rows, columns]| format!("{rows}x{columns}"))),
        or_dash(launch.grid.map(|grid| grid.unit.name().into())),
        launch.summary.clone(),
    ]
}
