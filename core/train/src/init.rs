//! The first values of weights.

use fastrand::Rng;
use tensorweft_graph::{Array, Result, element_count};

/// How a weight starts. Fans are those of the shape `[outputs, inputs, window..]`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Init {
    /// This number everywhere.
    Constant(f32),
    /// Uniform between this bound and its negative.
    Uniform(f32),
    /// Normal around zero, with this standard deviation.
    Normal(f32),
    /// Uniform, with a variance of `2 / (fan in + fan out)`.
    GlorotUniform,
    /// Normal, with a variance of `2 / fan in`.
    HeNormal,
}

impl Init {
    pub(crate) fn draw(self, shape: &[usize], mut rng: Rng) -> Result<Array> {
        let (count, taps) = (element_count(shape)?, shape.iter().skip(2).product::<usize>());
        let [fan_out, fan_in] = [0, 1].map(|axis| (shape.get(axis).or(shape.first()).unwrap_or(&1) * taps) as f32);
        let mut values = Vec::new();
        values.try_reserve_exact(count + 1).map_err(|_| {
            tensorweft_graph::Error::new(
                tensorweft_graph::ErrorKind::OutOfMemory,
                format!("a weight of shape {shape:?} does not fit in memory"),
            )
        })?;
        match self {
            Self::GlorotUniform => return Self::Uniform((6.0 / (fan_in + fan_out)).sqrt()).draw(shape, rng),
            Self::HeNormal => return Self::Normal((2.0 / fan_in).sqrt()).draw(shape, rng),
            Self::Constant(value) => values.resize(count, value),
            Self::Uniform(bound) => values.resize_with(count, || (rng.f32() * 2.0 - 1.0) * bound),
            // Marsaglia's polar method.
            Self::Normal(deviation) => {
                while values.len() < count {
                    let point = [(); 2].map(|()| rng.f32() * 2.0 - 1.0);
                    let square = point[0] * point[0] + point[1] * point[1];
                    if square > 0.0 && square < 1.0 {
                        values.extend(point.map(|x| x * (-2.0 * libm::logf(square) / square).sqrt() * deviation));
                    }
                }
            }
        }
        values.truncate(count);
        Array::from_vec(values, shape)
    }
}
