//! Ops that cut axes, join them or extend them.

use tensorweft_graph::List;
use tensorweft_ops::Border;

use super::prelude::*;

/// Exporters write "to the end" as a large number, though not always the largest.
const FAR: u64 = 1 << 20;

pub fn slice(cx: &mut Context) -> ImportResult<Value> {
    let mut x = cx.input(0)?;
    let (Some(starts), Some(ends)) = (cx.dims_from("starts", 1)?, cx.dims_from("ends", 2)?) else {
        return invalid("the starts or the ends are missing");
    };
    let axes = cx.ints_from("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = cx.optional(4).map_or_else(|| Ok(vec![1; starts.len()]), |steps| cx.ints(steps))?;
    if [ends.len(), axes.len(), steps.len()] != [starts.len(); 3] || steps.contains(&0) {
        return invalid("starts, ends, axes and steps must be equally many, and no step may be zero");
    }
    for (entry, axis) in axes_of(cx.graph.rank(x), &axes)?.into_iter().enumerate() {
        let (size, step) = (cx.graph.shape(x)[axis].clone(), steps[entry].max(-i64::MAX));
        if size == 0 {
            continue;
        }
        let last = if step > 0 { size.clone() } else { &size - 1 };
        let start = clamped(cx, &starts[entry], &size, &Dim::ZERO, &last);
        let end = clamped(cx, &ends[entry], &size, &step.signum().min(0).into(), &last);
        let len = step_count(cx, &start, &end, step);
        // A step that is never taken may be too large for a back end's offsets.
        let step = if len == 0 || len == 1 { 1 } else { step };
        x = cx.graph.slice(x, axis, if len == 0 { Dim::ZERO } else { start }, step, len)?;
    }
    Ok(x)
}

/// The position that `index` names on an axis of `size`, held between `low` and `high`.
fn clamped(cx: &mut Context, index: &Dim, size: &Dim, low: &Dim, high: &Dim) -> Dim {
    let near = index.known().is_none_or(|index| index.unsigned_abs() < FAR);
    if cx.guess(&Dim::ZERO, index) {
        if cx.assume(index, high, near) { index } else { high }.clone()
    } else if cx.assume(&(low - size), index, near) {
        index + size
    } else {
        low.clone()
    }
}

/// How many steps from `start` stay short of `end`.
pub fn step_count(cx: &mut Context, start: &Dim, end: &Dim, step: i64) -> Dim {
    let distance = (end - start) * step.signum();
    if !cx.assume(&Dim::ZERO, &distance, true) {
        return Dim::ZERO;
    }
    (distance - 1).div_floor(&step.saturating_abs().into()) + 1
}

pub fn split(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let x = cx.input(0)?;
    let (axis, count) = (cx.axis(x, 0)?, cx.output_count());
    let (size, parts) = (cx.graph.shape(x)[axis].clone(), cx.get("num_outputs", count)?);
    let sizes = cx.dims_from("split", 1)?.filter(|sizes| !sizes.is_empty()).unwrap_or_else(|| {
        let each = size.div_exact(&count.into()).unwrap_or_else(|| (&size - 1).div_floor(&count.into()) + 1);
        (1..=count).map(|part| if part < count { each.clone() } else { &size - &each * (count - 1) }).collect()
    });
    if [parts, sizes.len()] != [count; 2] || !cx.graph.assume_equal(&sizes.iter().sum(), &size) {
        return invalid(format!("the sizes {} do not split an axis of {size} into {count} outputs", List(&sizes)));
    }
    let (mut start, mut outputs) = (Dim::ZERO, Vec::new());
    for len in sizes {
        outputs.push(cx.graph.slice(x, axis, start.clone(), 1, len.clone())?);
        start = start + len;
    }
    Ok(outputs)
}

pub fn concat(cx: &mut Context) -> ImportResult<Value> {
    let mut parts = cx.inputs()?;
    let axis = cx.graph.axis(parts[0], cx.required("axis")?)?;
    let whole = cx.graph.concat(&parts, axis)?;
    parts.retain(|&part| cx.graph.shape(part)[axis] != 0);
    if parts.is_empty() { Ok(whole) } else { Ok(cx.graph.concat(&parts, axis)?) }
}

pub fn pad(cx: &mut Context) -> ImportResult<Value> {
    let mut x = cx.input(0)?;
    let rank = cx.graph.rank(x);
    let border = match cx.get("mode", "constant")? {
        "constant" => None,
        "edge" => Some(Border::Edge),
        "reflect" => Some(Border::Reflect),
        "wrap" => Some(Border::Wrap),
        mode => return unsupported(format_args!("mode {mode:?}")),
    };
    let Some(pads) = cx.dims_from("pads", 1)? else { return invalid("the pads are missing") };
    let fill = match cx.optional(2).filter(|&fill| cx.graph.ty(fill).count() != 0) {
        Some(fill) => cx.graph.reshape(fill, &[])?,
        None => cx.graph.scalar(cx.graph.dtype(x), cx.get("value", 0.0)?),
    };
    let axes = cx.optional(3).map_or_else(|| Ok((0..rank as i64).collect()), |axes| cx.ints(axes))?;
    if pads.len() != 2 * axes.len() {
        return invalid(format!("the pads {} are not two for each of {} axes", List(&pads), axes.len()));
    }
    for (entry, axis) in axes_of(rank, &axes)?.into_iter().enumerate() {
        let (cropped, [before, after]) = crop(cx, x, axis, [&pads[entry], &pads[entry + axes.len()]])?;
        x = match border {
            _ if before == 0 && after == 0 => cropped,
            None => cx.graph.pad(cropped, axis, before, after, fill)?,
            Some(border) => ops::pad_from_inside(cx.graph, cropped, axis, [&before, &after], border)?,
        };
    }
    Ok(x)
}

/// Applies the pads that are negative, and returns what remains of both.
pub fn crop(cx: &mut Context, x: Value, axis: usize, pads: [&Dim; 2]) -> ImportResult<(Value, [Dim; 2])> {
    let added = pads.map(|pad| if cx.assume(&Dim::ZERO, pad, true) { pad.clone() } else { Dim::ZERO });
    let [front, back] = [0, 1].map(|end| &added[end] - pads[end]);
    let len = &cx.graph.shape(x)[axis] - &front - back;
    Ok((cx.graph.slice(x, axis, front, 1, len)?, added))
}

pub fn center_crop_pad(cx: &mut Context) -> ImportResult<Value> {
    let (mut x, sizes) = (cx.input(0)?, cx.dims(cx.input(1)?)?);
    let (rank, zero) = (cx.graph.rank(x), cx.graph.scalar(cx.graph.dtype(x), 0));
    let axes = cx.attribute::<&[i64]>("axes")?.map_or(Ok((0..rank).collect()), |axes| axes_of(rank, axes))?;
    if axes.len() != sizes.len() {
        return invalid(format!("it has {} sizes for {} axes", sizes.len(), axes.len()));
    }
    let half = |dim: &Dim| dim.div_floor(&2.into());
    for (axis, size) in axes.into_iter().zip(sizes) {
        let len = cx.shape(x).swap_remove(axis);
        let (cut, added) = (&len - &size, &size - &len);
        x = match cx.assume(&size, &len, true) {
            true => cx.graph.slice(x, axis, half(&cut), 1, size)?,
            false => cx.graph.pad(x, axis, half(&added), &added - half(&added), zero)?,
        };
    }
    Ok(x)
}
