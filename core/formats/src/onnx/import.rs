//! One build of a model's graph.

use std::collections::HashMap;

use tensorweft_graph::{Built, Error, Fact, Graph, Result, Value};

use super::OnnxModel;
use super::context::Context;
use super::fold::Folder;

/// Why a build ended early.
pub enum Stop {
    Failed(Error),
    NeedsShapes,
    NeedsValues(Vec<usize>),
}

pub type Step<T> = Result<T, Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub fn build(model: &OnnxModel, facts: &[Fact]) -> Result<Built> {
    let names: Vec<&str> = model.outputs.iter().map(|port| &port.name[..]).collect();
    let built = graph_of(model, facts, &names)?;
    if let Built::Graph(graph) = &built {
        for (port, &value) in model.outputs.iter().zip(&graph.outputs) {
            let (name, declared, computed) = (&port.name, port.dtype, graph.dtype(value));
            if declared != computed {
                return Err(Error::invalid(format!(
                    "output {name:?} is declared {declared}, but comes out {computed}"
                ))
                .with_help("correct the declaration, or export the model again"));
            }
        }
    }
    Ok(built)
}

/// The graph that computes the values named `outputs`.
pub fn graph_of(model: &OnnxModel, facts: &[Fact], outputs: &[&str]) -> Result<Built> {
    if facts.len() != model.inputs.len() {
        return Err(Error::invalid(format!("the model has {} inputs, not {}", model.inputs.len(), facts.len())));
    }
    let (mut graph, mut folder) = (Graph::new(), Folder::new(facts));
    let mut values: HashMap<&str, Value> = HashMap::new();
    for (port, fact) in model.inputs.iter().zip(facts) {
        let input = graph.input(fact.ty());
        values.insert(&port.name, if let Fact::Value(array) = fact { graph.constant(array.clone()) } else { input });
    }
    for (name, array) in &model.weights {
        graph.set_label(&name[..]);
        values.insert(name, graph.constant(array.clone()));
    }
    for node in &model.nodes {
        graph.set_label(&node.name[..]);
        // An output that an op does not produce is only missed once something reads it.
        let inputs =
            node.inputs.iter().map(|name| (!name.is_empty()).then(|| look_up(model, &values, name)).transpose());
        let inputs = inputs.collect::<Result<_>>()?;
        match Context::import(&mut graph, &mut folder, node, inputs, node.opset.unwrap_or(model.opset)) {
            Ok(results) => values.extend(node.outputs.iter().map(String::as_str).zip(results)),
            // The fault may lie with a guess rather than with the model.
            Err(Stop::Failed(error)) if folder.sizes.may_explain(&error) => return Ok(Built::NeedsShapes),
            Err(Stop::Failed(error)) => return Err(node.locate(error)),
            Err(Stop::NeedsShapes) => return Ok(Built::NeedsShapes),
            Err(Stop::NeedsValues(inputs)) => return Ok(Built::NeedsValues(inputs)),
        }
    }
    let outputs = outputs.iter().map(|name| look_up(model, &values, name)).collect::<Result<Vec<_>>>()?;
    folder.finish(&mut graph, &outputs).map(Built::Graph)
}

fn look_up(model: &OnnxModel, values: &HashMap<&str, Value>, name: &str) -> Result<Value> {
    values.get(name).copied().ok_or_else(|| {
        let error = Error::unsupported(format!("its optional output {name:?} is not supported"))
            .with_help("export the model without that output");
        let maker = model.nodes.iter().find(|node| node.outputs.iter().any(|output| output == name));
        maker.into_iter().fold(error, |error, node| node.locate(error))
    })
}
