//! The gradients of views, reductions, scans and gathers.

use super::Back;
use crate::formula::*;
use crate::{Dim, Error, Graph, Op, ReduceOp, Result, SCATTER_STEPS, Value, inverse_permutation};

impl Back<'_> {
    pub(super) fn primitive(&mut self, op: &Op, starts: &[Dim]) -> Result<Value> {
        let (x, y, g, shape) = (self.to, self.y, self.g, self.graph.shape(self.to).to_vec());
        let (dtype, graph) = (self.graph.dtype(x), &mut *self.graph);
        match op {
            Op::Reshape(_) => graph.reshape(g, &shape),
            Op::Permute(order) => graph.permute(g, &inverse_permutation(order)),
            Op::Broadcast(to) => graph.reduce(
                ReduceOp::Sum,
                g,
                &(0..to.len()).filter(|&axis| shape[axis] == 1 && to[axis] != 1).collect::<Vec<_>>(),
            ),
            Op::Slice { axis, start, step, len } => {
                let (ordered, first) =
                    if *step < 0 { (graph.flip(g, *axis)?, start + (len - 1) * *step) } else { (g, start.clone()) };
                let (spread, zero) =
                    (graph.spread(ordered, *axis, step.unsigned_abs() as usize)?, graph.scalar(dtype, 0));
                let after = &shape[*axis] - &first - &graph.shape(spread)[*axis];
                graph.pad(spread, *axis, first, after, zero)
            }
            Op::Concat { axis } => graph.slice(g, *axis, starts[self.position].clone(), 1, shape[*axis].clone()),
            Op::Update { axis, start } if self.position == 1 => {
                graph.slice(g, *axis, start.clone(), 1, shape[*axis].clone())
            }
            Op::Update { axis, start } => {
                let (end, at) = (start + &graph.shape(self.x[1])[*axis], graph.iota_along(g, *axis)?);
                let [start, end] = [start.clone(), end].map(|bound| graph.push(Op::Size(bound), &[]));
                graph.formula(select(and(less_equal(start?, at), less(at, end?)), 0.0, g))
            }
            Op::Reduce { op: ReduceOp::Sum, .. } => graph.broadcast(g, &shape),
            Op::Reduce { op: ReduceOp::Mean, axes } => {
                let count = graph.push(Op::Size(axes.iter().map(|&axis| &shape[axis]).product()), &[])?;
                let each =
                    graph.formula(cast(div(cast(g, dtype.accumulator()), cast(count, dtype.accumulator())), dtype))?;
                graph.broadcast(each, &shape)
            }
            // Equal extremes share it.
            Op::Reduce { op: ReduceOp::Min | ReduceOp::Max, axes } => {
                let ties =
                    graph.formula(cast(equal(x, y), dtype)).and_then(|hits| graph.reduce(ReduceOp::Sum, hits, axes))?;
                graph.formula(select(equal(x, y), div(g, ties), 0.0))
            }
            // Dividing the product by each factor would fail at a zero.
            Op::Reduce { op: ReduceOp::Product, axes } => self.through(|graph, x| {
                axes.iter().try_fold(x[0], |x, &axis| {
                    let running = scan_by_doubling(graph, ReduceOp::Product, x, axis)?;
                    graph.slice(running, axis, &shape[axis] - 1, 1, Dim::ONE)
                })
            }),
            Op::Scan(ReduceOp::Sum) => {
                let (last, flipped) = (shape.len() - 1, graph.flip(g, shape.len() - 1)?);
                graph.scan(ReduceOp::Sum, flipped, last).and_then(|sums| graph.flip(sums, last))
            }
            Op::Scan(op) => self.through(|graph, x| scan_by_doubling(graph, *op, x[0], shape.len() - 1)),
            Op::Gather { axis } => {
                let (mut sums, g) = (graph.full(dtype.accumulator(), 0, &shape)?, graph.cast(g, dtype.accumulator())?);
                let count = graph.shape(g)[*axis].clone();
                for first in (0..count.as_usize().unwrap_or(1)).step_by(SCATTER_STEPS) {
                    let len = count.as_usize().map_or(count.clone(), |count| SCATTER_STEPS.min(count - first).into());
                    let [indices, updates] =
                        [self.x[1], g].map(|whole| graph.slice(whole, *axis, first.into(), 1, len.clone()));
                    sums = graph.scatter([sums, indices?, updates?], *axis, Some(ReduceOp::Sum))?;
                }
                graph.cast(sums, dtype)
            }
            Op::Input(_)
            | Op::Constant(_)
            | Op::Size(_)
            | Op::Iota(_)
            | Op::StopGradient
            | Op::InRange { .. }
            | Op::Map(_)
            | Op::Call { .. }
            | Op::Composite(_) => unreachable!("{op} has no rule here"),
        }
    }
}

/// Each round joins every element to the one twice as far back as in the round before.
fn scan_by_doubling(graph: &mut Graph, op: ReduceOp, mut x: Value, axis: usize) -> Result<Value> {
    let len = graph.shape(x)[axis]
        .as_usize()
        .ok_or_else(|| Error::unsupported(format!("the gradient of a running {op:?} of open length")))?;
    for distance in (0..usize::BITS).map(|round| 1 << round).take_while(|&distance| distance < len) {
        let mut part = |start: usize, len: usize| graph.slice(x, axis, start.into(), 1, len.into());
        let (done, earlier, later) = (part(0, distance)?, part(0, len - distance)?, part(distance, len - distance)?);
        let joined = graph.map(op.combiner(), &[earlier, later])?;
        x = graph.concat(&[done, joined], axis)?;
    }
    Ok(x)
}
