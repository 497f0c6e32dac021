//! Changes the sampling rate with a sinc under a Hann window, whose width and roll-off are torchaudio's.

use std::f64::consts::PI;

const ZERO_CROSSINGS: f64 = 6.0;
const ROLL_OFF: f64 = 0.99;

pub fn resample(samples: &[f32], from: usize, to: usize) -> Vec<f32> {
    let common = greatest_common_divisor(from, to);
    let (from, to) = (from / common, to / common);
    // In cycles for each two old samples.
    let cutoff = from.min(to) as f64 * ROLL_OFF / from as f64;
    let reach = (ZERO_CROSSINGS / cutoff).ceil() as usize;
    // The new samples fall between the old ones in `to` ways, which then repeat.
    let weights = |phase: usize| {
        let offset = (phase * from % to) as f64 / to as f64;
        let weight = |tap: usize| {
            let angle = ((tap as f64 - reach as f64 - offset) * cutoff).clamp(-ZERO_CROSSINGS, ZERO_CROSSINGS) * PI;
            let sinc = if angle == 0.0 { 1.0 } else { angle.sin() / angle };
            (sinc * (angle / ZERO_CROSSINGS / 2.0).cos().powi(2) * cutoff) as f32
        };
        (0..=2 * reach).map(weight).collect::<Vec<f32>>()
    };
    let count = (samples.len() as u64 * to as u64).div_ceil(from as u64) as usize;
    let phases: Vec<Vec<f32>> = (0..to.min(count)).map(weights).collect();
    let padded = [&vec![0.0; reach][..], samples].concat();
    let sample = |position: usize| {
        let first = (position as u64 * from as u64 / to as u64) as usize;
        padded[first..].iter().zip(&phases[position % to]).map(|(sample, weight)| sample * weight).sum()
    };
    (0..count).map(sample).collect()
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tone_is_kept_unless_the_new_rate_cannot_hold_it() {
        let tone = |hertz: f64, rate: usize| -> Vec<f32> {
            (0..rate / 10).map(|at| (2.0 * PI * hertz * at as f64 / rate as f64).sin() as f32).collect()
        };
        let gap = |found: Vec<f32>, expected: Vec<f32>| {
            assert_eq!(found.len(), expected.len());
            (50..found.len() - 50).map(|at| (found[at] - expected[at]).abs()).fold(0.0, f32::max)
        };
        for rate in [8000, 22_050, 44_100] {
            assert!(gap(resample(&tone(440.0, rate), rate, 16_000), tone(440.0, 16_000)) < 2e-3, "{rate}");
        }
        assert!(gap(resample(&tone(15_000.0, 48_000), 48_000, 16_000), vec![0.0; 1600]) < 2e-3);
    }
}
