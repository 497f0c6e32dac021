//! Seeded cases for every kernel family, and the check that holds a device to the reference evaluator on them.
//!
//! One list of cases drives every device. Test binaries that need a device set `harness = false` and use
//! `libtest_mimic`, so that they can report a skip when it is absent.

mod case;
mod cases;
mod check;

pub use case::{Builder, Case, Family};
pub use cases::FAMILIES;
pub use check::{check, compare, trials};
