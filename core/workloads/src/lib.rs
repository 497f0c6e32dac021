//! The built-in benchmark workloads, written with the `Tensor` API, each with a formula to check its result by.
//!
//! This crate opens no device, reads no clock and never blocks, so a command and a browser can both drive it. It is
//! internal: its API is outside the compatibility promise.

mod attention;
mod conv;
mod copy;
mod matmul;
mod nbody;
mod resident;

use tensorweft_graph::{Array, DType, Error, Result};
use tensorweft_runtime::Tensor;

pub use resident::Resident;

const MAX_TENSOR_BYTES: f64 = (4u64 << 30) as f64;

pub const WORKLOADS: &[Workload] =
    &[matmul::WORKLOAD, conv::WORKLOAD, attention::WORKLOAD, copy::WORKLOAD, nbody::WORKLOAD];

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The side of a matrix or an image, or the number of tokens, elements or bodies. At least 1.
    pub size: usize,
    /// The leading axis of the input and the result. At least 1.
    pub batch: usize,
    pub dtype: DType,
}

/// What one run gets done.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Flops(f64),
    /// Read and written together.
    Bytes(f64),
}

/// An input's name and shape.
type Input = (&'static str, Vec<usize>);

pub struct Workload {
    pub name: &'static str,
    pub default_size: usize,
    dtypes: &'static [DType],
    /// The first is as large as the result.
    pub inputs: fn(Settings) -> Vec<Input>,
    pub work: fn(Settings) -> Work,
    /// The result, from tensors of the inputs' shapes.
    pub record: fn(Settings, &[Tensor]) -> Tensor,
    /// The element of the result at a row-major position, by the textbook formula in f64.
    expected: fn(Settings, &[Array], usize) -> f64,
}

const FLOATS: &[DType] = &[DType::F32, DType::F16, DType::BF16];

impl Workload {
    pub fn named(name: &str) -> Option<&'static Self> {
        WORKLOADS.iter().find(|workload| workload.name == name)
    }

    /// Refuses settings that this workload does not take.
    pub fn validate(&self, settings: Settings) -> Result<()> {
        if !self.dtypes.contains(&settings.dtype) {
            let dtypes: Vec<String> = self.dtypes.iter().map(DType::to_string).collect();
            return Err(Error::invalid(format!("{} does not run in {}", self.name, settings.dtype))
                .with_help(format!("use {}", dtypes.join(" or "))));
        }
        for (name, shape) in (self.inputs)(settings) {
            if shape.iter().fold(settings.dtype.size() as f64, |bytes, &size| bytes * size as f64) > MAX_TENSOR_BYTES {
                return Err(Error::invalid(format!(
                    "{}: {name} of shape {shape:?} is over the limit of 4 GiB",
                    self.name
                ))
                .with_help("use a smaller size or batch"));
            }
        }
        Ok(())
    }
}

/// The coordinates of a row-major position.
fn unravel<const N: usize>(mut position: usize, shape: &[usize]) -> [usize; N] {
    let mut coordinates = [0; N];
    for (coordinate, size) in coordinates.iter_mut().zip(shape).rev() {
        (*coordinate, position) = (position % size, position / size);
    }
    coordinates
}

fn element(array: &Array, coordinates: &[usize]) -> f64 {
    array.get(coordinates.iter().zip(array.shape()).fold(0, |position, (at, size)| position * size + at)).as_f64()
}
