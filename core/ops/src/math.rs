//! Elementwise functions of floats, as formulas over the primitives. They give what C does for zeros of either sign,
//! infinities and NaN, lose no digits near zero, and have the right slope there.

use std::f64::consts::{FRAC_2_SQRT_PI, FRAC_PI_2, LN_2, PI};

use tensorweft_graph::formula::*;
use tensorweft_graph::{DType, Graph, Result, Value};

use crate::precision::widen;

/// Past this, `x² ± 1` is `x²` in any float type.
pub(crate) const HUGE: f64 = 1e9;

/// The functions, for operands of one dtype.
pub struct Math {
    dtype: DType,
    one: Formula,
}

/// Builds a `function` of floats. Halves are widened for it, and a float result is rounded once.
pub fn elementwise(
    graph: &mut Graph,
    operands: &[Value],
    function: &dyn Fn(&Math, &[Formula]) -> Formula,
) -> Result<Value> {
    let dtype = graph.dtype(operands[0]);
    let wide = operands.iter().map(|&x| widen(graph, x).map(Formula::from)).collect::<Result<Vec<_>>>()?;
    let result = function(&Math::new(graph, dtype.accumulator()), &wide).build(graph)?;
    if graph.dtype(result).is_float() { graph.cast(result, dtype) } else { Ok(result) }
}

/// `|x|`, but with the slope 1 at zero, where a function that is computed from it may be smooth.
pub fn magnitude(x: &Formula) -> Formula {
    with_sign_of(x, x.clone())
}

/// `size`, negated where `x` is negative.
pub(crate) fn with_sign_of(x: &Formula, size: Formula) -> Formula {
    select(less(x, 0.0), -&size, &size)
}

/// An odd function with the slope 1 at zero, from its `size` at the [`magnitude`] of `x`.
fn odd(x: &Formula, size: Formula) -> Formula {
    select(equal(x, 0.0), x, with_sign_of(x, size))
}

pub fn is_inf(x: &Formula) -> Formula {
    equal(abs(x), f64::INFINITY)
}

pub fn is_finite(x: &Formula) -> Formula {
    !(is_inf(x) | is_nan(x))
}

/// Whether `x` is negative, minus zero, or a NaN with that sign.
pub fn sign_bit(x: &Formula) -> Formula {
    less(bitcast(cast(x, DType::F32), DType::F32, DType::I32), 0.0)
}

/// `log(1 + x)` for a finite `x` above -1. The second term undoes the rounding of the sum.
pub fn finite_log1p(x: &Formula) -> Formula {
    let sum = x + 1.0;
    log(&sum) - (&sum - 1.0 - x) / &sum
}

/// The remainder that has the sign of the divisor, also of integers.
pub fn floor_mod(x: impl Into<Formula>, y: impl Into<Formula>) -> Formula {
    let y = y.into();
    let rest = rem(x, &y);
    select(overshoots(&rest, &y), &rest + &y, &rest)
}

/// The quotient of integers, rounded down.
pub fn floor_div(x: &Formula, y: &Formula) -> Formula {
    let quotient = x / y;
    select(overshoots(&rem(x, y), y), &quotient - 1.0, &quotient)
}

/// Whether a quotient that leaves this `rest` was rounded up.
fn overshoots(rest: &Formula, divisor: &Formula) -> Formula {
    select(less(divisor, 0.0), less(0.0, rest), less(rest, 0.0))
}

impl Math {
    pub fn new(graph: &mut Graph, dtype: DType) -> Self {
        Self { dtype, one: graph.scalar(dtype, 1).into() }
    }

    /// For a place where no other operand gives the dtype.
    pub(crate) fn number(&self, value: f64) -> Formula {
        &self.one * value
    }

    pub fn tan(&self, x: &Formula) -> Formula {
        sin(x) / cos(x)
    }

    /// Goes through `exp(|x| / 2)`, which does not overflow before the result does.
    pub fn cosh(&self, x: &Formula) -> Formula {
        let root = exp(abs(x) * 0.5);
        &root * 0.5 * &root + div(0.5, &root) / &root
    }

