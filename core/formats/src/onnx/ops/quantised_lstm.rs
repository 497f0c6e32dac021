//! DynamicQuantizeLSTM. It quantises the hidden state of the whole batch at each step, so it is a loop and no composite op.
//! Its matrices are quantised and transposed.

use tensorweft_graph::Port;

use super::control::length;
use super::integer::{integer_matmul, rescaled};
use super::prelude::*;
use super::recurrent::{BIASES, INITIAL_STATES, LENGTHS, PEEPHOLES, RECURRENCE, WEIGHTS, lstm_cell, recurrence};

/// The scale and the zero point of the weights, and then those of the recurrence.
const SCALES: usize = 8;
/// The direction follows the node's inputs, and each subgraph's extra inputs follow it.
const DIRECTION: usize = 12;
const EXTRA: usize = 13;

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
        let trip_count = c.one(length, &started[..1]);
        let stacked = [Some(Port::tensor("", DType::F32, None))];
        let results = c.repeat(trip_count, &started[1..], &stacked, |c, iteration, carried| {
            let mut inputs = [&shared[..], &given(&[started[0], iteration]), &given(carried)].concat();
            [0, WEIGHTS, INITIAL_STATES, INITIAL_STATES + 1].into_iter().for_each(|unread| inputs[unread] = None);
            Ok(c.add(Import::Many(step), &inputs, 1 + STATES))
        })?;
        finished.push(c.add(Import::Many(finish), &[shared, given(&results)].concat(), 1 + STATES));
    }
    let join = |cx: &mut Context| {
        let directions = cx.inputs()?;
        Ok(cx.graph.concat(&directions, cx.graph.rank(directions[0]) - 3)?)
    };
    Ok((0..=STATES)
        .map(|output| c.one(join, &finished.iter().map(|outputs| outputs[output]).collect::<Vec<_>>()))
        .collect())
}

fn direction(cx: &mut Context) -> ImportResult<usize> {
    Ok(known(&cx.dim(cx.input(DIRECTION)?)?)? as usize)
}

/// This direction's part of an input, along `axis`.
fn of_direction(cx: &mut Context, index: usize, axis: usize) -> ImportResult<Option<Value>> {
    let Some(x) = cx.optional(index) else { return Ok(None) };
    let (direction, count) = (direction(cx)?, 1 + i64::from(cx.get("direction", "")? == "bidirectional"));
    if !cx.shape(x).get(axis).is_some_and(|len| cx.graph.assume_equal(len, &count.into())) {
        return invalid(format!("{} is not for {count} directions", cx.graph.ty(x)));
    }
    let part = cx.graph.slice(x, axis, direction.into(), 1, Dim::ONE)?;
    let part = cx.graph.squeeze(part, &[axis])?;
    cx.widen(part).map(Some)
}

/// `count` gates from gate `first`, where each is `size` long on `axis`.
fn gate_slice(cx: &mut Context, x: Value, axis: usize, size: &Dim, first: usize, count: usize) -> ImportResult<Value> {
    Ok(cx.graph.slice(x, axis, size * first, 1, size * count)?)
}

/// This direction's weights or recurrence, with a column for each unit of each gate.
fn matrix(cx: &mut Context, index: usize) -> ImportResult<Value> {
    cx.shape_of_rank::<3>(cx.input(index)?)?;
    Ok(of_direction(cx, index, 0)?.expect("it was just read"))
}

/// `x`, quantised, times the matrix that is input `index`.
fn times(cx: &mut Context, x: Value, index: usize) -> ImportResult<Value> {
    let weights = matrix(cx, index)?;
    let first = SCALES + 2 * (index - WEIGHTS);
    let scales = of_direction(cx, first, 0)?.expect("the node has its scales");
    let zeros = of_direction(cx, first + 1, 0)?;
    let x = cx.graph.dynamic_quantise(x)?;
    let sums = integer_matmul(cx, [x[0], weights], [Some(x[2]), zeros])?;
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
    if let Some(biases) = of_direction(cx, BIASES, 0)? {
        let of_inputs = gate_slice(cx, biases, 0, &size, 0, GATES)?;
        let of_states = gate_slice(cx, biases, 0, &size, GATES, GATES)?;
        results[0] = cx.build(add(results[0], add(of_inputs, of_states)))?;
    }
    for index in [INITIAL_STATES, INITIAL_STATES + 1] {
        let first = of_direction(cx, index, 0)?.unwrap_or_else(|| cx.graph.scalar(cx.graph.dtype(x), 0));
        results.push(cx.graph.broadcast(first, &[batch.clone(), size.clone()])?);
    }
    Ok(results)
}

/// From the gates' inputs, the iteration and the states, the next states and the step's output.
fn step(cx: &mut Context) -> ImportResult<Vec<Value>> {
    let iteration = cx.input(EXTRA + 1)?;
    let last = [cx.input(EXTRA + 2)?, cx.input(EXTRA + 3)?];
    let [_, size] = cx.shape_of_rank(last[0])?;
    let projected = cx.graph.take(cx.input(EXTRA)?, iteration, 0)?;
    let recurred = times(cx, last[0], RECURRENCE)?;
    let sums = cx.build(add(recurred, projected))?;
    let mut gates = Vec::new();
    for gate in 0..GATES {
        gates.push(gate_slice(cx, sums, 1, &size, gate, 1)?.into());
    }
    let mut peepholes = Vec::new();
    if let Some(all) = of_direction(cx, PEEPHOLES, 0)? {
        for gate in 0..3 {
            peepholes.push(gate_slice(cx, all, 0, &size, gate, 1)?.into());
        }
    }
    let mut states = recurrence(cx, lstm_cell(cx)?)?.lstm_step(direction(cx)?, &gates, last[1].into(), &peepholes);
    let mut output = states[0].clone();
    if let Some(lengths) = cx.optional(LENGTHS) {
        let going = less(iteration, cast(cx.graph.unsqueeze(lengths, cx.graph.rank(lengths))?, DType::I64));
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
    let steps = [&cx.shape(x)[..1], &cx.shape(cx.input(EXTRA)?)].concat();
    let stacked = cx.graph.reshape(cx.input(EXTRA + STATES)?, &steps)?;
    let results = [in_order(cx, stacked)?, cx.input(EXTRA)?, cx.input(EXTRA + 1)?];
    let with_direction = |result: Value| {
        let spaced = cx.graph.unsqueeze(result, cx.graph.rank(result) - 2)?;
        cx.narrow(spaced, x)
    };
    results.into_iter().map(with_direction).collect()
}
