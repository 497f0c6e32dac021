//! Keys and values that several heads share. Exporters repeat them, which would copy a whole cache for each token.

use tensorweft_graph::{Anchor, Graph, Op, Result, Value};

/// Gives attention one more batch axis, along which its keys and values only repeat.
pub fn share_heads(graph: Graph) -> Result<Graph> {
    graph.rewrite(|new, value, moved| {
        let node = graph.node(value);
        let Op::Anchor(Anchor::Attention { .. }) = node.op else { return Ok(None) };
        let mut operands = moved.all(&node.inputs);
        let (Some(keys), Some(values)) = (repeated(new, operands[1]), repeated(new, operands[2])) else {
            return Ok(None);
        };
        let batch = new.shape(keys)[..new.rank(keys) - 2].to_vec();
        if batch != new.shape(values)[..new.rank(values) - 2] {
            return Ok(None);
        }
        (operands[1], operands[2]) = (keys, values);
        for x in &mut operands {
            *x = new.reshape(*x, &[&batch, &new.shape(*x)[new.rank(*x) - 2..]].concat())?;
        }
        let result = new.push(node.op.clone(), &operands)?;
        new.reshape(result, &node.ty.shape).map(Some)
    })
}

/// The broadcast of which `x` merges some batch axes.
fn repeated(graph: &Graph, mut x: Value) -> Option<Value> {
    // Raising attention leaves two transpositions that cancel.
    while let Op::Permute(outer) = &graph.node(x).op {
        let inner = graph.node(graph.node(x).inputs[0]);
        x = *inner.inputs.first().filter(|_| inner.op == Op::Permute(tensorweft_graph::inverse_permutation(outer)))?;
    }
    let (Op::Reshape(shape), &[whole]) = (&graph.node(x).op, &graph.node(x).inputs[..]) else { return None };
    let same_matrices = graph.shape(whole).ends_with(&shape[shape.len() - 2..]);
    Some(whole).filter(|_| same_matrices && matches!(graph.node(whole).op, Op::Broadcast(_)))
}
