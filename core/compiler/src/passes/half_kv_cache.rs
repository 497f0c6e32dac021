//! Lets f32 attention read keys and values of f16 where they lie. Their cast would copy the KV cache for each token.

use tensorweft_graph::{Composite, DType, Graph, MapOp, Node, Op, Result, Value};

use super::pattern::{map_of, same_view_of};

pub fn read_half_kv_caches(graph: Graph) -> Result<Graph> {
    if !graph.nodes().any(|(_, node)| halves_under(&graph, node).is_some()) {
        return Ok(graph);
    }
    graph.rewrite(|new, value, moved| {
        let node = graph.node(value);
        let Some(halves) = halves_under(&graph, node) else { return Ok(None) };
        let mut operands = moved.all(&node.inputs);
        for (operand, halves) in operands[1..].iter_mut().zip(halves) {
            *operand = same_view_of(new, *operand, moved.get(halves))?;
        }
        new.push(node.op.clone(), &operands).map(Some)
    })
}

/// What the keys and the values of an attention are cast from.
fn halves_under(graph: &Graph, node: &Node) -> Option<[Value; 2]> {
    let Op::Composite(Composite::Attention { .. }) = node.op else { return None };
    let halves = |operand: Value| {
        let [source] = map_of(graph, graph.under(operand), MapOp::Cast(DType::F32))?;
        (graph.dtype(source) == DType::F16).then_some(source)
    };
    Some([halves(node.inputs[1])?, halves(node.inputs[2])?])
}
