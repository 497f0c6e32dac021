//! Matrix products, for matmul and conv alike: splits one into tasks, each a block of rows by a block of panels.

#[cfg(target_arch = "x86_64")]
mod bf16;
mod block;
pub mod bytes;
mod cut;
mod levels;
mod micro;
mod pack;
mod stored;
mod way;

use std::sync::Arc;

pub use block::{Left, multiply};
pub use cut::{Grain, MAX_COLUMNS, MAX_ROWS, OWN_ROWS, for_each_block, shares_rows};
pub use levels::Levels;
pub use pack::Panels;
pub use stored::Stored;
use tensorweft_compiler::BufferId;
pub use way::Way;

use crate::context::Context;
use crate::epilogue::Epilogue;
use crate::interpreter::Tile;
use crate::simd::Simd;
use crate::strided::Strided;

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

impl Right {
    /// All the panels of float matrices: those from load, or else packed into `room` now.
    pub fn all_panels<'a, S: Simd>(&self, context: &Context<'a, S>, panels: &Panels, room: &'a mut [f32]) -> &'a [f32] {
        match self {
            Self::Packed(start) => &context.packed[*start..],
            Self::Buffer(buffer) => {
                let room = &mut room[..panels.len()];
                context.fill_parts(room, panels.panel_len(), |own, out| {
                    panels.pack(context.simd, context.read(*buffer), own, out)
                });
                room
            }
            Self::Levels(_) => unreachable!("quantised weights are expanded by each task"),
        }
    }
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
        let is_shared = matches!(self.right, Right::Packed(_)) || self.workspace() > 0;
        let ready = is_shared.then(|| self.right.all_panels(context, &self.panels, workspace));
        let Self { panels, epilogue, .. } = self;
        let height = self.left.row_count() / panels.batches;
        let way = Way::choose(context.simd, [height, panels.columns(), self.segments.len(), self.left.columns]);
        for_each_block(
            context,
            way.grain(),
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
                self.left.row_starts(batch * height + rows.start, &mut offsets[..rows.len()]);
                let left =
                    Left { data, rows: &offsets[..rows.len()], segments: &self.segments, run: self.left.columns };
                if let (Right::Levels(levels), 1, [row], [0]) = (&self.right, height, left.rows, left.segments) {
                    let [results, sums] = scratch.floats.take([epilogue.scratch_len(tile.len()), own.len() * S::PANEL]);
                    levels.multiply_row(context.simd, &data[*row..][..left.run], own, sums);
                    return epilogue.produce(context, &tile, results, &mut scratch.registers, |target| {
                        target.fill(context.simd, sums, 0)
                    });
                }
                let (first, len) = (batch * panels.per_matrix() + own.start, own.len() * panels.panel_len());
                let packing = if ready.is_some() { 0 } else { len };
                let [results, packed, room] =
                    scratch.floats.take([epilogue.scratch_len(tile.len()), packing, way.scratch_len(rows.len())]);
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
                    way.multiply(&left, packed, target, room);
                });
            },
        );
    }
}
