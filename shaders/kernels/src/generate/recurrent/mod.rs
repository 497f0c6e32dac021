//! RNN, GRU and LSTM. A thread owns one unit of one sequence, and keeps its states in registers. At each step the
//! workgroup multiplies the hidden state by the weights (`matmul.rs`), and the owners apply the gates (`gates.rs`).
//!
//! - Up to 256 units, a workgroup has all the units of one direction of one sequence, and passes the hidden state on
//!   in workgroup memory. So one launch takes thousands of steps.
//! - One core would take too long over the weights of a wider cell. A workgroup then has 8 units of up to 4 sequences,
//!   and each step is a launch, which reads the hidden state that the one before it stored. A GRU that resets first
//!   needs two, and passes its reset state through the scratch.
//!
//! A launch stores its last states as the final ones, and the next goes on from there.

mod gates;
pub(super) mod gradient;
mod matmul;

use std::ops::Range;

use tensorweft_compiler::{Access, Kernel, Work};
use tensorweft_graph::{Cell, DType, Dim, Recurrence, Result, Sizes};

use self::gates::Gates;
use super::context::Context;
use super::index::{advance, count, div_ceil};
use super::{Grid, SCRATCH};
use crate::ir::{Argument, Mem, Space, Type, Val, Var};

const THREADS: u32 = 256;
/// The loop iterations of one thread in a launch. That keeps it to tens of milliseconds, and within lavapipe's limit.
const MOST_ITERATIONS: u32 = 60_000;

/// How the work is laid over workgroups.
#[derive(Clone, Copy)]
struct Tiling {
    /// Of the cell.
    units: u32,
    /// Of a step's matmul.
    k: u32,
    /// The units of one workgroup, a multiple of four, and its sequences.
    width: u32,
    rows: u32,
}

impl Tiling {
    /// For a layer or its gradient, whose first two operands have like axes.
    fn of(operands: &[Access]) -> Self {
        let shape = &operands[0].view.shape;
        let [k, units] = [2, 3].map(|axis| operands[1].view.shape[axis].estimate() as u32);
        if units <= THREADS {
            return Self { units, k, width: units.next_multiple_of(4), rows: 1 };
        }
        Self { units, k, width: 8, rows: shape[1].as_usize().map_or(4, |batch| batch.min(4) as u32) }
    }

    fn has_whole_state(self) -> bool {
        self.width >= self.units
    }
}

/// The size of the scratch, for a kernel that stores its reset hidden states there.
pub(super) fn reset_states(recurrence: &Recurrence, operands: &[Access]) -> Option<Dim> {
    let is_needed = recurrence.cell == Cell::RESET_FIRST_GRU && !Tiling::of(operands).has_whole_state();
    is_needed.then(|| operands[2].view.count())
}

/// The steps of each launch of a recurrent kernel. Even a sequence of no steps has final states to store.
pub(crate) fn launch_steps(kernel: &Kernel, sizes: &Sizes) -> Result<Option<Vec<Range<u32>>>> {
    let (operands, extra_steps) = match &kernel.work {
        Work::Recurrent { operands, .. } => (operands, 0),
        Work::RecurrentGradient { operands, .. } => (operands, 1),
        _ => return Ok(None),
    };
    let tiling = Tiling::of(operands);
    let time = operands[0].view.shape[0].size_at(sizes)? as u32 + extra_steps;
    // This covers a step of two matmuls too, each of which has fewer gates to share the threads.
    let iterations = 2 * (matmul::rounds(tiling, operands[1].view.shape[1].estimate() as u32) + 2);
    let most = if tiling.has_whole_state() { MOST_ITERATIONS / iterations } else { 1 };
    Ok(Some((0..time.max(1)).step_by(most as usize).map(|first| first..time.min(first + most)).collect()))
}

/// What a thread knows of its place.
struct Thread<'a, 'b> {
    cx: &'a Context<'b>,
    recurrence: &'a Recurrence,
    operands: &'a [Access],
    tiling: Tiling,
    /// The kernel's results, which a launch that writes the scratch only reads.
    results: &'a Access,
    direction: Val<'b>,
    /// Of the workgroup.
    first_row: Val<'b>,
    first_unit: Val<'b>,
    /// What it owns, if it is an owner, and else zeros.
    is_owner: Val<'b>,
    row: Val<'b>,
    unit: Val<'b>,
    partial_sums: Mem<'b>,
}

