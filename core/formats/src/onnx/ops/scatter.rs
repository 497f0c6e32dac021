//! Ops that put elements by index.

use super::index::{checked, joined_index};
use super::prelude::*;

fn reduction(cx: &Context) -> ImportResult<Option<ReduceOp>> {
    Ok(Some(match cx.get("reduction", "none")? {
        "none" => return Ok(None),
        "add" => ReduceOp::Sum,
        "mul" => ReduceOp::Product,
        "max" => ReduceOp::Max,
        "min" => ReduceOp::Min,
        other => return unsupported(format_args!("reduction {other:?}")),
    }))
}

pub fn elements(cx: &mut Context) -> ImportResult<Value> {
    let (data, mut indices, mut updates) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
    let (axis, shape, given) = (cx.axis(data, 0)?, cx.shape(data), cx.shape(indices));
    if given.len() != shape.len() {
        return invalid(format!("{} cannot index {}", cx.graph.ty(indices), cx.graph.ty(data)));
    }
    indices = checked(cx, indices, &shape[axis])?;
    // The indices may cover less of the other axes than the data does. The rest is filled with ones that miss.
    for other in (0..shape.len()).filter(|&other| other != axis) {
        if !cx.assume(&shape[other], &given[other], true) {
            let (rest, miss) = (&shape[other] - &given[other], cx.size_as(&shape[axis], cx.graph.dtype(indices))?);
            let zero = cx.graph.scalar(cx.graph.dtype(updates), 0);
            indices = cx.graph.pad(indices, other, Dim::ZERO, rest.clone(), miss)?;
            updates = cx.graph.pad(updates, other, Dim::ZERO, rest, zero)?;
        }
    }
    Ok(cx.graph.scatter([data, indices, updates], axis, reduction(cx)?)?)
}

/// Joins the indexed axes into one, and scatters along that.
pub fn nd(cx: &mut Context) -> ImportResult<Value> {
    let (data, indices, updates) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
    let (shape, index_shape, last) = (cx.shape(data), cx.shape(indices), cx.graph.axis(indices, -1)?);
    let Some((indexed, rest)) = shape.split_at_checked(known(&index_shape[last])? as usize) else {
        return invalid(format!("{} cannot index {}", cx.graph.ty(indices), cx.graph.ty(data)));
    };
    let updates = cx.graph.broadcast(updates, &[&index_shape[..last], rest].concat())?;
    let flat = [index_shape[..last].iter().product::<Dim>(), rest.iter().product()];
    let offsets = joined_index(cx, indices, indexed)?;
    let offsets = cx.graph.reshape(offsets, &[flat[0].clone(), Dim::ONE])?;
    let rows = cx.graph.reshape(data, &[indexed.iter().product(), flat[1].clone()])?;
    let operands = [rows, cx.graph.broadcast(offsets, &flat)?, cx.graph.reshape(updates, &flat)?];
    let scattered = cx.graph.scatter(operands, 0, reduction(cx)?)?;
    Ok(cx.graph.reshape(scattered, &shape)?)
}

pub fn top_k(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let x = cx.input(0)?;
    let count = match cx.attribute::<i64>("k")? {
        Some(count) => count.into(),
        None => cx.dim(cx.input(1)?)?,
    };
    cx.irrelevant("sorted");
    let axis = cx.axis(x, -1)?;
    let order = if cx.get("largest", true)? { ops::Order::Descending } else { ops::Order::Ascending };
    let top = ops::top_k(cx.graph, x, axis, &count, order)?;
    Ok(vec![top.values, top.indices])
}
