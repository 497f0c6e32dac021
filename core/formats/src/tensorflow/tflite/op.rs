//! One op, as the function that translates it sees it.

use tensorweft_graph::Bytes;

use super::options::Options;
use super::tensor::Tensor;
use crate::onnx::builder::{Builder, Value};

pub struct Op<'a> {
    pub builder: &'a Builder,
    /// Real numbers. One that is left out is absent.
    pub inputs: Vec<Value<'a>>,
    pub options: Options<'a>,
    pub custom_options: Bytes,
    pub outputs: Vec<Tensor<'a>>,
}
