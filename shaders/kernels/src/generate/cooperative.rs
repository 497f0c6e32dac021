//! The tiled GEMM that matmul and conv share, on the cooperative matrices of Vulkan and Metal.
//!
//! Four subgroups each keep a quarter of the tile, as up to 4×4 matrices. Which thread holds which element is the
//! driver's secret, so operands come from workgroup memory, and the accumulators go through it on their way to the
//! epilogue. The next block loads while this one is multiplied.

use tensorweft_graph::DType;

use super::Grid;
use super::context::Context;
use super::gemm::{GemmProblem, Operands, WorkTile};
use super::index::div_ceil;
use super::matrix::Staged;
use crate::Cooperative;
use crate::ir::{Intrinsic, MatrixUse, Mem, Op, Space, Type, Val};
use crate::library::dtypes::element;

/// WebGPU's default limit on workgroup memory, less the most that the accumulators take.
const STAGED_BYTES: u32 = 12 << 10;

/// After each staged row, against bank conflicts. Vulkan wants rows to start at multiples of this.
const PADDING_BYTES: u32 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Tile {
    matrices: Cooperative,
    dtype: DType,
    side: u32,
    /// The K of a block.
    k: u32,
}

impl Tile {
    pub(super) const SIDES: [u32; 3] = [128, 64, 32];

    /// Those that fit in registers and workgroup memory, the largest first.
    pub(super) fn candidates(matrices: Cooperative, dtype: DType) -> impl Iterator<Item = Self> {
        let size = dtype.size() as u32;
        let fits = move |side: u32, k: u32| 2 * side * k * size + (side + k) * PADDING_BYTES <= STAGED_BYTES;
        let sides = Self::SIDES.into_iter().filter(move |&side| side <= 8 * matrices.side && fits(side, 16));
        sides.map(move |side| Self { matrices, dtype, side, k: if fits(side, 32) { 32 } else { 16 } })
    }

    pub(super) fn size(self) -> [u32; 2] {
        [self.side; 2]
    }
}

/// As [`GemmProblem::generate`].
pub(super) fn generate<'a, 'b: 'a>(
    cx: &Context<'b>,
    problem: &GemmProblem,
    Tile { matrices, dtype, side: tile, k: block }: Tile,
    name: &'static str,
    operands: impl Fn(Val<'b>) -> Operands<'a, 'b>,
) -> Grid {
    let (b, threads, matrix) = (cx.b, 4 * matrices.subgroup, matrices.side);
    let WorkTile { batch, top, side, k_start, k_len, groups } = problem.work_tile(cx, tile, tile);
    let Operands { left, right, corner } = operands(batch);
    let per_side = tile / 2 / matrix;
    let half = tile / 2;
    let number = b.emit(Op::SubgroupNumber, Type::U32, &[]);

    let staged = |rows: u32, columns: u32| {
        let pitch = columns + PADDING_BYTES / dtype.size() as u32;
        let memory = b.memory(Space::Workgroup(rows * pitch), element(dtype));
        Staged { memory, start: b.u32(0), quads: columns / 4, pitch: pitch / 4, rows }
    };
    let (a_block, b_block) = (staged(tile, block), staged(block, tile));
    let area = matrix * matrix;
    let results = b.memory(Space::Workgroup(4 * area), Type::F32);
    let matrices = |count: u32, role, element| -> Vec<Mem<'b>> {
        (0..count).map(|_| b.memory(Space::Matrix { side: matrix, role }, element)).collect()
    };
    let [lefts, rights] = [MatrixUse::Left, MatrixUse::Right].map(|role| matrices(per_side, role, element(dtype)));
    let accumulators = matrices(per_side * per_side, MatrixUse::Accumulator, Type::F32);
    let load = |to: &Mem<'b>, from: Mem<'b>, start: Val<'b>, pitch: u32| {
        b.intrinsic(Intrinsic::LoadMatrix { to: to.number(), from: from.number() }, &[start, b.u32(pitch)]);
    };
    let fetch = |at: Val<'b>| (a_block.fetch(&*left, top, at, threads), b_block.fetch(&*right, at, side, threads));
    let put = |(next_a, next_b)| {
        a_block.put(next_a, threads);
        b_block.put(next_b, threads);
        b.barrier();
    };

    b.repeat(area.div_ceil(threads), |round| {
        let at = round * threads + b.thread();
        b.when(at.below(area), || results.set(at, b.f32(0.0)));
    });
    put(fetch(k_start));
    accumulators.iter().for_each(|accumulators| load(accumulators, results, b.u32(0), matrix));
    b.repeat(&div_ceil(&k_len, block), |step| {
        let next = fetch(k_start + (step + 1) * block);
        let a_pitch = 4 * a_block.pitch;
        let b_pitch = 4 * b_block.pitch;
        for at in (0..block).step_by(matrix as usize) {
            for (offset, (left, right)) in (0..).step_by(matrix as usize).zip(lefts.iter().zip(&rights)) {
                let [row, column] = [number / 2, number % 2].map(|place| place * half + offset as u32);
                load(left, a_block.memory, row * a_pitch + at, a_pitch);
                load(right, b_block.memory, column + at * b_pitch, b_pitch);
            }
            for (accumulators, left) in accumulators.chunks(per_side as usize).zip(&lefts) {
                for (accumulators, right) in accumulators.iter().zip(&rights) {
                    let [accumulators, left, right] = [accumulators, left, right].map(|matrix| matrix.number());
                    b.intrinsic(Intrinsic::MultiplyMatrices { accumulators, left, right }, &[]);
                }
            }
        }
        b.barrier();
        put(next);
    });

    // One matrix of each subgroup at a time, so that the epilogue is written once.
    b.repeat(per_side * per_side, |round| {
        b.barrier();
        for (at, accumulators) in (0u32..).zip(&accumulators) {
            let store = Intrinsic::StoreMatrix { to: results.number(), from: accumulators.number() };
            b.when(round.equals(at), || drop(b.intrinsic(store, &[number * area, b.u32(matrix)])));
        }
        b.barrier();
        b.repeat(area.div_ceil(threads), |iteration| {
            let quad = iteration * threads + b.thread();
            let (owner, within) = (quad * 4 / area, quad * 4 % area);
            let row = top + owner / 2 * half + round / per_side * matrix + within / matrix;
            let column = side + owner % 2 * half + round % per_side * matrix + within % matrix;
            b.when(quad.below(area), || problem.finish(cx, corner, row, column, &results.load(quad, 4)));
        });
    });
    Grid { name, threads, groups }
}
