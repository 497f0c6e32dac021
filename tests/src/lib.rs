//! What the cross-device tests share. The seeded cases themselves are in `core/cases`.
//!
//! One list of cases drives every device. Test binaries that need a device set `harness = false` and use
//! `libtest_mimic`, so that they can report a skip when it is absent.

pub mod cuda_standin;
mod hopper;
mod installed;
pub mod random;
pub mod rocm_standin;
pub mod standin;
mod tilings;
mod trials;

pub use hopper::{HOPPER_GEMMS, hopper_case};
pub use installed::expect_if_installed;
pub use tensorweft_cases::{Builder, Case, FAMILIES, Family, GPU_FAMILIES, check, compare};
pub use tilings::{cores_for, every_tiling_is_right, kernel_names};
pub use trials::{trial, trials};
