//! Training: layers, losses, optimisers, data, checkpoints and logs, all written with the `Tensor` API.
//!
//! This crate knows no particular device. What `tensorweft::train` re-exports is public. The rest is internal, and so
//! are the hidden methods, which the npm package calls because it cannot block.
#![cfg_attr(target_family = "wasm", allow(clippy::arc_with_non_send_sync))]

#[cfg(not(target_family = "wasm"))]
mod board;
mod checkpoint;
#[cfg(not(target_family = "wasm"))]
mod checksum;
mod data;
mod epochs;
mod evaluate;
mod export;
#[cfg(not(target_family = "wasm"))]
mod fit;
mod frozen;
mod imported;
mod init;
mod layers;
mod loss;
mod network;
mod optimizer;
mod ownership;
#[cfg(not(target_family = "wasm"))]
mod provenance;
#[cfg(not(target_family = "wasm"))]
pub mod ranks;
mod resnet;
mod schedule;
mod scope;
mod sparse;
mod step;
mod streamed;
pub mod synthetic;
mod trainer;

#[cfg(not(target_family = "wasm"))]
pub use board::TensorBoard;
pub use data::{Batch, Dataset};
pub use epochs::{Batches, Epoch, EpochEvent, EpochLoop, LocalRunner, StepRunner};
#[cfg(not(target_family = "wasm"))]
pub use fit::{BatchSource, Callback, FitData, FitEvent, FitOptions};
pub use imported::Imported;
pub use init::Init;
pub use layers::{
    BatchNorm, Conv, ConvTranspose, Dense, Dropout, Embedding, Flatten, GlobalAvgPool, Gru, Layer, LayerNorm, Lstm,
    SelfAttention, Sequential, Upsample,
};
pub use loss::Loss;
pub use network::Network;
pub use optimizer::Optimizer;
pub use ownership::LayerId;
pub use resnet::ResNet50;
pub use schedule::Schedule;
pub use scope::Scope;
pub use streamed::StreamLoop;
pub use trainer::{Metrics, Trainer};

/// Gives each name and number its own random stream, the same in every build.
fn stream(seed: u64, name: impl AsRef<[u8]>) -> fastrand::Rng {
    let bytes = seed.to_le_bytes().into_iter().chain(name.as_ref().iter().copied());
    fastrand::Rng::with_seed(tensorweft_compiler::stable_hash(bytes))
}

/// The tensor that `make` gives, or one that carries its error.
fn attempt(make: impl FnOnce() -> tensorweft_graph::Result<tensorweft_runtime::Tensor>) -> tensorweft_runtime::Tensor {
    make().unwrap_or_else(tensorweft_runtime::tensor::failed)
}
