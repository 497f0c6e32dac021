//! The CPU back end: packed GEMM micro-kernels, a block interpreter for fused maps, and a persistent thread pool.
//!
//! Every kernel is written once, generic over [`simd::Simd`], and compiled for each instruction set. This crate knows
//! nothing of GPUs or files. It is internal: its API is outside the compatibility promise.

mod backend;
mod block;
mod context;
mod cross_layer_tiling;
mod epilogue;
mod executable;
mod fences;
mod gemm;
#[cfg(target_os = "linux")]
mod huge_pages;
mod interpreter;
mod kernels;
#[cfg(target_arch = "x86_64")]
mod known_answer;
#[cfg(target_family = "wasm")]
pub mod lent;
#[cfg(not(target_family = "wasm"))]
mod limits;
mod math;
mod mutable;
mod options;
mod pool;
mod retained;
mod selection;
mod simd;
mod spare;
mod strided;
mod varying;
mod weights;

pub use backend::backend;
pub use options::{Isa, Options, processor_name};

/// Whether to have the kernels that are only faster than a general one. wasm's download is better small.
const SPECIALISES: bool = !cfg!(target_family = "wasm");
