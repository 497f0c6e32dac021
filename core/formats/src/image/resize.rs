//! Separable resampling in fixed point. On bytes it gives torchvision's results, and so what models were tested with.

use std::f64::consts::PI;
use std::ops::{Add, Mul, Shr};

/// How an image is interpolated. As in Pillow, all but `Nearest` widen when they shrink, which antialiases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Filter {
    /// The nearest pixel.
    Nearest,
    /// A triangle.
    Bilinear,
    /// The Catmull-Rom spline.
    Bicubic,
    /// Lanczos' window, with three lobes.
    Lanczos,
}

impl Filter {
    fn radius(self) -> f64 {
        match self {
            Self::Nearest => 0.5,
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
        match (self, distance.abs()) {
            (Self::Nearest, _) => 1.0,
            (_, x) if x >= self.radius() => 0.0,
            (Self::Bilinear, x) => 1.0 - x,
            (Self::Bicubic, x) if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            (Self::Bicubic, x) => ((-0.5 * x + 2.5) * x - 4.0) * x + 2.0,
            (Self::Lanczos, x) => sinc(x) * sinc(x / 3.0),
        }
    }
}

pub trait Sample: Copy + Default {
    type Sum: Copy
        + From<Self>
        + From<i16>
        + From<i32>
        + Add<Output = Self::Sum>
        + Mul<Output = Self::Sum>
        + Shr<u32, Output = Self::Sum>;

    fn clamped(sum: Self::Sum) -> Self;
}

impl Sample for u8 {
    type Sum = i32;

    fn clamped(sum: i32) -> Self {
        sum.clamp(0, 255) as u8
    }
}

impl Sample for u16 {
    type Sum = i64;

    fn clamped(sum: i64) -> Self {
        sum.clamp(0, 65535) as u16
    }
}

/// The weights of one axis.
struct Taps {
    /// For each new position, the first old one, and the weights from there.
    rows: Vec<(usize, Vec<i16>)>,
    /// The weights' fraction bits: as many as leave the largest in 16 bits.
    bits: u32,
}

impl Taps {
    fn new(old: usize, new: usize, filter: Filter) -> Self {
        const MOST_BITS: u32 = 22;
        let scale = old as f64 / new as f64;
        let stretch = scale.max(1.0);
        let row = |position: usize| {
            let centre = scale * (position as f64 + 0.5);
            let reach = filter.radius() * stretch;
            let range = match filter {
                Filter::Nearest => (centre as usize).min(old - 1)..(centre as usize + 1).min(old),
                _ => (centre - reach + 0.5) as usize..((centre + reach + 0.5) as usize).min(old),
            };
            let weights: Vec<f64> =
                range.clone().map(|at| filter.weight((at as f64 - centre + 0.5) / stretch)).collect();
            let total: f64 = weights.iter().sum();
            (range.start, weights.into_iter().map(|weight| weight / total).collect::<Vec<_>>())
        };
        let rows: Vec<_> = (0..new).map(row).collect();
        let largest = rows.iter().flat_map(|(_, weights)| weights).copied().fold(0.0, f64::max);
        let overflows = |bits: &u32| (largest * f64::from(2 << bits)).round() > i16::MAX.into();
        let bits = (1..MOST_BITS).find(overflows).unwrap_or(MOST_BITS);
        let fixed =
            |weights: Vec<f64>| weights.iter().map(|weight| (weight * f64::from(1 << bits)).round() as i16).collect();
        Self { rows: rows.into_iter().map(|(first, weights)| (first, fixed(weights))).collect(), bits }
    }

    /// What a sum starts from, so that it is rounded to the nearest.
    fn half<T: Sample>(&self) -> T::Sum {
        (1i32 << (self.bits - 1)).into()
    }
}

pub fn resize<T: Sample>(samples: &[T], from: [u32; 2], to: [u32; 2], filter: Filter) -> Vec<T> {
    let ([rows, columns], [height, width]) = (from.map(|side| side as usize), to.map(|side| side as usize));
    let narrowed =
        if width == columns { samples.to_vec() } else { across(samples, columns, &Taps::new(columns, width, filter)) };
    if height == rows { narrowed } else { down(&narrowed, width * 3, &Taps::new(rows, height, filter)) }
}

fn across<T: Sample>(samples: &[T], columns: usize, taps: &Taps) -> Vec<T> {
    let pixels = samples.as_chunks::<3>().0;
    let mut resized = Vec::with_capacity(pixels.len() / columns * taps.rows.len());
    for row in pixels.chunks(columns) {
        resized.extend(taps.rows.iter().map(|(first, weights)| {
            let mut sums = [taps.half::<T>(); 3];
            for (pixel, &weight) in row[*first..].iter().zip(weights) {
                sums = std::array::from_fn(|channel| sums[channel] + T::Sum::from(pixel[channel]) * weight.into());
            }
            sums.map(|sum| T::clamped(sum >> taps.bits))
        }));
    }
    resized.into_flattened()
}

fn down<T: Sample>(samples: &[T], row_length: usize, taps: &Taps) -> Vec<T> {
    let mut resized = Vec::with_capacity(taps.rows.len() * row_length);
    let mut sums = vec![taps.half::<T>(); row_length];
    for (first, weights) in &taps.rows {
        sums.fill(taps.half::<T>());
        for (row, &weight) in samples[first * row_length..].chunks(row_length).zip(weights) {
            for (sum, &sample) in sums.iter_mut().zip(row) {
                *sum = *sum + T::Sum::from(sample) * weight.into();
            }
        }
        resized.extend(sums.iter().map(|&sum| T::clamped(sum >> taps.bits)));
    }
    resized
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shrinking_widens_the_filter() {
        let grey = |levels: &[u16]| levels.iter().flat_map(|&level| [level; 3]).collect::<Vec<_>>();
        // A triangle two pixels in radius weighs the first three 3 : 3 : 1.
        assert_eq!(resize(&grey(&[0, 700, 1400, 2100]), [1, 4], [1, 2], Filter::Bilinear), grey(&[500, 1600]));
        assert_eq!(resize(&grey(&[0, 700, 1400, 2100]), [4, 1], [2, 1], Filter::Bilinear), grey(&[500, 1600]));
    }
}
