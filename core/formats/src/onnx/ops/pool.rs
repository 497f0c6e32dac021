//! Pools, and the ops that undo them.

use tensorweft_graph::{PoolOp, Window, dims};

use super::prelude::*;
use super::reduce::{lp_power, lp_root};
use super::window::{Padding, declared_window, span, spatial_rank, window};

/// A pool's window, and its pads before `ceil_mode` extended them.
fn pool_window(cx: &mut Context, x: Value) -> ImportResult<(Window, Vec<(usize, usize)>)> {
    let (mut window, padding) = window(cx, x, cx.required("kernel_shape")?)?;
    let declared = window.pads.clone();
    if cx.get("ceil_mode", false)? && padding == Padding::Explicit {
        for (axis, &(before, after)) in declared.iter().enumerate() {
            let stride = window.strides[axis] as i64;
            if stride > 1 {
                let filled = known(&(&cx.graph.shape(x)[axis + 2] + before))?;
                let room = filled.saturating_add(after as i64) - span(&window, axis);
                let shortfall = (-room).rem_euclid(stride);
                // A last window that would start in the padding is left out.
                if room.saturating_add(shortfall) < filled {
                    window.pads[axis].1 += shortfall as usize;
                }
            }
        }
    }
    Ok((window, declared))
}

/// The second output is the position of each window's first greatest element.
pub fn max_pool(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let (x, by_columns) = (cx.input(0)?, cx.get("storage_order", false)?);
    let (window, _) = pool_window(cx, x)?;
    let y = cx.graph.pool_channels_first(PoolOp::Max, x, window.clone())?;
    if !cx.wants_output(1) {
        return Ok(vec![y]);
    }
    let (shape, last) = (cx.shape(x), cx.graph.rank(x) - 1);
    let numbers = cx.graph.push(Op::Iota(shape.iter().product()), &[])?;
    let row_major = cx.graph.reshape(numbers, &shape)?;
    let mut seen =
        |x: Value, fill: i64| cx.graph.move_axis(x, 1, last).and_then(|x| cx.graph.patches(x, &window, fill.into()));
    let (values, places) = (seen(x, 0)?, seen(row_major, i64::MAX)?);
    let best = cx.graph.move_axis(y, 1, last).and_then(|best| cx.graph.unsqueeze(best, last))?;
    let hits = if cx.graph.dtype(x).is_float() { or(equal(values, best), is_nan(values)) } else { equal(values, best) };
    let candidates = cx.build(select(hits, places, i64::MAX as f64))?;
    let first =
        cx.graph.reduce(ReduceOp::Min, candidates, &[last]).and_then(|first| cx.graph.squeeze(first, &[last]))?;
    let mut positions = cx.graph.move_axis(first, last, 1)?;
    if by_columns {
        let order: Vec<usize> = [0, 1].into_iter().chain((2..=last).rev()).collect();
        let transposed =
            cx.graph.reshape(numbers, &order.iter().map(|&axis| shape[axis].clone()).collect::<Vec<_>>())?;
        let column_major =
            cx.graph.permute(transposed, &order).and_then(|all| cx.graph.reshape(all, &cx.shape(numbers)))?;
        positions = cx.graph.take(column_major, positions, 0)?;
    }
    Ok(vec![y, positions])
}

pub fn max_unpool(cx: &mut Context) -> ImportResult<Value> {
    let (x, indices) = (cx.input(0)?, cx.input(1)?);
    let (window, _) = declared_window(cx, spatial_rank(cx, x)?, cx.required("kernel_shape")?)?;
    let mut shape = cx.shape(x);
    for (axis, (before, after)) in window.pads.iter().enumerate() {
        shape[axis + 2] = (&shape[axis + 2] - 1) * window.strides[axis] + window.size[axis] - (before + after);
    }
    // The indices count through the shape that is asked for, as they do in the tensor that was pooled.
    let shape = cx.optional(2).map_or(Ok(shape), |asked| cx.dims(asked))?;
    let indices = super::index::in_range(cx, indices, &shape.iter().product(), false)?;
    let [places, values] = [indices, x].map(|all| cx.graph.reshape(all, &[cx.graph.ty(x).count()]));
    let zeros = cx.graph.full(cx.graph.dtype(x), 0, &[shape.iter().product()])?;
    let y = cx.graph.scatter([zeros, places?, values?], 0, None)?;
    Ok(cx.graph.reshape(y, &shape)?)
}

