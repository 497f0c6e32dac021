//! The families of Hugging Face models, from `config.json` and safetensors, or from a GGUF file.
//!
//! A family is a file of tensor code over shared blocks. It is traced into an ordinary model, whose ports are those of
//! Optimum's ONNX export and whose parameters have transformers' names.
//!
//! This crate knows nothing of tokenizers, devices or where files come from. It is internal: only what `tensorweft`
//! re-exports is within the compatibility promise.

mod blocks;
mod builder;
mod config;
mod definition;
mod families;
mod gguf;
mod head;
mod lora;
mod module;
mod pretrained;
mod quantise;
mod rows;
mod save;
mod weights;

pub use config::parse_json;
pub use families::is_family;
pub use head::Head;
pub use lora::Lora;
pub use pretrained::{CONFIG_FILE, INDEX_FILE, Pretrained, WEIGHTS_FILE, no_safetensors, weight_files};
pub use weights::Weights;
