//! Classification losses.

use super::norm::log_softmax_along;
use super::prelude::*;
use super::reduce::sum;

pub fn negative_log_likelihood(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.input(0)?;
    let wide = cx.widen(x)?;
    let loss = loss_of(cx, wide)?;
    cx.narrow(loss, x)
}

pub fn softmax_cross_entropy(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let x = cx.input(0)?;
    let (wide, classes) = (cx.widen(x)?, cx.graph.axis(x, 1)?);
    let log_probabilities = log_softmax_along(cx, wide, classes)?;
    let loss = loss_of(cx, log_probabilities)?;
    Ok(vec![cx.narrow(loss, x)?, cx.narrow(log_probabilities, x)?])
}

/// `log_probabilities` are `[batch, classes, space..]`.
fn loss_of(cx: &mut Context, log_probabilities: Value) -> ImportResult<Value> {
    let (mut targets, dtype) = (cx.input(1)?, cx.graph.dtype(log_probabilities));
    let (classes, mut counted) = (cx.graph.axis(log_probabilities, 1)?, None);
    if let Some(ignored) = cx.attribute::<i64>("ignore_index")? {
        let (wide, ignored) = (cx.graph.cast(targets, DType::I64)?, cx.graph.scalar(DType::I64, ignored));
        let counts = cx.build(not(equal(wide, ignored)))?;
        (targets, counted) = (cx.build(select(counts, targets, 0.0))?, Some(counts));
    }
    let targets = super::index::in_range(cx, targets, &cx.shape(log_probabilities)[classes], false)?;
    let lined_up = cx.graph.unsqueeze(targets, classes)?;
    let picked = cx.graph.push(Op::Gather { axis: classes }, &[log_probabilities, lined_up])?;
    let picked = cx.graph.squeeze(picked, &[classes])?;
    let weights = match cx.optional(2) {
        Some(by_class) => cx.graph.take(by_class, targets, 0).and_then(|weights| cx.graph.cast(weights, dtype))?,
        None => cx.graph.full(dtype, 1, &cx.shape(targets))?,
    };
    let if_counted = |x: Formula| counted.map_or(x.clone(), |counts| select(counts, x, 0.0));
    let losses = if_counted(neg(mul(picked, weights)));
    let axes: Vec<usize> = (0..cx.graph.rank(targets)).collect();
    let total = match cx.get("reduction", "mean")? {
        "none" => return cx.build(losses),
        "sum" => sum(cx, losses, &axes)?,
        "mean" => {
            let (total, weight) = (sum(cx, losses, &axes)?, sum(cx, if_counted(weights.into()), &axes)?);
            cx.build(div(total, weight))?
        }
        other => return unsupported(format_args!("reduction {other:?}")),
    };
    Ok(cx.graph.reshape(total, &[])?)
}
