//! Finds the PyTorch module of a weight that its exporter has transposed or folded, and left with a number for a name.

use std::collections::HashMap;

use tensorweft_graph::Slot;

use super::passes::{first_readers, original_name};
use super::paths::Paths;
use super::records::Records;
use crate::onnx::node::{Node, Slots};

/// What the exporter of `torch.export` calls a weight into which it has folded one of these ops, or `val` any other.
const FOLDED: &[&str] = &["", "_v", "val", "t", "permute", "transpose", "view", "expand", "unsqueeze", "_to_copy"];

/// Whether an exporter made the name up, as it does `onnx::MatMul_888` and `val_81`.
pub fn is_made_up(name: &str) -> bool {
    let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit() || matches!(letter, '_' | '#'));
    name.starts_with("onnx::") || name.starts_with('/') || FOLDED.contains(&stem)
}

/// What to put before the name of a weight, as `encoder.fc.`.
pub struct Prefix {
    pub likeliest: String,
    /// The others that the file leaves possible.
    pub others: Vec<String>,
}

impl Prefix {
    fn certain(module: &str) -> Self {
        Self { likeliest: if module.is_empty() { String::new() } else { format!("{module}.") }, others: Vec::new() }
    }
}

/// Of some weights, where the file tells it. One that was `merged` has the name of whichever module's weight the
/// exporter kept.
pub fn prefixes(
    records: &Records,
    nodes: &[Node],
    slots: &Slots,
    made_up: &[Slot],
    merged: &[Slot],
) -> HashMap<Slot, Prefix> {
    let mut prefixes = HashMap::new();
    let readers = first_readers(nodes);
    let paths = Paths::of(nodes, slots, |name| !is_made_up(name) && original_name(name).is_none());
    for &weight in merged {
        let output = readers.get(&weight).and_then(|reader| *reader.outputs.first()?);
        let Some(module) = output.and_then(|output| records.module_making(&slots.info[output].name)) else { continue };
        let prefix = Prefix::certain(module);
        if !slots.info[weight].name.starts_with(&prefix.likeliest) {
            prefixes.insert(weight, prefix);
        }
    }
    for &weight in made_up {
        let Some(reader) = readers.get(&weight) else { continue };
        let Some(&Some(output)) = reader.outputs.first() else { continue };
        let module = records.module_of_folded(&slots.info[weight].name).filter(|_| !merged.contains(&weight));
        let module = module.or_else(|| records.module_making(&slots.info[output].name));
        let module = module.or_else(|| module_of_bias(reader, readers.get(&output)?, slots));
        let from_path = || paths.modules_of(&reader.name).map(|(likeliest, others)| Prefix { likeliest, others });
        if let Some(prefix) = module.map(Prefix::certain).or_else(from_path) {
            prefixes.insert(weight, prefix);
        }
    }
    prefixes
}

/// A linear layer's bias keeps its name, which is exact even where a node's path leaves out a container.
fn module_of_bias<'a>(matmul: &Node, add: &Node, slots: &'a Slots) -> Option<&'a str> {
    if matmul.op_type != "MatMul" || add.op_type != "Add" {
        return None;
    }
    let mut stored = add.inputs.iter().flatten().filter(|&&slot| slots.is_constant(slot));
    stored.find_map(|&slot| slots.info[slot].name.strip_suffix(".bias"))
}
