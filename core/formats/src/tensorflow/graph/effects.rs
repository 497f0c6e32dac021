//! Finds the nodes that would change a variable. Nothing need read their results, so the translation would pass over
//! them, and the model would give other results than TensorFlow's.

use std::collections::HashSet;

use tensorweft_graph::Result;

use super::model::{Graph, Library, Node, Source};
use crate::onnx::builder::Builder;
use crate::tensorflow::call::{Attr, unsupported};

pub fn changes_state(op: &str) -> bool {
    let families = ["Assign", "Apply", "ResourceApply", "ResourceScatter", "ResourceStridedSliceAssign"];
    families.iter().any(|family| op.starts_with(family))
        || ["ScatterAdd", "ScatterSub", "ScatterUpdate", "ScatterNdAdd", "ScatterNdUpdate"].contains(&op)
}

/// Lists those that TensorFlow would run to compute `outputs`, which in a function are all.
pub fn refuse(
    builder: &Builder,
    graph: &Graph,
    library: &Library,
    outputs: &[Source],
    is_given: impl Fn(Source) -> bool,
) -> Result<()> {
    let computed = |sources: &[Source]| {
        sources.iter().filter(|&&source| !is_given(source)).map(|source| source.node).collect::<Vec<_>>()
    };
    let runs = graph.reach(computed(outputs), |node| {
        [computed(&graph.nodes[node].inputs), graph.nodes[node].after.clone()].concat()
    });
    let (mut seen, mut pending) = (HashSet::new(), Vec::new());
    let mut visit = |node: &Node, pending: &mut Vec<String>| {
        let attrs = node.attrs.0.iter().flat_map(|(_, attr)| match attr {
            Attr::List(all) => &all[..],
            only => std::slice::from_ref(only),
        });
        let called = attrs.filter_map(Attr::function).chain([&node.op[..]]);
        pending.extend(called.filter(|name| library.has(name) && seen.insert(name.to_string())).map(String::from));
        if changes_state(&node.op) {
            let what = format!("op {}, which changes a variable", node.op.escape_debug());
            builder.within::<()>("node", &node.name, || unsupported(what))?;
        }
        Result::<()>::Ok(())
    };
    graph.nodes.iter().zip(runs).filter(|(_, runs)| *runs).try_for_each(|(node, _)| visit(node, &mut pending))?;
    while let Some(name) = pending.pop() {
        library.get(&name)?.graph.nodes.iter().try_for_each(|node| visit(node, &mut pending))?;
    }
    Ok(())
}
