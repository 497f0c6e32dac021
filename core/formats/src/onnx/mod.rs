//! ONNX models.
//!
//! Loading (`parse`, `resolve`, `prepare`) checks the file, leaves its weights where they lie, and cuts it into `steps`.
//! Each build of a subgraph (`import`) then turns its nodes into graph ops through one table (`ops`), while `fold`
//! works out the shape arithmetic.
//!
//! Imports point down this list: `parse`; `resolve`, `prepare` and `steps`; `import`; `ops`; `composer`; `node`;
//! `context`; `fold`; `stop`.

mod atan2;
mod attributes;
#[cfg(feature = "translate")]
pub(crate) mod builder;
mod composer;
mod context;
mod export;
mod external;
mod fold;
mod host_ops;
mod import;
mod link;
mod missing;
mod node;
mod notes;
mod ops;
mod opset;
mod parse;
mod ports;
mod prepare;
mod resolve;
#[cfg(not(target_family = "wasm"))]
mod save;
mod sizes;
mod sparse;
mod states;
mod steps;
mod stop;
mod strings;
mod tensor;
mod training;
mod values;
pub(crate) mod wire;

use std::collections::{BTreeMap, HashSet};

use std::sync::{Arc, OnceLock};

use tensorweft_graph::{
    Array, Bytes, DType, Error, GraphRequest, HostProgram, ModelDefinition, Parameter, ParametricGraph, Port, Result,
    Slot, State,
};

pub use self::export::{export, export_model};
use self::node::{Body, Slots};
#[cfg(feature = "translate")]
pub(crate) use self::ops::FROM_END;
pub use self::ops::{Operator, operators};
#[cfg(not(target_family = "wasm"))]
pub use self::save::{MAX_FILE_BYTES, data_path, save};
pub(crate) use self::tensor::decode_tensor;
use self::training::{Parsed, Source, Trainable};
pub use self::values::decode_value;

/// A checked ONNX model, all of whose ops and dtypes are supported.
pub struct OnnxModel {
    name: String,
    opset: i64,
    translated_from: Option<&'static str>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    op_counts: BTreeMap<String, usize>,
    program: HostProgram,
    body: Arc<Body>,
    slots: Arc<Slots>,
    file: Bytes,
    source: Source,
    defaulted: Vec<(Slot, Port)>,
    states: Vec<State>,
    trainable: OnceLock<Result<Trainable>>,
}

impl OnnxModel {
    /// How many nodes there are of each op type.
    pub fn op_counts(&self) -> BTreeMap<String, usize> {
        self.op_counts.clone()
    }

    /// The model's host program with every output of its main graph's nodes as a result, and what to call each.
    pub fn exposed(&self) -> Result<(HostProgram, Vec<String>)> {
        let made = self.body.nodes.iter().flat_map(|node| {
            node.outputs.iter().enumerate().filter_map(move |(position, &slot)| {
                let name = Some(&self.slots.info[slot?].name).filter(|name| !name.is_empty());
                Some((
                    slot?,
                    format!(
                        "{}, output {}",
                        node.label(),
                        name.map_or(position.to_string(), |name| format!("{name:?}"))
                    ),
                ))
            })
        });
        let (results, names) = made.unzip();
        Ok((steps::host_program(Arc::new(Body { results, ..Body::clone(&self.body) }), self.slots.clone())?, names))
    }

    /// What kind of file it was translated from, such as "a SavedModel". Its op counts are then that file's.
    pub fn translated_from(&self) -> Option<&'static str> {
        self.translated_from
    }

    /// Whether an output is the result of a sigmoid or a softmax, however it is shaped afterwards.
    pub fn ends_in_activation(&self, output: &str) -> bool {
        let position = self.outputs.iter().position(|port| port.name == output);
        let mut slot = position.and_then(|position| self.body.results.get(position).copied());
        for node in self.body.nodes.iter().rev() {
            if slot.is_some() && node.outputs.first() == Some(&slot) {
                match &node.op_type[..] {
                    "Sigmoid" | "Softmax" => return true,
                    "Cast" | "DequantizeLinear" | "Flatten" | "Identity" | "QuantizeLinear" | "Reshape" | "Squeeze"
                    | "Unsqueeze" => slot = node.inputs.first().copied().flatten(),
                    _ => return false,
                }
            }
        }
        false
    }

    /// The version of the standard operator set.
    pub fn opset(&self) -> i64 {
        self.opset
    }

    fn with_source(&self, source: Source) -> Self {
        Self {
            name: self.name.clone(),
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            op_counts: self.op_counts.clone(),
            program: self.program.clone(),
            body: self.body.clone(),
            slots: self.slots.clone(),
            file: self.file.clone(),
            source,
            defaulted: Vec::new(),
            states: self.states.clone(),
            trainable: OnceLock::new(),
            ..*self
        }
    }

    fn parsed(&self) -> Parsed<'_> {
        Parsed {
            file: &self.file,
            source: &self.source,
            slots: &self.slots,
            is_translated: self.translated_from.is_some(),
        }
    }

    fn trainable(&self) -> Result<&Trainable> {
        let trainable =
            self.trainable.get_or_init(|| Trainable::of(self.parsed()).map_err(|error| error.at(&self.name)));
        trainable.as_ref().map_err(Error::clone)
    }
}

impl ModelDefinition for OnnxModel {
    fn name(&self) -> &str {
        &self.name
    }

    fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    fn host_program(&self) -> &HostProgram {
        &self.program
    }

    fn parameters(&self) -> Result<Vec<Parameter>> {
        Ok(self.trainable()?.parameters().to_vec())
    }

    /// Each is an initialiser or a `Constant` node.
    fn weight_sizes(&self) -> Vec<(DType, usize)> {
        let arrays = (0..self.slots.info.len()).filter_map(|slot| self.slots.stored(slot));
        arrays.map(|array| (array.dtype(), array.bytes().len())).collect()
    }

    fn value_names(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        self.parsed()
            .named_values()
            .into_iter()
            .map(|(name, _)| name.to_owned())
            .filter(|name| seen.insert(name.clone()))
            .collect()
    }

    fn parametric_graph(&self, request: &GraphRequest) -> Result<ParametricGraph> {
        self.parsed().graph_of_parameters(self.trainable()?, request).map_err(|error| error.at(&self.name))
    }

    fn file_with(&self, values: &[Array]) -> Result<Option<Vec<u8>>> {
        let file = Bytes::new(self.parsed().write_with(self.trainable()?, values)?);
        // This fails if a node or a subgraph has external data of its own.
        Self::from_bytes(&self.name, file.clone()).map(|_| Some(file.to_vec()))
    }

    fn with_guessed_parameters(&self) -> Option<Arc<dyn ModelDefinition>> {
        Some(Arc::new(self.with_source(self.source.without_notes()?)))
    }

    fn states(&self) -> &[State] {
        &self.states
    }

    fn defaulted_inputs(&self) -> Vec<&str> {
        self.defaulted.iter().filter(|_| self.states.is_empty()).map(|(_, port)| &port.name[..]).collect()
    }

    fn with_inputs(&self, names: &[String]) -> Result<Arc<dyn ModelDefinition>> {
        Ok(Arc::new(self.taking(names).map_err(|error| error.at(&self.name))?))
    }
}

impl std::fmt::Debug for OnnxModel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("OnnxModel").field("name", &self.name).field("opset", &self.opset).finish_non_exhaustive()
    }
}
