//! The tiled product that matmul and conv share, on matrix instructions.
//!
//! Four or eight warps compute one tile of the result, and walk the depth in blocks. Each operand has a ring of panels:
//! three or four when its copies are asynchronous, and two when it passes through registers. The fragments of the next
//! piece are read while this one is multiplied, also across the block's one barrier.

use tensorweft_compiler::Work;

use super::drain::{self, drain};
use super::feed::Feed;
use super::panel::{Panel, chunks};
use super::{Kept, Sums, Words, multiply, piece_depth};
use crate::generate::Grid;
use crate::generate::context::Context;
use crate::generate::gemm::{Operands, Product, Share};
use crate::generate::index::div_ceil;
use crate::generate::tiling::Extent;
use crate::ir::{Intrinsic, Mma, Space, Type, Val};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::generate) struct Tile {
    m: u32,
    n: u32,
    /// The depth of a block.
    pieces: u32,
    /// Panels in the ring of an asynchronous operand. The first three tiles fill 48 KiB with them.
    stages: u32,
}

const HUGE: Tile = Tile { m: 128, n: 128, pieces: 2, stages: 3 };
const TALL: Tile = Tile { m: 128, n: 64, pieces: 2, stages: 4 };
const LARGE: Tile = Tile { m: 64, n: 64, pieces: 4, stages: 3 };
const SMALL: Tile = Tile { m: 32, n: 32, pieces: 4, stages: 4 };

impl Tile {
    pub(in crate::generate) const CANDIDATES: [Self; 4] = [HUGE, TALL, LARGE, SMALL];

    /// The largest first. A short depth takes shallow blocks.
    pub(in crate::generate) fn candidates(mma: Mma, extent: Extent) -> impl Iterator<Item = Self> {
        let is_deep = extent.k > u64::from(2 * piece_depth(mma));
        Self::CANDIDATES.into_iter().map(move |tile| if is_deep { tile } else { Self { pieces: 2, ..tile } })
    }

    pub(in crate::generate) fn size(self) -> [u32; 2] {
        [self.m, self.n]
    }

    /// A gather takes a register or more for each value, which leaves too few for a large tile or a deep block.
    fn for_gathers(self) -> Self {
        Self { pieces: 2, ..if self.m > LARGE.m { LARGE } else { self } }
    }
}

