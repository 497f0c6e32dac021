//! Which tensors that are used as weights are constants that an exporter stored: zero states, masks, position tables.

use std::collections::HashSet;

use tensorweft_graph::Slot;

use super::modules::is_made_up;
use super::passes::{first_readers, is_uniform, original_name};
use super::records::Records;
use crate::onnx::node::{Node, Slots};

/// Ops that only copy the elements of their first input.
const COPYING: &[&str] =
    &["Cast", "Expand", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"];
/// An exporter fuses the ops beside these into their weights.
const FUSING: &[&str] = &["Conv", "ConvTranspose", "Gemm"];
/// A simplifier that folds one of these ops calls the result as TorchScript's exporter did: `/fc/Range_output_0`.
const GENERATORS: &[&str] = &["Constant", "ConstantOfShape", "Range"];

/// Those of `weights` that no training changed where the model was made. The nodes are in dependency order.
pub fn among(weights: &[Slot], nodes: &[Node], slots: &Slots, records: &Records) -> HashSet<Slot> {
    let readers = first_readers(nodes);
    let states = initial_states(nodes);
    let stored = slots.info.iter().filter(|info| info.constant.is_some());
    let incomplete = records.modules_with_lost_parameters(stored.map(|info| &info.name[..]));
    let is_constant = |slot: &Slot| {
        let copied = original_name(&slots.info[*slot].name);
        let name = copied.unwrap_or(&slots.info[*slot].name);
        let is_learned = records.is_learned(name);
        let is_zero = || slots.stored(*slot).is_some_and(|array| array.scalars().all(|value| value.as_f64() == 0.0));
        let is_nameless = is_made_up(name) || records.is_folded(name) || name.contains("zeros");
        if states.contains(slot) && is_nameless && is_learned != Some(true) && is_zero() {
            return true;
        }
        let Some(reader) = readers.get(slot) else { return is_learned == Some(false) };
        let output = reader.outputs.first().copied().flatten();
        let module = output.and_then(|output| records.module_making(&slots.info[output].name));
        match is_learned {
            // It may stand for the module's lost parameter: merged with it as an equal, or fused without a record.
            Some(false) if module.is_some_and(|module| incomplete.contains(module)) => {
                let may_be_merged = slots.stored(*slot).is_some_and(is_uniform);
                let may_be_fused = FUSING.contains(&&reader.op_type[..]);
                !((copied.is_some() || records.is_folded(name)) && (may_be_merged || may_be_fused))
            }
            Some(false) => true,
            Some(true) => copied.is_some() && module.is_some_and(|module| records.has_no_parameters(module)),
            None => is_generated(name),
        }
    };
    weights.iter().copied().filter(is_constant).collect()
}

/// What recurrent ops and loops start from, and what that is copied from.
fn initial_states(nodes: &[Node]) -> HashSet<Slot> {
    let mut states = HashSet::new();
    for node in nodes.iter().rev() {
        let makes_state = || node.outputs.iter().flatten().any(|output| states.contains(output));
        let positions = match &node.op_type[..] {
            "GRU" | "LSTM" | "RNN" => 5..7,
            "Loop" | "Scan" => 0..node.inputs.len(),
            op if COPYING.contains(&op) && makes_state() => 0..1,
            _ => continue,
        };
        states.extend(positions.filter_map(|position| *node.inputs.get(position)?));
    }
    states
}

fn is_generated(name: &str) -> bool {
    let node = name.strip_prefix('/').and_then(|path| path.rsplit('/').next()?.strip_suffix("_output_0"));
    node.and_then(|node| node.split('_').next()).is_some_and(|op| GENERATORS.contains(&op))
}
