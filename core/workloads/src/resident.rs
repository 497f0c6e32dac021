//! A workload whose inputs are on a device.

use fastrand::Rng;
use tensorweft_graph::{Array, DType, Result, Scalar};
use tensorweft_runtime::{DeviceHandle, Tensor, tensor};

use crate::{Settings, Workload};

const SEED: u64 = 1;
/// The elements of a result that are checked, beside its first and last.
const SAMPLES: usize = 254;

pub struct Resident {
    workload: &'static Workload,
    settings: Settings,
    arrays: Vec<Array>,
    tensors: Vec<Tensor>,
}

impl Resident {
    /// Makes up seeded inputs, within ±1 and masses within 0 to 1, and moves them to `device`.
    pub async fn new(workload: &'static Workload, settings: Settings, device: &DeviceHandle) -> Result<Self> {
        workload.validate(settings)?;
        let (mut rng, mut arrays, mut tensors) = (Rng::with_seed(SEED), Vec::new(), Vec::new());
        for (name, shape) in (workload.inputs)(settings) {
            let least = if name == "masses" { 0.0 } else { -1.0 };
            let values = (0..shape.iter().product()).map(|_| Scalar::from(least + rng.f64() * (1.0 - least)));
            let array = Array::from_scalars(settings.dtype, &shape, values)?;
            let moved = tensor::from_array(array.clone()).to(device);
            tensor::data(&moved).await?;
            arrays.push(array);
            tensors.push(moved);
        }
        Ok(Self { workload, settings, arrays, tensors })
    }

    /// Computes the result `repeat` times over, and waits for the last, which stays on the device.
    pub async fn run(&self, repeat: usize) -> Result<Tensor> {
        let launch = async || {
            let result = (self.workload.record)(self.settings, &self.tensors);
            tensor::data(&result).await.map(|_| result)
        };
        for _ in 1..repeat {
            launch().await.map(drop)?;
        }
        let result = launch().await?;
        // A device works in order, so one element on the host means that all of it is done.
        tensor::to_array(&result.reshape(&[self.arrays[0].len()]).slice(0, ..1)).await?;
        Ok(result)
    }

    /// The largest error in a sample of `result`, as a share of the element's size or of a typical one's if that is
    /// more. A NaN counts as infinity.
    pub async fn error(&self, result: &Tensor) -> Result<f64> {
        let (found, len, mut rng) = (tensor::to_array(result).await?, self.arrays[0].len(), Rng::with_seed(SEED));
        let positions = [0, len - 1].into_iter().chain((0..SAMPLES).map(|_| rng.u64(..len as u64) as usize));
        let pair = |at| (found.get(at).as_f64(), (self.workload.expected)(self.settings, &self.arrays, at));
        let pairs: Vec<(f64, f64)> = positions.map(pair).collect();
        let typical = (pairs.iter().map(|(_, expected)| expected.powi(2)).sum::<f64>() / pairs.len() as f64).sqrt();
        let error = |&(found, expected): &(f64, f64)| match found.is_nan() {
            true => f64::INFINITY,
            false => (found - expected).abs() / expected.abs().max(typical).max(f64::MIN_POSITIVE),
        };
        Ok(pairs.iter().map(error).fold(0.0, f64::max))
    }

    /// The largest [`Resident::error`] that rounding explains. For f32 it is too little for TF32 to pass unasked.
    /// `operands` has the precision that the device was asked to round f32 operands to.
    pub fn tolerance(&self, operands: DType) -> f64 {
        match if self.settings.dtype == DType::F32 { operands } else { self.settings.dtype } {
            DType::BF16 => 3e-2,
            DType::F32 => 1e-4,
            _ => 4e-3,
        }
    }
}
