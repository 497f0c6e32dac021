//! Reductions and scans.

use super::prelude::*;

/// Reads the axes, applies `fold`, which keeps them with size 1, and drops them if the node says so.
fn over_axes(
    cx: &mut Context,
    fold: impl FnOnce(&mut Context, Value, &[usize]) -> ImportResult<Formula>,
) -> ImportResult<Value> {
    let x = cx.input(0)?;
    let (rank, none_means_none) = (cx.graph.rank(x), cx.get("noop_with_empty_axes", false)?);
    let axes = match &cx.ints_from("axes", 1)?.unwrap_or_default()[..] {
        [] if !none_means_none => (0..rank).collect(),
        axes => axes_of(rank, axes)?,
    };
    let folded = fold(cx, x, &axes)?;
    let folded = cx.narrow(folded, x)?;
    if cx.get("keepdims", true)? { Ok(folded) } else { Ok(cx.graph.squeeze(folded, &axes)?) }
}

pub fn sum(cx: &mut Context, terms: Formula, axes: &[usize]) -> ImportResult<Value> {
    let terms = cx.build(terms)?;
    Ok(cx.graph.reduce(ReduceOp::Sum, terms, axes)?)
}

pub fn plain(cx: &mut Context, op: ReduceOp) -> ImportResult<Value> {
    over_axes(cx, |cx, x, axes| Ok(cx.graph.reduce(op, x, axes)?.into()))
}

pub fn mean(cx: &mut Context) -> ImportResult<Value> {
    over_axes(cx, |cx, x, axes| {
        if cx.graph.dtype(x).is_float() {
            return Ok(cx.graph.reduce(ReduceOp::Mean, x, axes)?.into());
        }
        let count = cx.size(&axes.iter().map(|&axis| &cx.graph.shape(x)[axis]).product())?;
        let wide = if cx.graph.dtype(x) == DType::U64 { DType::U64 } else { DType::I64 };
        Ok(div(sum(cx, cast(x, wide), axes)?, cast(count, wide)))
    })
}

pub fn l1(cx: &mut Context) -> ImportResult<Value> {
    over_axes(cx, |cx, x, axes| Ok(sum(cx, abs(x), axes)?.into()))
}

pub fn l2(cx: &mut Context) -> ImportResult<Value> {
    over_axes(cx, |cx, x, axes| lp_norm(cx, x, axes, 2))
}

pub fn sum_square(cx: &mut Context) -> ImportResult<Value> {
    over_axes(cx, |cx, x, axes| {
        let x = cx.widen(x)?;
        Ok(sum(cx, mul(x, x), axes)?.into())
    })
}

pub fn log_sum(cx: &mut Context) -> ImportResult<Value> {
    over_axes(cx, |cx, x, axes| {
        let x = ops::as_float(cx.graph, x)?;
        Ok(log(sum(cx, x.into(), axes)?))
    })
}

pub fn log_sum_exp(cx: &mut Context) -> ImportResult<Value> {
    over_axes(cx, |cx, x, axes| {
        let x = ops::as_float(cx.graph, x)?;
        let peak = cx.graph.reduce(ReduceOp::Max, x, axes)?;
        // Taking an infinite peak from itself would give NaN.
        let shift = select(less(abs(peak), f64::INFINITY), peak, 0.0);
        Ok(add(log(sum(cx, exp(sub(x, &shift)), axes)?), shift))
    })
}

/// In the dtype of [`ops::as_float`].
pub fn lp_norm(cx: &mut Context, x: Value, axes: &[usize], p: usize) -> ImportResult<Formula> {
    let x = ops::as_float(cx.graph, x)?;
    Ok(lp_root(sum(cx, lp_power(x, p), axes)?, p))
}

pub fn lp_power(x: Value, p: usize) -> Formula {
    match p {
        1 => abs(x),
        2 => mul(x, x),
        _ => pow(abs(x), p as f64),
    }
}

pub fn lp_root(total: Value, p: usize) -> Formula {
    match p {
        1 => total.into(),
        2 => sqrt(total),
        _ => pow(total, 1.0 / p as f64),
    }
}

pub fn global_pool(cx: &mut Context, x: Value, op: ReduceOp) -> ImportResult<Value> {
    Ok(cx.graph.reduce(op, x, &(2..cx.graph.rank(x)).collect::<Vec<_>>())?)
}

pub fn global_lp_pool(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.input(0)?;
    let norm = lp_norm(cx, x, &(2..cx.graph.rank(x)).collect::<Vec<_>>(), cx.get("p", 2)?)?;
    cx.narrow(norm, x)
}

pub fn arg_extreme(cx: &mut Context, extreme: ReduceOp) -> ImportResult<Value> {
    let x = cx.input(0)?;
    let axis = cx.axis(x, 0)?;
    let positions = cx.graph.arg_extreme(extreme, x, axis, cx.get("select_last_index", false)?)?;
    if cx.get("keepdims", true)? { Ok(positions) } else { Ok(cx.graph.squeeze(positions, &[axis])?) }
}

pub fn cumulative(cx: &mut Context, op: ReduceOp) -> ImportResult<Value> {
    let mut x = cx.input(0)?;
    let axis = known(&cx.dim(cx.input(1)?)?)?;
    let (axis, reverse) = (cx.graph.axis(x, axis)?, cx.get("reverse", false)?);
    if reverse {
        x = cx.graph.flip(x, axis)?;
    }
    if cx.get("exclusive", false)? {
        let (dtype, len) = (cx.graph.dtype(x), cx.graph.shape(x)[axis].clone());
        let identity = cx.graph.scalar(dtype, op.identity(dtype));
        let shifted = cx.graph.pad(x, axis, Dim::ONE, Dim::ZERO, identity)?;
        x = cx.graph.slice(shifted, axis, Dim::ZERO, 1, len)?;
    }
    let running = cx.graph.scan(op, x, axis)?;
    if reverse { Ok(cx.graph.flip(running, axis)?) } else { Ok(running) }
}
