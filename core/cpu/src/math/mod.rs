//! Branch-free f32 functions.
//!
//! Coefficients are minimax fits. The tests hold each function to the bound in its comment.

pub mod double;
mod halves;

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use tensorweft_graph::MapOp;

pub use self::halves::{from_half, round_to_bf16, round_to_half, to_half};
use crate::simd::{Quad, Simd};

/// `c[0] + c[1]·x + …`.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(x: Quad<S>, c: [f32; N]) -> Quad<S> {
    let mut sum = x.all(c[N - 1]);
    for power in (0..N - 1).rev() {
        sum = sum.mul_add(x, c[power]);
    }
    sum
}

/// Relative error under 2e-7. Results too small to be normal are zero, since subnormals are slow to compute with.
#[inline(always)]
pub fn exp<S: Simd>(x: Quad<S>) -> Quad<S> {
    // Adding this leaves the nearest integer in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    // ln 2 in two parts, the first short enough that its product with n is exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.1219444e-4];
    let shifted = x.mul_add(LOG2_E, ROUNDER);
    let n = shifted - ROUNDER;
    let r = n.mul_add(-LN_2[1], n.mul_add(-LN_2[0], x));
    let near_one = polynomial(r, [1.0, 1.0, 0.49999994, 0.16666521, 0.04166839, 0.008368716, 0.0013814623]);
    let scaled = x.if_less(-87.3365, 0.0, near_one.add_exponent(shifted));
    // The other side holds large numbers and NaN, and keeps NaN.
    x.if_less(88.72284, scaled, x * f32::MAX)
}

/// Relative error under 5e-7.
#[inline(always)]
pub fn erf<S: Simd>(x: Quad<S>) -> Quad<S> {
    let square = x * x;
    let above = [std::f32::consts::FRAC_2_SQRT_PI, 0.1904055, 0.052748606, 0.0037655793, 0.00028488247, 2.0501013e-6];
    let below = [1.0, 0.50207525, 0.11410873, 0.014969139, 0.0011625276, 3.809185e-5];
    let ratio = x * polynomial(square, above) / polynomial(square, below);
    x.all(3.92 * 3.92).if_less(square, x.max(-1.0).min(1.0), ratio)
}

/// Relative error under 3e-7.
#[inline(always)]
pub fn tanh<S: Simd>(x: Quad<S>) -> Quad<S> {
    let series = [1.0, -0.33333284, 0.13331491, -0.053743497, 0.02065058, -0.0057170377];
    let small = x * polynomial(x * x, series);
    let large = x.all(-2.0) / (exp(x.abs() * 2.0) + 1.0) + 1.0;
    x.abs().if_less(0.625, small, x.if_less(0.0, large * -1.0, large))
}

/// Relative error under 3e-7.
#[inline(always)]
pub fn sigmoid<S: Simd>(x: Quad<S>) -> Quad<S> {
    x.all(1.0) / (exp(x * -1.0) + 1.0)
}

/// Absolute error under 4e-7 · |x|.
#[inline(always)]
pub fn gelu<S: Simd>(x: Quad<S>) -> Quad<S> {
    x * erf(x * FRAC_1_SQRT_2).mul_add(0.5, 0.5)
}

/// Absolute error under 4e-7 · |x|.
#[inline(always)]
pub fn gelu_tanh<S: Simd>(x: Quad<S>) -> Quad<S> {
    // (1 + tanh u) / 2 is sigmoid(2u).
    const SCALE: f32 = 2.0 * std::f32::consts::FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    x / (exp(x * (x * x).mul_add(-SCALE * 0.044715, -SCALE)) + 1.0)
}

/// The functions that take a pass of their own.
#[derive(Clone, Copy)]
pub enum Function {
    Exp,
    Erf,
    Tanh,
    Sigmoid,
    Silu,
    Gelu,
    GeluTanh,
}

