//! How far a correct device can be from the reference on one element, given how far it can be on the operands.

use tensorweft_graph::MapOp::{self, *};
use tensorweft_graph::{DType, ReduceOp, Scalar};

/// The reference's value, and the radius about it that holds any correct result. An infinite radius allows anything,
/// even NaN. Integers, NaN and infinities have that or none.
#[derive(Clone, Copy)]
pub struct Ball {
    pub value: f64,
    pub radius: f64,
    /// Copies of one inexact element share this, and are equal on any device. Zero is none.
    pub origin: u32,
}

/// The gap between 1 and the next number.
pub fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 1.0 / 128.0,
        DType::F16 => 1.0 / 1024.0,
        DType::F32 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    }
}

/// What underflow can lose: a step of an f16's subnormals, or all of the others', which a device may flush.
pub fn underflow(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 1.0 / f64::from(1 << 24),
        DType::F64 => f64::MIN_POSITIVE,
        _ => 2.0 * f64::from(f32::MIN_POSITIVE),
    }
}

pub fn largest(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 65504.0,
        DType::F64 => f64::MAX,
        _ => 3.38e38,
    }
}

impl Ball {
    pub fn new(value: f64, radius: f64) -> Self {
        Self { value, radius: if radius.is_nan() { f64::INFINITY } else { radius }, origin: 0 }
    }

    pub fn exact(value: f64) -> Self {
        Self::new(value, 0.0)
    }

    pub fn unknown(value: f64) -> Self {
        Self::new(value, f64::INFINITY)
    }

    fn exact_if(value: f64, is_exact: bool) -> Self {
        if is_exact { Self::exact(value) } else { Self::unknown(value) }
    }

    /// A result that is within `radius` before it is rounded to `dtype`, where it might overflow.
    pub fn rounded(value: f64, radius: f64, dtype: DType) -> Self {
        let radius = radius + epsilon(dtype) * (value.abs() + radius) + underflow(dtype);
        if value.abs() + radius < largest(dtype) { Self::new(value, radius) } else { Self::unknown(value) }
    }

    pub fn is_exact(self) -> bool {
        self.radius == 0.0
    }

    pub fn is_unknown(self) -> bool {
        self.radius == f64::INFINITY
    }

    pub fn reach(self) -> f64 {
        self.value.abs() + self.radius
    }

    fn holds_zero(self) -> bool {
        self.value.abs() <= self.radius
    }

    /// Whether every device orders the two as the reference does.
    pub fn is_comparable(self, other: Self) -> bool {
        let overlap = (self.value - other.value).abs() <= self.radius + other.radius;
        let alike = (self.is_exact() && other.is_exact()) || (self.origin != 0 && self.origin == other.origin);
        !self.is_unknown() && !other.is_unknown() && (alike || !overlap)
    }
}

/// `y` is the reference's result, of dtype `to`, and `from` is the dtype of the last operand.
pub fn of_map(op: MapOp, [from, to]: [DType; 2], operands: &[Ball], y: f64) -> Ball {
    let (x, last) = (operands[0], operands[operands.len() - 1]);
    let all_exact = operands.iter().all(|operand| operand.is_exact());
    match op {
        Select if x.is_exact() => operands[if x.value == 0.0 { 2 } else { 1 }],
        Select if to.is_float() => {
            Ball::new(y, (operands[1].value - last.value).abs() + operands[1].radius.max(last.radius))
        }
        _ if operands.iter().any(|operand| operand.is_unknown()) => Ball::unknown(y),
        _ if !from.is_float() => Ball::exact(y),
        IsNan => Ball::exact(y),
        Equal | Less | LessEqual => Ball::exact_if(y, x.is_comparable(last)),
        Min | Max => extreme(op, x, last),
        // Neither the sign of a zero nor the bits of a NaN are promised.
        Bitcast { .. } => Ball::exact_if(y, all_exact && x.value.abs() > 0.0),
        Div | Quantise if operands[1].holds_zero() => Ball::unknown(y),
        Cast(_) | Rem | Quantise if all_exact => Ball::exact(y),
        Cast(DType::Bool) => Ball::exact_if(y, !x.holds_zero()),
        Cast(_) if to.is_float() && to.size() > from.size() => x,
        Cast(_) if !to.is_float() => {
            let [low, high] = [-x.radius, x.radius].map(|step| Scalar::from(x.value + step).cast(to));
            Ball::exact_if(y, low == high)
        }
        Neg | Abs => Ball::new(y, x.radius),
        Sin | Cos if y.is_finite() => Ball::rounded(y, x.radius + op_error(op, to, operands, y), to),
        Gelu | GeluTanh if y.is_finite() => Ball::rounded(y, 1.13 * x.radius + op_error(op, to, operands, y), to),
        Rem => {
            let quotient = (x.value / last.value).trunc();
            let same = !last.holds_zero() && corners(Div, operands).all(|corner| corner.trunc() == quotient);
            if same { monotonic(op, to, operands, y) } else { Ball::unknown(y) }
        }
        Pow if x.holds_zero() && !(all_exact && y.is_finite()) => Ball::unknown(y),
        Pow if x.value < 0.0 && !last.is_exact() => Ball::unknown(y),
        _ => monotonic(op, to, operands, y),
    }
}

/// The error of the function itself, from the bounds that docs/gpu.md and the CPU's `math.rs` state.
fn op_error(op: MapOp, dtype: DType, operands: &[Ball], y: f64) -> f64 {
    epsilon(dtype.accumulator())
        * match op {
            Div | Sqrt | Dequantise => 2.0 * y.abs(),
            Exp | Log | Sin | Cos | Tanh | Erf | Sigmoid => 5.0 * y.abs(),
            Gelu | GeluTanh => 9.0 * operands[0].reach(),
            Pow if y != 0.0 => (7.0 + 4.0 * y.abs().ln().abs()) * y.abs(),
            _ => 0.0,
        }
}

