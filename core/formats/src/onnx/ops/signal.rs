//! The attributes and inputs of Fourier transforms, windows and filter banks.

use super::prelude::*;

fn size_input(cx: &mut Context, index: usize) -> ImportResult<Dim> {
    cx.dim(cx.input(index)?)
}

fn optional_size(cx: &mut Context, index: usize) -> ImportResult<Option<Dim>> {
    cx.optional(index).map(|size| cx.dim(size)).transpose()
}

pub fn dft(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.input(0)?;
    let axis = match cx.opset {
        ..20 => cx.get("axis", 1)?,
        _ => optional_size(cx, 2)?.as_ref().map_or(Ok(-2), known)?,
    };
    let axis = cx.graph.axis(x, axis)?;
    let options = ops::DftOptions {
        length: optional_size(cx, 1)?,
        inverse: cx.get("inverse", false)?,
        onesided: cx.get("onesided", false)?,
    };
    Ok(ops::dft(cx.graph, x, axis, &options)?)
}

pub fn stft(cx: &mut Context) -> ImportResult<Value> {
    let options = ops::StftOptions {
        hop_length: size_input(cx, 1)?,
        frame_length: optional_size(cx, 3)?,
        onesided: cx.get("onesided", true)?,
    };
    let (signal, window) = (cx.input(0)?, cx.optional(2));
    Ok(ops::stft(cx.graph, signal, window, &options)?)
}

pub fn cosine_window(cx: &mut Context, terms: &[f64]) -> ImportResult<Value> {
    let size = size_input(cx, 0)?;
    let periodic = cx.get("periodic", true)?;
    let dtype = cx.get("output_datatype", DType::F32)?;
    Ok(ops::cosine_window(cx.graph, terms, &size, periodic, dtype)?)
}

pub fn mel_weights(cx: &mut Context) -> ImportResult<Value> {
    let options = ops::MelOptions {
        bands: size_input(cx, 0)?,
        dft_length: size_input(cx, 1)?,
        sample_rate: size_input(cx, 2)?,
        lowest_hertz: cx.float(cx.input(3)?)?,
        highest_hertz: cx.float(cx.input(4)?)?,
    };
    let dtype = cx.get("output_datatype", DType::F32)?;
    Ok(ops::mel_weights(cx.graph, &options, dtype)?)
}
