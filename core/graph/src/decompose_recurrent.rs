//! A recurrent layer as a loop for each direction. This is its oracle and its gradient, and serves f64.

use crate::formula::*;
use crate::scan_loop::LoopBuilder;
use crate::{Cell, Graph, LoopInput, Recurrence, RecurrentOperands, Result, Value};

impl Graph {
    /// With its time steps written out.
    pub(crate) fn unroll_recurrent(&mut self, recurrence: &Recurrence, operands: &[Value]) -> Result<Value> {
        let mut layer = Graph::new();
        let inputs: Vec<Value> = operands.iter().map(|&operand| layer.input(self.ty(operand).clone())).collect();
        layer.outputs = vec![layer.recurrent_as_loops(recurrence, &inputs)?];
        Ok(self.inline(&layer.unroll_loops()?, operands)?[0])
    }

    pub(crate) fn recurrent_as_loops(&mut self, recurrence: &Recurrence, operands: &[Value]) -> Result<Value> {
        // By result, its part for each direction.
        let mut parts = vec![Vec::new(); 1 + recurrence.cell.states()];
        for direction in 0..recurrence.directions.len() {
            let mut results = self.recurrent_loop(recurrence, operands, direction)?;
            results.rotate_right(1);
            for (parts, result) in parts.iter_mut().zip(results) {
                parts.push(result);
            }
        }
        let mut results = Vec::new();
        for parts in parts {
            results.push(self.stack(&parts, self.rank(parts[0]) - 1)?);
        }
        self.pack_results(&results)
    }

    /// The final states of one direction, and then its hidden state after each time step.
    fn recurrent_loop(&mut self, recurrence: &Recurrence, all: &[Value], direction: usize) -> Result<Vec<Value>> {
        let given = recurrence.operands(all).expect("the graph checked the operands");
        let time = self.shape(*given.projected)[0].clone();
        let mut scan = LoopBuilder::default();
        let mut states = Vec::new();
        for &initial in given.initial {
            let initial = self.entry(initial, 1, direction)?;
            states.push(scan.input(self, LoopInput::Carried, initial));
        }
        let projected = self.entry(*given.projected, 2, direction)?;
        let projected = scan.input(self, LoopInput::Scanned, projected);
        let mask = given.mask.map(|&mask| scan.input(self, LoopInput::Scanned, mask));
        let captured: Vec<Value> = all.iter().map(|&operand| scan.input(self, LoopInput::Captured, operand)).collect();
        let captured = recurrence.operands(&captured).expect("the graph checked the operands");
        let mut outputs = scan.body.recurrent_step(recurrence, &captured, direction, projected, mask, &states)?;
        outputs.push(outputs[0]);
        scan.finish(self, outputs, time, recurrence.directions[direction].reverse)
    }

    /// The states after one time step.
    fn recurrent_step(
        &mut self,
        recurrence: &Recurrence,
        operands: &RecurrentOperands<Value>,
        direction: usize,
        projected: Value,
        mask: Option<Value>,
        states: &[Value],
    ) -> Result<Vec<Value>> {
        let weights = self.entry(*operands.weights, 0, direction)?;
        let matmul = |graph: &mut Self, state: Value, gate: usize| {
            let matrix = graph.entry(weights, 0, gate)?;
            graph.matmul(state, matrix)
        };
        let hidden = states[0];
        let mut sums = Vec::new();
        for gate in 0..recurrence.cell.gates() {
            sums.push(add(self.entry(projected, 1, gate)?, matmul(self, hidden, gate)?));
        }
        let next = match recurrence.cell {
            Cell::Rnn => vec![recurrence.gate(direction, 0, sums.remove(0))],
            Cell::Gru { .. } => {
                let update = recurrence.gate(direction, 0, sums[0].clone());
                let reset = recurrence.gate(direction, 0, sums[1].clone());
                let recalled = if let Some(&bias) = operands.candidate_bias {
                    mul(reset, add(matmul(self, hidden, 2)?, self.entry(bias, 0, direction)?))
                } else {
                    let kept = self.formula(mul(reset, hidden))?;
                    matmul(self, kept, 2)?.into()
                };
                let candidate = recurrence.gate(direction, 1, add(self.entry(projected, 1, 2)?, recalled));
                vec![add(mul(sub(1.0, &update), candidate), mul(update, hidden))]
            }
            Cell::Lstm { .. } => {
                let mut peepholes = Vec::new();
                if let Some(&all) = operands.peepholes {
                    let weights = self.entry(all, 0, direction)?;
                    for gate in 0..3 {
                        peepholes.push(self.entry(weights, 0, gate)?.into());
                    }
                }
                recurrence.lstm_step(direction, &sums, states[1].into(), &peepholes).into()
            }
        };
        let mut built = Vec::new();
        for (mut next, &last) in next.into_iter().zip(states) {
            if let Some(mask) = mask {
                next = select(equal(self.unsqueeze(mask, 1)?, 0.0), last, next);
            }
            built.push(self.formula(next)?);
        }
        Ok(built)
    }
}
