//! The elementwise part of a step, for one sequence. Each function makes short passes over a row of accumulators in
//! place, so that the activations are compiled once.

use tensorweft_graph::{Activation, Cell, DType, Direction, MapOp, Real, Recurrence};

use crate::math;
use crate::simd::{Quad, Simd};

pub struct Gates<'a, S> {
    pub simd: S,
    pub recurrence: &'a Recurrence,
    pub direction: &'a Direction,
    pub units: usize,
    /// The distance between gates in a row of accumulators.
    pub stride: usize,
    /// A GRU's candidate bias, or an LSTM's peepholes.
    pub constants: &'a [f32],
}

/// A sequence's part of the tape at one step. It is empty if none is recorded.
pub struct Tape<'a>(pub &'a mut [f32]);

impl Tape<'_> {
    fn record(&mut self, plane: usize, values: &[f32]) {
        if !self.0.is_empty() {
            self.0[plane * values.len()..][..values.len()].copy_from_slice(values);
        }
    }
}

impl<S: Simd> Gates<'_, S> {
    /// A whole step of a cell that needs one GEMM, whose results are `acc`. `inputs` are the projected ones.
    pub fn step(&self, acc: &mut [f32], inputs: &[f32], [hidden, state]: [&mut [f32]; 2], mut tape: Tape) {
        let Self { simd, units, stride, .. } = *self;
        let gate_count = self.recurrence.cell.gates();
        tape.record(gate_count, hidden);
        match self.recurrence.cell {
            Cell::Rnn => {
                self.add_inputs(acc, inputs);
                self.gate(0, &mut acc[..units]);
                hidden.copy_from_slice(&acc[..units]);
            }
            Cell::Gru { .. } => {
                self.add_inputs(acc, &inputs[..2 * units]);
                self.gate(0, &mut acc[..stride + units]);
                let (reset, candidate) = acc[stride..].split_at_mut(stride);
                add(simd, candidate, &self.constants[..units]);
                tape.record(4, &candidate[..units]);
                combine(simd, &mut candidate[..units], reset, &inputs[2 * units..], |sum, reset, input| {
                    sum * reset + input
                });
                self.interpolate(acc, hidden);
            }
            Cell::Lstm { has_peepholes, input_forget } => {
                self.add_inputs(acc, inputs);
                if !has_peepholes {
                    self.gate(0, &mut acc[..2 * stride + units]);
                }
                let mut gates = acc.chunks_mut(stride).map(|gate| &mut gate[..units]);
                let [input, output, forget, candidate] = [(); 4].map(|()| gates.next().expect("there are four"));
                let peep = |number: usize, gate: &mut [f32], state: &[f32]| {
                    if has_peepholes {
                        combine(simd, gate, &self.constants[number * units..], state, |sum, weight, seen| {
                            sum + weight * seen
                        });
                        self.gate(0, gate);
                    }
                };
                peep(0, input, state);
                peep(2, forget, state);
                self.gate(1, candidate);
                if input_forget {
                    forget.iter_mut().zip(&*input).for_each(|(forget, input)| *forget = 1.0 - input);
                }
                tape.record(5, state);
                product(simd, hidden, candidate, input);
                combine(simd, state, forget, hidden, |state, forget, added| state * forget + added);
                peep(1, output, state);
                hidden.copy_from_slice(state);
                activate(simd, self.direction.activations[2], hidden);
                tape.record(6, hidden);
                scale(simd, hidden, output);
            }
        }
        (0..gate_count).for_each(|gate| tape.record(gate, &acc[gate * stride..][..units]));
    }

    /// Opens a GRU's update and reset gates, and scales `hidden` by the second.
    pub fn reset(&self, acc: &mut [f32], inputs: &[f32], hidden: &mut [f32]) {
        self.add_inputs(acc, &inputs[..2 * self.units]);
        self.gate(0, &mut acc[..self.units]);
        self.gate(0, &mut acc[self.stride..][..self.units]);
        scale(self.simd, hidden, &acc[self.stride..]);
    }

    /// Ends a GRU's step, given its open update gate and its candidate's whole sum.
    pub fn interpolate(&self, acc: &mut [f32], hidden: &mut [f32]) {
        let (update, candidate) = acc.split_at_mut(2 * self.stride);
        self.gate(1, &mut candidate[..self.units]);
        combine(self.simd, hidden, update, candidate, |last, update, new| (1.0 - update) * new + update * last);
    }

    fn add_inputs(&self, acc: &mut [f32], inputs: &[f32]) {
        for gate in (0..4).take_while(|gate| gate * self.units < inputs.len()) {
            add(self.simd, &mut acc[gate * self.stride..], &inputs[gate * self.units..][..self.units]);
        }
    }

    fn gate(&self, activation: usize, acc: &mut [f32]) {
        if let Some(Real(limit)) = self.recurrence.clip {
            map(self.simd, acc, |sum| math::min(math::max(sum, -limit), limit));
        }
        activate(self.simd, self.direction.activations[activation], acc);
    }
}

