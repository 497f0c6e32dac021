//! Activations, by transformers' names.

use tensorweft_graph::Result;
use tensorweft_runtime::Tensor;

use crate::config::Config;

#[derive(Clone, Copy)]
pub(crate) struct Activation(fn(&Tensor) -> Tensor);

impl Activation {
    pub(crate) const RELU: Self = Self(Tensor::relu);
    pub(crate) const SILU: Self = Self(|x| x * x.sigmoid());

    pub(crate) fn named(name: &str) -> Option<Self> {
        Some(Self(match name {
            "gelu" | "gelu_python" => Tensor::gelu,
            "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" | "gelu_accurate" => Tensor::gelu_tanh,
            "quick_gelu" => |x| x * (x * 1.702).sigmoid(),
            "relu" => Self::RELU.0,
            "silu" | "swish" => Self::SILU.0,
            "tanh" => Tensor::tanh,
            "linear" => Tensor::clone,
            _ => return None,
        }))
    }

    pub(crate) fn read(config: &Config, key: &str, default: &str) -> Result<Self> {
        Self::named(config.text(key, default)?).ok_or_else(|| config.unsupported(key))
    }

    pub(crate) fn apply(self, x: &Tensor) -> Tensor {
        self.0(x)
    }
}