impl<'a, 'b> Thread<'a, 'b> {
    fn new(cx: &'a Context<'b>, kernel: &'a Kernel) -> Self {
        let (Work::Recurrent { recurrence, operands } | Work::RecurrentGradient { recurrence, operands }) =
            &kernel.work
        else {
            unreachable!("the kernel is recurrent")
        };
        let b = cx.b;
        let tiling = Tiling::of(operands);
        let unit_tiles = tiling.units.div_ceil(tiling.width);
        let directions = recurrence.directions.len() as u32;
        let first_unit = b.group() % unit_tiles * tiling.width;
        let first_row = b.group() / unit_tiles / directions * tiling.rows;
        let row = first_row + b.thread() / tiling.width;
        let unit = first_unit + b.thread() % tiling.width;
        let batch = &operands[0].view.shape[1];
        let is_owner = b.thread().below(tiling.rows * tiling.width) & row.below(batch) & unit.below(tiling.units);
        Self {
            cx,
            recurrence,
            operands,
            tiling,
            results: &kernel.output,
            direction: b.group() / unit_tiles % directions,
            first_row,
            first_unit,
            is_owner,
            row: is_owner.select(row, 0),
            unit: is_owner.select(unit, 0),
            partial_sums: b.memory(Space::Workgroup(4 * THREADS * tiling.rows), Type::F32),
        }
    }

    fn time(&self) -> &Dim {
        &self.operands[0].view.shape[0]
    }

    fn batch(&self) -> &Dim {
        &self.operands[0].view.shape[1]
    }

    fn grid(&self, name: &'static str) -> Grid {
        let Tiling { units, width, rows, .. } = self.tiling;
        let tiles = [
            div_ceil(self.batch(), rows),
            self.recurrence.directions.len().into(),
            (units.div_ceil(width) as usize).into(),
        ];
        Grid { name, threads: THREADS, groups: count(&tiles) }
    }

