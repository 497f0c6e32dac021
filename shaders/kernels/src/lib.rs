//! GPU kernels: a small IR, the generators that write each kind of kernel in it, and its printers for WGSL, PTX and
//! HIP.
//!
//! ```text
//! plan ─ lay out weights ─ generate ─ IR ─ legalise ─ print ─ schedule (for the sizes of a run)
//! ```
//!
//! This crate never touches a device. It is internal: its API is outside the compatibility promise.

mod generate;
pub mod ir;
mod library;
mod native;
mod offline;
mod schedule;
mod target;
mod weights;
mod wgsl;

pub use generate::{MAX_BUFFERS, placement};
pub use offline::offline;
pub use schedule::{Dispatch, GpuPlan, Piece, Place, Schedule, Shader, buffer_bytes};
pub use target::{HipTarget, PtxTarget, Target};
pub use weights::Weight;
pub use wgsl::{WgslTarget, Windows};
