//! Model and tensor files. A model format is one module that produces a graph; [`tensors`] reads and writes arrays.
//!
//! This crate knows nothing of devices. It is internal: its API is outside the compatibility promise.

mod diagnose;
#[cfg(not(target_family = "wasm"))]
mod file;
pub mod gguf;
mod growth;
#[cfg(feature = "images")]
pub mod image;
#[cfg(not(target_family = "wasm"))]
mod links;
mod load;
mod load_options;
mod magic;
#[cfg(not(target_family = "wasm"))]
mod mapped;
pub mod onnx;
pub mod protobuf;
mod stored;
#[cfg(feature = "translate")]
pub mod tensorflow;
pub mod tensors;

#[cfg(not(target_family = "wasm"))]
pub use diagnose::io_error;
#[cfg(not(target_family = "wasm"))]
pub use file::{copy_of_file, read_file, read_inside, remove_unfinished, write_file};
#[cfg(not(target_family = "wasm"))]
pub use links::path_inside;
pub use load::from_bytes;
#[cfg(not(target_family = "wasm"))]
pub use load::{load, load_with_files, main_name};
pub use load_options::LoadOptions;
