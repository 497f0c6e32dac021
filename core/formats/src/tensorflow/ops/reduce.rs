//! Reductions, searches and matmuls.

use super::prelude::*;

pub fn over_axes<'a>(c: &Call<'a>, op: &'static str) -> Result<Value<'a>> {
    let [x, axes] = c.operands()?;
    Ok(x.reduce_over(op, axes.list(), c.flag("keep_dims")?))
}

pub fn position<'a>(c: &Call<'a>, op: &'static str) -> Result<Value<'a>> {
    let [x, axis] = c.operands()?;
    let found = x.node(op, &[]).int("axis", axis.fixed_int()?).int("keepdims", 0).one();
    Ok(found.cast(c.dtype("output_type", DType::I64)?))
}

pub fn running<'a>(c: &Call<'a>, op: &'static str) -> Result<Value<'a>> {
    let [x, axis] = c.operands()?;
    Ok(x.node(op, &[axis]).int("exclusive", c.flag("exclusive")?).int("reverse", c.flag("reverse")?).one())
}

pub fn top<'a>(c: &Call<'a>) -> Result<Vec<Value<'a>>> {
    let [x, count] = c.operands()?;
    let found = x.node("TopK", &[count.list()]).many(2);
    Ok(vec![found[0], found[1].cast(c.dtype("index_type", DType::I32)?)])
}

pub fn unique<'a>(c: &Call<'a>) -> Result<Vec<Value<'a>>> {
    let (found, dtype) = (c.only()?.node("Unique", &[]).int("sorted", 0).many(4), c.dtype("out_idx", DType::I32)?);
    Ok(vec![found[0], found[2].cast(dtype), found[3].cast(dtype)])
}

pub fn matmul<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let transposed = |x: Value<'a>, name| c.flag(name).map(|is_set| if is_set { x.permute(&[1, 0]) } else { x });
    let [a, b] = c.operands()?;
    Ok(transposed(a, "transpose_a")?.with("MatMul", transposed(b, "transpose_b")?))
}

pub fn batch_matmul<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let ([a, b], dtype) = (c.operands()?, c.inputs[0].dtype());
    let dtype = c.dtype("Tout", dtype)?;
    let factor = |x: Value<'a>, name| if c.flag(name)? { x.cast(dtype).move_axis(-1, -2) } else { Ok(x.cast(dtype)) };
    Ok(factor(a, "adj_x")?.with("MatMul", factor(b, "adj_y")?))
}

pub fn nth<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [x, n] = c.operands()?;
    Ok(x.node("TopK", &[n.list() + 1.0]).int("largest", c.flag("reverse")?).many(2)[0].at(-1, -1))
}

/// A tie counts for the target. A target out of range does not, nor a row that is not all finite.
pub fn is_in_top<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [scores, targets, k] = c.operands()?;
    let (is_target, last) = (targets.i64().unsqueeze(&[1]).equal(scores.len(1).range()), c.builder.ints(&[1]));
    let own = scores.only_if(is_target, 0.0).reduce("ReduceSum", &[1], true);
    let is_valid = is_target.any(last, false).with("And", scores.map("Abs").less(f64::INFINITY).all(last, false));
    Ok(scores.greater(own).i64().reduce("ReduceSum", &[1], false).less(k.i64()).with("And", is_valid))
}
