//! A recurrent layer's gradient runs the layer again, to record its tape. That run then gives the layer's results too.

use std::collections::HashSet;

use tensorweft_graph::{Composite, Dim, Graph, Op, Recurrence, Result, Value};

pub fn share_tapes(graph: Graph) -> Result<Graph> {
    let recording = |op: &Op| matches!(op, Op::Composite(Composite::Recurrent(Recurrence { records_tape: true, .. })));
    let nodes = graph.nodes().map(|(_, node)| (&node.op, &node.inputs[..]));
    let recordings: HashSet<(&Op, &[Value])> = nodes.filter(|(op, _)| recording(op)).collect();
    if recordings.is_empty() {
        return Ok(graph);
    }
    graph.rewrite(|new, value, moved| {
        let node = graph.node(value);
        let Op::Composite(Composite::Recurrent(recurrence)) = &node.op else { return Ok(None) };
        let twin = Op::Composite(Composite::Recurrent(Recurrence { records_tape: true, ..recurrence.clone() }));
        if recurrence.records_tape || !recordings.contains(&(&twin, &node.inputs[..])) {
            return Ok(None);
        }
        let with_tape = new.push(twin, &moved.all(&node.inputs))?;
        new.slice(with_tape, 0, Dim::ZERO, 1, node.ty.count()).map(Some)
    })
}
