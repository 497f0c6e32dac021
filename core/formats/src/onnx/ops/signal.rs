//! Fourier transforms, and the windows and filter banks that go with them.

use std::f64::consts::TAU;

use tensorweft_graph::{Array, Bytes, Scalar};

use super::prelude::*;

/// The most elements of a table that the import computes. A transform is a matmul with its matrix, which this allows
/// up to a length of 4,096, or 8,190 for a one-sided one.
const MAX_TABLE: usize = 1 << 26;
/// Of a transform, a window or a step, and of a list of bands.
const MAX_LENGTH: usize = 1 << 20;

fn table(cx: &mut Context, dtype: DType, shape: &[usize], element: impl Fn(usize) -> f64) -> ImportResult<Value> {
    let len = shape.iter().try_fold(1usize, |len, &size| len.checked_mul(size)).filter(|&len| len <= MAX_TABLE);
    let Some(len) = len else { return unsupported(format_args!("a table of {shape:?}, past {MAX_TABLE} elements,")) };
    cx.tabulate(len, dtype.size())?;
    let array = match dtype {
        DType::F32 => {
            Array::from_bytes(dtype, shape.to_vec(), Bytes::new(Vec::from_iter((0..len).map(|at| element(at) as f32))))
        }
        _ => Array::from_scalars(dtype, shape, (0..len).map(element).map(Scalar::from)),
    };
    Ok(cx.graph.constant(array?))
}

fn positive(what: &str, size: &Dim) -> ImportResult<usize> {
    match usize::try_from(known(size)?) {
        Ok(size @ 1..=MAX_LENGTH) => Ok(size),
        _ => invalid(format!("{what} is {size}, and must be from 1 to {MAX_LENGTH}")),
    }
}

fn positive_input(cx: &mut Context, what: &str, index: usize) -> ImportResult<usize> {
    positive(what, &cx.dim(cx.input(index)?)?)
}

/// The cosine and sine of `part / whole` of a turn, exact at the quarters.
fn twiddle(part: usize, whole: usize) -> [f64; 2] {
    let (sine, cosine) = (TAU * part as f64 / whole as f64).sin_cos();
    if (4 * part).is_multiple_of(whole) { [cosine.round(), sine.round()] } else { [cosine, sine] }
}

pub fn dft(cx: &mut Context) -> ImportResult<Value> {
    let (x, inverse, onesided) = (cx.input(0)?, cx.get("inverse", false)?, cx.get("onesided", false)?);
    let axis = match cx.opset {
        ..20 => cx.get("axis", 1)?,
        _ => cx.optional(2).map_or(Ok(-2), |axis| known(&cx.dim(axis)?))?,
    };
    let (axis, last) = (cx.graph.axis(x, axis)?, cx.graph.rank(x) - 1);
    if axis == last {
        return invalid("the last axis holds the real and imaginary parts, and cannot be transformed");
    }
    let len = cx.shape(x).swap_remove(axis);
    let length = match cx.optional(1) {
        Some(length) => cx.dim(length)?,
        None if inverse && onesided => (len - 1) * 2,
        None => len,
    };
    let moved = cx.graph.move_axis(x, axis, last - 1)?;
    let transformed = transform(cx, moved, positive("the length", &length)?, inverse, onesided)?;
    Ok(cx.graph.move_axis(transformed, last - 1, axis)?)
}

/// `x` is `[.., samples, parts]`. Samples past `length` are dropped, and missing ones are zero.
fn transform(cx: &mut Context, x: Value, length: usize, inverse: bool, onesided: bool) -> ImportResult<Value> {
    let shape = cx.shape(x);
    let (outer, samples) = (&shape[..shape.len() - 2], known(&shape[shape.len() - 2])?.min(length as i64));
    let samples = positive("the signal's length", &samples.into())?;
    let parts = match (known(&shape[shape.len() - 1])?, onesided, inverse) {
        (1, false, _) | (1, true, false) => 1,
        (2, false, _) | (2, true, true) => 2,
        _ => return invalid(format!("this transform does not take a last axis of {}", shape[shape.len() - 1])),
    };
    let (half, to_real) = (length / 2 + 1, inverse && onesided);
    let samples = samples.min(if to_real { half } else { length });
    let (bins, result_parts) = (if onesided && !inverse { half } else { length }, if to_real { 1 } else { 2 });
    let columns = bins * result_parts;
    let wide = cx.widen(x)?;
    let twiddles: Vec<[f64; 2]> = (0..length).map(|part| twiddle(part, length)).collect();
    let matrix = table(cx, cx.graph.dtype(wide), &[samples * parts, columns], |at| {
        let (row, column) = (at / columns, at % columns);
        let (sample, bin) = (row / parts, column / result_parts);
        let [cosine, sine] = twiddles[sample * bin % length];
        let sine = if inverse { sine } else { -sine };
        // Each bin between the first and the middle also stands for its mirror image.
        let copies = if to_real && sample > 0 && 2 * sample < length { 2.0 } else { 1.0 };
        [[cosine, sine], [-sine, cosine]][row % parts][column % result_parts] * copies
    })?;
    let used = cx.graph.slice(wide, outer.len(), Dim::ZERO, 1, samples.into())?;
    let rows = cx.graph.reshape(used, &[outer.iter().product(), (samples * parts).into()])?;
    let product = cx.graph.matmul(rows, matrix)?;
    let result = cx.narrow(if inverse { div(product, length as f64) } else { product.into() }, x)?;
    Ok(cx.graph.reshape(result, &[outer, &[bins.into(), result_parts.into()]].concat())?)
}

