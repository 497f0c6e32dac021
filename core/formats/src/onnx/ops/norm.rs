//! Normalisations, and softmax with its kin.

use tensorweft_graph::{NormKind, PoolOp, Window};

use super::prelude::*;
use super::reduce::{lp_norm, sum};
use super::shape::as_matrix;

pub fn softmax(cx: &mut Context, x: Value) -> ImportResult<Value> {
    over_rows(cx, x, |cx, x, axis| Ok(cx.graph.softmax(x, axis)?))
}

pub fn log_softmax(cx: &mut Context) -> ImportResult<Value> {
    over_rows(cx, cx.input(0)?, log_softmax_along)
}

pub fn log_softmax_along(cx: &mut Context, x: Value, axis: usize) -> ImportResult<Value> {
    let wide = cx.widen(x)?;
    let shifted = sub(wide, cx.graph.reduce(ReduceOp::Max, wide, &[axis])?);
    let total = sum(cx, exp(&shifted), &[axis])?;
    cx.narrow(sub(shifted, log(total)), x)
}

pub fn hardmax(cx: &mut Context) -> ImportResult<Value> {
    over_rows(cx, cx.input(0)?, |cx, x, axis| {
        let (best, positions) = (cx.graph.arg_extreme(ReduceOp::Max, x, axis, false)?, cx.graph.iota_along(x, axis)?);
        cx.narrow(equal(positions, best), x)
    })
}

/// Before opset 13 a row spans every axis from `axis` on.
fn over_rows(
    cx: &mut Context,
    x: Value,
    apply: fn(&mut Context, Value, usize) -> ImportResult<Value>,
) -> ImportResult<Value> {
    let axis = cx.axis(x, if cx.opset < 13 { 1 } else { -1 })?;
    if cx.opset >= 13 || axis + 1 == cx.graph.rank(x) {
        return apply(cx, x, axis);
    }
    let rows = as_matrix(cx, x, axis)?;
    let result = apply(cx, rows, 1)?;
    Ok(cx.graph.reshape(result, &cx.shape(x))?)
}

fn epsilon(cx: &Context) -> ImportResult<f64> {
    cx.get("epsilon", 1e-5f32.into())
}

/// The norm composite op, which works in f32 at least, and in f64 if the node asks for that.
fn normalised(cx: &mut Context, kind: NormKind, x: Value, first_axis: usize) -> ImportResult<Value> {
    let stashed = if cx.get("stash_type", DType::F32)? == DType::F64 { cx.graph.cast(x, DType::F64)? } else { x };
    let normal = cx.graph.norm(kind, stashed, first_axis, epsilon(cx)? as f32)?;
    cx.narrow(normal, x)
}

pub fn layer(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let x = cx.input(0)?;
    let axis = cx.axis(x, -1)?;
    let scaled = mul(normalised(cx, NormKind::Layer, x, axis)?, cx.input(1)?);
    let y = cx.build(cx.optional(2).into_iter().fold(scaled, add))?;
    if cx.output_count() == 1 {
        return Ok(vec![y]);
    }
    let (axes, stash): (Vec<usize>, _) = ((axis..cx.graph.rank(x)).collect(), cx.get("stash_type", DType::F32)?);
    let (mean, variance) = moments(cx, x, &axes)?;
    let inverse_deviation = div(1.0, sqrt(add(variance, epsilon(cx)?)));
    Ok(vec![y, cx.build(cast(mean, stash))?, cx.build(cast(inverse_deviation, stash))?])
}

/// The mean and the variance, widened.
pub fn moments(cx: &mut Context, x: Value, axes: &[usize]) -> ImportResult<(Value, Value)> {
    let x = cx.widen(x)?;
    let mean = cx.graph.reduce(ReduceOp::Mean, x, axes)?;
    let squares = cx.build(mul(sub(x, mean), sub(x, mean)))?;
    Ok((mean, cx.graph.reduce(ReduceOp::Mean, squares, axes)?))
}

pub fn rms(cx: &mut Context) -> ImportResult<Value> {
    let (x, scale) = (cx.input(0)?, cx.input(1)?);
    let normal = normalised(cx, NormKind::Rms, x, cx.axis(x, -1)?)?;
    cx.build(mul(cast(normal, cx.graph.dtype(scale)), scale))
}

