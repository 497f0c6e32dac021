//! Finds the nodes that may fail a run. Nothing reads an `Assert`, so the translation would pass over it.

use std::cell::RefCell;
use std::collections::HashMap;

use tensorweft_graph::Result;

use super::model::{Graph, Library, Node, OutputRef};

/// Calls that nest deeper are refused when they are translated.
const MAX_DEPTH: usize = 48;

pub struct Assertions<'l> {
    library: &'l Library<'l>,
    /// Whether each function asserts anything.
    functions: RefCell<HashMap<String, bool>>,
}

impl<'l> Assertions<'l> {
    pub fn new(library: &'l Library<'l>) -> Self {
        Self { library, functions: RefCell::default() }
    }

    /// Those of the nodes that `runs` marks which assert something, themselves or in a function. This leaves out any
    /// that concern a placeholder which is not given, as after a graph is cut.
    pub fn among(&self, graph: &Graph, runs: &[bool], is_given: impl Fn(OutputRef) -> bool) -> Result<Vec<usize>> {
        let mut found = Vec::new();
        for (position, node) in graph.nodes.iter().enumerate() {
            if runs[position] && self.asserts(node, 0)? {
                found.push(position);
            }
        }
        if found.is_empty() {
            return Ok(found);
        }
        let mut readers = vec![Vec::new(); graph.nodes.len()];
        for (position, node) in graph.nodes.iter().enumerate() {
            for input in node.operands().iter().filter(|&&input| !is_given(input)) {
                readers[input.node].push(position);
            }
        }
        let placeholders = (0..graph.nodes.len()).filter(|&node| graph.nodes[node].op == "Placeholder");
        let is_cut_off = graph.reach(placeholders, |node| readers[node].clone());
        found.retain(|&node| !is_cut_off[node]);
        Ok(found)
    }

    fn asserts(&self, node: &Node, depth: usize) -> Result<bool> {
        if matches!(&node.op[..], "Assert" | "CheckNumerics" | "CheckNumericsV2") {
            return Ok(true);
        }
        for name in self.library.called_by(node).filter(|_| depth < MAX_DEPTH) {
            if !self.functions.borrow().contains_key(name) {
                // A function that calls itself finds this.
                self.functions.borrow_mut().insert(name.to_owned(), false);
                let mut asserts = false;
                for inner in &self.library.get(name)?.graph.nodes {
                    asserts = asserts || self.asserts(inner, depth + 1)?;
                }
                self.functions.borrow_mut().insert(name.to_owned(), asserts);
            }
            if self.functions.borrow()[name] {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The texts among the data of an `Assert`, without those that introduce a tensor's values.
pub fn message(graph: &Graph, assert: &Node) -> String {
    let mut texts = Vec::new();
    for &input in assert.inputs.iter().skip(1) {
        let mut maker = &graph.nodes[graph.original(input).node];
        if let ("Enter" | "Switch", Some(&passed)) = (&maker.op[..], maker.inputs.first()) {
            maker = &graph.nodes[graph.original(passed).node];
        }
        texts.extend(maker.attrs.texts("value").unwrap_or_default());
        texts.extend(maker.attrs.text("template", None));
    }
    texts.retain(|text| !text.is_empty() && !text.ends_with("= "));
    texts.join(" ")
}
