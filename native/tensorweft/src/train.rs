//! Training: layers, losses, optimisers, data, checkpoints and TensorBoard logs.

pub use tensorweft_compiler::Shareable;
#[cfg(not(target_family = "wasm"))]
pub use tensorweft_models::Lora;
pub use tensorweft_train::{
    BatchNorm, Conv, Dataset, Dense, Dropout, Embedding, Flatten, GlobalAvgPool, Imported, Init, Layer, LayerNorm,
    Loss, Metrics, Network, Optimizer, ResNet50, Schedule, Scope, SelfAttention, Sequential, Trainer,
};
#[cfg(not(target_family = "wasm"))]
pub use tensorweft_train::{Epoch, FitOptions, TensorBoard};

#[cfg(not(target_family = "wasm"))]
pub use crate::ranks::Ranks;
