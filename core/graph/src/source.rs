//! A model as a session sees it: something that can build its graph, again if need be.

use crate::{Array, DType, Dim, Graph, Result, TensorType};

/// A declared input or output.
#[derive(Clone, Debug)]
pub struct Port {
    pub name: String,
    pub dtype: DType,
    /// `None` if even the rank is open. Each dim of an input is known, or a bare symbol.
    pub shape: Option<Vec<Dim>>,
}

/// What is known of one input when a graph is built.
#[derive(Clone, Debug)]
pub enum Fact {
    Type(TensorType),
    Value(Array),
}

impl Fact {
    pub fn ty(&self) -> TensorType {
        match self {
            Self::Type(ty) => ty.clone(),
            Self::Value(array) => array.ty(),
        }
    }
}

/// How far a build got.
pub enum Built {
    /// One graph input for each fact, used or not, and one output for each declared output.
    Graph(Graph),
    /// Something cannot be expressed over symbolic dims: build again with concrete shapes.
    NeedsShapes,
    /// A rank, size or attribute depends on the content of these inputs: build again with their values.
    NeedsValues(Vec<usize>),
}

/// A model whose import can finish late, once shapes or values of its inputs are known.
pub trait Source: Send + Sync {
    /// What to call the model in messages, such as its file's name.
    fn name(&self) -> &str;
    fn inputs(&self) -> &[Port];
    fn outputs(&self) -> &[Port];
    /// Builds the graph, given one fact for each input.
    fn build(&self, facts: &[Fact]) -> Result<Built>;
}
