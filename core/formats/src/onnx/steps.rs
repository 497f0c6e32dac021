//! Cuts a graph into the steps of a host program: subgraphs, which each become one graph, and what the host does
//! between them.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use tensorweft_graph::{
    Action, Array, Block, Built, Error, HostProgram, HostStep, InputSpec, ListOp, Loop, Port, Result, Slot, Subgraph,
};

use super::composer::given;
use super::import::{self, Imported};
use super::node::{Body, Import, Node, Slots};
use crate::diagnose::damaged;

pub fn host_program(body: Arc<Body>, slots: Arc<Slots>) -> Result<HostProgram> {
    let (count, inputs, layout) = (slots.info.len(), body.inputs.clone(), Layout::new(body.clone(), slots));
    let mut block = layout.block()?;
    // A model that is one subgraph takes and gives what the model does, in that order.
    if let [HostStep { action: Action::Subgraph(_), inputs: reads, .. }] = &block.steps[..]
        && reads.iter().flatten().all(|slot| inputs.contains(slot))
        && !inputs.iter().any(|&slot| layout.slots.info[slot].irregular)
    {
        block.steps = vec![HostStep {
            frees: Vec::new(),
            ..layout.subgraph_with(0..body.nodes.len(), inputs.clone(), body.results.clone())
        }];
    }
    Ok(HostProgram { slots: count, inputs, body: block })
}

struct Layout {
    body: Arc<Body>,
    slots: Arc<Slots>,
    /// For each slot that the body's nodes fill, the last node that touches it, or the end for a result.
    last_use: HashMap<Slot, usize>,
}

impl Layout {
    fn new(body: Arc<Body>, slots: Arc<Slots>) -> Arc<Self> {
        let mut last_use = HashMap::new();
        for (position, node) in body.nodes.iter().enumerate() {
            node.reads().into_iter().for_each(|slot| _ = last_use.entry(slot).and_modify(|last| *last = position));
            last_use.extend(node.outputs.iter().flatten().map(|&slot| (slot, position)));
        }
        body.results.iter().for_each(|&slot| _ = last_use.entry(slot).and_modify(|last| *last = usize::MAX));
        Arc::new(Self { body, slots, last_use })
    }

    fn block(self: &Arc<Self>) -> Result<Block> {
        let (nodes, mut steps, mut start) = (&self.body.nodes, Vec::new(), 0);
        for position in (0..nodes.len()).filter(|&position| self.needs_host(&nodes[position])) {
            steps.extend(self.subgraph(start..position));
            steps.push(self.host_step(position)?);
            start = position + 1;
        }
        steps.extend(self.subgraph(start..nodes.len()));
        Ok(Block { steps, results: self.body.results.clone() })
    }

    /// An `If` over plain tensors stays in its subgraph, whose import may be able to decide it.
    fn needs_host(&self, node: &Node) -> bool {
        match node.import {
            Import::If => {
                node.bodies.iter().flat_map(|(_, body)| &body.nodes).any(|inner| self.needs_host(inner))
                    || node.outputs.iter().flatten().any(|&slot| self.slots.info[slot].irregular)
            }
            import => matches!(import, Import::HostOp(..) | Import::List(_) | Import::Loop),
        }
    }

    /// Of `touched`, the slots that no node from `end` on reads.
    fn frees(&self, touched: impl IntoIterator<Item = Slot>, end: usize) -> Vec<Slot> {
        touched.into_iter().filter(|slot| self.last_use.get(slot).is_some_and(|&last| last < end)).collect()
    }

    /// `None` if nothing reads what the nodes make.
    fn subgraph(self: &Arc<Self>, range: Range<usize>) -> Option<HostStep> {
        let (mut seen, mut inputs, mut outputs) = (HashSet::new(), Vec::new(), Vec::new());
        for node in &self.body.nodes[range.clone()] {
            inputs.extend(node.reads().into_iter().filter(|&slot| !self.slots.is_constant(slot) && seen.insert(slot)));
            seen.extend(node.outputs.iter().flatten());
            outputs.extend(node.outputs.iter().flatten().filter(|slot| self.last_use[slot] >= range.end));
        }
        (!outputs.is_empty()).then(|| self.subgraph_with(range, inputs, outputs))
    }

