//! What `weft` needs beyond the public API, to look inside models, plans and devices. It may change in any release.
//!
//! Each item is here by name. What users would want too belongs in the public API instead.

#![allow(missing_docs)]

pub mod models;
#[cfg(feature = "diagnostics")]
mod search;
#[cfg(feature = "diagnostics")]
mod tiles;

pub use crate::device::{doctor, tuned};

/// Values on the host, of any dtype.
pub mod arrays {
    pub use tensorweft_graph::{Array, Bytes, Scalar, element_count, ensure_room};
    pub use tensorweft_runtime::tensor::{from_array, to_array, to_arrays};
}

/// Reading and writing with the library's limits and errors.
pub mod files {
    #[cfg(feature = "diagnostics")]
    pub use tensorweft_formats::image::{check_size as check_image_size, decode as decode_image};
    pub use tensorweft_formats::onnx::{data_path, decode_value};
    pub use tensorweft_formats::tensors::{decode as decode_arrays, read as read_arrays, write as write_arrays};
    pub use tensorweft_formats::{copy_of_file, path_inside, read_file, write_file};

    pub use crate::model::belongings::side_files_on_disk;
    pub use crate::model::local::entries;
}

/// Devices below `Device`, and what a model asks of one.
pub mod devices {
    pub use tensorweft_compiler::{Counter, Counts, Limits};
    pub use tensorweft_cpu::Options as CpuOptions;
    pub use tensorweft_kernels::{HipTarget, PtxTarget, Target, WgslTarget};
    pub use tensorweft_rocm::is_in_use as is_rocm_in_use;
    pub use tensorweft_runtime::DeviceHandle;
    pub use tensorweft_runtime::demand::Demand;

    /// A device that plans and prints kernels for `target`, and runs none.
    pub fn offline(target: Target) -> crate::Result<DeviceHandle> {
        Ok(DeviceHandle::new(tensorweft_kernels::offline(target), tensorweft_cpu::backend(&CpuOptions::default())?))
    }
}

/// What a run launches, for `inspect`, `check` and `bench --profile`.
pub mod plans {
    pub use tensorweft_compiler::Launch;
    pub use tensorweft_runtime::Overview;
    pub use tensorweft_runtime::generate::overview as token_overview;
    pub use tensorweft_runtime::session::{overview, profile};
}

/// The built-in ResNet-50's training, on made-up data.
pub mod resnet {
    pub use tensorweft_train::ranks::shard;
    pub use tensorweft_train::synthetic::{NAME, SIDE, training};
}

/// The cases of `selftest`, the workloads of `bench`, and the search of `tune`.
#[cfg(feature = "diagnostics")]
pub mod kernels {
    pub use tensorweft_cases::{
        Case, EVERY_TILE, FAMILIES, Family, GPU_FAMILIES, PRODUCTION_SIZES, WARM_RUNS, difference, warm_difference,
    };
    pub use tensorweft_workloads::{Resident, Settings, Work, Workload};

    pub use super::search::search;
    pub use super::tiles::Tiles;
}
