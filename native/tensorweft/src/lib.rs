//! A tensor runtime: one op graph, run on tuned CPU kernels or on any GPU that CUDA, ROCm or wgpu reaches.
//!
//! Run a model:
//!
//! ```no_run
//! use tensorweft::{Device, Model, Tensor};
//!
//! let session = Model::load("resnet50.onnx")?.compile(&Device::auto()?)?;
//! let image = Tensor::full(0.5f32, &[1, 3, 224, 224]);
//! let outputs = session.run([("pixel_values", image)])?;
//! println!("class {:?}", outputs["logits"].argmax(-1).to_vec::<i64>()?);
//! # Ok::<(), tensorweft::Error>(())
//! ```
//!
//! Or write the computation. Ops are recorded, and reading the result runs them as fused kernels:
//!
//! ```
//! use tensorweft::{Device, Tensor};
//!
//! let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], &[2, 2])?.to(&Device::auto()?);
//! let w = Tensor::from_vec(vec![1.0f32, 0.0, 0.0, -1.0], &[2, 2])?;
//! let b = Tensor::from_vec(vec![0.5f32, 3.0], &[2])?;
//! let y = (x.matmul(&w) + b).relu();
//! assert_eq!(y.to_vec::<f32>()?, [1.5, 1.0, 3.5, 0.0]);
//! # Ok::<(), tensorweft::Error>(())
//! ```
//!
//! On wasm32 nothing may block, so what waits has only its `_async` form there, and there are no files.
//!
//! This crate chooses devices and joins the internal crates; it holds no kernels and no passes.

#![warn(missing_docs)]
// In a browser a device belongs to one thread, and the same code still shares it by `Arc`.
#![cfg_attr(target_family = "wasm", allow(clippy::arc_with_non_send_sync))]

#[doc(hidden)]
pub mod bindings;
mod device;
#[cfg(not(target_family = "wasm"))]
mod files;
#[cfg(not(target_family = "wasm"))]
mod image;
#[cfg(not(target_family = "wasm"))]
#[doc(hidden)]
pub mod internal;
mod jit;
mod model;
mod onnx_ops;
#[cfg(not(target_family = "wasm"))]
mod ranks;
#[cfg(all(feature = "pipelines", not(target_family = "wasm")))]
mod tasks;
pub mod train;

#[cfg(not(target_family = "wasm"))]
pub use self::image::{Filter, Image};
pub use device::{Counts, Device, DeviceInfo, DeviceOptions};
#[cfg(not(target_family = "wasm"))]
pub use files::{decode_tensors, external_data_path, load_tensors, read_file, save_tensors};
pub use half::{bf16, f16};
#[cfg(not(target_family = "wasm"))]
pub use jit::jit;
pub use jit::jit_async;
pub use model::{CompileOptions, Model, Port};
pub use onnx_ops::{OnnxOp, onnx_ops};
#[cfg(all(feature = "pipelines", not(target_family = "wasm")))]
pub use tasks::{
    GenerationConfig, ImageProcessor, Label, Labels, Pipeline, PipelineOptions, Pooling, Task, TokenBatch, Tokenizer,
    Value, pipeline,
};
pub use tensorweft_compiler::redirect_notes;
pub use tensorweft_formats::LoadOptions;
pub use tensorweft_graph::{DType, Element, Error, ErrorKind, Result, Scalar};
#[cfg(not(target_family = "wasm"))]
pub use tensorweft_models::Head;
#[cfg(not(target_family = "wasm"))]
pub use tensorweft_runtime::RunOptions;
pub use tensorweft_runtime::jit::Tracer;
pub use tensorweft_runtime::{
    AsDevice, AttentionOptions, CellActivation, ConvOptions, EarlyStopping, GenerateOptions, Generated, Index,
    Interpolation, Join, Operand, Outputs, PadMode, Padding, PerAxis, PoolOptions, RecurrentOptions, Session, Size,
    Tensor, TokenGenerator, Tokens, Unique, cond, custom_gradient, fft, grad, index, linalg, random, scan, sizes,
    value_and_grad, vmap, while_loop,
};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/library.md")]
struct ManualExamples;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/pipelines.md")]
struct PipelineExamples;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/training.md")]
struct TrainingExamples;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/from-tensorflow.md")]
struct TensorFlowExamples;
