//! Training: layers, losses, optimisers, data, checkpoints and TensorBoard logs.

pub use tensorweft_compiler::Shareable;
#[cfg(not(target_family = "wasm"))]
pub use tensorweft_models::Lora;
pub use tensorweft_train::{
    Batch, BatchNorm, Conv, ConvTranspose, Dataset, Dense, Dropout, Embedding, Flatten, GlobalAvgPool, Gru, Imported,
    Init, Layer, LayerNorm, Loss, Lstm, Metrics, Network, Optimizer, ResNet50, Schedule, Scope, SelfAttention,
    Sequential, Trainer, Upsample,
};
#[cfg(not(target_family = "wasm"))]
pub use tensorweft_train::{Epoch, FitEvent, FitOptions, TensorBoard};

#[cfg(not(target_family = "wasm"))]
pub use crate::ranks::Ranks;
