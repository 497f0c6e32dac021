//! Ops that slide a window: convolutions and pools.

use tensorweft_graph::{PoolOp, Window, dims};

use super::norm::per_channel;
use super::prelude::*;
use super::reduce::{lp_power, lp_root};
use super::slice::{crop, flip};

/// The graph's own limit on a window, which here also keeps the arithmetic on pads from overflowing.
const MAX_STEP: i64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Padding {
    Explicit,
    Valid,
    /// Enough to cover the input; an odd one goes at the end if `upper`.
    Same {
        upper: bool,
    },
}

/// A list attribute of `len` entries, none less than `least`, which is also their default.
fn list(cx: &Context, name: &str, len: usize, least: i64) -> Step<Vec<usize>> {
    let default = vec![least; len];
    let entries = cx.attribute::<&[i64]>(name)?.filter(|entries| !entries.is_empty()).unwrap_or(&default);
    checked(name, entries, len, least)
}

fn checked(name: &str, entries: &[i64], len: usize, least: i64) -> Step<Vec<usize>> {
    if entries.len() != len || entries.iter().any(|entry| !(least..=MAX_STEP).contains(entry)) {
        return invalid(format!("{name} is {entries:?}, and must be {len} numbers from {least} to {MAX_STEP}"));
    }
    Ok(entries.iter().map(|&entry| entry as usize).collect())
}

/// The window that the attributes describe, before any automatic padding.
fn declared_window(cx: &Context, x: Value, size: &[i64]) -> Step<(Window, Padding)> {
    let rank = cx.graph.rank(x).saturating_sub(2);
    if rank == 0 {
        return invalid(format!("{} needs batch, channel and spatial axes", cx.graph.ty(x)));
    }
    let padding = match cx.get("auto_pad", "NOTSET")? {
        "NOTSET" | "" => Padding::Explicit,
        "VALID" => Padding::Valid,
        "SAME_UPPER" => Padding::Same { upper: true },
        "SAME_LOWER" => Padding::Same { upper: false },
        other => return unsupported(format_args!("auto_pad {other:?}")),
    };
    let pads = list(cx, "pads", 2 * rank, 0)?;
    if padding == Padding::Valid && pads.iter().any(|&pad| pad > 0) {
        return invalid("pads and auto_pad \"VALID\" contradict each other");
    }
    let window = Window {
        size: checked("the kernel's shape", size, rank, 1)?,
        strides: list(cx, "strides", rank, 1)?,
        dilations: list(cx, "dilations", rank, 1)?,
        pads: (0..rank).map(|axis| (pads[axis], pads[rank + axis])).collect(),
    };
    Ok((window, padding))
}

fn span(window: &Window, axis: usize) -> i64 {
    (window.size[axis] as i64 - 1) * window.dilations[axis] as i64 + 1
}

fn halves(total: i64, upper: bool) -> (i64, i64) {
    if upper { (total / 2, total - total / 2) } else { (total - total / 2, total / 2) }
}

/// The window over `x`, with automatic padding worked out.
fn window(cx: &Context, x: Value, size: &[i64]) -> Step<(Window, Padding)> {
    let (mut window, padding) = declared_window(cx, x, size)?;
    if let Padding::Same { upper } = padding {
        for (axis, len) in cx.graph.shape(x)[2..].iter().enumerate() {
            let stride = window.strides[axis] as i64;
            let tail = if stride == 1 || window.size[axis] == 1 { 1 } else { (known(len)? - 1).rem_euclid(stride) + 1 };
            let (before, after) = halves((span(&window, axis) - tail).max(0), upper);
            window.pads[axis] = (before as usize, after as usize);
        }
    }
    Ok((window, padding))
}

fn kernel_shape(cx: &Context, weights: Value) -> Step<Vec<i64>> {
    let size = cx.graph.shape(weights).iter().skip(2).map(known).collect::<Step<Vec<_>>>()?;
    match cx.attribute::<&[i64]>("kernel_shape")? {
        Some(declared) if declared != size => {
            invalid(format!("kernel_shape is {declared:?}, but the weights are {}", cx.graph.ty(weights)))
        }
        _ => Ok(size),
    }
}

fn convolve(cx: &mut Context, x: Value, weights: Value, window: Window, groups: usize) -> Step<Value> {
    known(&cx.graph.shape(weights)[0])?;
    let y = cx.graph.conv_channels_first(x, weights, window, groups)?;
    let Some(bias) = cx.optional(2) else { return Ok(y) };
    let bias = per_channel(cx, bias, y)?;
    cx.build(add(y, bias))
}

pub fn conv(cx: &mut Context) -> Step<Value> {
    let (x, weights) = (cx.input(0)?, cx.input(1)?);
    let (window, _) = window(cx, x, &kernel_shape(cx, weights)?)?;
    convolve(cx, x, weights, window, cx.get("group", 1)?)
}

