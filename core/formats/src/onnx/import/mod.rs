//! One build of the graph of some nodes.
//!
//! For a run, the host takes the loops and the ops on lists. Training needs one graph, and so hands them over too.

mod lists;
mod loops;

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
    let mut importer = Importer {
        slots,
        graph: Graph::new(),
        folder: Folder::new(specs),
        values: HashMap::new(),
        lists: HashMap::new(),
        unrolled_iterations: 0,
    };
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
    let outputs = outputs.iter().map(|&slot| importer.tensor(slot)).collect::<Result<Vec<_>>>()?;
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
    lists: HashMap<Slot, Vec<Value>>,
    /// Of all loops together.
    unrolled_iterations: usize,
}

/// What a slot holds.
#[derive(Clone)]
enum Held {
    Tensor(Value),
    List(Vec<Value>),
}

/// For what only a host program can do.
pub fn untrainable(why: impl std::fmt::Display) -> Error {
    Error::unsupported(format!("it cannot be trained: {why}"))
        .with_help("export it without sizes, branches or numbers of iterations that depend on values")
}

impl Importer<'_> {
    fn tensor(&self, slot: Slot) -> Result<Value> {
        let misfit = || Error::invalid(format!("{:?} is a sequence, where a tensor is expected", self.name(slot)));
        self.values.get(&slot).copied().ok_or_else(misfit)
    }

    fn name(&self, slot: Slot) -> &str {
        &self.slots.info[slot].name
    }

    fn held(&self, slot: Slot) -> Held {
        self.lists.get(&slot).map_or_else(|| Held::Tensor(self.values[&slot]), |list| Held::List(list.clone()))
    }

    fn hold(&mut self, slot: Slot, held: Held) {
        match held {
            Held::Tensor(value) => {
                self.lists.remove(&slot);
                self.values.insert(slot, value);
            }
            Held::List(list) => {
                self.values.remove(&slot);
                self.lists.insert(slot, list);
            }
        }
    }

    fn node(&mut self, node: &Node) -> ImportResult<()> {
        self.constants(node.inputs.iter().flatten().copied().collect())?;
        let located = |stop| if let Stop::Failed(error) = stop { Stop::Failed(node.locate(error)) } else { stop };
        let results = self.results(node).map_err(located)?;
        if let Some(slot) = node.outputs.iter().skip(results.len()).flatten().next() {
            let error = Error::unsupported(format!("its output {:?} is not supported", self.slots.info[*slot].name));
            return Err(node.locate(error.with_help("export the model without that output")).into());
        }
        if results.iter().any(|result| matches!(result, &Held::Tensor(value) if self.graph.ty(value).is_unwieldy())) {
            return Err(Stop::NeedsShapes);
        }
        for (slot, result) in node.outputs.iter().zip(results) {
            if let Some(slot) = *slot {
                self.hold(slot, result);
            }
        }
        Ok(())
    }

    fn results(&mut self, node: &Node) -> ImportResult<Vec<Held>> {
        self.graph.set_label(&node.name[..]);
        match node.import {
            Import::If => self.branch(node),
            Import::Loop => self.repeat(node),
            Import::List(op) => Ok(vec![self.list_op(op(&node.attributes)?, node)?]),
            _ => {
                let inputs = node.inputs.iter().map(|slot| slot.map(|slot| self.tensor(slot)).transpose());
                let inputs = inputs.collect::<Result<_>>()?;
                let rng_key = self.values.get(&RNG_KEY).copied();
                let results = ops::import_node(&mut self.graph, &mut self.folder, node, inputs, rng_key)?;
                Ok(results.into_iter().map(Held::Tensor).collect())
            }
        }
    }

    fn branch(&mut self, node: &Node) -> ImportResult<Vec<Held>> {
        let branches = branches(node)?;
        let condition = self.tensor(node.inputs[0].expect("it has a condition"))?;
        let taken = match self.folder.dims(&mut self.graph, condition) {
            Err(Stop::NeedsShapes) => return Err(Stop::NeedsValues { inputs: Vec::new(), computed: true }),
            dims => match &dims?[..] {
                [truth] => branches[usize::from(*truth == Dim::ZERO)],
                _ => return invalid(format!("its condition is {}, and must be one value", self.graph.ty(condition))),
            },
        };
        self.inline(taken)
    }

    fn inline(&mut self, body: &Body) -> ImportResult<Vec<Held>> {
        body.nodes.iter().try_for_each(|inner| self.node(inner))?;
        Ok(body.results.iter().map(|&slot| self.held(slot)).collect())
    }

    /// Imports the constants among the `pending` slots, and all that they are made from.
    fn constants(&mut self, mut pending: Vec<Slot>) -> ImportResult<()> {
        let (slots, mut makers) = (self.slots, BTreeSet::new());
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
