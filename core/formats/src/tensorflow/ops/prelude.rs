//! What every family uses.

pub use tensorweft_graph::{DType, Error, Result};

pub use crate::diagnose::damaged;
pub use crate::onnx::builder::{END, Value};
pub use crate::tensorflow::call::{Call, unsupported};