/// A plain convolution, with the kernel flipped, over an input that has zeros between its elements.
pub fn conv_transpose(cx: &mut Context) -> Step<Value> {
    let (mut x, mut weights, groups) = (cx.input(0)?, cx.input(1)?, cx.get("group", 1usize)?);
    let (mut window, padding) = declared_window(cx, x, &kernel_shape(cx, weights)?)?;
    let rank = window.size.len();
    let (extra, target) = (list(cx, "output_padding", rank, 0)?, cx.attribute::<&[i64]>("output_shape")?);
    // Some exporters include the batch and channel axes.
    let target =
        target.map(|shape| checked("output_shape", &shape[if shape.len() == rank + 2 { 2 } else { 0 }..], rank, 0));
    let target = target.transpose()?;
    for axis in 0..rank {
        let (len, stride) = (cx.graph.shape(x)[axis + 2].clone(), window.strides[axis] as i64);
        let (span, extra) = (span(&window, axis), extra[axis] as i64);
        let trimmed =
            |total: i64| if total < 0 { (0, total) } else { halves(total, padding == Padding::Same { upper: true }) };
        let (front, back) = match (&target, padding) {
            (Some(target), _) => trimmed(known(&((&len - 1) * stride + extra + span - target[axis]))?),
            (None, Padding::Same { .. }) => trimmed((extra + span - stride).max(0)),
            (None, _) => (window.pads[axis].0 as i64, window.pads[axis].1 as i64),
        };
        x = spread(cx, x, axis + 2, stride)?;
        let (cropped, pads) =
            crop(cx, x, axis + 2, [&(span - 1 - front).into(), &(span - stride + extra - back).into()])?;
        (x, window.strides[axis]) = (cropped, 1);
        window.pads[axis] = (known(&pads[0])? as usize, known(&pads[1])? as usize);
        weights = flip(cx, weights, axis + 2)?;
    }
    let shape = cx.shape(weights);
    let (depth, filters, taps) = (shape[0].div_floor(&groups.into()), &shape[1], &shape[2..]);
    let weights = cx.graph.reshape(weights, &[&[groups.into(), depth.clone(), filters.clone()], taps].concat())?;
    let weights = cx.graph.move_axis(weights, 1, 2)?;
    let weights = cx.graph.reshape(weights, &[&[filters * groups, depth], taps].concat())?;
    convolve(cx, x, weights, window, groups)
}

/// Puts `stride - 1` zeros after each element along `axis`.
fn spread(cx: &mut Context, x: Value, axis: usize, stride: i64) -> Step<Value> {
    if stride == 1 {
        return Ok(x);
    }
    let (mut shape, zero) = (cx.shape(x), cx.graph.scalar(cx.graph.dtype(x), 0));
    let spaced = cx.graph.unsqueeze(x, axis + 1)?;
    let spaced = cx.graph.pad(spaced, axis + 1, Dim::ZERO, (stride - 1).into(), zero)?;
    shape[axis] = &shape[axis] * stride;
    Ok(cx.graph.reshape(spaced, &shape)?)
}

/// A pool's window, and its pads before `ceil_mode` extended them.
fn pool_window(cx: &Context, x: Value) -> Step<(Window, Vec<(usize, usize)>)> {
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

pub fn max_pool(cx: &mut Context) -> Step<Value> {
    // It concerns the second output alone, which is refused when something reads it.
    cx.irrelevant("storage_order");
    let x = cx.input(0)?;
    let (window, _) = pool_window(cx, x)?;
    Ok(cx.graph.pool_channels_first(PoolOp::Max, x, window)?)
}

pub fn average_pool(cx: &mut Context) -> Step<Value> {
    let x = cx.input(0)?;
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
        return cx.narrow(mul(sums, 1.0 / window.size.iter().product::<usize>() as f64), x);
    }
    let ones = cx.graph.full(cx.graph.dtype(wide), 1, &counted)?;
    let counts = cx.graph.pool_channels_first(PoolOp::Sum, ones, window)?;
    cx.narrow(div(sums, counts), x)
}

pub fn lp_pool(cx: &mut Context) -> Step<Value> {
    let (x, p) = (cx.input(0)?, cx.get("p", 2)?);
    let ((window, _), wide) = (pool_window(cx, x)?, cx.widen(x)?);
    let powers = cx.build(lp_power(wide, p))?;
    let sums = cx.graph.pool_channels_first(PoolOp::Sum, powers, window)?;
    cx.narrow(lp_root(sums, p), x)
}

/// Each pixel sums what every tap of the block put there: one gather, in which a tap that misses reads past the end.
pub fn col2im(cx: &mut Context) -> Step<Value> {
    let x = cx.input(0)?;
    let ([batch, rows, blocks], image) = (cx.shape_of_rank(x)?, cx.dims(cx.input(1)?)?);
    let (size, rank) = (cx.ints(cx.input(2)?)?, image.len());
    let pads = list(cx, "pads", 2 * rank, 0)?;
    let window = Window {
        size: checked("block_shape", &size, rank, 1)?,
        strides: list(cx, "strides", rank, 1)?,
        dilations: list(cx, "dilations", rank, 1)?,
        pads: (0..rank).map(|axis| (pads[axis], pads[rank + axis])).collect(),
    };
    let (zero, yes) = (cx.graph.scalar(DType::I64, 0), cx.graph.scalar(DType::Bool, true));
    let frame = cx.graph.broadcast(zero, &[dims(&window.size), image.clone()].concat())?;
    let (mut block, mut hits, mut count) = (Formula::from(frame), Formula::from(yes), Dim::ONE);
    for (axis, len) in image.iter().enumerate() {
        let (positions, stride) = (window.positions(axis, len), window.strides[axis] as f64);
        if !cx.graph.assume_at_most(&Dim::ONE, &positions) {
            return invalid(format!("a block of {size:?} does not fit an image of {}", List(&image)));
        }
        let (tap, pixel) = (cx.graph.iota_along(frame, axis)?, cx.graph.iota_along(frame, rank + axis)?);
        let start = cx.build(sub(add(pixel, pads[axis] as f64), mul(tap, window.dilations[axis] as f64)))?;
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
