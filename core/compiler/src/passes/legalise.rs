//! Rewrites the composite ops that a device has no kernel for.

use tensorweft_graph::{Composite, DType, Dim, Graph, Node, Op, ReduceOp, Result, Value, WeightFormat};

use super::pattern::{before_broadcast, constant_under, packed_operands, view_of};
use crate::partition::placement;
use crate::{Backend, Placement};

pub fn legalise(mut graph: Graph, device: &dyn Backend) -> Result<Graph> {
    let change = |graph: &Graph, node: &Node| match (&node.op, placement(graph, node, device)) {
        (Op::Composite(composite), _) if !packed_operands(node).iter().all(|&operand| is_weight(graph, operand)) => {
            Some((composite.clone(), Placement::Decomposed))
        }
        // A scatter joins in place, and so would round a half after each term.
        (Op::Composite(composite @ Composite::Scatter { join: Some(ReduceOp::Sum | ReduceOp::Product) }), _)
            if matches!(node.ty.dtype, DType::F16 | DType::BF16) =>
        {
            Some((composite.clone(), Placement::Widened))
        }
        (Op::Composite(composite), how @ (Placement::Widened | Placement::Decomposed)) => {
            Some((composite.clone(), how))
        }
        _ => None,
    };
    // A decomposition can hold simpler composite ops, which are rewritten in the next round.
    while graph.nodes().any(|(_, node)| change(&graph, node).is_some()) {
        graph = graph.rewrite(|new, value, moved| {
            let node = graph.node(value);
            let Some((composite, how)) = change(&graph, node) else { return Ok(None) };
            let operands = moved.all(&node.inputs);
            if how == Placement::Decomposed {
                return new.decompose(&composite, &operands).map(Some);
            }
            if composite == Composite::MatMul
                && let Some(result) = with_half_weights(new, operands[0], operands[1])?
            {
                return new
                    .reshape(result, &node.ty.shape)
                    .and_then(|result| new.cast(result, node.ty.dtype))
                    .map(Some);
            }
            let wide = operands.iter().map(|&x| new.cast(x, new.dtype(x).accumulator())).collect::<Result<Vec<_>>>()?;
            let result = new.push(node.op.clone(), &wide)?;
            new.cast(result, node.ty.dtype).map(Some)
        })?;
    }
    Ok(graph)
}

fn is_weight(graph: &Graph, value: Value) -> bool {
    constant_under(graph, value).is_some() && view_of(graph, value).is_some_and(|view| view.offset.known().is_some())
}

/// The f32 matmul, as a matrix, if `weights` is one constant matrix of f16. That then keeps its size in memory.
fn with_half_weights(graph: &mut Graph, x: Value, weights: Value) -> Result<Option<Value>> {
    let (weights, last) = (before_broadcast(graph, weights), graph.rank(x) - 1);
    let shape =
        graph.ty(weights).known_shape().filter(|_| graph.dtype(weights) == DType::F16 && is_weight(graph, weights));
    let Some(&[ref batch @ .., k @ (2..), n @ (2..)]) = shape.as_deref() else { return Ok(None) };
    if batch.iter().any(|&size| size != 1) {
        return Ok(None);
    }
    let rows = graph
        .cast(x, DType::F32)
        .and_then(|x| graph.reshape(x, &[graph.shape(x)[..last].iter().product(), k.into()]))?;
    let [zeros, ones] = [0, 1].map(|number| graph.full(DType::F32, number, &[Dim::ONE, n.into()]));
    let operands = [rows, graph.reshape(weights, &[k.into(), n.into()])?, zeros?, ones?];
    graph.push(Op::Composite(Composite::MatMul.quantised(WeightFormat::F16)), &operands).map(Some)
}
