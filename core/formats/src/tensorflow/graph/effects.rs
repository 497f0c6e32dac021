//! Finds the variables that a run would change. Nothing need read the nodes that do so, so the translation would pass
//! over them, and the model would give other results than TensorFlow's.
//!
//! That matters only if an output is made from such a variable. Keras 3 advances the seeds of its dropout even when it
//! predicts, and reads none of them.

use std::collections::{BTreeMap, HashMap};

use tensorweft_graph::Result;

use super::model::{Graph, Library, Node, PARAMETER};
use crate::onnx::builder::Builder;
use crate::tensorflow::call::unsupported;

/// By the node of each variable or parameter that is changed, what is to be said of that.
pub type Changes = BTreeMap<usize, String>;

pub fn changes_state(op: &str) -> bool {
    let families = ["Assign", "Apply", "ResourceApply", "ResourceScatter", "ResourceStridedSliceAssign"];
    families.iter().any(|family| op.starts_with(family))
        || ["ScatterAdd", "ScatterSub", "ScatterUpdate", "ScatterNdAdd", "ScatterNdUpdate"].contains(&op)
}

pub fn is_variable(op: &str) -> bool {
    matches!(op, "VarHandleOp" | "Variable" | "VariableV2")
}

/// Those of the nodes that `runs` marks, and of all in their functions. A change that cannot be traced to its variable is
/// listed as not supported.
pub fn changes(builder: &Builder, graph: &Graph, library: &Library, runs: &[bool]) -> Result<Changes> {
    let nodes = graph.nodes.iter().zip(runs).filter(|(_, runs)| **runs).map(|(node, _)| node);
    Search { builder, library, functions: HashMap::new() }.among(graph, nodes.collect(), is_variable)
}

struct Search<'s> {
    builder: &'s Builder,
    library: &'s Library<'s>,
    functions: HashMap<String, Changes>,
}

impl Search<'_> {
    fn among(&mut self, graph: &Graph, nodes: Vec<&Node>, is_root: fn(&str) -> bool) -> Result<Changes> {
        let mut changes = Changes::new();
        for node in nodes {
            for (position, what) in self.operands(node)? {
                let root = node.inputs.get(position).map(|&input| graph.original(input).node);
                match root.filter(|&root| is_root(&graph.nodes[root].op)) {
                    Some(root) => _ = changes.insert(root, what),
                    None => _ = self.builder.within::<()>("node", &node.name, || unsupported(what))?,
                }
            }
        }
        Ok(changes)
    }

    /// The positions of the operands that `node` changes.
    fn operands(&mut self, node: &Node) -> Result<Vec<(usize, String)>> {
        if changes_state(&node.op) {
            // An optimiser's step changes several, so it gets a position that no node has.
            let position = if node.op.contains("Apply") { usize::MAX } else { 0 };
            return Ok(vec![(position, format!("op {}, which changes a variable", node.op.escape_debug()))]);
        }
        // The first operand of a branch chooses it.
        let first = usize::from(matches!(node.op.trim_start_matches("Stateless"), "Case" | "If"));
        let (builder, library, mut operands) = (self.builder, self.library, Vec::new());
        for name in library.called_by(node) {
            if !self.functions.contains_key(name) {
                // A function that calls itself finds this.
                self.functions.insert(name.to_owned(), Changes::new());
                let inner = &library.get(name)?.graph;
                let search = || self.among(inner, inner.nodes.iter().collect(), |op| op == PARAMETER);
                let changes = builder.within("function", name, search)?;
                self.functions.insert(name.to_owned(), changes.unwrap_or_default());
            }
            operands.extend(self.functions[name].iter().map(|(parameter, what)| (first + parameter, what.clone())));
        }
        Ok(operands)
    }
}
