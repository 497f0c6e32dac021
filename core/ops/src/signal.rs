//! Fourier transforms, and the windows and filter banks that go with them.
//!
//! A signal's last axis holds its parts: one for a real signal, and two for a complex one.

use std::f64::consts::TAU;

use tensorweft_graph::formula::{add, cast, div, mul};
use tensorweft_graph::{Array, Bytes, DType, Dim, Error, Graph, Op, Result, Scalar, Value};

use crate::check::{axis_size, invalid, known, shape_of_rank};
use crate::precision::{narrow, widen};

/// The most elements of a table. A transform is a matmul with its matrix, which this allows up to a length of 4,096, or
/// 8,190 for a one-sided one.
const MAX_TABLE: usize = 1 << 26;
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
        let half = length / 2 + 1;
        let to_real = inverse && onesided;
        let samples = samples.min(if to_real { half } else { length });
        let bins = if onesided && !inverse { half } else { length };
        let result_parts = if to_real { 1 } else { 2 };
        let columns = bins * result_parts;

        let wide = widen(graph, x)?;
        let twiddles: Vec<[f64; 2]> = (0..length).map(|part| twiddle(part, length)).collect();
        let matrix = table(graph, graph.dtype(wide), &[samples * parts, columns], |at| {
            let (row, column) = (at / columns, at % columns);
            let (sample, bin) = (row / parts, column / result_parts);
            let [cosine, sine] = twiddles[sample * bin % length];
            let sine = if inverse { sine } else { -sine };
            // Each bin between the first and the middle also stands for its mirror image.
            let copies = if to_real && sample > 0 && 2 * sample < length { 2.0 } else { 1.0 };
            [[cosine, sine], [-sine, cosine]][row % parts][column % result_parts] * copies
        })?;
        let used = graph.slice(wide, outer.len(), Dim::ZERO, 1, samples.into())?;
        let rows = graph.reshape(used, &[outer.iter().product(), (samples * parts).into()])?;
        let sums = graph.matmul(rows, matrix)?;
        let result = narrow(graph, if inverse { div(sums, length as f64) } else { sums.into() }, x)?;
        graph.reshape(result, &[outer, &[bins.into(), result_parts.into()]].concat())
    }
}

/// The cosine and sine of `part / whole` of a turn, exact at the quarters.
fn twiddle(part: usize, whole: usize) -> [f64; 2] {
    let (sine, cosine) = (TAU * part as f64 / whole as f64).sin_cos();
    if (4 * part).is_multiple_of(whole) { [cosine.round(), sine.round()] } else { [cosine, sine] }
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

fn table(graph: &mut Graph, dtype: DType, shape: &[usize], element: impl Fn(usize) -> f64) -> Result<Value> {
    let len = shape.iter().try_fold(1usize, |len, &size| len.checked_mul(size)).filter(|&len| len <= MAX_TABLE);
    let Some(len) = len else {
        let message = format!("a table of {shape:?}, past {MAX_TABLE} elements, is not supported");
        return Err(Error::unsupported(message).with_help("use a shorter transform"));
    };
    graph.reserve_table(len, dtype.size())?;
    let array = match dtype {
        DType::F32 => {
            Array::from_bytes(dtype, shape.to_vec(), Bytes::new(Vec::from_iter((0..len).map(|at| element(at) as f32))))
        }
        _ => Array::from_scalars(dtype, shape, (0..len).map(element).map(Scalar::from)),
    };
    Ok(graph.constant(array?))
}

fn positive(what: &str, size: &Dim) -> Result<usize> {
    match usize::try_from(known(what, size)?) {
        Ok(size @ 1..=MAX_LENGTH) => Ok(size),
        _ => invalid(format!("{what} is {size}, and must be from 1 to {MAX_LENGTH}")),
    }
}
