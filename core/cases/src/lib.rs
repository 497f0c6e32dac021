//! Seeded cases for every kernel family, and the check that holds a device to the reference evaluator on them.
//!
//! This one list drives the tests of every device, and `weft selftest`. The crate opens no device and reads no file.
//! It is internal: its API is outside the compatibility promise.

mod case;
mod cases;
mod check;
mod warm;

pub use case::{Builder, Case, Family};
pub use cases::{BAND_SPELLINGS, CPU_FAMILIES, EVERY_TILE, FAMILIES, GPU_FAMILIES, PRODUCTION_SIZES};
pub use check::{check, compare, difference, difference_from, pending_difference};
pub use warm::{WARM_RUNS, warm_difference};
