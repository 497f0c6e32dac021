//! Exact int8 GEMM, on words of four signed bytes, which u8 values become by a u8-to-s8 shift. The zero points are
//! taken off afterwards:
//!
//! `Σ (x - zx)(w - zw) = Σ x·w - zw · Σ (x - zx) - zx · Σ w`
//!
//! Activations outside the matrix, as in a conv's padding, read as `zx`. The sums of the weights are known beforehand,
//! and those of the activations are taken only where some `zw` is not zero.

use tensorweft_compiler::Work;
use tensorweft_graph::DType;

use super::activations;
use crate::generate::context::{Context, InputBuffer};
use crate::generate::matrix::{Matrix, Quad, RawWords, Strided};
use crate::ir::Val;
use crate::library::dtypes::cast;
use crate::library::integer::pack_fields;

/// The word whose dot product with another is the sum of that one's bytes.
const ONES: u32 = 0x0101_0101;

pub(in crate::generate) struct Int8<'b> {
    /// That of the activations, once they are signed.
    zero: Val<'b>,
    raw: RawWords<'b>,
    /// The sums of the columns, and their zero points.
    columns: Strided<'b>,
    is_symmetric: bool,
    /// Of the activations and of each column, if the results are floats.
    scales: Option<(Val<'b>, Strided<'b>)>,
}

impl<'b> Int8<'b> {
    pub(super) fn new(cx: &Context<'b>) -> Self {
        let (b, operands) = (cx.b, cx.kernel.work.operands());
        let dtype = cx.dtype(operands[0].buffer);
        let (zero, scales) = if let Work::Quantised { scales, .. } = &cx.kernel.work {
            let (scale, zero) = activations::scale_and_zero_point(cx);
            (zero, Some((scale, Strided::new(cx, scales, b.u32(0)))))
        } else {
            let zero = cx.source(operands[3].buffer).load(b.dim(&operands[3].view.offset), 1)[0];
            (cast(zero, DType::F32, dtype), None)
        };
        let sign_shift = if dtype == DType::U8 { 0x80 } else { 0 };
        Self {
            zero: zero - sign_shift,
            raw: RawWords { outside: (zero & 0xff) * ONES, flip: sign_shift * ONES },
            columns: Strided::new(cx, operands[2], b.u32(0)),
            is_symmetric: operands[2].view.shape[0] == 1,
            scales,
        }
    }

    /// A matrix of bytes as one of signed words.
    pub(super) fn activations<'a>(&self, bytes: Box<dyn Matrix<'b> + 'a>) -> Words<'a, 'b> {
        Words { bytes, raw: self.raw }
    }

    /// The word that a kernel must also multiply its rows by, if it must, for [`Int8::without_weight_zeros`].
    pub(in crate::generate) fn row_summer(&self) -> Option<Val<'b>> {
        (!self.is_symmetric).then(|| self.zero.like(ONES.into()))
    }

    /// `sum` less what the zero point of its column adds, given the sum of the `words` words of its row that it covers.
    pub(in crate::generate) fn without_weight_zeros(
        &self,
        sum: Val<'b>,
        column: Val<'b>,
        (row_sum, words): (Val<'b>, Val<'b>),
    ) -> Val<'b> {
        sum - self.columns.value(sum.like(1), column) * (row_sum - words * 4 * self.zero)
    }

    /// The results for four columns, from their sums over one `split` of K.
    pub(in crate::generate) fn results(&self, column: Val<'b>, sums: &[Val<'b>], split: Val<'b>) -> Quad<'b> {
        let zero = split.equals(0).select(self.zero, 0);
        let exact = sums.iter().zip(self.columns.quad(column.like(0), column)).map(|(&sum, total)| sum - zero * total);
        let Some((scale, scales)) = &self.scales else { return exact.collect() };
        let scaled =
            |(sum, column_scale): (Val<'b>, Val<'b>)| cast(sum, DType::I32, DType::F32) * (*scale * column_scale);
        exact.zip(scales.quad(column.like(0), column)).map(scaled).collect()
    }
}

pub(super) struct Words<'a, 'b> {
    bytes: Box<dyn Matrix<'b> + 'a>,
    raw: RawWords<'b>,
}

impl<'b> Words<'_, 'b> {
    fn load(&self, row: Val<'b>, word: Val<'b>, lanes: u32) -> impl Iterator<Item = Val<'b>> {
        let (source, inside, start) = self.locate(row, word);
        source.load_or(inside, start, lanes, self.raw.outside).into_iter()
    }

    fn gather(&self, row: Val<'b>, word: Val<'b>) -> Val<'b> {
        let byte = |at: u32| {
            let (source, inside, start) = self.bytes.locate(row, word * 4 + at);
            source.load_or(inside, start, 1, self.raw.outside)[0]
        };
        pack_fields(&[0, 1, 2, 3].map(byte), 8)
    }
}

impl<'b> Matrix<'b> for Words<'_, 'b> {
    fn quad(&self, row: Val<'b>, word: Val<'b>) -> Quad<'b> {
        let words: Quad<'b> = match () {
            () if self.has_runs(4) => self.load(row, word, 4).collect(),
            () if self.has_runs(1) => (0..4).flat_map(|at| self.load(row, word + at, 1)).collect(),
            () => (0..4).map(|at| self.gather(row, word + at)).collect(),
        };
        words.into_iter().map(|word| word ^ self.raw.flip).collect()
    }

    fn locate(&self, row: Val<'b>, word: Val<'b>) -> (InputBuffer<'b>, Val<'b>, Val<'b>) {
        let (source, inside, start) = self.bytes.locate(row, word * 4);
        (source.words(), inside, start / 4)
    }

    fn has_runs(&self, len: u32) -> bool {
        self.bytes.has_runs(4 * len)
    }

    fn raw_words(&self) -> Option<RawWords<'b>> {
        Some(self.raw)
    }
}
