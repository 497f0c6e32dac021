//! What a model asks of a device, as far as `auto` needs to know: whether it pays for a GPU, and whether it fits one.

use std::sync::{Arc, OnceLock};

use tensorweft_compiler::Role;
use tensorweft_graph::{Built, DType, Dim, Graph, InputSpec, ModelDefinition, Port, Sizes, TensorType, dims};

use crate::DeviceHandle;

/// Operations that one core does in about a millisecond. A GPU's run takes a good part of that to copy in, launch, wait
/// and copy out, and its start-up takes hundreds of such runs.
const LEAST_OPERATIONS: f64 = 5e7;
/// With more weights than this a model is not small, and is not compiled to find out.
const MOST_SMALL_WEIGHTS: u64 = 32 << 20;
/// Where control flow hides a run's work, these bound a small model instead.
const MOST_CONTROL_FLOW_WEIGHTS: u64 = 4 << 20;
const MOST_CONTROL_FLOW_INPUTS: f64 = 16384.0;
/// The rest of a GPU's memory goes to its driver, its display and a run's temporaries.
const USABLE_MEMORY: f64 = 0.9;

const IMAGE_SIDE: usize = 224;
const SEQUENCE_LENGTH: usize = 128;

/// What a GPU can hold, where its API says.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capacity {
    pub memory_bytes: Option<u64>,
    pub max_tensor_bytes: Option<u64>,
}

pub struct Demand {
    model: Arc<dyn ModelDefinition>,
    weight_bytes: u64,
    largest_weight_bytes: u64,
    has_narrow_weights: bool,
    /// By input. The others get [`usual_size`].
    shapes: Vec<(String, Vec<usize>)>,
    is_training: bool,
    too_small: OnceLock<Option<String>>,
}

impl Demand {
    #[doc(hidden)]
    pub fn weight_bytes(&self) -> u64 {
        self.weight_bytes
    }

    #[doc(hidden)]
    pub fn largest_weight_bytes(&self) -> u64 {
        self.largest_weight_bytes
    }

    /// Whether any is a half or quantised.
    #[doc(hidden)]
    pub fn has_narrow_weights(&self) -> bool {
        self.has_narrow_weights
    }

    /// `weights` has the dtype and the bytes of each.
    pub fn new(model: Arc<dyn ModelDefinition>, weights: &[(DType, usize)]) -> Self {
        let sizes = || weights.iter().map(|&(_, bytes)| bytes as u64);
        Self {
            model,
            weight_bytes: sizes().sum(),
            largest_weight_bytes: sizes().max().unwrap_or(0),
            has_narrow_weights: weights.iter().any(|&(dtype, _)| dtype.size() <= 2 && dtype != DType::Bool),
            shapes: Vec::new(),
            is_training: false,
            too_small: OnceLock::new(),
        }
    }

    /// For runs on inputs of these shapes.
    pub fn with_shapes(self, shapes: Vec<(String, Vec<usize>)>) -> Self {
        Self { shapes, ..self }
    }

    /// For steps of training, which have a backward pass and keep two copies of the weights.
    pub fn in_training(self) -> Self {
        Self { is_training: true, ..self }
    }

    /// Why the CPU is the better place for the model than a GPU of this capacity, if it is.
    pub fn objection(&self, capacity: Capacity) -> Option<String> {
        self.too_big(capacity).or_else(|| self.too_small())
    }

    pub fn too_big(&self, capacity: Capacity) -> Option<String> {
        let needed = self.weight_bytes * if self.is_training { 2 } else { 1 };
        if let Some(memory) = capacity.memory_bytes.filter(|&memory| needed as f64 > memory as f64 * USABLE_MEMORY) {
            let (needed, memory) = (needed >> 20, memory >> 20);
            return Some(format!("the model's weights take {needed} MiB, too much for a GPU of {memory} MiB"));
        }
        let limit = capacity.max_tensor_bytes.filter(|&limit| self.largest_weight_bytes > limit)?;
        let (largest, limit) = (self.largest_weight_bytes >> 20, limit >> 20);
        Some(format!("the model has a weight of {largest} MiB, and the GPU takes none over {limit} MiB"))
    }

