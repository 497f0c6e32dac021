//! Fourier transforms, and the windows and filter banks that go with them.
//!
//! A signal's last axis holds its parts: one for a real signal, and two for a complex one.

use std::f64::consts::TAU;

use tensorweft_graph::formula::{add, cast, div, mul};
use tensorweft_graph::{DType, Dim, Graph, Op, Result, Value};

use crate::check::{axis_size, invalid, known, shape_of_rank};
use crate::fft::{Fft, twiddle};
use crate::precision::{narrow, widen};
use crate::table::table;

/// The most elements of the matrix of a transform that is one matmul. Past that an FFT is quicker.
const MAX_MATRIX: usize = 1 << 19;
/// Of a transform, a window or a step, and of a list of bands.
const MAX_LENGTH: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct DftOptions {
    /// The signal is cut, or padded with zeros, to this length. By default it is taken whole.
    pub length: Option<Dim>,
    pub inverse: bool,
    /// Whether the signal is real, and its spectrum holds only the `length / 2 + 1` bins that are not mirror images.
    pub onesided: bool,
}

#[derive(Clone, Debug)]
pub struct StftOptions {
    /// From the start of one frame to that of the next.
    pub hop_length: Dim,
    /// By default, the length of the window, or else of the signal.
    pub frame_length: Option<Dim>,
    /// As for a DFT.
    pub onesided: bool,
}

#[derive(Clone, Debug)]
pub struct MelOptions {
    pub bands: Dim,
    pub dft_length: Dim,
    pub sample_rate: Dim,
    pub lowest_hertz: f64,
    pub highest_hertz: f64,
}

/// The discrete Fourier transform along `axis`.
pub fn dft(graph: &mut Graph, x: Value, axis: usize, options: &DftOptions) -> Result<Value> {
    let DftOptions { inverse, onesided, .. } = *options;
    let size = axis_size(graph, x, axis)?;
    let last = graph.rank(x) - 1;
    if axis == last {
        return invalid("the last axis holds the real and imaginary parts, and cannot be transformed");
    }
    let length = match &options.length {
        Some(length) => length.clone(),
        None if inverse && onesided => (size - 1) * 2,
        None => size,
    };
    let transform = Transform { length: positive("the transform's length", &length)?, inverse, onesided };
    let moved = graph.move_axis(x, axis, last - 1)?;
    let transformed = transform.apply(graph, moved)?;
    graph.move_axis(transformed, last - 1, axis)
}

/// The short-time Fourier transform of `signal[batch, samples, parts]`, or of a real `signal[batch, samples]`, as
/// `[batch, frames, bins, 2]`. The signal is not padded.
pub fn stft(graph: &mut Graph, signal: Value, window: Option<Value>, options: &StftOptions) -> Result<Value> {
    let hop = positive("the hop length", &options.hop_length)?;
    let signal = if graph.rank(signal) == 2 { graph.unsqueeze(signal, 2)? } else { signal };
    let [_, samples, _] = shape_of_rank(graph, signal)?;
    let length = match (&options.frame_length, window) {
        (Some(length), _) => length.clone(),
        (None, Some(window)) => graph.ty(window).count(),
        (None, None) => samples.clone(),
    };
    let transform =
        Transform { length: positive("the frame's length", &length)?, inverse: false, onesided: options.onesided };
    if !graph.assume_at_most(&length, &samples) {
        return invalid(format!("a frame has {length} samples, and the signal only {samples}"));
    }
    let frame_numbers = graph.push(Op::Iota((samples - &length).div_floor(&hop.into()) + 1), &[])?;
    let frame_numbers = graph.unsqueeze(frame_numbers, 1)?;
    let within = graph.push(Op::Iota(length.clone()), &[])?;
    let positions = graph.formula(add(mul(frame_numbers, hop as f64), within))?;
    let frames = graph.take(signal, positions, 1)?;
    let mut frames = widen(graph, frames)?;
    if let Some(window) = window {
        if !graph.assume_equal(&graph.ty(window).count(), &length) {
            return invalid(format!("the window is {}, and a frame has {length} samples", graph.ty(window)));
        }
        let window = graph.reshape(window, &[length, Dim::ONE])?;
        frames = graph.formula(mul(frames, cast(window, graph.dtype(frames))))?;
    }
    let spectra = transform.apply(graph, frames)?;
    narrow(graph, spectra.into(), signal)
}

