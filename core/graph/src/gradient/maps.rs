//! The gradients of elementwise ops.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::Back;
use super::norms::is_sum_of_powers;
use crate::formula::*;
use crate::{MapOp, Op, Result, Value};

/// `sqrt(2 / π)`.
const BELL: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const CUBIC: f64 = 0.044715;
/// Far past where the slope of a GELU's gate is zero, and far from overflow.
const MAX_SQUARE: f64 = 1e8;

impl Back<'_> {
    /// Rules read the result rather than the operand where they can, since the next op keeps that anyway.
    pub(super) fn map(&mut self, op: MapOp) -> Result<Option<Value>> {
        use MapOp::*;
        let (x, other, y, g, dtype) =
            (self.x[0], self.x[self.x.len().min(2) - 1], self.y, self.g, self.graph.dtype(self.to));
        let wide = || cast(x, dtype.accumulator());
        let formula = match (op, self.position) {
            (Add | Sub | Rem, 0) | (Add, 1) | (Quantise, 2) => g.into(),
            (Neg | Sub, _) => neg(g),
            (Mul, position) => mul(g, self.x[1 - position]),
            (Div, 0) => div(g, other),
            (Div, _) => neg(mul(div(g, other), y)),
            (Rem, _) => mul(g, round(div(sub(y, x), other))),
            (Pow, 0) => {
                let mut is_flat = equal(other, 0.0);
                if is_sum_of_powers(self.graph, x) {
                    is_flat = or(is_flat, and(equal(x, 0.0), less(other, 1.0)));
                }
                select(is_flat, 0.0, mul(g, mul(other, pow(x, sub(other, 1.0)))))
            }
            (Pow, _) => select(equal(x, 0.0), 0.0, mul(g, mul(y, log(x)))),
            // A tie goes to the second operand, so a ReLU has no slope at zero.
            (Max, 0) => select(less(other, y), g, 0.0),
            (Min, 0) => select(less(y, other), g, 0.0),
            (Max, _) => select(less(other, y), 0.0, g),
            (Min, _) => select(less(y, other), 0.0, g),
            // The caller masks it.
            (Select, _) => g.into(),
            (Abs, _) => mul(g, sign(x)),
            (Sqrt, _) if is_sum_of_powers(self.graph, x) => select(equal(y, 0.0), 0.0, div(mul(g, 0.5), y)),
            (Sqrt, _) => div(mul(g, 0.5), y),
            (Exp, _) => mul(g, y),
            // This is how log-sigmoid is exported. Dividing by the sigmoid would overflow.
            (Log, _) if self.graph.node(x).op == Op::Map(Sigmoid) => {
                self.to = self.graph.node(x).inputs[0];
                mul(g, sigmoid(neg(self.to)))
            }
            (Log, _) => div(g, x),
            (Sin, _) => mul(g, cos(x)),
            (Cos, _) => neg(mul(g, sin(x))),
            (Tanh, _) => mul(g, sub(1.0, mul(y, y))),
            (Sigmoid, _) => mul(g, mul(y, sub(1.0, y))),
            (Erf, _) => mul(g, mul(exp(neg(mul(x, x))), FRAC_2_SQRT_PI)),
            (Gelu, _) => {
                let density = mul(exp(mul(mul(wide(), wide()), -0.5)), BELL);
                mul(g, cast(mul(add(add(erf(mul(wide(), FRAC_1_SQRT_2)), 1.0), mul(wide(), density)), 0.5), dtype))
            }
            (GeluTanh, _) => {
                let square = min(mul(wide(), wide()), MAX_SQUARE);
                let gate = sigmoid(mul(wide(), add(mul(&square, 2.0 * BELL * CUBIC), 2.0 * BELL)));
                let slope = mul(mul(&gate, sub(1.0, &gate)), add(mul(square, 6.0 * BELL * CUBIC), 2.0 * BELL));
                mul(g, cast(add(gate, mul(wide(), slope)), dtype))
            }
            (Cast(_), _) => cast(g, dtype),
            (Dequantise, 0) => mul(g, other),
            (Dequantise, 1) => mul(g, sub(x, self.x[2])),
            (Dequantise, _) => neg(mul(g, other)),
            (Sign | Floor | Ceil | Round | Quantise | Bitcast { .. }, _) => return Ok(None),
            (Add | IsNan | Not | And | Or | Xor | ShiftLeft | ShiftRight | Equal | Less | LessEqual, _) => {
                unreachable!("{op:?} has no such float operand and result")
            }
        };
        self.graph.formula(formula).map(Some)
    }
}
