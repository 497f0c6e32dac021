//! The window that the attributes of a conv or a pool describe.

use tensorweft_graph::Window;

use super::prelude::*;

/// The graph's own limit on a window, which here also keeps the arithmetic on pads from overflowing.
const MAX_STEP: i64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Padding {
    Explicit,
    Valid,
    /// Enough to cover the input; an odd one goes at the end if `upper`.
    Same {
        upper: bool,
    },
}

/// A list attribute of `len` entries, none less than `least`, which is also their default.
pub fn list(cx: &Context, name: &str, len: usize, least: i64) -> ImportResult<Vec<usize>> {
    let default = vec![least; len];
    let entries = cx.attribute::<&[i64]>(name)?.filter(|entries| !entries.is_empty()).unwrap_or(&default);
    checked(name, entries, len, least)
}

pub fn checked(name: &str, entries: &[i64], len: usize, least: i64) -> ImportResult<Vec<usize>> {
    if entries.len() != len || entries.iter().any(|entry| !(least..=MAX_STEP).contains(entry)) {
        return invalid(format!("{name} is {entries:?}, and must be {len} numbers from {least} to {MAX_STEP}"));
    }
    Ok(entries.iter().map(|&entry| entry as usize).collect())
}

pub fn spatial_rank(cx: &Context, x: Value) -> ImportResult<usize> {
    match cx.graph.rank(x) {
        ..=2 => invalid(format!("{} needs batch, channel and spatial axes", cx.graph.ty(x))),
        rank => Ok(rank - 2),
    }
}

/// The window that the attributes describe, before any automatic padding.
pub fn declared_window(cx: &Context, rank: usize, size: &[i64]) -> ImportResult<(Window, Padding)> {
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

pub fn span(window: &Window, axis: usize) -> i64 {
    window.span(axis).known().expect("a window has no symbols")
}

pub fn halves(total: i64, upper: bool) -> (i64, i64) {
    if upper { (total / 2, total - total / 2) } else { (total - total / 2, total / 2) }
}

/// The window over `x`, with automatic padding worked out.
pub fn window(cx: &mut Context, x: Value, size: &[i64]) -> ImportResult<(Window, Padding)> {
    let (mut window, padding) = declared_window(cx, spatial_rank(cx, x)?, size)?;
    if let Padding::Same { upper } = padding {
        for (axis, len) in cx.shape(x)[2..].iter().enumerate() {
            window.pads[axis] = same_pads(cx, len, span(&window, axis), window.strides[axis] as i64, upper)?;
        }
    }
    Ok((window, padding))
}

/// They depend on how far `len` is past a multiple of the stride. A symbolic one is assumed to be such a multiple.
fn same_pads(cx: &mut Context, len: &Dim, span: i64, stride: i64, upper: bool) -> ImportResult<(usize, usize)> {
    let is_guessed = len.known().is_none() && stride > 1 && span > 1;
    // How many elements there are from the start of the last window on, were there no padding before.
    let tail = match () {
        () if stride == 1 || span == 1 => 1,
        () if is_guessed && cx.assume(len, &(len.div_floor(&stride.into()) * stride), true) => stride,
        () => (known(len)? - 1).rem_euclid(stride) + 1,
    };
    let total = (span - tail).max(0);
    let (before, mut after) = halves(total, upper);
    if is_guessed && total > 0 {
        // No window reaches the added padding. With it, windows of every span give the same dim, and so can fuse.
        after = span - 1 - before;
    }
    Ok((before as usize, after as usize))
}

pub fn kernel_shape(cx: &Context, weights: Value) -> ImportResult<Vec<i64>> {
    let size = cx.graph.shape(weights).iter().skip(2).map(known).collect::<ImportResult<Vec<_>>>()?;
    match cx.attribute::<&[i64]>("kernel_shape")? {
        Some(declared) if declared != size => {
            invalid(format!("kernel_shape is {declared:?}, but the weights are {}", cx.graph.ty(weights)))
        }
        _ => Ok(size),
    }
}
