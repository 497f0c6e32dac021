//! Linear quantisation.

use tensorweft_graph::Narrowing;

use super::prelude::*;

/// Applies `formula` to `x` and its scale and zero point in f32. Those are for all of `x`, for each position of an
/// axis, or for blocks along it.
fn with_parameters(
    cx: &mut Context,
    mut x: Value,
    formula: impl FnOnce(Value, Value, Value) -> Formula,
) -> ImportResult<Value> {
    let (axis, block, shape) = (cx.get("axis", 1)?, cx.get("block_size", 0i64)?, cx.shape(x));
    let zero = cx.optional(2).unwrap_or_else(|| cx.graph.scalar(DType::F32, 0));
    let mut parameters = [cx.graph.cast(cx.input(1)?, DType::F32)?, cx.graph.cast(zero, DType::F32)?];
    for parameter in &mut parameters {
        if cx.graph.ty(*parameter).count() == 1 {
            *parameter = cx.graph.reshape(*parameter, &[])?;
            continue;
        }
        let (axis, given) = (axis_of(shape.len(), axis)?, cx.shape(*parameter));
        if block <= 0 {
            let mut along = vec![Dim::ONE; shape.len()];
            [along[axis]] = cx.shape_of_rank(*parameter)?;
            *parameter = cx.graph.reshape(*parameter, &along)?;
        } else if given.len() != shape.len()
            || !cx.graph.assume_equal(&given[axis], &(&shape[axis] + (block - 1)).div_floor(&block.into()))
        {
            return invalid(format!("{} is not for blocks of {block} of {}", cx.graph.ty(*parameter), List(&shape)));
        } else if let Some(blocks) = shape[axis].div_exact(&block.into()) {
            x = cx.graph.reshape(x, &[&shape[..axis], &[blocks, block.into()], &shape[axis + 1..]].concat())?;
            *parameter = cx.graph.unsqueeze(*parameter, axis + 1)?;
        } else {
            let positions = cx.graph.push(Op::Iota(shape[axis].clone()), &[])?;
            let block_index = cx.graph.map_scalar(MapOp::Div, positions, block)?;
            *parameter = cx.graph.take(*parameter, block_index, axis)?;
        }
        *parameter = cx.graph.broadcast(*parameter, &cx.shape(x))?;
    }
    let y = cx.build(formula(x, parameters[0], parameters[1]))?;
    Ok(cx.graph.reshape(y, &shape)?)
}

/// A dtype attribute, for which zero means that it is not set.
fn chosen(cx: &Context, name: &str) -> ImportResult<Option<DType>> {
    if cx.get(name, 0i64)? == 0 { Ok(None) } else { cx.attribute(name) }
}

pub fn quantise(cx: &mut Context) -> ImportResult<Value> {
    let (x, zero, saturate) =
        (cx.input(0)?, cx.optional(2).map(|zero| cx.graph.dtype(zero)), cx.get("saturate", true)?);
    let dtype = chosen(cx, "output_dtype")?.or(zero).unwrap_or(DType::U8);
    if !(dtype.is_integer() || dtype.is_storage()) || dtype.size() > 4 || zero.is_some_and(|zero| zero != dtype) {
        return invalid(format!("it quantises to {dtype}, which must be the zero point's type, of 32 bits or fewer"));
    }
    let precision = chosen(cx, "precision")?.unwrap_or(cx.graph.dtype(cx.input(1)?));
    let (precision, whole) = (if precision.is_float() { precision } else { DType::F32 }, dtype.unpacked().is_integer());
    let quantised = with_parameters(cx, x, |x, scale, zero| {
        let steps = cast(div(cast(x, precision), cast(scale, precision)), DType::F32);
        match precision {
            _ if !whole => select(equal(zero, 0.0), &steps, add(&steps, zero)),
            DType::F32 => quantised(cast(x, DType::F32), scale, zero),
            _ => add(round(steps), zero),
        }
    })?;
    if !dtype.is_storage() {
        // A cast to an integer saturates.
        return Ok(cx.graph.cast(quantised, dtype)?);
    }
    let count = f64::from(1 << dtype.bits());
    let lowest = if dtype.unpacked().is_signed() { -count / 2.0 } else { 0.0 };
    let held = if whole { cx.build(min(max(quantised, lowest), lowest + count - 1.0))? } else { quantised };
    Ok(cx.graph.pack(held, dtype, Narrowing { saturate, ..Narrowing::default() })?)
}

pub fn dequantise(cx: &mut Context) -> ImportResult<Value> {
    super::integer::check_zero_point(cx, cx.input(0)?, cx.optional(2))?;
    let (x, scale_dtype) = (cx.graph.unpack(cx.input(0)?)?, cx.graph.dtype(cx.input(1)?).unpacked());
    let y = with_parameters(cx, x, |x, scale, zero| dequantised(cast(x, DType::F32), scale, zero))?;
    Ok(cx.graph.cast(y, chosen(cx, "output_dtype")?.unwrap_or(scale_dtype))?)
}
