//! Matrix instructions as data: their shapes, and which thread of a warp holds which element.
//!
//! NVIDIA's layouts agree with `mma_traits_sm80.hpp` of its CUTLASS library, and AMD's with its Matrix Instruction
//! Calculator.

use tensorweft_graph::DType;

use super::{Type, Val};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// `mma.sync` on sm_75.
    Turing,
    /// `mma.sync` from sm_80 on.
    Ampere,
    /// CDNA 2 and 3.
    Mfma,
    /// RDNA 3.
    Wmma,
}

/// `accumulators += left · rightᵀ`, computed by a warp and summed in f32 or i32. `left` has [`Mma::ROWS`] rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mma {
    pub unit: Unit,
    /// Of the operands. `F32` is taken as TF32. With `I8`, a word of four along K counts as one value.
    pub dtype: DType,
}

type BitStrides = &'static [(u32, u32)];

/// A matrix spread over a warp. Each set bit of a thread's number in the warp, and of a value's number in the thread,
/// moves by so many rows and columns. An operand's columns are K, and its values are packed in words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment {
    pub lane: BitStrides,
    pub value: BitStrides,
}

impl Mma {
    pub const ROWS: u32 = 16;

    /// The left operand, the right operand and the accumulators.
    pub fn fragments(self) -> [Fragment; 3] {
        const PAIRS: BitStrides = &[(0, 2), (0, 4), (1, 0), (2, 0), (4, 0)];
        const SINGLES: BitStrides = &[(0, 1), (0, 2), (1, 0), (2, 0), (4, 0)];
        let of = |lane: BitStrides, value: BitStrides| Fragment { lane, value };
        let nvidia_accumulators = of(PAIRS, &[(0, 1), (8, 0)]);
        match (self.unit, self.dtype) {
            (Unit::Turing, DType::I8) => [of(SINGLES, &[(8, 0)]), of(SINGLES, &[]), nvidia_accumulators],
            (Unit::Turing, _) => [of(PAIRS, &[(0, 1), (8, 0)]), of(PAIRS, &[(0, 1)]), nvidia_accumulators],
            (Unit::Ampere, DType::F32 | DType::I8) => {
                [of(SINGLES, &[(8, 0), (0, 4)]), of(SINGLES, &[(0, 4)]), nvidia_accumulators]
            }
            (Unit::Ampere, _) => {
                [of(PAIRS, &[(0, 1), (8, 0), (0, 8)]), of(PAIRS, &[(0, 1), (0, 8)]), nvidia_accumulators]
            }
            (Unit::Mfma, _) => {
                let operand = match self.dtype {
                    DType::I8 => of(&[(1, 0), (2, 0), (4, 0), (8, 0), (0, 2), (0, 4)], &[(0, 1)]),
                    _ => of(&[(1, 0), (2, 0), (4, 0), (8, 0), (0, 4), (0, 8)], &[(0, 1), (0, 2)]),
                };
                [operand, operand, of(&[(0, 1), (0, 2), (0, 4), (0, 8), (4, 0), (8, 0)], &[(1, 0), (2, 0)])]
            }
            (Unit::Wmma, _) => {
                // Both halves of the warp hold the same operands.
                let values: BitStrides = &[(0, 1), (0, 2), (0, 4), (0, 8)];
                let values = if self.dtype == DType::I8 { &values[..2] } else { values };
                let operand = of(&[(1, 0), (2, 0), (4, 0), (8, 0), (0, 0)], values);
                [operand, operand, of(&[(0, 1), (0, 2), (0, 4), (0, 8), (1, 0)], &[(2, 0), (4, 0), (8, 0)])]
            }
        }
    }

    pub fn warp(self) -> u32 {
        1 << self.fragments()[2].lane.len()
    }

    /// The columns of the accumulators.
    pub fn columns(self) -> u32 {
        self.fragments()[2].shape().1
    }

    pub fn k(self) -> u32 {
        self.fragments()[0].shape().1
    }

    /// The operands' values in one word.
    pub fn per_word(self) -> u32 {
        if self.dtype.size() == 2 { 2 } else { 1 }
    }

    /// The type of the accumulators.
    pub fn accumulator(self) -> Type {
        if self.dtype == DType::I8 { Type::U32 } else { Type::F32 }
    }

    /// The words that a thread holds of the left operand and of the right.
    pub fn words(self) -> [usize; 2] {
        [0, 1].map(|side| (self.fragments()[side].values() / self.per_word()) as usize)
    }

    /// Whether its accumulators lie as its left operand does, so that they can be one without leaving their registers.
    pub fn chains(self) -> bool {
        let [left, _, accumulators] = self.fragments();
        left.lane == accumulators.lane
    }

    /// Whether both halves of a warp hold the operands, which so take twice the registers.
    pub fn repeats_operands(self) -> bool {
        self.unit == Unit::Wmma
    }

    /// Whether the target has [`super::Intrinsic::LoadMatrices`], which gives these operands.
    pub fn loads_matrices(self) -> bool {
        matches!(self.unit, Unit::Turing | Unit::Ampere)
    }
}

impl Fragment {
    /// How many one thread holds.
    pub fn values(self) -> u32 {
        1 << self.value.len()
    }

    pub fn shape(self) -> (u32, u32) {
        self.lane.iter().chain(self.value).fold((1, 1), |(rows, columns), step| (rows + step.0, columns + step.1))
    }

    /// The row and column of a thread's first value.
    pub fn of_lane(self, lane: Val<'_>) -> (Val<'_>, Val<'_>) {
        (0u32..).zip(self.lane).fold((lane.like(0), lane.like(0)), |(row, column), (bit, step)| {
            let set = (lane >> bit) & 1;
            (row + set * step.0, column + set * step.1)
        })
    }

    /// How far a thread's `value` lies from its first.
    pub fn of_value(self, value: u32) -> (u32, u32) {
        let steps = (0..).zip(self.value).filter(|(bit, _)| (value >> bit) & 1 == 1);
        steps.fold((0, 0), |(row, column), (_, step)| (row + step.0, column + step.1))
    }
}
