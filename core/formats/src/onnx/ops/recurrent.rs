//! RNN, GRU and LSTM: one matmul takes the inputs of all steps through their weights, and one composite op does the rest.

use tensorweft_graph::{Activation, Cell, Composite, Direction, Real, Recurrence};

use super::prelude::*;

pub const WEIGHTS: usize = 1;
pub const RECURRENCE: usize = 2;
pub const BIASES: usize = 3;
pub const LENGTHS: usize = 4;
pub const INITIAL_STATES: usize = 5;
pub const PEEPHOLES: usize = 7;

pub fn rnn(cx: &mut Context) -> ImportResult<Vec<Value>> {
    layer(cx, Cell::Rnn)
}

pub fn gru(cx: &mut Context) -> ImportResult<Vec<Value>> {
    layer(cx, Cell::Gru { linear_before_reset: cx.get("linear_before_reset", 0i64)? != 0 })
}

pub fn lstm(cx: &mut Context) -> ImportResult<Vec<Value>> {
    layer(cx, lstm_cell(cx)?)
}

pub fn lstm_cell(cx: &Context) -> ImportResult<Cell> {
    Ok(Cell::Lstm { has_peepholes: cx.optional(PEEPHOLES).is_some(), input_forget: cx.get("input_forget", false)? })
}

fn layer(cx: &mut Context, cell: Cell) -> ImportResult<Vec<Value>> {
    let recurrence = recurrence(cx, cell)?;
    let batch_first = cx.get("layout", false)?;
    let given = cx.input(0)?;
    let x = cx.graph.move_axis(given, batch_first.into(), 0)?;
    let x = cx.widen(x)?;
    let dtype = cx.graph.dtype(x);
    let [time, batch, features] = cx.shape_of_rank(x)?;
    if dtype == DType::F64 {
        // No kernel takes it, so its steps are written out.
        known(&time)?;
    }
    let [_, _, units] = cx.shape_of_rank(cx.input(RECURRENCE)?)?;
    let units = Dim::from(cx.attribute::<i64>("hidden_size")?.map_or_else(|| known(&units), Ok)?);
    let directions = Dim::from(recurrence.directions.len());
    let gates = Dim::from(cell.gates());
    let columns = &directions * &gates * &units;

    let weights = parameter(cx, WEIGHTS, &[directions.clone(), &gates * &units, features.clone()])?;
    let weights = cx.graph.reshape(weights, &[columns.clone(), features.clone()])?;
    let weights = cx.graph.transpose(weights)?;
    let rows = cx.graph.reshape(x, &[&time * &batch, features])?;
    let mut projected = cx.graph.matmul(rows, weights)?;
    let mut candidate_bias = cx.graph.full(dtype, 0, &[directions.clone(), units.clone()])?;
    if cx.optional(BIASES).is_some() {
        let both = parameter(cx, BIASES, &[directions.clone(), &gates * &units * 2])?;
        let mut biases = cx.graph.slice(both, 1, &gates * &units, 1, &gates * &units)?;
        if cell == (Cell::Gru { linear_before_reset: true }) {
            let of_gates = cx.graph.slice(biases, 1, Dim::ZERO, 1, &units * 2)?;
            let zeros = candidate_bias;
            candidate_bias = cx.graph.slice(biases, 1, &units * 2, 1, units.clone())?;
            biases = cx.graph.concat(&[of_gates, zeros], 1)?;
        }
        let of_inputs = cx.graph.slice(both, 1, Dim::ZERO, 1, &gates * &units)?;
        let biases = cx.build(add(of_inputs, biases))?;
        let biases = cx.graph.reshape(biases, &[columns])?;
        projected = cx.build(add(projected, biases))?;
    }
    let projected =
        cx.graph.reshape(projected, &[time, batch.clone(), directions.clone(), gates.clone(), units.clone()])?;

    let matrices = parameter(cx, RECURRENCE, &[directions.clone(), &gates * &units, units.clone()])?;
    let matrices = cx.graph.reshape(matrices, &[directions.clone(), gates, units.clone(), units.clone()])?;
    let mut operands = vec![projected, cx.graph.transpose(matrices)?];
    for index in (INITIAL_STATES..).take(cell.states()) {
        let state = match cx.optional(index) {
            Some(state) => cx.graph.move_axis(state, usize::from(!batch_first), 0)?,
            None => cx.graph.scalar(dtype, 0),
        };
        let state = cx.widen(state)?;
        operands.push(cx.graph.broadcast(state, &[batch.clone(), directions.clone(), units.clone()])?);
    }
    match cell {
        Cell::Gru { linear_before_reset: true } => operands.push(candidate_bias),
        Cell::Lstm { has_peepholes: true, .. } => {
            let peepholes = parameter(cx, PEEPHOLES, &[directions.clone(), &units * 3])?;
            operands.push(cx.graph.reshape(peepholes, &[directions, 3.into(), units])?);
        }
        _ => {}
    }
    let mut lengths = None;
    if let Some(given) = cx.optional(LENGTHS) {
        let given = super::sequence::lengths_within(cx, given, &cx.shape(projected)[0])?;
        let as_i32 = cx.graph.cast(given, DType::I32)?;
        lengths = Some(cx.graph.broadcast(as_i32, std::slice::from_ref(&batch))?);
    }
    operands.extend(lengths);

    let mut results = cx.graph.push_with_results(Composite::Recurrent(recurrence), &operands)?;
    if let Some(lengths) = lengths {
        let lengths = cx.graph.reshape(lengths, &[batch, Dim::ONE, Dim::ONE])?;
        let now = cx.graph.iota_along(results[0], 0)?;
        results[0] = cx.build(select(less(now, cast(lengths, DType::I64)), results[0], 0.0))?;
    }
    for result in &mut results {
        let batch_axis = cx.graph.rank(*result) - 3;
        let laid_out = cx.graph.move_axis(*result, batch_axis, if batch_first { 0 } else { batch_axis + 1 })?;
        *result = cx.narrow(laid_out, given)?;
    }
    Ok(results)
}

