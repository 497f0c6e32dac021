//! A model as training sees it: named parameters, and one graph that takes them as inputs.

use crate::{Array, Graph, TensorType};

/// A float tensor of a model that training may change.
#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: String,
    pub value: Array,
    pub kind: ParameterKind,
    /// Whether it can never learn, as the base under LoRA. A network then reads it where it lies, in its dtype.
    pub is_constant: bool,
    /// Its name in the checkpoints of earlier releases, if they have it.
    pub former_name: Option<String>,
    /// Whether nothing in its name says which part of the model it belongs to.
    pub is_anonymous: bool,
    /// The other names that it may have had where the model was made, if the file leaves its module in doubt.
    pub possible_names: Vec<String>,
}

impl Parameter {
    pub fn new(name: impl Into<String>, value: Array, kind: ParameterKind) -> Self {
        let name = name.into();
        Self {
            former_name: Some(name.clone()),
            name,
            value,
            kind,
            is_constant: false,
            is_anonymous: false,
            possible_names: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterKind {
    Learning,
    Frozen,
    /// It never learns. The model may set it, as batch norm does its running mean.
    State,
}

/// Which form of a model to build.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GraphRequest {
    /// One for each of the model's inputs.
    pub inputs: Vec<TensorType>,
    pub training: bool,
    /// The names of the values to compute: outputs of the model, or inner values.
    pub outputs: Vec<String>,
    /// One for each parameter. A frozen batch norm keeps its statistics.
    pub frozen: Vec<bool>,
}

/// A model as a function of its parameters.
pub struct ParametricGraph {
    /// It takes the model's inputs, a u32 scalar for its random ops, and the parameters. It gives the requested
    /// outputs, and then a value for each effect.
    pub graph: Graph,
    pub effects: Vec<Effect>,
}

/// What a step of training does with a further output of the graph. Parameters go by their positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It is the next value of this state.
    Update(usize),
    /// It is a scalar that is added to the loss: once for a parameter that it regularises, or else for each call.
    Penalty(Option<usize>),
    /// It is this parameter within its bounds, and is made from no other input. It is applied after each update.
    Constraint(usize),
}
