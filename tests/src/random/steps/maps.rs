//! Elementwise steps.

use tensorweft_graph::MapOp::{self, *};
use tensorweft_graph::formula::{abs, add};
use tensorweft_graph::{DType, Op, Result, Value};

use super::Draw;

fn defined(draw: &mut Draw, ops: &[MapOp], x: Value) -> MapOp {
    let ops: Vec<MapOp> = ops.iter().copied().filter(|op| op.result(draw.graph.dtype(x)).is_some()).collect();
    draw.pick(&ops)
}

/// Mostly, so that NaN does not swamp what follows.
fn positive(draw: &mut Draw, x: Value) -> Result<Value> {
    if draw.graph.dtype(x).is_float() && !draw.one_in(6) { draw.graph.formula(add(abs(x), 0.5)) } else { Ok(x) }
}

pub fn unary(draw: &mut Draw, x: Value) -> Result<Value> {
    if draw.one_in(20) {
        return draw.graph.push(Op::StopGradient, &[x]);
    }
    let ops =
        [Neg, Abs, Sign, Floor, Ceil, Round, Sqrt, Exp, Log, Sin, Cos, Tanh, Erf, Sigmoid, Gelu, GeluTanh, IsNan, Not];
    let op = defined(draw, &ops, x);
    let operand = if matches!(op, Sqrt | Log) { positive(draw, x)? } else { x };
    let y = draw.graph.map(op, &[operand])?;
    if op == IsNan { choose(draw, y, x) } else { Ok(y) }
}

pub fn binary(draw: &mut Draw, x: Value) -> Result<Value> {
    let rare = [Div, Rem, Pow, And, Or, Xor, ShiftLeft, ShiftRight, Equal, Less, LessEqual];
    let op = defined(draw, &[&[Add, Add, Add, Add, Sub, Sub, Mul, Mul, Mul, Min, Max, Max][..], &rare].concat(), x);
    let mut operands = [x, draw.partner(draw.graph.dtype(x), x)?];
    if draw.one_in(3) {
        operands.reverse();
    }
    match op {
        Div | Rem => operands[1] = positive(draw, operands[1])?,
        Pow => operands[0] = positive(draw, operands[0])?,
        _ => {}
    }
    let y = draw.graph.map(op, &operands)?;
    if draw.graph.dtype(y) == DType::Bool && !draw.one_in(4) { choose(draw, y, x) } else { Ok(y) }
}

fn choose(draw: &mut Draw, condition: Value, x: Value) -> Result<Value> {
    let mut choices = [x, draw.partner(draw.graph.dtype(x), x)?];
    draw.rng.shuffle(&mut choices);
    draw.graph.map(Select, &[condition, choices[0], choices[1]])
}

pub fn select(draw: &mut Draw, x: Value) -> Result<Value> {
    let condition = draw.partner(DType::Bool, x)?;
    choose(draw, condition, x)
}

pub fn cast(draw: &mut Draw, mut x: Value) -> Result<Value> {
    let (from, to) = (draw.graph.dtype(x), if draw.rng.bool() { draw.pick(DType::ALL) } else { draw.float() });
    if from.size() == to.size() && from != DType::Bool && to != DType::Bool && draw.one_in(4) {
        return draw.graph.bitcast(x, to);
    }
    if from.is_float() && to.is_integer() {
        x = draw.graph.map_scalar(Mul, x, 9)?;
    }
    if draw.one_in(12) {
        let storage = draw.pick(DType::STORAGE);
        x = draw.graph.cast(x, storage)?;
    }
    draw.graph.cast(x, to)
}

/// To bytes, and mostly back.
pub fn quantise(draw: &mut Draw, x: Value) -> Result<Value> {
    let (x, dtype) = (draw.graph.cast(x, DType::F32)?, draw.pick(&[DType::U8, DType::I8]));
    let [scale, zero] = [draw.pick(&[0.25, 0.013]), draw.pick(&[0.0, 100.0])].map(|n| draw.graph.scalar(DType::F32, n));
    let quants = draw.graph.map(Quantise, &[x, scale, zero]).and_then(|quants| draw.graph.cast(quants, dtype))?;
    if draw.one_in(4) {
        return Ok(quants);
    }
    let quants = draw.graph.cast(quants, DType::F32)?;
    draw.graph.map(Dequantise, &[quants, scale, zero])
}

/// Joins `x` with its positions along an axis, or with the size of that.
pub fn positions(draw: &mut Draw, x: Value) -> Result<Value> {
    let (x, axis) = draw.as_number(x).and_then(|x| draw.with_axis(x))?;
    let (len, dtype, op) = (draw.shape_of(x).remove(axis), draw.graph.dtype(x), draw.pick(&[Add, Mul, Min]));
    let numbers = if draw.one_in(3) { draw.graph.push(Op::Size(len), &[]) } else { draw.graph.iota_along(x, axis) }?;
    let numbers = draw.graph.cast(numbers, dtype)?;
    draw.graph.map(op, &[x, numbers])
}
