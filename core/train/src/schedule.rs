//! Learning rates that change with the step.

use std::f64::consts::PI;

/// The learning rate at each step. A number converts to a constant one.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Schedule {
    peak: f64,
    warm_up: u64,
    decay: Decay,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Decay {
    None,
    Linear(u64),
    Cosine(u64),
    Stairs(u64, f64),
}

impl From<f64> for Schedule {
    fn from(rate: f64) -> Self {
        Self::constant(rate)
    }
}

impl Schedule {
    /// Always `rate`.
    pub fn constant(rate: f64) -> Self {
        Self { peak: rate, warm_up: 0, decay: Decay::None }
    }

    /// From `rate` down a straight line to zero, in `steps`.
    pub fn linear(rate: f64, steps: u64) -> Self {
        Self { decay: Decay::Linear(steps), ..rate.into() }
    }

    /// From `rate` down half a cosine to zero, in `steps`.
    pub fn cosine(rate: f64, steps: u64) -> Self {
        Self { decay: Decay::Cosine(steps), ..rate.into() }
    }

    /// `rate`, multiplied by `factor` after each so many `steps`.
    pub fn stairs(rate: f64, steps: u64, factor: f64) -> Self {
        Self { decay: Decay::Stairs(steps, factor), ..rate.into() }
    }

    /// Puts `steps` before it, in which the rate rises evenly to its first value.
    pub fn warm_up(self, steps: u64) -> Self {
        Self { warm_up: steps, ..self }
    }

    /// The rate of a step, counted from 0.
    pub fn at(&self, step: u64) -> f64 {
        let Some(step) = step.checked_sub(self.warm_up) else {
            return self.peak * (step + 1) as f64 / self.warm_up as f64;
        };
        let done = |steps: u64| (step as f64 / steps.max(1) as f64).min(1.0);
        self.peak
            * match self.decay {
                Decay::None => 1.0,
                Decay::Linear(steps) => 1.0 - done(steps),
                Decay::Cosine(steps) => (1.0 + libm::cos(PI * done(steps))) / 2.0,
                Decay::Stairs(steps, factor) => libm::pow(factor, (step / steps.max(1)) as f64),
            }
    }
}
