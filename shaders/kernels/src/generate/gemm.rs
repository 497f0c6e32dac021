//! The tiled product that matmul and conv share.
//!
//! A workgroup of 256 threads computes one tile of the result. Each step stages a block of both operands in workgroup
//! memory as vectors of four, while the loads for the next are already under way. A thread keeps 4×4 or 8×8 sums in
//! registers, on rows and vectors that interleave with its neighbours', so that threads which run together read either
//! the same vector or consecutive ones and no bank conflicts. A small product takes a small tile, to fill the GPU with
//! workgroups, and its threads then split each block's depth in slices that are added at the end.

use tensorweft_graph::Dim;

use super::Grid;
use super::context::Context;
use super::index::{div_ceil, guess};
use super::matrix::{Matrix, Quad, Staged};
use crate::ir::{Space, Type, Val, Var};

const THREADS: u32 = 256;

/// Enough workgroups to occupy a mid-range GPU.
const FULL_GRID: u64 = 96;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tile {
    m: u32,
    n: u32,
    k: u32,
    /// The side of a thread's square of sums.
    own: u32,
}

const HUGE: Tile = Tile { m: 128, n: 128, k: 8, own: 8 };
const LARGE: Tile = Tile { m: 64, n: 64, k: 16, own: 4 };
const SMALL: Tile = Tile { m: 32, n: 32, k: 32, own: 4 };
const TINY: Tile = Tile { m: 16, n: 32, k: 64, own: 4 };
const NARROW: Tile = Tile { m: 64, n: 16, k: 32, own: 4 };

impl Tile {
    /// The largest tile that fills the GPU without computing much that is thrown away.
    pub(super) fn choose(batch: u64, m: u64, n: &Dim, k: &Dim) -> Self {
        let n = guess(n);
        let suits = |tile: &Tile| {
            let (down, across) = (m.div_ceil(tile.m.into()), n.div_ceil(tile.n.into()));
            let snug = |size: u64, side: u32| size.next_multiple_of(side.into()) <= size + size / 3;
            batch.saturating_mul(down).saturating_mul(across) >= FULL_GRID && snug(m, tile.m) && snug(n, tile.n)
        };
        match [HUGE, LARGE, SMALL].into_iter().find(suits) {
            Some(tile) => tile,
            None if n <= 16 && m > 32 => NARROW,
            None if guess(k) <= 32 => SMALL,
            None => TINY,
        }
    }

    /// The threads across and down one slice.
    fn threads(self) -> (u32, u32) {
        (self.n / self.own, self.m / self.own)
    }

    fn slices(self) -> u32 {
        THREADS / (self.threads().0 * self.threads().1)
    }
}

/// `batch` products of `[m, k]` and `[k, n]`.
pub(super) struct Product {
    pub(super) batch: Dim,
    pub(super) m: Dim,
    pub(super) n: Dim,
    pub(super) k: Dim,
    pub(super) tile: Tile,
}

impl Product {
    fn tiles(&self) -> (Dim, Dim) {
        (div_ceil(&self.m, self.tile.m), div_ceil(&self.n, self.tile.n))
    }

