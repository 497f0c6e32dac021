//! What the products with quantised weights mean.

use crate::MapOp::{Add, And, Dequantise, Div, Mul, ShiftRight, Sub};
use crate::{Anchor, DType, Dim, Graph, Op, Result, Value};

/// So many products of two differences of 8-bit numbers add up exactly in f32.
pub const EXACT_DEPTH: usize = 256;

impl Graph {
    /// The weights of an [`Anchor::Quantised`].
    pub(crate) fn dequantised(
        &mut self,
        product: &Anchor,
        [mut levels, zeros, scales]: [Value; 3],
        bits: usize,
        block: usize,
    ) -> Result<Value> {
        let shape = self.shape(levels).to_vec();
        if *product != Anchor::MatMul {
            let rows = self.reshape(levels, &[shape[0].clone(), shape[1..].iter().product()])?;
            let columns = self.transpose(rows)?;
            let columns = self.dequantised(&Anchor::MatMul, [columns, zeros, scales], bits, block)?;
            let rows = self.transpose(columns)?;
            return self.reshape(rows, &shape);
        }
        if bits < 8 {
            levels = self.unpack_fields(levels, 0, bits)?;
        }
        let (levels, rows) = (self.cast(levels, DType::F32)?, self.push(Op::Iota(self.shape(levels)[0].clone()), &[])?);
        let blocks = self.map_scalar(Div, rows, i64::try_from(block).unwrap_or(i64::MAX))?;
        let mut spread = |x| if self.shape(x)[0] == 1 { Ok(x) } else { self.take(x, blocks, 0) };
        let (scales, zeros) = (spread(scales)?, spread(zeros)?);
        self.map(Dequantise, &[levels, scales, zeros])
    }

    /// Splits each u8 into its fields of `bits`, lowest first, which lengthens `axis`.
    pub fn unpack_fields(&mut self, bytes: Value, axis: usize, bits: usize) -> Result<Value> {
        let (mut shape, spaced) = (self.shape(bytes).to_vec(), self.unsqueeze(bytes, axis + 1)?);
        let mut along = vec![Dim::ONE; shape.len() + 1];
        (along[axis + 1], shape[axis]) = ((8 / bits).into(), &shape[axis] * (8 / bits));
        let fields = self.push(Op::Iota((8 / bits).into()), &[])?;
        let shifts = self.map_scalar(Mul, fields, bits as i64)?;
        let shifts = self.cast(shifts, DType::U8).and_then(|shifts| self.reshape(shifts, &along))?;
        let shifted = self.map(ShiftRight, &[spaced, shifts])?;
        let fields = self.map_scalar(And, shifted, (1 << bits) - 1)?;
        self.reshape(fields, &shape)
    }

    /// An [`Anchor::Integer`] as f32 products over parts of the depth, each short enough to be exact.
    pub(crate) fn integer_in_parts(&mut self, product: &Anchor, [x, levels, zeros, zero]: [Value; 4]) -> Result<Value> {
        let x = self.cast(x, DType::F32).and_then(|x| self.map(Sub, &[x, zero]))?;
        let (last, ones) = (self.rank(x) - 1, self.full(DType::F32, 1, &Vec::from(self.shape(zeros)))?);
        let (axis, taps) = match product {
            Anchor::Conv { window, .. } => (last, window.size.iter().product()),
            _ => (0, 1),
        };
        if taps > EXACT_DEPTH {
            let weights = self.dequantised(product, [levels, zeros, ones], 8, usize::MAX)?;
            let operands = [self.cast(x, DType::I32)?, self.cast(weights, DType::I32)?];
            return self.push(Op::Anchor(product.clone()), &operands);
        }
        let (depth, most) = (self.shape(levels)[axis].as_usize().expect("typing saw to that"), EXACT_DEPTH / taps);
        let anchor = Anchor::Quantised { product: Box::new(product.clone()), bits: 8, block: usize::MAX };
        let mut total = None;
        for start in (0..depth).step_by(most) {
            let mut part = |x, axis| self.slice(x, axis, start.into(), 1, most.min(depth - start).into());
            let operands = [part(x, last)?, part(levels, axis)?, zeros, ones];
            let sums = self.push(Op::Anchor(anchor.clone()), &operands).and_then(|sums| self.cast(sums, DType::I32))?;
            total = Some(total.map_or(Ok(sums), |total| self.map(Add, &[total, sums]))?);
        }
        Ok(total.expect("the depth is not zero"))
    }
}
