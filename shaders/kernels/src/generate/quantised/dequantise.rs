//! Packed weights as floats.
//!
//! A field is masked where it lies, and given the exponent at which its lowest bit is worth 1. That float is a power of
//! two plus the weight, so one subtraction takes off both the power and the zero point, exactly.

use tensorweft_compiler::Work;
use tensorweft_graph::WeightFormat;

use super::blocks::{Blocks, Columns};
use super::words;
use crate::generate::context::{Context, InputBuffer};
use crate::generate::matrix::{Matrix, Quad, Strided};
use crate::ir::{Op, Type, Val};
use crate::library::dtypes::{WHOLE, small_to_float};
use crate::weights::packed::{self, K_STEP, field_shift};

/// The `[k, n]` matrix. Rows past K need not be zero, since the activations are.
#[derive(Clone)]
pub(super) struct PackedWeights<'b> {
    words: Strided<'b>,
    /// Of a weight in what [`PackedWeights::words`] gives.
    pub(super) bits: u32,
    /// `None` if a column is one block.
    block: Option<u32>,
    parameters: Parameters<'b>,
}

#[derive(Clone)]
#[allow(clippy::large_enum_variant)]
enum Parameters<'b> {
    Apart { zeros: ZeroPoints<'b>, scales: Strided<'b> },
    InBlocks(Box<Blocks<'b>>),
}

/// Each is a `U32` if all are bytes, and else an `F32`.
#[derive(Clone)]
enum ZeroPoints<'b> {
    Uniform(Val<'b>),
    ByBlock(Strided<'b>),
}

impl<'b> PackedWeights<'b> {
    pub(super) fn new(cx: &Context<'b>) -> Self {
        let Work::Quantised { zeros, scales, format, .. } = &cx.kernel.work else { unreachable!("it is quantised") };
        if let WeightFormat::Blocks(format) = *format {
            let blocks = Blocks::new(cx, format);
            let bits = if blocks.expands() { 8 } else { format.planes().low_bits as u32 };
            let parameters = Parameters::InBlocks(blocks.into());
            return Self { words: words(cx), bits, block: Some(format.group() as u32), parameters };
        }
        let first = cx.b.u32(0);
        let is_one_block = format.block() >= packed::extent(&cx.kernel.work)[0];
        let zeros = match zeros.view.strides.iter().all(|stride| *stride == 0) {
            true => ZeroPoints::Uniform(cx.source(zeros.buffer).load(first, 1)[0]),
            false => ZeroPoints::ByBlock(Strided::new(cx, zeros, first)),
        };
        Self {
            words: words(cx),
            bits: format.bits() as u32,
            block: (!is_one_block).then_some(format.block() as u32),
            parameters: Parameters::Apart { zeros, scales: Strided::new(cx, scales, first) },
        }
    }

    fn expanding(&self) -> Option<&Blocks<'b>> {
        match &self.parameters {
            Parameters::InBlocks(blocks) if blocks.expands() => Some(blocks),
            _ => None,
        }
    }

    pub(super) fn words(&self, row: Val<'b>, columns: Columns<'b>) -> Quad<'b> {
        self.expanding().map_or_else(|| columns.of(&self.words, row), |blocks| blocks.levels(&self.words, row, columns))
    }

    /// The words of a step, each for four columns.
    pub(super) fn step_words(&self, step: Val<'b>, column: Val<'b>) -> Vec<Quad<'b>> {
        let count = K_STEP * self.bits / 32;
        match self.expanding() {
            Some(blocks) => blocks.step_levels(&self.words, step, column),
            None => self.words.quads_down(step * count, column, count),
        }
    }

    pub(super) fn per_word(&self) -> u32 {
        32 / self.bits
    }

    /// How many of `len` weights along K, from a multiple of that power of two, always share a block.
    pub(super) fn run_in_block(&self, len: u32) -> u32 {
        self.block.map_or(len, |block| len.min(1 << block.trailing_zeros()))
    }

    fn block_of(&self, k: Val<'b>) -> Val<'b> {
        self.block.map_or(k.like(0), |block| k / block)
    }

    /// The zero points and the scales at `k`.
    pub(super) fn parameters(&self, k: Val<'b>, columns: Columns<'b>) -> [Quad<'b>; 2] {
        let (zeros, scales) = match &self.parameters {
            Parameters::InBlocks(blocks) => return blocks.parameters(k, columns),
            Parameters::Apart { zeros, scales } => (zeros, columns.of(scales, self.block_of(k))),
        };
        match zeros {
            ZeroPoints::Uniform(zero) => [vec![*zero; scales.len()], scales],
            ZeroPoints::ByBlock(zeros) => [columns.of(zeros, self.block_of(k)), scales],
        }
    }

    /// Weight number `position` of a word, less its zero point.
    pub(super) fn centred(&self, word: Val<'b>, position: u32, zero: Val<'b>) -> Val<'b> {
        // A mantissa has no room for the upper fields.
        let shift = field_shift(position, self.bits);
        let (half, shift) = (word >> (shift / 16 * 16), shift % 16);
        let power = WHOLE / (1 << shift) as f32;
        let (b, exponent) = (word.builder, power.to_bits());
        let mask = b.u32(((1 << self.bits) - 1) << shift);
        let biased = b.emit(Op::AndOr, Type::U32, &[half, mask, b.u32(exponent)]).as_float();
        match zero.ty() == Type::F32 {
            true => (biased - power).opaque() - zero,
            false => biased - ((zero << shift) + exponent).as_float(),
        }
    }

    /// Four signed bytes that are neighbours along K: those of number `plane` in a word. They are weights less
    /// [`PackedWeights::byte_offset`].
    pub(super) fn bytes(&self, word: Val<'b>, plane: Val<'b>) -> Val<'b> {
        match self.bits {
            8 => word ^ 0x8080_8080,
            bits => (word >> (plane * bits)) & (0x0101_0101 * ((1 << bits) - 1)),
        }
    }

    fn byte_offset(&self) -> f32 {
        if self.bits == 8 { 128.0 } else { 0.0 }
    }

    /// For four columns: the zero points of [`PackedWeights::bytes`], as floats, and the scales.
    pub(super) fn byte_parameters(&self, k: Val<'b>, column: Val<'b>) -> [Quad<'b>; 2] {
        let float = |zero: Val<'b>| if zero.ty() == Type::U32 { small_to_float(zero) } else { zero };
        let [zeros, scales] = self.parameters(k, Columns::Four(column));
        [zeros.into_iter().map(|zero| float(zero) - self.byte_offset()).collect(), scales]
    }

    /// How far a word must be shifted for the weight at `k` to be its first.
    fn shift_to(&self, k: Val<'b>) -> Val<'b> {
        k % 4 * 8 + k % self.per_word() / 4 * self.bits
    }
}

