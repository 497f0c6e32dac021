//! Grouped-query attention. Exporters repeat each KV head for the heads that share it, and then merge the two axes.
//! Strides cannot say that, so the whole KV cache would be copied for each token.
//!
//! The match is on what the views come to, so it does not matter how many reshapes and transpositions spell them.

use tensorweft_graph::{Composite, Dim, Graph, Op, Result, Value};

use super::pattern::{view_chain, view_from, view_of};

/// Keys or values as the broadcast that they merge some axes of.
struct Repeated {
    broadcast: Value,
    /// Its axes, in the order of the operand's.
    order: Vec<usize>,
    /// The sizes of those that make up the operand's batch axes.
    batch: Vec<Dim>,
}

/// Gives attention more batch axes, along one of which its keys and values only repeat.
pub fn group_queries(graph: Graph) -> Result<Graph> {
    graph.rewrite(|new, value, moved| {
        let node = graph.node(value);
        let Op::Composite(Composite::Attention { .. }) = node.op else { return Ok(None) };
        let mut operands = moved.all(&node.inputs);
        let (Some(keys), Some(values)) = (repeated(new, operands[1]), repeated(new, operands[2])) else {
            return Ok(None);
        };
        if keys.batch != values.batch {
            return Ok(None);
        }
        let with_batch = |shape: &[Dim]| [&keys.batch, &shape[shape.len() - 2..]].concat();
        let shapes: Vec<Vec<Dim>> = operands.iter().map(|&x| with_batch(new.shape(x))).collect();
        operands[1] = new.permute(keys.broadcast, &keys.order)?;
        operands[2] = new.permute(values.broadcast, &values.order)?;
        for (x, shape) in operands.iter_mut().zip(&shapes) {
            *x = new.reshape(*x, shape)?;
        }
        let result = new.push(node.op.clone(), &operands)?;
        new.reshape(result, &node.ty.shape).map(Some)
    })
}

fn repeated(graph: &Graph, x: Value) -> Option<Repeated> {
    if view_of(graph, x).is_some() {
        return None;
    }
    // The last view that strides can express, and how `x` sees the copy that would be made of it.
    let broadcast = view_chain(graph, x).take_while(|&link| view_of(graph, link).is_some()).last()?;
    let shape = graph.shape(broadcast);
    let seen =
        view_from(graph, broadcast, x).filter(|_| view_of(graph, broadcast).is_some_and(|view| view.repeats()))?;

    // Each axis of `x` covers a run of the broadcast's axes, or none if its size is 1.
    let (mut order, others): (Vec<usize>, Vec<usize>) = (0..shape.len()).partition(|&axis| shape[axis] == 1);
    let mut others = others.into_iter();
    let mut runs = vec![Vec::new(); seen.shape.len()];
    for axis in seen.dense_order(&graph.ty(broadcast).count())? {
        let mut covered = Dim::ONE;
        while covered != seen.shape[axis] {
            let next = others.next()?;
            covered = covered * &shape[next];
            runs[axis].push(next);
        }
    }
    let (batch_runs, matrix_runs) = runs.split_at(runs.len() - 2);
    let batch = batch_runs.concat().into_iter().map(|axis| shape[axis].clone()).collect();
    let has_plain_matrices = matrix_runs.iter().all(|run| run.len() <= 1);
    order.extend(runs.concat());
    (has_plain_matrices && order.len() == shape.len()).then_some(Repeated { broadcast, order, batch })
}
