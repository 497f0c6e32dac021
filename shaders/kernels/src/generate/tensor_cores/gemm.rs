//! The multistage GEMM that matmul and conv share, on tensor cores.
//!
//! Four or eight warps compute one tile of the result, and walk K in blocks. Each operand has pipeline stages of
//! shared-memory tiles: three or four when its copies are asynchronous, and two when it passes through registers. The
//! fragments of the next piece are read while this one is multiplied, also across the block's one barrier.

use tensorweft_compiler::Work;

use super::epilogue;
use super::shared_tile::{SharedTile, chunks};
use super::tile_loader::TileLoader;
use super::{Accumulators, Kept, Words, multiply, piece_k};
use crate::generate::Grid;
use crate::generate::context::Context;
use crate::generate::gemm::{GemmProblem, Operands, WorkTile};
use crate::generate::index::div_ceil;
use crate::generate::tiling::Extent;
use crate::ir::{Intrinsic, Mma, Space, Type, Val};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::generate) struct Tile {
    m: u32,
    n: u32,
    /// The K of a block.
    pieces: u32,
    /// The pipeline stages of an asynchronous operand. The first three tiles fill 48 KiB with them.
    stages: u32,
}

const TILE_128X128: Tile = Tile { m: 128, n: 128, pieces: 2, stages: 3 };
const TILE_128X64: Tile = Tile { m: 128, n: 64, pieces: 2, stages: 4 };
const TILE_64X64: Tile = Tile { m: 64, n: 64, pieces: 4, stages: 3 };
const TILE_32X32: Tile = Tile { m: 32, n: 32, pieces: 4, stages: 4 };

impl Tile {
    pub(in crate::generate) const CANDIDATES: [Self; 4] = [TILE_128X128, TILE_128X64, TILE_64X64, TILE_32X32];

    /// The largest first. A short K takes short blocks.
    pub(in crate::generate) fn candidates(mma: Mma, extent: Extent) -> impl Iterator<Item = Self> {
        let has_long_k = extent.k > u64::from(2 * piece_k(mma));
        Self::CANDIDATES.into_iter().map(move |tile| if has_long_k { tile } else { Self { pieces: 2, ..tile } })
    }

    pub(in crate::generate) fn size(self) -> [u32; 2] {
        [self.m, self.n]
    }

    /// A gather takes a register or more for each value, which leaves too few for a large tile or a long block.
    fn for_gathers(self) -> Self {
        Self { pieces: 2, ..if self.m > TILE_64X64.m { TILE_64X64 } else { self } }
    }
}

