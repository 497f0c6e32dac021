//! The ops that prepare features.

use super::scores::{same_shape, vector};
use crate::onnx::host_ops::lookup;
use crate::onnx::ops::index;
use crate::onnx::ops::prelude::*;
use crate::onnx::ops::reduce::sum;

pub fn extract(cx: &mut Context) -> ImportResult<Value> {
    let (x, indices) = (cx.input(0)?, cx.input(1)?);
    let x = if cx.graph.rank(x) == 1 { cx.graph.unsqueeze(x, 0)? } else { x };
    let last = cx.graph.axis(x, -1)?;
    let indices = cx.graph.reshape(indices, &[cx.graph.ty(indices).count()])?;
    let indices = index::in_range(cx, indices, &cx.shape(x)[last], false)?;
    Ok(cx.graph.take(x, indices, last)?)
}

pub fn binarise(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.input(0)?;
    let real = ops::as_float(cx.graph, x)?;
    cx.narrow(less(cx.get("threshold", 0.0)?, real), x)
}

pub fn scale(cx: &mut Context) -> ImportResult<Value> {
    let (offset, scale) = (vector(cx, cx.get("offset", &[0.0][..])?)?, vector(cx, cx.get("scale", &[1.0][..])?)?);
    let x = cx.input(0)?;
    let wide = if cx.graph.dtype(x) == DType::F64 { DType::F64 } else { DType::F32 };
    same_shape(cx, cast(mul(sub(cast(x, wide), cast(offset, wide)), cast(scale, wide)), DType::F32), x)
}

pub fn impute(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.input(0)?;
    let (floats, integers) =
        (cx.get::<&[f32]>("imputed_value_floats", &[])?, cx.get::<&[i64]>("imputed_value_int64s", &[])?);
    let (float, integer) = (cx.get("replaced_value_float", 0.0f64)?, cx.get("replaced_value_int64", 0i64)?);
    let dtype = cx.graph.dtype(x);
    let (is_missing, imputed) = match dtype.is_float() {
        true => (if float.is_nan() { is_nan(x) } else { equal(x, float) }, vector(cx, floats)?),
        false => {
            let imputed = tensorweft_graph::Array::from_vec(integers.to_vec(), &[integers.len()])?;
            (equal(x, cx.graph.scalar(dtype, integer)), cx.graph.constant(imputed))
        }
    };
    same_shape(cx, select(is_missing, cast(imputed, dtype), x), x)
}

/// A row whose norm is zero stays as it is.
pub fn normalise(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.graph.cast(cx.input(0)?, DType::F32)?;
    let last = [cx.graph.axis(x, -1)?];
    let norm = match cx.get("norm", "MAX")? {
        "L1" => sum(cx, abs(x), &last)?.into(),
        "L2" => sqrt(sum(cx, mul(x, x), &last)?),
        _ => cx.graph.reduce(ReduceOp::Max, x, &last)?.into(),
    };
    cx.build(select(equal(&norm, 0.0), x, div(x, &norm)))
}

/// Each input is cut, or filled with zeros, to its stated width.
pub fn vectorise(cx: &mut Context) -> ImportResult<Value> {
    let (inputs, widths) = (cx.inputs()?, cx.required::<&[i64]>("inputdimensions")?);
    if inputs.len() != widths.len() {
        return invalid(format!("it has {} inputs, and the widths of {}", inputs.len(), widths.len()));
    }
    let (zero, mut parts) = (cx.graph.scalar(DType::F32, 0), Vec::new());
    for (x, &width) in inputs.into_iter().zip(widths) {
        let shape = cx.shape(x);
        let (rows, features) = shape.split_at(usize::from(shape.len() > 1));
        let given = known(&features.iter().product())?;
        let x =
            cx.graph.cast(x, DType::F32).and_then(|x| cx.graph.reshape(x, &[rows.iter().product(), given.into()]))?;
        let kept = cx.graph.slice(x, 1, Dim::ZERO, 1, given.min(width).into())?;
        parts.push(cx.graph.pad(kept, 1, Dim::ZERO, (width.max(given) - given).into(), zero)?);
    }
    Ok(cx.graph.concat(&parts, 1)?)
}

pub fn map_categories(c: &mut Composer) -> Result<Vec<Slot>> {
    c.node.takes(1)?;
    let x = c.input(0)?;
    let lookup = if c.holds_strings(x) { lookup::categories_of_strings } else { lookup::strings_of_categories };
    Ok(c.add(Import::HostOp(1, lookup), &[Some(x)], 1))
}

pub fn one_hot(c: &mut Composer) -> Result<Vec<Slot>> {
    c.node.takes(1)?;
    let places = c.add(Import::HostOp(1, lookup::places_of_categories), &[Some(c.input(0)?)], 1);
    let spread = |cx: &mut Context| {
        let count = lookup::categories(|name| cx.attribute(name).ok().flatten()).len();
        let places = cx.graph.unsqueeze(cx.input(0)?, cx.graph.rank(cx.input(0)?))?;
        let all = cx.graph.push(Op::Iota(count.into()), &[])?;
        cx.build(cast(equal(places, all), DType::F32))
    };
    Ok(vec![c.one(spread, &places)])
}
