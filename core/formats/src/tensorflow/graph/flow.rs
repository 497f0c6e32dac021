//! Recovers the branches and loops of TensorFlow 1, which a graph holds as single nodes.
//!
//! A Switch sends a value to one of its two results, and all that follows from the other does not run; a Merge takes
//! whichever of its inputs ran. A loop is a frame: each variable comes in through an Enter, meets its NextIteration at a
//! Merge, and leaves through a Switch on the LoopCond and an Exit.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use tensorweft_graph::Result;

use super::model::{Graph, Node, OutputRef};
use crate::diagnose::damaged;
use crate::tensorflow::call::unsupported;

const MAX_GUARDS: usize = 48;

/// The conditions, each with its truth, under which a value is computed.
type Guards = Rc<BTreeSet<(OutputRef, bool)>>;

#[derive(Default)]
pub struct Frame {
    pub enters: Vec<usize>,
    pub variables: Vec<Variable>,
}

pub struct Variable {
    pub merge: usize,
    pub first: OutputRef,
    pub next: OutputRef,
    /// Whether the next value is other than the last.
    pub changes: bool,
}

/// Where an Exit comes from.
pub struct Exit<'f> {
    pub name: &'f str,
    pub frame: &'f Frame,
    pub variable: usize,
    pub condition: OutputRef,
}

/// A Merge that ends a branch.
pub struct Choice {
    pub condition: OutputRef,
    /// The values if it is false, and if it is true.
    pub arms: [OutputRef; 2],
}

pub struct Flow<'g> {
    graph: &'g Graph,
    frames: HashMap<&'g str, Frame>,
    /// The frame of each loop's Merge, and its position among the variables.
    variables: HashMap<usize, (&'g str, usize)>,
    /// For each node, unless the graph has no Switch.
    guards: Vec<Guards>,
}

impl<'g> Flow<'g> {
    pub fn new(graph: &'g Graph) -> Result<Self> {
        let mut flow = Self { graph, frames: HashMap::new(), variables: HashMap::new(), guards: Vec::new() };
        if graph.nodes.iter().any(|node| node.op == "Switch") {
            flow.find_frames()?;
            flow.find_guards()?;
        }
        Ok(flow)
    }

