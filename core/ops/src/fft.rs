//! The FFT, as matmuls with small DFT matrices, so that it runs and is differentiated on every device.
//!
//! A signal is `[rows, 2, samples]`: its real parts, and then its imaginary parts. Cooley and Tukey's method splits a
//! length by its factors, and Bluestein's takes one that has no small factor.

use std::f64::consts::TAU;

use tensorweft_graph::formula::{add, mul};
use tensorweft_graph::{Dim, Graph, Op, Result, Value, dims};

use crate::table::table;

/// The longest transform that is one matmul by choice, and for want of a factor.
const RADIX: usize = 32;
const MAX_RADIX: usize = 512;

type Complex = [f64; 2];

/// The cosine and sine of `part / whole` of a turn, exact at the quarters.
pub fn twiddle(part: usize, whole: usize) -> Complex {
    let (sine, cosine) = (TAU * part as f64 / whole as f64).sin_cos();
    if (4 * part).is_multiple_of(whole) { [cosine.round(), sine.round()] } else { [cosine, sine] }
}

/// An inverse transform is not divided by its length.
#[derive(Clone, Copy)]
pub struct Fft {
    pub length: usize,
    pub inverse: bool,
}

impl Fft {
    pub fn apply(self, graph: &mut Graph, x: Value) -> Result<Value> {
        let length = self.length;
        let divides = |factor: &usize| length.is_multiple_of(*factor);
        match (2..=RADIX).rfind(divides).or((RADIX..=MAX_RADIX).find(divides)) {
            Some(radix) if radix < length && length > 2 * RADIX => self.cooley_tukey(graph, x, radix),
            None if length > MAX_RADIX => self.bluestein(graph, x),
            _ => {
                let shape = graph.shape(x).to_vec();
                let rows = graph.reshape(x, &[shape[0].clone(), (2 * length).into()])?;
                let matrix = self.matrix(graph, x).and_then(|matrix| graph.transpose(matrix))?;
                graph.matmul(rows, matrix).and_then(|spectra| graph.reshape(spectra, &shape))
            }
        }
    }

    /// The first `length / 2 + 1` bins of real `[rows, length]`, whose even and odd samples go through one transform of
    /// half the length.
    pub fn of_reals(self, graph: &mut Graph, x: Value) -> Result<Value> {
        let half = self.length / 2;
        let pairs = graph.reshape(x, &[graph.shape(x)[0].clone(), half.into(), 2.into()])?;
        let packed = graph.transpose(pairs)?;
        let spectra = Self { length: half, ..self }.apply(graph, packed)?;
        let first = graph.slice(spectra, 2, Dim::ZERO, 1, Dim::ONE)?;
        let periodic = graph.push(Op::Concat { axis: 2 }, &[spectra, first])?;
        let mirrored = graph.flip(periodic, 2)?;
        let signs = table(graph, graph.dtype(x), &[2, 1], |part| [1.0, -1.0][part])?;
        let conjugate = graph.formula(mul(mirrored, signs))?;
        // (1 ∓ i · root) / 2
        let weight = |bin: usize, sign: f64| [0.5 + sign * self.root(bin)[1] / 2.0, -sign * self.root(bin)[0] / 2.0];
        let direct = times(graph, periodic, &[half + 1], |bin| weight(bin, 1.0))?;
        let reflected = times(graph, conjugate, &[half + 1], |bin| weight(bin, -1.0))?;
        graph.formula(add(direct, reflected))
    }

    fn root(self, power: usize) -> Complex {
        let [cosine, sine] = twiddle(power % self.length, self.length);
        [cosine, if self.inverse { sine } else { -sine }]
    }

    /// Takes a column of both parts to its spectrum.
    fn matrix(self, graph: &mut Graph, like: Value) -> Result<Value> {
        let length = self.length;
        table(graph, graph.dtype(like), &[2 * length, 2 * length], |at| {
            let (row, column) = (at / (2 * length), at % (2 * length));
            rotation(self.root((row % length) * (column % length)))[row / length][column / length]
        })
    }

    fn cooley_tukey(self, graph: &mut Graph, x: Value, radix: usize) -> Result<Value> {
        let rows = graph.shape(x)[0].clone();
        let rest = self.length / radix;
        let each_row = |sizes: &[usize]| [vec![rows.clone()], dims(sizes)].concat();

        let columns = graph.reshape(x, &each_row(&[2 * radix, rest]))?;
        let matrix = Self { length: radix, ..self }.matrix(graph, x)?;
        // Each bin's two parts are put side by side, as a shorter signal.
        let matrix = graph.reshape(matrix, &dims(&[2, radix, 2 * radix]))?;
        let matrix = graph.permute(matrix, &[1, 0, 2])?;
        let matrix = graph.reshape(matrix, &dims(&[2 * radix, 2 * radix]))?;
        let partial = graph.matmul(matrix, columns)?;
        let partial = graph.reshape(partial, &each_row(&[radix, 2, rest]))?;
        let spectra = if rest <= RADIX {
            self.last_stage(graph, partial, radix)?
        } else {
            let turned = times(graph, partial, &[radix, rest], |at| self.root(at / rest * (at % rest)))?;
            let shorter = graph.reshape(turned, &[&rows * radix, 2.into(), rest.into()])?;
            Self { length: rest, ..self }.apply(graph, shorter)?
        };
        let spectra = graph.reshape(spectra, &each_row(&[radix, 2, rest]))?;
        let in_order = graph.permute(spectra, &[0, 2, 3, 1])?;
        graph.reshape(in_order, &each_row(&[2, self.length]))
    }

