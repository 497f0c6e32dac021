//! GEMM of activations that are quantised by block, on integer dot products.
//!
//! A workgroup computes a tile of 64×64 or 32×32, and a thread 4×4 of it. Each step stages one block of K of both
//! operands as bytes, while the next is loading. A block's exact sums are then scaled into float accumulators.

use tensorweft_compiler::Access;

use super::activations::{Block, RECORD};
use super::blocks::Columns;
use super::dequantise::PackedWeights;
use crate::generate::Grid;
use crate::generate::context::{Context, InputBuffer};
use crate::generate::gemm::{GemmProblem, WorkTile};
use crate::generate::index::div_ceil;
use crate::generate::matrix::{Matrix, Quad, Staged, Strided};
use crate::ir::{Space, Type, Val, Var};
use crate::weights::packed::K_STEP;

/// In one block.
const WORDS: u32 = K_STEP / 4;

/// `problem` counts K in words of four bytes.
pub(super) fn generate<'b>(cx: &Context<'b>, problem: &GemmProblem, records: &Access) -> Grid {
    let b = cx.b;
    let tile = if cx.form.gemm.is_some_and(|config| config.size().iter().all(|&side| side >= 64)) { 64 } else { 32 };
    let (across, threads) = (tile / 4, tile * tile / 16);
    let WorkTile { top, side, k_start, k_len, groups, .. } = problem.work_tile(cx, tile, tile);
    let (records, weights) = (Strided::new(cx, records, b.u32(0)), Bytes(PackedWeights::new(cx)));
    let (x, y) = (b.thread() % across, b.thread() / across);

    let staged = |rows: u32, quads: u32| {
        let memory = b.memory(Space::Workgroup(4 * rows * quads), Type::U32);
        Staged { memory, start: b.u32(0), quads, pitch: quads, rows }
    };
    let (left, right) = (staged(tile, RECORD / 4), staged(WORDS, across));
    let fetch = |block: Val<'b>| {
        (left.fetch(&records, top, block * RECORD, threads), right.fetch(&weights, block * WORDS, side, threads))
    };
    let put = |(next_left, next_right)| {
        left.put(next_left, threads);
        right.put(next_right, threads);
        b.barrier();
    };

    let accumulators: Vec<Vec<Var<'b>>> = (0..4).map(|_| (0..4).map(|_| b.var(b.f32(0.0))).collect()).collect();
    put(fetch(k_start / WORDS));
    b.repeat(&div_ceil(&k_len, WORDS), |step| {
        let block = k_start / WORDS + step;
        let column = side + x * 4;
        let [zeros, scales] = weights.0.byte_parameters(block * K_STEP, column);
        let next = fetch(block + 1);
        let words: Vec<Quad<'b>> = (0..WORDS).map(|word| right.get(b.u32(word), x)).collect();
        for (row, accumulators) in (0u32..).zip(&accumulators) {
            let record: Vec<Val<'b>> =
                (0..RECORD / 4).flat_map(|quad| left.get(y + row * across, b.u32(quad))).collect();
            let activations = Block::read(&record);
            for (lane, acc) in accumulators.iter().enumerate() {
                acc.update(|acc| {
                    activations.times(words.iter().map(|quad| quad[lane]), zeros[lane], scales[lane], acc)
                });
            }
        }
        b.barrier();
        put(next);
    });

    // Through an array, so that the epilogue is written once.
    let results = b.memory(Space::Private(16), Type::F32);
    for (row, accumulators) in (0..).zip(&accumulators) {
        results.store(b.u32(row), &accumulators.iter().map(|acc| acc.get()).collect::<Quad<'b>>());
    }
    let corner = (b.u32(0), b.u32(0));
    b.repeat(4, |row| problem.finish(cx, corner, top + y + row * across, side + x * 4, &results.load(row, 4)));
    Grid { name: "block_dot_matmul", threads, groups }
}

/// The weights as words of four signed bytes.
struct Bytes<'b>(PackedWeights<'b>);

impl<'b> Matrix<'b> for Bytes<'b> {
    fn quad(&self, row: Val<'b>, column: Val<'b>) -> Quad<'b> {
        let planes = 8 / self.0.bits;
        self.0
            .words(row / planes, Columns::Four(column))
            .into_iter()
            .map(|word| self.0.bytes(word, row % planes))
            .collect()
    }

    fn locate(&self, _: Val<'b>, _: Val<'b>) -> (InputBuffer<'b>, Val<'b>, Val<'b>) {
        unreachable!("packed weights have no runs")
    }
}
