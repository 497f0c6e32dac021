//! Rewrites the composite ops that a device has no kernel for.

use tensorweft_graph::{Composite, DType, Graph, Node, Op, ReduceOp, Result};

use super::half_weights::with_half_weights;
use super::pattern::{is_weight, packed_operands};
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