    /// Transforms `[rows, radix, 2, rest]` by a matrix for each of `radix`, which has its twiddle factors in it.
    fn last_stage(self, graph: &mut Graph, x: Value, radix: usize) -> Result<Value> {
        let rest = self.length / radix;
        let side = 2 * rest;
        let roots: Vec<Complex> = (0..self.length).map(|power| self.root(power)).collect();
        let matrices = table(graph, graph.dtype(x), &[radix, side, side], |at| {
            let (matrix, row, column) = (at / (side * side), at / side % side, at % side);
            let bin = matrix + radix * (column % rest);
            rotation(roots[row % rest * bin % self.length])[column / rest][row / rest]
        })?;
        let signals = graph.reshape(x, &[graph.shape(x)[0].clone(), radix.into(), side.into()])?;
        let signals = graph.permute(signals, &[1, 0, 2])?;
        let spectra = graph.matmul(signals, matrices)?;
        graph.permute(spectra, &[1, 0, 2])
    }

    /// A convolution with a chirp, by transforms of a power of two.
    fn bluestein(self, graph: &mut Graph, x: Value) -> Result<Value> {
        let length = self.length;
        let padded_length = (2 * length - 1).next_power_of_two();
        let halves = Self { length: 2 * length, ..self };
        let chirp = |at: usize| halves.root(((at as u64).pow(2) % halves.length as u64) as usize);
        let filter = |at: usize| match at.min(padded_length - at) {
            distance if distance < length => [chirp(distance)[0], -chirp(distance)[1]],
            _ => [0.0; 2],
        };
        let response = spectrum_of(&(0..padded_length).map(filter).collect::<Vec<_>>());

        let zero = graph.scalar(graph.dtype(x), 0);
        let chirped = times(graph, x, &[length], chirp)?;
        let padded = graph.pad(chirped, 2, Dim::ZERO, (padded_length - length).into(), zero)?;
        let spectra = Self { length: padded_length, inverse: false }.apply(graph, padded)?;
        let filtered =
            times(graph, spectra, &[padded_length], |at| response[at].map(|part| part / padded_length as f64))?;
        let convolved = Self { length: padded_length, inverse: true }.apply(graph, filtered)?;
        let kept = graph.slice(convolved, 2, Dim::ZERO, 1, length.into())?;
        times(graph, kept, &[length], chirp)
    }
}

/// The matrix that multiplies a column of two parts by this number.
fn rotation([cosine, sine]: Complex) -> [[f64; 2]; 2] {
    [[cosine, -sine], [sine, cosine]]
}

/// Multiplies each sample with its `factor`. The factors are a row, or a row for each signal along the axis before the
/// parts.
fn times(graph: &mut Graph, x: Value, shape: &[usize], factor: impl Fn(usize) -> Complex) -> Result<Value> {
    let factors: Vec<Complex> = (0..shape.iter().product()).map(factor).collect();
    let (signals, length) = (&shape[..shape.len() - 1], shape[shape.len() - 1]);
    let reals = table(graph, graph.dtype(x), &[signals, &[1, length]].concat(), |at| factors[at][0])?;
    let imaginaries = table(graph, graph.dtype(x), &[signals, &[2, length]].concat(), |at| {
        [-1.0, 1.0][at / length % 2] * factors[at / (2 * length) * length + at % length][1]
    })?;
    let swapped = graph.flip(x, graph.rank(x) - 2)?;
    graph.formula(add(mul(x, reals), mul(swapped, imaginaries)))
}

/// The forward transform of constants, whose number is a power of two.
fn spectrum_of(signal: &[Complex]) -> Vec<Complex> {
    if signal.len() == 1 {
        return signal.to_vec();
    }
    let every_other = |first: usize| signal[first..].iter().copied().step_by(2).collect::<Vec<_>>();
    let mut even = spectrum_of(&every_other(0));
    let mut odd = spectrum_of(&every_other(1));
    for (bin, (even, odd)) in even.iter_mut().zip(&mut odd).enumerate() {
        let [cosine, sine] = twiddle(bin, signal.len());
        let turned = [odd[0] * cosine + odd[1] * sine, odd[1] * cosine - odd[0] * sine];
        *odd = [even[0] - turned[0], even[1] - turned[1]];
        *even = [even[0] + turned[0], even[1] + turned[1]];
    }
    even.extend(odd);
    even
}
