//! The tiled GEMM that matmul and conv share.
//!
//! A workgroup of 256 threads computes one tile of the result. Each step stages a block of both operands in workgroup
//! memory as vectors of four, while the loads for the next are already under way. A thread keeps 4×4 or 8×8
//! accumulators in registers, on rows and vectors that interleave with its neighbours', so that threads which run
//! together read either the same vector or consecutive ones and no bank conflicts. A small GEMM takes a small tile, to
//! fill the GPU with workgroups, and its threads then split each block's K in slices that are added at the end.
//!
//! On CUDA and ROCm the blocks in workgroup memory are double-buffered, which halves the barriers, and the largest
//! GEMMs keep 8×16 accumulators a thread. Operands that a matrix instruction takes go to `tensor_cores/gemm.rs` or
//! `cooperative.rs` instead.

use tensorweft_compiler::Access;
use tensorweft_graph::{DType, Dim};

use super::context::Context;
use super::index::div_ceil;
use super::matrix::{Matrix, Quad, Staged};
use super::tiling::{Extent, GemmConfig};
use super::{Grid, cooperative, quantised, tensor_cores};
use crate::ir::{Space, Type, Val, Var};
use crate::target::{Abilities, IN_BROWSER};

const THREADS: u32 = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Tile {
    m: u32,
    n: u32,
    k: u32,
    /// The rows and columns of a thread's accumulators.
    thread_tile: (u32, u32),
}

const TILE_128X256: Tile = Tile { m: 128, n: 256, k: 8, thread_tile: (8, 16) };
const TILE_128X128: Tile = Tile { m: 128, n: 128, k: 8, thread_tile: (8, 8) };
const TILE_64X64: Tile = Tile { m: 64, n: 64, k: 16, thread_tile: (4, 4) };
const TILE_32X32: Tile = Tile { m: 32, n: 32, k: 32, thread_tile: (4, 4) };
const TILE_16X32: Tile = Tile { m: 16, n: 32, k: 64, thread_tile: (4, 4) };
const TILE_64X16: Tile = Tile { m: 64, n: 16, k: 32, thread_tile: (4, 4) };

impl Tile {
    pub(super) const CANDIDATES: [Self; 6] =
        [TILE_128X256, TILE_128X128, TILE_64X64, TILE_32X32, TILE_64X16, TILE_16X32];

    /// Only CUDA and ROCm have the registers for the very largest.
    pub(super) fn candidates(can: &Abilities) -> impl Iterator<Item = Self> {
        Self::CANDIDATES.into_iter().skip(can.warp.is_none().into())
    }

    /// For a GEMM too small to fill the device.
    pub(super) fn fallback(extent: Extent) -> Self {
        if extent.n <= 16 && extent.m > 32 {
            TILE_64X16
        } else if extent.k <= 32 {
            TILE_32X32
        } else {
            TILE_16X32
        }
    }

    pub(super) fn size(self) -> [u32; 2] {
        [self.m, self.n]
    }

    /// The threads across and down one slice.
    fn threads(self) -> (u32, u32) {
        (self.n / self.thread_tile.1, self.m / self.thread_tile.0)
    }

    fn slices(self) -> u32 {
        THREADS / (self.threads().0 * self.threads().1)
    }
}

/// `batch` GEMMs of `[m, k]` and `[k, n]`.
#[derive(Clone)]
pub(super) struct GemmProblem {
    pub(super) batch: Dim,
    pub(super) m: Dim,
    pub(super) n: Dim,
    pub(super) k: Dim,
}

/// One GEMM of the batch.
pub(super) struct Operands<'a, 'b> {
    pub(super) left: Box<dyn Matrix<'b> + 'a>,
    pub(super) right: Box<dyn Matrix<'b> + 'a>,
    /// The kernel's row and column for the first result.
    pub(super) corner: (Val<'b>, Val<'b>),
}

/// What one workgroup computes.
pub(super) struct WorkTile<'b> {
    /// The number of its GEMM, and its tile's first row and column.
    pub(super) batch: Val<'b>,
    pub(super) top: Val<'b>,
    pub(super) side: Val<'b>,
    /// Where its split of K starts, and the length of that split, which may overhang K.
    pub(super) k_start: Val<'b>,
    pub(super) k_len: Dim,
    /// The number of workgroups.
    pub(super) groups: Dim,
}

