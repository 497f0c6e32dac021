//! Ops that read a shape, or give the same elements another.

use tensorweft_graph::List;

use super::prelude::*;

pub fn shape(cx: &mut Context) -> ImportResult<Value> {
    let shape = cx.shape(cx.input(0)?);
    let rank = shape.len() as i64;
    let clamped = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let (start, end) = (clamped(cx.get("start", 0)?), clamped(cx.get("end", rank)?));
    cx.sizes(&shape[start..end.max(start)])
}

pub fn size(cx: &mut Context) -> ImportResult<Value> {
    cx.size(&cx.graph.ty(cx.input(0)?).count())
}

pub fn reshape(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.input(0)?;
    let (old, mut shape) = (cx.shape(x), cx.dims(cx.input(1)?)?);
    if !cx.get("allowzero", false)? {
        for (axis, dim) in shape.iter_mut().enumerate() {
            // A zero copies the operand's size, which changes nothing if the entry is that size anyway.
            let copies = match dim.known() {
                Some(size) => size == 0,
                None => old.get(axis) != Some(dim) && !cx.graph.assume_at_most(&Dim::ONE, dim),
            };
            match old.get(axis) {
                _ if !copies => {}
                Some(size) if known(dim)? == 0 => *dim = size.clone(),
                _ => return invalid(format!("the shape copies axis {axis}, which {} lacks", cx.graph.ty(x))),
            }
        }
    }
    if let Some(open) = shape.iter().position(|dim| *dim == -1) {
        let others: Dim = shape.iter().enumerate().filter(|&(axis, _)| axis != open).map(|(_, dim)| dim).product();
        let count = cx.graph.ty(x).count();
        shape[open] = match count.div_exact(&others) {
            Some(size) => size,
            None if others == 0 || (count.known().is_some() && others.known().is_some()) => {
                return invalid(format!("{} does not fit shape {}", cx.graph.ty(x), List(&shape)));
            }
            None => count.div_floor(&others),
        };
    }
    Ok(cx.graph.reshape(x, &shape)?)
}

pub fn flatten(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.input(0)?;
    let axis = match cx.get("axis", 1i64)? {
        axis if axis == cx.graph.rank(x) as i64 => axis as usize,
        axis => cx.graph.axis(x, axis)?,
    };
    as_matrix(cx, x, axis)
}

/// Joins the axes before `axis`, and those from it on.
pub fn as_matrix(cx: &mut Context, x: Value, axis: usize) -> ImportResult<Value> {
    let shape = cx.shape(x);
    Ok(cx.graph.reshape(x, &[shape[..axis].iter().product(), shape[axis..].iter().product()])?)
}

pub fn squeeze(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.input(0)?;
    let shape = cx.shape(x);
    let axes = match cx.ints_from("axes", 1)? {
        Some(axes) if !axes.is_empty() => axes_of(shape.len(), &axes)?,
        // The rank of the result depends on the sizes.
        _ => {
            let sizes = shape.iter().map(known).collect::<ImportResult<Vec<_>>>()?;
            (0..sizes.len()).filter(|&axis| sizes[axis] == 1).collect()
        }
    };
    if let Some(axis) = axes.iter().find(|&&axis| !cx.graph.assume_equal(&shape[axis], &Dim::ONE)) {
        return invalid(format!("axis {axis} of {} does not have size 1", cx.graph.ty(x)));
    }
    Ok(cx.graph.squeeze(x, &axes)?)
}

pub fn unsqueeze(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.input(0)?;
    let Some(axes) = cx.ints_from("axes", 1)? else { return invalid("the axes are missing") };
    let mut shape = cx.shape(x);
    let mut axes = axes_of(shape.len() + axes.len(), &axes)?;
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, Dim::ONE));
    Ok(cx.graph.reshape(x, &shape)?)
}

pub fn transpose(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.input(0)?;
    let rank = cx.graph.rank(x);
    let order = cx.attribute("perm")?.map_or_else(|| Ok((0..rank).rev().collect()), |order| axes_of(rank, order))?;
    Ok(cx.graph.permute(x, &order)?)
}

pub fn expand(cx: &mut Context) -> ImportResult<Value> {
    let (x, target) = (cx.input(0)?, cx.dims(cx.input(1)?)?);
    let shape = cx.graph.broadcast_shape(&cx.shape(x), &target)?;
    Ok(cx.graph.broadcast(x, &shape)?)
}

pub fn tile(cx: &mut Context) -> ImportResult<Value> {
    let (mut x, repeats) = (cx.input(0)?, cx.dims(cx.input(1)?)?);
    if repeats.len() != cx.graph.rank(x) {
        return invalid(format!("the repeats {} do not match the axes of {}", List(&repeats), cx.graph.ty(x)));
    }
    for (axis, times) in repeats.iter().enumerate() {
        x = ops::tile(cx.graph, x, axis, times)?;
    }
    Ok(x)
}

pub fn depth_to_space(cx: &mut Context) -> ImportResult<Value> {
    let (x, block) = (cx.input(0)?, Dim::from(cx.required::<usize>("blocksize")?));
    let [n, c, h, w] = cx.shape_of_rank(x)?;
    let c = c.div_floor(&(&block * &block));
    let (split, order) = match cx.get("mode", "DCR")? {
        "DCR" => ([&n, &block, &block, &c, &h, &w], [0, 3, 4, 1, 5, 2]),
        "CRD" => ([&n, &c, &block, &block, &h, &w], [0, 1, 4, 2, 5, 3]),
        other => return unsupported(format_args!("mode {other:?}")),
    };
    regroup(cx, x, &split, &order, &[&n, &c, &(&h * &block), &(&w * &block)])
}

pub fn space_to_depth(cx: &mut Context) -> ImportResult<Value> {
    let (x, block) = (cx.input(0)?, Dim::from(cx.required::<usize>("blocksize")?));
    let [n, c, h, w] = cx.shape_of_rank(x)?;
    let (h, w) = (h.div_floor(&block), w.div_floor(&block));
    let order = if cx.get("mode", "DCR")? == "CRD" { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    regroup(cx, x, &[&n, &c, &h, &block, &w, &block], &order, &[&n, &(&c * &block * &block), &h, &w])
}

/// Reshapes to `split`, permutes, and reshapes to `joined`.
fn regroup(cx: &mut Context, x: Value, split: &[&Dim], order: &[usize], joined: &[&Dim]) -> ImportResult<Value> {
    let owned = |shape: &[&Dim]| shape.iter().copied().cloned().collect::<Vec<_>>();
    let x = cx.graph.reshape(x, &owned(split))?;
    let x = cx.graph.permute(x, order)?;
    Ok(cx.graph.reshape(x, &owned(joined))?)
}
