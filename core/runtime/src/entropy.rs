//! Seeds for what the user has not seeded.

/// Differs from call to call and from process to process.
#[cfg(not(target_family = "wasm"))]
pub(crate) fn fresh_seed() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    // The children of a fork inherit the hasher's keys.
    RandomState::new().hash_one(std::process::id())
}

/// In wasm the standard library has no source of randomness.
#[cfg(target_family = "wasm")]
pub(crate) fn fresh_seed() -> u64 {
    (js_sys::Math::random() * 2f64.powi(53)) as u64
}
