//! Counter-based random numbers. Each is a hash of a key and its position, and so is the same on every device.

use crate::formula::{Formula, add, cast, mul, shift_right, xor};
use crate::{DType, Dim, Graph, Op, Result, Value};

impl Graph {
    /// A bijection on u32 in which each bit of the operand flips about half of those of the result.
    pub fn scrambled(&mut self, x: Formula) -> Result<Value> {
        let mut x = self.formula(x)?;
        for (shift, factor) in [(16.0, 0x21f0_aaad_u32), (15.0, 0x735a_2d97)] {
            x = self.formula(mul(xor(x, shift_right(x, shift)), f64::from(factor)))?;
        }
        self.formula(xor(x, shift_right(x, 15.0)))
    }

    /// Multiples of 2^-24 from 0 up to 1, in f32, from a u32 scalar.
    pub fn uniform(&mut self, key: Formula, shape: &[Dim]) -> Result<Value> {
        let (key, positions) = (self.scrambled(key)?, self.push(Op::Iota(shape.iter().product()), &[])?);
        let bits = self.scrambled(xor(cast(positions, DType::U32), key))?;
        let bits = self.scrambled(add(bits, key))?;
        let fractions = self.formula(mul(cast(shift_right(bits, 8.0), DType::F32), 2f64.powi(-24)))?;
        self.reshape(fractions, shape)
    }
}
