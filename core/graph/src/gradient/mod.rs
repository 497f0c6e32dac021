//! Reverse-mode differentiation, from graph to graph. The result is made of the same ops, so it can be differentiated
//! again, and it is fused and planned together with the forward pass.

mod composites;
mod maps;
mod masked;
mod norms;
mod primitives;

use self::masked::{Branch, Masked};
use crate::{Dim, Error, Graph, MapOp, Op, Result, Value};

impl Graph {
    /// Adds the gradients of `Σ output · seed` with respect to some of the graph's `inputs`. One that is empty, or that
    /// the output does not depend on, is `None`.
    pub fn gradients(&mut self, output: Value, seed: Value, inputs: &[Value]) -> Result<Vec<Option<Value>>> {
        let (mut varies, mut values) = (vec![false; self.nodes().len()], Vec::new());
        inputs.iter().for_each(|&input| varies[input.index()] = self.node(input).inputs.is_empty());
        for (value, node) in self.nodes().take(output.index() + 1) {
            let follows = node.op != Op::StopGradient && node.inputs.iter().any(|input| varies[input.index()]);
            varies[value.index()] =
                node.ty.dtype.is_float() && node.ty.count() != 0 && (follows || varies[value.index()]);
            values.push(value);
        }
        let mut totals: Vec<Option<Masked>> = vec![None; self.nodes().len()];
        totals[output.index()] = varies[output.index()].then(|| Masked::everywhere(seed));
        for y in values.into_iter().rev() {
            let (Some(mut g), node) = (totals[y.index()].clone(), self.node(y).clone()) else { continue };
            self.set_label(if node.label.is_empty() { String::new() } else { format!("gradients/{}", node.label) });
            if !matches!(node.op, Op::Map(_)) {
                g = Masked::everywhere(g.resolve(self)?);
                totals[y.index()] = Some(g.clone());
            }
            let starts = self.starts_of_parts(y);
            for position in (0..node.inputs.len()).rev().filter(|&position| varies[node.inputs[position].index()]) {
                let mut back =
                    Back { graph: self, x: &node.inputs, position, to: node.inputs[position], y, g: g.gradient };
                let share = match &node.op {
                    Op::Map(op) => back.map(*op),
                    Op::Composite(composite) => back.composite(composite).map(Some),
                    op => back.primitive(op, &starts).map(Some),
                };
                let Some(gradient) = share.map_err(|error| node.locate(error))? else { continue };
                let total = &mut totals[back.to.index()];
                let mut share = Masked { gradient, ..g.clone() };
                if node.op == Op::Map(MapOp::Select) {
                    share = share.within(self, Branch { condition: node.inputs[0], chosen_if: position == 1 })?;
                }
                *total = Some(match total.take() {
                    Some(earlier) => earlier.plus(self, share)?,
                    None => share,
                });
            }
        }
        Ok(inputs.iter().map(|input| Some(totals[input.index()].as_ref()?.gradient)).collect())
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

    fn zeros_like(&mut self, x: Value) -> Result<Value> {
        self.graph.full(self.graph.dtype(x), 0, &Vec::from(self.graph.shape(x)))
    }
}
