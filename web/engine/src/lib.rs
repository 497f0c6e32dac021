//! What the npm package's TypeScript calls: handles to tensors, models and devices, and tasks for all that waits.
//!
//! This crate fetches nothing and makes no promises. It is internal, and empty on native targets.

#![cfg(target_family = "wasm")]

mod checkpoint;
mod decoding;
mod device;
mod diagnostics;
mod factorise;
mod generate;
mod host;
mod index;
mod jit;
mod layers;
mod memory;
mod model;
mod ops;
mod outside;
mod size;
mod task;
mod tensor;
mod train;
mod transforms;
mod webgpu;
