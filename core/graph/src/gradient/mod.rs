//! Reverse-mode differentiation, from graph to graph. The result is made of the same ops, so it can be differentiated
//! again, and it is fused and planned together with the forward pass.

mod attention;
mod calls;
mod composites;
mod entries;
mod maps;
mod masked;
mod norms;
mod primitives;
mod recurrent;
mod scan_loop;

use std::collections::HashMap;

pub(crate) use self::attention::Scoring;
use self::entries::Entries;
use self::masked::{Branch, Masked};
use crate::{Dim, Error, Graph, MapOp, Node, Op, Result, Value};

impl Graph {
    /// Adds the gradients of `Σ output · seed` with respect to some of the graph's `inputs`. One that is empty, or that
    /// the output does not depend on, is `None`.
    pub fn gradients(&mut self, output: Value, seed: Value, inputs: &[Value]) -> Result<Vec<Option<Value>>> {
        self.gradients_of_all(&[(output, seed)], inputs)
    }

    /// [`Graph::gradients`] of the sum over several outputs, each with its seed.
    fn gradients_of_all(&mut self, seeds: &[(Value, Value)], inputs: &[Value]) -> Result<Vec<Option<Value>>> {
        let end = seeds.iter().map(|(output, _)| output.index() + 1).max().unwrap_or(0);
        let (mut varies, mut values) = (vec![false; self.nodes().len()], Vec::new());
        inputs.iter().for_each(|&input| varies[input.index()] = self.node(input).inputs.is_empty());
        for (value, node) in self.nodes().take(end) {
            let follows = node.op != Op::StopGradient && node.inputs.iter().any(|input| varies[input.index()]);
            varies[value.index()] =
                node.ty.dtype.is_float() && node.ty.count() != 0 && (follows || varies[value.index()]);
            values.push(value);
        }
        let mut totals: Vec<Option<Masked>> = vec![None; self.nodes().len()];
        for &(output, seed) in seeds.iter().filter(|(output, _)| varies[output.index()]) {
            self.accumulate(&mut totals[output.index()], Masked::everywhere(seed))?;
        }
        let loops = self.results_of_loops(&values);
        let mut entries = Entries::default();
        for y in values.into_iter().rev() {
            for gradient in entries.join(self, y)? {
                self.accumulate(&mut totals[y.index()], Masked::everywhere(gradient))?;
            }
            if self.node(y).as_loop().is_some() {
                if let Some(results) = loops.get(&y) {
                    self.back_through_loop(results, &varies, &mut totals)?;
                }
                continue;
            }
            let (Some(mut g), node) = (totals[y.index()].clone(), self.node(y).clone()) else { continue };
            self.label_as_gradient_of(&node);
            if !matches!(node.op, Op::Map(_)) {
                g = Masked::everywhere(g.resolve(self)?);
                totals[y.index()] = Some(g.clone());
            }
            if entries.keep(self, &node, g.gradient) {
                continue;
            }
            let starts = self.starts_of_parts(y);
            for position in (0..node.inputs.len()).rev().filter(|&position| varies[node.inputs[position].index()]) {
                let mut back = Back {
                    graph: self,
                    x: &node.inputs,
                    position,
                    to: node.inputs[position],
                    y,
                    g: g.gradient,
                    varies: &varies,
                };
                let share = match &node.op {
                    Op::Map(op) => back.map(*op),
                    Op::Composite(composite) => back.composite(composite).map(Some),
                    Op::Call { callee, result } => back.call(callee, *result),
                    op => back.primitive(op, &starts).map(Some),
                };
                let Some(gradient) = share.map_err(|error| node.locate(error))? else { continue };
                let total = &mut totals[back.to.index()];
                let mut share = Masked { gradient, ..g.clone() };
                if node.op == Op::Map(MapOp::Select) {
                    share = share.within(self, Branch { condition: node.inputs[0], chosen_if: position == 1 })?;
                }
                self.accumulate(total, share)?;
            }
        }
        Ok(inputs.iter().map(|input| Some(totals[input.index()].as_ref()?.gradient)).collect())
    }

