//! The elementwise part of a step, for the unit that a thread owns.

use tensorweft_compiler::Access;
use tensorweft_graph::{Activation, Cell, DType, MapOp, Real, RecurrentOperands};

use super::Thread;
use crate::ir::Val;
use crate::library::map::apply;

/// The next states, and the values for the tape.
type Step<'b> = (Vec<Val<'b>>, Vec<Val<'b>>);

pub(super) struct Gates<'a, 'b> {
    thread: &'a Thread<'a, 'b>,
    pub(super) operands: RecurrentOperands<'a, Access>,
    candidate_bias: Option<Val<'b>>,
    peepholes: Option<[Val<'b>; 3]>,
}

impl<'a, 'b> Gates<'a, 'b> {
    pub(super) fn new(thread: &'a Thread<'a, 'b>) -> Self {
        let Thread { cx, recurrence, direction, unit, .. } = thread;
        let operands = recurrence.operands(thread.operands).expect("the graph checked the operands");
        let peepholes = |all| [0, 1, 2].map(|gate| thread.load(all, &[*direction, cx.b.u32(gate), *unit]));
        Self {
            thread,
            candidate_bias: operands.candidate_bias.map(|bias| thread.load(bias, &[*direction, *unit])),
            peepholes: operands.peepholes.map(peepholes),
            operands,
        }
    }

    /// The projected input of each gate.
    pub(super) fn inputs(&self, time: Val<'b>) -> Vec<Val<'b>> {
        let Thread { cx, recurrence, direction, row, unit, .. } = self.thread;
        let input = |gate| self.thread.load(self.operands.projected, &[time, *row, *direction, cx.b.u32(gate), *unit]);
        (0..recurrence.cell.gates() as u32).map(input).collect()
    }

    pub(super) fn open(&self, sum: Val<'b>) -> Val<'b> {
        self.activate(0, self.clipped(sum))
    }

    /// A GRU's next state, update gate and candidate, from the sums of the last two.
    pub(super) fn interpolate(&self, update: Val<'b>, candidate: Val<'b>, hidden: Val<'b>) -> [Val<'b>; 3] {
        let update = self.open(update);
        let candidate = self.activate(1, self.clipped(candidate));
        [(-update + 1.0) * candidate + update * hidden, update, candidate]
    }

    /// With `linear_before_reset`.
    pub(super) fn gru(&self, inputs: &[Val<'b>], recurrent: &[Val<'b>], hidden: Val<'b>) -> Step<'b> {
        let recalled = recurrent[2] + self.candidate_bias.expect("such a GRU has one");
        let reset = self.open(inputs[1] + recurrent[1]);
        let [next, update, candidate] =
            self.interpolate(inputs[0] + recurrent[0], inputs[2] + reset * recalled, hidden);
        (vec![next], vec![update, reset, candidate, hidden, recalled])
    }

    pub(super) fn lstm(&self, inputs: &[Val<'b>], recurrent: &[Val<'b>], hidden: Val<'b>, state: Val<'b>) -> Step<'b> {
        let gate = |number: usize, seen: Val<'b>| {
            let sum = inputs[number] + recurrent[number];
            self.open(self.peepholes.map_or(sum, |weights| sum + weights[number] * seen))
        };
        let input = gate(0, state);
        let forget = match self.thread.recurrence.cell {
            Cell::Lstm { input_forget: true, .. } => -input + 1.0,
            _ => gate(2, state),
        };
        let candidate = self.activate(1, self.clipped(inputs[3] + recurrent[3]));
        let next_state = forget * state + input * candidate;
        let output = gate(1, next_state);
        let squashed = self.activate(2, next_state);
        (vec![output * squashed, next_state], vec![input, output, forget, candidate, hidden, state, squashed])
    }

    fn clipped(&self, sum: Val<'b>) -> Val<'b> {
        self.thread.recurrence.clip.map_or(sum, |Real(limit)| clamp(sum, -limit, limit))
    }

    fn activate(&self, number: usize, x: Val<'b>) -> Val<'b> {
        let directions = &self.thread.recurrence.directions;
        self.thread.by_direction(|direction| activate(directions[direction].activations[number], x))
    }
}

fn map<'b>(op: MapOp, operands: &[Val<'b>]) -> Val<'b> {
    apply(op, DType::F32, operands)
}

fn clamp(x: Val<'_>, low: f32, high: f32) -> Val<'_> {
    map(MapOp::Min, &[map(MapOp::Max, &[x, x.builder.f32(low)]), x.builder.f32(high)])
}

fn activate(activation: Activation, x: Val<'_>) -> Val<'_> {
    let zero = x.builder.f32(0.0);
    let is_negative = map(MapOp::Less, &[x, zero]);
    match activation {
        Activation::Sigmoid => map(MapOp::Sigmoid, &[x]),
        Activation::Tanh => map(MapOp::Tanh, &[x]),
        Activation::Relu => map(MapOp::Max, &[x, zero]),
        Activation::Softsign => map(MapOp::Div, &[x, x.abs() + 1.0]),
        Activation::Softplus => map(MapOp::Max, &[x, zero]) + map(MapOp::Log, &[map(MapOp::Exp, &[-x.abs()]) + 1.0]),
        Activation::LeakyRelu(Real(alpha)) => is_negative.select(x * alpha, x),
        Activation::ThresholdedRelu(Real(alpha)) => map(MapOp::Less, &[x.builder.f32(alpha), x]).select(x, zero),
        Activation::Elu(Real(alpha)) => is_negative.select((map(MapOp::Exp, &[x]) - 1.0) * alpha, x),
        Activation::Affine(Real(alpha), Real(beta)) => x * alpha + beta,
        Activation::ScaledTanh(Real(alpha), Real(beta)) => map(MapOp::Tanh, &[x * beta]) * alpha,
        Activation::HardSigmoid(Real(alpha), Real(beta)) => clamp(x * alpha + beta, 0.0, 1.0),
    }
}