pub fn batch(cx: &mut Context) -> ImportResult<Vec<Value>> {
    cx.since(7)?;
    let (training, momentum): (_, f64) = (
        cx.get("training_mode", (1..cx.output_count()).any(|index| cx.wants_output(index)))?,
        cx.get("momentum", 0.9f32.into())?,
    );
    // It only says whether the parameters have spatial axes, which their shapes show.
    cx.irrelevant("spatial");
    let x = cx.input(0)?;
    let wide = cx.graph.dtype(x).accumulator();
    let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|index| cx.input(index).map(|value| cast(value, wide)));
    let (mut mean, mut variance, mut outputs) = (mean?, variance?, Vec::new());
    if training {
        let axes: Vec<usize> = (0..cx.graph.rank(x)).filter(|&axis| axis != 1).collect();
        let batch_moments = <[Value; 2]>::from(moments(cx, x, &axes)?);
        for ((running, moment), index) in [&mut mean, &mut variance].into_iter().zip(batch_moments).zip(3..) {
            let squeezed = cx.graph.squeeze(moment, &axes)?;
            outputs.push(cx.narrow(add(mul(&*running, momentum), mul(squeezed, 1.0 - momentum)), cx.input(index)?)?);
            *running = squeezed.into();
        }
    }
    let factor = cx.build(div(scale?, sqrt(add(variance, epsilon(cx)?))))?;
    let shift = cx.build(sub(bias?, mul(mean, factor)))?;
    let (factor, shift) = (per_channel(cx, factor, x)?, per_channel(cx, shift, x)?);
    outputs.insert(0, cx.narrow(add(mul(cast(x, wide), factor), shift), x)?);
    Ok(outputs)
}

/// Lines `parameter` up with axis 1 of `x`, and broadcasts it to the shape of `x`.
pub fn per_channel(cx: &mut Context, parameter: Value, x: Value) -> ImportResult<Value> {
    let mut shape = cx.shape(parameter);
    shape.resize(shape.len().max(cx.graph.rank(x).saturating_sub(1)), Dim::ONE);
    let lined_up = cx.graph.reshape(parameter, &shape)?;
    Ok(cx.graph.broadcast(lined_up, &cx.shape(x))?)
}

fn scale_and_shift(cx: &mut Context, x: Value) -> ImportResult<Value> {
    let (scale, bias) = (per_channel(cx, cx.input(1)?, x)?, per_channel(cx, cx.input(2)?, x)?);
    cx.build(add(mul(x, scale), bias))
}

pub fn instance(cx: &mut Context) -> ImportResult<Value> {
    let normal = normalised(cx, NormKind::Layer, cx.input(0)?, 2)?;
    scale_and_shift(cx, normal)
}

pub fn group(cx: &mut Context) -> ImportResult<Value> {
    let (x, groups) = (cx.input(0)?, Dim::from(cx.required::<usize>("num_groups")?));
    let (shape, channels) = (cx.shape(x), cx.graph.axis(x, 1)?);
    let members = shape[channels].div_floor(&groups) * shape[2..].iter().product::<Dim>();
    let grouped = cx.graph.reshape(x, &[shape[0].clone(), groups, members])?;
    let normal = normalised(cx, NormKind::Layer, grouped, 2)?;
    // Scale and bias have an entry a group before opset 21, and an entry a channel since.
    let normal = if cx.opset < 21 { normal } else { cx.graph.reshape(normal, &shape)? };
    let y = scale_and_shift(cx, normal)?;
    Ok(cx.graph.reshape(y, &shape)?)
}

pub fn mean_variance(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.input(0)?;
    let axes = axes_of(cx.graph.rank(x), cx.get("axes", &[0i64, 2, 3][..])?)?;
    let (mean, variance) = moments(cx, x, &axes)?;
    cx.formula(|x| div(sub(x, mean), add(sqrt(variance), 1e-9)))
}

pub fn lp(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.input(0)?;
    let norm = lp_norm(cx, x, &[cx.axis(x, -1)?], cx.get("p", 2)?)?;
    cx.formula(|x| select(equal(&norm, 0.0), 0.0, div(x, &norm)))
}

/// Sums the squares of neighbouring channels by pooling along the channel axis.
pub fn local_response(cx: &mut Context) -> ImportResult<Value> {
    let (x, size) = (cx.input(0)?, cx.required::<usize>("size")?);
    let (alpha, beta, bias) = (cx.get("alpha", 1e-4)?, cx.get("beta", 0.75)?, cx.get("bias", 1.0)?);
    let (shape, channels, wide) = (cx.shape(x), cx.graph.axis(x, 1)?, cx.widen(x)?);
    let squares = cx.build(mul(wide, wide))?;
    let squares =
        cx.graph.reshape(squares, &[shape[0].clone(), shape[channels].clone(), shape[2..].iter().product()])?;
    let window = Window { pads: vec![((size - 1) / 2, size / 2)], ..Window::new(&[size]) };
    let sums =
        cx.graph.push(Op::Composite(tensorweft_graph::Composite::Pool { op: PoolOp::Sum, window }), &[squares])?;
    let sums = cx.graph.reshape(sums, &shape)?;
    cx.formula(|x| div(x, pow(add(mul(sums, alpha / size as f64), bias), beta)))
}