/// The op at each corner of the box that the operands span.
fn corners(op: MapOp, operands: &[Ball]) -> impl Iterator<Item = f64> {
    let inexact = operands.iter().rev().fold(0, |mask, operand| mask << 1 | usize::from(!operand.is_exact()));
    (0..=inexact).filter(move |corner| corner & !inexact == 0).map(move |corner| {
        let mut at = [Scalar::Int(0); 3];
        for (position, Ball { value, radius, .. }) in operands.iter().enumerate() {
            at[position] = if corner >> position & 1 == 1 { value + radius } else { value - radius }.into();
        }
        if matches!(op, Cast(_)) { at[0] } else { op.apply(DType::F64, &at[..operands.len()]) }.as_f64()
    })
}

/// For an op that is monotonic in each operand, and so has its extremes at the corners.
fn monotonic(op: MapOp, dtype: DType, operands: &[Ball], y: f64) -> Ball {
    if !y.is_finite() {
        return Ball::exact_if(y, corners(op, operands).all(|corner| corner == y || (corner.is_nan() && y.is_nan())));
    }
    let spread = corners(op, operands).map(|corner| Ball::new(y, (corner - y).abs()).radius).fold(0.0, f64::max);
    match op {
        Add | Sub | Mul | Sign | Floor | Ceil | Round | Quantise if spread == 0.0 => Ball::exact(y),
        _ => Ball::rounded(y, spread + op_error(op, dtype, operands, y.abs() + spread), dtype),
    }
}

fn extreme(op: MapOp, a: Ball, b: Ball) -> Ball {
    let winner = if a.value.is_nan() || (a.value > b.value) == (op == Max) && !b.value.is_nan() { a } else { b };
    if a.is_comparable(b) { winner } else { Ball::new(winner.value, a.radius.max(b.radius)) }
}

/// The terms of a reduction, which a device may join in any order.
#[derive(Clone, Copy)]
pub struct Terms {
    op: ReduceOp,
    count: f64,
    /// Of the finite terms: the sum or product of their reaches, and how far their radii can move the result.
    reach: f64,
    spread: f64,
    /// The greatest product of some of them.
    partial: f64,
    extreme: Option<Ball>,
    has_unknown: bool,
    has_non_finite: bool,
}

impl Terms {
    pub fn new(op: ReduceOp) -> Self {
        let reach = if op == ReduceOp::Product { 1.0 } else { 0.0 };
        let (has_unknown, has_non_finite) = (false, false);
        Self { op, count: 0.0, reach, spread: 0.0, partial: 1.0, extreme: None, has_unknown, has_non_finite }
    }

    pub fn add(&mut self, term: Ball) {
        self.count += 1.0;
        self.has_unknown |= term.is_unknown();
        match self.op {
            ReduceOp::Min | ReduceOp::Max => {
                self.extreme = Some(self.extreme.map_or(term, |best| extreme(self.op.combiner(), best, term)));
            }
            _ if !term.value.is_finite() => self.has_non_finite = true,
            ReduceOp::Product => {
                self.spread = self.spread * term.value.abs() + self.reach * term.radius;
                self.reach *= term.reach();
                self.partial *= term.reach().max(1.0);
            }
            _ => (self.reach, self.spread) = (self.reach + term.reach(), self.spread + term.radius),
        }
    }

    /// `y` is the reference's result.
    pub fn result(&self, dtype: DType, y: f64) -> Ball {
        let wide = dtype.accumulator();
        let error = self.spread + self.count * epsilon(wide) * self.reach;
        match self.op {
            _ if self.has_unknown => Ball::unknown(y),
            _ if !dtype.is_float() || self.count == 0.0 => Ball::exact(y),
            ReduceOp::Min | ReduceOp::Max => self.extreme.expect("there is a term"),
            ReduceOp::Product if self.has_non_finite || self.partial > largest(wide) => Ball::unknown(y),
            ReduceOp::Product => Ball::rounded(y, error + underflow(wide) * self.partial, dtype),
            _ if self.reach > largest(wide) => Ball::unknown(y),
            _ if self.has_non_finite || self.reach == 0.0 => Ball::exact(y),
            ReduceOp::Mean => Ball::rounded(y, error / self.count + 2.0 * epsilon(wide) * y.abs(), dtype),
            _ => Ball::rounded(y, error + self.count * underflow(wide), dtype),
        }
    }
}

/// One element of a matrix product.
pub fn of_dot(pairs: impl Iterator<Item = (Ball, Ball)> + Clone, dtype: DType, y: f64) -> Ball {
    let (mut count, mut reach, mut spread) = (0.0, 0.0, 0.0);
    for (a, b) in pairs.clone() {
        count += 1.0;
        reach += a.reach() * b.reach();
        spread += a.radius * b.reach() + a.value.abs() * b.radius;
    }
    let wide = dtype.accumulator();
    if !dtype.is_float() {
        Ball::exact_if(y, spread == 0.0)
    } else if reach < largest(wide) {
        Ball::rounded(y, spread + (count + 2.0) * (epsilon(wide) * reach + underflow(wide)), dtype)
    } else {
        // A kernel may skip a zero, such as a conv's padding, and with it the NaN that it would multiply.
        let spoils = |a: Ball, b: Ball| a.value.is_nan() && a.is_exact() && b.value != 0.0;
        Ball::exact_if(y, { pairs }.any(|(a, b)| spoils(a, b) || spoils(b, a)))
    }
}
