//! The attributes and operands of [`Composite::Recurrent`](crate::Composite::Recurrent), and the equations of its cells.
//! Both follow ONNX's RNN, GRU and LSTM.

use crate::formula::*;
use crate::{Dim, Real};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Recurrence {
    pub cell: Cell,
    /// One or two, which are independent of each other.
    pub directions: Vec<Direction>,
    /// Bounds the magnitude of each gate's sum, before its activation.
    pub clip: Option<Real>,
    pub has_mask: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cell {
    Rnn,
    /// Its gates are update, reset and candidate.
    Gru {
        /// Whether the reset gate scales the candidate's matmul, and not the state that goes into it.
        linear_before_reset: bool,
    },
    /// Its gates are input, output, forget and candidate.
    Lstm {
        has_peepholes: bool,
        /// Whether the forget gate is one minus the input gate.
        input_forget: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Direction {
    /// Whether it takes the last time step first.
    pub reverse: bool,
    /// Of the gates, of the candidate, and of an LSTM's cell state. A cell uses as many as it needs.
    pub activations: [Activation; 3],
}

/// Parameters are ONNX's alpha and beta.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activation {
    Sigmoid,
    Tanh,
    Relu,
    Softsign,
    Softplus,
    LeakyRelu(Real),
    ThresholdedRelu(Real),
    Elu(Real),
    Affine(Real, Real),
    ScaledTanh(Real, Real),
    HardSigmoid(Real, Real),
}

/// In their order. All but `mask` are f32, or all f64, and the number of units is known.
pub struct RecurrentOperands<'a, T> {
    /// `[time, batch, directions, gates, units]`: what the input and the biases add to each gate's sum.
    pub projected: &'a T,
    /// `[directions, gates, units, units]`: the matrix by which the hidden state is multiplied, for each gate.
    pub weights: &'a T,
    /// `[batch, directions, units]` each: the initial hidden state, and an LSTM's initial cell state.
    pub initial: &'a [T],
    /// `[directions, units]`, with `linear_before_reset`: added to the candidate's matmul before the reset.
    pub candidate_bias: Option<&'a T>,
    /// `[directions, 3, units]`, for the input, output and forget gates.
    pub peepholes: Option<&'a T>,
    /// i32 `[time, batch]`. A step where it is zero leaves the sequence's states as they are.
    pub mask: Option<&'a T>,
}

impl Cell {
    /// A GRU whose step is two matmuls, of which the second needs the result of the first.
    pub const RESET_FIRST_GRU: Self = Self::Gru { linear_before_reset: false };

    pub fn gates(self) -> usize {
        match self {
            Self::Rnn => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }

    pub fn states(self) -> usize {
        if matches!(self, Self::Lstm { .. }) { 2 } else { 1 }
    }
}

impl Recurrence {
    /// Names the operands, if there are as many as it takes.
    pub fn operands<'a, T>(&self, all: &'a [T]) -> Option<RecurrentOperands<'a, T>> {
        let [projected, weights, rest @ ..] = all else { return None };
        let (initial, rest) = rest.split_at_checked(self.cell.states())?;
        let mut rest = rest.iter();
        let mut next_if = |wanted: bool| if wanted { rest.next().map(Some) } else { Some(None) };
        let candidate_bias = next_if(self.cell == Cell::Gru { linear_before_reset: true })?;
        let peepholes = next_if(matches!(self.cell, Cell::Lstm { has_peepholes: true, .. }))?;
        let mask = next_if(self.has_mask)?;
        let operands = RecurrentOperands { projected, weights, initial, candidate_bias, peepholes, mask };
        rest.next().is_none().then_some(operands)
    }

    /// Given the shape of [`RecurrentOperands::projected`].
    pub(crate) fn result_shapes(&self, projected: &[Dim]) -> Vec<Vec<Dim>> {
        let history = [&projected[..3], &projected[4..]].concat();
        let mut shapes = vec![history[1..].to_vec(); self.cell.states()];
        shapes.insert(0, history);
        shapes
    }

    /// Activation `number` of a direction, applied to a gate's clipped `sum`.
    pub(crate) fn gate(&self, direction: usize, number: usize, sum: Formula) -> Formula {
        let clipped = match self.clip {
            Some(Real(limit)) => min(max(sum, f64::from(-limit)), f64::from(limit)),
            None => sum,
        };
        self.directions[direction].activations[number].of(clipped)
    }

    /// An LSTM's next hidden state and cell state, from the sum of each gate and the last cell state.
    pub fn lstm_step(&self, direction: usize, sums: &[Formula], state: Formula, peepholes: &[Formula]) -> [Formula; 2] {
        let gate = |number: usize, seen: &Formula| {
            let sum =
                peepholes.get(number).map_or(sums[number].clone(), |weight| add(&sums[number], mul(weight, seen)));
            self.gate(direction, 0, sum)
        };
        let input = gate(0, &state);
        let forget = match self.cell {
            Cell::Lstm { input_forget: true, .. } => sub(1.0, &input),
            _ => gate(2, &state),
        };
        let candidate = self.gate(direction, 1, sums[3].clone());
        let state = add(mul(forget, state), mul(input, candidate));
        let hidden = mul(gate(1, &state), self.directions[direction].activations[2].of(state.clone()));
        [hidden, state]
    }
}

impl Activation {
    fn of(self, x: Formula) -> Formula {
        let number = |parameter: Real| f64::from(parameter.0);
        match self {
            Self::Sigmoid => sigmoid(x),
            Self::Tanh => tanh(x),
            Self::Relu => max(x, 0.0),
            Self::Softsign => div(&x, add(abs(&x), 1.0)),
            Self::Softplus => add(max(&x, 0.0), log(add(exp(neg(abs(&x))), 1.0))),
            Self::LeakyRelu(alpha) => select(less(&x, 0.0), mul(&x, number(alpha)), &x),
            Self::ThresholdedRelu(alpha) => select(less(number(alpha), &x), &x, 0.0),
            Self::Elu(alpha) => select(less(&x, 0.0), mul(sub(exp(&x), 1.0), number(alpha)), &x),
            Self::Affine(alpha, beta) => add(mul(x, number(alpha)), number(beta)),
            Self::ScaledTanh(alpha, beta) => mul(tanh(mul(x, number(beta))), number(alpha)),
            Self::HardSigmoid(alpha, beta) => min(max(Self::Affine(alpha, beta).of(x), 0.0), 1.0),
        }
    }
}