/// One operand on its way to a warp.
struct Side<'a, 'b> {
    feed: Feed<'a, 'b>,
    /// The first of the ring, and how many there are.
    panel: Panel<'b>,
    slots: u32,
    /// The tile's first row or column in the product.
    first: Val<'b>,
    /// Where the warp's share of the tile starts, and its size.
    own: (Val<'b>, u32),
}

/// As [`Product::generate`].
pub(in crate::generate) fn generate<'a, 'b: 'a>(
    cx: &Context<'b>,
    product: &Product,
    mma: Mma,
    tile: Tile,
    name: &'static str,
    operands: impl Fn(Val<'b>) -> Operands<'a, 'b>,
) -> Grid {
    let (b, any) = (cx.b, operands(cx.b.u32(0)));
    let tile = if feeds(cx, mma, &any).iter().all(Feed::is_light) { tile } else { tile.for_gathers() };
    let Share { batch, top, side, front, depth: own_depth, groups } = product.share(cx, tile.m, tile.n);
    let operands = operands(batch);
    let feeds = feeds(cx, mma, &operands);

    // A warp of 32 can keep 64×64 sums only if no operand needs registers on its way, no row a sum, and no
    // padding a fill of zero points.
    let any_async = feeds.iter().any(Feed::is_async);
    let row_summer = cx.int8.get().and_then(|int8| Some((int8, int8.row_summer()?)));
    let fills_padding = cx.int8.get().is_some() && matches!(cx.kernel.work.product(), Work::Conv { .. });
    let is_roomy = feeds.iter().all(Feed::is_async) && row_summer.is_none() && !fills_padding;
    let across = if tile.n == HUGE.n && mma.warp() == 32 && !is_roomy { 4 } else { 2 };
    let (warp, threads, depth) = (b.thread() / mma.warp(), 2 * across * mma.warp(), tile.pieces * piece_depth(mma));
    let (height, width) = (tile.m / 2, tile.n / across);

    let [left_slots, right_slots] = feeds.each_ref().map(|feed| if feed.is_async() { tile.stages } else { 2 });
    let left_chunks = left_slots * chunks(mma, tile.m, depth);
    let staged = 4 * (left_chunks + right_slots * chunks(mma, tile.n, depth));
    let memory = b.memory(Space::Workgroup(staged.max(drain::words(2 * across, width))), Type::U32);
    let panel =
        |feed: &Feed<'_, 'b>, start, rows| Panel { memory, mma, start: b.u32(start), rows, depth, line: feed.line() };
    let [left, right] = feeds;
    let (own_top, own_side) = (warp / across * height, warp % across * width);
    let sides = [
        Side { panel: panel(&left, 0, tile.m), feed: left, slots: left_slots, first: top, own: (own_top, height) },
        Side {
            panel: panel(&right, left_chunks, tile.n),
            feed: right,
            slots: right_slots,
            first: side,
            own: (own_side, width),
        },
    ];

    // Blocks past the end of the depth are moved like any other, as zeros.
    let start = |block: Val<'b>, is_async: bool| {
        let sides = sides.iter().filter(|side| side.feed.is_async() == is_async);
        let start = |side: &Side<'_, 'b>| {
            side.feed.start(side.panel.slot(block % side.slots), side.first, front + block * depth, threads)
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
            let Side { panel, slots, own, .. } = &sides[at];
            panel.slot(block % *slots).read(mma.fragments()[at], own.0, own.1, piece)
        })
    };

    (0..tile.stages).for_each(|block| drop(start(b.u32(block), true)));
    start(b.u32(0), false).into_iter().for_each(|fetched| fetched.land());
    meet(tile.stages - 1);
    let ahead = read(b.u32(0), 0).map(|operands| Kept::new(&operands));
    // The sums of the rows are one more fragment, whose right operand is all ones.
    let (held, fragments) = (mma.fragments()[2], (width / mma.columns()) as usize);
    let zero = b.constant(mma.accumulator(), 0);
    let zeros = vec![vec![zero; held.values() as usize]; fragments + usize::from(row_summer.is_some())];
    let kept: Vec<Kept<'b>> = (0..height / Mma::ROWS).map(|_| Kept::new(&zeros)).collect();
    b.repeat(&div_ceil(&own_depth, depth), |block| {
        let fetched = start(block + 1, false);
        let mut sums: Vec<Vec<Sums<'b>>> = kept.iter().map(Kept::get).collect();
        let mut add = |[lefts, rights]: &[Vec<Words<'b>>; 2]| {
            let ones = row_summer.map(|(_, ones)| vec![ones; rights[0].len()]);
            let rights: Vec<Words<'b>> = rights.iter().cloned().chain(ones).collect();
            for (sums, left) in sums.iter_mut().zip(lefts) {
                let left: Words<'b> = left.iter().map(|&word| sides[0].feed.value_of(word)).collect();
                multiply(mma, sums, &left, &rights);
            }
        };
        let mut current = ahead.each_ref().map(Kept::get);
        for piece in 1..tile.pieces {
            add(&std::mem::replace(&mut current, read(block, piece)));
        }
        // Every warp has now read all of this block, so after the barrier its panels are free.
        fetched.into_iter().for_each(|fetched| fetched.land());
        meet(tile.stages - 2);
        let next = read(block + 1, 0);
        start(block + tile.stages, true);
        add(&current);
        ahead.iter().zip(&next).for_each(|(kept, operands)| kept.set(operands));
        kept.iter().zip(&sums).for_each(|(kept, sums)| kept.set(sums));
    });
    if any_async {
        b.intrinsic(Intrinsic::AwaitCopies(0), &[]);
    }

    let mut sums: Vec<Vec<Sums<'b>>> = kept.iter().map(Kept::get).collect();
    if let Some((int8, _)) = row_summer {
        let words = b.dim(&div_ceil(&own_depth, depth)) * depth;
        let first_column = side + own_side + held.of_lane(b.thread()).1;
        for sums in &mut sums {
            let row_sums = sums.remove(fragments);
            for (fragment, sums) in (0..).zip(sums) {
                for ((value, sum), &row_sum) in (0..).zip(sums).zip(&row_sums) {
                    let column = first_column + (fragment * mma.columns() + held.of_value(value).1);
                    *sum = int8.without_weight_zeros(*sum, column, (row_sum, words));
                }
            }
        }
    }
    drain(mma, memory, &sums, |row, column, quad| {
        product.finish(cx, operands.corner, top + own_top + row, side + own_side + column, quad);
    });
    Grid { name, threads, groups }
}

fn feeds<'a, 'b>(cx: &Context<'b>, mma: Mma, operands: &'a Operands<'_, 'b>) -> [Feed<'a, 'b>; 2] {
    [Feed::new(cx, mma, &*operands.left, false), Feed::new(cx, mma, &*operands.right, true)]
}