impl Function {
    pub fn of(op: MapOp) -> Option<Self> {
        Some(match op {
            MapOp::Exp => Self::Exp,
            MapOp::Erf => Self::Erf,
            MapOp::Tanh => Self::Tanh,
            MapOp::Sigmoid => Self::Sigmoid,
            MapOp::Gelu => Self::Gelu,
            MapOp::GeluTanh => Self::GeluTanh,
            _ => return None,
        })
    }

    /// Fills `out` with the function of `from`, or of what it holds itself.
    pub fn map<S: Simd>(self, simd: S, from: Option<&[f32]>, out: &mut [f32]) {
        macro_rules! by {
            (|$x:ident| $body:expr) => {
                simd.run(
                    #[inline(always)]
                    || {
                        Quad::map(
                            simd,
                            from,
                            out,
                            #[inline(always)]
                            |$x| $body,
                        )
                    },
                )
            };
        }
        match self {
            Self::Exp => by!(|x| exp(x)),
            Self::Erf => by!(|x| erf(x)),
            Self::Tanh => by!(|x| tanh(x)),
            Self::Sigmoid => by!(|x| sigmoid(x)),
            Self::Silu => by!(|x| x * sigmoid(x)),
            Self::Gelu => by!(|x| gelu(x)),
            Self::GeluTanh => by!(|x| gelu_tanh(x)),
        }
    }
}

/// NaN if either is.
#[inline(always)]
pub fn max(a: f32, b: f32) -> f32 {
    if a > b || a.is_nan() { a } else { b }
}

/// NaN if either is.
#[inline(always)]
pub fn min(a: f32, b: f32) -> f32 {
    if a < b || a.is_nan() { a } else { b }
}

#[cfg(test)]
mod tests {
    use tensorweft_graph::{DType, Scalar};

    use super::*;

    fn check<S: Simd>(simd: S) {
        let relative = |_: f32, exact: f64| exact.abs();
        let absolute = |x: f32, _: f64| f64::from(x.abs());
        type Case<S> = (MapOp, fn(Quad<S>) -> Quad<S>, f64, fn(f32, f64) -> f64);
        let cases: [Case<S>; 6] = [
            (MapOp::Exp, exp, 2e-7, relative),
            (MapOp::Erf, erf, 5e-7, relative),
            (MapOp::Tanh, tanh, 3e-7, relative),
            (MapOp::Sigmoid, sigmoid, 3e-7, relative),
            (MapOp::Gelu, gelu, 4e-7, absolute),
            (MapOp::GeluTanh, gelu_tanh, 4e-7, absolute),
        ];
        let edges = [0.0, f32::INFINITY, f32::NEG_INFINITY, 88.72283, 88.72284, -87.3365, -87.33651];
        for (op, function, bound, scale) in cases {
            let xs: Vec<f32> = (0..=u32::MAX).step_by(4099).map(f32::from_bits).chain(edges).collect();
            let mut ys = xs.clone();
            Quad::map(simd, None, &mut ys, function);
            for (x, found) in xs.into_iter().zip(ys) {
                let exact = op.apply(DType::F64, &[Scalar::from(x)]).as_f64();
                let allowed = bound * scale(x, exact) + 1.001 * f64::from(f32::MIN_POSITIVE);
                let close = (f64::from(found) - exact).abs() <= allowed && found.is_finite();
                assert!(close || found == exact as f32 || (found.is_nan() && exact.is_nan()), "{op:?}({x}) = {found}");
            }
        }
    }

    #[test]
    fn functions_keep_their_bounds_over_all_floats() {
        check(crate::simd::Portable::<4, 2>);
        #[cfg(target_arch = "aarch64")]
        check(crate::simd::Neon::detect());
        #[cfg(target_arch = "x86_64")]
        crate::simd::Avx2::detect().into_iter().for_each(check);
        #[cfg(target_arch = "x86_64")]
        crate::simd::Avx512::detect().into_iter().for_each(check);
    }
}
