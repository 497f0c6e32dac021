//! What the GEMMs with quantised weights mean.

use crate::MapOp::{Add, And, Dequantise, Div, Mul, ShiftRight, Sub};
use crate::formula::{cast, div, equal, max, min, mul, neg, quantised, round, select, sub};
use crate::{Composite, DType, Dim, Graph, Op, ReduceOp, Result, Value, WeightFormat};

/// So many products of two differences of 8-bit numbers add up exactly in f32.
pub const EXACT_K: usize = 256;

impl Graph {
    /// The weights of a [`Composite::Quantised`].
    pub(crate) fn dequantised(
        &mut self,
        gemm: &Composite,
        [mut quants, zeros, scales]: [Value; 3],
        format: WeightFormat,
    ) -> Result<Value> {
        let shape = self.shape(quants).to_vec();
        if *gemm != Composite::MatMul {
            let rows = self.reshape(quants, &[shape[0].clone(), shape[1..].iter().product()])?;
            let columns = self.transpose(rows)?;
            let columns = self.dequantised(&Composite::MatMul, [columns, zeros, scales], format)?;
            let rows = self.transpose(columns)?;
            return self.reshape(rows, &shape);
        }
        if let WeightFormat::Blocks(format) = format {
            let rows = self.transpose(quants).and_then(|rows| self.dequantise_blocks(rows, format))?;
            return self.transpose(rows);
        }
        if format.bits() < 8 {
            quants = self.unpack_fields(quants, 0, format.bits())?;
        }
        let quants = self.cast(quants, DType::F32)?;
        let rows = self.push(Op::Iota(self.shape(quants)[0].clone()), &[])?;
        let blocks = self.map_scalar(Div, rows, i64::try_from(format.block()).unwrap_or(i64::MAX))?;
        let mut spread = |x| if self.shape(x)[0] == 1 { Ok(x) } else { self.take(x, blocks, 0) };
        let (scales, zeros) = (spread(scales)?, spread(zeros)?);
        self.map(Dequantise, &[quants, scales, zeros])
    }

    /// `x` as u8 over its own range, then the scale and the u8 zero point, as ONNX's DynamicQuantizeLinear has them.
    pub fn dynamic_quantise(&mut self, x: Value) -> Result<[Value; 3]> {
        let axes: Vec<usize> = (0..self.rank(x)).collect();
        let mut extreme = |op| self.reduce(op, x, &axes).and_then(|extreme| self.reshape(extreme, &[]));
        let (low, high) = (min(extreme(ReduceOp::Min)?, 0.0), max(extreme(ReduceOp::Max)?, 0.0));
        let range = self.formula(sub(high, &low))?;
        // All zeros would give a scale of zero, and then NaN.
        let scale = self.formula(select(equal(range, 0.0), 1.0, div(range, 255.0)))?;
        let zero = self.formula(cast(round(div(neg(low), scale)), DType::U8))?;
        let bytes = self.formula(cast(quantised(x, scale, cast(zero, DType::F32)), DType::U8))?;
        Ok([bytes, scale, zero])
    }

    /// A [`Composite::Quantised`] with [`Activations::Uint8ByTensor`](crate::Activations::Uint8ByTensor).
    pub(crate) fn dynamic_quantised_matmul(&mut self, [x, quants, zeros, scales]: [Value; 4]) -> Result<Value> {
        let [bytes, scale, zero] = self.dynamic_quantise(x)?;
        let zero = self.cast(zero, DType::F32)?;
        let integer = Composite::Integer { gemm: Box::new(Composite::MatMul) };
        let acc = self.push(Op::Composite(integer), &[bytes, quants, zeros, zero])?;
        self.formula(mul(cast(acc, DType::F32), mul(scale, scales)))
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

    /// A [`Composite::Integer`] as f32 GEMMs over splits of K, each short enough to be exact.
    pub(crate) fn integer_by_split_k(
        &mut self,
        gemm: &Composite,
        [x, quants, zeros, zero]: [Value; 4],
    ) -> Result<Value> {
        let x = self.cast(x, DType::F32).and_then(|x| self.map(Sub, &[x, zero]))?;
        let (last, ones) = (self.rank(x) - 1, self.full(DType::F32, 1, &Vec::from(self.shape(zeros)))?);
        let (axis, taps) = match gemm {
            Composite::Conv { window, .. } => (last, window.size.iter().product()),
            _ => (0, 1),
        };
        if matches!(gemm, Composite::Conv { groups: 2.., .. }) {
            let weights = self.dequantised(gemm, [quants, zeros, ones], WeightFormat::PER_COLUMN)?;
            let sums = self.push(Op::Composite(gemm.clone()), &[x, weights])?;
            return self.cast(sums, DType::I32);
        }
        if taps > EXACT_K {
            let weights = self.dequantised(gemm, [quants, zeros, ones], WeightFormat::PER_COLUMN)?;
            let operands = [self.cast(x, DType::I32)?, self.cast(weights, DType::I32)?];
            return self.push(Op::Composite(gemm.clone()), &operands);
        }
        let k = self.shape(quants)[axis].as_usize().expect("typing saw to that");
        let most = EXACT_K / taps;
        let composite = gemm.clone().quantised(WeightFormat::PER_COLUMN);
        let mut total = None;
        for start in (0..k).step_by(most) {
            let mut part = |x, axis| self.slice(x, axis, start.into(), 1, most.min(k - start).into());
            let operands = [part(x, last)?, part(quants, axis)?, zeros, ones];
            let acc =
                self.push(Op::Composite(composite.clone()), &operands).and_then(|acc| self.cast(acc, DType::I32))?;
            total = Some(total.map_or(Ok(acc), |total| self.map(Add, &[total, acc]))?);
        }
        Ok(total.expect("K is not zero"))
    }
}
