//! Elementwise formulas, written as nested calls: `mul(x, sigmoid(mul(x, 1.702)))`.

use crate::{DType, Error, Graph, MapOp, Result, Value};

#[derive(Clone)]
pub enum Formula {
    Value(Value),
    /// Takes the dtype of the operands beside it.
    Number(f64),
    Map(MapOp, Vec<Formula>),
}

impl From<Value> for Formula {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl From<f64> for Formula {
    fn from(number: f64) -> Self {
        Self::Number(number)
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
            Formula::Map(MapOp::$op, vec![$($operand.into()),*])
        }
    )*};
}

functions! {
    neg(x) = Neg;
    abs(x) = Abs;
    sign(x) = Sign;
    floor(x) = Floor;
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
    Formula::Map(MapOp::Cast(dtype), vec![x.into()])
}

impl Graph {
    pub fn formula(&mut self, formula: impl Into<Formula>) -> Result<Value> {
        formula.into().build(self)
    }
}

impl Formula {
    /// Adds the formula's nodes, with broadcasting.
    pub fn build(&self, graph: &mut Graph) -> Result<Value> {
        let untyped = || Error::invalid("a formula of numbers alone has no dtype");
        let (op, operands) = match self {
            Self::Value(value) => return Ok(*value),
            Self::Number(_) => return Err(untyped()),
            Self::Map(op, operands) => (*op, operands),
        };
        let typed = operands.iter().filter(|operand| !matches!(operand, Self::Number(_)));
        let mut values = typed.map(|operand| operand.build(graph)).collect::<Result<Vec<_>>>()?;
        // The last, because a select's first operand is its condition.
        let dtype = graph.dtype(*values.last().ok_or_else(untyped)?);
        for (position, operand) in operands.iter().enumerate() {
            if let Self::Number(number) = operand {
                values.insert(position, graph.scalar(dtype, *number));
            }
        }
        match op {
            MapOp::Cast(to) => graph.cast(values[0], to),
            _ => graph.map(op, &values),
        }
    }
}