#[inline(never)]
pub fn add<S: Simd>(simd: S, out: &mut [f32], terms: &[f32]) {
    combine(simd, out, terms, terms, |sum, term, _| sum + term);
}

#[inline(never)]
pub fn scale<S: Simd>(simd: S, out: &mut [f32], factors: &[f32]) {
    combine(simd, out, factors, factors, |x, factor, _| x * factor);
}

#[inline(never)]
pub fn product<S: Simd>(simd: S, out: &mut [f32], a: &[f32], b: &[f32]) {
    combine(simd, out, a, b, |_, a, b| a * b);
}

/// Goes as far as the shortest slice.
#[inline(always)]
pub fn combine<S: Simd>(simd: S, out: &mut [f32], a: &[f32], b: &[f32], function: impl Fn(f32, f32, f32) -> f32) {
    simd.run(
        #[inline(always)]
        || {
            for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
                *out = function(*out, a, b);
            }
        },
    );
}

#[inline(always)]
fn map<S: Simd>(simd: S, values: &mut [f32], function: impl Fn(f32) -> f32) {
    simd.run(
        #[inline(always)]
        || values.iter_mut().for_each(|x| *x = function(*x)),
    );
}

#[inline(never)]
fn activate<S: Simd>(simd: S, activation: Activation, values: &mut [f32]) {
    match activation {
        Activation::Sigmoid => simd.run(
            #[inline(always)]
            || {
                Quad::map(
                    simd,
                    None,
                    values,
                    #[inline(always)]
                    |x| math::sigmoid(x),
                )
            },
        ),
        Activation::Tanh => simd.run(
            #[inline(always)]
            || {
                Quad::map(
                    simd,
                    None,
                    values,
                    #[inline(always)]
                    |x| math::tanh(x),
                )
            },
        ),
        Activation::Relu => map(simd, values, |x| math::max(x, 0.0)),
        Activation::HardSigmoid(Real(alpha), Real(beta)) => {
            map(simd, values, |x| math::min(math::max(x * alpha + beta, 0.0), 1.0));
        }
        rare => values.iter_mut().for_each(|x| *x = rare_activation(rare, *x)),
    }
}

#[inline(never)]
fn rare_activation(activation: Activation, x: f32) -> f32 {
    let of = |op: MapOp, x: f32| op.apply(DType::F32, &[x.into()]).as_f64() as f32;
    match activation {
        Activation::Softsign => x / (x.abs() + 1.0),
        Activation::Softplus => math::max(x, 0.0) + of(MapOp::Log, of(MapOp::Exp, -x.abs()) + 1.0),
        Activation::LeakyRelu(Real(alpha)) if x < 0.0 => x * alpha,
        Activation::Elu(Real(alpha)) if x < 0.0 => (of(MapOp::Exp, x) - 1.0) * alpha,
        Activation::LeakyRelu(_) | Activation::Elu(_) => x,
        Activation::ThresholdedRelu(Real(alpha)) if alpha < x => x,
        Activation::ThresholdedRelu(_) => 0.0,
        Activation::Affine(Real(alpha), Real(beta)) => x * alpha + beta,
        Activation::ScaledTanh(Real(alpha), Real(beta)) => of(MapOp::Tanh, x * beta) * alpha,
        Activation::Sigmoid | Activation::Tanh | Activation::Relu | Activation::HardSigmoid(..) => {
            unreachable!("the usual ones are vectorised")
        }
    }
}
