//! Which stored tensors were learned, for a file that does not say.

use std::collections::HashSet;

use tensorweft_graph::Slot;

use crate::onnx::node::{Node, Slots, nested};

/// Ops whose inputs from a position on are settings or statistics.
const SETTINGS: &[(&str, usize)] = &[
    ("BatchNormalization", 3),
    ("Clip", 1),
    ("DequantizeLinear", 1),
    ("Div", 1),
    ("Dropout", 1),
    ("OneHot", 1),
    ("Pad", 1),
    ("Pow", 1),
    ("QuantizeLinear", 1),
    ("Range", 0),
    ("Resize", 1),
    ("RotaryEmbedding", 1),
    ("Sub", 1),
    ("Upsample", 1),
];
/// What PyTorch, Keras and our own layers call the statistics of a batch norm, which may be written out as arithmetic.
const STATISTICS: &[&str] = &["running_mean", "running_var", "moving_mean", "moving_variance"];
/// A single number that one of these reads is a bias or a filter. Elsewhere it is taken for part of a formula.
const LAYERS: &[&str] = &["BatchNormalization", "Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu"];
/// A tensor that holds a number this far from zero is a mask.
const MASK: f64 = 1e4;

/// The float `weights` that were learned, as far as their use by the prepared `nodes` shows.
pub fn learned(nodes: &[Node], slots: &Slots, weights: &[Slot]) -> HashSet<Slot> {
    let (mut read, mut settings, mut of_layers) = (HashSet::new(), HashSet::new(), HashSet::new());
    let nodes = nested(nodes);
    let matmuls = nodes.iter().filter(|node| node.op_type == "MatMul");
    let matmul_outputs: HashSet<Slot> = matmuls.flat_map(|node| node.outputs.iter().flatten().copied()).collect();
    let nodes = nodes.iter().copied().chain(&slots.constant_nodes);
    let rooted: HashSet<Slot> =
        nodes.clone().filter(|node| node.op_type == "Sqrt").flat_map(|node| node.reads()).collect();
    for node in nodes {
        let first_setting = SETTINGS.iter().find(|(op, _)| *op == node.op_type).map_or(usize::MAX, |(_, first)| *first);
        settings.extend(node.inputs.iter().skip(first_setting).flatten().copied());
        if LAYERS.contains(&&node.op_type[..])
            || (node.op_type == "Add" && node.reads().iter().any(|slot| matmul_outputs.contains(slot)))
        {
            of_layers.extend(node.reads());
        }
        read.extend(node.reads());
        // Of two stored terms under a root, one is a variance, whatever its name.
        let is_stored = || node.reads().into_iter().all(|slot| slots.info[slot].constant.is_some());
        if node.op_type == "Add" && node.outputs.iter().flatten().any(|sum| rooted.contains(sum)) && is_stored() {
            settings.extend(node.reads());
        }
    }
    let is_learned = |slot: &Slot| {
        let Some(array) = slots.stored(*slot) else { return false };
        let sized = array.len() > 1 || (!array.shape().is_empty() && of_layers.contains(slot));
        sized
            && read.contains(slot)
            && !settings.contains(slot)
            && !STATISTICS.iter().any(|ending| slots.info[*slot].name.ends_with(ending))
            // What a clone reads of a remote file does not stay in memory.
            && (of_layers.contains(slot) || array.clone().scalars().all(|value| value.as_f64().abs() < MASK))
    };
    weights.iter().copied().filter(is_learned).collect()
}

/// The vectors that are added to the result of a conv that has no bias, as TensorFlow's is. With one filter, such a bias
/// is a single number.
pub fn conv_biases(nodes: &[Node], slots: &Slots) -> HashSet<Slot> {
    let mut convolved = HashSet::new();
    let mut biases = HashSet::new();
    for node in nested(nodes) {
        let reads_conv = node.inputs.first().is_some_and(|input| convolved.contains(input));
        match (&node.op_type[..], &node.inputs[..]) {
            ("Conv" | "ConvTranspose", [_, _]) => convolved.extend(node.outputs.iter().copied()),
            ("Reshape" | "Slice" | "Squeeze" | "Transpose", _) if reads_conv => {
                convolved.extend(node.outputs.iter().copied())
            }
            ("Add", &[_, Some(bias)]) if reads_conv && slots.stored(bias).is_some_and(|bias| bias.shape() == [1]) => {
                biases.insert(bias);
            }
            _ => {}
        }
    }
    biases
}
