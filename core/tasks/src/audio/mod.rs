//! From recordings to a model's input.

mod chunks;
mod decode;
mod mel;
mod resample;

use tensorweft_graph::{Error, Result};

pub use self::chunks::{Chunk, Chunking};
pub use self::decode::decode;
pub use self::mel::LogMel;
use crate::Value;
use crate::settings::Setting;

/// The highest sampling rate that is taken, in Hz.
const MAX_RATE: usize = 768_000;

/// One channel at `rate`, from samples at that rate, or from `{raw, sampling_rate}`.
pub fn samples(input: &Value, rate: usize) -> Result<Vec<f32>> {
    let (samples, given_rate) = match input {
        Value::Map(_) => {
            let raw = input.get("raw").or(input.get("array"));
            let (raw, given_rate) = raw.zip(usize::read(&input["sampling_rate"])).ok_or_else(|| not_sound(input))?;
            (mono(raw)?, given_rate)
        }
        _ => (mono(input)?, rate),
    };
    if let Some(wrong) = [given_rate, rate].into_iter().find(|rate| !(1000..=MAX_RATE).contains(rate)) {
        return Err(Error::invalid(format!("the sampling rate is {wrong} Hz"))
            .with_help(format!("give one from 1000 to {MAX_RATE}")));
    }
    if samples.is_empty() || !samples.iter().all(|sample| sample.is_finite()) {
        return Err(Error::invalid("the recording has no samples, or one that is not finite")
            .with_help("give samples from -1 to 1"));
    }
    Ok(if given_rate == rate { samples } else { resample::resample(&samples, given_rate, rate) })
}

fn mono(raw: &Value) -> Result<Vec<f32>> {
    match raw {
        Value::Array { shape, values } => match shape[..] {
            [_] | [1, _] => Ok(values.clone()),
            [2, _] => {
                let (left, right) = values.split_at(values.len() / 2);
                Ok(left.iter().zip(right).map(|(left, right)| (left + right) / 2.0).collect())
            }
            _ => Err(Error::invalid(format!("the samples have the shape {shape:?}"))
                .with_help("give [samples], or [2, samples] for stereo")),
        },
        Value::List(items) => {
            items.iter().map(|item| item.as_f64().map(|sample| sample as f32).ok_or_else(|| not_sound(raw))).collect()
        }
        _ => Err(not_sound(raw)),
    }
}

fn not_sound(input: &Value) -> Error {
    Error::invalid(format!("{} is not a recording", input.shown()))
        .with_help("give a WAV, FLAC or MP3 file, an array of samples, or {\"raw\": samples, \"sampling_rate\": rate}")
}
