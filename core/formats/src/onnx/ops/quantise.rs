//! Linear quantisation to integers of 8 and 16 bits.

use super::prelude::*;

/// So many products of two 8-bit differences add up exactly in f32.
const EXACT_DEPTH: i64 = 256;
const MAX_DEPTH: i64 = 1 << 20;

/// A scale or a zero point, which is for all of `x`, for each position of an axis, or for blocks along it.
fn spread(cx: &mut Context, parameter: Value, x: Value) -> Step<Value> {
    let (axis, block) = (cx.get("axis", 1)?, cx.get("block_size", 0i64)?);
    if cx.graph.ty(parameter).count() == 1 {
        return Ok(cx.graph.reshape(parameter, &[])?);
    }
    let (axis, shape) = (cx.graph.axis(x, axis)?, cx.shape(x));
    let lined_up = if block > 0 {
        let (blocks, given) = ((&shape[axis] + (block - 1)).div_floor(&block.into()), cx.shape(parameter));
        if given.len() != shape.len() || !cx.graph.assume_equal(&given[axis], &blocks) {
            return invalid(format!("{} is not for blocks of {block} of {}", cx.graph.ty(parameter), cx.graph.ty(x)));
        }
        let positions = cx.graph.push(Op::Iota(shape[axis].clone()), &[])?;
        let own_block = cx.graph.map_scalar(MapOp::Div, positions, block)?;
        cx.graph.take(parameter, own_block, axis)?
    } else {
        let mut along = vec![Dim::ONE; shape.len()];
        [along[axis]] = cx.shape_of_rank(parameter)?;
        cx.graph.reshape(parameter, &along)?
    };
    Ok(cx.graph.broadcast(lined_up, &shape)?)
}

/// A dtype attribute, for which zero means that it is not set.
fn chosen(cx: &Context, name: &str) -> Step<Option<DType>> {
    if cx.get(name, 0i64)? == 0 { Ok(None) } else { cx.attribute(name) }
}

/// A cast to an integer saturates.
fn to_levels(steps: Formula, zero: Option<Value>, dtype: DType) -> Formula {
    let whole = round(cast(steps, DType::F32));
    cast(zero.map_or(whole.clone(), |zero| add(whole, cast(zero, DType::F32))), dtype)
}

fn from_levels(x: Value, zero: Option<Value>) -> Formula {
    zero.map_or(cast(x, DType::F32), |zero| sub(cast(x, DType::F32), cast(zero, DType::F32)))
}

pub fn quantise(cx: &mut Context) -> Step<Value> {
    // It concerns 8-bit floats alone.
    cx.irrelevant("saturate");
    let x = cx.input(0)?;
    let (scale, zero) = (spread(cx, cx.input(1)?, x)?, cx.optional(2).map(|zero| spread(cx, zero, x)).transpose()?);
    let dtype = chosen(cx, "output_dtype")?.or(zero.map(|zero| cx.graph.dtype(zero))).unwrap_or(DType::U8);
    if !dtype.is_integer() || dtype.size() > 2 || zero.is_some_and(|zero| cx.graph.dtype(zero) != dtype) {
        return invalid(format!("it quantises to {dtype}, which must be the zero point's integer of 8 or 16 bits"));
    }
    let precision = chosen(cx, "precision")?.unwrap_or(cx.graph.dtype(scale));
    let precision = if precision.is_float() { precision } else { DType::F32 };
    cx.build(to_levels(div(cast(x, precision), cast(scale, precision)), zero, dtype))
}

pub fn dequantise(cx: &mut Context) -> Step<Value> {
    let x = cx.input(0)?;
    let (scale, zero) = (spread(cx, cx.input(1)?, x)?, cx.optional(2).map(|zero| spread(cx, zero, x)).transpose()?);
    let dtype = chosen(cx, "output_dtype")?.unwrap_or(cx.graph.dtype(scale));
    cx.build(cast(mul(from_levels(x, zero), cast(scale, DType::F32)), dtype))
}

