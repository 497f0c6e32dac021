//! The attributes and inputs of RNN, GRU and LSTM.

use tensorweft_graph::{Activation, Cell, Direction, Real, Recurrence};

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
    let Recurrence { directions, clip, .. } = recurrence(cx, cell)?;
    let options = ops::RecurrentOptions { cell, directions, clip, batch_first: cx.get("layout", false)? };
    let of_lstm = |index| if matches!(cell, Cell::Lstm { .. }) { cx.optional(index) } else { None };
    let inputs = ops::RecurrentInputs {
        x: cx.input(0)?,
        input_weights: cx.input(WEIGHTS)?,
        recurrent_weights: cx.input(RECURRENCE)?,
        biases: cx.optional(BIASES),
        initial_hidden: cx.optional(INITIAL_STATES),
        initial_cell: of_lstm(INITIAL_STATES + 1),
        peepholes: of_lstm(PEEPHOLES),
        lengths: cx.optional(LENGTHS),
        mask: None,
    };
    let inputs = with_hidden_size(cx, inputs)?;
    let outputs = ops::recurrent(cx.graph, &inputs, &options)?;
    Ok([vec![outputs.sequence], outputs.final_states].concat())
}

/// The attribute says how many units there are, even where the weights are an input of open shape.
fn with_hidden_size(cx: &mut Context, inputs: ops::RecurrentInputs) -> ImportResult<ops::RecurrentInputs> {
    let Some(declared) = cx.attribute::<i64>("hidden_size")? else { return Ok(inputs) };
    let weights = inputs.recurrent_weights;
    let [directions, rows, units] = cx.shape_of_rank(weights)?;
    if !cx.graph.assume_equal(&units, &declared.into()) {
        return invalid(format!("R is {}, for a hidden size of {declared}", cx.graph.ty(weights)));
    }
    let recurrent_weights = cx.graph.reshape(weights, &[directions, rows, declared.into()])?;
    Ok(ops::RecurrentInputs { recurrent_weights, ..inputs })
}

/// What the node's attributes say.
pub fn recurrence(cx: &Context, cell: Cell) -> ImportResult<Recurrence> {
    let reversed: &[bool] = match cx.get("direction", "forward")? {
        "bidirectional" => &[false, true],
        "reverse" => &[true],
        _ => &[false],
    };
    let usual = ops::default_activations(cell);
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
    Ok(Recurrence { cell, directions, clip, has_mask: cx.optional(LENGTHS).is_some(), records_tape: false })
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
