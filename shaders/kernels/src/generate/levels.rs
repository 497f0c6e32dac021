//! Quantised weights as a matrix. They stay packed in their buffer, and become floats as they are loaded.

use tensorweft_compiler::Work;
use tensorweft_graph::DType;

use super::context::{Context, Source};
use super::matrix::{Matrix, Quad, Strided};
use crate::ir::Val;
use crate::library::dtypes::cast;

struct Levels<'a, 'b> {
    bytes: Box<dyn Matrix<'b> + 'a>,
    dtype: DType,
    zeros: Strided<'b>,
    scales: Strided<'b>,
    bits: u32,
    /// `None` if the whole depth is one.
    block: Option<u32>,
}

impl<'b> Context<'b> {
    /// The weights that `stored`, the second operand of the kernel's product, stands for.
    pub(super) fn weights<'a>(&self, stored: impl Matrix<'b> + 'a) -> Box<dyn Matrix<'b> + 'a>
    where
        'b: 'a,
    {
        let Work::Quantised { product, zeros, scales, format, .. } = &self.kernel.work else {
            return Box::new(stored);
        };
        let block = (zeros.view.shape[0] != 1).then_some(format.block() as u32);
        let [zeros, scales] = [zeros, scales].map(|each| Strided::new(self, each, self.b.u32(0)));
        let dtype = self.dtype(product.operands()[1].buffer);
        Box::new(Levels { bytes: Box::new(stored), dtype, zeros, scales, bits: format.bits() as u32, block })
    }
}

impl<'b> Matrix<'b> for Levels<'_, 'b> {
    /// Rows past the depth need not be zero, since the left operand's are.
    fn quad(&self, row: Val<'b>, column: Val<'b>) -> Quad<'b> {
        let (per_byte, block) = (8 / self.bits, self.block.map_or(row.like(0), |block| row / block));
        let level = |byte: Val<'b>| {
            if per_byte == 1 { byte } else { (byte >> (row % per_byte * self.bits)) & ((1 << self.bits) - 1) }
        };
        let levels =
            self.bytes.quad(row / per_byte, column).into_iter().map(|byte| cast(level(byte), self.dtype, DType::F32));
        let parameters = self.zeros.quad(block, column).into_iter().zip(self.scales.quad(block, column));
        levels.zip(parameters).map(|(level, (zero, scale))| (level - zero) * scale).collect()
    }

    fn locate(&self, _: Val<'b>, _: Val<'b>) -> (Source<'b>, Val<'b>, Val<'b>) {
        unreachable!("no matrix instruction takes levels")
    }
}
