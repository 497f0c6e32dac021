//! What the families share.

mod activation;
mod attention;
pub(crate) mod heads;
pub(crate) mod inputs;
mod layer;
mod relative_bias;
mod rotary;

pub(crate) use activation::Activation;
pub(crate) use attention::{Attention, Memory, padding_bias};
pub(crate) use layer::{Layer, LayerNames, Mlp, Residual};
pub(crate) use relative_bias::RelativeBias;
pub(crate) use rotary::{LayerKind, Rotary};