pub fn average_pool(cx: &mut Context, x: Value) -> ImportResult<Value> {
    let ((mut window, declared), wide) = (pool_window(cx, x)?, cx.widen(x)?);
    let sums = cx.graph.pool_channels_first(PoolOp::Sum, wide, window.clone())?;
    // The divisor is the same pool over ones, which lie wherever an element counts.
    let mut counted = [&[Dim::ONE, Dim::ONE], &cx.graph.shape(x)[2..]].concat();
    if cx.get("count_include_pad", false)? {
        for (axis, (before, after)) in declared.into_iter().enumerate() {
            counted[axis + 2] = &counted[axis + 2] + before + after;
            window.pads[axis] = (0, window.pads[axis].1 - after);
        }
    }
    if window.pads.iter().all(|&pads| pads == (0, 0)) {
        return cx.narrow(div(sums, window.size.iter().product::<usize>() as f64), x);
    }
    let ones = cx.graph.full(cx.graph.dtype(wide), 1, &counted)?;
    let counts = cx.graph.pool_channels_first(PoolOp::Sum, ones, window)?;
    cx.narrow(div(sums, counts), x)
}

pub fn lp_pool(cx: &mut Context) -> ImportResult<Value> {
    let (x, p) = (cx.input(0)?, cx.get("p", 2)?);
    let ((window, _), wide) = (pool_window(cx, x)?, cx.widen(x)?);
    let powers = cx.build(lp_power(wide, p))?;
    let sums = cx.graph.pool_channels_first(PoolOp::Sum, powers, window)?;
    cx.narrow(lp_root(sums, p), x)
}

/// Each pixel sums what every tap of the block put there: one gather, in which a tap that misses reads past the end.
pub fn col2im(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.input(0)?;
    let ([batch, rows, blocks], image) = (cx.shape_of_rank(x)?, cx.dims(cx.input(1)?)?);
    let (size, rank) = (cx.ints(cx.input(2)?)?, image.len());
    let (window, _) = declared_window(cx, rank, &size)?;
    let (zero, yes) = (cx.graph.scalar(DType::I64, 0), cx.graph.scalar(DType::Bool, true));
    let frame = cx.graph.broadcast(zero, &[dims(&window.size), image.clone()].concat())?;
    let (mut block, mut hits, mut count) = (Formula::from(frame), Formula::from(yes), Dim::ONE);
    for (axis, len) in image.iter().enumerate() {
        let (positions, stride) = (window.positions(axis, len), window.strides[axis] as f64);
        if !cx.graph.assume_at_most(&Dim::ONE, &positions) {
            return invalid(format!("a block of {size:?} does not fit an image of {}", List(&image)));
        }
        let (tap, pixel) = (cx.graph.iota_along(frame, axis)?, cx.graph.iota_along(frame, rank + axis)?);
        let start = cx.build(sub(add(pixel, window.pads[axis].0 as f64), mul(tap, window.dilations[axis] as f64)))?;
        let (at, limit) = (div(start, stride), cx.size(&positions)?);
        hits = and(hits, and(and(less_equal(0.0, start), equal(rem(start, stride), 0.0)), less(&at, limit)));
        (block, count) = (add(mul(block, limit), at), count * positions);
    }
    if !cx.graph.assume_equal(&count, &blocks) {
        return invalid(format!("the image has room for {count} blocks, but {blocks} are given"));
    }
    let (taps, pixels): (Dim, Dim) = (window.size.iter().copied().product(), image.iter().product());
    let (outer, beyond) = ([batch, rows.div_floor(&taps), taps.clone()], cx.size(&blocks)?);
    let block = cx.build(select(hits, block, beyond))?;
    let block = cx.graph.reshape(block, &[taps, pixels.clone()])?;
    let block = cx.graph.broadcast(block, &[&outer[..], &[pixels]].concat())?;
    let columns = cx.graph.reshape(x, &[&outer[..], &[blocks]].concat())?;
    let parts = cx.graph.push(Op::Gather { axis: 3 }, &[columns, block])?;
    let sums = cx.graph.reduce(ReduceOp::Sum, parts, &[2])?;
    Ok(cx.graph.reshape(sums, &[&outer[..2], &image].concat())?)
}
