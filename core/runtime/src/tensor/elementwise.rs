//! Elementwise ops. Operands broadcast as in NumPy.

use tensorweft_graph::formula::{self, Formula};
use tensorweft_graph::{DType, Error, MapOp, Misuse, Result};
use tensorweft_ops::Complex;
use tensorweft_ops::math::{self, Math, elementwise};

use super::operators::Side;
use super::record::refuse_complex;
use super::{Operand, Tensor};

macro_rules! unary {
    ($($(#[$doc:meta])* $name:ident => $op:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(&self) -> Tensor {
            Self::map(MapOp::$op, stringify!($name), &[self])
        }
    )*};
}

macro_rules! binary {
    ($($(#[$doc:meta])* $name:ident => $op:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(&self, other: impl Into<Operand>) -> Tensor {
            Self::map(MapOp::$op, stringify!($name), &[self, &other.into().beside(self)])
        }
    )*};
}

/// Those that `Math` and `Complex` both have.
macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(&self) -> Tensor {
            self.function(stringify!($name), Math::$name, Complex::$name)
        }
    )*};
}

macro_rules! real_functions_of_two {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(&self, other: impl Into<Operand>) -> Tensor {
            Self::of_floats(stringify!($name), &[self, &other.into().beside(self)], &|math, x| math.$name(&x[0], &x[1]))
        }
    )*};
}

impl Tensor {
    /// `name` stands for this `op` alone.
    pub(super) fn map(op: MapOp, name: &'static str, operands: &[&Tensor]) -> Tensor {
        match operands.iter().any(|operand| operand.is_complex()) {
            true => Self::complex_map(op, (name, &[]), operands),
            false => Self::record_as((name, &[]), operands, &|graph, operands| graph.map(op, operands)),
        }
    }

    fn of_floats(name: &'static str, operands: &[&Tensor], function: &dyn Fn(&Math, &[Formula]) -> Formula) -> Tensor {
        Self::attempt(|| {
            check_floats(name, operands)?;
            Ok(Self::record_as((name, &[]), operands, &|graph, x| elementwise(graph, x, function)))
        })
    }

    fn function(
        &self,
        name: &'static str,
        real: fn(&Math, &Formula) -> Formula,
        complex: fn(&Complex, &Math) -> Complex,
    ) -> Tensor {
        match self.is_complex() {
            true => Self::complex_function((name, &[]), &[self], &|math, z| complex(&z[0], math)),
            false => Self::of_floats(name, &[self], &|math, x| real(math, &x[0])),
        }
    }

    fn is_integral(&self) -> bool {
        self.dtype().is_ok_and(|dtype| dtype.is_integer() || dtype == DType::Bool)
    }

    unary! {
        /// The absolute value, which for a complex number is real.
        abs => Abs,
        /// -1, 0 or 1. For a complex number, that over its absolute value.
        sign => Sign,
        /// The square root.
        sqrt => Sqrt,
        /// `eˣ`.
        exp => Exp,
        /// The natural logarithm.
        log => Log,
        /// The sine.
        sin => Sin,
        /// The cosine.
        cos => Cos,
        /// The hyperbolic tangent.
        tanh => Tanh,
        /// The error function.
        erf => Erf,
        /// `1 / (1 + e⁻ˣ)`.
        sigmoid => Sigmoid,
        /// GELU in its exact form, with `erf`.
        gelu => Gelu,
        /// GELU as GPT-2 and Gemma approximate it, with `tanh`.
        gelu_tanh => GeluTanh,
    }

    functions! {
        /// The tangent.
        tan,
        /// The inverse sine.
        asin,
        /// The inverse cosine.
        acos,
        /// The inverse tangent.
        atan,
        /// The hyperbolic sine.
        sinh,
        /// The hyperbolic cosine.
        cosh,
        /// The inverse hyperbolic sine.
        asinh,
        /// The inverse hyperbolic cosine.
        acosh,
        /// The inverse hyperbolic tangent.
        atanh,
        /// `eˣ - 1`, which keeps its digits near zero.
        expm1,
        /// `log(1 + x)`, which keeps its digits near zero.
        log1p,
    }