struct Transform {
    length: usize,
    inverse: bool,
    onesided: bool,
}

impl Transform {
    /// `x` is `[.., samples, parts]`. Samples past the length are dropped, and missing ones are zero.
    fn apply(&self, graph: &mut Graph, x: Value) -> Result<Value> {
        let Self { length, inverse, onesided } = *self;
        if !graph.dtype(x).is_float() {
            return invalid(format!("a Fourier transform takes floats, not {}", graph.dtype(x)));
        }
        let shape = graph.shape(x).to_vec();
        let (outer, signal) = shape.split_at(shape.len() - 2);
        let samples = known("the signal's length", &signal[0])?.min(length as i64);
        let samples = positive("the signal's length", &samples.into())?;
        let (allowed, described): (&[i64], _) = match (onesided, inverse) {
            (false, _) => (&[1, 2], "a real or complex signal, with a last axis of 1 or 2"),
            (true, false) => (&[1], "a real signal, with a last axis of 1"),
            (true, true) => (&[2], "a complex spectrum, with a last axis of 2"),
        };
        let parts = known("the signal's last axis", &signal[1])?;
        if !allowed.contains(&parts) {
            return invalid(format!("this transform takes {described}, not {parts}"));
        }
        let parts = parts as usize;
        let samples = samples.min(if self.is_to_real() { length / 2 + 1 } else { length });
        let [bins, result_parts] = self.result_shape();

        let wide = widen(graph, x)?;
        let used = graph.slice(wide, outer.len(), Dim::ZERO, 1, samples.into())?;
        let rows = graph.reshape(used, &[outer.iter().product(), samples.into(), parts.into()])?;
        let sums = match (samples * parts).saturating_mul(bins * result_parts) <= MAX_MATRIX {
            true => self.by_matmul(graph, rows, samples, parts)?,
            false => self.by_fft(graph, rows, samples, parts)?,
        };
        let result = narrow(graph, if inverse { div(sums, length as f64) } else { sums.into() }, x)?;
        graph.reshape(result, &[outer, &[bins.into(), result_parts.into()]].concat())
    }

    fn is_to_real(&self) -> bool {
        self.inverse && self.onesided
    }

    /// Its bins and their parts.
    fn result_shape(&self) -> [usize; 2] {
        let bins = if self.onesided && !self.inverse { self.length / 2 + 1 } else { self.length };
        [bins, if self.is_to_real() { 1 } else { 2 }]
    }

    /// In a one-sided spectrum, each bin between the first and the middle also stands for its mirror image.
    fn copies(&self, sample: usize) -> f64 {
        if self.is_to_real() && sample > 0 && 2 * sample < self.length { 2.0 } else { 1.0 }
    }

    /// `x` is `[rows, samples, parts]`, here and in the next.
    fn by_matmul(&self, graph: &mut Graph, x: Value, samples: usize, parts: usize) -> Result<Value> {
        let [bins, result_parts] = self.result_shape();
        let columns = bins * result_parts;
        let twiddles: Vec<[f64; 2]> = (0..self.length).map(|part| twiddle(part, self.length)).collect();
        let matrix = table(graph, graph.dtype(x), &[samples * parts, columns], |at| {
            let (row, column) = (at / columns, at % columns);
            let (sample, bin) = (row / parts, column / result_parts);
            let [cosine, sine] = twiddles[sample * bin % self.length];
            let sine = if self.inverse { sine } else { -sine };
            [[cosine, sine], [-sine, cosine]][row % parts][column % result_parts] * self.copies(sample)
        })?;
        let rows = graph.reshape(x, &[graph.shape(x)[0].clone(), (samples * parts).into()])?;
        graph.matmul(rows, matrix)
    }

