//! The layers that multiply by weights or look them up. Weights are named and laid out as PyTorch has them.

use tensorweft_graph::Error;
use tensorweft_runtime::{ConvOptions, Padding, Tensor};

use super::norm::by_channel;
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

macro_rules! conv_layer {
    ($(#[$doc:meta])* $layer:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        #[must_use]
        pub struct $layer {
            id: LayerId,
            filters: usize,
            size: usize,
            options: ConvOptions,
            groups: usize,
            bias: bool,
            init: Init,
        }

        impl $layer {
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

            /// The zeros added at both ends of each spatial axis; for a transposed conv, the elements cut from them.
            pub fn padding(self, padding: usize) -> Self {
                Self { options: self.options.padding(padding), id: LayerId::unique(), ..self }
            }

            /// Keras' `same`: each spatial axis is divided by the stride and rounded up, or for a transposed conv
            /// multiplied by it. An odd element of padding goes at the end.
            pub fn same_padding(self) -> Self {
                Self { options: self.options.padding(Padding::Same), id: LayerId::unique(), ..self }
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

        settings!($layer);
    };
}

conv_layer! {
    /// A convolution of `[batch, channels, space..]`, over as many spatial axes as that has.
    Conv
}

impl Layer for Conv {
    fn forward(&self, x: &Tensor, scope: &Scope) -> Tensor {
        let scope = &scope.owned_by(self.id);
        attempt(|| {
            let (shape, dtype) = (shape_of(x, 3, IMAGES)?, scope.precision());
            let filters =
                [vec![self.filters, shape[1].value()? / self.groups.max(1)], vec![self.size; shape.len() - 2]].concat();
            let y = x.cast(dtype).conv(&scope.weight("weight", &filters, self.init).cast(dtype), self.options);
            Ok(if self.bias { y + channel_bias(scope, self.filters, shape.len()) } else { y })
        })
    }
}

conv_layer! {
    /// The transpose of a [`Conv`], which enlarges `[batch, channels, space..]` by its stride.
    ConvTranspose
}

impl ConvTranspose {
    /// What is added to the end of each spatial axis of the result.
    pub fn output_padding(self, output_padding: usize) -> Self {
        Self { options: self.options.output_padding(output_padding), id: LayerId::unique(), ..self }
    }
}

impl Layer for ConvTranspose {
    fn forward(&self, x: &Tensor, scope: &Scope) -> Tensor {
        let scope = &scope.owned_by(self.id);
        attempt(|| {
            let shape = shape_of(x, 3, IMAGES)?;
            if self.filters.checked_rem(self.groups) != Some(0) {
                let problem = format!("its {} filters cannot be split into {} groups", self.filters, self.groups);
                return Err(Error::invalid(problem).with_help("give a number of groups that divides the filters"));
            }
            let channels = vec![shape[1].value()?, self.filters / self.groups];
            let weight = scope.weight("weight", &[channels, vec![self.size; shape.len() - 2]].concat(), self.init);
            let y = x.cast(scope.precision()).conv_transpose(&weight.cast(scope.precision()), self.options);
            Ok(if self.bias { y + channel_bias(scope, self.filters, shape.len()) } else { y })
        })
    }
}

fn channel_bias(scope: &Scope, channels: usize, rank: usize) -> Tensor {
    by_channel(&scope.weight("bias", &[channels], Init::Constant(0.0)).cast(scope.precision()), rank)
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
