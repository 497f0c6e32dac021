//! The acceleration of each body under the softened gravity of all the others.
//!
//! The pairs are never stored: the whole expression fuses into one reduction. For that, each of the three components
//! works out its own distances, starting from its own axis; distances that all three shared would be computed once and
//! kept. A pair still counts as the customary 20 operations.

use tensorweft_graph::{Array, DType};
use tensorweft_runtime::Tensor;

use crate::{Settings, Work, Workload, element, unravel};

/// Added to a squared distance, so that a close pair pulls with a finite force, and a body not at all on itself.
const SOFTENING: f64 = 0.01;

pub const WORKLOAD: Workload = Workload {
    name: "nbody",
    default_size: 10_240,
    dtypes: &[DType::F32],
    inputs: |s| vec![("positions", vec![s.batch, 3, s.size]), ("masses", vec![s.batch, s.size])],
    work: |s| Work::Flops(20.0 * s.batch as f64 * (s.size as f64).powi(2)),
    record,
    expected,
};

fn record(Settings { size, batch, .. }: Settings, x: &[Tensor]) -> Tensor {
    let (twice, masses) = (Tensor::concat(&[&x[0], &x[0]], 1), x[1].reshape(&[batch, 1, 1, size]));
    // By component, body, and the body that pulls it: along the component's own axis, and along the next two.
    let [first, second, third] = [0, 1, 2].map(|rotation| {
        let along = twice.slice(1, rotation..rotation + 3);
        along.unsqueeze(2) - along.unsqueeze(3)
    });
    let squared = &first * &first + &second * &second + &third * &third + SOFTENING;
    (first * masses / (&squared * squared.sqrt())).sum(&[3])
}

fn expected(settings: Settings, x: &[Array], position: usize) -> f64 {
    let [item, component, body] = unravel(position, x[0].shape());
    let pull = |other| {
        let offset = |axis| element(&x[0], &[item, axis, other]) - element(&x[0], &[item, axis, body]);
        let squared = (0..3).map(|axis| offset(axis).powi(2)).sum::<f64>() + SOFTENING;
        element(&x[1], &[item, other]) * offset(component) / squared.powf(1.5)
    };
    (0..settings.size).map(pull).sum()
}
