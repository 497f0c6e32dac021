//! RNN, GRU and LSTM over whole sequences. Each step multiplies the hidden states by packed weights, and then takes
//! each row of accumulators through the gates while it is in cache.
//!
//! Directions and sequences are independent, so threads share those out and never meet. Where there are too few for a
//! large cell, threads share out the columns of each step's GEMM instead.

#![allow(unsafe_code)]

mod gates;

use std::ops::Range;

use tensorweft_compiler::{Access, BufferId};
use tensorweft_graph::{Cell, Dim, Recurrence, Result, Sizes};

use self::gates::{Gates, add};
use super::Bound;
use crate::context::{Context, Scratch, Shared, share};
use crate::epilogue::Target;
use crate::gemm::{Left, Panels, Right, multiply};
use crate::simd::Simd;
use crate::strided::{Strided, sizes_of};

/// The sequences that one task takes through their steps together.
const MOST_ROWS: usize = 48;
/// With fewer multiply-adds than this, a thread's share of a step is over before the threads have met.
const LEAST_SHARE: usize = 1 << 16;
/// The weights that stay in a core's second-level cache from one step to the next.
const CACHED_WEIGHTS: usize = 1 << 18;
/// Larger ones are read this many panels at a time, which a single row takes in one pass.
const PIECE_PANELS: usize = 4;

pub struct Recurrent {
    recurrence: Recurrence,
    operands: Vec<(BufferId, Strided)>,
    panels: Panels,
    right: Right,
    time: usize,
    batch: usize,
    units: usize,
    /// The distance between gates in a row of accumulators, and between rows.
    gate_stride: usize,
    row_stride: usize,
}

/// The weights as `[directions, matrices, k, columns]`. The gates are one matrix if one GEMM serves them all.
pub fn matrices(cell: Cell, weights: &Access) -> Access {
    let [directions, gates, k, units] = &weights.view.shape[..] else { unreachable!("they have four axes") };
    let joined = weights.view.permute(&[0, 2, 1, 3]).reshape(&[directions.clone(), Dim::ONE, k.clone(), gates * units]);
    let view = joined.filter(|_| cell != Cell::RESET_FIRST_GRU).unwrap_or_else(|| weights.view.clone());
    Access { view, ..*weights }
}

/// Takes a sequence's accumulators, its projected inputs, and its place among the task's states.
type RowVisitor<'a> = &'a mut dyn FnMut(&mut [f32], &[f32], Range<usize>);

/// One direction of some sequences.
struct Task<'a> {
    direction: usize,
    rows: Range<usize>,
    panels: &'a [f32],
    /// The threads that share each GEMM.
    shares: usize,
}

impl Recurrent {
    pub fn new<S: Simd>(
        recurrence: &Recurrence,
        operands: &[Access],
        (panels, right): (Panels, Right),
        sizes: &Sizes,
    ) -> Result<Self> {
        let [time, batch, directions, _, units] = sizes_of(&operands[0].view.shape, sizes)?[..] else {
            unreachable!("the projected input has five axes")
        };
        let mut bound = Vec::new();
        for operand in operands {
            bound.push((operand.buffer, Strided::new(&operand.view, sizes)?));
        }
        let matrices = panels.batches / directions;
        let padded = panels.per_matrix() * S::PANEL;
        let gate_stride = if matrices == 1 { units } else { padded };
        let recurrence = recurrence.clone();
        Ok(Self {
            recurrence,
            operands: bound,
            panels,
            right,
            time,
            batch,
            units,
            gate_stride,
            row_stride: matrices * padded,
        })
    }

    /// Fills the columns of `acc` that belong to `gates`, for each row of `states`.
    fn gemm<S: Simd>(
        &self,
        context: &Context<S>,
        task: &Task,
        step: usize,
        states: &[f32],
        gates: Range<usize>,
        acc: &mut [f32],
    ) {
        let mut starts = [0; MOST_ROWS];
        let starts = &mut starts[..task.rows.len()];
        starts.iter_mut().enumerate().for_each(|(row, start)| *start = row * self.units);
        let left = Left { data: states, rows: starts, segments: &[0], run: self.units };
        let first = gates.start * self.gate_stride / S::PANEL;
        let end = (gates.end - 1) * self.gate_stride + self.units;
        let count = end.div_ceil(S::PANEL) - first;
        let shares = task.shares.min(count);
        let acc = Shared::new(acc);
        context.pool.for_each(shares, &|part| {
            let panel_range = share(count, shares, part);
            let is_cached = panel_range.len() * self.panels.panel_len() <= CACHED_WEIGHTS / 2;
            let pieces = if is_cached { 1 } else { panel_range.len().div_ceil(PIECE_PANELS) };
            for number in 0..pieces {
                // Every other step starts with the panels that the last one left in cache.
                let piece = if step.is_multiple_of(2) { number } else { pieces - 1 - number };
                let start = first + panel_range.start + piece * PIECE_PANELS;
                let stop = if piece + 1 == pieces { first + panel_range.end } else { start + PIECE_PANELS };
                let columns = start * S::PANEL..end.min(stop * S::PANEL);
                // SAFETY: each part has panels, and so columns, of its own.
                let target = unsafe { Target::columns_of(acc, left.rows.len(), columns, self.row_stride) };
                multiply(context.simd, &left, &task.panels[start * self.panels.panel_len()..], &target);
            }
        });
    }

