//! Arithmetic, comparisons and casts.

use tensorweft_graph::Narrowing;
use tensorweft_ops::math::{Math, elementwise, floor_mod};

use super::prelude::*;

pub fn map(cx: &mut Context, op: MapOp) -> ImportResult<Value> {
    let operands = (0..op.arity()).map(|index| cx.input(index)).collect::<ImportResult<Vec<_>>>()?;
    Ok(cx.graph.map(op, &operands)?)
}

pub fn swapped(cx: &mut Context, op: MapOp) -> ImportResult<Value> {
    Ok(cx.graph.map(op, &[cx.input(1)?, cx.input(0)?])?)
}

pub fn variadic(cx: &mut Context, op: MapOp) -> ImportResult<Value> {
    let operands = cx.inputs()?;
    Ok(operands[1..].iter().try_fold(operands[0], |total, &next| cx.graph.map(op, &[total, next]))?)
}

pub fn mean(cx: &mut Context) -> ImportResult<Value> {
    let operands = cx.inputs()?;
    let mut total = cx.widen(operands[0])?;
    for &next in &operands[1..] {
        let next = cx.widen(next)?;
        total = cx.build(add(total, next))?;
    }
    cx.narrow(div(total, operands.len() as f64), operands[0])
}

pub fn power(cx: &mut Context) -> ImportResult<Value> {
    let (base, exponent) = (cx.input(0)?, cx.input(1)?);
    let dtype = match (cx.graph.dtype(base), cx.graph.dtype(exponent)) {
        (base, exponent) if base == exponent => base,
        (base, _) if base.is_float() => base.accumulator(),
        (_, exponent) if exponent.is_float() => DType::F64,
        _ => DType::I64,
    };
    cx.narrow(pow(cast(base, dtype), cast(exponent, dtype)), base)
}

pub fn modulo(cx: &mut Context) -> ImportResult<Value> {
    let (x, y) = (cx.input(0)?, cx.input(1)?);
    cx.build(if cx.get("fmod", false)? { rem(x, y) } else { floor_mod(x, y) })
}

pub fn bit_shift(cx: &mut Context) -> ImportResult<Value> {
    match cx.required("direction")? {
        "LEFT" => map(cx, MapOp::ShiftLeft),
        "RIGHT" => map(cx, MapOp::ShiftRight),
        other => unsupported(format_args!("direction {other:?}")),
    }
}

pub fn cast_to(cx: &mut Context) -> ImportResult<Value> {
    convert(cx, cx.required("to")?)
}

pub fn cast_like(cx: &mut Context) -> ImportResult<Value> {
    convert(cx, cx.graph.dtype(cx.input(1)?))
}

fn convert(cx: &mut Context, dtype: DType) -> ImportResult<Value> {
    let (x, how) = (cx.input(0)?, narrowing(cx)?);
    Ok(if dtype.is_storage() && dtype != cx.graph.dtype(x) {
        cx.graph.pack(x, dtype, how)?
    } else {
        cx.graph.cast(x, dtype)?
    })
}

pub fn narrowing(cx: &Context) -> ImportResult<Narrowing> {
    let carry = match cx.get("round_mode", "up")? {
        "up" => (1 << 23) - 1,
        "nearest" => 1 << 22,
        "down" => 0,
        other => return unsupported(format_args!("round_mode {other:?}")),
    };
    Ok(Narrowing { saturate: cx.get("saturate", true)?, carry })
}

pub fn bit_cast(cx: &mut Context) -> ImportResult<Value> {
    let (x, to) = (cx.input(0)?, cx.required::<DType>("to")?);
    if to.bits() != cx.graph.dtype(x).bits() {
        return invalid(format!("{} and {to} differ in width", cx.graph.dtype(x)));
    }
    Ok(cx.graph.bitcast(x, to)?)
}

pub fn is_not_a_number(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.graph.unpack(cx.input(0)?)?;
    cx.build(is_nan(x))
}

pub fn is_inf(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.graph.unpack(cx.input(0)?)?;
    match (cx.get("detect_negative", true)?, cx.get("detect_positive", true)?) {
        (true, true) => cx.build(equal(abs(x), f64::INFINITY)),
        (true, false) => cx.build(equal(x, f64::NEG_INFINITY)),
        (false, true) => cx.build(equal(x, f64::INFINITY)),
        (false, false) => Ok(cx.graph.full(DType::Bool, false, &cx.shape(x))?),
    }
}

pub fn reciprocal(cx: &mut Context) -> ImportResult<Value> {
    cx.build(div(1.0, cx.input(0)?))
}

pub fn function(cx: &mut Context, function: fn(&Math, &Formula) -> Formula) -> ImportResult<Value> {
    let x = cx.input(0)?;
    Ok(elementwise(cx.graph, &[x], &|math, x| function(math, &x[0]))?)
}

/// Of `y` and `x`.
pub fn atan2(cx: &mut Context) -> ImportResult<Value> {
    let operands = [cx.input(0)?, cx.input(1)?];
    Ok(elementwise(cx.graph, &operands, &|math, point| math.atan2(&point[0], &point[1]))?)
}
