//! DynamicQuantizeLSTM. It quantises the hidden state of the whole batch at each step, so it is a loop and no composite op.
//! Its matrices are transposed levels.

use tensorweft_graph::Port;

use super::control::length;
use super::integer::{product, rescaled};
use super::prelude::*;
use super::recurrent::{BIASES, INITIAL_STATES, LENGTHS, PEEPHOLES, RECURRENCE, WEIGHTS, lstm_cell, recurrence};

/// The scale and the zero point of the weights, and then those of the recurrence.
const SCALES: usize = 8;
/// What each part of a direction is given after the node's own inputs.
const DIRECTION: usize = 12;
const OWN: usize = 13;

const GATES: usize = 4;
const STATES: usize = 2;

pub fn lstm(c: &mut Composer) -> Result<Vec<Slot>> {
    c.node.takes(DIRECTION)?;
    (SCALES..DIRECTION).try_for_each(|index| c.input(index).map(drop))?;
    let directions = if c.node.attributes.get("direction", "forward")? == "bidirectional" { 2 } else { 1 };
    let mut finished = Vec::new();
    for direction in 0..directions {
        let mut shared: Vec<Option<Slot>> = (0..DIRECTION).map(|index| c.optional(index)).collect();
        shared.push(Some(c.number(direction)));
        let started = c.add(Import::Many(start), &shared, 1 + STATES);
        let turns = c.one(length, &started[..1]);
        let stacked = [Some(Port::tensor("", DType::F32, None))];
        let results = c.repeat(turns, &started[1..], &stacked, |c, turn, carried| {
            let mut inputs = [&shared[..], &given(&[started[0], turn]), &given(carried)].concat();
            [0, WEIGHTS, INITIAL_STATES, INITIAL_STATES + 1].into_iter().for_each(|unread| inputs[unread] = None);
            Ok(c.add(Import::Many(step), &inputs, 1 + STATES))
        })?;
        finished.push(c.add(Import::Many(finish), &[shared, given(&results)].concat(), 1 + STATES));
    }
    let join = |cx: &mut Context| {
        let parts = cx.inputs()?;
        Ok(cx.graph.concat(&parts, cx.graph.rank(parts[0]) - 3)?)
    };
    Ok((0..=STATES).map(|output| c.one(join, &finished.iter().map(|own| own[output]).collect::<Vec<_>>())).collect())
}

fn direction(cx: &mut Context) -> ImportResult<usize> {
    Ok(known(&cx.dim(cx.input(DIRECTION)?)?)? as usize)
}

/// This direction's part of an input, along `axis`.
fn own(cx: &mut Context, index: usize, axis: usize) -> ImportResult<Option<Value>> {
    let Some(x) = cx.optional(index) else { return Ok(None) };
    let (direction, count) = (direction(cx)?, 1 + i64::from(cx.get("direction", "")? == "bidirectional"));
    if !cx.shape(x).get(axis).is_some_and(|len| cx.graph.assume_equal(len, &count.into())) {
        return invalid(format!("{} is not for {count} directions", cx.graph.ty(x)));
    }
    let part = cx.graph.slice(x, axis, direction.into(), 1, Dim::ONE)?;
    let part = cx.graph.squeeze(part, &[axis])?;
    cx.widen(part).map(Some)
}

/// Subgraph `first` and those after it, `count` in all, where the parts of `axis` are `size` long.
fn parts(cx: &mut Context, x: Value, axis: usize, size: &Dim, [first, count]: [usize; 2]) -> ImportResult<Value> {
    Ok(cx.graph.slice(x, axis, size * first, 1, size * count)?)
}

/// This direction's weights or recurrence, with a column for each unit of each gate.
fn matrix(cx: &mut Context, index: usize) -> ImportResult<Value> {
    cx.shape_of_rank::<3>(cx.input(index)?)?;
    Ok(own(cx, index, 0)?.expect("it was just read"))
}

/// `x`, quantised, times the matrix that is input `index`.
fn times(cx: &mut Context, x: Value, index: usize) -> ImportResult<Value> {
    let weights = matrix(cx, index)?;
    let first = SCALES + 2 * (index - WEIGHTS);
    let scales = own(cx, first, 0)?.expect("the node has its scales");
    let zeros = own(cx, first + 1, 0)?;
    let x = cx.graph.dynamic_quantise(x)?;
    let sums = product(cx, [x[0], weights], [Some(x[2]), zeros])?;
    rescaled(cx, sums, [x[1], scales]).and_then(|real| cx.build(real))
}

