//! The gradients of composite ops, made of composite ops wherever a GEMM or a window is involved. Any other is that of
//! the composite op's decomposition.

use super::{Back, Scoring};
use crate::formula::*;
use crate::{Composite, DType, Dim, Graph, NormKind, Op, PoolOp, ReduceOp, Result, Value, Window};

impl Back<'_> {
    pub(super) fn composite(&mut self, composite: &Composite) -> Result<Value> {
        let (x, y, g, shape) = (self.x, self.y, self.g, self.graph.shape(self.to).to_vec());
        let (graph, last) = (&mut *self.graph, shape.len() - 1);
        match (composite, self.position) {
            (Composite::MatMul, 0) => graph.transpose(x[1]).and_then(|transposed| graph.matmul(g, transposed)),
            (Composite::MatMul, _) => self.right_matrix(),
            (Composite::Conv { window, groups }, 0) => graph.conv_transposed(g, x[1], window, *groups, &shape[1..last]),
            (Composite::Conv { window, groups }, _) => filter_gradient(graph, x[0], g, window, *groups),
            (Composite::FilterGradient { window, groups, split_k: 1 }, position) => {
                let filter = graph.squeeze(g, &[0])?;
                match position {
                    0 => graph.conv_transposed(x[1], filter, window, *groups, &shape[1..last]),
                    _ => graph.push(
                        Op::Composite(Composite::Conv { window: window.clone(), groups: *groups }),
                        &[x[0], filter],
                    ),
                }
            }
            (Composite::Pool { op, window }, _) => {
                graph.push(Op::Composite(Composite::PoolGradient { op: *op, window: window.clone() }), &[x[0], g])
            }
            (Composite::PoolGradient { .. }, 0) => graph.zeros_like(x[0]),
            (Composite::PoolGradient { op: PoolOp::Sum, window }, _) => {
                graph.push(Op::Composite(Composite::Pool { op: PoolOp::Sum, window: window.clone() }), &[g])
            }
            (Composite::Softmax, _) => {
                let expected = along_rows(graph, ReduceOp::Sum, mul(g, y))?;
                graph.formula(mul(y, sub(g, expected)))
            }
            (Composite::Norm { kind, epsilon }, _) => self.norm(*kind, epsilon.0),
            (Composite::Attention { scale, zero_nan, band }, _) => {
                self.attention(Scoring { scale: *scale, zero_nan: *zero_nan, band: band.as_ref() })
            }
            (Composite::Scatter { join: Some(ReduceOp::Sum) }, 0) => Ok(g),
            (Composite::Scatter { join: Some(ReduceOp::Sum) }, _) => graph.push(Op::Gather { axis: 1 }, &[g, x[1]]),
            (Composite::Scatter { join: None }, 0) => {
                let zeros = graph.zeros_like(x[2])?;
                graph.scatter([g, x[1], zeros], 1, None)
            }
            // Of the updates at one place, only the last counts.
            (Composite::Scatter { join: None }, _) => {
                let update_order =
                    graph.iota_along(x[2], 1).and_then(|update_order| graph.broadcast(update_order, &shape))?;
                let nobody = graph.full(DType::I64, -1, &Vec::from(graph.shape(g)))?;
                let winners = graph.scatter([nobody, x[1], update_order], 1, None)?;
                let [winner, share] = [winners, g].map(|whole| graph.push(Op::Gather { axis: 1 }, &[whole, x[1]]));
                graph.formula(select(equal(winner?, update_order), share?, 0.0))
            }
            (Composite::Recurrent(recurrence), _) => self.recurrent(recurrence),
            (Composite::RecurrentGradient(recurrence), _) => {
                self.through(|graph, x| graph.recurrent_gradient_as_loops(recurrence, x))
            }
            _ => self.through(|graph, x| graph.decompose(composite, x)),
        }
    }

    /// One matrix that a whole batch shares is the filter of a conv over all its rows. The gradient is computed the way
    /// round in which the matrix is stored.
    fn right_matrix(&mut self) -> Result<Value> {
        let (graph, mut matrix) = (&mut *self.graph, self.to);
        let (k, n) = match graph.shape(matrix) {
            [.., k, n] => (k.clone(), n.clone()),
            _ => unreachable!("it is a matrix"),
        };
        while let node = graph.node(matrix)
            && matches!(node.op, Op::Broadcast(_) | Op::Reshape(_))
            && graph.shape(node.inputs[0]).ends_with(&[k.clone(), n.clone()])
        {
            matrix = node.inputs[0];
        }
        // The next gradient would be a conv, whose filter must have known sizes.
        if graph.ty(matrix).count() != &k * &n || (&k * &n).known().is_none() {
            return graph.transpose(self.x[0]).and_then(|transposed| graph.matmul(transposed, self.g));
        }
        let rows: Dim = graph.shape(self.g)[..graph.rank(self.g) - 1].iter().product();
        let (x, g) =
            (graph.reshape(self.x[0], &[rows.clone(), Dim::ONE, k])?, graph.reshape(self.g, &[rows, Dim::ONE, n])?);
        let transposed = matches!(graph.node(matrix).op, Op::Permute(_));
        let (across, down) = if transposed { (x, g) } else { (g, x) };
        let sums =
            filter_gradient(graph, across, down, &Window::new(&[1]), 1).and_then(|sums| graph.squeeze(sums, &[1]))?;
        let sums = if transposed { graph.transpose(sums)? } else { sums };
        self.to = matrix;
        graph.reshape(sums, &Vec::from(graph.shape(matrix)))
    }

    fn norm(&mut self, kind: NormKind, epsilon: f32) -> Result<Value> {
        let (dtype, graph) = (self.graph.dtype(self.y), &mut *self.graph);
        let [mut centred, y, mut g] = [self.to, self.y, self.g].map(|each| cast(each, dtype.accumulator()));
        let along = along_rows(graph, ReduceOp::Mean, mul(&g, &y))?;
        if kind == NormKind::Layer {
            for each in [&mut centred, &mut g] {
                *each = sub(&*each, along_rows(graph, ReduceOp::Mean, each.clone())?);
            }
        }
        let variance = along_rows(graph, ReduceOp::Mean, mul(&centred, &centred))?;
        graph.formula(cast(mul(sub(g, mul(y, along)), div(1.0, sqrt(add(variance, f64::from(epsilon))))), dtype))
    }
}

pub(super) fn along_rows(graph: &mut Graph, op: ReduceOp, terms: Formula) -> Result<Value> {
    let terms = graph.formula(terms)?;
    graph.reduce(op, terms, &[graph.rank(terms) - 1])
}

pub(super) fn filter_gradient(graph: &mut Graph, x: Value, g: Value, window: &Window, groups: usize) -> Result<Value> {
    let op = Composite::FilterGradient { window: window.clone(), groups, split_k: 1 };
    let sums = graph.push(Op::Composite(op), &[x, g])?;
    graph.squeeze(sums, &[0])
}
