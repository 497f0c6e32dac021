//! Convs whose groups are one vector wide. A GEMM for each would use one vector of each panel, and walk the whole input
//! for one cache line of each pixel. Here a tile spans a panel's groups, and each vector broadcasts its own group's input.

#![allow(unsafe_code)]

use std::sync::Arc;

use tensorweft_compiler::{Access, BufferId};
use tensorweft_graph::{Result, Sizes, Window};

use super::Bound;
use super::windows::{Border, windows};
use crate::block::Block;
use crate::context::Context;
use crate::epilogue::{Epilogue, Target};
use crate::gemm::{Grain, MAX_ROWS, for_each_block};
use crate::interpreter::Tile;
use crate::simd::Simd;
use crate::strided::Strided;

const TILE_ROWS: usize = 5;

pub struct VectorGroups {
    input: BufferId,
    groups: usize,
    /// Its first rows are the windows of the first group.
    left: Strided,
    taps: Vec<usize>,
    border: Border,
    filter: Arc<Block>,
    epilogue: Epilogue,
}

/// What a task reads, from its first group on.
struct Operands<'a> {
    input: &'a [f32],
    windows: &'a [usize],
    taps: &'a [usize],
    panels: &'a [f32],
}

impl VectorGroups {
    pub fn new(
        x: &Access,
        window: &Window,
        groups: usize,
        filter: Arc<Block>,
        epilogue: Epilogue,
        sizes: &Sizes,
    ) -> Result<Self> {
        let (left, taps, border) = windows(x, window, groups, sizes)?;
        Ok(Self { input: x.buffer, groups, left, taps, border, filter, epilogue })
    }
}

impl<S: Simd> Bound<S> for VectorGroups {
    fn workspace(&self) -> usize {
        self.border.copy_len()
    }

    fn run(&self, context: &Context<S>, workspace: &mut [f32]) {
        let input = self.border.padded(context, context.read(self.input), workspace);
        let (channels, k) = (self.groups * S::LANES, self.taps.len() * S::LANES);
        let shape = [1, self.left.row_count() / self.groups, channels, k];
        for_each_block(context, Grain::Fine, shape, |_, rows, panels, scratch| {
            let mut starts = [0; MAX_ROWS];
            self.left.row_starts(rows.start, &mut starts[..rows.len()]);
            let operands = Operands {
                input: &input[panels.start * S::PANEL..],
                windows: &starts[..rows.len()],
                taps: &self.taps,
                panels: &self.filter.floats()[panels.start * k * S::PANEL..][..panels.len() * k * S::PANEL],
            };
            let tile = Tile { rows, columns: panels.start * S::PANEL..channels.min(panels.end * S::PANEL) };
            let [results] = scratch.floats.take([self.epilogue.scratch_len(tile.len())]);
            let fill = |target: &Target| operands.fill(context.simd, target);
            self.epilogue.produce(context, &tile, results, &mut scratch.registers, fill);
        });
    }
}

impl Operands<'_> {
    fn fill<S: Simd>(&self, simd: S, target: &Target) {
        let furthest = |offsets: &[usize]| offsets.iter().copied().max().unwrap_or(0);
        assert!(furthest(self.windows) + furthest(self.taps) + target.columns <= self.input.len());
        assert!(target.columns.next_multiple_of(S::PANEL) * self.taps.len() * S::LANES <= self.panels.len());
        assert!(self.windows.len() == target.rows && target.columns.is_multiple_of(S::LANES));
        let mut column = 0;
        while column < target.columns {
            let is_tall = target.rows >= TILE_ROWS;
            // SAFETY: the assertions cover each read, and a strip ends where its panel or the target does.
            column += unsafe {
                match (target.columns - column) / S::LANES {
                    4.. if is_tall && const { S::TILE_VECTORS == 4 } => {
                        self.strip::<S, TILE_ROWS, 4>(simd, target, column)
                    }
                    2.. if is_tall => self.strip::<S, TILE_ROWS, 2>(simd, target, column),
                    _ if is_tall => self.strip::<S, TILE_ROWS, 1>(simd, target, column),
                    _ => self.strip::<S, 1, 1>(simd, target, column),
                }
            };
        }
    }

    /// Fills `V` groups in all rows, and gives their columns.
    ///
    /// # Safety
    /// The groups lie in the target and in one panel, the target has at least `M` rows, and all operands are readable.
    unsafe fn strip<S: Simd, const M: usize, const V: usize>(&self, simd: S, target: &Target, column: usize) -> usize {
        let panel = column / S::PANEL * self.taps.len() * S::LANES * S::PANEL + column % S::PANEL;
        simd.run(
            #[inline(always)]
            // SAFETY: the caller vouches for every address.
            || unsafe {
                // The last tile may overlap the one before.
                for top in (0..target.rows).step_by(M).map(|top| top.min(target.rows - M)) {
                    target.prefetch::<S, M, V>(simd, [top, column]);
                    let rows: [_; M] =
                        std::array::from_fn(|row| self.input.as_ptr().add(self.windows[top + row] + column));
                    let mut weights = self.panels.as_ptr().add(panel);
                    let mut acc = [[simd.splat(0.0); V]; M];
                    for &tap in self.taps {
                        for at in tap..tap + S::LANES {
                            for vector in 0..V {
                                let weight = simd.load(weights.add(vector * S::LANES), S::LANES);
                                for (acc, row) in acc.iter_mut().zip(rows) {
                                    let x = simd.splat(*row.add(at).add(vector * S::LANES));
                                    acc[vector] = simd.mul_add(x, weight, acc[vector]);
                                }
                            }
                            weights = weights.wrapping_add(S::PANEL);
                        }
                    }
                    target.store(simd, acc, [top, column], S::LANES, false);
                }
            },
        );
        V * S::LANES
    }
}
