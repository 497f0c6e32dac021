//! Random numbers. Each is a hash of its position, its node's seed and a key that each run draws, and so is the same on
//! every device.

use std::f64::consts::TAU;

use tensorweft_graph::dims;

use super::prelude::*;

/// Multiples of 2^-24 from 0 up to 1, in f32. One node's streams are independent.
fn unit(cx: &mut Context, shape: &[Dim], stream: u32) -> ImportResult<Value> {
    let seed = match cx.attribute::<i64>("seed") {
        Ok(seed) => seed.map(|seed| seed as u32),
        Err(_) => cx.attribute::<f64>("seed")?.map(|seed| (seed as f32).to_bits()),
    };
    let (keys, node) = cx.rng_key();
    // Training gives a single key, which follows from its own seed.
    let keys = cx.graph.broadcast(keys, &dims(&[2]))?;
    let run_key = cx.graph.slice(keys, 0, usize::from(seed.is_none()).into(), 1, Dim::ONE)?;
    let run_key = cx.graph.reshape(run_key, &[])?;
    let key = cx.graph.scrambled(add(mul(run_key, 2.0), f64::from(stream)))?;
    Ok(cx.graph.uniform(xor(key, f64::from(seed.unwrap_or(!(node as u32)))), shape)?)
}

/// The shape and dtype of the result: the input's, for the ops that have one.
fn wanted(cx: &Context) -> ImportResult<(Vec<Dim>, DType)> {
    if let Some(like) = cx.optional(0) {
        return Ok((cx.shape(like), cx.get("dtype", cx.graph.dtype(like))?));
    }
    let shape =
        cx.required::<&[i64]>("shape")?.iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>();
    shape.map_or_else(|_| invalid("a size is negative"), |shape| Ok((dims(&shape), cx.get("dtype", DType::F32)?)))
}

pub fn uniform(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let ((shape, dtype), low, high) = (wanted(cx)?, cx.get("low", 0.0)?, cx.get("high", 1.0)?);
    let fractions = unit(cx, &shape, 0)?;
    Ok(vec![cx.build(cast(add(mul(fractions, high - low), low), dtype))?])
}

pub fn normal(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let ((shape, dtype), mean, scale) = (wanted(cx)?, cx.get("mean", 0.0)?, cx.get("scale", 1.0)?);
    let (radius, angle) = (sqrt(abs(mul(log(sub(1.0, unit(cx, &shape, 0)?)), 2.0))), mul(unit(cx, &shape, 1)?, TAU));
    Ok(vec![cx.build(cast(add(mul(mul(radius, cos(angle)), scale), mean), dtype))?])
}

pub fn bernoulli(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let (chances, (shape, dtype)) = (cast(cx.input(0)?, DType::F32), wanted(cx)?);
    let fractions = unit(cx, &shape, 0)?;
    Ok(vec![cx.build(cast(less(fractions, chances), dtype))?])
}

/// A sample is the number of classes whose running total does not pass a uniform number.
pub fn multinomial(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let logits = cx.graph.cast(cx.input(0)?, DType::F32)?;
    let ([batch, classes], dtype) = (cx.shape_of_rank(logits)?, cx.get("dtype", DType::I32)?);
    let totals = cx.graph.softmax(logits, 1).and_then(|chances| cx.graph.scan(ReduceOp::Sum, chances, 1))?;
    let totals = cx.graph.unsqueeze(totals, 1)?;
    let whole = cx.graph.slice(totals, 2, classes - 1, 1, Dim::ONE)?;
    let fractions = unit(cx, &[batch, cx.get("sample_size", 1usize)?.into(), Dim::ONE], 0)?;
    let passed = super::reduce::sum(cx, cast(less_equal(totals, mul(fractions, whole)), dtype), &[2])?;
    Ok(vec![cx.graph.squeeze(passed, &[2])?])
}

/// Only a node that may be training draws.
pub fn dropout(c: &mut Composer) -> Result<Vec<Slot>> {
    c.node.takes(3)?;
    if c.node.opset >= 12 || c.node.inputs.len() > 1 {
        c.node.lacks(&["ratio"])?;
    }
    let never = |training| c.stored(training).is_some_and(|array| array.scalars().all(|truth| !truth.is_true()));
    let import = if c.optional(2).is_none_or(never) { Import::Many(keep_all) } else { Import::Random(drop_some) };
    Ok(c.add(import, &c.node.inputs, 2))
}

fn keep_all(cx: &mut Context) -> ImportResult<Vec<Value>> {
    cx.since(7)?;
    let x = cx.input(0)?;
    let mask_dtype = if cx.opset < 10 { cx.graph.dtype(x) } else { DType::Bool };
    Ok(vec![x, cx.graph.full(mask_dtype, true, &cx.shape(x))?])
}

fn drop_some(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let x = cx.input(0)?;
    let ratio = cx.optional(1).unwrap_or_else(|| cx.graph.scalar(DType::F32, 0.5));
    let (ratio, wide) = (select(cx.input(2)?, cast(ratio, DType::F32), 0.0), cx.widen(x)?);
    let fractions = unit(cx, &cx.shape(x), 0)?;
    let kept = cx.build(less_equal(&ratio, fractions))?;
    Ok(vec![cx.narrow(select(kept, div(wide, cast(sub(1.0, ratio), cx.graph.dtype(wide))), 0.0), x)?, kept])
}