/// `x[time, batch, _]` in the order in which this direction takes it. Doing it twice undoes it.
fn in_order(cx: &mut Context, x: Value) -> ImportResult<Value> {
    if direction(cx)? == 0 && cx.get("direction", "forward")? != "reverse" {
        return Ok(x);
    }
    let Some(lengths) = cx.optional(LENGTHS) else { return Ok(cx.graph.flip(x, 0)?) };
    let (lengths, time) =
        (cast(cx.graph.unsqueeze(lengths, cx.graph.rank(lengths))?, DType::I64), cx.graph.iota_along(x, 0)?);
    let from = cx.build(select(less(time, &lengths), sub(sub(lengths, 1.0), time), time))?;
    let from = cx.graph.broadcast(from, &cx.shape(x))?;
    Ok(cx.graph.push(Op::Gather { axis: 0 }, &[x, from])?)
}

/// What the inputs add to the gates at each step, and the first states.
fn start(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let x = cx.input(0)?;
    let [_, batch, _] = cx.shape_of_rank(x)?;
    let recurrence = matrix(cx, RECURRENCE)?;
    let [size, columns] = cx.shape_of_rank(recurrence)?;
    let declared = cx.attribute::<i64>("hidden_size")?.map_or(size.clone(), Dim::from);
    if !cx.graph.assume_equal(&columns, &(&size * GATES)) || !cx.graph.assume_equal(&declared, &size) {
        return invalid(format!("R is {}, for a hidden size of {declared}", cx.graph.ty(cx.input(RECURRENCE)?)));
    }

    let x = cx.widen(x)?;
    let x = in_order(cx, x)?;
    let mut results = vec![times(cx, x, WEIGHTS)?];
    if let Some(biases) = own(cx, BIASES, 0)? {
        let of_inputs = parts(cx, biases, 0, &size, [0, GATES])?;
        let of_states = parts(cx, biases, 0, &size, [GATES, GATES])?;
        results[0] = cx.build(add(results[0], add(of_inputs, of_states)))?;
    }
    for index in [INITIAL_STATES, INITIAL_STATES + 1] {
        let first = own(cx, index, 0)?.unwrap_or_else(|| cx.graph.scalar(cx.graph.dtype(x), 0));
        results.push(cx.graph.broadcast(first, &[batch.clone(), size.clone()])?);
    }
    Ok(results)
}

/// From the gates' inputs, the turn and the states, the next states and the step's output.
fn step(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let turn = cx.input(OWN + 1)?;
    let last = [cx.input(OWN + 2)?, cx.input(OWN + 3)?];
    let [_, size] = cx.shape_of_rank(last[0])?;
    let projected = cx.graph.take(cx.input(OWN)?, turn, 0)?;
    let recurred = times(cx, last[0], RECURRENCE)?;
    let sums = cx.build(add(recurred, projected))?;
    let mut gates = Vec::new();
    for gate in 0..GATES {
        gates.push(parts(cx, sums, 1, &size, [gate, 1])?.into());
    }
    let mut peepholes = Vec::new();
    if let Some(all) = own(cx, PEEPHOLES, 0)? {
        for gate in 0..3 {
            peepholes.push(parts(cx, all, 0, &size, [gate, 1])?.into());
        }
    }
    let mut states = recurrence(cx, lstm_cell(cx)?)?.lstm_step(direction(cx)?, &gates, last[1].into(), &peepholes);
    let mut output = states[0].clone();
    if let Some(lengths) = cx.optional(LENGTHS) {
        let going = less(turn, cast(cx.graph.unsqueeze(lengths, cx.graph.rank(lengths))?, DType::I64));
        output = select(&going, output, 0.0);
        for (state, last) in states.iter_mut().zip(last) {
            *state = select(&going, &*state, last);
        }
    }
    states.into_iter().chain([output]).map(|formula| cx.build(formula)).collect()
}

/// From the last states and the stacked outputs, the node's outputs for one direction.
fn finish(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let x = cx.input(0)?;
    let steps = [&cx.shape(x)[..1], &cx.shape(cx.input(OWN)?)].concat();
    let stacked = cx.graph.reshape(cx.input(OWN + STATES)?, &steps)?;
    let results = [in_order(cx, stacked)?, cx.input(OWN)?, cx.input(OWN + 1)?];
    let with_direction = |result: Value| {
        let spaced = cx.graph.unsqueeze(result, cx.graph.rank(result) - 2)?;
        cx.narrow(spaced, x)
    };
    results.into_iter().map(with_direction).collect()
}
