//! TensorList and TensorArray, as sequences. A list that was made from a tensor is read from that tensor.
//!
//! A TensorArray's flow is the sequence, and its handle is whether it may grow.

use super::index::look_up;
use super::prelude::*;

pub fn dtype(c: &Call) -> Result<DType> {
    c.dtype("element_dtype", None)
}

/// Zeros, which is what an element that was never set reads as. Where its shape is not all known it is empty.
fn unset<'a>(count: Value<'a>, dtype: DType, element: Option<Value<'a>>) -> Value<'a> {
    let builder = count.builder;
    let shape = builder.join(&[count, element.map_or(builder.int(0), |sizes| sizes.i64().max(0.0))]);
    let zeros = builder.scalar(dtype, 0.0).expand(shape);
    let list = zeros.node("SplitToSequence", &[]).int("keepdims", 0).one();
    if element.is_some() { list } else { list.of_open_rank() }
}

pub fn reserve<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [element, count] = c.operands()?;
    // A scalar stands for an open rank.
    Ok(unset(count, dtype(c)?, (element.rank()? > 0).then_some(element)))
}

pub fn array<'a>(c: &Call<'a>) -> Result<Vec<Value<'a>>> {
    let sizes = |sizes: Vec<Option<usize>>| sizes.iter().map(|size| size.unwrap_or(0) as i64).collect::<Vec<_>>();
    let element = c.shape("element_shape")?.map(|declared| c.builder.ints(&sizes(declared)));
    let grows = c.builder.scalar(DType::Bool, c.flag("dynamic_size")?.into());
    Ok(vec![grows, unset(c.only()?, c.dtype("dtype", None)?, element)])
}

/// TensorFlow's `unstack` is the one use, and gives each position in order.
pub fn fill_array<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [_, positions, rows, _] = c.operands()?;
    let range = positions.made_by("Range").unwrap_or_default();
    if !range.iter().step_by(2).map(|bound| bound.as_number()).eq([Some(0.0), Some(1.0)]) {
        return unsupported("TensorArrayScatterV3 to other positions than a range from 0");
    }
    Ok(rows.rows())
}

pub fn item<'a>(list: Value<'a>, index: Value<'a>) -> Value<'a> {
    list.rows_of().map_or_else(|| list.with("SequenceAt", index), |whole| look_up(whole, 0, index))
}

pub fn length(list: Value) -> Value {
    list.rows_of().map_or_else(|| list.map("SequenceLength"), |whole| whole.len(0)).cast(DType::I32)
}

/// ONNX cannot join a sequence that is empty, as that of a detector's boxes may be.
pub fn stack(list: Value) -> Result<Value> {
    let joined = || list.node("ConcatFromSequence", &[]).int("axis", 0).int("new_axis", 1).one();
    let (None, Some(element)) = (list.rows_of(), list.sizes()) else {
        return Ok(list.rows_of().unwrap_or_else(joined));
    };
    let shape: Vec<i64> = [0].into_iter().chain(element.iter().map(|size| size.unwrap_or(0) as i64)).collect();
    let arm = |has_any| Ok(vec![if has_any { joined() } else { list.number(0.0).expand(list.builder.ints(&shape)) }]);
    Ok(list.builder.branch(length(list).greater(0.0), &arm)?[0])
}

pub fn concat<'a>(c: &Call<'a>) -> Result<Vec<Value<'a>>> {
    c.leading().map(|([list], _)| vec![list.node("ConcatFromSequence", &[]).int("axis", 0).one()])
}

pub fn set_item<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [list, index, item] = c.operands()?;
    set(list, index, item, c.builder.scalar(DType::Bool, c.flag("resize_if_index_out_of_bounds")?.into()))
}

pub fn set<'a>(list: Value<'a>, index: Value<'a>, item: Value<'a>, grows: Value<'a>) -> Result<Value<'a>> {
    let appends = if grows.as_number() == Some(0.0) { grows } else { index.equal(length(list)).with("And", grows) };
    let kept = |appends| Ok(vec![if appends { list } else { list.with("SequenceErase", index) }]);
    Ok(list.builder.branch(appends, &kept)?[0].node("SequenceInsert", &[item, index]).one())
}

pub fn pop<'a>(c: &Call<'a>) -> Result<Vec<Value<'a>>> {
    let [list, _] = c.operands()?;
    Ok(vec![list.map("SequenceErase"), item(list, length(list) - 1.0)])
}
