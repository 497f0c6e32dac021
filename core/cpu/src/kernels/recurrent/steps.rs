//! What the forward and the backward pass share: each step's GEMM with packed weights, and the threads' tasks.
//!
//! Directions and sequences are independent, so threads share those out and never meet. Where there are too few for a
//! large cell, threads share out the columns of each step's GEMM instead.

use std::ops::Range;

use tensorweft_compiler::{Access, BufferId};
use tensorweft_graph::{Result, Sizes};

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

pub type Operand = (BufferId, Strided);

pub struct Steps {
    pub operands: Vec<Operand>,
    panels: Panels,
    right: Right,
    pub time: usize,
    pub batch: usize,
    pub directions: usize,
    pub units: usize,
    /// The distance between gates in a row of accumulators, and between rows.
    pub gate_stride: usize,
    pub row_stride: usize,
}

/// One direction of some sequences.
pub struct Task<'a> {
    pub direction: usize,
    pub rows: Range<usize>,
    panels: &'a [f32],
    /// The threads that share each GEMM.
    shares: usize,
}

/// The sequences of a task that one step's mask lets through, counted from the task's first.
pub struct LiveRows {
    rows: [usize; MOST_ROWS],
    count: usize,
}

impl LiveRows {
    pub fn rows(&self) -> &[usize] {
        &self.rows[..self.count]
    }
}

impl Steps {
    /// The first of `operands` is `[time, batch, directions, _, units]`.
    pub fn new<S: Simd>(operands: &[Access], (panels, right): (Panels, Right), sizes: &Sizes) -> Result<Self> {
        let [time, batch, directions, _, units] = sizes_of(&operands[0].view.shape, sizes)?[..] else {
            unreachable!("the first operand has five axes")
        };
        let mut bound = Vec::new();
        for operand in operands {
            bound.push((operand.buffer, Strided::new(&operand.view, sizes)?));
        }
        let matrices = panels.batches / directions;
        let padded = panels.per_matrix() * S::PANEL;
        let gate_stride = if matrices == 1 { units } else { padded };
        let row_stride = matrices * padded;
        Ok(Self { operands: bound, panels, right, time, batch, directions, units, gate_stride, row_stride })
    }

    pub fn workspace(&self) -> usize {
        if matches!(self.right, Right::Buffer(_)) { self.panels.len() } else { 0 }
    }

    /// The number of a task's sequence among all of `[time, batch, directions]`.
    pub fn place(&self, task: &Task, now: usize, task_row: usize) -> usize {
        (now * self.batch + task.rows.start + task_row) * self.directions + task.direction
    }

    pub fn live_rows<S>(&self, context: &Context<S>, task: &Task, mask: Option<&Operand>, now: usize) -> LiveRows {
        let mut live = LiveRows { rows: [0; MOST_ROWS], count: 0 };
        for (task_row, row) in task.rows.clone().enumerate() {
            if mask.is_none_or(|(buffer, view)| context.read::<i32>(*buffer)[view.at(now, row) as usize] != 0) {
                live.rows[live.count] = task_row;
                live.count += 1;
            }
        }
        live
    }

    /// Multiplies the live rows of `left`, and fills the columns of `gates` in as many rows of `acc`, from its first.
    pub fn gemm<S: Simd>(
        &self,
        context: &Context<S>,
        task: &Task,
        step: usize,
        (left, live): (&[f32], &LiveRows),
        gates: Range<usize>,
        acc: &mut [f32],
    ) {
        if live.count == 0 {
            return;
        }
        let starts = live.rows.map(|row| row * self.panels.k);
        let left = Left { data: left, rows: &starts[..live.count], segments: &[0], run: self.panels.k };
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

    pub fn for_each_task<S: Simd>(
        &self,
        context: &Context<S>,
        workspace: &mut [f32],
        run_task: &(dyn Fn(&Task, &mut Scratch) + Sync),
    ) {
        let panels = self.right.all_panels(context, &self.panels, workspace);
        let directions = self.directions;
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
                run_task(&task, scratch);
            }
        });
    }
}

/// Fills `out` with a row of an operand.
pub fn copy_row<S>(context: &Context<S>, (buffer, view): &Operand, row: usize, out: &mut [f32]) {
    let data = context.read::<f32>(*buffer);
    let start = view.at(row, 0);
    if view.column_stride == 1 {
        return out.copy_from_slice(&data[start as usize..][..out.len()]);
    }
    for (column, out) in out.iter_mut().enumerate() {
        *out = data[(start + column as isize * view.column_stride) as usize];
    }
}
