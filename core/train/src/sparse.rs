//! Sparse updates of embeddings. Plain SGD leaves a row whose gradient is zero as it is, so a step need touch only the
//! rows that it has looked up. Their gradients are summed in the dense update's order, and so give the same bits.
//!
//! Momentum, Adam and weight decay move every row, and clipping and loss scaling read the whole gradient. Their updates
//! have another form, and stay dense.

use tensorweft_graph::formula::{add, cast, mul, select, sub};
use tensorweft_graph::{Composite, DType, Dim, Graph, MapOp, Op, ReduceOp, Result, Value};

/// A table with fewer rows than this for each lookup is quicker to update whole.
const ROWS_PER_LOOKUP: i64 = 4;

/// `select(is_taken, table - gradient * rate, table)`, where the gradient is `slopes` added up at `indices`.
struct DenseUpdate {
    is_taken: Value,
    table: Value,
    rate: Value,
    indices: Value,
    slopes: Value,
}

pub(crate) fn with_sparse_updates(mut graph: Graph) -> Result<Graph> {
    for position in 0..graph.outputs.len() {
        if let Some(update) = DenseUpdate::find(&graph, graph.outputs[position]) {
            graph.set_label(graph.node(graph.outputs[position]).label.clone());
            graph.outputs[position] = update.as_sparse(&mut graph)?;
        }
    }
    Ok(graph)
}

fn operands<const N: usize>(graph: &Graph, mut value: Value, is_wanted: fn(&Op) -> bool) -> Option<[Value; N]> {
    while let Op::Reshape(_) = graph.node(value).op {
        value = graph.node(value).inputs[0];
    }
    let node = Some(graph.node(value)).filter(|node| is_wanted(&node.op))?;
    node.inputs[..].try_into().ok()
}

impl DenseUpdate {
    fn find(graph: &Graph, output: Value) -> Option<Self> {
        let spread = |value| operands(graph, value, |op| matches!(op, Op::Broadcast(_))).map(|[small]| small);
        let scalar = |value| spread(value).filter(|&small| graph.ty(small).count() == 1);
        let [is_taken, moved, table] = operands(graph, output, |op| *op == Op::Map(MapOp::Select))?;
        let [start, change] = operands(graph, moved, |op| *op == Op::Map(MapOp::Sub))?;
        let [gradient, rate] = operands(graph, change, |op| *op == Op::Map(MapOp::Mul))?;
        let is_sum = |op: &Op| *op == Op::Composite(Composite::Scatter { join: Some(ReduceOp::Sum) });
        let [zeros, indices, slopes] = operands(graph, gradient, is_sum)?;
        let zero = graph.as_constant(graph.under(zeros)).filter(|constant| constant.len() == 1)?;
        let indices = spread(indices)?;
        let ([rows, width], [lookups, one]) = (graph.shape(table), graph.shape(indices)) else { return None };
        let are_rows = *one == 1 && graph.shape(slopes) == [Dim::ONE, lookups.clone(), width.clone()];
        let pays = rows.known()? >= ROWS_PER_LOOKUP * lookups.known()?;
        (start == table && zero.get(0).as_f64() == 0.0 && are_rows && pays).then_some(())?;
        Some(Self { is_taken: scalar(is_taken)?, table, rate: scalar(rate)?, indices, slopes })
    }

    fn as_sparse(&self, graph: &mut Graph) -> Result<Value> {
        let [rows, width] = [0, 1].map(|axis| graph.shape(self.table)[axis].clone());
        let lookups = graph.shape(self.indices)[0].clone();
        let shape = [lookups.clone(), width.clone()];
        // The lookups of one row all sum in the slot of the last. Slot 0 is for indices that are out of range.
        let positions = graph.iota_along(self.indices, 0)?;
        let numbers = graph.formula(cast(add(positions, 1.0), DType::I32))?;
        let unseen = graph.full(DType::I32, 0, &[rows, Dim::ONE])?;
        let slot_by_row = graph.scatter([unseen, self.indices, numbers], 0, None)?;
        let slots = graph.push(Op::Gather { axis: 0 }, &[slot_by_row, self.indices])?;
        let slots = graph.cast(slots, DType::I64)?;
        let slots = graph.broadcast(slots, &shape)?;
        let zeros = graph.full(DType::F32, 0, &[lookups + 1, width])?;
        let slopes = graph.reshape(self.slopes, &shape)?;
        let sums = graph.scatter([zeros, slots, slopes], 0, Some(ReduceOp::Sum))?;
        let gradient = graph.push(Op::Gather { axis: 0 }, &[sums, slots])?;

        let indices = graph.broadcast(self.indices, &shape)?;
        let old = graph.push(Op::Gather { axis: 0 }, &[self.table, indices])?;
        let new = graph.formula(select(self.is_taken, sub(old, mul(gradient, self.rate)), old))?;
        graph.scatter([self.table, indices, new], 0, None)
    }
}
