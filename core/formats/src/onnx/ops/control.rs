//! Ops that hold a graph, or that are loops over one.

use tensorweft_graph::ListOp;

use super::prelude::*;
use crate::diagnose::damaged;
use crate::onnx::node::Body;

/// The length of the first axis, which all the inputs share.
pub fn length(cx: &mut Context) -> ImportResult<Value> {
    let lengths = cx.inputs()?.into_iter().map(|x| Ok(cx.graph.shape(x)[cx.graph.axis(x, 0)?].clone()));
    let lengths = lengths.collect::<ImportResult<Vec<Dim>>>()?;
    if !lengths.iter().all(|other| cx.graph.assume_equal(other, &lengths[0])) {
        return invalid(format!("it scans inputs of the different lengths {}", List(&lengths)));
    }
    cx.size(&lengths[0])
}

/// The first input at the position that the second names.
pub fn at_iteration(cx: &mut Context) -> ImportResult<Value> {
    Ok(cx.graph.take(cx.input(0)?, cx.input(1)?, 0)?)
}

/// Moves an axis to the front, or back from it if `undo`. The inputs are the tensor, the axis and whether to reverse.
fn orient(cx: &mut Context, undo: bool) -> ImportResult<Value> {
    let (x, axis, reverse) = (cx.input(0)?, known(&cx.dim(cx.input(1)?)?)?, cx.dim(cx.input(2)?)? != 0);
    let axis = cx.graph.axis(x, axis)?;
    let (from, to) = if undo { (0, axis) } else { (axis, 0) };
    let x = if reverse { cx.graph.flip(x, from)? } else { x };
    Ok(cx.graph.move_axis(x, from, to)?)
}

pub fn scan(c: &mut Composer) -> Result<Vec<Slot>> {
    let (body, batched) = (c.node.body("body")?, c.node.opset < 9);
    if batched && c.optional(0).is_some() {
        return Err(
            Error::unsupported("sequence_lens is not supported").with_help("export the model for opset 9 or later")
        );
    }
    c.node.lacks(match batched {
        true => &["scan_input_axes", "scan_input_directions", "scan_output_axes", "scan_output_directions"],
        false => &["directions"],
    })?;
    let inputs = (usize::from(batched)..c.node.inputs.len()).map(|index| c.input(index)).collect::<Result<Vec<_>>>()?;
    let states = inputs.len().checked_sub(c.node.attributes.required("num_scan_inputs")?);
    let states = states
        .filter(|&states| states <= body.results.len())
        .ok_or_else(|| damaged("its body does not fit its inputs"))?;
    if !batched {
        return scan_once(c, body, inputs.split_at(states));
    }
    let items = c.one(length, &inputs);
    c.repeat(items, &[], &vec![None; body.results.len()], |c, item, _| {
        let elements: Vec<Slot> = inputs.iter().map(|&x| c.one(at_iteration, &[x, item])).collect();
        scan_once(c, body, elements.split_at(states))
    })
}

fn scan_once(c: &mut Composer, body: &Body, (states, scanned): (&[Slot], &[Slot])) -> Result<Vec<Slot>> {
    let oriented =
        |c: &mut Composer, import: fn(&mut Context) -> ImportResult<Value>, slots: &[Slot], names: [&str; 2]| {
            let [axes, directions] = names.map(|name| c.node.attributes.get::<&[i64]>(name, &[]));
            let lists = [axes?, directions?];
            if lists.iter().any(|list| !list.is_empty() && list.len() != slots.len()) {
                return Err(damaged(format!("{} and {} need {} entries", names[0], names[1], slots.len())));
            }
            let each =
                slots.iter().enumerate().map(|(at, &x)| match lists.map(|list| list.get(at).copied().unwrap_or(0)) {
                    [0, 0] => x,
                    how => {
                        let [axis, reverse] = how.map(|number| c.number(number));
                        c.one(import, &[x, axis, reverse])
                    }
                });
            Ok(each.collect::<Vec<_>>())
        };
    let directions = if c.node.opset < 9 { "directions" } else { "scan_input_directions" };
    let scanned = oriented(c, |cx| orient(cx, false), scanned, ["scan_input_axes", directions])?;
    let trip_count = c.one(length, &scanned);
    let results = c.repeat(trip_count, states, &body.declared[states.len()..], |c, iteration, carried| {
        let elements: Vec<Slot> = scanned.iter().map(|&x| c.one(at_iteration, &[x, iteration])).collect();
        c.splice(body, &[carried, &elements].concat())
    })?;
    let (last, stacks) = results.split_at(states.len());
    Ok([last, &oriented(c, |cx| orient(cx, true), stacks, ["scan_output_axes", "scan_output_directions"])?].concat())
}

pub fn sequence_map(c: &mut Composer) -> Result<Vec<Slot>> {
    let (body, inputs) = (c.node.body("body")?, (0..c.node.inputs.len().max(1)).map(|index| c.input(index)));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let list = |c: &mut Composer, op, inputs: &[Slot]| c.add(Import::List(op), &given(inputs), 1)[0];
    let trip_count = list(c, |_| Ok(ListOp::Length), &inputs[..1]);
    let empty: Vec<Slot> = body.results.iter().map(|_| list(c, |_| Ok(ListOp::Collect), &[])).collect();
    c.repeat(trip_count, &empty, &[], |c, iteration, lists| {
        let element = |&x: &Slot| if c.is_irregular(x) { list(c, |_| Ok(ListOp::At), &[x, iteration]) } else { x };
        let elements: Vec<Slot> = inputs.iter().map(element).collect();
        let results = c.splice(body, &elements)?;
        Ok(lists
            .iter()
            .zip(results)
            .map(|(&so_far, result)| list(c, |_| Ok(ListOp::Insert), &[so_far, result]))
            .collect())
    })
}
