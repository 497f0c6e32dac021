//! What `weft`'s diagnostics need to look inside models, plans and devices. It may change in any release.
//!
//! Each item is here by name. What users would want too belongs in the public API instead.

#![allow(missing_docs)]

pub mod models;
#[cfg(feature = "diagnostics")]
mod search;
#[cfg(feature = "diagnostics")]
mod tiles;

pub use crate::device::{doctor, tuned};

/// The files of `check`'s cases, and the reports and sources that diagnostics write.
pub mod files {
    pub use tensorweft_formats::{path_inside, write_file};

    pub use crate::model::local::entries;
}

/// Devices below `Device`.
pub mod devices {
    pub use tensorweft_compiler::Limits;
    pub use tensorweft_cpu::Options as CpuOptions;
    pub use tensorweft_kernels::{HipTarget, PtxTarget, Target, WgslTarget};
    pub use tensorweft_rocm::is_in_use as is_rocm_in_use;
    pub use tensorweft_runtime::DeviceHandle;

    /// A device that plans and prints kernels for `target`, and runs none.
    pub fn offline(target: Target) -> crate::Result<DeviceHandle> {
        Ok(DeviceHandle::new(tensorweft_kernels::offline(target), tensorweft_cpu::backend(&CpuOptions::default())?))
    }
}

/// What a run launches, for `inspect`, `check` and `bench --profile`.
pub mod plans {
    pub use tensorweft_compiler::Launch;
    pub use tensorweft_runtime::Overview;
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
