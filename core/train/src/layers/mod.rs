//! Layers. A layer holds settings only: its weights belong to a network, and take their sizes from its first input.

mod attention;
mod linear;
mod norm;
mod recurrent;
mod upsample;

use tensorweft_compiler::Shareable;
use tensorweft_graph::{Error, Result};
use tensorweft_runtime::{Size, Tensor};

pub use self::attention::SelfAttention;
pub use self::linear::{Conv, ConvTranspose, Dense, Embedding};
pub use self::norm::{BatchNorm, LayerNorm};
pub use self::recurrent::{Gru, Lstm};
pub use self::upsample::Upsample;
use crate::{Imported, LayerId, Scope, attempt};

/// A function of a tensor and of weights. Any `Fn(&Tensor, &Scope) -> Tensor` is one. Natively it is `Send + Sync`.
pub trait Layer: Shareable {
    /// Records the layer's ops. It runs when a step is compiled, not in each step, and cannot read `x`.
    fn forward(&self, x: &Tensor, scope: &Scope) -> Tensor;

    #[doc(hidden)]
    fn as_imported(&self) -> Option<&Imported> {
        None
    }
}

impl<F: Fn(&Tensor, &Scope) -> Tensor + Shareable> Layer for F {
    fn forward(&self, x: &Tensor, scope: &Scope) -> Tensor {
        self(x, scope)
    }
}

/// Layers one after another. Each is named by its position, from `0`.
#[must_use]
pub struct Sequential {
    id: LayerId,
    layers: Vec<Box<dyn Layer>>,
}

impl Default for Sequential {
    fn default() -> Self {
        Self { id: LayerId::unique(), layers: Vec::new() }
    }
}

impl Sequential {
    /// No layers yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a layer.
    pub fn then(mut self, layer: impl Layer + 'static) -> Self {
        self.layers.push(Box::new(layer));
        self
    }

    /// Appends a function that has no weights, such as `Tensor::relu` or a pool.
    pub fn map(self, function: impl Fn(&Tensor) -> Tensor + Shareable + 'static) -> Self {
        self.then(move |x: &Tensor, _: &Scope| function(x))
    }
}

impl Layer for Sequential {
    fn forward(&self, x: &Tensor, scope: &Scope) -> Tensor {
        let scope = &scope.owned_by(self.id);
        self.layers
            .iter()
            .enumerate()
            .fold(x.clone(), |x, (position, layer)| scope.apply(&position.to_string(), &**layer, &x))
    }
}

/// Joins all axes but the batch.
#[derive(Clone, Copy, Debug)]
pub struct Flatten;

impl Layer for Flatten {
    fn forward(&self, x: &Tensor, _: &Scope) -> Tensor {
        attempt(|| {
            let shape = shape_of(x, 1, "[batch, ..]")?;
            let features = shape[1..].iter().fold(Size::from(1), |count, size| count * size);
            Ok(x.view(&[shape[0].clone(), features]))
        })
    }
}

/// The mean of each channel of `[batch, channels, space..]`.
#[derive(Clone, Copy, Debug)]
pub struct GlobalAvgPool;

impl Layer for GlobalAvgPool {
    fn forward(&self, x: &Tensor, _: &Scope) -> Tensor {
        attempt(|| shape_of(x, 3, IMAGES).map(|shape| x.mean(&(2..shape.len() as isize).collect::<Vec<_>>())))
    }
}

/// In training, sets a share of the elements to zero, and scales the others so that the mean stays.
#[derive(Clone, Copy, Debug)]
pub struct Dropout(f32);

impl Dropout {
    /// `rate` is the share that is dropped, from 0 up to 1.
    pub fn new(rate: f32) -> Self {
        Self(rate)
    }
}

impl Layer for Dropout {
    fn forward(&self, x: &Tensor, scope: &Scope) -> Tensor {
        attempt(|| match self.0 {
            rate if !(0.0..1.0).contains(&rate) => {
                Err(Error::invalid(format!("the rate of dropout is {rate}")).with_help("give a share from 0 up to 1"))
            }
            rate if rate == 0.0 || !scope.is_training() => Ok(x.clone()),
            rate => Ok(scope.uniform(x.shape()?).greater(rate).select(&(x * (1.0 - rate).recip()), 0)),
        })
    }
}

const IMAGES: &str = "[batch, channels, space..]";

/// The shape of `x`, which must have `rank` axes at least, as `wanted` shows.
fn shape_of(x: &Tensor, rank: usize, wanted: &str) -> Result<Vec<Size>> {
    match x.sizes()? {
        shape if shape.len() < rank => {
            Err(Error::invalid(format!("its input has shape {shape:?}, and it takes {wanted}"))
                .with_help("add the missing axes"))
        }
        shape => Ok(shape),
    }
}

impl std::fmt::Debug for Sequential {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Sequential({} layers)", self.layers.len())
    }
}
