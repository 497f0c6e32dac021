//! RNN, GRU and LSTM layers: one matmul takes the inputs of all time steps through their weights, and one composite op
//! does the rest.

use tensorweft_graph::formula::{add, and, cast, less, select};
use tensorweft_graph::{
    Activation, Cell, Composite, DType, Dim, Direction, Graph, List, Op, Real, Recurrence, Result, Value,
};

use crate::check::{invalid, known, lengths_within, shape_of_rank};
use crate::precision::{narrow, widen};

/// Gates lie one after another, in the order that [`Cell`] gives.
#[derive(Clone, Copy)]
pub struct RecurrentInputs {
    /// `[time, batch, features]`.
    pub x: Value,
    /// `[directions, gates · units, features]`.
    pub input_weights: Value,
    /// `[directions, gates · units, units]`.
    pub recurrent_weights: Value,
    /// `[directions, 2 · gates · units]`: those of the input, and then those of the hidden state.
    pub biases: Option<Value>,
    /// `[directions, batch, units]`, or zeros.
    pub initial_hidden: Option<Value>,
    /// Likewise, for an LSTM.
    pub initial_cell: Option<Value>,
    /// `[directions, 3 · units]`, for an LSTM that has them.
    pub peepholes: Option<Value>,
    /// `[batch]`. Past its length, a sequence keeps its states, and its outputs are zero.
    pub lengths: Option<Value>,
    /// `[time, batch]`. A step where it is zero keeps the states, and its output is the hidden state as it is.
    pub mask: Option<Value>,
}

#[derive(Clone, Debug)]
pub struct RecurrentOptions {
    pub cell: Cell,
    /// One or two.
    pub directions: Vec<Direction>,
    /// Bounds the magnitude of each gate's sum.
    pub clip: Option<Real>,
    /// Whether the batch is the first axis of `x`, the mask, the states and the outputs.
    pub batch_first: bool,
}

pub struct RecurrentOutputs {
    /// `[time, directions, batch, units]`: the hidden state after each time step.
    pub sequence: Value,
    /// `[directions, batch, units]` each: the hidden state, and an LSTM's cell state.
    pub final_states: Vec<Value>,
}

/// The usual activations of a direction, as many as the cell has.
pub fn default_activations(cell: Cell) -> &'static [Activation] {
    match cell {
        Cell::Rnn => &[Activation::Tanh],
        Cell::Gru { .. } => &[Activation::Sigmoid, Activation::Tanh],
        Cell::Lstm { .. } => &[Activation::Sigmoid, Activation::Tanh, Activation::Tanh],
    }
}

/// The sizes of a layer's weights.
struct Layer {
    cell: Cell,
    directions: Dim,
    gates: Dim,
    units: Dim,
}

pub fn recurrent(graph: &mut Graph, inputs: &RecurrentInputs, options: &RecurrentOptions) -> Result<RecurrentOutputs> {
    let RecurrentOptions { cell, batch_first, .. } = *options;
    check_operands(inputs, options)?;
    shape_of_rank::<3>(graph, inputs.x)?;
    let x = graph.move_axis(inputs.x, batch_first.into(), 0)?;
    let x = widen(graph, x)?;
    let dtype = graph.dtype(x);
    if !dtype.is_float() {
        return invalid(format!("a recurrent layer takes floats, and its input is {}", graph.ty(inputs.x)));
    }
    let [time, batch, _] = shape_of_rank(graph, x)?;
    if dtype == DType::F64 {
        // No kernel takes it, so its steps are written out.
        known("the number of time steps of an f64 layer", &time)?;
    }
    let [_, _, units] = shape_of_rank(graph, inputs.recurrent_weights)?;
    known("the number of units", &units)?;
    let layer = Layer { cell, directions: options.directions.len().into(), gates: cell.gates().into(), units };
    let Layer { directions, gates, units, .. } = &layer;

    let (projected, candidate_bias) = layer.project(graph, x, inputs)?;
    let stacked = [directions.clone(), gates * units, units.clone()];
    let matrices = parameter(graph, "recurrent weights", inputs.recurrent_weights, &stacked)?;
    let matrices = graph.reshape(matrices, &[directions.clone(), gates.clone(), units.clone(), units.clone()])?;
    let mut operands = vec![projected, graph.transpose(matrices)?];
    for state in [inputs.initial_hidden, inputs.initial_cell].into_iter().take(cell.states()) {
        let state = match state {
            Some(state) => graph.move_axis(state, usize::from(!batch_first), 0)?,
            None => graph.scalar(dtype, 0),
        };
        let state = widen(graph, state)?;
        let state = graph.broadcast(state, &[batch.clone(), directions.clone(), units.clone()]);
        operands.push(state.map_err(|error| error.at("the initial state"))?);
    }
    operands.extend(candidate_bias);
    if let Some(peepholes) = inputs.peepholes {
        let peepholes = parameter(graph, "peepholes", peepholes, &[directions.clone(), units * 3])?;
        operands.push(graph.reshape(peepholes, &[directions.clone(), 3.into(), units.clone()])?);
    }
    let steps = [time, batch];
    let is_within = inputs.lengths.map(|lengths| steps_within(graph, lengths, &steps)).transpose()?;
    let mut is_live = is_within;
    if let Some(mask) = inputs.mask {
        shape_of_rank::<2>(graph, mask)?;
        let mask = graph.move_axis(mask, batch_first.into(), 0)?;
        let is_set = cast(mask, DType::Bool);
        is_live = Some(graph.formula(is_within.map_or(is_set.clone(), |is_within| and(is_within, is_set)))?);
    }
    if let Some(is_live) = is_live {
        let as_i32 = graph.cast(is_live, DType::I32)?;
        operands.push(graph.broadcast(as_i32, &steps).map_err(|error| error.at("the mask"))?);
    }

    let recurrence = Recurrence {
        cell,
        directions: options.directions.clone(),
        clip: options.clip,
        has_mask: is_live.is_some(),
        records_tape: false,
    };
    let mut results = graph.push_with_results(Composite::Recurrent(recurrence), &operands)?;
    if let Some(is_within) = is_within {
        let is_within = graph.reshape(is_within, &[&steps[..], &[Dim::ONE, Dim::ONE]].concat())?;
        results[0] = graph.formula(select(is_within, results[0], 0.0))?;
    }
    for result in &mut results {
        let batch_axis = graph.rank(*result) - 3;
        let laid_out = graph.move_axis(*result, batch_axis, if batch_first { 0 } else { batch_axis + 1 })?;
        *result = narrow(graph, laid_out.into(), inputs.x)?;
    }
    let sequence = results.remove(0);
    Ok(RecurrentOutputs { sequence, final_states: results })
}

