//! Matmul by weights in blocks. The activations are quantised first, in tiles of rows that stay in a core's cache.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use tensorweft_compiler::Access;
use tensorweft_graph::{Result, Sizes};

use super::Bound;
use super::matmul::loader;
use crate::context::{Context, Shared, TASKS_PER_THREAD, chunks, share};
use crate::epilogue::Epilogue;
use crate::gemm::MAX_COLUMNS;
use crate::gemm::blocks::{BlockWeights, Record, STEP, panel_width, quantise};
use crate::interpreter::{Formula, Tile};
use crate::simd::Simd;

const TILE_ROWS: usize = 64;
/// Added to the pitch of the sums, or their rows would share a few sets of the cache.
const PADDING: usize = 16;
/// In products. A second thread pays from the first on; past the second, a thread's share is cut up for others to help with.
const SHARED_FROM: usize = 1 << 15;
const TASK_PRODUCTS: usize = 1 << 21;

pub struct BlockMatMul {
    activations: Formula,
    rows: usize,
    weights: Arc<BlockWeights>,
    epilogue: Epilogue,
}

impl BlockMatMul {
    pub fn new(a: &Access, weights: Arc<BlockWeights>, epilogue: Epilogue, sizes: &Sizes) -> Result<Self> {
        let rows = a.view.count().size_at(sizes)? / weights.k;
        Ok(Self { activations: loader(a, sizes)?, rows, weights, epilogue })
    }

    fn steps(&self) -> usize {
        self.weights.k / STEP
    }

    fn tile(&self, number: usize) -> Range<usize> {
        number * TILE_ROWS..self.rows.min((number + 1) * TILE_ROWS)
    }

    fn quantise<S: Simd>(&self, context: &Context<S>, records: &mut [Record]) {
        let (k, steps, records) = (self.weights.k, self.steps(), Shared::new(records));
        context.for_ranges(self.rows, k, |rows, scratch| {
            let [copy] = scratch.floats.take([k]);
            for row in rows {
                let values = self.activations.row(context, row).unwrap_or_else(|| {
                    self.activations.fill(context, row * k, k, copy, &mut scratch.registers);
                    copy
                });
                let tile = self.tile(row / TILE_ROWS);
                quantise(context.simd, &self.weights, &values[..k], |step, record| {
                    let place = records.part(tile.start * steps + step * tile.len() + row - tile.start, 1);
                    // SAFETY: each record belongs to one row, and each row to one task.
                    unsafe { place.as_mut_slice()[0] = record };
                });
            }
        });
    }
}

impl<S: Simd> Bound<S> for BlockMatMul {
    fn workspace(&self) -> usize {
        self.rows * self.steps() * Record::FLOATS
    }

    fn run(&self, context: &Context<S>, workspace: &mut [f32]) {
        let records = bytemuck::cast_slice_mut(&mut workspace[..Bound::<S>::workspace(self)]);
        self.quantise(context, records);
        let (weights, width, threads) = (&*self.weights, panel_width::<S>(), context.pool.threads());
        let tiles = self.rows.div_ceil(TILE_ROWS);
        let products = self.rows.saturating_mul(weights.k * weights.columns);
        let per_thread = (products / (threads * TASK_PRODUCTS)).clamp(1, TASKS_PER_THREAD);
        let tasks = if products < SHARED_FROM || threads == 1 { 1 } else { threads * per_thread };
        let parts = tasks.div_ceil(tiles).min(weights.panels());
        context.for_each(tiles * parts, |task, scratch| {
            let rows = self.tile(task / parts);
            let records = (&records[rows.start * self.steps()..rows.end * self.steps()], rows.len());
            for panels in chunks(share(weights.panels(), parts, task % parts), MAX_COLUMNS / width) {
                let columns = panels.start * width..weights.columns.min(panels.end * width);
                let tile = Tile { rows: rows.clone(), columns };
                let pitch = panels.len() * width + PADDING;
                let [sums, results] = scratch.floats.take([rows.len() * pitch, self.epilogue.scratch_len(tile.len())]);
                sums.fill(0.0);
                for (at, panel) in panels.enumerate() {
                    weights.multiply(context.simd, panel, records, &mut sums[at * width..], pitch);
                }
                self.epilogue.produce(context, &tile, results, &mut scratch.registers, |target| {
                    target.fill(context.simd, sums, pitch)
                });
            }
        });
    }
}
