//! Matmul and 1×1 conv of halves on Hopper's `wgmma`, fed by its tensor memory accelerator (TMA).
//!
//! Two warpgroups each keep 64 rows of a tile of 128 rows. Edges need no tests, since TMA gives zeros there.
//!
//! The tensor cores are kept busy during an epilogue in one of two ways. A multiprocessor holds two workgroups of a
//! narrow tile, so one multiplies while the other stores. It holds only one of the widest, so that kernel is persistent:
//! a workgroup takes tile after tile, and runs each one's epilogue in slices, under the MMAs of the next.

mod operands;
mod pipeline;
mod staging;

use tensorweft_compiler::{Kernel, Plan};
use tensorweft_graph::{DType, Dim, Result, Sizes};

use self::operands::Side;
use self::pipeline::Pipeline;
use self::staging::Staging;
use super::epilogue;
use crate::generate::Grid;
use crate::generate::context::Context;
use crate::generate::gemm::{GemmProblem, WorkTile};
use crate::generate::index::div_ceil;
use crate::ir::{Mma, Unit, Val};
use crate::tensor_map::Mapped;

const ROWS: u32 = 128;
const THREADS: u32 = 256;
const WARP: u32 = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::generate) struct Tile {
    columns: u32,
}

impl Tile {
    pub(in crate::generate) const CANDIDATES: [Self; 3] =
        [Self { columns: 256 }, Self { columns: 128 }, Self { columns: 64 }];

    pub(in crate::generate) fn size(self) -> [u32; 2] {
        [ROWS, self.columns]
    }

    fn is_widest(self) -> bool {
        self == Self::CANDIDATES[0]
    }
}

/// Whether this generator can take the kernel. It goes by the true sizes, since TMA needs aligned strides.
pub(in crate::generate) fn takes(plan: &Plan, kernel: &Kernel, sizes: &Sizes) -> Result<bool> {
    let Some(sides) = Side::both(&kernel.work) else { return Ok(false) };
    let [dtype, other] = sides.each_ref().map(|side| plan.buffer(side.buffer()).dtype);
    let mut fits = dtype == other && matches!(dtype, DType::F16 | DType::BF16);
    for side in sides {
        fits &= Mapped::fits(&side.view(), sizes)?;
    }
    Ok(fits)
}

pub(in crate::generate) fn generate(cx: &Context<'_>, problem: &GemmProblem, tile: Tile, name: &'static str) -> Grid {
    // The partial sums of split-K are f32, which would not fit beside the stages.
    let is_persistent = tile.is_widest() && cx.form.split_k == 1;
    let groups = if is_persistent { persistent(cx, problem, tile) } else { one_tile_each(cx, problem, tile) };
    Grid { name, threads: THREADS, groups }
}

/// Returns the number of workgroups, as does [`persistent`].
fn one_tile_each(cx: &Context<'_>, problem: &GemmProblem, tile: Tile) -> Dim {
    let b = cx.b;
    let work_tile = problem.work_tile(cx, ROWS, tile.columns);
    // A multiprocessor has 227 KiB, for one workgroup of the widest tile or two of another.
    let stages = if tile.columns == 128 { 3 } else { 4 };
    let pipeline = Pipeline::new(cx, tile, stages, epilogue::words(THREADS / WARP, tile.columns));
    let blocks = b.dim(&div_ceil(&work_tile.k_len, pipeline::BLOCK_K));
    let fetch = |block| b.when(Val::below(block, blocks), || pipeline.fetch(block, &work_tile, block));

    pipeline.start(&fetch);
    pipeline.clear_accumulators();
    b.repeat(blocks, |block| pipeline.multiply(block, &fetch));
    let accumulators = pipeline.accumulators();
    epilogue::run(
        Mma { unit: Unit::Ampere, dtype: pipeline.dtype },
        pipeline.memory,
        &[accumulators],
        |row, column, quad| {
            finish(cx, problem, &work_tile, [row, column], &pipeline.checked(quad));
        },
    );
    work_tile.groups
}

fn persistent<'b>(cx: &Context<'b>, problem: &GemmProblem, tile: Tile) -> Dim {
    const STAGES: u32 = 3;
    let b = cx.b;
    let tiles = problem.work_tile(cx, ROWS, tile.columns).groups;
    // A known-answer check is small, and must still go from one tile to the next.
    let cores = if cx.can.on_trial { 1 } else { cx.can.cores() };
    let groups = tiles.known().map_or(cores, |tiles| tiles.clamp(1, cores.into()) as u32);
    let group_tiles = (b.dim(&tiles) + (groups - 1) - b.group()) / groups;
    let work_tile_at = |round: Val<'b>| problem.work_tile_at(cx, round * groups + b.group(), ROWS, tile.columns);

    let staged_from = Pipeline::words(tile, STAGES);
    let pipeline = Pipeline::new(cx, tile, STAGES, staged_from + Staging::words(tile.columns));
    let staging = Staging::new(b, pipeline.memory, staged_from, pipeline.dtype, tile.columns);
    let blocks = b.dim(&div_ceil(&problem.k, pipeline::BLOCK_K));
    // The stages run on from one tile to the next, so a tile's first blocks load while the one before it ends.
    let fetch = |step: Val<'b>| {
        let round = step / blocks;
        b.when(round.below(group_tiles), || pipeline.fetch(step, &work_tile_at(round), step % blocks));
    };
    let finish_slice = |work_tile: &WorkTile<'b>, slice: Val<'b>| {
        let (place, quad) = staging.load(slice);
        finish(cx, problem, work_tile, place, &pipeline.checked(&quad));
    };

    pipeline.start(&fetch);
    let slices_a_block = (blocks + (staging.slices() - 1)) / blocks;
    b.repeat(group_tiles, |round| {
        let previous = work_tile_at(round - 1);
        pipeline.clear_accumulators();
        b.repeat(blocks, |block| {
            pipeline.multiply(round * blocks + block, &fetch);
            let first = (block * slices_a_block).min(staging.slices());
            let count = round.above(0).select(slices_a_block.min(b.u32(staging.slices()) - first), 0);
            b.repeat(count, |slice| finish_slice(&previous, first + slice));
        });
        let accumulators = pipeline.accumulators();
        // Every thread has read the previous results by then. The next block's barrier publishes these.
        b.barrier();
        staging.store(&accumulators);
    });
    b.barrier();
    let last = work_tile_at(group_tiles - 1);
    b.when(group_tiles.above(0), || b.repeat(staging.slices(), |slice| finish_slice(&last, slice)));
    (groups as usize).into()
}

/// For four results at a row and a column of this warp's share of a tile.
fn finish<'b>(
    cx: &Context<'b>,
    problem: &GemmProblem,
    work_tile: &WorkTile<'b>,
    [row, column]: [Val<'b>; 2],
    quad: &[Val<'b>],
) {
    let row = work_tile.top + cx.b.thread() / WARP * Mma::ROWS + row;
    problem.finish(cx, (work_tile.batch * &problem.m, cx.b.u32(0)), row, work_tile.side + column, quad);
}
