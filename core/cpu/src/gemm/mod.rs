//! GEMM, for matmul and conv alike: splits one into tasks, each a block of rows by a block of panels.

#[cfg(target_arch = "x86_64")]
mod bf16;
mod block;
pub mod blocks;
pub mod bytes;
mod cut;
mod dispatch;
pub mod give_back;
mod micro;
mod pack;
mod quantised;
mod stored;

use std::sync::Arc;

pub use block::{Left, multiply};
pub use cut::{COMPUTE_BOUND_ROWS, Grain, MAX_COLUMNS, MAX_ROWS, for_each_block, shares_rows};
pub use dispatch::GemmDispatch;
pub use pack::Panels;
pub use quantised::QuantisedWeights;
pub use stored::Stored;
use tensorweft_compiler::BufferId;

use crate::block::Block;
use crate::context::Context;
use crate::epilogue::Epilogue;
use crate::interpreter::Tile;
use crate::kernels::windows::TapReach;
use crate::simd::Simd;
use crate::strided::Strided;

/// The most floats of panels that are packed for all tasks at once.
const MAX_SHARED: usize = 1 << 24;

/// Where panels come from.
pub enum Right {
    /// They were prepacked at load.
    Packed(Arc<Block>),
    /// They are packed from this buffer: once in the workspace if many rows use them, and else by each task.
    Buffer(BufferId),
    /// Each task makes its own from these.
    QuantisedWeights(Arc<QuantisedWeights>),
}

impl Right {
    /// All the panels of float matrices: those from load, or else packed into `room` now.
    pub fn all_panels<'a, S: Simd>(
        &'a self,
        context: &Context<'a, S>,
        panels: &Panels,
        room: &'a mut [f32],
    ) -> &'a [f32] {
        match self {
            Self::Packed(block) => block.floats(),
            Self::Buffer(buffer) => {
                let room = &mut room[..panels.len()];
                context.fill_parts(room, panels.panel_len(), |panel_range, out| {
                    panels.pack(context.simd, context.read(*buffer), panel_range, out)
                });
                room
            }
            Self::QuantisedWeights(_) => unreachable!("quantised weights are expanded by each task"),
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
    /// Of a conv whose windows reach into its padding.
    pub reach: Option<TapReach>,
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
        let dispatch =
            GemmDispatch::choose(context.simd, height, panels.columns(), self.segments.len(), self.left.columns);
        let grain = match (dispatch.grain(), &self.right) {
            (Grain::Fine, Right::QuantisedWeights(_)) => Grain::Columns,
            (grain, _) => grain,
        };
        for_each_block(
            context,
            grain,
            [panels.batches, height, panels.columns(), panels.k],
            |batch, rows, panel_range, scratch| {
                let columns = panel_range.start * S::PANEL..panels.columns().min(panel_range.end * S::PANEL);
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
                if let (Right::QuantisedWeights(quants), 1, [row], [0]) =
                    (&self.right, height, left.rows, left.segments)
                {
                    let [results, acc] =
                        scratch.floats.take([epilogue.scratch_len(tile.len()), panel_range.len() * S::PANEL]);
                    quants.gemv(context.simd, &data[*row..][..left.run], panel_range, acc);
                    return epilogue.produce(context, &tile, results, &mut scratch.registers, |target| {
                        target.fill(context.simd, acc, 0)
                    });
                }
                let first = batch * panels.per_matrix() + panel_range.start;
                let len = panel_range.len() * panels.panel_len();
                let packing = if ready.is_some() { 0 } else { len };
                let [results, packed, room] =
                    scratch.floats.take([epilogue.scratch_len(tile.len()), packing, dispatch.scratch_len(rows.len())]);
                let upcoming = match &self.right {
                    Right::QuantisedWeights(quants) => Some(quants.upcoming(panel_range.end)),
                    _ => None,
                };
                let packed = match (ready, &self.right) {
                    (Some(all), _) => &all[first * panels.panel_len()..][..len],
                    (_, Right::Packed(_)) => unreachable!("they are ready"),
                    (_, Right::Buffer(buffer)) => {
                        panels.pack(context.simd, context.read(*buffer), first..first + panel_range.len(), packed);
                        packed
                    }
                    (_, Right::QuantisedWeights(quants)) => {
                        quants.expand(context.simd, panel_range, packed);
                        packed
                    }
                };
                let needed = self.reach.as_ref().and_then(|reach| reach.needed_by(rows));
                let is_needed = |segment: usize| needed.as_ref().is_none_or(|needed| needed[segment]);
                epilogue.produce(context, &tile, results, &mut scratch.registers, |target| {
                    dispatch.multiply(&left, packed, target, &is_needed, upcoming, room);
                });
            },
        );
    }
}