    fn run_task<S: Simd>(&self, context: &Context<S>, task: &Task, scratch: &mut Scratch) {
        let Self { recurrence, units, time, batch, .. } = self;
        let (units, cell, directions) = (*units, recurrence.cell, recurrence.directions.len());
        let operands = recurrence.operands(&self.operands).expect("the graph checked the operands");
        let states = task.rows.len() * units;
        let [hidden, other, acc, constants] =
            scratch.floats.take([states, states, task.rows.len() * self.row_stride, 3 * units]);
        // A GRU has no cell state, and keeps its reset hidden state there.
        for (state, initial) in [&mut *hidden, &mut *other].into_iter().zip(operands.initial) {
            for (row, state) in task.rows.clone().zip(state.chunks_exact_mut(units)) {
                copy_row(context, initial, row * directions + task.direction, state);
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
        let gates = Gates { simd: context.simd, recurrence, direction, units, stride: self.gate_stride, constants };
        let projected = context.read::<f32>(operands.projected.0);
        let place = |now: usize, row: usize| (now * batch + row) * directions + task.direction;
        let store = |now: usize, state: &[f32]| {
            for (row, state) in task.rows.clone().zip(state.chunks_exact(units)) {
                // SAFETY: this direction of these sequences is the task's own.
                unsafe { context.output().part(place(now, row) * units, units).as_mut_slice() }.copy_from_slice(state);
            }
        };

        for step in 0..*time {
            let now = if direction.reverse { time - 1 - step } else { step };
            let is_live = |row: usize| {
                let Some((buffer, view)) = operands.mask else { return true };
                context.read::<i32>(*buffer)[view.at(now, row) as usize] != 0
            };
            let each_row = |acc: &mut [f32], visit: RowVisitor| {
                for (task_row, row) in task.rows.clone().enumerate().filter(|&(_, row)| is_live(row)) {
                    let inputs = &projected[place(now, row) * cell.gates() * units..][..cell.gates() * units];
                    visit(&mut acc[task_row * self.row_stride..], inputs, task_row * units..(task_row + 1) * units);
                }
            };
            if cell == Cell::RESET_FIRST_GRU {
                // Rows that have ended are multiplied too, and must not hold slow subnormals.
                other.copy_from_slice(hidden);
                self.gemm(context, task, step, hidden, 0..2, acc);
                each_row(acc, &mut |acc, inputs, state_range| gates.reset(acc, inputs, &mut other[state_range]));
                self.gemm(context, task, step, other, 2..3, acc);
                each_row(acc, &mut |acc, inputs, state_range| {
                    add(context.simd, &mut acc[2 * self.gate_stride..], &inputs[2 * units..]);
                    gates.interpolate(acc, &mut hidden[state_range]);
                });
            } else {
                self.gemm(context, task, step, hidden, 0..cell.gates(), acc);
                each_row(acc, &mut |acc, inputs, state_range| {
                    gates.step(acc, inputs, &mut hidden[state_range.clone()], &mut other[state_range])
                });
            }
            store(now, hidden);
        }
        for (number, state) in [hidden, other].into_iter().enumerate().take(cell.states()) {
            store(time + number, state);
        }
    }
}

fn copy_row<S: Simd>(context: &Context<S>, (buffer, view): &(BufferId, Strided), row: usize, out: &mut [f32]) {
    let data = context.read::<f32>(*buffer);
    let start = view.at(row, 0);
    for (column, out) in out.iter_mut().enumerate() {
        *out = data[(start + column as isize * view.column_stride) as usize];
    }
}

impl<S: Simd> Bound<S> for Recurrent {
    fn workspace(&self) -> usize {
        if matches!(self.right, Right::Buffer(_)) { self.panels.len() } else { 0 }
    }

    fn run(&self, context: &Context<S>, workspace: &mut [f32]) {
        let panels = self.right.all_panels(context, &self.panels, workspace);
        let directions = self.recurrence.directions.len();
        let threads = context.pool.threads();
        let weights = self.panels.len() / directions;
        let sequences = directions * self.batch;

        let shares = (weights.saturating_mul(self.batch.min(MOST_ROWS)) / LEAST_SHARE).min(threads);
        // Weights that do not stay in cache should be read for a whole tile of rows at once.
        let rows_wanted = if weights > CACHED_WEIGHTS { S::TILE_ROWS } else { 1 };
        let by_columns = shares > sequences.div_ceil(rows_wanted);
        let worthwhile = context.tasks_for((weights / S::LANES).saturating_mul(self.time * sequences)).min(threads);
        let wanted = if by_columns { 1 } else { worthwhile.div_ceil(directions).min(self.batch) };
        let blocks = self.batch.div_ceil(MOST_ROWS).next_multiple_of(wanted);

        let tasks = directions * blocks;
        let runs = if by_columns || worthwhile == 1 { 1 } else { tasks };
        context.for_each(runs, |run, scratch| {
            for number in share(tasks, runs, run) {
                let direction = number / blocks;
                let task = Task {
                    direction,
                    rows: share(self.batch, blocks, number % blocks),
                    panels: &panels[direction * weights..][..weights],
                    shares: if by_columns { shares } else { 1 },
                };
                self.run_task(context, &task, scratch);
            }
        });
    }
}
