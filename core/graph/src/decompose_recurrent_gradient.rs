//! The gradient of a recurrent layer's states, as a loop for each direction that runs against it.

use crate::formula::*;
use crate::scan_loop::LoopBuilder;
use crate::{Cell, Graph, LoopInput, Recurrence, Result, Value};

/// What one step back is given, for one direction.
struct Step {
    /// The gradients of the states after the step.
    of_states: Vec<Value>,
    of_output: Value,
    tape: Value,
    transposed_weights: Value,
    mask: Option<Value>,
}

impl Graph {
    pub(crate) fn recurrent_gradient_as_loops(&mut self, recurrence: &Recurrence, all: &[Value]) -> Result<Value> {
        let given = recurrence.gradient_operands(all).expect("the graph checked the operands");
        let time = self.shape(*given.tape)[0].clone();
        let mut by_direction = Vec::new();
        for direction in 0..recurrence.directions.len() {
            let mut scan = LoopBuilder::default();
            let mut part = |role: LoopInput, whole: Value, axis: usize| {
                self.entry(whole, axis, direction).map(|part| scan.input(self, role, part))
            };
            let step = Step {
                of_states: given.of_final.iter().map(|&x| part(LoopInput::Carried, x, 1)).collect::<Result<_>>()?,
                of_output: part(LoopInput::Scanned, *given.of_outputs, 2)?,
                tape: part(LoopInput::Scanned, *given.tape, 2)?,
                transposed_weights: part(LoopInput::Captured, *given.transposed_weights, 0)?,
                mask: given.mask.map(|&mask| scan.input(self, LoopInput::Scanned, mask)),
            };
            let outputs = scan.body.recurrent_step_back(recurrence, direction, &step)?;
            let mut results = scan.finish(self, outputs, time.clone(), !recurrence.directions[direction].reverse)?;
            results.rotate_right(1);
            by_direction.push(results);
        }
        self.pack_directions(recurrence, &by_direction)
    }

    /// The gradients of the states before the step, and then those of its gates' sums.
    fn recurrent_step_back(&mut self, recurrence: &Recurrence, direction: usize, step: &Step) -> Result<Vec<Value>> {
        let [of_gate, of_candidate, of_cell] = recurrence.directions[direction].activations;
        let taped = (0..recurrence.cell.taped()).map(|plane| self.entry(step.tape, 1, plane));
        let taped = taped.collect::<Result<Vec<_>>>()?;
        let of_hidden = add(step.of_states[0], step.of_output);
        // With them comes what reaches each earlier state other than through the matmul.
        let (of_sums, mut of_earlier) = match (recurrence.cell, &taped[..]) {
            (Cell::Rnn, &[output, _]) => (vec![of_gate.back(output, of_hidden.clone())], vec![0.0.into()]),
            (Cell::Gru { .. }, &[update, reset, candidate, last, recalled]) => {
                let of_new = of_candidate.back(candidate, mul(&of_hidden, sub(1.0, update)));
                let of_update = of_gate.back(update, mul(&of_hidden, sub(last, candidate)));
                let of_reset = of_gate.back(reset, mul(&of_new, recalled));
                (vec![of_update, of_reset, of_new], vec![mul(&of_hidden, update)])
            }
            (Cell::Lstm { .. }, &[input, output, forget, candidate, _, last_state, squashed]) => {
                let of_state = add(step.of_states[1], of_cell.back(squashed, mul(&of_hidden, output)));
                let of_sums = vec![
                    of_gate.back(input, mul(&of_state, candidate)),
                    of_gate.back(output, mul(&of_hidden, squashed)),
                    of_gate.back(forget, mul(&of_state, last_state)),
                    of_candidate.back(candidate, mul(&of_state, input)),
                ];
                (of_sums, vec![0.0.into(), mul(of_state, forget)])
            }
            _ => unreachable!("the tape fits the cell"),
        };
        let mut of_products = of_sums.iter().map(|of_sum| self.formula(of_sum)).collect::<Result<Vec<_>>>()?;
        let of_sums = self.stack(&of_products, 1)?;
        if let Cell::Gru { .. } = recurrence.cell {
            of_products[2] = self.formula(mul(of_products[2], taped[1]))?;
        }
        let of_products = self.concat(&of_products, 1)?;
        let weights = self.squeeze(step.transposed_weights, &[0])?;
        of_earlier[0] = add(self.matmul(of_products, weights)?, &of_earlier[0]);

        let mut outputs = Vec::new();
        let kept = [of_hidden].into_iter().chain(step.of_states[1..].iter().map(|&of_state| of_state.into()));
        for (of_earlier, kept) in of_earlier.into_iter().zip(kept) {
            outputs.push(self.unless_masked(step.mask, of_earlier, kept)?);
        }
        outputs.push(self.unless_masked(step.mask, of_sums.into(), 0.0.into())?);
        Ok(outputs)
    }
}
