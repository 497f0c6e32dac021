//! What every family of ops uses.

pub use tensorweft_graph::formula::*;
pub use tensorweft_graph::{DType, Dim, Error, List, MapOp, Op, ReduceOp, Result, Slot, Value};
pub use tensorweft_ops as ops;

pub use crate::onnx::composer::{Composer, given};
pub use crate::onnx::context::{Context, axes_of, axis_of, invalid, known, unsupported};
pub use crate::onnx::node::Import;
pub use crate::onnx::stop::ImportResult;
