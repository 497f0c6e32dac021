//! RNN, GRU and LSTM. One product takes the inputs of all steps through their weights, and a loop does the rest.

use tensorweft_graph::Port;

use super::control::length;
use super::integer::{product, rescaled};
use super::prelude::*;

/// What each part of a direction is given: the node's own inputs, then these.
const WEIGHTS: usize = 1;
const RECURRENCE: usize = 2;
const BIASES: usize = 3;
const LENGTHS: usize = 4;
const FIRST_STATES: usize = 5;
const PEEPHOLES: usize = 7;
/// Of a quantised cell: the scale and the zero point of the weights, and then those of the recurrence.
const SCALES: usize = 8;
const DIRECTION: usize = 12;
const GATES: usize = 13;
const OWN: usize = 14;

#[derive(Clone, Copy, PartialEq)]
pub enum Cell {
    Plain = 1,
    Gated = 3,
    LongShortTerm = 4,
}

pub fn recurrent(c: &mut Composer, cell: Cell) -> Result<Vec<Slot>> {
    c.takes(if cell == Cell::LongShortTerm { SCALES } else { FIRST_STATES + 1 })?;
    each_direction(c, cell)
}

/// Its matrices are transposed levels, and what is multiplied with them is quantised first.
pub fn quantised_lstm(c: &mut Composer) -> Result<Vec<Slot>> {
    c.takes(DIRECTION)?;
    (SCALES..DIRECTION).try_for_each(|index| c.input(index).map(drop))?;
    each_direction(c, Cell::LongShortTerm)
}

fn each_direction(c: &mut Composer, cell: Cell) -> Result<Vec<Slot>> {
    let states = if cell == Cell::LongShortTerm { 2 } else { 1 };
    let directions = if c.node.attributes.get("direction", "forward")? == "bidirectional" { 2 } else { 1 };
    let mut finished = Vec::new();
    for direction in 0..directions {
        let mut shared: Vec<Option<Slot>> = (0..DIRECTION).map(|index| c.optional(index)).collect();
        shared.extend([c.number(direction), c.number(cell as i64)].map(Some));
        let started = c.add(Import::Many(start), &shared, 1 + states);
        let turns = c.one(length, &started[..1]);
        let stacked = [Some(Port::tensor("", DType::F32, None))];
        let results = c.repeat(turns, &started[1..], &stacked, |c, turn, carried| {
            let mut inputs = [&shared[..], &given(&[started[0], turn]), &given(carried)].concat();
            [0, WEIGHTS, FIRST_STATES, FIRST_STATES + 1].into_iter().for_each(|unread| inputs[unread] = None);
            Ok(c.add(Import::Many(step), &inputs, states + 1))
        })?;
        finished.push(c.add(Import::Many(finish), &[shared, given(&results)].concat(), states + 1));
    }
    let join = |cx: &mut Context| {
        let parts = cx.inputs()?;
        let axis = cx.graph.rank(parts[0]) - 3 + usize::from(cx.get("layout", false)?);
        Ok(cx.graph.concat(&parts, axis)?)
    };
    Ok((0..=states).map(|output| c.one(join, &finished.iter().map(|own| own[output]).collect::<Vec<_>>())).collect())
}

fn number(cx: &mut Context, index: usize) -> Step<usize> {
    Ok(known(&cx.dim(cx.input(index)?)?)? as usize)
}

/// This direction's part of an input, along `axis`.
fn own(cx: &mut Context, index: usize, axis: usize) -> Step<Option<Value>> {
    let Some(x) = cx.optional(index) else { return Ok(None) };
    let (direction, count) = (number(cx, DIRECTION)?, 1 + i64::from(cx.get("direction", "")? == "bidirectional"));
    if !cx.shape(x).get(axis).is_some_and(|len| cx.graph.assume_equal(len, &count.into())) {
        return invalid(format!("{} is not for {count} directions", cx.graph.ty(x)));
    }
    let part = cx.graph.slice(x, axis, direction.into(), 1, Dim::ONE)?;
    let part = cx.graph.squeeze(part, &[axis])?;
    cx.widen(part).map(Some)
}

/// Part `first` and those after it, `count` in all, where the parts of `axis` are `size` long.
fn parts(cx: &mut Context, x: Value, axis: usize, size: &Dim, [first, count]: [usize; 2]) -> Step<Value> {
    Ok(cx.graph.slice(x, axis, size * first, 1, size * count)?)
}

/// This direction's weights or recurrence, with a row for each unit of each gate.
fn matrix(cx: &mut Context, index: usize) -> Step<Value> {
    cx.shape_of_rank::<3>(cx.input(index)?)?;
    let stored = own(cx, index, 0)?.expect("it was just read");
    Ok(if cx.optional(SCALES).is_some() { cx.graph.transpose(stored)? } else { stored })
}

