//! Puts a graph's nodes in dependency order.

use std::collections::{BTreeSet, HashMap};

use tensorweft_graph::{Error, Result, Slot};

use super::node::Node;
use crate::diagnose::damaged;

/// Nodes that are in order already stay so.
pub fn order(nodes: Vec<Node>) -> Result<Vec<Node>> {
    let made = nodes
        .iter()
        .enumerate()
        .flat_map(|(index, node)| node.outputs.iter().flatten().map(move |&slot| (slot, index)));
    let makers: HashMap<Slot, usize> = made.collect();
    let (mut waiting, mut readers) = (vec![0usize; nodes.len()], vec![Vec::new(); nodes.len()]);
    for (index, node) in nodes.iter().enumerate() {
        for &maker in node.reads().iter().filter_map(|slot| makers.get(slot)) {
            waiting[index] += 1;
            readers[maker].push(index);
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

pub fn broken(message: String) -> Error {
    damaged(message).with_help("the graph is not valid ONNX; export the model again")
}
