//! A recurrent layer with its time steps written out. This is its oracle and its gradient, and serves f64.

use crate::formula::*;
use crate::{Cell, Dim, Error, Graph, Recurrence, RecurrentOperands, Result, Value};

impl Graph {
    pub(crate) fn unroll(&mut self, recurrence: &Recurrence, operands: &[Value]) -> Result<Value> {
        let operands = recurrence.operands(operands).expect("the graph checked the operands");
        let time = self.shape(*operands.projected)[0].as_usize();
        let time = time.ok_or_else(|| Error::unsupported("a recurrent layer of open length cannot be unrolled"))?;
        // By result, its part for each direction.
        let mut parts = vec![Vec::new(); 1 + operands.initial.len()];
        for (direction, settings) in recurrence.directions.iter().enumerate() {
            let mut states = Vec::new();
            for &initial in operands.initial {
                states.push(self.entry(initial, 1, direction)?);
            }
            let no_steps = self.broadcast(states[0], &[&[Dim::ZERO], self.shape(states[0])].concat())?;
            let mut history = vec![no_steps; time.max(1)];
            for step in 0..time {
                let now = if settings.reverse { time - 1 - step } else { step };
                states = self.recurrent_step(recurrence, &operands, direction, now, &states)?;
                history[now] = self.unsqueeze(states[0], 0)?;
            }
            states.insert(0, self.concat(&history, 0)?);
            for (parts, result) in parts.iter_mut().zip(states) {
                parts.push(self.unsqueeze(result, self.rank(result) - 1)?);
            }
        }
        let mut results = Vec::new();
        for parts in parts {
            results.push(self.concat(&parts, self.rank(parts[0]) - 2)?);
        }
        self.pack_results(&results)
    }

    /// The states after time step `now`.
    fn recurrent_step(
        &mut self,
        recurrence: &Recurrence,
        operands: &RecurrentOperands<Value>,
        direction: usize,
        now: usize,
        states: &[Value],
    ) -> Result<Vec<Value>> {
        let projected = self.entry(*operands.projected, 0, now)?;
        let projected = self.entry(projected, 1, direction)?;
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
            if let Some(&lengths) = operands.lengths {
                next = select(less(now as f64, self.unsqueeze(lengths, 1)?), next, last);
            }
            built.push(self.formula(next)?);
        }
        Ok(built)
    }

    /// `x` at one position of an axis, which goes.
    fn entry(&mut self, x: Value, axis: usize, position: usize) -> Result<Value> {
        let part = self.slice(x, axis, position.into(), 1, Dim::ONE)?;
        self.squeeze(part, &[axis])
    }
}
