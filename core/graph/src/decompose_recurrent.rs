//! A recurrent layer as a loop for each direction. This is its oracle, serves f64, and gives a rare cell its gradient.

use crate::formula::*;
use crate::scan_loop::LoopBuilder;
use crate::{Cell, Graph, LoopInput, Recurrence, RecurrentOperands, Result, Value};

impl Graph {
    /// What `as_loops` makes of `operands`, with its time steps written out.
    pub(crate) fn unrolled(
        &mut self,
        operands: &[Value],
        as_loops: &dyn Fn(&mut Graph, &[Value]) -> Result<Value>,
    ) -> Result<Value> {
        let mut layer = Graph::new();
        let inputs: Vec<Value> = operands.iter().map(|&operand| layer.input(self.ty(operand).clone())).collect();
        layer.outputs = vec![as_loops(&mut layer, &inputs)?];
        Ok(self.inline(&layer.unroll_loops()?, operands)?[0])
    }

    pub fn recurrent_as_loops(&mut self, recurrence: &Recurrence, operands: &[Value]) -> Result<Value> {
        let mut by_direction = Vec::new();
        for direction in 0..recurrence.directions.len() {
            let mut results = self.recurrent_loop(recurrence, operands, direction)?;
            results[..=recurrence.cell.states()].rotate_right(1);
            by_direction.push(results);
        }
        self.pack_directions(recurrence, &by_direction)
    }

    /// The value of a layer or of its gradient. The states come second, and all other results have a time axis.
    pub(crate) fn pack_directions(&mut self, recurrence: &Recurrence, by_direction: &[Vec<Value>]) -> Result<Value> {
        let mut results = Vec::new();
        for position in 0..by_direction[0].len() {
            let parts: Vec<Value> = by_direction.iter().map(|results| results[position]).collect();
            let is_state = (1..=recurrence.cell.states()).contains(&position);
            results.push(self.stack(&parts, if is_state { 1 } else { 2 })?);
        }
        self.pack_results(&results)
    }

    /// `live`, but `masked` for the sequences whose entry of one step's `mask` is zero.
    pub(crate) fn unless_masked(&mut self, mask: Option<Value>, live: Formula, masked: Formula) -> Result<Value> {
        let live = self.formula(live)?;
        let Some(mut mask) = mask else { return Ok(live) };
        while self.rank(mask) < self.rank(live) {
            mask = self.unsqueeze(mask, 1)?;
        }
        self.formula(select(equal(mask, 0.0), masked, live))
    }

    /// The final states of one direction, and then its hidden state after each time step and its tape.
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
        outputs.insert(states.len(), outputs[0]);
        scan.finish(self, outputs, time, recurrence.directions[direction].reverse)
    }

    /// The states after one time step, and its tape if it records one.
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
        let (next, taped): (Vec<Formula>, Vec<Formula>) = match recurrence.cell {
            Cell::Rnn => {
                let output = recurrence.gate(direction, 0, sums.remove(0));
                (vec![output.clone()], vec![output, hidden.into()])
            }
            Cell::Gru { .. } => {
                let update = recurrence.gate(direction, 0, sums[0].clone());
                let reset = recurrence.gate(direction, 0, sums[1].clone());
                let (recalled, scaled) = if let Some(&bias) = operands.candidate_bias {
                    let recalled = add(matmul(self, hidden, 2)?, self.entry(bias, 0, direction)?);
                    (recalled.clone(), mul(&reset, recalled))
                } else {
                    let kept = self.formula(mul(&reset, hidden))?;
                    (hidden.into(), matmul(self, kept, 2)?.into())
                };
                let candidate = recurrence.gate(direction, 1, add(self.entry(projected, 1, 2)?, scaled));
                let next = add(mul(sub(1.0, &update), &candidate), mul(&update, hidden));
                (vec![next], vec![update, reset, candidate, hidden.into(), recalled])
            }
            Cell::Lstm { .. } => {
                let mut peepholes = Vec::new();
                if let Some(&all) = operands.peepholes {
                    let weights = self.entry(all, 0, direction)?;
                    for gate in 0..3 {
                        peepholes.push(self.entry(weights, 0, gate)?.into());
                    }
                }
                let (next, [input, output, forget, candidate, squashed]) =
                    recurrence.lstm_gates(direction, &sums, states[1].into(), &peepholes);
                (next.into(), vec![input, output, forget, candidate, hidden.into(), states[1].into(), squashed])
            }
        };
        let mut built = Vec::new();
        for (next, &last) in next.into_iter().zip(states) {
            built.push(self.unless_masked(mask, next, last.into())?);
        }
        if recurrence.records_tape {
            let planes = taped.into_iter().map(|plane| self.formula(plane)).collect::<Result<Vec<_>>>()?;
            let tape = self.stack(&planes, 1)?;
            built.push(self.unless_masked(mask, tape.into(), 0.0.into())?);
        }
        Ok(built)
    }
}
