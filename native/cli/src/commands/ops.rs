//! `weft ops`.

use serde_json::{Value, json};
use tensorweft::Result;
use tensorweft::internal::models::{Operator, operators};

use crate::console::{print, print_json, table};

pub fn execute(json: bool) -> Result<()> {
    if json {
        let document =
            |(domain, op): (&str, &Operator)| json!({"domain": domain, "name": op.name, "attributes": attributes(op)});
        return print_json(&json!({"ops": operators().map(document).collect::<Value>()}));
    }
    print(&table(operators().map(|(domain, op)| [domain.into(), op.name.into(), attributes(op).join(" ")]), &[]))
}

/// An empty word stands for the default, and is not shown.
fn attributes(op: &Operator) -> Vec<&'static str> {
    op.attributes.split_whitespace().map(|entry| entry.trim_end_matches('|')).collect()
}
