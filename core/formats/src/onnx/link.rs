//! Checks that every name has one definition, and puts the nodes in dependency order.

use std::collections::{BTreeSet, HashMap};

use tensorweft_graph::{Error, Result};

use super::node::Node;
use crate::diagnose::damaged;

/// `given` names the inputs and weights. Nodes that are in order already stay so.
pub fn order<'a>(
    nodes: Vec<Node>,
    given: impl Iterator<Item = &'a str>,
    mut outputs: impl Iterator<Item = &'a str>,
) -> Result<Vec<Node>> {
    let mut makers: HashMap<&str, Option<usize>> = HashMap::new();
    let mut define = |name, maker| match makers.insert(name, maker) {
        Some(_) => Err(broken(format!("{name:?} is defined twice"))),
        None => Ok(()),
    };
    for name in given {
        define(name, None)?;
    }
    for (index, node) in nodes.iter().enumerate() {
        for name in named(&node.outputs) {
            define(name, Some(index)).map_err(|error| node.locate(error))?;
        }
    }
    if let Some(name) = outputs.find(|name| !makers.contains_key(name)) {
        return Err(broken(format!("nothing defines output {name:?}")));
    }

    let (mut waiting, mut readers) = (vec![0usize; nodes.len()], vec![Vec::new(); nodes.len()]);
    for (index, node) in nodes.iter().enumerate() {
        for name in named(&node.inputs) {
            let maker =
                makers.get(name).ok_or_else(|| node.locate(broken(format!("nothing defines its input {name:?}"))))?;
            if let &Some(maker) = maker {
                waiting[index] += 1;
                readers[maker].push(index);
            }
        }
    }
    let mut ready: BTreeSet<usize> = (0..nodes.len()).filter(|&index| waiting[index] == 0).collect();
    let mut order = Vec::new();
    while let Some(index) = ready.pop_first() {
        order.push(index);
        for &reader in &readers[index] {
            waiting[reader] -= 1;
            if waiting[reader] == 0 {
                ready.insert(reader);
            }
        }
    }
    if let Some(stuck) = waiting.iter().position(|&count| count > 0) {
        return Err(nodes[stuck].locate(broken("its inputs depend on a cycle".into())));
    }
    let mut nodes: Vec<Option<Node>> = nodes.into_iter().map(Some).collect();
    Ok(order.into_iter().filter_map(|index| nodes[index].take()).collect())
}

fn named(names: &[String]) -> impl Iterator<Item = &str> {
    names.iter().map(String::as_str).filter(|name| !name.is_empty())
}

fn broken(message: String) -> Error {
    damaged(message).with_help("the graph is not valid ONNX; export the model again")
}
