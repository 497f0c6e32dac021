//! Fourier transforms, and the features of sound that are made with them.

use std::f64::consts::{PI, TAU};

use super::complex::{stacked, unstacked};
use super::prelude::*;

/// Of a window, and of a list of bands.
const MAX_LENGTH: i64 = 1 << 16;
/// Mfcc takes the logarithm of no less.
const LEAST_BAND: f64 = 1e-12;

/// Of a real signal, over the last axis, and with two lengths also over the one before.
pub fn forward<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [x, lengths] = c.operands()?;
    let length = |position| lengths.i64().at(0, position);
    let mut spectrum = one_sided(x, length(-1));
    if lengths.fixed_size(0)? > 1 {
        spectrum = spectrum.node("DFT", &[length(0), c.builder.int(-3)]).one();
    }
    // A real bin has +0 for its imaginary part, whose sign decides its angle.
    Ok(unstacked(spectrum.unless(spectrum.equal(0.0), 0.0)))
}

fn one_sided<'a>(x: Value<'a>, length: Value<'a>) -> Value<'a> {
    x.unsqueeze(&[-1]).node("DFT", &[length]).int("onesided", 1).one()
}

pub fn inverse<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [_, length] = c.operands()?;
    let transform = stacked(c)?.node("DFT", &[length.i64().at(0, 0)]);
    Ok(transform.int("onesided", 1).int("inverse", 1).one().squeeze(&[-1]))
}

pub fn of_complex<'a>(c: &Call<'a>, inverse: bool) -> Result<Value<'a>> {
    Ok(unstacked(stacked(c)?.node("DFT", &[]).int("inverse", inverse).one()))
}

pub fn length(name: &str, length: i64) -> Result<i64> {
    match length {
        1..=MAX_LENGTH => Ok(length),
        _ => Err(damaged(format!("{name} is {length}, and must be from 1 to {MAX_LENGTH}"))),
    }
}

/// A window of Hann's if `level` is a half, and of Hamming's if it is 0.54.
pub fn raised_cosine(len: i64, period: i64, level: f64) -> Vec<f32> {
    (0..len).map(|at| (level - (1.0 - level) * (TAU * at as f64 / period as f64).cos()) as f32).collect()
}

/// From `[.., samples]` to the powers `[.., frames, bins]` of transforms of `length`.
pub fn powers(x: Value, window: Vec<f32>, stride: i64, length: i64) -> Value {
    let (builder, size) = (x.builder, window.len() as i64);
    let count = (x.len(-1) + builder.int(stride - size)).max(0.0) / stride as f64;
    let frames = x.take(-1, (count.range() * stride as f64).unsqueeze(&[1]) + builder.int(size).range());
    one_sided(frames * builder.vector(window), builder.int(length)).reduce("ReduceSumSquare", &[-1], false)
}

/// `[bins, count]`: the share of each bin's `hertz` in triangles that lie at equal steps of mel.
pub fn mel_bands(hertz: Value, [low, high]: [f64; 2], count: i64) -> Value {
    let (low, high) = (1.0 + low / 700.0, 1.0 + high / 700.0);
    let steps = ((hertz / 700.0 + 1.0) / low).map("Log") * ((count + 1) as f64 / (high / low).ln());
    let peaks = hertz.builder.vector((1..=count).map(|peak| peak as f32).collect());
    (-(steps.unsqueeze(&[1]) - peaks).map("Abs") + 1.0).max(0.0)
}

/// From `[samples, channels]` to `[channels, frames, bins]`.
pub fn spectrogram<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [size, stride] = ["window_size", "stride"].map(|name| length(name, c.int(name, None)?));
    let (x, size) = (c.only()?.permute(&[1, 0]), size?);
    let powers = powers(x, raised_cosine(size, size, 0.5), stride?, (size as u64).next_power_of_two() as i64);
    Ok(if c.flag("magnitude_squared")? { powers } else { powers.map("Sqrt") })
}

/// The cosine transform of the logarithms of a power spectrogram's mel bands.
pub fn cepstra<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let ([powers, rate], builder) = (c.operands()?, c.builder);
    let [bands, kept] = [("filterbank_channel_count", 40), ("dct_coefficient_count", 13)]
        .map(|(name, usual)| length(name, c.int(name, usual)?));
    let (bands, kept) = (bands?, kept?);
    let limits = [c.float("lower_frequency_limit", 20.0)?, c.float("upper_frequency_limit", 4000.0)?];
    let real = |x: Value<'a>| x.cast(DType::F32);
    let (bins, spacing) = (real(powers.len(-1).range()), real(rate).reshaped(&[]) * 0.5 / real(powers.len(-1) - 1.0));
    // The bins start one after the nearest to the lower limit.
    let unused = bins.less((spacing.number(limits[0]) / spacing + 1.5).map("Floor")).unsqueeze(&[1]);
    let shares = mel_bands(bins * spacing, limits, bands).unless(unused, 0.0);
    let logarithms = powers.map("Sqrt").with("MatMul", shares).max(LEAST_BAND).map("Log");
    let angles = (real(builder.int(bands).range()) + 0.5).unsqueeze(&[1]) * real(builder.int(kept).range());
    Ok(logarithms.with("MatMul", (angles * (PI / bands as f64)).map("Cos") * (2.0 / bands as f64).sqrt()))
}