    fn maker(&self, source: OutputRef) -> &'g Node {
        &self.graph.nodes[source.node]
    }

    fn find_frames(&mut self) -> Result<()> {
        for (position, node) in self.graph.nodes.iter().enumerate() {
            if node.op == "Enter" {
                self.frames.entry(node.attrs.text("frame_name", None)?).or_default().enters.push(position);
            }
            let ("Merge", &[a, b]) = (&node.op[..], &node.inputs[..]) else { continue };
            let is_loop = |[first, next]: &[OutputRef; 2]| {
                self.maker(*first).op == "Enter" && self.maker(*next).op == "NextIteration"
            };
            let Some([first, next]) = [[a, b], [b, a]].into_iter().find(is_loop) else { continue };
            let name = self.maker(first).attrs.text("frame_name", None)?;
            let passed = self.maker(next).inputs.first().and_then(|&value| self.switched(value));
            let changes = passed.is_none_or(|(merge, _)| merge != position);
            let variables = &mut self.frames.entry(name).or_default().variables;
            self.variables.insert(position, (name, variables.len()));
            variables.push(Variable { merge: position, first, next, changes });
        }
        Ok(())
    }

    /// The node that a Switch passes on as `value`, and the Switch's condition.
    fn switched(&self, value: OutputRef) -> Option<(usize, OutputRef)> {
        let switch = self.maker(self.graph.original(value));
        let ("Switch", &[data, condition]) = (&switch.op[..], &switch.inputs[..]) else { return None };
        Some((self.graph.original(data).node, self.graph.original(condition)))
    }

    pub fn exit(&self, node: usize) -> Result<Exit<'_>> {
        let found = self.graph.nodes[node].inputs.first().and_then(|&value| self.switched(value)).and_then(
            |(merge, condition)| {
                let &(name, variable) = self.variables.get(&merge)?;
                Some(Exit { name, frame: &self.frames[name], variable, condition })
            },
        );
        found.ok_or_else(|| damaged("it is the Exit of no loop"))
    }

    /// What a node is computed from, where a loop is one step from its Enters to its Exits.
    fn sources(&self, node: usize) -> Vec<OutputRef> {
        let definition = &self.graph.nodes[node];
        match (&definition.op[..], self.variables.get(&node)) {
            ("Exit", _) => {
                let enters = self.exit(node).map_or(&[][..], |exit| &exit.frame.enters);
                enters.iter().map(|&node| OutputRef { node, output: 0 }).collect()
            }
            (_, Some(&(name, variable))) => vec![self.frames[name].variables[variable].first],
            _ => definition.inputs.clone(),
        }
    }

    /// The innermost loop that a node is in. All its inputs come from that frame, unless it enters or leaves one.
    pub fn frame_of(&self, mut node: usize) -> Option<&'g str> {
        let mut exits = 0;
        // Bounded, since a damaged file may have a cycle.
        for _ in 0..if self.frames.is_empty() { 0 } else { self.graph.nodes.len() } {
            let definition = &self.graph.nodes[node];
            match &definition.op[..] {
                "Enter" if exits == 0 => return definition.attrs.text("frame_name", None).ok(),
                "Enter" => exits -= 1,
                "Exit" => exits += 1,
                _ => {}
            }
            node = self.sources(node).first().map(|source| source.node).or(definition.after.first().copied())?;
        }
        None
    }

    /// The conditions under which a node runs, each with its truth, from the outermost in.
    pub fn conditions(&self, node: usize) -> Vec<(OutputRef, bool)> {
        let mut conditions: Vec<_> = self.guards.get(node).into_iter().flat_map(|all| all.iter().copied()).collect();
        conditions.sort_by_key(|&(condition, _)| self.guards_of(condition).len());
        conditions
    }

    fn guards_of(&self, source: OutputRef) -> Guards {
        let inherited = self.guards.get(source.node).cloned().unwrap_or_default();
        let ("Switch", &[_, condition]) = (&self.maker(source).op[..], &self.maker(source).inputs[..]) else {
            return inherited;
        };
        let condition = self.graph.original(condition);
        if self.maker(condition).op == "LoopCond" {
            return inherited;
        }
        Rc::new(inherited.iter().copied().chain([(condition, source.output == 1)]).collect())
    }

    /// In dependency order, with a stack of its own, as graphs are deep.
    fn find_guards(&mut self) -> Result<()> {
        let count = self.graph.nodes.len();
        self.guards = vec![Guards::default(); count];
        let (mut entered, mut pending) = (vec![false; count], Vec::from_iter((0..count).map(|node| (node, false))));
        while let Some((node, is_ready)) = pending.pop() {
            let (sources, after) = (self.sources(node), &self.graph.nodes[node].after);
            if !is_ready {
                if !std::mem::replace(&mut entered[node], true) {
                    pending.push((node, true));
                    pending.extend(sources.iter().map(|source| &source.node).chain(after).map(|&node| (node, false)));
                }
                continue;
            }
            let each: Vec<Guards> = sources.iter().map(|&source| self.guards_of(source)).collect();
            let mut all: BTreeSet<_> = each
                .iter()
                .chain(after.iter().map(|&node| &self.guards[node]))
                .flat_map(|guards| guards.iter().copied())
                .collect();
            if let Some(Choice { condition, .. }) = self.choice(node) {
                all.retain(|guard| guard.0 != condition || each.iter().all(|guards| guards.contains(guard)));
            }
            if all.len() > MAX_GUARDS {
                return Err(damaged(format!("it is inside more than {MAX_GUARDS} branches")).at(self.graph.label(node)));
            }
            self.guards[node] = each.into_iter().find(|guards| **guards == all).unwrap_or_else(|| Rc::new(all));
        }
        Ok(())
    }

    fn choice(&self, node: usize) -> Option<Choice> {
        let definition = &self.graph.nodes[node];
        let ("Merge", &[a, b]) = (&definition.op[..], &definition.inputs[..]) else { return None };
        [[a, b], [b, a]].into_iter().filter(|_| !self.variables.contains_key(&node)).find_map(|[arm, other]| {
            let [guards, others] = [arm, other].map(|source| self.guards_of(source));
            let &(condition, truth) =
                guards.difference(&others).find(|&&(condition, truth)| others.contains(&(condition, !truth)))?;
            Some(Choice { condition, arms: if truth { [other, arm] } else { [arm, other] } })
        })
    }

    pub fn merge(&self, node: usize) -> Result<Choice> {
        self.choice(node).map_or_else(|| unsupported("a Merge that does not join the two sides of one condition"), Ok)
    }

    /// What must be translated before the node. For a Merge that is all that its arms read from outside.
    pub fn needs(&self, node: usize) -> Vec<OutputRef> {
        if self.graph.nodes[node].op == "Assert" {
            return self.graph.nodes[node].operands().to_vec();
        }
        let Some(Choice { condition, arms }) = self.choice(node) else { return self.sources(node) };
        let (mut outside, mut seen, mut pending) = (vec![condition], BTreeSet::new(), arms.to_vec());
        while let Some(source) = pending.pop() {
            if !self.guards_of(source).iter().any(|guard| guard.0 == condition) {
                outside.push(source);
            } else if seen.insert(source.node) {
                pending.extend(self.sources(source.node));
            }
        }
        outside
    }
}