    /// A difference of exponentials would lose every digit near zero.
    pub fn sinh(&self, x: &Formula) -> Formula {
        tanh(x) * self.cosh(x)
    }

    pub fn asinh(&self, x: &Formula) -> Formula {
        let size = magnitude(x);
        let square = x * x;
        let moderate = finite_log1p(&(&size + &square / (sqrt(&square + 1.0) + 1.0)));
        odd(x, select(less(HUGE, &size), log(&size) + LN_2, moderate))
    }

    pub fn acosh(&self, x: &Formula) -> Formula {
        let excess = x - 1.0;
        select(less(HUGE, x), log(x) + LN_2, finite_log1p(&(&excess + sqrt(&excess) * sqrt(x + 1.0))))
    }

    pub fn atanh(&self, x: &Formula) -> Formula {
        let size = magnitude(x);
        let inside = finite_log1p(&(&size * 2.0 / sub(1.0, &size))) * 0.5;
        odd(x, select(less(&size, 1.0), inside, select(equal(&size, 1.0), f64::INFINITY, self.number(f64::NAN))))
    }

    pub fn log1p(&self, x: &Formula) -> Formula {
        let is_edge = equal(x, -1.0) | equal(x, f64::INFINITY);
        select(equal(x, 0.0), x, select(is_edge, x * f64::INFINITY, finite_log1p(x)))
    }

    pub fn expm1(&self, x: &Formula) -> Formula {
        let half = tanh(x * 0.5);
        select(less(abs(x), 0.5), &half * 2.0 / sub(1.0, &half), exp(x) - 1.0)
    }

    /// A power of the `base` gives a whole number.
    pub fn log_in_base(&self, x: &Formula, base: f64) -> Formula {
        const FINE: f64 = (1u64 << 60) as f64;
        let quotient = log(x) / base.ln();
        let shortfall = round(&quotient) - &quotient;
        let epsilon = if self.dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        // Rounding changes nothing here, and has no gradient.
        let correction = round(&shortfall * FINE) / FINE;
        &quotient + select(less_equal(abs(&shortfall), abs(&quotient) * epsilon), correction, 0.0)
    }

    pub fn logaddexp(&self, x: &Formula, y: &Formula) -> Formula {
        select(equal(x, y), x * 0.5 + y * 0.5 + LN_2, max(x, y) + finite_log1p(&exp(-abs(x - y))))
    }

    /// Scales by a power of two, so that the squares neither overflow nor vanish.
    pub fn hypot(&self, x: &Formula, y: &Formula) -> Formula {
        let (bound, factor) = if self.dtype == DType::F64 { (500, 600) } else { (50, 90) };
        let larger = max(abs(x), abs(y));
        let for_small = select(less(&larger, 2f64.powi(-bound)), 2f64.powi(factor), &self.one);
        let scale = select(less(2f64.powi(bound), &larger), 2f64.powi(-factor), for_small);
        let [across, up] = [x, y].map(|side| side * &scale);
        select(is_inf(x) | is_inf(y), f64::INFINITY, sqrt(&across * &across + &up * &up) / &scale)
    }

    pub fn trunc(&self, x: &Formula) -> Formula {
        select(less(x, 0.0), ceil(x), floor(x))
    }

    pub fn copysign(&self, x: &Formula, y: &Formula) -> Formula {
        let differs = xor(sign_bit(x), sign_bit(y));
        // Negating a NaN need not change its sign.
        let other_nan = bitcast(
            xor(bitcast(cast(x, DType::F32), DType::F32, DType::I32), f64::from(i32::MIN)),
            DType::I32,
            DType::F32,
        );
        select(differs, select(is_nan(x), cast(other_nan, self.dtype), -x), x)
    }

    /// In the operands' own dtype, which may be a half.
    pub fn nextafter(&self, x: &Formula, toward: &Formula) -> Formula {
        let whole = match self.dtype.size() {
            2 => DType::I16,
            4 => DType::I32,
            _ => DType::I64,
        };
        let is_zero = equal(x, 0.0);
        let start = select(&is_zero, with_sign_of(toward, self.number(0.0)), x);
        let bits = bitcast(start, self.dtype, whole);
        let grows = is_zero | xor(less(x, toward), less(x, 0.0));
        let next = bitcast(select(grows, &bits + 1.0, &bits - 1.0), whole, self.dtype);
        select(is_nan(x) | is_nan(toward), f64::NAN, select(equal(x, toward), toward, next))
    }