    binary! {
        /// The lesser of each pair; NaN wins.
        minimum => Min,
        /// The greater of each pair; NaN wins.
        maximum => Max,
        /// True where the elements are equal.
        equal => Equal,
        /// True where this tensor's element is the lesser.
        less => Less,
        /// True where this tensor's element is the lesser, or they are equal.
        less_equal => LessEqual,
    }

    real_functions_of_two! {
        /// The angle of the point whose `y` is this tensor and whose `x` is the other, from -π to π.
        atan2,
        /// `√(x² + y²)`, with no overflow on the way.
        hypot,
        /// `log(eˣ + eʸ)`, with no overflow on the way.
        logaddexp,
        /// This tensor's magnitude with the other's sign.
        copysign,
    }

    /// True where this tensor's element is the greater.
    pub fn greater(&self, other: impl Into<Operand>) -> Tensor {
        other.into().beside(self).less(self)
    }

    /// True where this tensor's element is the greater, or they are equal.
    pub fn greater_equal(&self, other: impl Into<Operand>) -> Tensor {
        other.into().beside(self).less_equal(self)
    }

    /// True where the elements differ, as NaN does from itself.
    pub fn not_equal(&self, other: impl Into<Operand>) -> Tensor {
        !self.equal(other)
    }

    /// Each element to a power.
    pub fn pow(&self, exponent: impl Into<Operand>) -> Tensor {
        let exponent = exponent.into();
        let number = if let Side::Number(number) = exponent.0 { number.as_f64() } else { f64::NAN };
        // These are far quicker, and must not depend on whether the exponent is a constant of the program.
        match number {
            1.0 => self.clone(),
            2.0 => self * self,
            3.0 => self * self * self,
            -1.0 if !self.is_integral() => 1.0 / self,
            0.5 if self.is_complex() => self.sqrt(),
            0.5 if !self.is_integral() => Self::of_floats("root", &[self], &|_, x| {
                formula::select(formula::equal(&x[0], f64::NEG_INFINITY), f64::INFINITY, formula::sqrt(&x[0]) + 0.0)
            }),
            _ => Self::map(MapOp::Pow, "pow", &[self, &exponent.beside(self)]),
        }
    }

    fn rounded(&self, op: MapOp, name: &'static str) -> Tensor {
        if self.is_integral() { self.clone() } else { Self::map(op, name, &[self]) }
    }

    /// The next whole number down.
    pub fn floor(&self) -> Tensor {
        self.rounded(MapOp::Floor, "floor")
    }

    /// The next whole number up.
    pub fn ceil(&self) -> Tensor {
        self.rounded(MapOp::Ceil, "ceil")
    }

    /// The nearest whole number; halves go to the even one.
    pub fn round(&self) -> Tensor {
        self.rounded(MapOp::Round, "round")
    }

    /// The next whole number toward zero.
    pub fn trunc(&self) -> Tensor {
        if self.is_integral() { self.clone() } else { Self::of_floats("trunc", &[self], &|math, x| math.trunc(&x[0])) }
    }

    /// The logarithm in base 2.
    pub fn log2(&self) -> Tensor {
        self.log_in_base("log2", 2.0)
    }

    /// The logarithm in base 10.
    pub fn log10(&self) -> Tensor {
        self.log_in_base("log10", 10.0)
    }

    fn log_in_base(&self, name: &'static str, base: f64) -> Tensor {
        match self.is_complex() {
            true => Self::complex_function((name, &[]), &[self], &|math, z| {
                z[0].log(math).each_part(|part| part / base.ln())
            }),
            false => Self::of_floats(name, &[self], &|math, x| math.log_in_base(&x[0], base)),
        }
    }

    /// True where an element, or a part of a complex one, is NaN.
    pub fn is_nan(&self) -> Tensor {
        if self.is_integral() {
            self.cast(DType::Bool).full_like(0)
        } else {
            Self::map(MapOp::IsNan, "is_nan", &[self])
        }
    }

