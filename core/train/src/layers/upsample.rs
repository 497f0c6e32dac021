//! Enlarging an image, without weights.

use tensorweft_graph::Error;
use tensorweft_runtime::{Size, Tensor};

use super::{IMAGES, Layer, shape_of};
use crate::{Scope, attempt};

/// Makes each spatial axis of `[batch, channels, space..]` a whole number of times as long.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Upsample {
    factor: usize,
    is_linear: bool,
}

impl Upsample {
    /// Repeats each element `factor` times along each spatial axis.
    pub fn new(factor: usize) -> Self {
        Self { factor, is_linear: false }
    }

    /// Interpolates linearly instead, as [`Tensor::resize`] does. For an image that is bilinear.
    pub fn linear(self) -> Self {
        Self { is_linear: true, ..self }
    }
}

impl Layer for Upsample {
    fn forward(&self, x: &Tensor, _: &Scope) -> Tensor {
        attempt(|| {
            let shape = shape_of(x, 3, IMAGES)?;
            if self.factor == 0 {
                return Err(Error::invalid("the factor of upsampling is 0").with_help("give 1 or more"));
            }
            if self.is_linear {
                let sizes: Vec<Size> = shape[2..].iter().map(|size| Size::from(self.factor) * size).collect();
                return Ok(x.resize(&sizes));
            }
            Ok((2..shape.len() as isize).fold(x.clone(), |x, axis| x.repeat(self.factor, axis)))
        })
    }
}