/// `rows` are of the matrix that is input `index`.
fn times_transposed(cx: &mut Context, x: Value, rows: Value, index: usize) -> Step<Value> {
    let (weights, first) = (cx.graph.transpose(rows)?, SCALES + 2 * (index - WEIGHTS));
    let (Some(scales), zeros) = (own(cx, first, 0)?, own(cx, first + 1, 0)?) else {
        return Ok(cx.graph.matmul(x, weights)?);
    };
    let x = cx.graph.dynamic_quantise(x)?;
    let sums = product(cx, [x[0], weights], [Some(x[2]), zeros])?;
    rescaled(cx, sums, [x[1], scales]).and_then(|real| cx.build(real))
}

/// `x[time, batch, _]` in the order in which this direction takes it. Doing it twice undoes it.
fn in_order(cx: &mut Context, x: Value) -> Step<Value> {
    if number(cx, DIRECTION)? == 0 && cx.get("direction", "forward")? != "reverse" {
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
fn start(cx: &mut Context) -> Step<Vec<Value>> {
    let (batch_first, gates) = (usize::from(cx.get("layout", false)?), number(cx, GATES)?);
    let x = cx.graph.move_axis(cx.input(0)?, batch_first, 0)?;
    let recurrence = matrix(cx, RECURRENCE)?;
    let ([_, batch, _], [rows, size]) = (cx.shape_of_rank(x)?, cx.shape_of_rank(recurrence)?);
    let declared = cx.attribute::<i64>("hidden_size")?.map_or(size.clone(), Dim::from);
    if !cx.graph.assume_equal(&rows, &(&size * gates)) || !cx.graph.assume_equal(&declared, &size) {
        return invalid(format!("R is {}, for a hidden size of {declared}", cx.graph.ty(cx.input(RECURRENCE)?)));
    }

    let (x, weights) = (cx.widen(x)?, matrix(cx, WEIGHTS)?);
    let x = in_order(cx, x)?;
    let mut results = vec![times_transposed(cx, x, weights, WEIGHTS)?];
    if let Some(biases) = own(cx, BIASES, 0)? {
        let bias = parts(cx, biases, 0, &size, [0, gates])?;
        results[0] = cx.build(add(results[0], bias))?;
    }
    for index in [FIRST_STATES, FIRST_STATES + 1] {
        let first = own(cx, index, batch_first)?.unwrap_or_else(|| cx.graph.scalar(cx.graph.dtype(x), 0));
        results.push(cx.graph.broadcast(first, &[batch.clone(), size.clone()])?);
    }
    Ok(results)
}

/// From the gates' inputs, the turn and the states, the next states and the step's output.
fn step(cx: &mut Context) -> Step<Vec<Value>> {
    let (gates, turn, hidden) = (number(cx, GATES)?, cx.input(OWN + 1)?, cx.input(OWN + 2)?);
    let ([_, size], fed) = (cx.shape_of_rank(hidden)?, cx.graph.take(cx.input(OWN)?, turn, 0)?);
    let (recurrence, biases) = (matrix(cx, RECURRENCE)?, own(cx, BIASES, 0)?);
    let recur = |cx: &mut Context, state: Value, [first, count]: [usize; 2]| -> Step<Value> {
        let weights = parts(cx, recurrence, 0, &size, [first, count])?;
        let product = times_transposed(cx, state, weights, RECURRENCE)?;
        let Some(biases) = biases else { return Ok(product) };
        let bias = parts(cx, biases, 0, &size, [gates + first, count])?;
        cx.build(add(product, bias))
    };
    let gate = |cx: &mut Context, sums: Value, number: usize| parts(cx, sums, 1, &size, [number, 1]);
    let limit = cx.attribute::<f64>("clip")?;
    let clipped = |x: Formula| limit.map_or(x.clone(), |limit| min(max(x, -limit), limit));

    let mut states = if gates == Cell::Plain as usize {
        let ([f], recurred) = (activations(cx, ["Tanh"])?, recur(cx, hidden, [0, 1])?);
        vec![f.of(clipped(add(fed, recurred)))]
    } else if gates == Cell::Gated as usize {
        let ([f, g], linear_first) = (activations(cx, ["Sigmoid", "Tanh"])?, cx.get("linear_before_reset", 0i64)? != 0);
        let recurred = recur(cx, hidden, [0, 2 + usize::from(linear_first)])?;
        let mut opening =
            |number| -> Step<Formula> { Ok(f.of(clipped(add(gate(cx, fed, number)?, gate(cx, recurred, number)?)))) };
        let (update, reset) = (opening(0)?, opening(1)?);
        let recalled = match linear_first {
            true => mul(reset, gate(cx, recurred, 2)?),
            false => cx.build(mul(reset, hidden)).and_then(|reset| recur(cx, reset, [2, 1]))?.into(),
        };
        let candidate = g.of(clipped(add(gate(cx, fed, 2)?, recalled)));
        vec![add(mul(sub(1.0, &update), candidate), mul(update, hidden))]
    } else {
        let ([f, g, h], memory) = (activations(cx, ["Sigmoid", "Tanh", "Tanh"])?, cx.input(OWN + 3)?);
        let (recurred, peepholes) = (recur(cx, hidden, [0, 4])?, own(cx, PEEPHOLES, 0)?);
        let sums = cx.build(add(recurred, fed))?;
        let opening = |cx: &mut Context, number: usize, seen: Value| -> Step<Formula> {
            let (sum, peephole) = (gate(cx, sums, number)?, peepholes.map(|all| parts(cx, all, 0, &size, [number, 1])));
            Ok(f.of(clipped(peephole.transpose()?.map_or(sum.into(), |peephole| add(sum, mul(peephole, seen))))))
        };
        let input = opening(cx, 0, memory)?;
        let forget = if cx.get("input_forget", false)? { sub(1.0, &input) } else { opening(cx, 2, memory)? };
        let candidate = g.of(clipped(gate(cx, sums, 3)?.into()));
        let memory = cx.build(add(mul(forget, memory), mul(input, candidate)))?;
        vec![mul(opening(cx, 1, memory)?, h.of(memory.into())), memory.into()]
    };
    let mut output = states[0].clone();
    if let Some(lengths) = cx.optional(LENGTHS) {
        let going = less(turn, cast(cx.graph.unsqueeze(lengths, cx.graph.rank(lengths))?, DType::I64));
        output = select(&going, output, 0.0);
        for (index, state) in (OWN + 2..).zip(&mut states) {
            *state = select(&going, &*state, cx.input(index)?);
        }
    }
    states.into_iter().chain([output]).map(|formula| cx.build(formula)).collect()
}

/// From the last states and the stacked outputs, the node's outputs for one direction.
fn finish(cx: &mut Context) -> Step<Vec<Value>> {
    let (x, batch_first, last) = (cx.input(0)?, usize::from(cx.get("layout", false)?), cx.input_count() - 1);
    let steps = [&cx.shape(x)[batch_first..=batch_first], &cx.shape(cx.input(OWN)?)].concat();
    let stacked = cx.graph.reshape(cx.input(last)?, &steps)?;
    let mut results = vec![in_order(cx, stacked)?];
    results[0] = cx.graph.move_axis(results[0], 0, batch_first)?;
    results.extend((OWN..last).filter_map(|index| cx.optional(index)));
    let with_direction = |result: Value| {
        let spaced = cx.graph.unsqueeze(result, cx.graph.rank(result) - 2 + batch_first)?;
        cx.narrow(spaced, x)
    };
    results.into_iter().map(with_direction).collect()
}

#[derive(Clone, Copy)]
struct Activation {
    function: fn(Formula, f64, f64) -> Formula,
    alpha: f64,
    beta: f64,
}

impl Activation {
    fn of(self, x: Formula) -> Formula {
        (self.function)(x, self.alpha, self.beta)
    }
}

/// Of a value, alpha and beta.
type Function = fn(Formula, f64, f64) -> Formula;

/// Those of this direction. Each takes the next alpha and beta only if it has such a parameter.
fn activations<const N: usize>(cx: &mut Context, usual: [&str; N]) -> Step<[Activation; N]> {
    let (direction, named) = (number(cx, DIRECTION)?, cx.get::<&[String]>("activations", &[])?);
    let names: Vec<&str> = if named.is_empty() { usual.repeat(2) } else { named.iter().map(String::as_str).collect() };
    let (mut alphas, mut betas) =
        (cx.get::<&[f32]>("activation_alpha", &[])?.iter(), cx.get::<&[f32]>("activation_beta", &[])?.iter());
    let mut all = Vec::new();
    for name in names {
        let (function, defaults): (Function, &[f32]) = match &name.to_lowercase()[..] {
            "relu" => (|x, _, _| max(x, 0.0), &[]),
            "tanh" => (|x, _, _| tanh(x), &[]),
            "sigmoid" => (|x, _, _| sigmoid(x), &[]),
            "softsign" => (|x, _, _| div(&x, add(abs(&x), 1.0)), &[]),
            "softplus" => (|x, _, _| add(max(&x, 0.0), super::elementwise::log_1p(exp(neg(abs(&x))))), &[]),
            "leakyrelu" => (|x, alpha, _| select(less(&x, 0.0), mul(&x, alpha), &x), &[0.01]),
            "thresholdedrelu" => (|x, alpha, _| select(less(alpha, &x), &x, 0.0), &[1.0]),
            "elu" => (|x, alpha, _| select(less(&x, 0.0), mul(sub(exp(&x), 1.0), alpha), &x), &[1.0]),
            "affine" => (|x, alpha, beta| add(mul(x, alpha), beta), &[1.0, 0.0]),
            "scaledtanh" => (|x, alpha, beta| mul(tanh(mul(x, beta)), alpha), &[1.0, 1.0]),
            "hardsigmoid" => (|x, alpha, beta| min(max(add(mul(x, alpha), beta), 0.0), 1.0), &[0.2, 0.5]),
            _ => return unsupported(format_args!("activation {name:?}")),
        };
        let [alpha, beta] = [(0, &mut alphas), (1, &mut betas)]
            .map(|(at, given)| defaults.get(at).map_or(0.0, |default| (*given.next().unwrap_or(default)).into()));
        all.push(Activation { function, alpha, beta });
    }
    all.as_chunks()
        .0
        .get(direction)
        .map_or_else(|| invalid(format!("it needs {N} activations a direction")), |own| Ok(*own))
}
