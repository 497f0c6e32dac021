//! GPU kernels: a small IR, the generators that write each kind of kernel in it, and its printers for WGSL, PTX and
//! HIP.
//!
//! ```text
//! plan ─ lay out weights ─ generate ─ IR ─ legalise ─ print ─ schedule (for the sizes of a run)
//! ```
//!
//! This crate never touches a device. It is internal: its API is outside the compatibility promise.

mod arguments;
#[cfg(not(target_family = "wasm"))]
mod features;
mod generate;
pub mod ir;
mod known_answer;
mod launch_fusion;
mod library;
mod native;
mod offline;
#[cfg(not(target_family = "wasm"))]
mod parallel;
mod schedule;
mod target;
mod tensor_map;
mod weights;
mod wgsl;

pub use arguments::{Arguments, Uniform};
#[cfg(not(target_family = "wasm"))]
pub use features::{Disabled, Feature};
pub use generate::{MAX_BUFFERS, candidates, placement};
pub use known_answer::Checks;
pub use offline::offline;
#[cfg(not(target_family = "wasm"))]
pub use parallel::compile_side_by_side;
pub use schedule::{Dispatch, GpuPlan, Piece, Place, Schedule, Shader, buffer_bytes, byte_len};
pub use target::{HipTarget, PtxTarget, Target};
pub use tensor_map::TensorMap;
pub use weights::Weight;
pub use wgsl::{Cooperative, WgslTarget, Windows};

/// Changes whenever the code that generates kernels does.
pub const GENERATOR_HASH: &str = env!("GENERATOR_HASH");