    fn accumulate(&mut self, total: &mut Option<Masked>, share: Masked) -> Result<()> {
        *total = Some(match total.take() {
            Some(earlier) => earlier.plus(self, share)?,
            None => share,
        });
        Ok(())
    }

    /// The nodes of each loop among `values`, by the first of them. Going back, all have their gradients by then.
    fn results_of_loops(&self, values: &[Value]) -> HashMap<Value, Vec<Value>> {
        let mut loops: HashMap<Value, Vec<Value>> = HashMap::new();
        let mut firsts = HashMap::new();
        for &value in values {
            let node = self.node(value);
            if let Some((scan, _)) = node.as_loop() {
                let first = *firsts.entry((scan, &node.inputs)).or_insert(value);
                loops.entry(first).or_default().push(value);
            }
        }
        loops
    }

    fn back_through_loop(&mut self, results: &[Value], varies: &[bool], totals: &mut [Option<Masked>]) -> Result<()> {
        let node = self.node(results[0]).clone();
        let (scan, _) = node.as_loop().expect("it is a result of a loop");
        let mut seeds = vec![None; scan.body.outputs.len()];
        for &value in results {
            let (_, result) = self.node(value).as_loop().expect("it is a result of a loop");
            seeds[result] = totals[value.index()].take().map(|total| total.resolve(self)).transpose()?;
        }
        if seeds.iter().all(Option::is_none) {
            return Ok(());
        }
        self.label_as_gradient_of(&node);
        let wanted: Vec<bool> = node.inputs.iter().map(|operand| varies[operand.index()]).collect();
        let gradients = self.loop_gradients(scan, &node.inputs, &seeds, &wanted).map_err(|error| node.locate(error))?;
        for (operand, gradient) in node.inputs.iter().zip(gradients) {
            if let Some(gradient) = gradient {
                self.accumulate(&mut totals[operand.index()], Masked::everywhere(gradient))?;
            }
        }
        Ok(())
    }

    fn label_as_gradient_of(&mut self, node: &Node) {
        self.set_label(if node.label.is_empty() { String::new() } else { format!("gradients/{}", node.label) });
    }

    /// Where each operand of a concatenation begins. Any other op has none.
    fn starts_of_parts(&self, y: Value) -> Vec<Dim> {
        let (Op::Concat { axis }, mut starts) = (&self.node(y).op, vec![Dim::ZERO]) else { return Vec::new() };
        for (position, &part) in self.node(y).inputs.iter().enumerate() {
            starts.push(&starts[position] + &self.shape(part)[*axis]);
        }
        starts
    }
}

/// One step back, from a node to one of its operands.
struct Back<'a> {
    graph: &'a mut Graph,
    /// The operands, and the position of the one in question.
    x: &'a [Value],
    position: usize,
    /// What the gradient is of: that operand, unless the rule looks through its views.
    to: Value,
    /// The node, and its gradient.
    y: Value,
    g: Value,
    /// By node: whether a gradient is wanted of it.
    varies: &'a [bool],
}

impl Back<'_> {
    /// The gradient of another way to compute the node from its operands.
    fn through(&mut self, build: impl FnOnce(&mut Graph, &[Value]) -> Result<Value>) -> Result<Value> {
        let (mut other, operands) = (Graph::new(), [self.x, &[self.g]].concat());
        let inputs: Vec<Value> = operands.iter().map(|&x| other.input(self.graph.ty(x).clone())).collect();
        let y = build(&mut other, &inputs[..self.x.len()])?;
        let gradient = other.gradients(y, inputs[self.x.len()], &inputs[self.position..=self.position])?[0];
        other.outputs = vec![gradient.ok_or_else(|| Error::unsupported("it has no gradient"))?];
        Ok(self.graph.inline(&other, &operands)?[0])
    }
}
