//! A finished tile in workgroup memory, from which its epilogue runs a slice at a time. The results are rounded to the
//! GEMM's own dtype, in which they fit beside the pipeline's stages.

use tensorweft_graph::DType;

use super::{THREADS, WARP};
use crate::generate::tensor_cores::{Accumulators, pack};
use crate::ir::{Builder, Mem, Mma, Op, Type, Unit, Val};

/// Words after each row, so that the eight rows which a warp stores together lie in different banks.
const PADDING: u32 = 4;

pub(super) struct Staging<'b> {
    memory: Mem<'b>,
    mma: Mma,
    columns: u32,
    /// The first word of this warp's rows.
    start: Val<'b>,
    lane: Val<'b>,
}

/// In words.
fn pitch(columns: u32) -> u32 {
    columns / 2 + PADDING
}

impl<'b> Staging<'b> {
    pub(super) fn words(columns: u32) -> u32 {
        THREADS / WARP * Mma::ROWS * pitch(columns)
    }

    /// It takes the words of `memory` from `first` on.
    pub(super) fn new(b: &'b Builder, memory: Mem<'b>, first: u32, dtype: DType, columns: u32) -> Self {
        let start = b.thread() / WARP * (Mma::ROWS * pitch(columns)) + first;
        Self { memory, mma: Mma { unit: Unit::Ampere, dtype }, columns, start, lane: b.thread() % WARP }
    }

    /// In each, every thread has four results.
    pub(super) fn slices(&self) -> u32 {
        Mma::ROWS * self.columns / 4 / WARP
    }

    pub(super) fn store(&self, accumulators: &[Accumulators<'b>]) {
        let layout = self.mma.fragments()[2];
        let (lane_row, lane_column) = layout.of_lane(self.lane);
        let lane_start = self.start + lane_row * pitch(self.columns) + lane_column / 2;
        for (first_column, fragment) in (0u32..).step_by(self.mma.columns() as usize).zip(accumulators) {
            for (value, pair) in (0..).step_by(2).zip(fragment.chunks(2)) {
                let (row, column) = layout.of_value(value);
                self.memory
                    .set(lane_start + (row * pitch(self.columns) + (first_column + column) / 2), pack(self.mma, pair));
            }
        }
    }

    /// This thread's results in a slice, after their row and first column among the warp's.
    pub(super) fn load(&self, slice: Val<'b>) -> ([Val<'b>; 2], Vec<Val<'b>>) {
        let (number, quads_a_row) = (slice * WARP + self.lane, self.columns / 4);
        let (row, quad) = (number / quads_a_row, number % quads_a_row);
        let words = self.memory.load((self.start + row * pitch(self.columns)) / 2 + quad, 2);
        let widen = |bits: Val<'b>| match self.mma.dtype {
            DType::F16 => bits.builder.emit(Op::FromHalf, Type::F32, &[bits]),
            _ => (bits << 16).as_float(),
        };
        ([row, quad * 4], words.into_iter().flat_map(|word| [word, word >> 16]).map(widen).collect())
    }
}
