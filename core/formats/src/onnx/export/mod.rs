//! Writes a graph as an ONNX model of standard ops.

mod guards;
mod loops;
mod nodes;
mod ops;

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use tensorweft_graph::{
    Array, Composite, DType, Error, Graph, GraphRequest, ModelDefinition, Op, Result, TensorType, Value,
};

use self::nodes::Nodes;
use super::opset::OPSET_VERSION;
use super::ports;
use super::resolve::field::{GRAPH_INPUTS, GRAPH_OUTPUTS, MODEL_GRAPH, MODEL_OPSETS};
use crate::protobuf::{Writer, message};

const OPSET: i64 = 20;
const IR_VERSION: i64 = 9;
const MODEL_IR_VERSION: u64 = 1;
const MODEL_PRODUCER: u64 = 2;
const GRAPH_NAME: u64 = 2;

/// `inputs` and `outputs` are names, and the graph's further inputs are the `weights`: as constants, equal ones would be
/// one. Each symbol must be the size of some input's axis. The file fails at sizes that break the graph's guards.
pub fn export(graph: &Graph, inputs: &[String], weights: &[(String, Array)], outputs: &[String]) -> Result<Vec<u8>> {
    let graph = with_standard_ops(if graph.has_open_loop() { graph.clone() } else { graph.clone().unroll_loops()? })?;
    check_port_names(&graph, inputs, outputs)?;
    let mut nodes = Nodes::new(&graph, inputs, outputs);
    let weights = weights.iter().map(|(name, array)| nodes.constant(name, array.clone()));
    let given: Vec<String> = inputs.iter().cloned().chain(weights).collect();
    let checked_zero = guards::checked_zero(&mut nodes, graph.guards())?;
    let mut results = Vec::new();
    for (value, name) in write_graph(&mut nodes, &graph, &given)?.iter().zip(outputs) {
        results.push(match &checked_zero {
            Some(zero) if value != name => guards::after_checks(&mut nodes, value, zero),
            _ => value.clone(),
        });
    }
    let declared = |values: &[Value], names: &[String]| {
        values.iter().zip(names).map(|(&value, name)| port(name, graph.ty(value))).collect::<Vec<_>>()
    };
    let body = nodes
        .finish(results.iter().zip(outputs))
        .bytes(GRAPH_NAME, "network")
        .each(GRAPH_INPUTS, declared(graph.inputs(), inputs))
        .each(GRAPH_OUTPUTS, declared(&graph.outputs, outputs));
    Ok(file_of(body, IR_VERSION, OPSET).0)
}

/// Keeps each loop, whose body is left to `loops::write`.
fn with_standard_ops(mut graph: Graph) -> Result<Graph> {
    while graph
        .nodes()
        .any(|(_, node)| matches!(&node.op, Op::Composite(composite) if !ops::has_op(composite, node.ty.dtype)))
    {
        graph = graph.rewrite(|new, value, moved| match &graph.node(value).op {
            Op::Composite(Composite::Recurrent(recurrence)) => {
                new.recurrent_as_loops(recurrence, &moved.all(&graph.node(value).inputs)).map(Some)
            }
            Op::Composite(composite) if !ops::has_op(composite, graph.dtype(value)) => {
                new.decompose(composite, &moved.all(&graph.node(value).inputs)).map(Some)
            }
            _ => Ok(None),
        })?;
    }
    Ok(graph)
}

/// Returns the names of the graph's outputs, given those of its inputs.
fn write_graph(nodes: &mut Nodes, graph: &Graph, inputs: &[String]) -> Result<Vec<String>> {
    let mut names = HashMap::<Value, String>::new();
    let mut written_loops = HashMap::new();
    for (value, node) in graph.nodes() {
        let name = if let Op::Input(position) = node.op {
            inputs[position].clone()
        } else if let Some((scan, result)) = node.as_loop() {
            let results = match written_loops.entry((scan, &node.inputs)) {
                Entry::Occupied(written) => written.into_mut(),
                Entry::Vacant(unwritten) => {
                    let operands: Vec<String> = node.inputs.iter().map(|operand| names[operand].clone()).collect();
                    unwritten.insert(loops::write(nodes, scan, &operands)?)
                }
            };
            results[result].clone()
        } else {
            ops::write(nodes, graph, value, &|operand| names[&operand].clone()).map_err(|error| node.locate(error))?
        };
        names.insert(value, name);
    }
    Ok(graph.outputs.iter().map(|output| names[output].clone()).collect())
}

/// In ONNX a name stands for one value, and the empty name for an operand that is left out.
fn check_port_names(graph: &Graph, inputs: &[String], outputs: &[String]) -> Result<()> {
    let ports: Vec<(&String, &Value)> =
        inputs.iter().zip(graph.inputs()).chain(outputs.iter().zip(&graph.outputs)).collect();
    for (position, &(name, value)) in ports.iter().enumerate() {
        if name.is_empty() {
            return Err(Error::invalid("an input or an output has an empty name, which ONNX does not allow")
                .with_help("give it a name"));
        }
        if ports[..position].iter().any(|&(other, other_value)| other == name && other_value != value) {
            let message = format!("{name:?} names both an input and another value's output, which ONNX does not allow");
            return Err(Error::invalid(message).with_help("give the output another name"));
        }
    }
    Ok(())
}

/// The model's own file if it has one, and else its graph. State becomes inputs and outputs.
pub fn export_model(model: &dyn ModelDefinition) -> Result<Vec<u8>> {
    let parameters = model.parameters()?;
    let values: Vec<Array> = parameters.iter().map(|parameter| parameter.value.clone()).collect();
    if let Some(file) = model.file_with(&values)? {
        return Ok(file);
    }
    let [inputs, outputs]: [Vec<String>; 2] =
        [model.inputs(), model.outputs()].map(|ports| ports.iter().map(|port| port.name.clone()).collect());
    let request = GraphRequest {
        inputs: model.inputs().iter().filter_map(|port| Some(port.spec()?.ty())).collect(),
        training: false,
        outputs: outputs.clone(),
        frozen: vec![true; parameters.len()],
    };
    let keyed = model.parametric_graph(&request)?.graph;
    let mut graph = Graph::new();
    let mut operands: Vec<Value> = request.inputs.into_iter().map(|ty| graph.input(ty)).collect();
    operands.push(graph.scalar(DType::U32, 0));
    operands.extend(values.iter().map(|value| graph.input(value.ty())));
    graph.outputs = graph.inline(&keyed, &operands)?;
    let weights: Vec<(String, Array)> = parameters.into_iter().map(|each| (each.name, each.value)).collect();
    export(&graph, &inputs, &weights, &outputs)
}

pub(super) fn file_of(graph: Writer, ir_version: i64, opset: i64) -> Writer {
    let model =
        message().int(MODEL_IR_VERSION, ir_version).bytes(MODEL_PRODUCER, "tensorweft").bytes(MODEL_GRAPH, graph);
    model.bytes(MODEL_OPSETS, message().int(OPSET_VERSION, opset))
}

fn port(name: &str, ty: &TensorType) -> Writer {
    let (size, symbol) = (1, 2);
    let dims = ty.shape.iter().map(|extent| {
        extent.known().map_or_else(|| message().bytes(symbol, extent.to_string()), |known| message().int(size, known))
    });
    ports::declaration(name, ty.dtype, Some(dims))
}
