//! Convolutions.

use tensorweft_graph::{Window, dims};

use super::norm::per_channel;
use super::prelude::*;
use super::window::{Padding, checked, declared_window, halves, kernel_shape, list, span, spatial_rank, window};

fn convolve(cx: &mut Context, x: Value, weights: Value, window: Window, groups: usize) -> ImportResult<Value> {
    known(&cx.graph.shape(weights)[0])?;
    let y = cx.graph.conv_channels_first(x, weights, window, groups)?;
    with_bias(cx, y, cx.optional(2))
}

pub fn with_bias(cx: &mut Context, y: Value, bias: Option<Value>) -> ImportResult<Value> {
    let Some(bias) = bias else { return Ok(y) };
    let bias = per_channel(cx, bias, y)?;
    cx.build(add(y, bias))
}

pub fn conv(cx: &mut Context) -> ImportResult<Value> {
    let (x, weights) = (cx.input(0)?, cx.input(1)?);
    let (window, _) = window(cx, x, &kernel_shape(cx, weights)?)?;
    convolve(cx, x, weights, window, cx.get("group", 1)?)
}

pub fn conv_transpose(cx: &mut Context) -> ImportResult<Value> {
    let (x, weights, groups) = (cx.input(0)?, cx.input(1)?, cx.get("group", 1usize)?);
    let (mut window, padding) = declared_window(cx, spatial_rank(cx, x)?, &kernel_shape(cx, weights)?)?;
    let rank = window.size.len();
    let (extra, target) = (list(cx, "output_padding", rank, 0)?, cx.attribute::<&[i64]>("output_shape")?);
    // Some exporters include the batch and channel axes.
    let target =
        target.map(|shape| checked("output_shape", &shape[if shape.len() == rank + 2 { 2 } else { 0 }..], rank, 0));
    let target = target.transpose()?;
    let mut space = Vec::new();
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
        window.pads[axis].0 = front as usize;
        space.push((len - 1) * stride + extra + span - front - back);
    }
    let [x, weights] = [x, weights].map(|each| cx.graph.move_axis(each, 1, rank + 1));
    let y = cx.graph.conv_transposed(x?, weights?, &window, groups, &space)?;
    let y = cx.graph.move_axis(y, rank + 1, 1)?;
    with_bias(cx, y, cx.optional(2))
}

/// Each tap reads between pixels, at its own offset. The samples then go through a matmul.
pub fn deformable(cx: &mut Context) -> ImportResult<Value> {
    let (x, weights, offsets) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
    let (window, _) = window(cx, x, &kernel_shape(cx, weights)?)?;
    let (shape, rank) = (cx.shape(x), window.size.len());
    if rank > 3 {
        return unsupported("a deformable convolution over more than 3 axes");
    }
    let (groups, sets) = (Dim::from(cx.get("group", 1usize)?), Dim::from(cx.get("offset_group", 1usize)?));
    let space: Vec<Dim> = (0..rank).map(|axis| window.positions(axis, &shape[axis + 2])).collect();
    let (taps, places): (Dim, Dim) = (window.size.iter().copied().product(), space.iter().product());
    let outer = [shape[0].clone(), sets.clone(), Dim::ONE];
    let offsets = cx.graph.reshape(offsets, &[&outer[..], &dims(&window.size), &[rank.into()], &space].concat())?;
    let (offsets, yes) = (cx.widen(offsets)?, cx.graph.scalar(DType::Bool, true));
    let dtype = cx.graph.dtype(offsets);

    // Each corner is a pixel's number, whether it is inside, and its weight.
    let mut corners = vec![(
        Formula::from(cx.graph.scalar(DType::I64, 0)),
        Formula::from(yes),
        Formula::from(cx.graph.scalar(dtype, 1)),
    )];
    for axis in 0..rank {
        let offset = cx
            .graph
            .slice(offsets, 3 + rank, axis.into(), 1, Dim::ONE)
            .and_then(|sliced| cx.graph.squeeze(sliced, &[3 + rank]))?;
        let (tap, place, len) = (
            cx.graph.iota_along(offset, 3 + axis)?,
            cx.graph.iota_along(offset, 3 + rank + axis)?,
            cx.size(&shape[axis + 2])?,
        );
        let regular = add(
            mul(tap, window.dilations[axis] as f64),
            sub(mul(place, window.strides[axis] as f64), window.pads[axis].0 as f64),
        );
        let below = cx.build(add(regular, cast(floor(offset), DType::I64)))?;
        let fraction = cx.build(sub(offset, floor(offset)))?;
        let sides = [(Formula::from(below), sub(1.0, fraction)), (add(below, 1.0), fraction.into())];
        let further = corners.iter().flat_map(|(pixel, inside, weight)| {
            sides.iter().map(move |(at, share)| {
                (add(mul(pixel, len), at), and(inside, and(less_equal(0.0, at), less(at, len))), mul(weight, share))
            })
        });
        corners = further.collect();
    }
    let (members, pixels, samples) = (shape[1].div_floor(&sets), shape[2..].iter().product::<Dim>(), &taps * &places);
    let (wide, beyond) = (cx.widen(x)?, cx.size(&pixels)?);
    let image = cx.graph.reshape(wide, &[shape[0].clone(), sets.clone(), members.clone(), pixels])?;
    let flat = |cx: &mut Context, formula: Formula| -> ImportResult<Value> {
        let each = cx.build(formula)?;
        let each = cx.graph.reshape(each, &[&outer[..], std::slice::from_ref(&samples)].concat())?;
        Ok(cx.graph.broadcast(each, &[shape[0].clone(), sets.clone(), members.clone(), samples.clone()])?)
    };
    let mut total = Formula::from(cx.graph.scalar(dtype, 0));
    for (pixel, inside, weight) in corners {
        let (index, weight) = (flat(cx, select(inside, pixel, beyond))?, flat(cx, weight)?);
        total = add(total, mul(cx.graph.push(Op::Gather { axis: 3 }, &[image, index])?, weight));
    }
    if let Some(mask) = cx.optional(4) {
        total = mul(total, flat(cx, cast(mask, dtype))?);
    }
    let (total, filters, k) =
        (cx.narrow(total, x)?, cx.shape(weights).swap_remove(0), shape[1].div_floor(&groups) * taps);
    let columns = cx.graph.reshape(total, &[shape[0].clone(), groups.clone(), k.clone(), places])?;
    let rows = cx.graph.reshape(weights, &[groups.clone(), filters.div_floor(&groups), k])?;
    let y = cx.graph.matmul(rows, columns)?;
    let y = cx.graph.reshape(y, &[&[shape[0].clone(), filters], &space[..]].concat())?;
    with_bias(cx, y, cx.optional(3))
}