    fn by_fft(&self, graph: &mut Graph, x: Value, samples: usize, parts: usize) -> Result<Value> {
        let mut signal = graph.transpose(x)?;
        if self.is_to_real() {
            let copies = table(graph, graph.dtype(x), &[samples], |sample| self.copies(sample))?;
            signal = graph.formula(mul(signal, copies))?;
        }
        let zero = graph.scalar(graph.dtype(x), 0);
        signal = graph.pad(signal, 2, Dim::ZERO, (self.length - samples).into(), zero)?;
        let fft = Fft { length: self.length, inverse: self.inverse };
        if self.onesided && !self.inverse && parts == 1 && self.length.is_multiple_of(2) {
            let reals = graph.squeeze(signal, &[1])?;
            return fft.of_reals(graph, reals).and_then(|spectra| graph.transpose(spectra));
        }
        signal = graph.pad(signal, 1, Dim::ZERO, (2 - parts).into(), zero)?;
        let spectra = fft.apply(graph, signal)?;
        let [bins, result_parts] = self.result_shape();
        let kept = graph.slice(spectra, 2, Dim::ZERO, 1, bins.into())?;
        let kept = graph.slice(kept, 1, Dim::ZERO, 1, result_parts.into())?;
        graph.transpose(kept)
    }
}

/// The sum of `terms[k] · cos(k · angle)` over one turn; Hann's terms are `[0.5, -0.5]`. A `periodic` window stops one
/// sample short of the turn's end, and any other is symmetric.
pub fn cosine_window(graph: &mut Graph, terms: &[f64], size: &Dim, periodic: bool, dtype: DType) -> Result<Value> {
    let size = positive("the window's size", size)?;
    let period = (size - usize::from(!periodic)) as f64;
    let element = |at| (0..).zip(terms).map(|(k, term)| term * (f64::from(k) * TAU * at as f64 / period).cos()).sum();
    table(graph, dtype, &[size], element)
}

/// The `[bins, bands]` triangular filters that take a one-sided spectrum to the mel scale. Their edges lie on bins.
pub fn mel_weights(graph: &mut Graph, options: &MelOptions, dtype: DType) -> Result<Value> {
    let MelOptions { lowest_hertz: lowest, highest_hertz: highest, .. } = *options;
    let bands = positive("the number of mel bands", &options.bands)?;
    let length = positive("the transform's length", &options.dft_length)?;
    let rate = positive("the sample rate", &options.sample_rate)? as f64;
    let nyquist = rate / 2.0;
    if !(0.0 <= lowest && lowest <= highest && highest <= nyquist) {
        return invalid(format!("{lowest} to {highest} Hz is not a range within the {nyquist} Hz of the spectrum"));
    }
    // Equal steps of mel are equal ratios of 700 + hertz.
    let ratio = (700.0 + highest) / (700.0 + lowest);
    let edge = |number: usize| {
        let hertz = lowest + (700.0 + lowest) * (ratio.powf(number as f64 / (bands + 2) as f64) - 1.0);
        ((length + 1) as f64 * hertz / rate).floor()
    };
    let edges: Vec<f64> = (0..bands + 2).map(edge).collect();
    table(graph, dtype, &[length / 2 + 1, bands], |at| {
        let bin = (at / bands) as f64;
        let [left, peak, right] = [0, 1, 2].map(|step| edges[at % bands + step]);
        let slope = if bin < peak { (bin - left) / (peak - left) } else { (right - bin) / (right - peak) };
        if bin == peak { 1.0 } else { slope.max(0.0) }
    })
}

fn positive(what: &str, size: &Dim) -> Result<usize> {
    match usize::try_from(known(what, size)?) {
        Ok(size @ 1..=MAX_LENGTH) => Ok(size),
        _ => invalid(format!("{what} is {size}, and must be from 1 to {MAX_LENGTH}")),
    }
}