impl GemmProblem {
    /// For tiles of this size.
    pub(super) fn work_tile<'b>(&self, cx: &Context<'b>, rows: u32, columns: u32) -> WorkTile<'b> {
        self.work_tile_at(cx, cx.b.group(), rows, columns)
    }

    /// What the workgroup with this `number` would compute.
    pub(super) fn work_tile_at<'b>(&self, cx: &Context<'b>, number: Val<'b>, rows: u32, columns: u32) -> WorkTile<'b> {
        /// A multiple of every tile's K, so that no block reaches into the next split.
        const K_ALIGNMENT: u32 = 64;
        cx.tile.set(Some([rows, columns]));
        let split_k = cx.form.split_k;
        let down = div_ceil(&self.m, rows);
        let across = div_ceil(&self.n, columns);
        let k_len =
            if split_k == 1 { self.k.clone() } else { div_ceil(&self.k, K_ALIGNMENT * split_k) * K_ALIGNMENT as usize };
        let group = number / split_k;
        WorkTile {
            batch: if self.batch == 1 { cx.b.u32(0) } else { group / &(&down * &across) },
            top: group / &across % &down * rows,
            side: group % &across * columns,
            k_start: if split_k == 1 { cx.b.u32(0) } else { number % split_k * &k_len },
            k_len,
            groups: &self.batch * down * across * split_k as usize,
        }
    }

    /// Hands four results, which may lie outside the result, to the epilogue.
    pub(super) fn finish<'b>(
        &self,
        cx: &Context<'b>,
        corner: (Val<'b>, Val<'b>),
        row: Val<'b>,
        column: Val<'b>,
        quad: &[Val<'b>],
    ) {
        let split = cx.b.group() % cx.form.split_k;
        cx.b.when(row.below(&self.m), || {
            let results = cx.int8.get().map_or_else(|| quad.to_vec(), |int8| int8.results(column, quad, split));
            cx.finish_quad(cx.first_row(split) + corner.0 + row, corner.1, column, &self.n, &results);
        });
    }

    /// `operands` gives those of the GEMM with a given number, which lie in the buffers of `stored`.
    pub(super) fn generate<'a, 'b: 'a>(
        &self,
        cx: &Context<'b>,
        name: &'static str,
        stored: [&Access; 2],
        operands: impl Fn(Val<'b>) -> Operands<'a, 'b>,
    ) -> Grid {
        match cx.form.route {
            Some(route) => quantised::gemm(cx, route, self, stored, &operands),
            None => self.tiled(cx, name, cx.dtype(stored[0].buffer), &operands),
        }
    }

    /// The same for operands that give values of `dtype`, or for `I8` words of four.
    pub(super) fn tiled<'a, 'b: 'a>(
        &self,
        cx: &Context<'b>,
        name: &'static str,
        dtype: DType,
        operands: &dyn Fn(Val<'b>) -> Operands<'a, 'b>,
    ) -> Grid {
        // The guards are constant in a browser, whose download then leaves those kernels out.
        let tile = match cx.form.gemm {
            Some(GemmConfig::Fma(tile)) => tile,
            Some(GemmConfig::Cooperative(tile)) => {
                return cooperative::generate(cx, self, tile, name, operands);
            }
            Some(GemmConfig::Mma(tile)) if !IN_BROWSER => {
                let mma = cx.can.mma_for(dtype).expect("the tile was chosen for these operands");
                return tensor_cores::gemm::generate(cx, self, mma, tile, name, operands);
            }
            Some(GemmConfig::Wgmma(tile)) if !IN_BROWSER => {
                return tensor_cores::hopper::generate(cx, self, tile, name);
            }
            _ => unreachable!("a GEMM has a config for its target"),
        };
        let (b, roomy) = (cx.b, cx.can.warp.is_some());
        let WorkTile { batch, top, side, k_start, k_len, groups } = self.work_tile(cx, tile.m, tile.n);
        let Operands { left, right, corner } = operands(batch);
        let ((across, down), slices) = (tile.threads(), tile.slices());
        let (x, y, slice) = (b.thread() % across, b.thread() / across % down, b.thread() / (across * down) % slices);

        // A row is padded by one vector wherever threads that run together would otherwise meet in one bank.
        let a_pitch = tile.k / 4 + u32::from(tile.k >= 32 || left.is_transposed());
        let b_pitch = tile.n / 4 + u32::from(right.is_transposed());
        let staged = tile.m * a_pitch + tile.k * b_pitch;
        let buffers = 1 + u32::from(roomy);
        let partial_len = if slices == 1 { 0 } else { slices * tile.m * tile.n };
        let element = match dtype {
            DType::I8 => Type::U32,
            // The accumulators of slices pass through the same memory.
            DType::F16 if cx.can.half_tiles && slices == 1 => Type::F16,
            _ => Type::F32,
        };
        let memory = b.memory(Space::Workgroup(partial_len.max(4 * staged * buffers)), element);
        let blocks = |step: Val<'b>| {
            let start = step % buffers * staged;
            let a_block = Staged { memory, start, quads: tile.k / 4, pitch: a_pitch, rows: tile.m };
            (
                a_block,
                Staged { memory, start: start + tile.m * a_pitch, quads: tile.n / 4, pitch: b_pitch, rows: tile.k },
            )
        };

        // A thread's vectors of accumulators, row by row.
        let thread_rows = tile.thread_tile.0;
        let quads = tile.thread_tile.1 / 4;
        let zeros = |count: u32| (0..count).map(|_| b.var(b.constant(element.register(), 0))).collect::<Vec<_>>();
        let accumulators: Vec<Vec<Var<'b>>> = (0..thread_rows * quads).map(|_| zeros(4)).collect();
        let row_sums = cx.int8.get().and_then(|int8| Some((int8, int8.row_summer()?, zeros(thread_rows))));
        b.repeat(&(div_ceil(&k_len, tile.k) + 1), |step| {
            let (a_block, b_block) = blocks(step);
            let next_a = a_block.fetch(&*left, top, k_start + step * tile.k, THREADS);
            let next_b = b_block.fetch(&*right, k_start + step * tile.k, side, THREADS);
            b.when(step.above(0), || {
                let (a_block, b_block) = blocks(step - 1);
                b.repeat(tile.k / 4 / slices, |at| {
                    let k_quad = at * slices + slice;
                    let rows: Vec<Quad<'b>> = (0..thread_rows).map(|row| a_block.get(y + row * down, k_quad)).collect();
                    if let Some((_, ones, row_sums)) = &row_sums {
                        for (sum, words) in row_sums.iter().zip(&rows) {
                            sum.update(|sum| words.iter().fold(sum, |sum, word| word.dot4(*ones, sum)));
                        }
                    }
                    for quad in 0..quads {
                        let columns = [0, 1, 2, 3].map(|lane| b_block.get(k_quad * 4 + lane, x + quad * across));
                        for (row, values) in rows.iter().enumerate() {
                            accumulate(&accumulators[row * quads as usize + quad as usize], values, &columns);
                        }
                    }
                });
            });
            if buffers == 1 {
                b.barrier();
            }
            a_block.put(next_a, THREADS);
            b_block.put(next_b, THREADS);
            b.barrier();
        });

        if let Some((int8, _, row_sums)) = &row_sums {
            let words = b.dim(&div_ceil(&k_len, tile.k)) * (tile.k / slices);
            for (at, accumulators) in (0..).zip(&accumulators) {
                let (row_sum, first) = (row_sums[(at / quads) as usize].get(), side + (x + at % quads * across) * 4);
                for (lane, sum) in (0u32..).zip(accumulators) {
                    sum.update(|sum| int8.without_weight_zeros(sum, first + lane, (row_sum, words)));
                }
            }
        }

        let finish = |row: Val<'b>, quad: Val<'b>, values: &[Val<'b>]| {
            self.finish(cx, corner, top + row, side + quad * 4, values)
        };
        let accumulators = (0..)
            .zip(&accumulators)
            .map(|(at, accumulators)| (at, accumulators.iter().map(|sum| sum.get()).collect::<Quad<'b>>()));
        if slices == 1 {
            // Through an array, so that the epilogue is written once and the accumulators above need no index.
            let results = b.memory(Space::Private(thread_rows * quads * 4), element.register());
            accumulators.for_each(|(at, accumulators)| results.store(b.u32(at), &accumulators));
            b.repeat(thread_rows * quads, |at| {
                finish(y + at / quads * down, x + at % quads * across, &results.load(at, 4))
            });
        } else {
            let partial = Staged { memory, start: b.u32(0), quads: across, pitch: across, rows: slices * tile.m };
            accumulators.for_each(|(row, accumulators)| partial.set(slice * tile.m + y + row * down, x, &accumulators));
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
        Grid { name, threads: THREADS, groups }
    }
}

/// `accumulators += row · block`, for four values of a row and a block of four by four. Words are four bytes each.
pub(super) fn accumulate<'b>(accumulators: &[Var<'b>], row: &[Val<'b>], block: &[Quad<'b>; 4]) {
    let multiply_add = |x: Val<'b>, y, sum| if x.ty() == Type::U32 { x.dot4(y, sum) } else { x.mul_add(y, sum) };
    for (lane, sum) in accumulators.iter().enumerate() {
        sum.update(|sum| row.iter().zip(block).fold(sum, |sum, (&x, quad)| multiply_add(x, quad[lane], sum)));
    }
}