/// An input that must have this shape, in the dtype of the computation.
fn parameter(cx: &mut Context, index: usize, shape: &[Dim]) -> ImportResult<Value> {
    let x = cx.input(index)?;
    let actual = cx.shape(x);
    if actual.len() != shape.len() || !actual.iter().zip(shape).all(|(dim, wanted)| cx.graph.assume_equal(dim, wanted))
    {
        return invalid(format!("input {index} is {}, where the shape {} is expected", cx.graph.ty(x), List(shape)));
    }
    cx.widen(x)
}

/// What the node's attributes say.
pub fn recurrence(cx: &Context, cell: Cell) -> ImportResult<Recurrence> {
    let reversed: &[bool] = match cx.get("direction", "forward")? {
        "bidirectional" => &[false, true],
        "reverse" => &[true],
        _ => &[false],
    };
    let usual: &[Activation] = match cell {
        Cell::Rnn => &[Activation::Tanh],
        Cell::Gru { .. } => &[Activation::Sigmoid, Activation::Tanh],
        Cell::Lstm { .. } => &[Activation::Sigmoid, Activation::Tanh, Activation::Tanh],
    };
    let named = named_activations(cx)?;
    let mut directions = Vec::new();
    for (number, &reverse) in reversed.iter().enumerate() {
        let chosen = if named.is_empty() { Some(usual) } else { named.chunks_exact(usual.len()).nth(number) };
        let Some(functions) = chosen else {
            return invalid(format!("it needs {} activations a direction", usual.len()));
        };
        let mut activations = [Activation::Tanh; 3];
        activations[..functions.len()].copy_from_slice(functions);
        directions.push(Direction { reverse, activations });
    }
    let clip = cx.attribute::<f64>("clip")?.map(|limit| Real(limit as f32));
    Ok(Recurrence { cell, directions, clip, has_lengths: cx.optional(LENGTHS).is_some() })
}

/// Each takes the next alpha and beta only if it has such a parameter.
fn named_activations(cx: &Context) -> ImportResult<Vec<Activation>> {
    let mut alphas = cx.get::<&[f32]>("activation_alpha", &[])?.iter();
    let mut betas = cx.get::<&[f32]>("activation_beta", &[])?.iter();
    let mut alpha = |default: f32| Real(*alphas.next().unwrap_or(&default));
    let mut beta = |default: f32| Real(*betas.next().unwrap_or(&default));
    let mut activations = Vec::new();
    for name in cx.get::<&[String]>("activations", &[])? {
        activations.push(match &name.to_lowercase()[..] {
            "relu" => Activation::Relu,
            "tanh" => Activation::Tanh,
            "sigmoid" => Activation::Sigmoid,
            "softsign" => Activation::Softsign,
            "softplus" => Activation::Softplus,
            "leakyrelu" => Activation::LeakyRelu(alpha(0.01)),
            "thresholdedrelu" => Activation::ThresholdedRelu(alpha(1.0)),
            "elu" => Activation::Elu(alpha(1.0)),
            "affine" => Activation::Affine(alpha(1.0), beta(0.0)),
            "scaledtanh" => Activation::ScaledTanh(alpha(1.0), beta(1.0)),
            "hardsigmoid" => Activation::HardSigmoid(alpha(0.2), beta(0.5)),
            _ => return unsupported(format_args!("activation {name:?}")),
        });
    }
    Ok(activations)
}
