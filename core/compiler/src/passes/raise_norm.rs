//! `d / sqrt(mean(d²) + ε)`: a layer norm if `d` is `x - mean(x)`, and otherwise an RMS norm.

use tensorweft_graph::{Graph, MapOp, Moved, NormKind, Op, ReduceOp, Result, Value, inverse_permutation};

use super::pattern::{before_broadcast, either_way, map_of, splat};

pub(super) struct Norm {
    kind: NormKind,
    x: Value,
    axes: Vec<usize>,
    epsilon: f32,
}

pub(super) fn find(graph: &Graph, value: Value) -> Option<Norm> {
    let by_reciprocal = either_way(graph, value, MapOp::Mul).filter_map(|[d, reciprocal]| {
        let [one, deviation] = map_of(graph, before_broadcast(graph, reciprocal), MapOp::Div)?;
        (splat(graph, one) == Some(1.0)).then_some([d, deviation])
    });
    map_of(graph, value, MapOp::Div).into_iter().chain(by_reciprocal).find_map(|[d, deviation]| {
        let [sum] = map_of(graph, before_broadcast(graph, deviation), MapOp::Sqrt)?;
        let (variance, epsilon) = either_way(graph, sum, MapOp::Add).find_map(|[v, e]| Some((v, splat(graph, e)?)))?;
        let (squares, axes) = mean(graph, variance)?;
        if map_of(graph, squares, MapOp::Mul)? != [d, d] || f64::from(epsilon as f32) != epsilon {
            return None;
        }
        let centred = map_of(graph, d, MapOp::Sub).filter(|&[x, centre]| mean(graph, centre) == Some((x, axes)));
        let (kind, x) = centred.map_or((NormKind::Rms, d), |[x, _]| (NormKind::Layer, x));
        Some(Norm { kind, x, axes: axes.to_vec(), epsilon: epsilon as f32 })
    })
}

fn mean(graph: &Graph, value: Value) -> Option<(Value, &[usize])> {
    let node = graph.node(before_broadcast(graph, value));
    match &node.op {
        Op::Reduce { op: ReduceOp::Mean, axes } if !axes.is_empty() => Some((node.inputs[0], axes)),
        _ => None,
    }
}

impl Norm {
    pub(super) fn build(&self, graph: &mut Graph, moved: &Moved) -> Result<Value> {
        let x = moved.get(self.x);
        let mut order: Vec<usize> = (0..graph.rank(x)).collect();
        order.sort_by_key(|axis| self.axes.contains(axis));
        let rows = graph.permute(x, &order)?;
        let normal = graph.norm(self.kind, rows, order.len() - self.axes.len(), self.epsilon)?;
        graph.permute(normal, &inverse_permutation(&order))
    }
}
