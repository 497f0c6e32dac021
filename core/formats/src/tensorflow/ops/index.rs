//! Ops that pick or put elements by position.

use super::movement::{pad_axes, stack};
use super::prelude::*;
use crate::onnx::FROM_END;

/// A size of -1 is the rest of the axis.
pub fn slice<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [x, starts, sizes] = c.operands()?;
    let (starts, sizes) = (starts.list(), sizes.list());
    Ok(x.node("Slice", &[starts, (starts + sizes).unless(sizes.less(0.0), c.builder.int(END))]).one())
}

/// One entry of a Python subscript. Its numbers are i64 scalars.
#[derive(Clone, Copy)]
pub enum Subscript<'a> {
    Ellipsis,
    NewAxis,
    Index(Value<'a>),
    Range { start: Option<Value<'a>>, end: Option<Value<'a>>, step: i64 },
}

pub fn strided_slice<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [x, starts, ends, steps] = c.operands()?;
    let (starts, ends, mut entries) = (starts.list(), ends.list(), Vec::new());
    let masks = ["ellipsis_mask", "new_axis_mask", "shrink_axis_mask", "begin_mask", "end_mask"];
    let [ellipses, new_axes, shrunk, open_starts, open_ends] = masks.map(|mask| c.int(mask, 0));
    for (entry, step) in (0..).zip(steps.fixed_ints()?) {
        let has = |mask: &Result<i64>| mask.clone().map(|bits| entry < 64 && bits >> entry & 1 == 1);
        entries.push(match () {
            () if has(&ellipses)? => Subscript::Ellipsis,
            () if has(&new_axes)? => Subscript::NewAxis,
            () if has(&shrunk)? => Subscript::Index(starts.at(0, entry)),
            () => Subscript::Range {
                start: (!has(&open_starts)?).then(|| starts.at(0, entry)),
                end: (!has(&open_ends)?).then(|| ends.at(0, entry)),
                step,
            },
        });
    }
    subscript(x, &entries)
}

/// Entries after an ellipsis count their axes from the end, so the rank need not be known.
pub fn subscript<'a>(mut x: Value<'a>, entries: &[Subscript<'a>]) -> Result<Value<'a>> {
    let mut halves = entries.split(|entry| matches!(entry, Subscript::Ellipsis));
    let (Some(front), back, None) = (halves.next(), halves.next().unwrap_or_default(), halves.next()) else {
        return Err(Error::invalid("a subscript has more than one ellipsis"));
    };
    let placed = |counts: fn(&&Subscript) -> bool| {
        let leading = (0i64..).zip(front.iter().filter(counts));
        leading.chain((1i64..).map(|place| -place).zip(back.iter().rev().filter(counts))).collect::<Vec<_>>()
    };
    let (builder, of_operand) = (x.builder, placed(|entry| !matches!(entry, Subscript::NewAxis)));
    // From the inside out, so that removing an axis renumbers none that is still to come.
    for &(axis, entry) in of_operand.iter().rev() {
        x = match *entry {
            Subscript::Index(index) => x.take(axis, index),
            Subscript::Range { start: None, end: None, step: 1 } => x,
            Subscript::Range { start, end, step } => {
                let [first, last] = if step > 0 { [0, END] } else { [-1, i64::MIN] }.map(|end| builder.int(end));
                let mut end = end.unwrap_or(last);
                if let Some(start) = start.filter(|start| step < 0 && start.as_number().is_none_or(|at| at < -1.0)) {
                    // Going backwards from before the first element gives nothing, where ONNX gives that element.
                    end = end.unless((start + x.len(axis)).less(0.0), 0.0);
                }
                let bounds = [start.unwrap_or(first).list(), end.list(), builder.ints(&[axis]), builder.ints(&[step])];
                x.node("Slice", &bounds).one()
            }
            _ => x,
        };
    }
    let of_result = placed(|entry| !matches!(entry, Subscript::Index(_))).into_iter();
    let added = of_result.filter(|(_, entry)| matches!(entry, Subscript::NewAxis)).map(|(axis, _)| axis);
    Ok(x.unsqueeze(&added.collect::<Vec<_>>()))
}

/// A negative index is out of range, where in ONNX it counts from the end.
pub fn look_up<'a>(x: Value<'a>, axis: i64, indices: Value<'a>) -> Value<'a> {
    let indices = if indices.dtype() == DType::I32 { indices } else { indices.i64() };
    x.node("Gather", &[indices]).int("axis", axis).int(FROM_END, 0).one()
}

/// Whether each row of `indices` is inside `x`, if the op is to pass over those that are not.
fn valid_rows<'a>(c: &Call<'a>, x: Value<'a>, indices: Value<'a>) -> Result<Option<Value<'a>>> {
    match &c.text("bad_indices_policy", "")?.to_uppercase()[..] {
        "" | "DEFAULT" | "ERROR" => Ok(None),
        "IGNORE" => {
            let inside = indices.greater(-1.0).with("And", indices.less(x.shape_of(0, indices.fixed_size(-1)?)));
            Ok(Some(inside.all(c.builder.ints(&[-1]), true)))
        }
        other => unsupported(format!("bad_indices_policy {other:?}")),
    }
}