pub fn dynamic_quantise(cx: &mut Context) -> Step<Vec<Value>> {
    let x = cx.input(0)?;
    let axes: Vec<usize> = (0..cx.graph.rank(x)).collect();
    let mut extreme = |op| cx.graph.reduce(op, x, &axes).and_then(|extreme| cx.graph.reshape(extreme, &[]));
    let (low, high) = (min(extreme(ReduceOp::Min)?, 0.0), max(extreme(ReduceOp::Max)?, 0.0));
    let range = cx.build(sub(high, &low))?;
    // All zeros would give a scale of zero, and then NaN.
    let scale = cx.build(select(equal(range, 0.0), 1.0, div(range, 255.0)))?;
    let zero = cx.build(to_levels(div(neg(low), scale), None, DType::U8))?;
    Ok(vec![cx.build(to_levels(div(x, scale), Some(zero), DType::U8))?, scale, zero])
}

pub fn matmul_integer(cx: &mut Context) -> Step<Value> {
    integer_product(cx, [cx.input(0)?, cx.input(1)?], [cx.optional(2), cx.optional(3)])
}

pub fn matmul(cx: &mut Context) -> Step<Value> {
    let product = integer_product(cx, [cx.input(0)?, cx.input(3)?], [cx.optional(2), cx.optional(5)])?;
    let (left, zero) = (by_row(cx, cx.input(1)?)?, by_row(cx, cx.input(7)?)?);
    let (right, own) = (one_or_all(cx, cx.input(4)?)?, by_row(cx, cx.input(6)?)?);
    let [product, left, right, own] = [product, left, right, own].map(|x| cast(x, DType::F32));
    cx.build(to_levels(mul(product, div(mul(left, right), own)), Some(zero), cx.graph.dtype(zero)))
}

fn one_or_all(cx: &mut Context, parameter: Value) -> Step<Value> {
    Ok(if cx.graph.ty(parameter).count() == 1 { cx.graph.reshape(parameter, &[])? } else { parameter })
}

/// A vector of parameters for a left operand has one for each row.
fn by_row(cx: &mut Context, parameter: Value) -> Step<Value> {
    let parameter = one_or_all(cx, parameter)?;
    Ok(if cx.graph.rank(parameter) == 1 { cx.graph.unsqueeze(parameter, 1)? } else { parameter })
}

/// The exact i32 product, from f32 products over parts of the depth, which every device has tuned kernels for.
fn integer_product(cx: &mut Context, [a, b]: [Value; 2], [a_zero, b_zero]: [Option<Value>; 2]) -> Step<Value> {
    if let Some(other) = [a, b].into_iter().find(|&x| !matches!(cx.graph.dtype(x), DType::U8 | DType::I8)) {
        return invalid(format!("an operand is {}, and must be u8 or i8", cx.graph.ty(other)));
    }
    let a_zero = a_zero.map(|zero| by_row(cx, zero)).transpose()?;
    let b_zero = b_zero.map(|zero| one_or_all(cx, zero)).transpose()?;
    let (a, b) = (cx.build(from_levels(a, a_zero))?, cx.build(from_levels(b, b_zero))?);
    let whole = cx.graph.matmul(a, b)?;
    let (a_axis, b_axis) = (cx.graph.rank(a) - 1, cx.graph.rank(b).saturating_sub(2));
    let depth = known(&cx.graph.shape(a)[a_axis])?;
    if depth > MAX_DEPTH {
        return unsupported(format_args!("an integer product over more than {MAX_DEPTH} terms"));
    }
    let mut total = cx.graph.full(DType::I32, 0, &cx.shape(whole))?;
    for start in (0..depth).step_by(EXACT_DEPTH as usize) {
        let mut part = |x, axis| cx.graph.slice(x, axis, start.into(), 1, EXACT_DEPTH.min(depth - start).into());
        let (a, b) = (part(a, a_axis)?, part(b, b_axis)?);
        let product = cx.graph.matmul(a, b)?;
        total = cx.build(add(total, cast(product, DType::I32)))?;
    }
    Ok(total)
}
