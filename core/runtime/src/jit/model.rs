//! A traced function as a model.

use std::sync::Arc;

use tensorweft_graph::{
    Array, Built, DType, Error, Graph, GraphRequest, HostProgram, InputSpec, ModelDefinition, Parameter, ParameterKind,
    ParametricGraph, Port, Result, State, Subgraph, TensorType, Value,
};

pub struct TracedModel {
    name: &'static str,
    body: Arc<Body>,
    program: HostProgram,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    states: Vec<State>,
}

struct Body {
    /// It takes the model's inputs, and then the parameters.
    graph: Graph,
    parameters: Vec<(String, Array, ParameterKind)>,
}

impl TracedModel {
    /// `graph` takes `inputs`, and then `parameters`.
    pub fn new(
        graph: Graph,
        inputs: Vec<Port>,
        outputs: Vec<Port>,
        parameters: Vec<(String, Array, ParameterKind)>,
        states: Vec<State>,
    ) -> Self {
        let body = Arc::new(Body { graph, parameters });
        let program = HostProgram::of(body.clone(), inputs.len(), outputs.len());
        Self { name: "the traced model", body, program, inputs, outputs, states }
    }

    /// With another name in messages.
    #[must_use]
    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }
}

impl Subgraph for Body {
    fn build(&self, specs: &[InputSpec]) -> Result<Built> {
        let mut graph = Graph::new();
        let mut operands: Vec<Value> = specs.iter().map(|spec| graph.input(spec.ty())).collect();
        operands.extend(self.parameters.iter().map(|(_, value, _)| graph.constant(value.clone())));
        graph.outputs = graph.inline_specialised(&self.graph, &operands)?;
        Ok(if graph.has_open_loop() { Built::NeedsShapes } else { Built::Graph(graph) })
    }
}

impl ModelDefinition for TracedModel {
    fn name(&self) -> &str {
        self.name
    }

    fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    fn host_program(&self) -> &HostProgram {
        &self.program
    }

    fn states(&self) -> &[State] {
        &self.states
    }

    fn parameters(&self) -> Result<Vec<Parameter>> {
        let floats = self.body.parameters.iter().filter(|(_, value, _)| value.dtype().is_float());
        Ok(floats.map(|(name, value, kind)| Parameter::new(name, value.clone(), *kind)).collect())
    }

    fn weight_sizes(&self) -> Vec<(DType, usize)> {
        let graph = &self.body.graph;
        let constants = graph.nodes().filter_map(|(value, _)| graph.as_constant(value));
        self.body
            .parameters
            .iter()
            .map(|(_, value, _)| value)
            .chain(constants)
            .map(|array| (array.dtype(), array.bytes().len()))
            .collect()
    }

    fn parametric_graph(&self, request: &GraphRequest) -> Result<ParametricGraph> {
        let mut graph = Graph::new();
        let mut operands: Vec<Value> = request.inputs.iter().map(|ty| graph.input(ty.clone())).collect();
        // A traced function has no random ops to take the key.
        graph.input(TensorType::new(DType::U32, Vec::new()));
        for (_, value, _) in &self.body.parameters {
            operands.push(if value.dtype().is_float() {
                graph.input(value.ty())
            } else {
                graph.constant(value.clone())
            });
        }
        let outputs = graph.inline_specialised(&self.body.graph, &operands)?;
        for name in &request.outputs {
            let position = self.outputs.iter().position(|port| port.name == *name).ok_or_else(|| {
                Error::invalid(format!("the traced model has no output {name:?}")).with_help("declare it in the trace")
            })?;
            graph.outputs.push(outputs[position]);
        }
        Ok(ParametricGraph { graph, effects: Vec::new() })
    }
}
