//! Runs plans through wgpu: on Vulkan, Metal and DX12 natively, and on WebGPU in a browser, where nothing may block.
//!
//! This crate moves bytes and launches shaders. It knows nothing of what an op means. It is internal: its API is
//! outside the compatibility promise.

// In a browser, wgpu's objects belong to one thread, and the back-end traits still take an `Arc`.
#![cfg_attr(target_family = "wasm", allow(clippy::arc_with_non_send_sync))]

mod adapter;
#[cfg(target_family = "wasm")]
mod async_compiler;
mod backend;
mod batch;
mod buffer;
mod cooperative;
mod data;
mod executable;
mod faults;
mod gpu;
mod idle;
mod instance;
mod pipelines;
mod pool;
mod profile;
mod uniforms;
mod vulkan;

pub use adapter::{Adapter, adapters};
pub use buffer::live_bytes;
#[cfg(target_family = "wasm")]
pub use data::web_buffer;
pub use instance::SUBMIT_BUDGET;
pub use tensorweft_kernels::{Cooperative, WgslTarget};
pub use vulkan::{Loader, loader};

const IN_BROWSER: bool = cfg!(target_family = "wasm");

use tensorweft_compiler::lock;