    /// Which of the products this workgroup belongs to.
    pub(super) fn batch<'b>(&self, cx: &Context<'b>) -> Val<'b> {
        let (down, across) = self.tiles();
        if self.batch == 1 { cx.b.u32(0) } else { cx.b.group() / &(down * across) }
    }

    /// The product's first result goes to the kernel's row and column `corner`.
    pub(super) fn generate<'b>(
        &self,
        cx: &Context<'b>,
        name: &'static str,
        [left, right]: [&dyn Matrix<'b>; 2],
        corner: (Val<'b>, Val<'b>),
    ) -> Grid {
        let (b, tile, (tiles_down, tiles_across)) = (cx.b, self.tile, self.tiles());
        let top = b.group() / &tiles_across % &tiles_down * tile.m;
        let side = b.group() % &tiles_across * tile.n;
        let ((across, down), slices) = (tile.threads(), tile.slices());
        let (x, y, slice) = (b.thread() % across, b.thread() / across % down, b.thread() / (across * down) % slices);

        // A row is padded by one vector wherever threads that run together would otherwise meet in one bank.
        let a_pitch = tile.k / 4 + u32::from(tile.k >= 32 || left.is_transposed());
        let b_pitch = tile.n / 4 + u32::from(right.is_transposed());
        let staged = 4 * (tile.m * a_pitch + tile.k * b_pitch);
        let len = if slices == 1 { staged } else { staged.max(slices * tile.m * tile.n) };
        let memory = b.memory(Space::Workgroup(len), Type::F32);
        let a_block = Staged { memory, start: 0, quads: tile.k / 4, pitch: a_pitch, rows: tile.m };
        let b_block = Staged { memory, start: tile.m * a_pitch, quads: tile.n / 4, pitch: b_pitch, rows: tile.k };

        // A thread's vectors of sums, row by row.
        let quads = tile.own / 4;
        let sums: Vec<Vec<Var<'b>>> =
            (0..tile.own * quads).map(|_| (0..4).map(|_| b.var(b.f32(0.0))).collect()).collect();
        b.repeat(&(div_ceil(&self.k, tile.k) + 1), |step| {
            let next_a = a_block.fetch(left, top, step * tile.k, THREADS);
            let next_b = b_block.fetch(right, step * tile.k, side, THREADS);
            b.when(step.above(0), || {
                b.repeat(tile.k / 4 / slices, |at| {
                    let depth = at * slices + slice;
                    let rows: Vec<Quad<'b>> = (0..tile.own).map(|row| a_block.get(y + row * down, depth)).collect();
                    for quad in 0..quads {
                        let columns = [0, 1, 2, 3].map(|lane| b_block.get(depth * 4 + lane, x + quad * across));
                        for (row, values) in rows.iter().enumerate() {
                            accumulate(&sums[row * quads as usize + quad as usize], values, &columns);
                        }
                    }
                });
            });
            b.barrier();
            a_block.put(next_a, THREADS);
            b_block.put(next_b, THREADS);
            b.barrier();
        });

        let finish = |row: Val<'b>, quad: Val<'b>, values: &[Val<'b>]| {
            b.when((top + row).below(&self.m), || {
                cx.finish_quad(corner.0 + top + row, corner.1, side + quad * 4, &self.n, values);
            });
        };
        let sums = (0..).zip(&sums).map(|(at, sums)| (at, sums.iter().map(|sum| sum.get()).collect::<Quad<'b>>()));
        if slices == 1 {
            // Through an array, so that the epilogue is written once and the sums above need no index.
            let results = b.memory(Space::Private(tile.own * tile.own), Type::F32);
            sums.for_each(|(at, sums)| results.store(b.u32(at), &sums));
            b.repeat(tile.own * quads, |at| {
                finish(y + at / quads * down, x + at % quads * across, &results.load(at, 4))
            });
        } else {
            let partial = Staged { memory, start: 0, quads: across, pitch: across, rows: slices * tile.m };
            sums.for_each(|(row, sums)| partial.set(slice * tile.m + y + row * down, x, &sums));
            b.barrier();
            let row = b.thread() / across;
            b.when(row.below(tile.m), || {
                let add = |x: Quad<'b>, y: Quad<'b>| x.into_iter().zip(y).map(|(x, y)| x + y).collect();
                finish(
                    row,
                    x,
                    &(0..slices).map(|at| partial.get(row + at * tile.m, x)).reduce(add).unwrap_or_default(),
                );
            });
        }
        Grid { name, threads: THREADS, groups: &self.batch * tiles_down * tiles_across }
    }
}

/// `sums += row · block`, for four values of a row and a block of four by four.
pub(super) fn accumulate<'b>(sums: &[Var<'b>], row: &[Val<'b>], block: &[Quad<'b>; 4]) {
    for (lane, sum) in sums.iter().enumerate() {
        sum.update(|sum| row.iter().zip(block).fold(sum, |sum, (x, quad)| x.mul_add(quad[lane], sum)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_products_take_small_tiles() {
        let tile = |m, n: i64, k: i64| Tile::choose(1, m, &n.into(), &k.into());
        assert_eq!(tile(4096, 4096, 4096), HUGE);
        assert_eq!(tile(3136, 256, 64), LARGE);
        assert_eq!(tile(49, 2048, 512), SMALL);
        assert_eq!(tile(128, 384, 1536), TINY);
        assert_eq!(tile(10_000, 3, 27), NARROW);
    }
}
