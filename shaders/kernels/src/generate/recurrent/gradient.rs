//! Takes the gradients of a layer's states back through time, with the threads and launches of the forward pass.
//!
//! A step begins with the matmul of the step before it, since a wide cell needs all of that step's results, and so a
//! new launch. There is therefore one step more than there are times.

use tensorweft_compiler::Access;
use tensorweft_graph::{Activation, Cell, Real, RecurrentGradientOperands};

use super::Thread;
use crate::generate::Grid;
use crate::generate::context::Context;
use crate::ir::{Argument, Space, Type, Val, Var};

struct Backward<'a, 'b> {
    thread: Thread<'a, 'b>,
    operands: RecurrentGradientOperands<'a, Access>,
}

impl<'b> Backward<'_, 'b> {
    /// The time of a step, or zero for the last, which has none.
    fn time_at(&self, step: Val<'b>) -> Val<'b> {
        let (thread, time) = (&self.thread, self.thread.cx.b.dim(self.thread.time()));
        step.below(time).select(thread.time_at(time - 1 - step), 0)
    }

    fn taped(&self, time: Val<'b>, row: Val<'b>, plane: u32, unit: Val<'b>) -> Val<'b> {
        let thread = &self.thread;
        thread.load(self.operands.tape, &[time, row, thread.direction, thread.cx.b.u32(plane), unit])
    }

    /// Where the gradient of a sum lies among the results, for a position `k` that counts through all the gates.
    fn sum_place(&self, time: Val<'b>, row: Val<'b>, k: Val<'b>) -> Val<'b> {
        self.thread.sequence(time, row) * self.thread.tiling.k + k
    }

    /// The gradient of the matmul that went into a sum, from what an earlier launch stored.
    fn stored_product(&self, time: Val<'b>, row: Val<'b>, k: Val<'b>) -> Val<'b> {
        let (of_sum, units) = (self.thread.stored(self.sum_place(time, row, k)), self.thread.tiling.units);
        match self.thread.recurrence.cell {
            Cell::Gru { .. } => k.below(2 * units).select(of_sum, of_sum * self.taped(time, row, 1, k % units)),
            _ => of_sum,
        }
    }

    /// The gradients of the gates' sums, and what reaches each earlier state other than through the matmul.
    fn step_back(&self, taped: &[Val<'b>], of_states: &[Val<'b>]) -> (Vec<Val<'b>>, Vec<Val<'b>>) {
        let thread = &self.thread;
        let (of_hidden, zero) = (of_states[0], thread.cx.b.f32(0.0));
        let back = |number: usize, y: Val<'b>, g: Val<'b>| {
            thread.by_direction(|direction| back(thread.recurrence.directions[direction].activations[number], y, g))
        };
        match (thread.recurrence.cell, taped) {
            (Cell::Rnn, &[output, _]) => (vec![back(0, output, of_hidden)], vec![zero]),
            (Cell::Gru { .. }, &[update, reset, candidate, last, recalled]) => {
                let of_new = back(1, candidate, of_hidden * (-update + 1.0));
                let of_update = back(0, update, of_hidden * (last - candidate));
                (vec![of_update, back(0, reset, of_new * recalled), of_new], vec![of_hidden * update])
            }
            (Cell::Lstm { .. }, &[input, output, forget, candidate, _, last_state, squashed]) => {
                let of_state = of_states[1] + back(2, squashed, of_hidden * output);
                let of_sums = vec![
                    back(0, input, of_state * candidate),
                    back(0, output, of_hidden * squashed),
                    back(0, forget, of_state * last_state),
                    back(1, candidate, of_state * input),
                ];
                (of_sums, vec![zero, of_state * forget])
            }
            _ => unreachable!("the tape fits the cell"),
        }
    }
}

/// From the gradient `g` of an activation's result `y` to that of its operand.
fn back<'b>(activation: Activation, y: Val<'b>, g: Val<'b>) -> Val<'b> {
    match activation {
        Activation::Sigmoid => g * (y * (-y + 1.0)),
        Activation::Tanh => g * (-(y * y) + 1.0),
        Activation::Relu => y.above(0.0).select(g, 0.0),
        Activation::HardSigmoid(Real(alpha), _) => (y.above(0.0) & y.below(1.0)).select(g * alpha, 0.0),
        Activation::Affine(Real(alpha), _) => g * alpha,
        other => unreachable!("{other:?} has no gradient op"),
    }
}

pub(in crate::generate) fn generate(cx: &Context<'_>, operands: &[Access]) -> Grid {
    let b = cx.b;
    let thread = Thread::new(cx, cx.kernel);
    let operands = thread.recurrence.gradient_operands(operands).expect("the graph checked the operands");
    let backward = Backward { thread, operands };
    let Backward { thread, operands } = &backward;
    let Thread { row, unit, direction, tiling, .. } = *thread;
    let cell = thread.recurrence.cell;
    let gate_places: Vec<Val<'_>> = (0..cell.gates() as u32).map(|gate| unit + gate * tiling.units).collect();
    let of_states: Vec<Var<'_>> = (0..cell.states()).map(|state| thread.resume(operands.of_final, state)).collect();
    let shared = tiling.has_whole_state().then(|| b.memory(Space::Workgroup(tiling.k), Type::F32));
    let first_step = b.argument(Argument::FirstStep);
    if let Some(shared) = shared {
        b.when(thread.is_owner & first_step.above(0), || {
            let earlier = backward.time_at(first_step - 1);
            gate_places.iter().for_each(|&k| shared.set(k, backward.stored_product(earlier, row, k)));
        });
    }

    b.repeat(b.argument(Argument::Steps), |iteration| {
        let step = first_step + iteration;
        b.barrier();
        let recalled = thread.matmul(0..1, |multiply| {
            b.when(step.above(0), || match shared {
                Some(shared) => multiply(&|_, k| shared.get(k)),
                None => multiply(&|row, k| backward.stored_product(backward.time_at(step - 1), row, k)),
            })
        });
        of_states[0].update(|of_hidden| of_hidden + recalled[0]);
        b.when(thread.is_owner & step.below(thread.time()), || {
            let time = backward.time_at(step);
            of_states[0]
                .update(|of_hidden| of_hidden + thread.load(operands.of_outputs, &[time, row, direction, unit]));
            let taped: Vec<_> = (0..cell.taped() as u32).map(|plane| backward.taped(time, row, plane, unit)).collect();
            let (of_sums, of_earlier) = backward.step_back(&taped, &Vec::from_iter(of_states.iter().map(|x| x.get())));
            let is_live = thread.is_live(operands.mask, time);
            for (of_state, of_earlier) in of_states.iter().zip(of_earlier) {
                of_state.update(|kept| is_live.select(of_earlier, kept));
            }
            for (gate, (&k, of_sum)) in gate_places.iter().zip(of_sums).enumerate() {
                let of_sum = is_live.select(of_sum, 0.0);
                cx.output().set(backward.sum_place(time, row, k), of_sum);
                if let Some(shared) = shared {
                    shared
                        .set(k, if matches!(cell, Cell::Gru { .. }) && gate == 2 { of_sum * taped[1] } else { of_sum });
                }
            }
        });
    });
    thread.store_final(&of_states);
    thread.grid("recurrent_gradient")
}
