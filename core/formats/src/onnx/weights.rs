//! A model's weights as things to train: a graph that takes them as inputs, and the file again with new values.

use std::collections::{HashMap, HashSet};

use tensorweft_graph::{
    Action, Array, Built, Bytes, DType, Error, Graph, InputSpec, RNG_KEY, Result, Slot, TensorType,
};

use super::import::{self, Imported};
use super::node::Constant;
use super::resolve::field::{GRAPH_WEIGHTS, MODEL_GRAPH};
use super::wire::{Message, replaced};
use super::{OnnxModel, export, tensor};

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

impl OnnxModel {
    /// The main graph's initialisers, which have the first slots.
    pub(super) fn initialisers(&self) -> impl Iterator<Item = (Slot, &str, &Array)> {
        self.slots.info.iter().enumerate().skip(RNG_KEY + 1).map_while(|(slot, info)| match &info.constant {
            Some(Constant::Array(array)) => Some((slot, &info.name[..], array)),
            _ => None,
        })
    }

    /// The float initialisers that were learned, as far as their use shows.
    pub(super) fn learned(&self) -> Vec<(String, Array)> {
        let (mut read, mut settings, mut of_layers) = (HashSet::new(), HashSet::new(), HashSet::new());
        let matmuls = self.body.nodes.iter().filter(|node| node.op_type == "MatMul");
        let matmul_outputs: HashSet<Slot> = matmuls.flat_map(|node| node.outputs.iter().flatten().copied()).collect();
        let nodes = self.body.nodes.iter().chain(&self.slots.constant_nodes);
        let rooted: HashSet<Slot> =
            nodes.clone().filter(|node| node.op_type == "Sqrt").flat_map(|node| node.reads()).collect();
        for node in nodes {
            let first_setting =
                SETTINGS.iter().find(|(op, _)| *op == node.op_type).map_or(usize::MAX, |(_, first)| *first);
            settings.extend(node.inputs.iter().skip(first_setting).flatten().copied());
            if LAYERS.contains(&&node.op_type[..])
                || (node.op_type == "Add" && node.reads().iter().any(|slot| matmul_outputs.contains(slot)))
            {
                of_layers.extend(node.reads());
            }
            read.extend(node.reads());
            // Of two stored terms under a root, one is a variance, whatever its name.
            let is_stored = || node.reads().into_iter().all(|slot| self.slots.info[slot].constant.is_some());
            if node.op_type == "Add" && node.outputs.iter().flatten().any(|sum| rooted.contains(sum)) && is_stored() {
                settings.extend(node.reads());
            }
        }
        let learned = |&(slot, name, array): &(Slot, &str, &Array)| {
            let sized = array.len() > 1 || (!array.shape().is_empty() && of_layers.contains(&slot));
            array.dtype().is_float()
                && sized
                && read.contains(&slot)
                && !settings.contains(&slot)
                && !STATISTICS.iter().any(|ending| name.ends_with(ending))
                && (of_layers.contains(&slot) || array.scalars().all(|value| value.as_f64().abs() < MASK))
        };
        self.initialisers().filter(learned).map(|(_, name, array)| (name.to_owned(), array.clone())).collect()
    }

    /// The model as one graph of its inputs, a u32 scalar for its random ops, and the initialisers named in `weights`.
    pub fn graph_of_weights(&self, inputs: &[TensorType], weights: &[&str]) -> Result<Graph> {
        let by_name: HashMap<&str, (Slot, &Array)> =
            self.initialisers().map(|(slot, name, array)| (name, (slot, array))).collect();
        let weights: Vec<(Slot, &Array)> = weights.iter().map(|name| by_name[name]).collect();
        let slots: Vec<Slot> =
            self.body.inputs.iter().copied().chain([RNG_KEY]).chain(weights.iter().map(|(slot, _)| *slot)).collect();
        let types = inputs
            .iter()
            .cloned()
            .chain([TensorType::new(DType::U32, Vec::new())])
            .chain(weights.iter().map(|(_, array)| array.ty()));
        let specs: Vec<InputSpec> = types.map(InputSpec::Type).collect();
        let refused = |why: String| {
            Error::unsupported(format!("it cannot be trained: {why}"))
                .with_help("export it without loops, or sizes that depend on values")
                .at(&self.name)
        };
        if let Some(step) = self.program.body.steps.iter().find(|step| !matches!(step.action, Action::Subgraph(_))) {
            return Err(refused(format!("{} has no gradient", step.label)));
        }
        match import::build(&self.slots, &self.body.nodes, [&slots, &self.body.results], &specs)
            .map_err(|error| error.at(&self.name))?
        {
            Imported::Built(Built::Graph(graph)) => Ok(graph),
            Imported::Built(Built::NeedsValues(needed)) => {
                Err(refused(format!("a size depends on the values of {:?}", self.slots.info[slots[needed[0]]].name)))
            }
            Imported::CutBefore(position) => {
                Err(refused(format!("{} depends on computed values", self.body.nodes[position].label())))
            }
            Imported::Built(_) => Err(refused("its sizes cannot be worked out".into())),
        }
    }

    /// The model's file with new values for some initialisers, and with its external data inside it.
    pub fn with_weights(&self, new: &[(String, Array)]) -> Result<Vec<u8>> {
        let new: HashMap<&str, &Array> = new.iter().map(|(name, array)| (&name[..], array)).collect();
        let old: HashMap<&str, &Array> = self.initialisers().map(|(_, name, array)| (name, array)).collect();
        let weight = |bytes: &Bytes| {
            let stored = Message::parse(bytes)?;
            let (name, external) = (stored.text(tensor::NAME)?, stored.int(tensor::DATA_LOCATION)? == Some(1));
            Ok(new.get(&name[..]).or(old.get(&name[..]).filter(|_| external)).map(|array| tensor::encode(&name, array)))
        };
        let file = Bytes::new(export::within_limit(replaced(&self.file, MODEL_GRAPH, |graph| {
            replaced(graph, GRAPH_WEIGHTS, weight).map(Some)
        })?)?);
        // This fails if a node or a subgraph has external data of its own.
        Self::from_bytes(&self.name, file.clone()).map(|_| file.to_vec())
    }
}
