//! Takes the gradients of a layer's states back through time. Each step turns a sequence's row of the tape into the
//! gradients of its gates' sums, and multiplies those by the transposed weights.

use tensorweft_graph::{Activation, Cell, Real, Recurrence};

use super::gates::{add, combine, product, scale};
use super::steps::{Steps, Task, copy_row};
use crate::context::{Context, Scratch};
use crate::kernels::Bound;
use crate::simd::Simd;

pub struct RecurrentGradient {
    pub recurrence: Recurrence,
    pub steps: Steps,
}

impl RecurrentGradient {
    fn run_task<S: Simd>(&self, context: &Context<S>, task: &Task, scratch: &mut Scratch) {
        let Self { recurrence, steps } = self;
        let Steps { time, units, row_stride, .. } = *steps;
        let (simd, cell, rows) = (context.simd, recurrence.cell, task.rows.len());
        let operands = recurrence.gradient_operands(&steps.operands).expect("the graph checked the operands");
        let width = cell.gates() * units;
        let [of_hidden, of_state, of_products, acc, of_output] =
            scratch.floats.take([rows * units, rows * units, rows * width, rows * row_stride, units]);
        for (of_state, of_final) in [&mut *of_hidden, &mut *of_state].into_iter().zip(operands.of_final) {
            for (row, of_state) in of_state.chunks_exact_mut(units).enumerate() {
                copy_row(context, of_final, steps.place(task, 0, row), of_state);
            }
        }
        // SAFETY: it is asked only for the places of this direction of these sequences, which are the task's.
        let result = |start: usize, len: usize| unsafe { context.output::<f32>().part(start, len).as_mut_slice() };
        let direction = &recurrence.directions[task.direction];
        let (tape_buffer, tape_view) = operands.tape;

        for step in 0..time {
            let now = if direction.reverse { step } else { time - 1 - step };
            let live = steps.live_rows(context, task, operands.mask, now);
            let mut live_rows = live.rows().iter().peekable();
            for row in 0..rows {
                let place = steps.place(task, now, row);
                let of_hidden = &mut of_hidden[row * units..][..units];
                copy_row(context, operands.of_outputs, place, of_output);
                add(simd, of_hidden, of_output);
                let stored = result(place * width, width);
                if live_rows.next_if_eq(&&row).is_none() {
                    stored.fill(0.0);
                    continue;
                }
                let start = tape_view.at(place * cell.taped(), 0) as usize;
                let tape = &context.read::<f32>(*tape_buffer)[start..][..cell.taped() * units];
                let of_sums = &mut of_products[row * width..][..width];
                step_back(simd, cell, direction.activations, tape, [of_hidden, &mut of_state[row * units..]], of_sums);
                stored.copy_from_slice(of_sums);
                if let Cell::Gru { .. } = cell {
                    scale(simd, &mut of_sums[2 * units..], &tape[units..]);
                }
            }
            steps.gemm(context, task, step, (of_products, &live), 0..1, acc);
            for (&row, acc) in live.rows().iter().zip(acc.chunks_exact(row_stride)) {
                add(simd, &mut of_hidden[row * units..][..units], acc);
            }
        }
        let first = time * steps.batch * steps.directions * width;
        for (number, of_state) in [of_hidden, of_state].into_iter().enumerate().take(cell.states()) {
            for (row, of_state) in of_state.chunks_exact(units).enumerate() {
                result(first + steps.place(task, number, row) * units, units).copy_from_slice(of_state);
            }
        }
    }
}

/// Fills `of_sums` for one sequence. The states' gradients become what reaches the earlier states past the matmul.
fn step_back<S: Simd>(
    simd: S,
    cell: Cell,
    [of_gate, of_candidate, of_cell]: [Activation; 3],
    tape: &[f32],
    [of_hidden, of_state]: [&mut [f32]; 2],
    of_sums: &mut [f32],
) {
    let units = of_hidden.len();
    let taped = |plane: usize| &tape[plane * units..][..units];
    let mut parts = of_sums.chunks_exact_mut(units);
    let mut next_part = || parts.next().expect("each gate has one");
    match cell {
        Cell::Rnn => {
            let of_sum = next_part();
            of_sum.copy_from_slice(of_hidden);
            back(simd, of_gate, of_sum, taped(0));
            of_hidden.fill(0.0);
        }
        Cell::Gru { .. } => {
            let [update, reset, candidate, last, recalled] = [0, 1, 2, 3, 4].map(taped);
            let [of_update, of_reset, of_new] = [(); 3].map(|()| next_part());
            combine(simd, of_new, of_hidden, update, |_, of_hidden, update| of_hidden * (1.0 - update));
            back(simd, of_candidate, of_new, candidate);
            combine(simd, of_update, last, candidate, |_, last, candidate| last - candidate);
            scale(simd, of_update, of_hidden);
            back(simd, of_gate, of_update, update);
            product(simd, of_reset, of_new, recalled);
            back(simd, of_gate, of_reset, reset);
            scale(simd, of_hidden, update);
        }
        Cell::Lstm { .. } => {
            let [input, output, forget, candidate, last_state, squashed] = [0, 1, 2, 3, 5, 6].map(taped);
            let [of_input, of_output, of_forget, of_new] = [(); 4].map(|()| next_part());
            product(simd, of_output, of_hidden, squashed);
            scale(simd, of_hidden, output);
            back(simd, of_cell, of_hidden, squashed);
            add(simd, of_state, of_hidden);
            product(simd, of_input, of_state, candidate);
            product(simd, of_forget, of_state, last_state);
            product(simd, of_new, of_state, input);
            back(simd, of_candidate, of_new, candidate);
            back(simd, of_gate, &mut of_sums[..3 * units], tape);
            scale(simd, of_state, forget);
            of_hidden.fill(0.0);
        }
    }
}

/// From the gradients of an activation's `results` to those of its operands.
#[inline(never)]
fn back<S: Simd>(simd: S, activation: Activation, gradients: &mut [f32], results: &[f32]) {
    match activation {
        Activation::Sigmoid => combine(simd, gradients, results, results, |g, y, _| g * (y * (1.0 - y))),
        Activation::Tanh => combine(simd, gradients, results, results, |g, y, _| g * (1.0 - y * y)),
        Activation::Relu => combine(simd, gradients, results, results, |g, y, _| if 0.0 < y { g } else { 0.0 }),
        Activation::HardSigmoid(Real(alpha), _) => {
            combine(simd, gradients, results, results, |g, y, _| if 0.0 < y && y < 1.0 { g * alpha } else { 0.0 })
        }
        Activation::Affine(Real(alpha), _) => gradients.iter_mut().for_each(|g| *g *= alpha),
        other => unreachable!("{other:?} has no gradient op"),
    }
}

impl<S: Simd> Bound<S> for RecurrentGradient {
    fn workspace(&self) -> usize {
        self.steps.workspace()
    }

    fn run(&self, context: &Context<S>, workspace: &mut [f32]) {
        self.steps.for_each_task(context, workspace, &|task, scratch| self.run_task(context, task, scratch));
    }
}
