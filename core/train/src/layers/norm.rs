//! Normalisations. They compute in f32, and give the dtype that they are given.

use tensorweft_graph::DType;
use tensorweft_runtime::Tensor;

use super::{Layer, shape_of};
use crate::{Init, LayerId, Scope, attempt};

const EPSILON: f32 = 1e-5;

/// A vector, lined up with axis 1 of a tensor of `rank` axes.
pub(super) fn by_channel(vector: &Tensor, rank: usize) -> Tensor {
    (2..rank).fold(vector.clone(), |x, _| x.unsqueeze(-1))
}

fn scale_and_shift(scope: &Scope, size: usize) -> [Tensor; 2] {
    [("weight", 1.0), ("bias", 0.0)].map(|(name, value)| scope.weight(name, &[size], Init::Constant(value)))
}

/// Normalises each channel of `[batch, channels, ..]`: in training by the batch's statistics, and otherwise by their
/// running averages. One whose `weight` is frozen always uses the averages, and leaves them as they are.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct BatchNorm {
    id: LayerId,
    momentum: f32,
    epsilon: f32,
}

impl Default for BatchNorm {
    fn default() -> Self {
        Self { id: LayerId::unique(), momentum: 0.1, epsilon: EPSILON }
    }
}

impl BatchNorm {
    /// The share of each batch in the running averages; by default, 0.1.
    pub fn momentum(self, momentum: f32) -> Self {
        Self { momentum, id: LayerId::unique(), ..self }
    }

    /// What is added to the variance; by default, 1e-5.
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, id: LayerId::unique(), ..self }
    }
}

impl Layer for BatchNorm {
    fn forward(&self, x: &Tensor, scope: &Scope) -> Tensor {
        let scope = &scope.owned_by(self.id);
        attempt(|| {
            let shape = shape_of(x, 2, "[batch, channels, ..]")?;
            let channels = shape[1].value()?;
            let [scale, shift] = scale_and_shift(scope, channels);
            let along = |vector: &Tensor| by_channel(vector, shape.len());
            let running = [("running_mean", 0.0), ("running_var", 1.0)]
                .map(|(name, value)| scope.state(name, &[channels], Init::Constant(value)));
            let (mut wide, [mut offset, mut variance]) = (x.cast(DType::F32), running.clone());
            if scope.is_training() && !scope.is_frozen("weight") {
                let axes: Vec<isize> = (0..shape.len() as isize).filter(|&axis| axis != 1).collect();
                // Centring on a constant leaves a correction that is zero but has the mean's gradient. The backward pass is
                // then two reductions and one map, as if it were written by hand.
                let mean = wide.mean(&axes);
                (wide, offset) = (&wide - along(&mean.stop_gradient()), &mean - mean.stop_gradient());
                variance = (&wide * &wide).mean(&axes) - &offset * &offset;
                let count = x.shape()?.iter().product::<usize>() as f64 / channels as f64;
                let unbiased = &variance * (count / (count - 1.0).max(1.0));
                for ((name, old), new) in ["running_mean", "running_var"].into_iter().zip(running).zip([mean, unbiased])
                {
                    scope.set_state(name, &(&old + (new - &old) * self.momentum));
                }
            }
            let factor = scale / (variance + self.epsilon).sqrt();
            Ok((wide * along(&factor) + along(&(shift - offset * &factor))).cast(x.dtype()?))
        })
    }
}

/// Normalises along the last axis, then scales and shifts.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct LayerNorm {
    id: LayerId,
    epsilon: f32,
}

impl Default for LayerNorm {
    fn default() -> Self {
        Self { id: LayerId::unique(), epsilon: EPSILON }
    }
}

impl LayerNorm {
    /// What is added to the variance; by default, 1e-5.
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { id: LayerId::unique(), epsilon }
    }
}

impl Layer for LayerNorm {
    fn forward(&self, x: &Tensor, scope: &Scope) -> Tensor {
        let scope = &scope.owned_by(self.id);
        attempt(|| {
            let shape = shape_of(x, 1, "[.., features]")?;
            let [scale, shift] = scale_and_shift(scope, shape[shape.len() - 1].value()?);
            Ok((x.cast(DType::F32).layer_norm(self.epsilon) * scale + shift).cast(x.dtype()?))
        })
    }
}
