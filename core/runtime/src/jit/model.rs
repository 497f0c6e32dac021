//! A traced function as a model.

use std::sync::Arc;

use tensorweft_graph::{
    Array, Built, DType, Error, Graph, GraphRequest, HostProgram, InputSpec, ModelDefinition, Parameter, ParameterKind,
    ParametricGraph, Port, Result, State, Subgraph, TensorType, Value,
};

pub struct TracedModel {
    body: Arc<Body>,
    program: HostProgram,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    states: Vec<State>,
}

struct Body {
    /// It takes the model's inputs, and then the parameters.
    graph: Graph,
    parameters: Vec<(String, Array)>,
}

impl TracedModel {
    pub(super) fn new(
        graph: Graph,
        inputs: Vec<Port>,
        outputs: Vec<Port>,
        parameters: Vec<(String, Array)>,
        states: Vec<State>,
    ) -> Self {
        let body = Arc::new(Body { graph, parameters });
        let program = HostProgram::of(body.clone(), inputs.len(), outputs.len());
        Self { body, program, inputs, outputs, states }
    }
}

impl Subgraph for Body {
    fn build(&self, specs: &[InputSpec]) -> Result<Built> {
        let mut graph = Graph::new();
        let mut operands: Vec<Value> = specs.iter().map(|spec| graph.input(spec.ty())).collect();
        operands.extend(self.parameters.iter().map(|(_, value)| graph.constant(value.clone())));
        graph.outputs = graph.inline_specialised(&self.graph, &operands)?;
        Ok(if graph.has_open_loop() { Built::NeedsShapes } else { Built::Graph(graph) })
    }
}

impl ModelDefinition for TracedModel {
    fn name(&self) -> &str {
        "the traced model"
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
        let floats = self.body.parameters.iter().filter(|(_, value)| value.dtype().is_float());
        Ok(floats.map(|(name, value)| Parameter::new(name, value.clone(), ParameterKind::Learning)).collect())
    }

    fn weight_sizes(&self) -> Vec<usize> {
        let graph = &self.body.graph;
        let constants = graph.nodes().filter_map(|(value, _)| graph.as_constant(value));
        self.body.parameters.iter().map(|(_, value)| value).chain(constants).map(|array| array.bytes().len()).collect()
    }

    fn parametric_graph(&self, request: &GraphRequest) -> Result<ParametricGraph> {
        let mut graph = Graph::new();
        let mut operands: Vec<Value> = request.inputs.iter().map(|ty| graph.input(ty.clone())).collect();
        // A traced function has no random ops to take the key.
        graph.input(TensorType::new(DType::U32, Vec::new()));
        for (_, value) in &self.body.parameters {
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
