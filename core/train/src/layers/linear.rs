//! The layers that multiply by weights or look them up. Weights are named and laid out as PyTorch has them.

use tensorweft_runtime::{ConvOptions, Tensor};

use super::{IMAGES, Layer, shape_of};
use crate::{Init, LayerId, Scope, attempt};

macro_rules! settings {
    ($layer:ident) => {
        impl $layer {
            /// Leaves out `bias`, as before a norm.
            pub fn without_bias(self) -> Self {
                Self { bias: false, id: LayerId::unique(), ..self }
            }

            /// How `weight` starts; by default, [`Init::GlorotUniform`]. The bias starts at zero.
            pub fn init(self, init: Init) -> Self {
                Self { init, id: LayerId::unique(), ..self }
            }
        }
    };
}

/// `x · weightᵀ + bias` along the last axis.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Dense {
    id: LayerId,
    units: usize,
    bias: bool,
    init: Init,
}

impl Dense {
    /// `units` is the size of the result's last axis.
    pub fn new(units: usize) -> Self {
        Self { id: LayerId::unique(), units, bias: true, init: Init::GlorotUniform }
    }
}

settings!(Dense);

impl Layer for Dense {
    fn forward(&self, x: &Tensor, scope: &Scope) -> Tensor {
        let scope = &scope.owned_by(self.id);
        attempt(|| {
            let (shape, dtype) = (shape_of(x, 1, "[.., features]")?, scope.precision());
            let weight = scope.weight("weight", &[self.units, shape[shape.len() - 1].value()?], self.init);
            let y = x.cast(dtype).matmul(&weight.cast(dtype).transpose());
            Ok(if self.bias { y + scope.weight("bias", &[self.units], Init::Constant(0.0)).cast(dtype) } else { y })
        })
    }
}

/// A convolution of `[batch, channels, space..]`, over as many spatial axes as that has.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Conv {
    id: LayerId,
    filters: usize,
    size: usize,
    options: ConvOptions,
    groups: usize,
    bias: bool,
    init: Init,
}

impl Conv {
    /// Filters of `size` along each spatial axis, with unit steps and no padding.
    pub fn new(filters: usize, size: usize) -> Self {
        Self {
            id: LayerId::unique(),
            filters,
            size,
            options: ConvOptions::default(),
            groups: 1,
            bias: true,
            init: Init::GlorotUniform,
        }
    }

    /// The step between windows.
    pub fn stride(self, stride: usize) -> Self {
        Self { options: self.options.stride(stride), id: LayerId::unique(), ..self }
    }

    /// The zeros added at both ends of each spatial axis.
    pub fn padding(self, padding: usize) -> Self {
        Self { options: self.options.padding(padding), id: LayerId::unique(), ..self }
    }

    /// The step between a filter's taps.
    pub fn dilation(self, dilation: usize) -> Self {
        Self { options: self.options.dilation(dilation), id: LayerId::unique(), ..self }
    }

    /// The number of groups into which the channels are split.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, options: self.options.groups(groups), id: LayerId::unique(), ..self }
    }
}

settings!(Conv);

impl Layer for Conv {
    fn forward(&self, x: &Tensor, scope: &Scope) -> Tensor {
        let scope = &scope.owned_by(self.id);
        attempt(|| {
            let (shape, dtype) = (shape_of(x, 3, IMAGES)?, scope.precision());
            let filters =
                [vec![self.filters, shape[1].value()? / self.groups.max(1)], vec![self.size; shape.len() - 2]].concat();
            let y = x.cast(dtype).conv(&scope.weight("weight", &filters, self.init).cast(dtype), self.options);
            Ok(if self.bias {
                y + super::norm::by_channel(
                    &scope.weight("bias", &[self.filters], Init::Constant(0.0)).cast(dtype),
                    shape.len(),
                )
            } else {
                y
            })
        })
    }
}

/// A row of `weight` for each integer. As in [`Tensor::take`], one that is out of range is an error.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Embedding {
    id: LayerId,
    shape: [usize; 2],
    init: Init,
}

impl Embedding {
    /// `count` rows of `width`.
    pub fn new(count: usize, width: usize) -> Self {
        Self { id: LayerId::unique(), shape: [count, width], init: Init::Uniform(0.05) }
    }

    /// How `weight` starts; by default, uniform within ±0.05.
    pub fn init(self, init: Init) -> Self {
        Self { init, id: LayerId::unique(), ..self }
    }
}

impl Layer for Embedding {
    fn forward(&self, x: &Tensor, scope: &Scope) -> Tensor {
        let scope = &scope.owned_by(self.id);
        scope.weight("weight", &self.shape, self.init).take(0, x)
    }
}
