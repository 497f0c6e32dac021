//! Rewrites the anchors that a device has no kernel for.

use tensorweft_graph::{DType, Graph, Node, Op, Result};

use crate::partition::placement;
use crate::{Backend, Placement};

pub fn legalise(mut graph: Graph, device: &dyn Backend) -> Result<Graph> {
    let change = |graph: &Graph, node: &Node| match (&node.op, placement(graph, node, device)) {
        (Op::Anchor(anchor), how @ (Placement::Widened | Placement::Decomposed)) => Some((anchor.clone(), how)),
        _ => None,
    };
    // A decomposition can hold simpler anchors, which get their turn in the next round.
    while graph.nodes().any(|(_, node)| change(&graph, node).is_some()) {
        graph = graph.rewrite(|new, value, moved| {
            let node = graph.node(value);
            let Some((anchor, how)) = change(&graph, node) else { return Ok(None) };
            let operands = moved.all(&node.inputs);
            if how == Placement::Decomposed {
                return new.decompose(&anchor, &operands).map(Some);
            }
            let wide = operands.iter().map(|&x| new.cast(x, DType::F32)).collect::<Result<Vec<_>>>()?;
            let result = new.push(node.op.clone(), &wide)?;
            new.cast(result, node.ty.dtype).map(Some)
        })?;
    }
    Ok(graph)
}
