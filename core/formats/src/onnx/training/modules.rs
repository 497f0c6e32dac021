//! Finds the PyTorch module of a weight that its exporter has transposed or folded, and left with a number for a name.

use std::collections::HashMap;

use tensorweft_graph::{Bytes, Result, Slot};

use crate::onnx::node::{Node, Slots};
use crate::onnx::resolve::field::{GRAPH_NODES, MODEL_GRAPH, NODE_OUTPUTS};
use crate::onnx::wire::Message;

const NODE_METADATA: u64 = 9;
const KEY: u64 = 1;
const VALUE: u64 = 2;
/// Its value is like `['', 'encoder', 'encoder.fc', 'linear']`: the modules around a node, and then the op.
const NAME_SCOPES: &str = "pkg.torch.onnx.name_scopes";
/// What the exporter of `torch.export` calls a weight into which it has folded one of these ops, or `val` any other.
const FOLDED: &[&str] = &["", "_v", "val", "t", "permute", "transpose", "view", "expand", "unsqueeze", "_to_copy"];

/// Whether an exporter made the name up, as it does `onnx::MatMul_888` and `val_81`.
pub fn is_made_up(name: &str) -> bool {
    let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit() || matches!(letter, '_' | '#'));
    name.starts_with("onnx::") || name.starts_with('/') || FOLDED.contains(&stem)
}

/// What to put before the names of some weights, as `encoder.fc.`, where their nodes tell it. One that was `merged` has
/// the name of whichever module's weight the exporter kept.
pub fn prefixes(
    file: &Bytes,
    nodes: &[Node],
    slots: &Slots,
    made_up: &[Slot],
    merged: &[Slot],
) -> Result<HashMap<Slot, String>> {
    let mut prefixes = HashMap::new();
    if made_up.is_empty() && merged.is_empty() {
        return Ok(prefixes);
    }
    let recorded = recorded_modules(file)?;
    let mut first_readers: HashMap<Slot, &Node> = HashMap::new();
    for node in nodes.iter().rev() {
        first_readers.extend(node.inputs.iter().flatten().map(|&slot| (slot, node)));
    }
    for &weight in merged {
        let output = first_readers.get(&weight).and_then(|reader| *reader.outputs.first()?);
        let Some(module) = output.and_then(|output| recorded.get(&slots.info[output].name)) else { continue };
        let prefix = format!("{module}.");
        if !module.is_empty() && !slots.info[weight].name.starts_with(&prefix) {
            prefixes.insert(weight, prefix);
        }
    }
    for &weight in made_up {
        let Some(reader) = first_readers.get(&weight) else { continue };
        let Some(&Some(output)) = reader.outputs.first() else { continue };
        let module = recorded.get(&slots.info[output].name).cloned();
        let module = module.or_else(|| module_of_bias(reader, first_readers.get(&output)?, slots));
        if let Some(module) = module.or_else(|| module_in_path(&reader.name)) {
            prefixes.insert(weight, if module.is_empty() { module } else { module + "." });
        }
    }
    Ok(prefixes)
}

/// By the first output of each node whose metadata names one.
fn recorded_modules(file: &Bytes) -> Result<HashMap<String, String>> {
    let graph = Message::parse(file)?.message(MODEL_GRAPH)?.expect("the model was loaded");
    let mut modules = HashMap::new();
    for node in graph.messages(GRAPH_NODES)? {
        for entry in node.messages(NODE_METADATA)? {
            if entry.text(KEY)? == NAME_SCOPES
                && let Some(module) = entry.text(VALUE)?.rsplit('\'').nth(3)
                && let Some(output) = node.texts(NODE_OUTPUTS)?.into_iter().next()
            {
                modules.insert(output, module.to_owned());
            }
        }
    }
    Ok(modules)
}

/// A linear layer's bias keeps its name, which is exact even where a node's path leaves out a container.
fn module_of_bias(matmul: &Node, add: &Node, slots: &Slots) -> Option<String> {
    if matmul.op_type != "MatMul" || add.op_type != "Add" {
        return None;
    }
    let mut stored = add.inputs.iter().flatten().filter(|&&slot| slots.is_constant(slot));
    stored.find_map(|&slot| slots.info[slot].name.strip_suffix(".bias")).map(String::from)
}

/// TorchScript's exporter calls a node of `encoder.layers.0.fc` `/encoder/layers/layers.0/fc/MatMul`, or the same
/// without `layers/`, if that module is never called.
fn module_in_path(node_name: &str) -> Option<String> {
    let mut parts: Vec<&str> = node_name.strip_prefix('/')?.split('/').collect();
    parts.pop();
    let mut module = String::new();
    let mut outer = "";
    for part in parts {
        match part.strip_prefix(outer).filter(|index| index.starts_with('.')) {
            Some(index) => module += index,
            None if module.is_empty() => module += part,
            None => module = format!("{module}.{part}"),
        }
        outer = part;
    }
    Some(module)
}
