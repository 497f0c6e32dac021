//! Tells which entry of the checkpoint each variable has, by following the ops that would restore it.

use std::collections::HashMap;

use tensorweft_graph::Result;

use crate::diagnose::damaged;
use crate::tensorflow::graph::model::{Graph, Library, Node, OutputRef};

/// Calls nest once or twice here, and a damaged file may have them go on for ever.
const MAX_CALLS: usize = 4096;

pub struct Key {
    pub name: String,
    /// Whether the variable is a part of that entry.
    pub is_part: bool,
}

/// By the name of the variable's node. `restore` is the node that restores them all.
pub fn keys(graph: &Graph, library: &Library, restore: &str) -> Result<HashMap<String, Key>> {
    let (mut keys, mut calls) = (HashMap::new(), Vec::new());
    // `variable` gives the node of the main graph that a tensor of `graph` is.
    let mut visit = |graph: &Graph, node: &Node, variable: &dyn Fn(OutputRef) -> Option<usize>, calls: &mut Vec<_>| {
        match (&node.op[..], &node.inputs[..]) {
            ("Assign" | "AssignVariableOp", &[target, value]) => keys.extend(variable(target).zip(key(graph, value))),
            ("StatefulPartitionedCall", inputs) => {
                calls.push((
                    node.attrs.function("f")?.to_owned(),
                    inputs.iter().map(|&input| variable(input)).collect::<Vec<_>>(),
                ));
            }
            _ => {}
        }
        Result::<()>::Ok(())
    };
    let edges = |node: usize| {
        graph.nodes[node].inputs.iter().map(|input| input.node).chain(graph.nodes[node].after.clone()).collect()
    };
    for (node, runs) in graph.nodes.iter().zip(graph.reach([graph.source(restore)?.node], edges)) {
        if runs {
            visit(graph, node, &|source| Some(graph.original(source).node), &mut calls)?;
        }
    }
    for _ in 0..MAX_CALLS {
        let Some((name, arguments)) = calls.pop() else {
            return Ok(keys.into_iter().map(|(node, key)| (graph.nodes[node].name.clone(), key)).collect());
        };
        let inner = &library.get(&name)?.graph;
        let variable = |source| *arguments.get(inner.original(source).node)?;
        inner.nodes.iter().try_for_each(|node| visit(inner, node, &variable, &mut calls))?;
    }
    Err(damaged("the function that restores its variables does not end"))
}

/// A RestoreV2 takes the file, a list of keys, and for each the part of it to read.
fn key(graph: &Graph, value: OutputRef) -> Option<Key> {
    let value = graph.original(value);
    let reader = &graph.nodes[value.node];
    let ("RestoreV2", &[_, names, parts]) = (&reader.op[..], &reader.inputs[..]) else { return None };
    let entry =
        |list: OutputRef| graph.nodes[graph.original(list).node].attrs.texts("value").ok()?.get(value.output).copied();
    Some(Key { name: entry(names)?.to_owned(), is_part: entry(parts).is_some_and(|part| !part.is_empty()) })
}
