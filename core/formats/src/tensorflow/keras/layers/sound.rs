//! Spectrograms.

use tensorweft_graph::{DType, Result};

use super::spatial::padding;
use crate::diagnose::damaged;
use crate::onnx::builder::{END, Value};
use crate::tensorflow::call::unsupported;
use crate::tensorflow::keras::layer::Layer;
use crate::tensorflow::ops::arithmetic::angle;
use crate::tensorflow::ops::signal::{length, mel_bands, powers, raised_cosine};
use crate::tensorflow::ops::windows::Window;

/// Keras takes the root or the logarithm of no less.
const EPSILON: f64 = 1e-7;

/// From `[.., samples]` to `[.., bands, frames]`. Each frame is centred on its sample.
pub fn mel<'a>(l: &Layer<'a>) -> Result<Value<'a>> {
    let (config, builder) = (l.config, l.builder);
    let setting = |key| length(key, config.int(key, None)?);
    let (whole, used) = (setting("fft_length")?, setting("sequence_length")?);
    let level = match config.text("window", "")? {
        "hann" => 0.5,
        "hamming" => 0.54,
        other => return unsupported(format!("window {other:?}")),
    };
    let spare = usize::try_from(whole - used).map_err(|_| damaged("its window is longer than its transform"))?;
    // TensorFlow makes only a window of even length periodic.
    let window = [vec![0.0; spare / 2], raised_cosine(used, used - used % 2, level), vec![0.0; spare.div_ceil(2)]];
    let edges = [builder.ints(&[whole / 2; 2]), builder.absent(), builder.ints(&[-1])];
    let x = l.x()?.cast(DType::F32).node("Pad", &edges).text("mode", "reflect").one();
    let spectra = match (powers(x, window.concat(), setting("sequence_stride")?, whole), config.float("mag_exp", 2.0)?)
    {
        (powers, 2.0) => powers,
        (powers, exponent) => powers.with("Pow", exponent / 2.0),
    };

    let highest = config.float("sampling_rate", 16000.0)? / 2.0;
    let hertz = builder.int(whole / 2 + 1).range().cast(DType::F32) * (highest / (whole / 2) as f64);
    let limits = [config.float("min_freq", 20.0)?, config.float("max_freq", highest)?];
    let mut bands = spectra.with("MatMul", mel_bands(hertz, limits, setting("num_mel_bins")?));
    let least = config.float("min_power", 1e-10)?;
    let reference = 10.0 * config.float("ref_power", 1.0)?.abs().max(least).log10();
    let range = config.float("top_db", 80.0)?;
    if config.flag("power_to_db", true)? {
        bands = bands.max(least).map("Log") * (10.0 / 10f64.ln()) - reference;
        // Below the loudest of the whole batch.
        bands = bands.max(bands.reshaped(&[-1]).reduce("ReduceMax", &[0], false) - range);
    }
    bands.cast(l.float()).move_axis(-1, -2)
}

/// An STFTSpectrogram, whose transform is a conv with weights.
pub fn by_filters<'a>(l: &Layer<'a>) -> Result<Value<'a>> {
    let (config, builder, first) = (l.config, l.builder, l.config.channels_first()?);
    let x = if first { l.x()? } else { l.x()?.permute(&[0, 2, 1]) };
    let window = Window::new(vec![config.int("frame_step", None)?], vec![1], padding(config)?, false)?;
    // As `[batch · channel, frame, bin]`.
    let part = |role| {
        let signals = x.regroup(&[x.len(0) * x.len(1), x.len(2), builder.int(1)]);
        window.convolve_groups(signals, window.filter(l.weight(role)?), 1)
    };
    let y = match config.text("mode", "log")? {
        "real" => part("real_kernel")?,
        "imag" => part("imag_kernel")?,
        mode => {
            let (real, imaginary) = (part("real_kernel")?, part("imag_kernel")?);
            let power = real * real + imaginary * imaginary;
            match mode {
                "angle" => angle(imaginary, real),
                "log" => power.max(EPSILON).map("Sqrt").map("Log"),
                "magnitude" => power.max(EPSILON).map("Sqrt"),
                "psd" => {
                    let parts = [power.slice(2, 0, 1, 1), power.slice(2, 1, -1, 1) * 2.0, power.slice(2, -1, END, 1)];
                    builder.concat(&parts, 2)
                }
                "stft" => builder.concat(&[real, imaginary], 2),
                other => return unsupported(format!("mode {other:?} of a spectrogram")),
            }
        }
    };
    let y = y.regroup(&[x.shape_of(0, 2), y.shape_of(1, END)]);
    let joined = y.permute(&[0, 2, 1, 3]).regroup(&[y.len(0), y.len(2), y.len(1) * y.len(3)]);
    Ok(match (config.flag("expand_dims", false)?, first) {
        (true, true) => y,
        (true, false) => y.permute(&[0, 2, 3, 1]),
        (false, true) => joined.permute(&[0, 2, 1]),
        (false, false) => joined,
    })
}
