//! What the Python, C and npm packages need to hand the library to another language. It may change in any release.
//!
//! Each item is here by name. What Rust's users would want too belongs in the public API instead.

#![allow(missing_docs)]

/// Memory that another language owns or borrows.
pub mod memory {
    pub use tensorweft_compiler::Data;
    pub use tensorweft_graph::{Array, Bytes, RemoteFile, Storage, Unpack, element_count};
}

/// Work in steps, for a caller that polls it and may give it up.
pub mod steps {
    pub use tensorweft_compiler::Pending;
    pub use tensorweft_compiler::steps::{at_once, pause};
}

/// Devices below `Device`.
pub mod devices {
    pub use tensorweft_compiler::Counter;
    #[cfg(target_family = "wasm")]
    pub use tensorweft_cpu::lent;
    pub use tensorweft_runtime::DeviceHandle;
    pub use tensorweft_runtime::demand::Capacity;
    pub use tensorweft_wgpu::live_bytes;
    #[cfg(target_family = "wasm")]
    pub use tensorweft_wgpu::web_buffer;

    #[cfg(target_family = "wasm")]
    pub use crate::device::browser::open_webgpu;
}

/// Models whose files another language fetches.
pub mod models {
    use std::path::Path;
    use std::sync::Arc;

    use tensorweft_formats::onnx::{OnnxModel, export_model};
    use tensorweft_graph::{Bytes, ModelDefinition};
    pub use tensorweft_models::{INDEX_FILE, Pretrained, WEIGHTS_FILE};

    use crate::{Model, Result};

    /// `open` gives the further files that `main` names.
    pub fn from_parts(name: &str, main: &Bytes, open: &dyn Fn(&Path) -> Result<Bytes>) -> Result<Model> {
        Ok(Model::of(Arc::new(OnnxModel::from_parts(name, main, open)?)))
    }

    /// A damaged file counts as having them, and its error comes when it is read.
    pub fn has_only_common_ops(main: &Bytes) -> bool {
        OnnxModel::has_only_common_ops(main).unwrap_or(true)
    }

    pub fn from_definition(definition: Arc<dyn ModelDefinition>) -> Model {
        Model::of(definition)
    }

    pub fn to_onnx(model: &Model) -> Result<Vec<u8>> {
        export_model(&*model.definition)
    }
}

/// Factorisations that the host computes.
pub mod factorise {
    pub use tensorweft_graph::Factorisation;
    pub use tensorweft_runtime::factorise::{FactorisationTask, set_factoriser};
}

/// Layers, data and ranks of another language.
pub mod train {
    pub use tensorweft_train::{Epoch, EpochEvent, EpochLoop, LayerId, LocalRunner, StreamLoop, synthetic};
    #[cfg(not(target_family = "wasm"))]
    pub use tensorweft_train::{FitData, ranks::Transport};
}

/// The cases and workloads of the benchmark page.
#[cfg(feature = "diagnostics")]
pub mod diagnostics {
    pub use tensorweft_cases::{FAMILIES, Family, GPU_FAMILIES, pending_difference};
    pub use tensorweft_workloads::{Resident, Settings, WORKLOADS, Work, Workload};
}

/// Which of a language's exceptions an error becomes.
pub use tensorweft_graph::Misuse;
/// The forms of tensors, traces, sessions and generators that take ops by name, or do not block.
pub use tensorweft_runtime::{generate, jit, session, tensor};
