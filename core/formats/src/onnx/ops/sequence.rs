//! Ops along a tensor's axis of time.

use tensorweft_graph::Window;

use tensorweft_ops::math::floor_mod;

use super::norm::per_channel;
use super::prelude::*;

/// `values`, one for each position of `axis` of `x`, shaped to broadcast against it.
fn along(cx: &mut Context, values: Value, x: Value, axis: usize) -> ImportResult<Value> {
    let mut shape = vec![Dim::ONE; cx.graph.rank(x)];
    shape[axis] = cx.shape(x).swap_remove(axis);
    Ok(cx.graph.reshape(values, &shape)?)
}

pub fn reverse(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.input(0)?;
    let axes = axes_of(cx.graph.rank(x), &[cx.get("batch_axis", 1)?, cx.get("time_axis", 0)?])?;
    let (lengths, steps) = (cx.input(1)?, cx.shape(x).swap_remove(axes[1]));
    let lengths = ops::lengths_within(cx.graph, lengths, &steps)?;
    let (lengths, time) = (along(cx, lengths, x, axes[0])?, cx.graph.iota_along(x, axes[1])?);
    let from = cx.build(select(less(time, lengths), sub(sub(lengths, 1.0), time), time))?;
    let from = cx.graph.broadcast(from, &cx.shape(x))?;
    Ok(cx.graph.push(Op::Gather { axis: axes[1] }, &[x, from])?)
}

pub fn tensor_scatter(cx: &mut Context) -> ImportResult<Value> {
    let (past, update) = (cx.input(0)?, cx.input(1)?);
    let (axis, shape) = (cx.axis(past, -2)?, cx.shape(past));
    let added = cx.shape(update).get(axis).cloned().filter(|added| cx.graph.assume_at_most(added, &shape[axis]));
    let Some(added) = added.filter(|_| axis > 0) else {
        return invalid(format!("{} does not fit along axis {axis} of {}", cx.graph.ty(update), cx.graph.ty(past)));
    };
    let mut from = cx.graph.iota_along(past, axis)?;
    if let Some(starts) = cx.optional(2) {
        let is_linear = cx.get("mode", "linear")? == "linear";
        let starts = if is_linear { ops::lengths_within(cx.graph, starts, &(&shape[axis] - &added))? } else { starts };
        let starts = along(cx, starts, past, 0)?;
        from = cx.build(sub(from, starts))?;
    }
    let (added, room) = (cx.size(&added)?, cx.size(&shape[axis])?);
    let from = match cx.get("mode", "linear")? {
        "linear" => cx.build(select(less(from, 0.0), added, from))?,
        "circular" => cx.build(floor_mod(from, room))?,
        other => return unsupported(format_args!("mode {other:?}")),
    };
    let from = cx.graph.broadcast(from, &shape)?;
    let written = cx.graph.push(Op::Gather { axis }, &[update, from])?;
    cx.build(select(less(from, added), written, past))
}

pub fn causal_conv(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let (x, weights) = (cx.input(0)?, cx.input(1)?);
    let ([batch, channels, length], [_, _, taps]) = (cx.shape_of_rank(x)?, cx.shape_of_rank(weights)?);
    let (Ok(groups), Ok(size @ 1..)) = (known(&channels)?.try_into(), usize::try_from(known(&taps)?)) else {
        return invalid(format!("{} is not a kernel for {}", cx.graph.ty(weights), cx.graph.ty(x)));
    };
    let (zero, kept) = (cx.graph.scalar(cx.graph.dtype(x), 0), taps - 1);
    let past = cx.graph.broadcast(cx.optional(3).unwrap_or(zero), &[batch, channels, kept.clone()])?;
    let joined = cx.graph.concat(&[past, x], 2)?;
    let (wide, weights) = (cx.widen(joined)?, cx.widen(weights)?);
    let mut y = cx.graph.conv_channels_first(wide, weights, Window::new(&[size]), groups)?;
    if let Some(bias) = cx.optional(2) {
        let bias = per_channel(cx, bias, y)?;
        y = cx.build(add(y, cast(bias, cx.graph.dtype(y))))?;
    }
    let y = match cx.get("activation", "none")? {
        "none" => y.into(),
        "silu" | "swish" => mul(y, sigmoid(y)),
        other => return unsupported(format_args!("activation {other:?}")),
    };
    Ok(vec![cx.narrow(y, x)?, cx.graph.slice(joined, 2, length, 1, kept)?])
}