impl<'b> Matrix<'b> for PackedWeights<'b> {
    fn quad(&self, k: Val<'b>, column: Val<'b>) -> Quad<'b> {
        let words = self.words(k / self.per_word(), Columns::Four(column));
        let [zeros, scales] = self.parameters(k, Columns::Four(column));
        let parameters = zeros.into_iter().zip(scales);
        let weight = |(word, (zero, scale)): (Val<'b>, (Val<'b>, Val<'b>))| {
            self.centred(word >> self.shift_to(k), 0, zero) * scale
        };
        words.into_iter().zip(parameters).map(weight).collect()
    }

    fn transposed(&self) -> Option<Box<dyn Matrix<'b> + 'b>> {
        Some(Box::new(AlongK(self.clone())))
    }

    fn locate(&self, _: Val<'b>, _: Val<'b>) -> (InputBuffer<'b>, Val<'b>, Val<'b>) {
        unreachable!("packed weights have no runs")
    }
}

/// The `[n, k]` matrix, of which a run along a row is one or two words.
struct AlongK<'b>(PackedWeights<'b>);

impl<'b> Matrix<'b> for AlongK<'b> {
    fn quad(&self, column: Val<'b>, k: Val<'b>) -> Quad<'b> {
        self.run(column, k, 4)
    }

    fn run(&self, column: Val<'b>, k: Val<'b>, len: u32) -> Vec<Val<'b>> {
        let (weights, per_word) = (&self.0, self.0.per_word());
        let word = |first: u32| {
            let word = weights.words((k + first) / per_word, Columns::One(column))[0];
            if len < per_word { word >> (k % per_word / 4 * weights.bits) } else { word }
        };
        let words: Vec<Val<'b>> = (0..len).step_by(per_word as usize).map(word).collect();
        let (together, mut values) = (weights.run_in_block(len), Vec::new());
        for first in (0..len).step_by(together as usize) {
            let [zero, scale] = weights.parameters(k + first, Columns::One(column)).map(|one| one[0]);
            let weight = |at: u32| weights.centred(words[(at / per_word) as usize], at % per_word, zero) * scale;
            values.extend((first..first + together).map(weight));
        }
        values
    }

    fn is_quick_in_runs(&self, len: u32) -> bool {
        self.0.run_in_block(len) == len
    }

    fn locate(&self, _: Val<'b>, _: Val<'b>) -> (InputBuffer<'b>, Val<'b>, Val<'b>) {
        unreachable!("packed weights have no runs")
    }
}
