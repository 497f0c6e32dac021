//! Kernels on tensor cores (AMD's matrix cores), written once for every vendor from the layouts in `ir/mma.rs`.
//!
//! They work in *pieces* of 16 rows by 8 words of K, which are a whole number of any instruction's operands.

pub(super) mod attention;
pub(super) mod attention_gradient;
mod epilogue;
pub(super) mod gemm;
pub(super) mod hopper;
mod online_softmax;
mod shared_tile;
mod tile_loader;

use tensorweft_graph::DType;

use crate::ir::{Fragment, Intrinsic, Mma, Op, Type, Val, Var};
use crate::library::dtypes::encode;

const PIECE_ROWS: u32 = 16;
const PIECE_WORDS: u32 = 8;

/// A thread's words of one operand, over the whole K of a piece.
type Words<'b> = Vec<Val<'b>>;

/// A thread's values of one instruction's accumulators.
type Accumulators<'b> = Vec<Val<'b>>;

/// Fragments that last from one round of a loop to the next.
struct Kept<'b>(Vec<Vec<Var<'b>>>);

impl<'b> Kept<'b> {
    fn new(fragments: &[Vec<Val<'b>>]) -> Self {
        Self(fragments.iter().map(|values| values.iter().map(|&x| x.builder.var(x)).collect()).collect())
    }

    fn get(&self) -> Vec<Vec<Val<'b>>> {
        self.0.iter().map(|vars| vars.iter().map(|var| var.get()).collect()).collect()
    }

    fn set(&self, fragments: &[Vec<Val<'b>>]) {
        self.0.iter().flatten().zip(fragments.iter().flatten()).for_each(|(var, &x)| var.set(x));
    }
}

/// The K of a piece, in values.
fn piece_k(mma: Mma) -> u32 {
    PIECE_WORDS * mma.per_word()
}

/// The row and K of each word that the first thread holds of a piece: operand by operand down the rows.
fn word_places(mma: Mma, fragment: Fragment) -> Vec<(u32, u32)> {
    let (rows, k) = fragment.shape();
    let mut places = Vec::new();
    for row in (0..PIECE_ROWS).step_by(rows as usize) {
        for first in (0..piece_k(mma)).step_by(k as usize) {
            let words = (0..fragment.values()).step_by(mma.per_word() as usize).map(|value| fragment.of_value(value));
            places.extend(words.map(|place| (row + place.0, first + place.1)));
        }
    }
    places
}

/// Adds the product of `left` with each of `rights` to the accumulators in the same place.
fn multiply<'b>(mma: Mma, accumulators: &mut [Accumulators<'b>], left: &[Val<'b>], rights: &[Words<'b>]) {
    let [left_words, right_words] = mma.words();
    for (k_step, left) in left.chunks(left_words).enumerate() {
        for (accumulators, right) in accumulators.iter_mut().zip(rights) {
            let right = &right[k_step * right_words..][..right_words];
            *accumulators = left[0].builder.intrinsic(Intrinsic::Multiply(mma), &[left, right, accumulators].concat());
        }
    }
}

/// The bits of a value of the operands' dtype. A bf16 must be one already.
fn bits_of(mma: Mma, x: Val<'_>) -> Val<'_> {
    match mma.dtype {
        DType::F16 => x.builder.emit(Op::ToHalf, Type::U32, &[x]),
        DType::BF16 => encode(x, DType::BF16),
        _ => x.bits(),
    }
}

/// The word that holds these values, each rounded to the operands' dtype.
fn pack<'b>(mma: Mma, values: &[Val<'b>]) -> Val<'b> {
    match mma.dtype {
        DType::F16 => values[0].builder.emit(Op::PackHalves, Type::U32, values),
        DType::BF16 => values[0].builder.emit(Op::PackBf16, Type::U32, values),
        DType::F32 => values[0].bits(),
        _ => values[0],
    }
}
