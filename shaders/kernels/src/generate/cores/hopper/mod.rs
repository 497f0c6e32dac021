//! Matmul and 1×1 conv of halves on Hopper's `wgmma`, fed by its copy engine (TMA).
//!
//! Two warpgroups each keep 64 rows of a tile of 128 rows. Edges need no tests, since the copy engine gives zeros there.
//!
//! The tensor cores are kept busy during an epilogue in one of two ways. A multiprocessor holds two workgroups of a
//! narrow tile, so one multiplies while the other stores. It holds only one of the widest, so that kernel is persistent:
//! a workgroup takes tile after tile, and runs each one's epilogue in slices, under the products of the next.

mod operands;
mod pipeline;
mod staging;

use tensorweft_compiler::{Kernel, Plan};
use tensorweft_graph::{DType, Dim, Result, Sizes};

use self::operands::Side;
use self::pipeline::Pipeline;
use self::staging::Staging;
use super::drain::{self, drain};
use crate::generate::Grid;
use crate::generate::context::Context;
use crate::generate::gemm::{Product, Share};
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

/// Whether this generator can take the kernel. It goes by the true sizes, since the copy engine needs aligned strides.
pub(in crate::generate) fn takes(plan: &Plan, kernel: &Kernel, sizes: &Sizes) -> Result<bool> {
    let Some(sides) = Side::both(&kernel.work) else { return Ok(false) };
    let [dtype, other] = sides.each_ref().map(|side| plan.buffer(side.buffer()).dtype);
    let mut fits = dtype == other && matches!(dtype, DType::F16 | DType::BF16);
    for side in sides {
        fits &= Mapped::fits(&side.view(), sizes)?;
    }
    Ok(fits)
}

pub(in crate::generate) fn generate(cx: &Context<'_>, product: &Product, tile: Tile, name: &'static str) -> Grid {
    // The partial sums of split-K are f32, which would not fit beside the stages.
    let is_persistent = tile.is_widest() && cx.form.parts == 1;
    let groups = if is_persistent { persistent(cx, product, tile) } else { one_tile_each(cx, product, tile) };
    Grid { name, threads: THREADS, groups }
}

/// Returns the number of workgroups, as does [`persistent`].
fn one_tile_each(cx: &Context<'_>, product: &Product, tile: Tile) -> Dim {
    let (b, share) = (cx.b, product.share(cx, ROWS, tile.columns));
    // A multiprocessor has 227 KiB, for one workgroup of the widest tile or two of another.
    let stages = if tile.columns == 128 { 3 } else { 4 };
    let pipeline = Pipeline::new(cx, tile, stages, drain::words(THREADS / WARP, tile.columns));
    let blocks = b.dim(&div_ceil(&share.depth, pipeline::DEPTH));
    let fetch = |block| b.when(Val::below(block, blocks), || pipeline.fetch(block, &share, block));

    pipeline.start(&fetch);
    pipeline.clear_sums();
    b.repeat(blocks, |block| pipeline.multiply(block, &fetch));
    let sums = pipeline.sums();
    drain(Mma { unit: Unit::Ampere, dtype: pipeline.dtype }, pipeline.memory, &[sums], |row, column, quad| {
        finish(cx, product, &share, [row, column], &pipeline.checked(quad));
    });
    share.groups
}

fn persistent<'b>(cx: &Context<'b>, product: &Product, tile: Tile) -> Dim {
    const STAGES: u32 = 3;
    let b = cx.b;
    let tiles = product.share(cx, ROWS, tile.columns).groups;
    // A known-answer check is small, and must still go from one tile to the next.
    let cores = if cx.can.on_trial { 1 } else { cx.can.cores() };
    let groups = tiles.known().map_or(cores, |tiles| tiles.clamp(1, cores.into()) as u32);
    let own_tiles = (b.dim(&tiles) + (groups - 1) - b.group()) / groups;
    let share_of = |round: Val<'b>| product.share_of(cx, round * groups + b.group(), ROWS, tile.columns);

    let staged_from = Pipeline::words(tile, STAGES);
    let pipeline = Pipeline::new(cx, tile, STAGES, staged_from + Staging::words(tile.columns));
    let staging = Staging::new(b, pipeline.memory, staged_from, pipeline.dtype, tile.columns);
    let blocks = b.dim(&div_ceil(&product.k, pipeline::DEPTH));
    // The stages run on from one tile to the next, so a tile's first blocks load while the one before it ends.
    let fetch = |step: Val<'b>| {
        let round = step / blocks;
        b.when(round.below(own_tiles), || pipeline.fetch(step, &share_of(round), step % blocks));
    };
    let finish_slice = |share: &Share<'b>, slice: Val<'b>| {
        let (place, quad) = staging.load(slice);
        finish(cx, product, share, place, &pipeline.checked(&quad));
    };

    pipeline.start(&fetch);
    let slices_a_block = (blocks + (staging.slices() - 1)) / blocks;
    b.repeat(own_tiles, |round| {
        let previous = share_of(round - 1);
        pipeline.clear_sums();
        b.repeat(blocks, |block| {
            pipeline.multiply(round * blocks + block, &fetch);
            let first = (block * slices_a_block).min(staging.slices());
            let count = round.above(0).select(slices_a_block.min(b.u32(staging.slices()) - first), 0);
            b.repeat(count, |slice| finish_slice(&previous, first + slice));
        });
        let sums = pipeline.sums();
        // Every thread has read the previous results by then. The next block's barrier publishes these.
        b.barrier();
        staging.store(&sums);
    });
    b.barrier();
    let last = share_of(own_tiles - 1);
    b.when(own_tiles.above(0), || b.repeat(staging.slices(), |slice| finish_slice(&last, slice)));
    (groups as usize).into()
}

/// For four results at a row and a column of this warp's share of a tile.
fn finish<'b>(cx: &Context<'b>, product: &Product, share: &Share<'b>, [row, column]: [Val<'b>; 2], quad: &[Val<'b>]) {
    let row = share.top + cx.b.thread() / WARP * Mma::ROWS + row;
    product.finish(cx, (share.batch * &product.m, cx.b.u32(0)), row, share.side + column, quad);
}