    /// [`floor_mod`], where a zero has the divisor's sign too.
    pub fn remainder(&self, x: &Formula, y: &Formula) -> Formula {
        let rest = floor_mod(x, y);
        select(less(y, 0.0), -sub(0.0, &rest), &rest + 0.0)
    }

    /// By the remainder, since the rounded quotient may be a whole number that the true one falls short of.
    pub fn floor_divide(&self, x: &Formula, y: &Formula) -> Formula {
        let quotient = x / y;
        let rest = rem(x, y);
        let toward_zero = round((x - &rest) / y);
        let exact = select(overshoots(&rest, y), &toward_zero - 1.0, &toward_zero + 0.0);
        select(is_finite(&quotient) & !equal(&quotient, 0.0), exact, floor(&quotient))
    }

    pub fn atan(&self, x: &Formula) -> Formula {
        odd(x, self.angle(&magnitude(x), &self.one))
    }

    pub fn atan2(&self, y: &Formula, x: &Formula) -> Formula {
        let [is_below, is_left] = [y, x].map(sign_bit);
        let rise = select(&is_below, -y, y);
        let run = select(&is_left, -x, x);
        // Two zeros or two infinities have no quotient.
        let is_origin = equal(&rise, 0.0) & equal(&run, 0.0);
        let is_corner = equal(min(&rise, &run), f64::INFINITY);
        let rise = select(&is_corner, 1.0, select(&is_origin, 0.0, rise));
        let run = select(is_origin | is_corner, 1.0, run);
        let acute = self.angle(&rise, &run);
        let size = select(is_left, sub(PI, &acute), &acute);
        select(is_below, -&size, &size)
    }

    pub fn asin(&self, x: &Formula) -> Formula {
        odd(x, self.angle(&magnitude(x), &sqrt(sub(1.0, x) * (x + 1.0))))
    }

    /// By the half angle, since `π/2 - asin(x)` would lose every digit near 1.
    pub fn acos(&self, x: &Formula) -> Formula {
        self.angle(&sqrt(sub(1.0, x)), &sqrt(x + 1.0)) * 2.0
    }

    /// The angle of a point that has no negative coordinate.
    fn angle(&self, rise: &Formula, run: &Formula) -> Formula {
        // At a tie, `min` and `max` would both give their gradient to the same side.
        let is_steep = less(run, rise);
        let mut slope = select(&is_steep, run, rise) / select(&is_steep, rise, run);
        // Halving the angle twice leaves a slope under 0.2, where each term of the series gains 1.4 digits.
        for _ in 0..2 {
            slope = &slope / (sqrt(&slope * &slope + 1.0) + 1.0);
        }
        let square = &slope * &slope;
        let terms = if self.dtype == DType::F64 { 11 } else { 5 };
        let coefficient = |term: i32| 4.0 / f64::from(2 * term + 1);
        let horner = |rest, term| sub(coefficient(term), mul(&square, rest));
        let shallow = slope * (0..terms - 1).rev().fold(Formula::from(coefficient(terms - 1)), horner);
        select(is_steep, sub(FRAC_PI_2, &shallow), &shallow)
    }

    /// For `x` strictly between -1 and 1: Winitzki's estimate, and then Newton's method.
    pub(crate) fn erfinv(&self, x: &Formula) -> Formula {
        const SHAPE: f64 = 0.147;
        let logarithm = log(sub(1.0, x) * (x + 1.0));
        let middle = &logarithm * 0.5 + 2.0 / (PI * SHAPE);
        let estimate = sqrt(max(sqrt(&middle * &middle - logarithm / SHAPE) - &middle, 0.0));
        let improved = |root: Formula, _| &root - (erf(&root) - x) * exp(&root * &root) / FRAC_2_SQRT_PI;
        (0..if self.dtype == DType::F64 { 4 } else { 2 }).fold(with_sign_of(x, estimate), improved)
    }
}
