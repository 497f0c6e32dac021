//! A model's node, as read from the file.

use tensorweft_graph::{Array, Error};

use super::ops::Import;

pub struct Node {
    /// The node's name, or failing that its first output's.
    pub name: String,
    pub op_type: String,
    pub import: Import,
    /// Where it is not the model's.
    pub opset: Option<i64>,
    /// An empty name, here and in `outputs`, is an optional one left out.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: Vec<(String, Attribute)>,
}

pub enum Attribute {
    Float(f32),
    Int(i64),
    Text(String),
    Tensor(Array),
    Floats(Vec<f32>),
    Ints(Vec<i64>),
}

impl Node {
    pub fn locate(&self, error: Error) -> Error {
        error.at(format_args!("node {:?} ({})", self.name, self.op_type))
    }
}
