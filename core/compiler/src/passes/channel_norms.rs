//! Instance and group norms of channels-last tensors. A row of theirs is spread over the whole image, so they become
//! reductions over the pixels and a map, which read memory in order.

use std::collections::HashMap;

use tensorweft_graph::formula::{add, div, mul, sqrt, sub};
use tensorweft_graph::{Composite, DType, Dim, Graph, NormKind, Op, ReduceOp, Result, Value};

use super::pattern::before_broadcast;
use crate::layout::innermost_axis;

/// How the rows of a norm lie in `shape`: each is `size` neighbours along `axis`, with all of the later axes.
#[derive(Clone)]
struct Groups {
    shape: Vec<Dim>,
    axis: usize,
    count: Dim,
    size: Dim,
}

/// Expects a simplified graph.
pub fn decompose_channel_norms(graph: Graph) -> Result<Graph> {
    // Rows that have not been reshaped yet. The maps after a norm stay in that shape, since a reshape would be a copy.
    let mut unreshaped: HashMap<Value, (Value, Groups)> = HashMap::new();
    graph.rewrite(|new, value, moved| {
        let node = graph.node(value);
        let found = match node.op {
            Op::Composite(Composite::Norm { kind, epsilon }) if node.ty.dtype != DType::F64 => {
                let rows = moved.get(node.inputs[0]);
                let x = if matches!(new.node(rows).op, Op::Reshape(_)) { new.node(rows).inputs[0] } else { rows };
                let Some(groups) = Groups::of(new, x, &node.ty.shape) else { return Ok(None) };
                (groups.normalise(new, x, kind, epsilon.0)?, groups)
            }
            Op::Map(op) => {
                let Some((_, groups)) = node.inputs.iter().find_map(|input| unreshaped.get(input)) else {
                    return Ok(None);
                };
                let mut operands = Vec::new();
                for &input in &node.inputs {
                    let by_row = before_broadcast(new, moved.get(input));
                    operands.push(match unreshaped.get(&input) {
                        Some((x, other)) if other.shape == groups.shape => *x,
                        _ if new.shape(by_row).last() == Some(&Dim::ONE) => {
                            let leading = &node.ty.shape[..node.ty.shape.len() - 1];
                            let by_row = new.broadcast(by_row, &[leading, &[Dim::ONE]].concat())?;
                            groups.by_channel(new, by_row)?
                        }
                        _ => return Ok(None),
                    });
                }
                (new.map(op, &operands)?, groups.clone())
            }
            _ => return Ok(None),
        };
        let rows = new.reshape(found.0, &node.ty.shape)?;
        unreshaped.insert(value, found);
        Ok(Some(rows))
    })
}

impl Groups {
    /// `None` unless rows of `normalised` cut across the innermost axis of `x`.
    fn of(graph: &mut Graph, x: Value, normalised: &[Dim]) -> Option<Self> {
        let shape = graph.shape(x).to_vec();
        let axis = innermost_axis(graph, x)?;
        let has_pixels = shape[axis + 1..].iter().any(|size| *size != 1);
        if !has_pixels || shape[axis] == 1 || shape.contains(&Dim::ZERO) {
            return None;
        }
        let rows: Dim = normalised[..normalised.len() - 1].iter().product();
        let count = rows.div_exact(&shape[..axis].iter().product())?;
        let size = shape[axis].div_exact(&count)?;
        // Each row's first pixel is read.
        let is_filled = shape[axis..].iter().all(|size| graph.assume_at_most(&Dim::ONE, size));
        is_filled.then_some(Self { shape, axis, count, size })
    }

    fn split(&self, size: Dim) -> Vec<Dim> {
        [&self.shape[..self.axis], &[self.count.clone(), size]].concat()
    }

    /// A number for each row, as one for each channel.
    fn by_channel(&self, graph: &mut Graph, by_row: Value) -> Result<Value> {
        let by_row = graph.reshape(by_row, &self.split(Dim::ONE))?;
        let repeated = graph.broadcast(by_row, &self.split(self.size.clone()))?;
        let mut shape = self.shape.clone();
        shape[self.axis + 1..].fill(Dim::ONE);
        graph.reshape(repeated, &shape)
    }

    fn mean(&self, graph: &mut Graph, x: Value) -> Result<Value> {
        let pixels: Vec<usize> = (self.axis + 1..self.shape.len()).collect();
        let of_channels = graph.reduce(ReduceOp::Mean, x, &pixels)?;
        if self.size == 1 {
            return Ok(of_channels);
        }
        let grouped = graph.reshape(of_channels, &self.split(self.size.clone()))?;
        let of_rows = graph.reduce(ReduceOp::Mean, grouped, &[self.axis + 1])?;
        self.by_channel(graph, of_rows)
    }

    /// The first element of each row.
    fn origin(&self, graph: &mut Graph, x: Value) -> Result<Value> {
        let mut first = x;
        for axis in self.axis + 1..self.shape.len() {
            first = graph.slice(first, axis, Dim::ZERO, 1, Dim::ONE)?;
        }
        let grouped = graph.reshape(first, &self.split(self.size.clone()))?;
        let of_rows = graph.slice(grouped, self.axis + 1, Dim::ZERO, 1, Dim::ONE)?;
        self.by_channel(graph, of_rows)
    }

    fn normalise(&self, graph: &mut Graph, x: Value, kind: NormKind, epsilon: f32) -> Result<Value> {
        let mut centred = graph.cast(x, DType::F32)?;
        if kind == NormKind::Layer {
            // So that a large offset costs no accuracy.
            let origin = self.origin(graph, centred)?;
            let shifted = graph.formula(sub(centred, origin))?;
            let mean = self.mean(graph, shifted)?;
            centred = graph.formula(sub(shifted, mean))?;
        }
        let squares = graph.formula(mul(centred, centred))?;
        let variance = self.mean(graph, squares)?;
        let scale = graph.formula(div(1.0, sqrt(add(variance, f64::from(epsilon)))))?;
        let normal = graph.formula(mul(centred, scale))?;
        graph.cast(normal, graph.dtype(x))
    }
}
