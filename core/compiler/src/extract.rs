//! Copies a value into another graph, with all that it is made from.

use std::collections::HashMap;

use tensorweft_graph::{Graph, Result, Value};

/// `moved` has what is there already, and `given` may stand in for any other value. A graph can be deeper than the
/// stack, so this does not recurse.
pub fn extract(
    graph: &Graph,
    root: Value,
    into: &mut Graph,
    moved: &mut HashMap<Value, Value>,
    given: &mut dyn FnMut(&mut Graph, Value) -> Option<Value>,
) -> Result<Value> {
    let mut pending = vec![(root, false)];
    while let Some((value, has_operands)) = pending.pop() {
        let node = graph.node(value);
        if has_operands {
            into.set_label(node.label.clone());
            let operands: Vec<Value> = node.inputs.iter().map(|input| moved[input]).collect();
            moved.insert(value, into.push(node.op.clone(), &operands)?);
        } else if let Some(other) = moved.get(&value).copied().or_else(|| given(into, value)) {
            moved.insert(value, other);
        } else {
            pending.push((value, true));
            node.inputs.iter().rev().for_each(|&input| pending.push((input, false)));
        }
    }
    Ok(moved[&root])
}