    /// True where an element, or a part of a complex one, is infinite.
    pub fn is_inf(&self) -> Tensor {
        match () {
            () if self.is_integral() => self.is_nan(),
            () if self.is_complex() => self.real().is_inf() | self.imag().is_inf(),
            () => Self::of_floats("is_inf", &[self], &|_, x| math::is_inf(&x[0])),
        }
    }

    /// True where an element is neither infinite nor NaN.
    pub fn is_finite(&self) -> Tensor {
        !(self.is_inf() | self.is_nan())
    }

    /// True where an element is negative, or minus zero.
    pub fn signbit(&self) -> Tensor {
        if self.is_integral() {
            self.less(0)
        } else {
            Self::of_floats("signbit", &[self], &|_, x| math::sign_bit(&x[0]))
        }
    }

    /// The next float in the direction of `toward`.
    pub fn nextafter(&self, toward: impl Into<Operand>) -> Tensor {
        let operands = [self, &toward.into().beside(self)];
        Self::attempt(|| {
            check_floats("nextafter", &operands)?;
            Ok(Self::record_as(("nextafter", &[]), &operands, &|graph, x| {
                Math::new(graph, graph.dtype(x[0])).nextafter(&x[0].into(), &x[1].into()).build(graph)
            }))
        })
    }

    /// The quotient, rounded down.
    pub fn floor_divide(&self, divisor: impl Into<Operand>) -> Tensor {
        let operands = [self, &divisor.into().beside(self)];
        match self.is_integral() {
            true => Self::record(&operands, |graph, x| math::floor_div(&x[0].into(), &x[1].into()).build(graph)),
            false => Self::of_floats("floor_divide", &operands, &|math, x| math.floor_divide(&x[0], &x[1])),
        }
    }

    /// What [`Tensor::floor_divide`] leaves, which has the divisor's sign. `%` has the dividend's.
    pub fn remainder(&self, divisor: impl Into<Operand>) -> Tensor {
        let operands = [self, &divisor.into().beside(self)];
        match self.is_integral() {
            true => Self::record(&operands, |graph, x| math::floor_mod(x[0], x[1]).build(graph)),
            false => Self::of_floats("remainder", &operands, &|math, x| math.remainder(&x[0], &x[1])),
        }
    }

    /// Each element, but at least `low` and at most `high`.
    pub fn clip(&self, low: impl Into<Operand>, high: impl Into<Operand>) -> Tensor {
        self.maximum(low).minimum(high)
    }

    /// `max(x, 0)`.
    pub fn relu(&self) -> Tensor {
        self.maximum(0)
    }

    /// `yes` where this bool tensor is true, and `no` elsewhere.
    pub fn select(&self, yes: &Tensor, no: impl Into<Operand>) -> Tensor {
        Self::map(MapOp::Select, "select", &[self, yes, &no.into().beside(yes)])
    }

    /// The elements as `dtype`. Floats become integers by dropping their fraction and saturating; integers wrap.
    pub fn cast(&self, dtype: DType) -> Tensor {
        match self.dtype() {
            Ok(current) if current == dtype => self.clone(),
            Ok(current) if current.is_complex() || dtype.is_complex() => self.complex_cast(dtype),
            _ => Self::record_as(("cast", &[dtype as i64]), &[self], &|graph, x| graph.cast(x[0], dtype)),
        }
    }
}

fn check_floats(name: &str, operands: &[&Tensor]) -> Result<()> {
    refuse_complex(operands).map_err(|error| error.at(name))?;
    let types = operands.iter().map(|operand| super::ty(operand)).collect::<Result<Vec<_>>>()?;
    if types.iter().all(|ty| ty.dtype.is_float() && ty.dtype == types[0].dtype) {
        return Ok(());
    }
    let types: Vec<String> = types.iter().map(ToString::to_string).collect();
    Err(Error::misused(Misuse::DType, format!("{name} of {}: it takes floats of one dtype", types.join(" and ")))
        .with_help("cast them"))
}
