//! The gradients of a recurrent layer. One op takes those of its states back through time, from the tape that the
//! forward pass records. Those of its weights are then sums over all steps at once.

use super::Back;
use super::composites::filter_gradient;
use crate::formula::*;
use crate::{Cell, Composite, Dim, Graph, Recurrence, ReduceOp, Result, Value, Window};

impl Back<'_> {
    pub(super) fn recurrent(&mut self, recurrence: &Recurrence) -> Result<Value> {
        if !recurrence.has_gradient_op() {
            return self.through(|graph, x| graph.recurrent_as_loops(recurrence, x));
        }
        let (graph, cell) = (&mut *self.graph, recurrence.cell);
        let operands = recurrence.operands(self.x).expect("the graph checked the operands");
        let shape = graph.shape(*operands.projected).to_vec();
        let [_, _, directions, gates, units] = &shape[..] else { unreachable!("it has five axes") };

        let recording = Composite::Recurrent(Recurrence { records_tape: true, ..recurrence.clone() });
        let tape = graph.push_with_results(recording, self.x)?.pop().expect("the tape is the last result");
        let transposed = graph.transpose(*operands.weights)?;
        let transposed = graph.reshape(transposed, &[directions.clone(), Dim::ONE, gates * units, units.clone()])?;
        let mut backward = vec![tape, transposed];
        backward.extend(graph.unpack_results(self.g, &recurrence.result_shapes(&shape))?);
        backward.extend(operands.mask);
        let results = graph.push_with_results(Composite::RecurrentGradient(recurrence.clone()), &backward)?;
        let of_sums = results[0];
        match self.position {
            0 => Ok(of_sums),
            1 => {
                let of_products = of_products(graph, cell, tape, of_sums)?;
                let last_hidden = graph.entry(tape, 3, cell.gates())?;
                let rows = &shape[0] * &shape[1];
                let x = graph.reshape(last_hidden, &[rows.clone(), Dim::ONE, directions * units])?;
                let g = graph.reshape(of_products, &[rows, Dim::ONE, directions * gates * units])?;
                let sums = filter_gradient(graph, x, g, &Window::new(&[1]), recurrence.directions.len())?;
                let sums = graph.reshape(sums, &[directions.clone(), gates.clone(), units.clone(), units.clone()])?;
                graph.transpose(sums)
            }
            position if position < 2 + cell.states() => Ok(results[position - 1]),
            _ => {
                let of_recalled = mul(graph.entry(of_sums, 3, 2)?, graph.entry(tape, 3, 1)?);
                let of_recalled = graph.formula(of_recalled)?;
                let sums = graph.reduce(ReduceOp::Sum, of_recalled, &[0, 1])?;
                graph.squeeze(sums, &[0, 1])
            }
        }
    }
}

/// The gradient of each gate's matmul with the hidden state. A GRU's reset gate lies between its candidate's and the sum.
fn of_products(graph: &mut Graph, cell: Cell, tape: Value, of_sums: Value) -> Result<Value> {
    if !matches!(cell, Cell::Gru { .. }) {
        return Ok(of_sums);
    }
    let reset = graph.slice(tape, 3, Dim::ONE, 1, Dim::ONE)?;
    let of_gates = graph.slice(of_sums, 3, Dim::ZERO, 1, 2.into())?;
    let of_candidate = graph.slice(of_sums, 3, 2.into(), 1, Dim::ONE)?;
    let of_recalled = graph.formula(mul(of_candidate, reset))?;
    graph.concat(&[of_gates, of_recalled], 3)
}