pub fn gather_nd<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [x, indices] = c.operands()?;
    let Some(is_valid) = valid_rows(c, x, indices.i64())? else {
        return Ok(x.node("GatherND", &[indices.i64()]).int(FROM_END, 0).one());
    };
    let picked = x.with("GatherND", indices.i64().only_if(is_valid, 0.0));
    let inner: Vec<i64> = (indices.rank()? - 1..picked.rank()?).collect();
    Ok(picked.only_if(is_valid.squeeze(&[-1]).unsqueeze(&inner), 0.0))
}

pub fn gather<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let (([x, indices], axis), batch) = (c.leading()?, c.int("batch_dims", 0)?);
    let batch = if batch < 0 { batch + indices.rank()? } else { batch };
    let axis = axis.first().map_or(Ok(batch), |axis| axis.fixed_int())?;
    if batch == 0 {
        return Ok(look_up(x, axis, indices));
    }
    let (axis, added) = (x.axis(axis)?, indices.rank()?.saturating_sub(batch));
    if batch < 0 || axis < batch || added < 0 {
        return Err(Error::invalid(format!("{batch} batch axes do not fit its operands")));
    }
    let picked = x.move_axis(axis, batch)?.node("GatherND", &[indices.i64().unsqueeze(&[-1])]).int("batch_dims", batch);
    // The axes between the batch and the one that is indexed go back before the new ones.
    let order = (0..batch).chain(batch + added..axis + added).chain(batch..batch + added);
    Ok(picked.int(FROM_END, 0).one().permute(&order.chain(axis + added..x.rank()? - 1 + added).collect::<Vec<_>>()))
}

/// A negative index is no class, where in ONNX it counts from the end.
pub fn one_hot<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [indices, depth, on, off] = c.operands()?;
    let (indices, depth) = (indices.i64(), depth.i64());
    let operands = [depth, stack(c.builder, &[off, on], 0)];
    Ok(indices.unless(indices.less(0.0), depth).node("OneHot", &operands).int("axis", c.int("axis", -1)?).one())
}

/// A vector chooses whole rows.
pub fn select_rows<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [condition, yes, no] = c.operands()?;
    let spare: Vec<i64> = if condition.rank()? == 1 { (1..yes.rank()?).collect() } else { Vec::new() };
    Ok(yes.only_if(condition.unsqueeze(&spare), no))
}

pub fn scattered<'a>([x, indices, updates]: [Value<'a>; 3], reduction: &str) -> Value<'a> {
    x.node("ScatterND", &[indices.i64(), updates]).text("reduction", reduction).int(FROM_END, 0).one()
}

