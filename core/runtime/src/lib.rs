//! Runs graphs: sessions over models, and lazy tensors.
//!
//! This crate knows the CPU, and other devices only as back ends that it is handed. It reads no files. `Session`,
//! `Outputs`, `Tensor` and their option types are re-exported by `tensorweft` and are public; the free functions and
//! everything else here are internal.

// In a browser a device belongs to one thread, and the same code still shares it by `Arc`.
#![cfg_attr(target_family = "wasm", allow(clippy::arc_with_non_send_sync))]

#[cfg(not(target_family = "wasm"))]
mod bucketed;
mod cache;
mod calls;
pub mod demand;
mod device;
mod donating;
mod entropy;
pub mod factorise;
pub mod generate;
mod host_values;
mod indices;
mod inputs;
pub mod jit;
mod known_answer;
mod kv_cache;
mod lists;
mod outputs;
mod program;
mod rearrange;
#[cfg(not(target_family = "wasm"))]
mod run_options;
mod runner;
pub mod session;
mod signature;
mod stateful;
mod subgraphs;
pub mod tensor;

#[cfg(not(target_family = "wasm"))]
pub use bucketed::BucketedProgram;
pub use device::{AsDevice, DeviceHandle};
pub use donating::DonatingProgram;
pub use generate::{EarlyStopping, GenerateOptions, Generated, TokenGenerator, Tokens};
pub use known_answer::check_known_answer;
pub use outputs::Outputs;
pub use program::{Overview, Program};
#[cfg(not(target_family = "wasm"))]
pub use run_options::RunOptions;
pub use session::Session;
pub use tensor::{
    AttentionOptions, CellActivation, ConvOptions, Index, Interpolation, Join, Operand, PadMode, Padding, PerAxis,
    PoolOptions, RecurrentOptions, Size, Tensor, Unique, cond, custom_gradient, fft, grad, linalg, random, scan,
    value_and_grad, vmap, while_loop,
};

use tensorweft_compiler::lock;
