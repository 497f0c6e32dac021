//! RNN, GRU and LSTM over whole sequences. Each step multiplies the hidden states by packed weights, and then takes
//! each row of accumulators through the gates while it is in cache. A masked step costs no arithmetic.

#![allow(unsafe_code)]

mod gates;
mod gradient;
mod steps;

use std::ops::Range;

use tensorweft_compiler::Access;
use tensorweft_graph::{Cell, Dim, Recurrence};

use self::gates::{Gates, Tape, add};
pub use self::gradient::RecurrentGradient;
pub use self::steps::Steps;
use self::steps::{Task, copy_row};
use super::Bound;
use crate::context::{Context, Scratch};
use crate::simd::Simd;

pub struct Recurrent {
    pub recurrence: Recurrence,
    pub steps: Steps,
}

/// The weights as `[directions, matrices, k, columns]`. The gates are one matrix if one GEMM serves them all.
pub fn matrices(cell: Cell, weights: &Access) -> Access {
    let [directions, gates, k, units] = &weights.view.shape[..] else { unreachable!("they have four axes") };
    let joined = weights.view.permute(&[0, 2, 1, 3]).reshape(&[directions.clone(), Dim::ONE, k.clone(), gates * units]);
    let view = joined.filter(|_| cell != Cell::RESET_FIRST_GRU).unwrap_or_else(|| weights.view.clone());
    Access { view, ..*weights }
}

/// Takes a sequence's accumulators, its projected inputs, its place among the task's states, and its tape.
type RowVisitor<'a> = &'a mut dyn FnMut(&mut [f32], &[f32], Range<usize>, Tape);

impl Recurrent {
    fn run_task<S: Simd>(&self, context: &Context<S>, task: &Task, scratch: &mut Scratch) {
        let Self { recurrence, steps } = self;
        let Steps { time, units, gate_stride, row_stride, .. } = *steps;
        let cell = recurrence.cell;
        let operands = recurrence.operands(&steps.operands).expect("the graph checked the operands");
        let states = task.rows.len() * units;
        let [hidden, other, acc, constants] =
            scratch.floats.take([states, states, task.rows.len() * row_stride, 3 * units]);
        // A GRU has no cell state, and keeps its reset hidden state there.
        for (state, initial) in [&mut *hidden, &mut *other].into_iter().zip(operands.initial) {
            for (row, state) in state.chunks_exact_mut(units).enumerate() {
                copy_row(context, initial, steps.place(task, 0, row), state);
            }
        }
        if let Some(bias) = operands.candidate_bias {
            copy_row(context, bias, task.direction, &mut constants[..units]);
        }
        if let Some(peepholes) = operands.peepholes {
            for (gate, weights) in constants.chunks_exact_mut(units).enumerate() {
                copy_row(context, peepholes, 3 * task.direction + gate, weights);
            }
        }
        let direction = &recurrence.directions[task.direction];
        let gates = Gates { simd: context.simd, recurrence, direction, units, stride: gate_stride, constants };
        let projected = context.read::<f32>(operands.projected.0);
        // SAFETY: it is asked only for the places of this direction of these sequences, which are the task's.
        let result = |start: usize, len: usize| unsafe { context.output::<f32>().part(start, len).as_mut_slice() };
        let store = |now: usize, state: &[f32]| {
            for (row, state) in state.chunks_exact(units).enumerate() {
                result(steps.place(task, now, row) * units, units).copy_from_slice(state);
            }
        };
        let tape_start = (time + cell.states()) * steps.batch * steps.directions * units;
        let tape_len = if recurrence.records_tape { cell.taped() * units } else { 0 };
        let tape = |now: usize, row: usize| result(tape_start + steps.place(task, now, row) * tape_len, tape_len);

        for step in 0..time {
            let now = if direction.reverse { time - 1 - step } else { step };
            let live = steps.live_rows(context, task, operands.mask, now);
            let each_row = |acc: &mut [f32], visit: RowVisitor| {
                let width = cell.gates() * units;
                for (&row, acc) in live.rows().iter().zip(acc.chunks_exact_mut(row_stride)) {
                    let inputs = &projected[steps.place(task, now, row) * width..][..width];
                    visit(acc, inputs, row * units..(row + 1) * units, Tape(tape(now, row)));
                }
            };
            if cell == Cell::RESET_FIRST_GRU {
                other.copy_from_slice(hidden);
                steps.gemm(context, task, step, (hidden, &live), 0..2, acc);
                each_row(acc, &mut |acc, inputs, state_range, _| gates.reset(acc, inputs, &mut other[state_range]));
                steps.gemm(context, task, step, (other, &live), 2..3, acc);
                each_row(acc, &mut |acc, inputs, state_range, _| {
                    add(context.simd, &mut acc[2 * gate_stride..], &inputs[2 * units..]);
                    gates.interpolate(acc, &mut hidden[state_range]);
                });
            } else {
                steps.gemm(context, task, step, (hidden, &live), 0..cell.gates(), acc);
                each_row(acc, &mut |acc, inputs, state_range, tape| {
                    gates.step(acc, inputs, [&mut hidden[state_range.clone()], &mut other[state_range]], tape)
                });
            }
            if recurrence.records_tape {
                let masked = (0..task.rows.len()).filter(|row| live.rows().binary_search(row).is_err());
                masked.for_each(|row| tape(now, row).fill(0.0));
            }
            store(now, hidden);
        }
        for (number, state) in [hidden, other].into_iter().enumerate().take(cell.states()) {
            store(time + number, state);
        }
    }
}

impl<S: Simd> Bound<S> for Recurrent {
    fn workspace(&self) -> usize {
        self.steps.workspace()
    }

    fn run(&self, context: &Context<S>, workspace: &mut [f32]) {
        self.steps.for_each_task(context, workspace, &|task, scratch| self.run_task(context, task, scratch));
    }
}
