//! Cuts GEMMs into tasks, each a block of rows by a block of panels.

use std::ops::Range;

use crate::context::{Context, Scratch, share, tasks_for};
use crate::simd::Simd;

/// The most rows and columns of a task. They bound its scratch memory.
pub const MAX_ROWS: usize = 258;
pub const MAX_COLUMNS: usize = 256;
/// From so many rows on, a thread computes for longer than it takes to read the weights.
pub const COMPUTE_BOUND_ROWS: usize = 64;

#[derive(Clone, Copy)]
pub enum Grain {
    /// Any rows will do.
    Fine,
    /// Each block of rows expands the weights anew, so there are as few as will keep the threads busy.
    Columns,
    /// Rows go in multiples of this. Each task lays out its operands anew, so tasks are few.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    Squares(usize),
}

/// Runs `body` in parallel on blocks of a batch of GEMMs. It gets the GEMM's number, rows and panels.
pub fn for_each_block<S: Simd>(
    context: &Context<S>,
    grain: Grain,
    shape @ [batches, height, width, _]: [usize; 4],
    body: impl Fn(usize, Range<usize>, Range<usize>, &mut Scratch) + Sync,
) {
    let unit = if let Grain::Squares(side) = grain { side } else { 1 };
    let [row_blocks, column_blocks] = blocks::<S>(grain, shape, context.pool.threads());
    context.for_each(batches * row_blocks * column_blocks, |task, scratch| {
        let (batch, block) = (task / (row_blocks * column_blocks), task % (row_blocks * column_blocks));
        // Neighbouring tasks, which one thread takes, share the larger operand.
        let by_rows = !matches!(grain, Grain::Columns) && shares_rows([height, width], context.pool.threads());
        let (row_block, column_block) = match by_rows {
            true => (block / column_blocks, block % column_blocks),
            false => (block % row_blocks, block / row_blocks),
        };
        let units = share(height.div_ceil(unit), row_blocks, row_block);
        let rows = units.start * unit..height.min(units.end * unit);
        body(batch, rows, share(width.div_ceil(S::PANEL), column_blocks, column_block), scratch);
    });
}

/// Whether threads take rows of a GEMM rather than columns. Then each finds its rows in its own cache, as the kernels
/// before and after do too, but reads all the weights.
pub fn shares_rows([height, width]: [usize; 2], threads: usize) -> bool {
    height >= width || height >= COMPUTE_BOUND_ROWS * threads
}

/// How many blocks to cut the rows and the panels into: enough for the threads, with the least rereading.
fn blocks<S: Simd>(grain: Grain, [batches, height, width, k]: [usize; 4], threads: usize) -> [usize; 2] {
    let panels = width.div_ceil(S::PANEL);
    let cost = (height + S::TILE_ROWS).saturating_mul((batches * panels * S::PANEL).saturating_mul(k)) / (2 * S::LANES);
    let fewest_columns = width.div_ceil(MAX_COLUMNS);
    let (wanted, fewest_rows, tile_rows) = match grain {
        Grain::Fine => (tasks_for(cost, threads), height.div_ceil(MAX_ROWS), S::TILE_ROWS),
        Grain::Columns => {
            let tasks = tasks_for(cost, threads);
            let rows = height.div_ceil(MAX_ROWS).max(tasks.min(threads).div_ceil(batches * panels)).min(height);
            return [rows, tasks.div_ceil(batches * rows).clamp(fewest_columns, panels)];
        }
        Grain::Squares(side) => {
            let fewest_rows = height.div_ceil(MAX_ROWS / side * side);
            let even = (batches * fewest_rows * fewest_columns).next_multiple_of(threads);
            (tasks_for(cost, threads).min(even), fewest_rows, side)
        }
    };
    let wanted = wanted.div_ceil(batches);
    let parts = if batches == 1 && height < width && shares_rows([height, width], threads) { threads } else { 1 };
    let fewest_rows = fewest_rows.next_multiple_of(parts);
    let most_rows = wanted.min(height.div_ceil(tile_rows)).max(fewest_rows);
    let candidates = (fewest_rows..=most_rows)
        .step_by(parts)
        .map(|rows| [rows, wanted.div_ceil(rows).clamp(fewest_columns, panels)]);
    // Weights come from main memory and rows from a cache, so rereading weights counts double.
    let burden =
        |&[rows, columns]: &[usize; 2]| (wanted.saturating_sub(rows * columns), 2 * rows * width + columns * height);
    candidates.min_by_key(burden).expect("there is at least one row")
}
