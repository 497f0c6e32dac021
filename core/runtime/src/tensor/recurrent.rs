//! RNN, GRU and LSTM layers over whole sequences, with their weights laid out as in Keras.

use tensorweft_graph::{Activation, Cell, Direction, Error, List, Real, Result};
use tensorweft_ops as ops;

use super::{Size, Tensor, dims_of, failed, record_all, ty};

/// A function that a recurrent cell applies to a sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CellActivation {
    /// The hyperbolic tangent.
    Tanh,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// `x / 6 + 0.5`, kept between 0 and 1.
    HardSigmoid,
    /// `max(x, 0)`.
    Relu,
    /// The sum as it is.
    Linear,
}

impl CellActivation {
    fn in_graph(self) -> Activation {
        match self {
            Self::Tanh => Activation::Tanh,
            Self::Sigmoid => Activation::Sigmoid,
            Self::HardSigmoid => Activation::HardSigmoid(Real(1.0 / 6.0), Real(0.5)),
            Self::Relu => Activation::Relu,
            Self::Linear => Activation::Affine(Real(1.0), Real(0.0)),
        }
    }
}

/// The optional operands and the settings of [`Tensor::lstm`], [`Tensor::gru`] and [`Tensor::rnn`].
#[derive(Clone)]
#[must_use]
pub struct RecurrentOptions {
    pub(super) bias: Option<Tensor>,
    pub(super) initial_hidden: Option<Tensor>,
    pub(super) initial_cell: Option<Tensor>,
    pub(super) mask: Option<Tensor>,
    pub(super) reverse: bool,
    pub(super) activation: CellActivation,
    pub(super) recurrent_activation: CellActivation,
    pub(super) reset_after: bool,
}

impl Default for RecurrentOptions {
    fn default() -> Self {
        Self {
            bias: None,
            initial_hidden: None,
            initial_cell: None,
            mask: None,
            reverse: false,
            activation: CellActivation::Tanh,
            recurrent_activation: CellActivation::Sigmoid,
            reset_after: true,
        }
    }
}

impl RecurrentOptions {
    /// `[gates · units]`, or `[2, gates · units]` for that of the input and that of the hidden state.
    pub fn bias(self, bias: &Tensor) -> Self {
        Self { bias: Some(bias.clone()), ..self }
    }

    /// The hidden state before the first step, `[batch, units]`. The default is zeros.
    pub fn initial_hidden(self, state: &Tensor) -> Self {
        Self { initial_hidden: Some(state.clone()), ..self }
    }

    /// An LSTM's cell state before the first step, `[batch, units]`. The default is zeros.
    pub fn initial_cell(self, state: &Tensor) -> Self {
        Self { initial_cell: Some(state.clone()), ..self }
    }

    /// `[batch, time]`. A step where it is false or zero keeps the states, and gives the hidden state as it is.
    pub fn mask(self, mask: &Tensor) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// Whether the last step is taken first. The outputs are in the order of the input either way.
    pub fn reverse(self, reverse: bool) -> Self {
        Self { reverse, ..self }
    }

    /// That of the candidate, and of an LSTM's cell state. The default is tanh.
    pub fn activation(self, activation: CellActivation) -> Self {
        Self { activation, ..self }
    }

    /// That of the gates. The default is the sigmoid.
    pub fn recurrent_activation(self, recurrent_activation: CellActivation) -> Self {
        Self { recurrent_activation, ..self }
    }

    /// Whether a GRU's reset gate is applied after the matmul, as is the default here, in Keras and in PyTorch.
    pub fn reset_after(self, reset_after: bool) -> Self {
        Self { reset_after, ..self }
    }
}

impl Tensor {
    /// An LSTM over `[batch, time, features]`, with `kernel[features, 4 · units]` and `recurrent_kernel[units, 4 ·
    /// units]`, whose gates are input, forget, candidate and output. It gives the hidden state after each step, as
    /// `[batch, time, units]`, and the final hidden and cell states.
    pub fn lstm(&self, kernel: &Tensor, recurrent_kernel: &Tensor, options: &RecurrentOptions) -> [Tensor; 3] {
        let cell = Cell::Lstm { has_peepholes: false, input_forget: false };
        each_result("lstm", self.recurrent(cell, kernel, recurrent_kernel, options))
    }

    /// As [`Tensor::lstm`], for a GRU, whose three gates are update, reset and candidate. It has no cell state.
    pub fn gru(&self, kernel: &Tensor, recurrent_kernel: &Tensor, options: &RecurrentOptions) -> [Tensor; 2] {
        let cell = Cell::Gru { linear_before_reset: options.reset_after };
        each_result("gru", self.recurrent(cell, kernel, recurrent_kernel, options))
    }