/// Updates that are to be passed over go to a spare row, which is cut off.
fn scatter_op<'a>(c: &Call<'a>, [x, indices, updates]: [Value<'a>; 3], reduction: &str) -> Result<Value<'a>> {
    let Some(is_valid) = valid_rows(c, x, indices.i64())? else {
        return Ok(scattered([x, indices, updates], reduction));
    };
    let spare = x.len(0).only_if(indices.len(-1).range().equal(0.0), 0.0);
    let longer = pad_axes(x, &[0], c.builder.ints(&[0, 1]));
    Ok(scattered([longer, indices.i64().only_if(is_valid, spare), updates], reduction).slice(0, 0, -1, 1))
}

pub fn scatter<'a>(c: &Call<'a>, reduction: &str) -> Result<Value<'a>> {
    scatter_op(c, c.operands()?, reduction)
}

pub fn scatter_into_zeros<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [indices, updates, shape] = c.operands()?;
    scatter_op(c, [updates.number(0.0).expand(shape.list()), indices, updates], "add")
}

pub fn scatter_differences<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    c.operands().and_then(|[x, indices, updates]| scatter_op(c, [x, indices, -updates], "add"))
}

/// One value may serve for all the positions, and a position in a vector may be a scalar.
pub fn densify<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [indices, shape, values, fill] = c.operands()?;
    let indices = if indices.rank()? == 2 { indices } else { indices.reshaped(&[-1, 1]) };
    Ok(scattered([fill.expand(shape.list()), indices, values.expand(indices.shape_of(0, 1))], "none"))
}

pub fn inverse_permutation(x: Value) -> Value {
    scattered([x, x.unsqueeze(&[1]), x.len(0).range().cast(x.dtype())], "none")
}

/// For each value, how many elements of its sorted row pass the comparison `op` with it.
pub fn search<'a>(c: &Call<'a>, op: &'static str) -> Result<Value<'a>> {
    let [sorted, values] = c.operands()?;
    let before = sorted.unsqueeze(&[1]).with(op, values.unsqueeze(&[2]));
    Ok(before.cast(c.dtype("out_type", DType::I32)?).reduce("ReduceSum", &[2], false))
}

/// Refuses the further operands of a diagonal's op, unless they are the `usual` numbers.
fn main_diagonal(further: &[Value], usual: &[f64]) -> Result<()> {
    let is_main = further.iter().zip(usual).all(|(given, &usual)| given.as_number() == Some(usual));
    if is_main { Ok(()) } else { unsupported("a diagonal other than the main one of its own matrix") }
}

fn on_diagonal<'a>(rows: Value<'a>, columns: Value<'a>) -> Value<'a> {
    rows.range().unsqueeze(&[1]).equal(columns.range())
}

pub fn from_diagonal<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let ([x], further) = c.leading()?;
    main_diagonal(further, &[0.0, -1.0, -1.0])?;
    Ok(x.unsqueeze(&[-1]).only_if(on_diagonal(x.len(-1), x.len(-1)), further.get(3).copied().unwrap_or(x.number(0.0))))
}

pub fn diagonal<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let ([x], further) = c.leading()?;
    main_diagonal(further, &[0.0])?;
    let places = x.len(-2).min(x.len(-1)).range() * (x.len(-1) + 1.0);
    Ok(x.regroup(&[x.shape_of(0, -2), x.len(-2) * x.len(-1)]).take(-1, places))
}

pub fn with_diagonal<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let ([x, new], further) = c.leading()?;
    main_diagonal(further, &[0.0])?;
    let of_rows = new.take(-1, x.len(-2).range().min(new.len(-1) - 1.0)).unsqueeze(&[-1]);
    Ok(of_rows.only_if(on_diagonal(x.len(-2), x.len(-1)), x))
}

/// A negative width keeps that whole triangle.
pub fn band<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [x, lower, upper] = c.operands()?;
    let below = x.len(-2).range().unsqueeze(&[1]) - x.len(-1).range();
    let beyond = |distance: Value<'a>, width: Value<'a>| distance.greater(width.i64()).with("And", width.greater(-1.0));
    Ok(x.unless(beyond(below, lower).with("Or", beyond(-below, upper)), 0.0))
}
