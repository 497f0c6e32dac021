//! Ops that make a tensor from attributes, sizes or positions.

use tensorweft_graph::Array;

use super::prelude::*;
use super::slice::step_count;

pub fn constant(cx: &mut Context) -> ImportResult<Value> {
    let array = if let Some(array) =
        cx.attribute::<&Array>("value")?.or(cx.attribute("sparse_value")?).or(cx.attribute("value_of_strings")?)
    {
        array.clone()
    } else if let Some(value) = cx.attribute::<f64>("value_float")? {
        Array::scalar(DType::F32, value)
    } else if let Some(value) = cx.attribute::<i64>("value_int")?.or(cx.attribute("value_string")?) {
        Array::scalar(DType::I64, value)
    } else if let Some(values) = cx.attribute::<&[f32]>("value_floats")? {
        Array::from_vec(values.to_vec(), &[values.len()])?
    } else if let Some(values) = cx.attribute::<&[i64]>("value_ints")?.or(cx.attribute("value_strings")?) {
        Array::from_vec(values.to_vec(), &[values.len()])?
    } else {
        return invalid("it has no value");
    };
    Ok(cx.graph.constant(array))
}

pub fn constant_of_shape(cx: &mut Context) -> ImportResult<Value> {
    let shape = cx.dims(cx.input(0)?)?;
    // This holds even if only the result's size is read, which is how an export checks its guards.
    if let Some(size) = shape.iter().find(|size| !cx.graph.assume_at_most(&Dim::ZERO, size)) {
        return invalid(format!("the size {size} is negative"));
    }
    let fill = cx.attribute::<&Array>("value")?.map_or(Ok(Array::scalar(DType::F32, 0)), |fill| fill.reshaped(&[]))?;
    let fill = cx.graph.constant(fill);
    Ok(cx.graph.broadcast(fill, &shape)?)
}

pub fn range(cx: &mut Context) -> ImportResult<Value> {
    let (start, limit, delta) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
    let (dtype, stash) = (cx.graph.dtype(start), cx.get("stash_type", DType::F32)?);
    // PyTorch counts in floats up to a size that it has cast.
    let counts = |cx: &mut Context| -> ImportResult<bool> {
        Ok([start, delta].iter().all(|&x| cx.graph.as_constant(x).is_some())
            && [cx.float(start)?, cx.float(delta)?] == [0.0, 1.0])
    };
    let len = if let Some(size) = cast_integer(cx, limit)
        && dtype.size() >= 4
        && counts(cx)?
    {
        let size = cx.dim(size)?;
        Some(step_count(cx, &Dim::ZERO, &size, 1))
    } else if dtype.is_float() {
        let count = ((cx.float(limit)? - cx.float(start)?) / cx.float(delta)?).ceil();
        count.is_finite().then(|| Dim::from(count.max(0.0) as i64))
    } else {
        let (from, to, step) = (cx.dim(start)?, cx.dim(limit)?, known(&cx.dim(delta)?)?);
        (step != 0).then(|| step_count(cx, &from, &to, step))
    };
    let Some(len) = len else { return invalid("the range has no end: its step is zero, or a bound is not finite") };
    let wide = if dtype.accumulator() == dtype { dtype } else { stash };
    let mut values = cast(cx.graph.push(Op::Iota(len), &[])?, wide);
    if cx.peek(delta) != Some(vec![Dim::ONE]) {
        values = mul(values, cast(cx.graph.reshape(delta, &[])?, wide));
    }
    if cx.peek(start) != Some(vec![Dim::ZERO]) {
        values = add(values, cast(cx.graph.reshape(start, &[])?, wide));
    }
    cx.narrow(values, start)
}

/// The integer that the float `x` was cast from.
fn cast_integer(cx: &Context, x: Value) -> Option<Value> {
    let node = cx.graph.node(x);
    match node.op {
        Op::Reshape(_) => cast_integer(cx, node.inputs[0]),
        Op::Map(MapOp::Cast(to)) if to.is_float() && cx.graph.dtype(node.inputs[0]).is_integer() => {
            Some(node.inputs[0])
        }
        _ => None,
    }
}

pub fn one_hot(cx: &mut Context) -> ImportResult<Value> {
    let (indices, depth, values) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
    let depth = cx.graph.cast(depth, DType::I64)?;
    let depth = cx.dim(depth)?;
    let axis = axis_of(cx.graph.rank(indices) + 1, cx.get("axis", -1)?)?;
    let mut shape = vec![Dim::ONE; cx.graph.rank(indices) + 1];
    shape[axis] = depth.clone();
    let classes = cx.graph.push(Op::Iota(depth.clone()), &[])?;
    let (classes, depth) = (cx.graph.reshape(classes, &shape)?, cx.size(&depth)?);

    let mut chosen = cast(cx.graph.unsqueeze(indices, axis)?, DType::I64);
    if cx.opset >= 11 {
        chosen = select(less(&chosen, 0.0), add(&chosen, depth), &chosen);
    }
    let values = cx.graph.reshape(values, &[2.into()])?;
    let [off, on] = [Dim::ZERO, Dim::ONE].map(|at| cx.graph.slice(values, 0, at, 1, Dim::ONE));
    cx.build(select(equal(chosen, classes), on?, off?))
}

pub fn eye_like(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.input(0)?;
    cx.shape_of_rank::<2>(x)?;
    let (diagonals, chosen) = (diagonals(cx, x)?, cx.graph.scalar(DType::I64, cx.get("k", 0i64)?));
    cx.build(cast(equal(diagonals, chosen), cx.get("dtype", cx.graph.dtype(x))?))
}

pub fn trilu(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.input(0)?;
    let edge = match cx.optional(1) {
        Some(k) => cx.graph.reshape(k, &[])?,
        None => cx.graph.scalar(DType::I64, 0),
    };
    let diagonals = diagonals(cx, x)?;
    let kept = if cx.get("upper", true)? { less_equal(edge, diagonals) } else { less_equal(diagonals, edge) };
    cx.build(select(kept, x, 0.0))
}

/// Column minus row, over the last two axes of `x`.
fn diagonals(cx: &mut Context, x: Value) -> ImportResult<Value> {
    let row_axis = cx.graph.axis(x, -2)?;
    let (rows, columns) = (cx.graph.iota_along(x, row_axis)?, cx.graph.iota_along(x, row_axis + 1)?);
    cx.build(sub(columns, rows))
}
