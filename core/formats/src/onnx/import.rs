//! One build of the graph of some nodes.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tensorweft_graph::{Built, Dim, Error, Graph, InputSpec, RNG_KEY, Result, Slot, Value};

use super::context::invalid;
use super::fold::{Folder, as_data};
use super::node::{Body, Constant, Import, Node, Slots};
use super::ops;
use super::stop::{ImportResult, Stop};
use crate::diagnose::damaged;

#[allow(clippy::large_enum_variant, reason = "as for `Built`")]
pub enum Imported {
    Built(Built),
    /// The node at this position needs what the nodes before it compute, or is an `If` that only a run can decide.
    CutBefore(usize),
}

pub fn build(slots: &Slots, nodes: &[Node], [inputs, outputs]: [&[Slot]; 2], specs: &[InputSpec]) -> Result<Imported> {
    if specs.len() != inputs.len() {
        return Err(Error::invalid(format!("the model has {} inputs, not {}", inputs.len(), specs.len())));
    }
    let mut importer = Importer { slots, graph: Graph::new(), folder: Folder::new(specs), values: HashMap::new() };
    for (&slot, spec) in inputs.iter().zip(specs) {
        let graph = &mut importer.graph;
        let value = match (graph.input(spec.ty()), spec) {
            (input, InputSpec::Type(_)) => input,
            (_, InputSpec::Value(array)) => graph.constant(array.clone()),
            (_, InputSpec::Sizes(ty, dims)) => as_data(graph, ty, dims)?,
        };
        importer.values.insert(slot, value);
    }
    for (position, node) in nodes.iter().enumerate() {
        let Err(stop) = importer.node(node) else { continue };
        return Ok(match stop {
            // The fault may lie with a guess rather than with the model.
            Stop::Failed(error) if importer.folder.sizes.may_explain(&error) => Imported::Built(Built::NeedsShapes),
            Stop::Failed(error) => return Err(error),
            Stop::NeedsValues { .. } if matches!(node.import, Import::If) => Imported::CutBefore(position),
            Stop::NeedsValues { computed: true, .. } if position > 0 => Imported::CutBefore(position),
            Stop::NeedsValues { inputs, .. } => Imported::Built(Built::NeedsValues(inputs)),
            Stop::NeedsShapes => Imported::Built(Built::NeedsShapes),
        });
    }
    let outputs: Vec<Value> = outputs.iter().map(|slot| importer.values[slot]).collect();
    importer.folder.finish(&mut importer.graph, &outputs).map(|graph| Imported::Built(Built::Graph(graph)))
}

/// Those of an `If`.
pub fn branches(node: &Node) -> Result<[&Arc<Body>; 2]> {
    let branches = [node.body("then_branch")?, node.body("else_branch")?];
    let fits = |body: &&Arc<Body>| body.inputs.is_empty() && body.results.len() == node.outputs.len();
    match &node.inputs[..] {
        [Some(_)] if branches.iter().all(fits) => Ok(branches),
        _ => Err(damaged("it needs one condition, and branches that give its outputs")),
    }
}

struct Importer<'a> {
    slots: &'a Slots,
    graph: Graph,
    folder: Folder,
    values: HashMap<Slot, Value>,
}

impl Importer<'_> {
    fn node(&mut self, node: &Node) -> ImportResult<()> {
        self.constants(node)?;
        let located = |stop| if let Stop::Failed(error) = stop { Stop::Failed(node.locate(error)) } else { stop };
        let results = self.results(node).map_err(located)?;
        if let Some(slot) = node.outputs.iter().skip(results.len()).flatten().next() {
            let error = Error::unsupported(format!("its output {:?} is not supported", self.slots.info[*slot].name));
            return Err(node.locate(error.with_help("export the model without that output")).into());
        }
        if results.iter().any(|&result| self.graph.ty(result).is_unwieldy()) {
            return Err(Stop::NeedsShapes);
        }
        self.values.extend(node.outputs.iter().zip(results).filter_map(|(&slot, value)| Some((slot?, value))));
        Ok(())
    }

    fn results(&mut self, node: &Node) -> ImportResult<Vec<Value>> {
        self.graph.set_label(&node.name[..]);
        let inputs: Vec<Option<Value>> = node.inputs.iter().map(|slot| slot.map(|slot| self.values[&slot])).collect();
        let Import::If = node.import else {
            return ops::import_node(
                &mut self.graph,
                &mut self.folder,
                node,
                inputs,
                self.values.get(&RNG_KEY).copied(),
            );
        };
        let (branches, condition) = (branches(node)?, inputs[0].expect("it has a condition"));
        let taken = match self.folder.dims(&mut self.graph, condition) {
            Err(Stop::NeedsShapes) => return Err(Stop::NeedsValues { inputs: Vec::new(), computed: true }),
            dims => match &dims?[..] {
                [truth] => branches[usize::from(*truth == Dim::ZERO)],
                _ => return invalid(format!("its condition is {}, and must be one value", self.graph.ty(condition))),
            },
        };
        taken.nodes.iter().try_for_each(|inner| self.node(inner))?;
        Ok(taken.results.iter().map(|slot| self.values[slot]).collect())
    }

    /// Imports the constants that `node` reads, and all that they are made from.
    fn constants(&mut self, node: &Node) -> ImportResult<()> {
        let (slots, mut makers) = (self.slots, BTreeSet::new());
        let mut pending: Vec<Slot> = node.inputs.iter().flatten().copied().collect();
        while let Some(slot) = pending.pop() {
            match &slots.info[slot].constant {
                _ if self.values.contains_key(&slot) => {}
                Some(Constant::Array(array)) => {
                    self.graph.set_label(&slots.info[slot].name[..]);
                    self.values.insert(slot, self.graph.constant(array.clone()));
                }
                Some(Constant::Made(at)) if makers.insert(*at) => {
                    pending.extend(slots.constant_nodes[*at].inputs.iter().flatten())
                }
                _ => {}
            }
        }
        makers.into_iter().try_for_each(|at| self.node(&slots.constant_nodes[at]))
    }
}
