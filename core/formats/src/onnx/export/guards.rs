//! A graph's guards as nodes that fail at the sizes which break them. ONNX has no op that asserts.

use tensorweft_graph::{Dim, Guard, Result};

use super::nodes::{Nodes, int};

/// A scalar zero that can be computed only where all `guards` hold, if there are any.
///
/// Each guard is an empty tensor that has a negative size where it is broken. That takes no memory, every runtime
/// checks it on the host, and our importer reads it as the same guard.
pub fn checked_zero(out: &mut Nodes, guards: &[Guard]) -> Result<Option<String>> {
    let mut total: Option<String> = None;
    for guard in guards {
        let shape = match guard {
            Guard::NonNegative(room) => out.sizes(&[room.clone(), Dim::ZERO])?,
            Guard::Zero(difference) => out.sizes(&[difference.clone(), -difference, Dim::ZERO])?,
        };
        let empty = out.add_named(guard.broken(|_| None).message(), "ConstantOfShape", &[&shape]);
        let zero = out.add("Size", &[&empty], Vec::new());
        total = Some(match total {
            Some(total) => out.add("Add", &[&total, &zero], Vec::new()),
            None => zero,
        });
    }
    Ok(total)
}

/// `value` itself, made to depend on `zero`, since a runtime may drop nodes that no output needs.
pub fn after_checks(out: &mut Nodes, value: &str, zero: &str) -> String {
    let shape = out.add("Shape", &[value], Vec::new());
    let checked = out.add("Add", &[&shape, zero], Vec::new());
    out.add("Reshape", &[value, &checked], vec![int("allowzero", 1)])
}
