//! Matrix products, for matmul and conv alike: splits one into tasks, each a block of rows by a block of panels.

mod block;
pub mod bytes;
mod levels;
mod micro;
mod pack;
mod stored;

use std::ops::Range;
use std::sync::Arc;

pub use block::{Left, multiply};
pub use levels::Levels;
pub use pack::Panels;
pub use stored::Stored;
use tensorweft_compiler::BufferId;

use crate::context::{Context, Scratch, share, tasks_for};
use crate::epilogue::Epilogue;
use crate::interpreter::Tile;
use crate::simd::Simd;
use crate::strided::Strided;

/// The most rows and columns of a task. They bound its scratch memory.
pub const MAX_ROWS: usize = 258;
pub const MAX_COLUMNS: usize = 256;

/// The most floats of panels that are packed for all tasks at once.
const MAX_SHARED: usize = 1 << 24;

/// Where panels come from.
pub enum Right {
    /// They were packed at load, and start here.
    Packed(usize),
    /// They are packed from this buffer: once in the workspace if many rows use them, and else by each task.
    Buffer(BufferId),
    /// Each task makes its own from these.
    Levels(Arc<Levels>),
}

pub struct Gemm {
    /// Its rows are those of each matrix of the batch in turn; its columns are one segment.
    pub left: Strided,
    pub segments: Vec<usize>,
    pub panels: Panels,
    pub right: Right,
    pub epilogue: Epilogue,
    /// Whether the batch's results lie side by side, as a conv's groups do, rather than one below another.
    pub side_by_side: bool,
}

impl Gemm {
    /// The floats that [`Gemm::run`] needs.
    pub fn workspace(&self) -> usize {
        let shared = self.left.row_count() / self.panels.batches > MAX_ROWS && self.panels.len() <= MAX_SHARED;
        if shared && matches!(self.right, Right::Buffer(_)) { self.panels.len() } else { 0 }
    }

    pub fn run<S: Simd>(&self, context: &Context<S>, data: &[f32], workspace: &mut [f32]) {
        let ready = match (&self.right, &mut workspace[..self.workspace()]) {
            (Right::Packed(start), _) => Some(&context.packed[*start..]),
            (Right::Buffer(buffer), room @ [_, ..]) => {
                context.fill_parts(room, self.panels.panel_len(), |own, out| {
                    self.panels.pack(context.simd, context.read(*buffer), own, out)
                });
                Some(&*room)
            }
            _ => None,
        };
        let Self { panels, epilogue, .. } = self;
        let height = self.left.row_count() / panels.batches;
        for_each_block(
            context,
            [panels.batches, height, panels.columns(), panels.depth],
            |batch, rows, own, scratch| {
                let columns = own.start * S::PANEL..panels.columns().min(own.end * S::PANEL);
                let (down, across) =
                    if self.side_by_side { (0, batch * panels.columns()) } else { (batch * height, 0) };
                let tile = Tile {
                    rows: down + rows.start..down + rows.end,
                    columns: across + columns.start..across + columns.end,
                };
                let mut offsets = [0; MAX_ROWS];
                for (offset, row) in offsets.iter_mut().zip(rows.clone()) {
                    *offset = self.left.at(batch * height + row, 0).max(0) as usize;
                }
                let left =
                    Left { data, rows: &offsets[..rows.len()], segments: &self.segments, run: self.left.columns };
                if let (Right::Levels(levels), [row], [0]) = (&self.right, left.rows, left.segments) {
                    let [results, sums] = scratch.floats.take([epilogue.scratch_len(tile.len()), own.len() * S::PANEL]);
                    levels.multiply_row(context.simd, &data[*row..][..left.run], own, sums);
                    return epilogue.produce(context, &tile, results, &mut scratch.registers, |target| {
                        target.fill(context.simd, sums, 0)
                    });
                }
                let (first, len) = (batch * panels.per_matrix() + own.start, own.len() * panels.panel_len());
                let packing = if ready.is_some() { 0 } else { len };
                let [results, packed] = scratch.floats.take([epilogue.scratch_len(tile.len()), packing]);
                let packed = match (ready, &self.right) {
                    (Some(all), _) => &all[first * panels.panel_len()..][..len],
                    (_, Right::Packed(_)) => unreachable!("they are ready"),
                    (_, Right::Buffer(buffer)) => {
                        panels.pack(context.simd, context.read(*buffer), first..first + own.len(), packed);
                        packed
                    }
                    (_, Right::Levels(levels)) => {
                        levels.expand(context.simd, own, packed);
                        packed
                    }
                };
                epilogue.produce(context, &tile, results, &mut scratch.registers, |target| {
                    multiply(context.simd, &left, packed, target);
                });
            },
        );
    }
}

/// Runs `body` in parallel on blocks of a batch of products. It gets the product's number, rows and panels.
pub fn for_each_block<S: Simd>(
    context: &Context<S>,
    shape @ [batches, height, width, _]: [usize; 4],
    body: impl Fn(usize, Range<usize>, Range<usize>, &mut Scratch) + Sync,
) {
    let [row_blocks, column_blocks] = blocks::<S>(shape, context.pool.threads());
    context.for_each(batches * row_blocks * column_blocks, |task, scratch| {
        let (batch, block) = (task / (row_blocks * column_blocks), task % (row_blocks * column_blocks));
        // Neighbouring tasks, which one thread takes, share the larger operand.
        let (row_block, column_block) = match height >= width {
            true => (block / column_blocks, block % column_blocks),
            false => (block % row_blocks, block / row_blocks),
        };
        body(
            batch,
            share(height, row_blocks, row_block),
            share(width.div_ceil(S::PANEL), column_blocks, column_block),
            scratch,
        );
    });
}

/// How many blocks to cut the rows and the panels into: enough for the threads, with the least rereading.
fn blocks<S: Simd>([batches, height, width, depth]: [usize; 4], threads: usize) -> [usize; 2] {
    let panels = width.div_ceil(S::PANEL);
    let cost =
        (height + S::TILE_ROWS).saturating_mul((batches * panels * S::PANEL).saturating_mul(depth)) / (2 * S::LANES);
    let wanted = tasks_for(cost, threads).div_ceil(batches);
    let (fewest_rows, fewest_columns) = (height.div_ceil(MAX_ROWS), width.div_ceil(MAX_COLUMNS));
    let most_rows = wanted.min(height.div_ceil(S::TILE_ROWS)).max(fewest_rows);
    let candidates = (fewest_rows..=most_rows).map(|rows| [rows, wanted.div_ceil(rows).clamp(fewest_columns, panels)]);
    // Weights come from main memory and rows from a cache, so rereading weights counts double.
    let burden =
        |&[rows, columns]: &[usize; 2]| (wanted.saturating_sub(rows * columns), 2 * rows * width + columns * height);
    candidates.min_by_key(burden).expect("there is at least one row")
}
