//! Ops that pick elements by index.

use tensorweft_graph::Graph;

use super::prelude::*;
use crate::onnx::host_ops;

/// An attribute of our own, which is 0 in translations of TensorFlow's ops: there a negative index is out of range.
pub const FROM_END: &str = "from_end";

pub fn gather(cx: &mut Context) -> ImportResult<Value> {
    let (data, indices) = (cx.input(0)?, cx.input(1)?);
    let axis = cx.axis(data, 0)?;
    let shape = cx.shape(data);
    let checked = checked(cx, indices, &shape[axis])?;
    if let (Some([index]), true) = (cx.peek(indices).as_deref(), cx.get(FROM_END, true)?) {
        let start = if cx.guess(&Dim::ZERO, index) { index.clone() } else { index + &shape[axis] };
        let picked = cx.graph.slice(data, axis, start, 1, Dim::ONE)?;
        return Ok(cx.graph.reshape(picked, &[&shape[..axis], &cx.shape(indices), &shape[axis + 1..]].concat())?);
    }
    Ok(cx.graph.take(data, checked, axis)?)
}

pub fn gather_elements(cx: &mut Context) -> ImportResult<Value> {
    let (mut data, indices) = (cx.input(0)?, cx.input(1)?);
    let axis = cx.axis(data, 0)?;
    let indices = checked(cx, indices, &cx.shape(data)[axis])?;
    for (other, len) in cx.shape(indices).into_iter().enumerate().filter(|&(other, _)| other != axis) {
        data = cx.graph.slice(data, other, Dim::ZERO, 1, len)?;
    }
    Ok(cx.graph.push(Op::Gather { axis }, &[data, indices])?)
}

/// Joins the indexed axes into one, and gathers along that.
pub fn gather_nd(cx: &mut Context) -> ImportResult<Value> {
    let (data, indices) = (cx.input(0)?, cx.input(1)?);
    let (shape, index_shape) = (cx.shape(data), cx.shape(indices));
    let last = cx.graph.axis(indices, -1)?;
    let (batch, depth) = (cx.get("batch_dims", 0i64)?, known(&index_shape[last])?);
    if !(0..=last as i64).contains(&batch) || depth < 1 || depth > shape.len() as i64 - batch {
        return invalid(format!(
            "{} cannot index {} after {batch} batch axes",
            cx.graph.ty(indices),
            cx.graph.ty(data)
        ));
    }
    let (batch, inner) = shape.split_at(batch as usize);
    let (indexed, rest) = inner.split_at(depth as usize);
    let (offset, total): (_, Dim) = (joined_index(cx, indices, indexed)?, indexed.iter().product());
    let (picks, width): (Dim, Dim) = (index_shape[batch.len()..last].iter().product(), rest.iter().product());
    let rows = cx.graph.reshape(data, &[batch, &[total, width.clone()]].concat())?;
    let offset = cx.graph.reshape(offset, &[&index_shape[..batch.len()], &[picks.clone(), Dim::ONE]].concat())?;
    let offset = cx.graph.broadcast(offset, &[batch, &[picks, width]].concat())?;
    let picked = cx.graph.push(Op::Gather { axis: batch.len() }, &[rows, offset])?;
    Ok(cx.graph.reshape(picked, &[batch, &index_shape[batch.len()..last], rest].concat())?)
}

/// The row-major position, among axes of `sizes`, that the last axis of `indices` names. That axis stays with size 1.
/// An index out of range gives a position past the end, rather than one in the next row.
pub fn joined_index(cx: &mut Context, indices: Value, sizes: &[Dim]) -> ImportResult<Value> {
    check_known(cx, indices, sizes)?;
    let (indices, last) = (cx.graph.cast(indices, DType::I64)?, cx.graph.rank(indices) - 1);
    let mut offset = cx.graph.full(DType::I64, 0, &[&cx.shape(indices)[..last], &[Dim::ONE]].concat())?;
    let mut inside = cx.graph.scalar(DType::Bool, true);
    for (entry, size) in sizes.iter().enumerate() {
        let index = cx.graph.slice(indices, last, entry.into(), 1, Dim::ONE)?;
        let (index, size) = (checked(cx, index, size)?, cx.size(size)?);
        let index = cx.build(select(less(index, 0.0), add(index, size), index))?;
        offset = cx.build(add(mul(offset, size), index))?;
        inside = cx.build(and(inside, and(less_equal(0.0, index), less(index, size))))?;
    }
    let outside = cx.size(&sizes.iter().product())?;
    cx.build(select(inside, offset, outside))
}

