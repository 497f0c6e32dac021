//! GPU kernels: a small IR, the generators that write each kind of kernel in it, and its printer for WGSL.
//!
//! ```text
//! plan ─ lay out weights ─ generate ─ IR ─ legalise for WGSL ─ print ─ schedule (for the sizes of a run)
//! ```
//!
//! This crate never touches a device. It is internal: its API is outside the compatibility promise.

mod generate;
pub mod ir;
mod library;
mod offline;
mod schedule;
mod weights;
mod wgsl;

pub use generate::{MAX_BUFFERS, placement};
pub use offline::offline_wgsl;
pub use schedule::{Dispatch, Piece, Place, Schedule, Shader, WgslPlan, buffer_bytes};
pub use weights::Weight;
pub use wgsl::WgslTarget;