/// Whether each of `[time, batch]` is before the end of its sequence.
fn steps_within(graph: &mut Graph, lengths: Value, [time, batch]: &[Dim; 2]) -> Result<Value> {
    let lengths = lengths_within(graph, lengths, time)?;
    let lengths = graph.broadcast(lengths, std::slice::from_ref(batch)).map_err(|error| error.at("the lengths"))?;
    let times = graph.push(Op::Iota(time.clone()), &[])?;
    let times = graph.unsqueeze(times, 1)?;
    graph.formula(less(cast(times, DType::I32), cast(lengths, DType::I32)))
}

fn check_operands(inputs: &RecurrentInputs, options: &RecurrentOptions) -> Result<()> {
    if !matches!(options.directions.len(), 1 | 2) {
        return invalid(format!("a recurrent layer has one or two directions, not {}", options.directions.len()));
    }
    if inputs.initial_cell.is_some() && options.cell.states() == 1 {
        return invalid("only an LSTM has a cell state");
    }
    if inputs.peepholes.is_some() != matches!(options.cell, Cell::Lstm { has_peepholes: true, .. }) {
        return invalid("peephole weights are given for an LSTM with peepholes, and for no other cell");
    }
    Ok(())
}

impl Layer {
    /// What `x` and the biases add to each gate's sum. A GRU that resets after its matmul keeps its candidate's
    /// recurrent bias apart, and that is the second result.
    fn project(&self, graph: &mut Graph, x: Value, inputs: &RecurrentInputs) -> Result<(Value, Option<Value>)> {
        let Self { directions, gates, units, .. } = self;
        let [time, batch, features] = shape_of_rank(graph, x)?;
        let width = gates * units;
        let columns = directions * &width;
        let stacked = [directions.clone(), width.clone(), features.clone()];
        let weights = parameter(graph, "input weights", inputs.input_weights, &stacked)?;
        let weights = graph.reshape(weights, &[columns.clone(), features.clone()])?;
        let weights = graph.transpose(weights)?;
        let rows = graph.reshape(x, &[&time * &batch, features])?;
        let mut projected = graph.matmul(rows, weights)?;

        let zeros = graph.full(graph.dtype(x), 0, &[directions.clone(), units.clone()])?;
        let mut candidate_bias = (self.cell == Cell::Gru { linear_before_reset: true }).then_some(zeros);
        if let Some(biases) = inputs.biases {
            let both = parameter(graph, "biases", biases, &[directions.clone(), &width * 2])?;
            let mut of_state = graph.slice(both, 1, width.clone(), 1, width.clone())?;
            if let Some(candidate_bias) = &mut candidate_bias {
                let of_gates = graph.slice(of_state, 1, Dim::ZERO, 1, units * 2)?;
                *candidate_bias = graph.slice(of_state, 1, units * 2, 1, units.clone())?;
                of_state = graph.concat(&[of_gates, zeros], 1)?;
            }
            let of_input = graph.slice(both, 1, Dim::ZERO, 1, width)?;
            let sum = graph.formula(add(of_input, of_state))?;
            let sum = graph.reshape(sum, &[columns])?;
            projected = graph.formula(add(projected, sum))?;
        }
        let projected = graph.reshape(projected, &[time, batch, directions.clone(), gates.clone(), units.clone()])?;
        Ok((projected, candidate_bias))
    }
}

/// An operand that must have this shape, in the dtype of the computation.
fn parameter(graph: &mut Graph, name: &str, x: Value, shape: &[Dim]) -> Result<Value> {
    let actual = graph.shape(x).to_vec();
    if actual.len() != shape.len() || !actual.iter().zip(shape).all(|(dim, wanted)| graph.assume_equal(dim, wanted)) {
        return invalid(format!("the {name} are {}, where the shape {} is expected", graph.ty(x), List(shape)));
    }
    widen(graph, x)
}