    fn subgraph_with(self: &Arc<Self>, range: Range<usize>, inputs: Vec<Slot>, outputs: Vec<Slot>) -> HostStep {
        HostStep {
            inputs: given(&inputs),
            outputs: given(&outputs),
            frees: self.frees(inputs.iter().copied(), range.end),
            label: self.body.nodes[range.start].label(),
            action: Action::Subgraph(Arc::new(NodeRange { layout: self.clone(), range, inputs, outputs })),
        }
    }

    fn host_step(&self, position: usize) -> Result<HostStep> {
        let node = &self.body.nodes[position];
        Ok(HostStep {
            action: self.action(node).map_err(|error| node.locate(error))?,
            inputs: node.inputs.clone(),
            outputs: node.outputs.clone(),
            frees: self.frees(node.reads().into_iter().chain(node.outputs.iter().flatten().copied()), position + 1),
            label: node.label(),
        })
    }

    fn action(&self, node: &Node) -> Result<Action> {
        let block = |body: &Arc<Body>| Self::new(body.clone(), self.slots.clone()).block();
        Ok(match node.import {
            Import::HostOp(inputs, host_op) => {
                node.takes(inputs)?;
                Action::HostOp(host_op(&node.attributes)?)
            }
            Import::List(op) => {
                let op = op(&node.attributes)?;
                node.takes(match op {
                    ListOp::Collect => node.inputs.len(),
                    ListOp::Insert => 3,
                    ListOp::Erase | ListOp::At | ListOp::Split { .. } => 2,
                    ListOp::Length | ListOp::Concat { .. } | ListOp::Wrap | ListOp::IsPresent | ListOp::Unwrap => 1,
                })?;
                Action::List(op)
            }
            Import::If => {
                let [yes, no] = import::branches(node)?;
                Action::If([block(yes)?, block(no)?])
            }
            _ => {
                let (body, carried) = (node.body("body")?, node.inputs.len().saturating_sub(2));
                if body.inputs.len() != carried + 2 || body.results.len() <= carried.max(node.outputs.len()) {
                    return Err(damaged(format!("its body does not fit {carried} carried values and its outputs")));
                }
                if node.inputs.iter().take(2).all(Option::is_none) {
                    return Err(Error::invalid("it would never end").with_help("give it a trip count or a condition"));
                }
                let empty_stacks =
                    body.declared[carried + 1..].iter().map(|port| empty_stack(port.as_ref()?)).collect();
                Action::Loop(Loop { inputs: body.inputs.clone(), body: block(body)?, empty_stacks })
            }
        })
    }
}

/// An open size is taken for zero.
fn empty_stack(element: &Port) -> Option<Array> {
    let sizes = element.shape.iter().flatten().map(|dim| dim.as_usize().unwrap_or(0));
    Array::from_scalars(element.dtype, &[0].into_iter().chain(sizes).collect::<Vec<_>>(), []).ok()
}

/// Some neighbouring nodes of a body.
struct NodeRange {
    layout: Arc<Layout>,
    range: Range<usize>,
    inputs: Vec<Slot>,
    outputs: Vec<Slot>,
}

impl Subgraph for NodeRange {
    fn build(&self, specs: &[InputSpec]) -> Result<Built> {
        let (layout, Range { start, end }) = (&self.layout, self.range.clone());
        let cut =
            match import::build(&layout.slots, &layout.body.nodes[start..end], [&self.inputs, &self.outputs], specs)? {
                Imported::Built(built) => return Ok(built),
                Imported::CutBefore(position) => start + position,
            };
        let mut steps: Vec<HostStep> = layout.subgraph(start..cut).into_iter().collect();
        let branches = matches!(layout.body.nodes[cut].import, Import::If);
        if branches {
            steps.push(layout.host_step(cut)?);
        }
        steps.extend(layout.subgraph(cut + usize::from(branches)..end));
        Ok(Built::Steps(steps))
    }
}