    /// As [`Tensor::lstm`], for the cell `activation(x · kernel + hidden · recurrent_kernel + bias)`.
    pub fn rnn(&self, kernel: &Tensor, recurrent_kernel: &Tensor, options: &RecurrentOptions) -> [Tensor; 2] {
        each_result("rnn", self.recurrent(Cell::Rnn, kernel, recurrent_kernel, options))
    }

    fn recurrent(
        &self,
        cell: Cell,
        kernel: &Tensor,
        recurrent_kernel: &Tensor,
        options: &RecurrentOptions,
    ) -> Result<Vec<Tensor>> {
        let Ok([batch, time, features]) = <[Size; 3]>::try_from(self.sizes()?) else {
            return Err(Error::invalid(format!("the input is {}", ty(self)?)).with_help("give [batch, time, features]"));
        };
        let units = recurrent_kernel.size(0)?.value()?;
        let width = Size::from(cell.gates() * units);
        let state_shape = [batch.clone(), units.into()];
        let gates_last = |name: &str, weights: &Tensor, rows: Size| {
            in_gate_order(cell, &shaped(name, weights, &[rows, width.clone()]), units)
        };
        let state = |name: &str, state: &Option<Tensor>| {
            state.as_ref().map(|state| shaped(name, state, &state_shape).unsqueeze(1))
        };
        let biases = match &options.bias {
            Some(both) if both.rank()? == 2 => Some(gates_last("bias", both, 2.into())),
            Some(bias) => {
                let bias = shaped("bias", bias, std::slice::from_ref(&width)).unsqueeze(0);
                Some(Tensor::concat(&[&in_gate_order(cell, &bias, units), &bias.full_like(0)], 0))
            }
            None => None,
        };
        let operands = [
            Some(self.clone()),
            Some(gates_last("kernel", kernel, features).transpose().unsqueeze(0)),
            Some(gates_last("recurrent kernel", recurrent_kernel, units.into()).transpose().unsqueeze(0)),
            biases.map(|biases| biases.flatten().unsqueeze(0)),
            state("initial hidden state", &options.initial_hidden),
            state("initial cell state", &options.initial_cell),
            options.mask.as_ref().map(|mask| shaped("mask", mask, &[batch, time])),
        ];
        let candidate = options.activation.in_graph();
        let gate = if cell == Cell::Rnn { candidate } else { options.recurrent_activation.in_graph() };
        let direction = Direction { reverse: options.reverse, activations: [gate, candidate, candidate] };
        let layer = ops::RecurrentOptions { cell, directions: vec![direction], clip: None, batch_first: true };
        record_all(&Vec::from_iter(operands.iter().flatten()), |graph, values| {
            let mut rest = values[3..].iter().copied();
            let mut optional = |position: usize| operands[position].as_ref().and_then(|_| rest.next());
            let inputs = ops::RecurrentInputs {
                x: values[0],
                input_weights: values[1],
                recurrent_weights: values[2],
                biases: optional(3),
                initial_hidden: optional(4),
                initial_cell: optional(5),
                mask: optional(6),
                peepholes: None,
                lengths: None,
            };
            let ops::RecurrentOutputs { sequence, final_states } = ops::recurrent(graph, &inputs, &layer)?;
            let results = [sequence].into_iter().chain(final_states);
            results.map(|result| graph.squeeze(result, &[graph.rank(result) - 2])).collect()
        })
    }
}

fn each_result<const N: usize>(op: &str, results: Result<Vec<Tensor>>) -> [Tensor; N] {
    std::array::from_fn(|position| match &results {
        Ok(results) => results[position].clone(),
        Err(error) => failed(error.clone().at(op)),
    })
}

/// `x`, which must have this shape.
fn shaped(name: &str, x: &Tensor, shape: &[Size]) -> Tensor {
    let expected = dims_of(shape);
    x.apply(|graph, value| {
        let actual = graph.shape(value).to_vec();
        if actual.len() == expected.len() && actual.iter().zip(&expected).all(|(a, b)| graph.assume_equal(a, b)) {
            return Ok(value);
        }
        Err(Error::invalid(format!("the {name} is {}", graph.ty(value)))
            .with_help(format!("give the shape {}", List(&expected))))
    })
}

/// The columns of a matrix, from Keras' order of gates to that of [`Cell`].
fn in_gate_order(cell: Cell, weights: &Tensor, units: usize) -> Tensor {
    if !matches!(cell, Cell::Lstm { .. }) {
        return weights.clone();
    }
    weights.apply(|graph, weights| {
        let mut gates = Vec::new();
        for gate in [0, 3, 1, 2] {
            gates.push(graph.slice(weights, 1, (gate * units).into(), 1, units.into())?);
        }
        graph.concat(&gates, 1)
    })
}
