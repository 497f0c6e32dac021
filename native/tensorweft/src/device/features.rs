//! Which of a GPU's optional features the environment leaves on.

use tensorweft_kernels::{Disabled, Target, WgslTarget};
use tensorweft_wgpu::Adapter;

use crate::Result;

/// Those that `WEFT_DISABLE` names.
pub fn disabled() -> Result<Disabled> {
    let names = std::env::var_os("WEFT_DISABLE").unwrap_or_default();
    names.to_string_lossy().parse().map_err(|error: crate::Error| error.at("WEFT_DISABLE"))
}

pub fn of_adapter(adapter: &Adapter, disabled: &Disabled) -> WgslTarget {
    let mut features = adapter.features;
    // For cooperative matrices naga 31 declares the Vulkan memory model, but does not mark workgroup accesses as shared
    // or make barriers publish them (gfx-rs/wgpu#8805). A driver may then reorder them, and no check rules that out.
    if adapter.api == "Vulkan" && std::env::var_os("WEFT_VULKAN_MATRICES").is_none_or(|value| value != "1") {
        features.cooperative = None;
    }
    match disabled.apply(Target::Wgsl(features)) {
        Target::Wgsl(features) => features,
        _ => unreachable!("a target keeps its language"),
    }
}