    fn load(&self, operand: &Access, at: &[Val<'b>]) -> Val<'b> {
        let index = advance(self.cx.b.dim(&operand.view.offset), at, &operand.view.strides);
        self.cx.source(operand.buffer).load(index, 1)[0]
    }

    /// The time that this direction takes at `step`.
    fn time_at(&self, step: Val<'b>) -> Val<'b> {
        let backwards = self.cx.b.dim(self.time()) - 1 - step;
        self.by_direction(|direction| if self.recurrence.directions[direction].reverse { backwards } else { step })
    }

    fn by_direction(&self, value: impl Fn(usize) -> Val<'b>) -> Val<'b> {
        self.direction.equals(0).select(value(0), value(self.recurrence.directions.len() - 1))
    }

    /// The number of a sequence among all of `[time, batch, directions]`.
    fn sequence(&self, time: Val<'b>, row: Val<'b>) -> Val<'b> {
        (time * self.batch() + row) * self.recurrence.directions.len() as u32 + self.direction
    }

    /// A position in the hidden states.
    fn place(&self, time: Val<'b>, row: Val<'b>, unit: Val<'b>) -> Val<'b> {
        self.sequence(time, row) * self.tiling.units + unit
    }

    /// The final states follow the first result, which has K values for each step of a sequence.
    fn final_place(&self, state: usize) -> Val<'b> {
        let planes = (self.tiling.k / self.tiling.units) as usize;
        self.place(self.cx.b.dim(&(self.time() * planes + state)), self.row, self.unit)
    }

    /// The tape follows the final states.
    fn tape_place(&self, time: Val<'b>, plane: u32) -> Val<'b> {
        let cell = self.recurrence.cell;
        let earlier = (self.time() + cell.states()) * self.batch() * self.recurrence.directions.len();
        (self.sequence(time, self.row) * cell.taped() as u32 + plane + &earlier) * self.tiling.units + self.unit
    }

    fn stored(&self, place: Val<'b>) -> Val<'b> {
        self.cx.source(self.results.buffer).load(place, 1)[0]
    }

    fn is_live(&self, mask: Option<&Access>, time: Val<'b>) -> Val<'b> {
        mask.map_or(self.cx.b.bool(true), |mask| self.load(mask, &[time, self.row]).above(0))
    }

    fn store_final(&self, states: &[Var<'b>]) {
        self.cx.b.when(self.is_owner, || {
            for (number, state) in states.iter().enumerate() {
                self.cx.output().set(self.final_place(number), state.get());
            }
        });
    }

    /// One of the owner's states, as the launch finds it.
    fn resume(&self, initial: &[Access], state: usize) -> Var<'b> {
        let b = self.cx.b;
        let var = b.var(self.load(&initial[state], &[self.row, self.direction, self.unit]));
        b.when(self.is_owner & b.argument(Argument::FirstStep).above(0), || {
            var.set(self.stored(self.final_place(state)))
        });
        var
    }

    /// The owner's matmul of `gates` with one state of each unit. `unit_state` is the owner's, for a workgroup that has
    /// all.
    fn shared_matmul(&self, state: Mem<'b>, unit_state: Val<'b>, gates: Range<u32>) -> Vec<Val<'b>> {
        let b = self.cx.b;
        b.when(self.is_owner, || state.set(self.unit, unit_state));
        b.barrier();
        self.matmul(gates, |multiply| multiply(&|_, unit| state.get(unit)))
    }

    /// The same with the hidden state before `step`, from where an earlier launch left it.
    fn stored_matmul(&self, initial: &Access, step: Val<'b>, gates: Range<u32>) -> Vec<Val<'b>> {
        let b = self.cx.b;
        self.matmul(gates, |multiply| {
            b.when(step.equals(0), || multiply(&|row, unit| self.load(initial, &[row, self.direction, unit])));
            b.when(step.above(0), || multiply(&|row, unit| self.stored(self.place(self.time_at(step - 1), row, unit))));
        })
    }
}

pub(super) fn generate(cx: &Context<'_>) -> Grid {
    let b = cx.b;
    let thread = Thread::new(cx, cx.kernel);
    let cell = thread.recurrence.cell;
    let gates = Gates::new(&thread);
    let initial = gates.operands.initial;
    let states: Vec<Var<'_>> = (0..cell.states()).map(|state| thread.resume(initial, state)).collect();
    let shared = thread.tiling.has_whole_state().then(|| b.memory(Space::Workgroup(thread.tiling.width), Type::F32));

    b.repeat(b.argument(Argument::Steps), |iteration| {
        let step = b.argument(Argument::FirstStep) + iteration;
        let time = thread.time_at(step);
        let inputs = gates.inputs(time);
        let hidden = states[0].get();
        let matmul = |gates| match shared {
            Some(state) => thread.shared_matmul(state, hidden, gates),
            None => thread.stored_matmul(&initial[0], step, gates),
        };
        let (next, taped) = match cell {
            Cell::Rnn => {
                let output = gates.open(inputs[0] + matmul(0..1)[0]);
                (vec![output], vec![output, hidden])
            }
            Cell::RESET_FIRST_GRU => {
                let sums = matmul(0..if shared.is_some() { 2 } else { 1 });
                let recalled = if let Some(state) = shared {
                    thread.shared_matmul(state, gates.open(inputs[1] + sums[1]) * hidden, 2..3)
                } else {
                    let scratch = cx.typed_source(SCRATCH, DType::F32);
                    b.barrier();
                    thread.matmul(2..3, |multiply| {
                        multiply(&|row, unit| scratch.load(thread.place(b.u32(0), row, unit), 1)[0])
                    })
                };
                (vec![gates.interpolate(inputs[0] + sums[0], inputs[2] + recalled[0], hidden)[0]], Vec::new())
            }
            Cell::Gru { .. } => gates.gru(&inputs, &matmul(0..3), hidden),
            Cell::Lstm { .. } => gates.lstm(&inputs, &matmul(0..4), hidden, states[1].get()),
        };
        let is_live = thread.is_live(gates.operands.mask, time);
        for (state, next) in states.iter().zip(next) {
            state.update(|last| is_live.select(next, last));
        }
        b.when(thread.is_owner, || {
            cx.output().set(thread.place(time, thread.row, thread.unit), states[0].get());
            for (plane, value) in (0..).zip(taped).filter(|_| thread.recurrence.records_tape) {
                cx.output().set(thread.tape_place(time, plane), is_live.select(value, 0.0));
            }
        });
    });
    thread.store_final(&states);
    thread.grid("recurrent")
}

/// The launch that stores a wide GRU's reset hidden state in the scratch, before each step of `kernel`.
pub(super) fn reset(cx: &Context<'_>, kernel: &Kernel) -> Grid {
    let b = cx.b;
    let thread = Thread::new(cx, kernel);
    let gates = Gates::new(&thread);
    let initial = gates.operands.initial;
    let hidden = thread.resume(initial, 0);
    let step = b.argument(Argument::FirstStep);
    b.repeat(b.argument(Argument::Steps), |_| {
        let sum = gates.inputs(thread.time_at(step))[1] + thread.stored_matmul(&initial[0], step, 1..2)[0];
        let place = thread.place(b.u32(0), thread.row, thread.unit);
        b.when(thread.is_owner, || cx.output().set(place, gates.open(sum) * hidden.get()));
    });
    thread.grid("recurrent_reset")
}