/// Finds the positions on the host, and gathers them on the device.
pub fn compress(c: &mut Composer) -> Result<Vec<Slot>> {
    c.node.takes(2)?;
    let found = c.add(Import::HostOp(1, host_ops::select::non_zero), &[Some(c.input(1)?)], 1)[0];
    let pick = |cx: &mut Context| {
        let (mut x, positions) = (cx.input(0)?, cx.graph.squeeze(cx.input(1)?, &[0])?);
        if cx.attribute::<i64>("axis")?.is_none() {
            x = cx.graph.reshape(x, &[cx.graph.ty(x).count()])?;
        }
        Ok(cx.graph.take(x, positions, cx.axis(x, 0)?)?)
    };
    Ok(vec![c.one(pick, &[c.input(0)?, found])])
}

/// One past the last of `indices`, if they are a run of positions, as those of a sequence's tokens are.
fn end_of_range(cx: &mut Context, indices: Value) -> Option<Dim> {
    let bare = |graph: &Graph, mut value: Value| {
        while let Op::Reshape(_) | Op::Permute(_) | Op::Broadcast(_) | Op::Map(MapOp::Cast(DType::I32 | DType::I64)) =
            graph.node(value).op
        {
            value = graph.node(value).inputs[0];
        }
        value
    };
    let length = |graph: &Graph, value: Value| match &graph.node(bare(graph, value)).op {
        Op::Iota(len) => Some(len.clone()),
        _ => None,
    };
    let node = cx.graph.node(bare(cx.graph, indices));
    let (Op::Map(MapOp::Add), &[a, b]) = (&node.op, &node.inputs[..]) else { return length(cx.graph, indices) };
    [[a, b], [b, a]].into_iter().find_map(|[range, offset]| match &cx.peek(bare(cx.graph, offset))?[..] {
        [offset] => Some(length(cx.graph, range)? + offset),
        _ => None,
    })
}

/// `indices` for an axis of `len` positions. One out of range is an error: now if that can be told, or else in the run.
pub fn checked(cx: &mut Context, indices: Value, len: &Dim) -> ImportResult<Value> {
    let from_end = cx.get(FROM_END, true)?;
    in_range(cx, indices, len, from_end)
}

/// [`checked`], for an op that says itself whether an index may count from the end.
pub fn in_range(cx: &mut Context, indices: Value, len: &Dim, from_end: bool) -> ImportResult<Value> {
    check_known(cx, indices, std::slice::from_ref(len))?;
    if let Some(index) = known_indices(cx, indices).into_iter().flatten().find(|&index| index < 0 && !from_end) {
        return invalid(format!("an index is {index}, but it must be from 0 to {}", len - 1));
    }
    if cx.graph.as_constant(indices).is_some() {
        return Ok(indices);
    }
    let indices = cx.graph.push(Op::InRange { len: len.clone(), from_end }, &[indices])?;
    if from_end {
        return Ok(indices);
    }
    // Where zeros are asked for, a negative index must miss too.
    let miss = cx.size_as(len, cx.graph.dtype(indices))?;
    cx.build(select(less(indices, 0.0), miss, indices))
}

/// Each of the `indices` that is a constant, or nothing if they cannot be told.
fn known_indices(cx: &mut Context, indices: Value) -> Vec<Option<i64>> {
    match cx.graph.as_constant(indices) {
        Some(array) => array.scalars().map(|index| Some(index.as_int() as i64)).collect(),
        None => cx.peek(indices).unwrap_or_default().iter().map(Dim::known).collect(),
    }
}

/// Refuses constant indices that are out of range. They index axes of `sizes` in turn.
fn check_known(cx: &mut Context, indices: Value, sizes: &[Dim]) -> ImportResult<()> {
    if !matches!(cx.graph.dtype(indices), DType::I32 | DType::I64) {
        return invalid(format!("the indices are {}, and must be i32 or i64", cx.graph.ty(indices)));
    }
    if let ([size], Some(end)) = (sizes, end_of_range(cx, indices))
        && !cx.graph.assume_at_most(&end, size)
    {
        return invalid(format!("it looks up {end} positions in a table of {size}"));
    }
    let constants = known_indices(cx, indices);
    // An index fits an axis longer than this.
    let reach = |index: i64| if index < 0 { !index } else { index };
    for (entry, size) in sizes.iter().enumerate() {
        let farthest = constants.iter().skip(entry).step_by(sizes.len()).flatten().max_by_key(|&&index| reach(index));
        if let Some(&index) = farthest
            && !cx.graph.assume_at_most(&(Dim::from(reach(index)) + 1), size)
        {
            return invalid(format!("index {index} is out of range for an axis of size {size}"));
        }
    }
    Ok(())
}
