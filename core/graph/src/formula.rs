//! Elementwise formulas, written with operators and nested calls: `x * sigmoid(mul(x, 1.702))`.

use std::cell::Cell;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};
use std::rc::Rc;

use crate::{DType, Error, Graph, MapOp, Result, Value};

/// Cloning is cheap, and a part that is used several times is built once. It belongs to the graph of its values.
#[derive(Clone)]
pub struct Formula(Rc<Term>);

enum Term {
    Value(Value),
    /// Takes the dtype of the operands beside it.
    Number(f64),
    /// With its node, once it is built.
    Map(MapOp, Vec<Formula>, Cell<Option<Value>>),
}

impl From<Value> for Formula {
    fn from(value: Value) -> Self {
        Self(Rc::new(Term::Value(value)))
    }
}

impl From<f64> for Formula {
    fn from(number: f64) -> Self {
        Self(Rc::new(Term::Number(number)))
    }
}

impl From<&Formula> for Formula {
    fn from(formula: &Formula) -> Self {
        formula.clone()
    }
}

macro_rules! functions {
    ($($name:ident($($operand:ident),*) = $op:ident;)*) => {$(
        pub fn $name($($operand: impl Into<Formula>),*) -> Formula {
            Formula::map(MapOp::$op, vec![$($operand.into()),*])
        }
    )*};
}

functions! {
    neg(x) = Neg;
    abs(x) = Abs;
    sign(x) = Sign;
    floor(x) = Floor;
    ceil(x) = Ceil;
    round(x) = Round;
    not(x) = Not;
    sqrt(x) = Sqrt;
    exp(x) = Exp;
    log(x) = Log;
    sin(x) = Sin;
    cos(x) = Cos;
    tanh(x) = Tanh;
    erf(x) = Erf;
    sigmoid(x) = Sigmoid;
    add(x, y) = Add;
    sub(x, y) = Sub;
    mul(x, y) = Mul;
    div(x, y) = Div;
    rem(x, y) = Rem;
    pow(x, y) = Pow;
    min(x, y) = Min;
    max(x, y) = Max;
    and(x, y) = And;
    or(x, y) = Or;
    xor(x, y) = Xor;
    shift_right(x, y) = ShiftRight;
    is_nan(x) = IsNan;
    quantised(x, scale, zero) = Quantise;
    dequantised(x, scale, zero) = Dequantise;
    equal(x, y) = Equal;
    less(x, y) = Less;
    less_equal(x, y) = LessEqual;
    select(condition, yes, no) = Select;
}

pub fn cast(x: impl Into<Formula>, dtype: DType) -> Formula {
    Formula::map(MapOp::Cast(dtype), vec![x.into()])
}

pub fn bitcast(x: impl Into<Formula>, from: DType, to: DType) -> Formula {
    Formula::map(MapOp::Bitcast { from, to }, vec![x.into()])
}

macro_rules! operators {
    ($formula:ty) => {
        operators!($formula: Add add add, Sub sub sub, Mul mul mul, Div div div, BitAnd bitand and, BitOr bitor or);

        impl Neg for $formula {
            type Output = Formula;
            fn neg(self) -> Formula {
                neg(self)
            }
        }

        impl Not for $formula {
            type Output = Formula;
            fn not(self) -> Formula {
                not(self)
            }
        }
    };
    ($formula:ty: $($op:ident $method:ident $function:ident),*) => {$(
        impl<T: Into<Formula>> $op<T> for $formula {
            type Output = Formula;
            fn $method(self, other: T) -> Formula {
                $function(self, other)
            }
        }
    )*};
}

operators!(Formula);
operators!(&Formula);

impl Graph {
    pub fn formula(&mut self, formula: impl Into<Formula>) -> Result<Value> {
        formula.into().build(self)
    }
}

impl Formula {
    pub fn map(op: MapOp, operands: Vec<Formula>) -> Self {
        Self(Rc::new(Term::Map(op, operands, Cell::new(None))))
    }

    /// Adds the formula's nodes, with broadcasting.
    pub fn build(&self, graph: &mut Graph) -> Result<Value> {
        let untyped = || Error::invalid("a formula of numbers alone has no dtype");
        let (op, operands, built) = match &*self.0 {
            Term::Value(value) => return Ok(*value),
            Term::Number(_) => return Err(untyped()),
            Term::Map(op, operands, built) => (*op, operands, built),
        };
        if let Some(value) = built.get() {
            return Ok(value);
        }
        let typed = operands.iter().filter(|operand| !matches!(*operand.0, Term::Number(_)));
        let mut values = typed.map(|operand| operand.build(graph)).collect::<Result<Vec<_>>>()?;
        // The last, because a select's first operand is its condition.
        let dtype = graph.dtype(*values.last().ok_or_else(untyped)?);
        for (position, operand) in operands.iter().enumerate() {
            if let Term::Number(number) = *operand.0 {
                values.insert(position, graph.scalar(dtype, number));
            }
        }
        let value = match op {
            MapOp::Cast(to) => graph.cast(values[0], to),
            _ => graph.map(op, &values),
        }?;
        built.set(Some(value));
        Ok(value)
    }
}
