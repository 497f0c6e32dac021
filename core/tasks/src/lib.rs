//! From a text, a picture or a recording to an answer: side files, tokenizers, processors and pipelines.
//!
//! It follows Hugging Face's transformers, and refuses by name what would change a result and is not implemented. It
//! reads no files and runs no model itself: a [`Host`] does both, so that the browser can have it as a module apart.
//! Only [`Value`] and [`Task`] are public, through the crate `tensorweft`.

mod audio;
mod files;
pub mod generation;
pub mod image;
mod json;
mod medium;
mod model;
mod pipelines;
pub mod scores;
mod settings;
mod task;
pub mod text;
mod value;

pub use files::{Files, Pending};
pub use medium::Medium;
pub use model::{Generator, Head, Host, Network, ONNX_DECODERS, ONNX_ENCODERS, Surroundings, onnx_paths, onnx_variant};
pub use pipelines::{Pipeline, Pooling, pooling_of};
pub use settings::Settings;
pub use task::Task;
pub use value::Value;
