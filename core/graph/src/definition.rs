//! A model as a session sees it: a host program whose subgraphs can build their graphs, again if need be.

use std::sync::Arc;

use crate::{
    Array, DType, Dim, Error, Graph, GraphRequest, HostProgram, HostStep, Parameter, ParametricGraph, Result,
    TensorType,
};

/// A declared input or output.
#[derive(Clone, Debug)]
pub struct Port {
    pub name: String,
    pub dtype: DType,
    /// `None` if even the rank is open. Each dim of an input is known, or a bare symbol.
    pub shape: Option<Vec<Dim>>,
    /// Whether it is a list of any number of such tensors.
    pub sequence: bool,
    pub optional: bool,
    /// For a tensor of strings, which is one of i64: the strings that those are positions in.
    pub vocabulary: Option<Arc<[String]>>,
}

impl Port {
    pub fn tensor(name: impl Into<String>, dtype: DType, shape: Option<Vec<Dim>>) -> Self {
        Self { name: name.into(), dtype, shape, sequence: false, optional: false, vocabulary: None }
    }

    /// The words that go before its dtype.
    pub fn kind(&self) -> &'static str {
        match (self.optional, self.sequence) {
            (false, false) => "",
            (false, true) => "sequence of ",
            (true, false) => "optional ",
            (true, true) => "optional sequence of ",
        }
    }

    /// What is known of the input before a run.
    pub fn spec(&self) -> Option<InputSpec> {
        let shape = self.shape.clone().filter(|_| !self.sequence && !self.optional)?;
        Some(InputSpec::Type(TensorType::new(self.dtype, shape)))
    }

    /// The name under which an element of a sequence is given or returned.
    pub fn element_name(&self, position: usize) -> String {
        format!("{}[{position}]", self.name)
    }

    /// Undoes [`Port::element_name`].
    pub fn element_position(&self, name: &str) -> Option<usize> {
        name.strip_prefix(&self.name)?.strip_prefix('[')?.strip_suffix(']')?.parse().ok().filter(|_| self.sequence)
    }
}

/// What is known of one input when a graph is built.
#[derive(Clone, Debug)]
pub enum InputSpec {
    Type(TensorType),
    Value(Array),
    /// Integers whose values are these dims, in row-major order, or all the one dim.
    Sizes(TensorType, Vec<Dim>),
}

impl InputSpec {
    pub fn ty(&self) -> TensorType {
        match self {
            Self::Type(ty) | Self::Sizes(ty, _) => ty.clone(),
            Self::Value(array) => array.ty(),
        }
    }
}

/// How a state changes from one run to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Replaced,
    /// It is appended to along this axis.
    KvCache {
        axis: usize,
    },
}

/// How far a build got.
#[allow(clippy::large_enum_variant, reason = "there is one at a time, and it is nearly always the graph")]
pub enum Built {
    /// One graph input for each input spec, used or not, and one output for each of the step's.
    Graph(Graph),
    /// Something cannot be expressed over symbolic dims: build again with concrete shapes.
    NeedsShapes,
    /// A rank, size or attribute depends on the content of these inputs: build again with their values.
    NeedsValues(Vec<usize>),
    /// Something depends on a value that has to be computed first: run these steps in the subgraph's place.
    Steps(Vec<HostStep>),
}

/// A range of nodes whose import can finish late, once shapes or values of its inputs are known.
pub trait Subgraph: Send + Sync {
    /// Builds the graph, given one spec for each input.
    fn build(&self, specs: &[InputSpec]) -> Result<Built>;
}

/// What a model generates text with.
pub struct GenerationParts {
    /// It gives `last_hidden_state`, which the decoder takes as `encoder_hidden_states`.
    pub encoder: Option<Arc<dyn ModelDefinition>>,
    /// It has a KV cache, and takes texts that are padded on the left.
    pub decoder: Arc<dyn ModelDefinition>,
    /// The most tokens that it has positions for.
    pub context: Option<usize>,
}

/// A model.
pub trait ModelDefinition: Send + Sync {
    /// What to call the model in messages, such as its file's name.
    fn name(&self) -> &str;
    fn inputs(&self) -> &[Port];
    fn outputs(&self) -> &[Port];
    fn host_program(&self) -> &HostProgram;

    /// What training may change, in the order in which [`ModelDefinition::parametric_graph`] takes it.
    fn parameters(&self) -> Result<Vec<Parameter>> {
        Ok(Vec::new())
    }

    /// The dtype and the bytes of each stored tensor, whether it is a parameter or not.
    fn weight_sizes(&self) -> Vec<(DType, usize)> {
        self.parameters()
            .iter()
            .flatten()
            .map(|parameter| (parameter.value.dtype(), parameter.value.bytes().len()))
            .collect()
    }

    /// The names of the values that [`ModelDefinition::parametric_graph`] can give.
    fn value_names(&self) -> Vec<String> {
        self.outputs().iter().map(|port| port.name.clone()).collect()
    }

    /// The model as one graph of its inputs and its parameters.
    fn parametric_graph(&self, _request: &GraphRequest) -> Result<ParametricGraph> {
        Err(Error::unsupported("it cannot be trained").at(self.name()))
    }

    /// The model's ONNX file with a new value for each parameter, if it has a file.
    fn file_with(&self, _values: &[Array]) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// The model with its parameters guessed from their use, if its file declares them. Checkpoints of version 1 are of that.
    fn with_guessed_parameters(&self) -> Option<Arc<dyn ModelDefinition>> {
        None
    }

    /// The names of further inputs, which have default values and are constants unless a run gives them.
    fn defaulted_inputs(&self) -> Vec<&str> {
        Vec::new()
    }

    /// The model with those of [`ModelDefinition::defaulted_inputs`] as inputs like any other.
    fn with_inputs(&self, _names: &[String]) -> Result<Arc<dyn ModelDefinition>> {
        Err(Error::unsupported("it has no inputs with default values").at(self.name()))
    }

    /// What the token loop runs in this model's place, if it has such parts.
    fn generation_parts(&self) -> Result<Option<GenerationParts>> {
        Ok(None)
    }

    /// One for each of the last inputs, which a session takes from as many last outputs of its previous run.
    fn states(&self) -> &[State] {
        &[]
    }

    /// The inputs that a session's caller gives.
    fn given_inputs(&self) -> &[Port] {
        &self.inputs()[..self.inputs().len() - self.states().len()]
    }

    /// The outputs that a session's caller gets.
    fn returned_outputs(&self) -> &[Port] {
        &self.outputs()[..self.outputs().len() - self.states().len()]
    }
}