/// One operand on its way to a warp.
struct Side<'a, 'b> {
    loader: TileLoader<'a, 'b>,
    /// The first pipeline stage, and how many there are.
    shared_tile: SharedTile<'b>,
    stages: u32,
    /// The tile's first row or column in the result.
    first: Val<'b>,
    /// Where the warp's share of the tile starts, and its size.
    warp_span: (Val<'b>, u32),
}

/// As [`GemmProblem::generate`].
pub(in crate::generate) fn generate<'a, 'b: 'a>(
    cx: &Context<'b>,
    problem: &GemmProblem,
    mma: Mma,
    tile: Tile,
    name: &'static str,
    operands: impl Fn(Val<'b>) -> Operands<'a, 'b>,
) -> Grid {
    let (b, any) = (cx.b, operands(cx.b.u32(0)));
    let is_conv = matches!(cx.kernel.work.gemm(), Work::Conv { .. });
    // A conv's coordinates do not fit beside such operands.
    let is_crowded = is_conv && mma.repeats_operands();
    let is_light = loaders(cx, mma, &any).iter().all(TileLoader::is_light);
    let tile = if is_light && !is_crowded { tile } else { tile.for_gathers() };
    let WorkTile { batch, top, side, k_start, k_len, groups } = problem.work_tile(cx, tile.m, tile.n);
    let operands = operands(batch);
    let loaders = loaders(cx, mma, &operands);

    // A warp of 32 can keep 64×64 accumulators only if no operand needs registers on its way, no row a sum, and no
    // padding a fill of zero points.
    let any_async = loaders.iter().any(TileLoader::is_async);
    let row_summer = cx.int8.get().and_then(|int8| Some((int8, int8.row_summer()?)));
    let fills_padding = cx.int8.get().is_some() && is_conv;
    let is_roomy = loaders.iter().all(TileLoader::is_async) && row_summer.is_none() && !fills_padding;
    let across = if tile.n == TILE_128X128.n && mma.warp() == 32 && !is_roomy { 4 } else { 2 };
    let warp = b.thread() / mma.warp();
    let threads = 2 * across * mma.warp();
    let block_k = tile.pieces * piece_k(mma);
    let (height, width) = (tile.m / 2, tile.n / across);

    let [left_stages, right_stages] = loaders.each_ref().map(|loader| if loader.is_async() { tile.stages } else { 2 });
    let left_chunks = left_stages * chunks(mma, tile.m, block_k);
    let staged = 4 * (left_chunks + right_stages * chunks(mma, tile.n, block_k));
    let memory = b.memory(Space::Workgroup(staged.max(epilogue::words(2 * across, width))), Type::U32);
    let shared_tile = |loader: &TileLoader<'_, 'b>, start, rows| SharedTile {
        memory,
        mma,
        start: b.u32(start),
        rows,
        k: block_k,
        line: loader.line(),
    };
    let [left, right] = loaders;
    let (warp_top, warp_side) = (warp / across * height, warp % across * width);
    let sides = [
        Side {
            shared_tile: shared_tile(&left, 0, tile.m),
            loader: left,
            stages: left_stages,
            first: top,
            warp_span: (warp_top, height),
        },
        Side {
            shared_tile: shared_tile(&right, left_chunks, tile.n),
            loader: right,
            stages: right_stages,
            first: side,
            warp_span: (warp_side, width),
        },
    ];

    // Blocks past the end of K are moved like any other, as zeros.
    let start = |block: Val<'b>, is_async: bool| {
        let sides = sides.iter().filter(|side| side.loader.is_async() == is_async);
        let start = |side: &Side<'_, 'b>| {
            side.loader.start(
                side.shared_tile.stage(block % side.stages),
                side.first,
                k_start + block * block_k,
                threads,
            )
        };
        let fetched: Vec<_> = sides.map(start).collect();
        if is_async && any_async {
            b.intrinsic(Intrinsic::CommitCopies, &[]);
        }
        fetched
    };
    let meet = |pending: u32| {
        if any_async {
            b.intrinsic(Intrinsic::AwaitCopies(pending), &[]);
        }
        b.barrier();
    };
    let read = |block: Val<'b>, piece: u32| -> [Vec<Words<'b>>; 2] {
        [0, 1].map(|at| {
            let Side { shared_tile, stages, warp_span, .. } = &sides[at];
            shared_tile.stage(block % *stages).read(mma.fragments()[at], warp_span.0, warp_span.1, piece)
        })
    };

    (0..tile.stages).for_each(|block| drop(start(b.u32(block), true)));
    start(b.u32(0), false).into_iter().for_each(|fetched| fetched.land());
    meet(tile.stages - 1);
    let prefetched = read(b.u32(0), 0).map(|operands| Kept::new(&operands));
    // The sums of the rows are one more fragment, whose right operand is all ones.
    let (held, fragments) = (mma.fragments()[2], (width / mma.columns()) as usize);
    let zero = b.constant(mma.accumulator(), 0);
    let zeros = vec![vec![zero; held.values() as usize]; fragments + usize::from(row_summer.is_some())];
    let kept: Vec<Kept<'b>> = (0..height / Mma::ROWS).map(|_| Kept::new(&zeros)).collect();
    b.repeat(&div_ceil(&k_len, block_k), |block| {
        let fetched = start(block + 1, false);
        let mut accumulators: Vec<Vec<Accumulators<'b>>> = kept.iter().map(Kept::get).collect();
        let mut add = |[lefts, rights]: &[Vec<Words<'b>>; 2]| {
            let ones = row_summer.map(|(_, ones)| vec![ones; rights[0].len()]);
            let rights: Vec<Words<'b>> = rights.iter().cloned().chain(ones).collect();
            for (accumulators, left) in accumulators.iter_mut().zip(lefts) {
                let left: Words<'b> = left.iter().map(|&word| sides[0].loader.value_of(word)).collect();
                multiply(mma, accumulators, &left, &rights);
            }
        };
        let mut current = prefetched.each_ref().map(Kept::get);
        for piece in 1..tile.pieces {
            add(&std::mem::replace(&mut current, read(block, piece)));
        }
        // Every warp has now read all of this block, so after the barrier its stage is free.
        fetched.into_iter().for_each(|fetched| fetched.land());
        meet(tile.stages - 2);
        let next = read(block + 1, 0);
        start(block + tile.stages, true);
        add(&current);
        prefetched.iter().zip(&next).for_each(|(kept, operands)| kept.set(operands));
        kept.iter().zip(&accumulators).for_each(|(kept, accumulators)| kept.set(accumulators));
    });
    if any_async {
        b.intrinsic(Intrinsic::AwaitCopies(0), &[]);
    }

    let mut accumulators: Vec<Vec<Accumulators<'b>>> = kept.iter().map(Kept::get).collect();
    if let Some((int8, _)) = row_summer {
        let words = b.dim(&div_ceil(&k_len, block_k)) * block_k;
        let first_column = side + warp_side + held.of_lane(b.thread()).1;
        for accumulators in &mut accumulators {
            let row_sums = accumulators.remove(fragments);
            for (fragment, accumulators) in (0..).zip(accumulators) {
                for ((value, acc), &row_sum) in (0..).zip(accumulators).zip(&row_sums) {
                    let column = first_column + (fragment * mma.columns() + held.of_value(value).1);
                    *acc = int8.without_weight_zeros(*acc, column, (row_sum, words));
                }
            }
        }
    }
    epilogue::run(mma, memory, &accumulators, |row, column, quad| {
        problem.finish(cx, operands.corner, top + warp_top + row, side + warp_side + column, quad);
    });
    Grid { name, threads, groups }
}

fn loaders<'a, 'b>(cx: &Context<'b>, mma: Mma, operands: &'a Operands<'_, 'b>) -> [TileLoader<'a, 'b>; 2] {
    [TileLoader::new(cx, mma, &*operands.left, false), TileLoader::new(cx, mma, &*operands.right, true)]
}