pub fn stft(cx: &mut Context) -> ImportResult<Value> {
    let (mut signal, step, window) = (cx.input(0)?, positive_input(cx, "frame_step", 1)?, cx.optional(2));
    // PyTorch exports a real signal without its last axis.
    if cx.graph.rank(signal) == 2 {
        signal = cx.graph.unsqueeze(signal, 2)?;
    }
    let [_, samples, _] = cx.shape_of_rank(signal)?;
    let length = match (cx.optional(3), window) {
        (Some(length), _) => cx.dim(length)?,
        (None, Some(window)) => cx.graph.ty(window).count(),
        (None, None) => samples.clone(),
    };
    let frame = positive("frame_length", &length)?;
    if !cx.graph.assume_at_most(&length, &samples) {
        return invalid(format!("a frame has {length} samples, and the signal only {samples}"));
    }
    let starts = cx.graph.push(Op::Iota((samples - &length).div_floor(&step.into()) + 1), &[])?;
    let (starts, within) = (cx.graph.unsqueeze(starts, 1)?, cx.graph.push(Op::Iota(length.clone()), &[])?);
    let positions = cx.build(add(mul(starts, step as f64), within))?;
    let frames = cx.graph.take(signal, positions, 1)?;
    let mut frames = cx.widen(frames)?;
    if let Some(window) = window {
        let window = cx.graph.reshape(window, &[length, Dim::ONE])?;
        frames = cx.build(mul(frames, cast(window, cx.graph.dtype(frames))))?;
    }
    let spectra = transform(cx, frames, frame, false, cx.get("onesided", true)?)?;
    cx.narrow(spectra, signal)
}

/// The sum of `terms[k] · cos(k · angle)`, over one turn.
pub fn cosine_window(cx: &mut Context, terms: &[f64]) -> ImportResult<Value> {
    let size = positive_input(cx, "the size", 0)?;
    let period = (size - usize::from(!cx.get("periodic", true)?)) as f64;
    let element = |at| (0..).zip(terms).map(|(k, term)| term * (f64::from(k) * TAU * at as f64 / period).cos()).sum();
    table(cx, cx.get("output_datatype", DType::F32)?, &[size], element)
}

pub fn mel_weights(cx: &mut Context) -> ImportResult<Value> {
    let (bands, length) = (positive_input(cx, "num_mel_bins", 0)?, positive_input(cx, "dft_length", 1)?);
    let (rate, bins) = (positive_input(cx, "sample_rate", 2)? as f64, length / 2 + 1);
    let (lowest, highest) = (cx.float(cx.input(3)?)?, cx.float(cx.input(4)?)?);
    if !(0.0 <= lowest && lowest <= highest && highest <= rate / 2.0) {
        return invalid(format!(
            "{lowest} to {highest} Hz is not a range within the {} Hz of the spectrum",
            rate / 2.0
        ));
    }
    // Equal steps of mel are equal ratios of 700 + hertz.
    let ratio = (700.0 + highest) / (700.0 + lowest);
    let edge = |number: usize| {
        let hertz = lowest + (700.0 + lowest) * (ratio.powf(number as f64 / (bands + 2) as f64) - 1.0);
        ((length + 1) as f64 * hertz / rate).floor()
    };
    let edges: Vec<f64> = (0..bands + 2).map(edge).collect();
    table(cx, cx.get("output_datatype", DType::F32)?, &[bins, bands], |at| {
        let (bin, [left, peak, right]) = ((at / bands) as f64, [0, 1, 2].map(|step| edges[at % bands + step]));
        let slope = if bin < peak { (bin - left) / (peak - left) } else { (right - bin) / (right - peak) };
        if bin == peak { 1.0 } else { slope.max(0.0) }
    })
}
