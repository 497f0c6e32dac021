//! Whisper's log-mel spectrogram.

use std::f64::consts::TAU;
use std::sync::Arc;

use realfft::{RealFftPlanner, RealToComplex};
use tensorweft_graph::Result;

use crate::settings::Settings;

const TOP_HERTZ: f64 = 8000.0;
const FLOOR: f32 = 1e-10;
/// How far below the loudest value the others are kept, in powers of ten.
const RANGE: f32 = 8.0;

pub struct LogMel {
    pub rate: usize,
    pub hop: usize,
    /// The frames that the model takes at once.
    pub frames: usize,
    window: Vec<f32>,
    fft: Arc<dyn RealToComplex<f32>>,
    /// For each band, its first bin, and the weights from there.
    bands: Vec<(usize, Vec<f32>)>,
}

impl LogMel {
    pub fn read(extractor: &Settings) -> Result<Self> {
        extractor.refuse_if_on(&["dither", "do_normalize"], "leave it out of the file")?;
        let number = |key, default, most| match extractor.count(key)?.unwrap_or(default) {
            number if number <= most => Ok(number),
            _ => Err(extractor.wrong(key, &format!("at most {most}"))),
        };
        let rate = number("sampling_rate", 16_000, super::MAX_RATE)?;
        let length = number("n_fft", 400, 1 << 14)?;
        let hop = number("hop_length", 160, length)?;
        Ok(Self {
            rate,
            hop,
            frames: (number("chunk_length", 30, 600)? * rate / hop).max(1),
            window: (0..length).map(|at| (0.5 - 0.5 * (TAU * at as f64 / length as f64).cos()) as f32).collect(),
            fft: RealFftPlanner::new().plan_fft_forward(length),
            bands: bands(number("feature_size", 80, 1024)?, length / 2 + 1, rate),
        })
    }

    pub fn bands(&self) -> usize {
        self.bands.len()
    }

    /// Band by band. A recording that is shorter than the model's window is padded with silence.
    pub fn compute(&self, samples: &[f32]) -> Vec<f32> {
        let length = samples.len().max(self.frames * self.hop);
        let frames = length / self.hop;
        let half = self.window.len() / 2;
        let mirrored = |at: usize| {
            let at = at.abs_diff(half);
            samples.get(if at < length { at } else { (2 * (length - 1)).saturating_sub(at) }).copied().unwrap_or(0.0)
        };
        let (mut frame, mut spectrum, mut scratch) =
            (self.fft.make_input_vec(), self.fft.make_output_vec(), self.fft.make_scratch_vec());
        let mut features = vec![FLOOR.log10(); self.bands() * frames];
        for number in 0..frames.min((samples.len() + half).div_ceil(self.hop)) {
            for (at, (value, weight)) in frame.iter_mut().zip(&self.window).enumerate() {
                *value = mirrored(number * self.hop + at) * weight;
            }
            self.fft.process_with_scratch(&mut frame, &mut spectrum, &mut scratch).expect("it made the buffers");
            for (band, (first, weights)) in self.bands.iter().enumerate() {
                let power: f32 =
                    spectrum[*first..].iter().zip(weights).map(|(bin, weight)| bin.norm_sqr() * weight).sum();
                features[band * frames + number] = power.max(FLOOR).log10();
            }
        }
        let lowest = features.iter().copied().fold(f32::MIN, f32::max) - RANGE;
        features.into_iter().map(|feature| (feature.max(lowest) + 4.0) / 4.0).collect()
    }
}

/// Triangles of equal area on Slaney's scale, which is linear up to 1 kHz and logarithmic above.
fn bands(count: usize, bins: usize, rate: usize) -> Vec<(usize, Vec<f32>)> {
    let step = 6.4f64.ln() / 27.0;
    let top = 15.0 + (TOP_HERTZ / 1000.0).ln() / step;
    let edge = |number: usize| match top * number as f64 / (count + 1) as f64 {
        mel if mel < 15.0 => mel * 200.0 / 3.0,
        mel => 1000.0 * (step * (mel - 15.0)).exp(),
    };
    let band = |number: usize| {
        let [low, middle, high] = [0, 1, 2].map(|offset| edge(number + offset));
        let weight = |bin: usize| {
            let hertz = bin as f64 * (rate / 2) as f64 / (bins - 1).max(1) as f64;
            (((hertz - low) / (middle - low)).min((high - hertz) / (high - middle)) * 2.0 / (high - low)) as f32
        };
        let first = (0..bins).position(|bin| weight(bin) > 0.0).unwrap_or(0);
        (first, (first..bins).map(weight).take_while(|&weight| weight > 0.0).collect())
    };
    (0..count).map(band).collect()
}
