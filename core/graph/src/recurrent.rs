//! The attributes and operands of [`Composite::Recurrent`](crate::Composite::Recurrent), and the equations of its cells.
//! Both follow ONNX's RNN, GRU and LSTM.

use crate::formula::*;
use crate::infer::replaced;
use crate::{Dim, Real, Value};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Recurrence {
    pub cell: Cell,
    /// One or two, which are independent of each other.
    pub directions: Vec<Direction>,
    /// Bounds the magnitude of each gate's sum, before its activation.
    pub clip: Option<Real>,
    pub has_mask: bool,
    /// Whether it also gives what its gradient needs of each step: `[time, batch, directions, Cell::taped, units]`,
    /// with zeros for a masked step.
    pub records_tape: bool,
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

/// In their order. All but `mask` have the dtype of the layer.
pub struct RecurrentGradientOperands<'a, T> {
    pub tape: &'a T,
    /// `[directions, 1, gates · units, units]`: each gate's matrix, transposed.
    pub transposed_weights: &'a T,
    /// The gradients of the layer's results.
    pub of_outputs: &'a T,
    pub of_final: &'a [T],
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

    /// The values that the tape has of each unit. They are its activated gates and the hidden state before the step.
    /// Then a GRU has what its reset gate scales, and an LSTM its last cell state and the activation of the new one.
    pub fn taped(self) -> usize {
        match self {
            Self::Rnn => 2,
            Self::Gru { .. } => 5,
            Self::Lstm { .. } => 7,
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

    pub fn gradient_operands<'a, T>(&self, all: &'a [T]) -> Option<RecurrentGradientOperands<'a, T>> {
        let [tape, transposed_weights, of_outputs, rest @ ..] = all else { return None };
        let (of_final, mask) = rest.split_at_checked(self.cell.states())?;
        let operands = RecurrentGradientOperands { tape, transposed_weights, of_outputs, of_final, mask: mask.first() };
        (mask.len() == usize::from(self.has_mask)).then_some(operands)
    }

    /// Whether its gradient is a [`Composite::RecurrentGradient`](crate::Composite::RecurrentGradient). Any other's is
    /// that of its loops.
    pub fn has_gradient_op(&self) -> bool {
        use Activation::*;
        let is_usual =
            |activation: &Activation| matches!(activation, Sigmoid | Tanh | Relu | HardSigmoid(..) | Affine(..));
        let is_plain = match self.cell {
            Cell::Rnn => true,
            Cell::Gru { linear_before_reset } => linear_before_reset,
            Cell::Lstm { has_peepholes, input_forget } => !has_peepholes && !input_forget,
        };
        let mut activations = self.directions.iter().flat_map(|direction| &direction.activations);
        is_plain && self.clip.is_none() && !self.records_tape && activations.all(is_usual)
    }

    /// Those of its gradient, given the shape of the tape.
    pub(crate) fn gradient_shapes(&self, tape: &[Dim]) -> Vec<Vec<Dim>> {
        let mut shapes = vec![[&tape[1..3], &tape[4..]].concat(); self.cell.states()];
        shapes.insert(0, replaced(tape, 3, self.cell.gates().into()));
        shapes
    }

    /// Given the shape of [`RecurrentOperands::projected`].
    pub(crate) fn result_shapes(&self, projected: &[Dim]) -> Vec<Vec<Dim>> {
        let history = [&projected[..3], &projected[4..]].concat();
        let mut shapes = vec![history[1..].to_vec(); self.cell.states()];
        shapes.insert(0, history);
        shapes.extend(self.records_tape.then(|| replaced(projected, 3, self.cell.taped().into())));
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
        self.lstm_gates(direction, sums, state, peepholes).0
    }

    /// The same, with the activated gates and the activation of the cell state.
    pub(crate) fn lstm_gates(
        &self,
        direction: usize,
        sums: &[Formula],
        state: Formula,
        peepholes: &[Formula],
    ) -> ([Formula; 2], [Formula; 5]) {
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
        let state = add(mul(&forget, state), mul(&input, &candidate));
        let output = gate(1, &state);
        let squashed = self.directions[direction].activations[2].of(state.clone());
        ([mul(&output, &squashed), state], [input, output, forget, candidate, squashed])
    }
}

impl Activation {
    /// From the gradient `g` of its result `y` to that of its operand, for one that a gradient op takes.
    pub(crate) fn back(self, y: Value, g: Formula) -> Formula {
        match self {
            Self::Sigmoid => mul(g, mul(y, sub(1.0, y))),
            Self::Tanh => mul(g, sub(1.0, mul(y, y))),
            Self::Relu => select(less(0.0, y), g, 0.0),
            Self::HardSigmoid(Real(alpha), _) => select(and(less(0.0, y), less(y, 1.0)), mul(g, f64::from(alpha)), 0.0),
            Self::Affine(Real(alpha), _) => mul(g, f64::from(alpha)),
            other => unreachable!("{other:?} has no gradient op"),
        }
    }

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
