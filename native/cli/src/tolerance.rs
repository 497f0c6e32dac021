//! Whether an output is the expected one.

use serde::Deserialize;
use tensorweft::{Result, Scalar, Tensor};

use crate::console::type_name;

/// A float is right if it is within `atol + rtol * |expected|`.
#[derive(Clone, Copy, Deserialize)]
#[serde(default)]
pub struct Tolerance {
    pub rtol: f64,
    pub atol: f64,
}

impl Default for Tolerance {
    fn default() -> Self {
        Self { rtol: 1e-3, atol: 1e-5 }
    }
}

impl Tolerance {
    /// How many times the allowed error `actual` is off, if it is wrong.
    fn excess(self, actual: Scalar, expected: Scalar) -> Option<f64> {
        match (actual, expected) {
            _ if actual == expected => None,
            (Scalar::Float(actual), Scalar::Float(expected)) if actual.is_finite() && expected.is_finite() => {
                let (error, allowed) = ((actual - expected).abs(), self.atol + self.rtol * expected.abs());
                (error > allowed).then(|| error / allowed)
            }
            (Scalar::Int(actual), Scalar::Int(expected)) => Some(actual.abs_diff(expected) as f64),
            _ if actual.as_f64().is_nan() && expected.as_f64().is_nan() => None,
            _ => Some(f64::INFINITY),
        }
    }

    /// What is wrong with `actual`, if anything.
    pub fn difference(self, actual: &Tensor, expected: &Tensor) -> Result<Option<String>> {
        let types = [type_name(actual)?, type_name(expected)?];
        if types[0] != types[1] {
            return Ok(Some(format!("got {}, expected {}", types[0], types[1])));
        }
        let pairs = actual.scalars()?.zip(expected.scalars()?).enumerate();
        let len = pairs.len();
        let mut count = 0;
        let wrong = pairs.filter_map(|(at, (got, wanted))| Some((self.excess(got, wanted)?, at, got, wanted)));
        let worst = wrong.inspect(|_| count += 1).reduce(|worst, next| if next.0 > worst.0 { next } else { worst });
        let Some((_, at, got, wanted)) = worst else { return Ok(None) };
        let allowed = match got {
            Scalar::Float(_) => format!(" (rtol {:?}, atol {:?})", self.rtol as f32, self.atol as f32),
            Scalar::Int(_) => String::new(),
        };
        let place = coordinates(at, actual.shape()?);
        Ok(Some(format!(
            "{count} of {len} elements differ; the worst is at {place:?}: got {got}, expected {wanted}{allowed}"
        )))
    }
}

fn coordinates(position: usize, shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| position / shape[axis + 1..].iter().product::<usize>() % shape[axis]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agree(actual: impl Into<Scalar>, expected: impl Into<Scalar>) -> bool {
        Tolerance::default().excess(actual.into(), expected.into()).is_none()
    }

    #[test]
    fn floats_agree_within_the_tolerance() {
        assert!(agree(1000.9, 1000.0) && agree(9e-6, 0.0) && agree(-0.0, 0.0));
        assert!(!agree(1001.1, 1000.0) && !agree(2e-5, 0.0));
    }

    #[test]
    fn special_values_agree_only_with_themselves() {
        let specials = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::MAX];
        for (i, actual) in specials.into_iter().enumerate() {
            for (j, expected) in specials.into_iter().enumerate() {
                assert_eq!(agree(actual, expected), i == j, "{actual} against {expected}");
            }
        }
    }

    #[test]
    fn integers_are_exact() {
        assert!(agree(i64::MAX, i64::MAX) && !agree(i64::MAX - 1, i64::MAX));
    }
}