    pub fn too_small(&self) -> Option<String> {
        let evidence = tensorweft_compiler::get_or_init(&self.too_small, || self.evidence_of_smallness()).as_ref()?;
        Some(format!("the model is too small to pay for a GPU: {evidence}"))
    }

    fn evidence_of_smallness(&self) -> Option<String> {
        if self.weight_bytes > MOST_SMALL_WEIGHTS {
            return None;
        }
        let types = self.model.inputs().iter().map(|port| self.type_of(port)).collect::<Option<Vec<_>>>()?;
        let specs: Vec<InputSpec> = types.iter().cloned().map(InputSpec::Type).collect();
        if let Built::Graph(graph) = self.model.host_program().build(&specs).ok()? {
            let operations = operations(graph)? * if self.is_training { 3.0 } else { 1.0 };
            let run = if self.is_training { "step" } else { "run" };
            let sizes = if self.shapes.is_empty() { " at the usual sizes" } else { "" };
            let millions = (operations / 1e6) as u64 + 1;
            return (operations < LEAST_OPERATIONS)
                .then(|| format!("a {run}{sizes} takes under {millions} million operations"));
        }
        let elements =
            |ty: &TensorType| ty.shape.iter().filter_map(Dim::known).map(|size| size as f64).product::<f64>();
        let inputs: f64 = types.iter().map(elements).sum();
        (self.weight_bytes <= MOST_CONTROL_FLOW_WEIGHTS && inputs <= MOST_CONTROL_FLOW_INPUTS)
            .then(|| format!("it has small inputs and {} KiB of weights", self.weight_bytes.div_ceil(1 << 10)))
    }

    fn type_of(&self, port: &Port) -> Option<TensorType> {
        if port.sequence {
            return None;
        }
        let shape = match self.shapes.iter().find(|(name, _)| *name == port.name) {
            Some((_, given)) => given.clone(),
            None => {
                let declared = port.shape.as_ref()?;
                let size = |axis: usize| declared[axis].as_usize().unwrap_or_else(|| usual_size(port, axis));
                (0..declared.len()).map(size).collect()
            }
        };
        Some(TensorType::new(port.dtype, dims(&shape)))
    }
}

/// The matmuls' and convs' FLOPs, and one for each element that is stored.
fn operations(graph: Graph) -> Option<f64> {
    let cpu = DeviceHandle::cpu().ok()?.backend;
    let mut total = 0.0;
    for stage in tensorweft_compiler::compile(graph, &*cpu, &*cpu, true).ok()? {
        let flops = stage.body.kernels.iter().map(|kernel| kernel.flops());
        let stored = stage.body.buffers.iter().filter(|buffer| !matches!(buffer.role, Role::Unused));
        for count in flops.chain(stored.map(|buffer| buffer.len.clone())) {
            total += count.size_at(&Sizes::new()).ok()? as f64;
        }
    }
    Some(total)
}

/// Whether an open axis of an input is taken for the batch.
pub fn is_batch(dim: &Dim, axis: usize) -> bool {
    axis == 0 || dim.to_string().to_ascii_lowercase().contains("batch")
}

/// What an open axis of an input is taken for, when nobody has said. Four axes are images, and others sequences.
pub fn usual_size(port: &Port, axis: usize) -> usize {
    let declared = port.shape.as_deref().unwrap_or_default();
    match declared {
        _ if is_batch(&declared[axis], axis) => 1,
        // A language model starts with an empty KV cache.
        _ if port.name.starts_with("past") => 0,
        [_, _, _, last] if axis == 1 && !matches!(last.as_usize(), Some(1 | 3)) => 3,
        [_, _, _, _] => IMAGE_SIDE,
        _ => SEQUENCE_LENGTH,
    }
}
