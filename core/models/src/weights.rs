//! Where a family gets its weights.

use std::collections::BTreeMap;

use tensorweft_graph::{Array, DType};
use tensorweft_runtime::Tensor;

/// Endings in old checkpoints, and what transformers calls them now.
const RENAMED: [(&str, &str); 4] = [
    ("LayerNorm.gamma", "LayerNorm.weight"),
    ("LayerNorm.beta", "LayerNorm.bias"),
    (".weight_g", ".parametrizations.weight.original0"),
    (".weight_v", ".parametrizations.weight.original1"),
];

/// A checkpoint's tensors, under transformers' names. They stay where they are, in the dtype that they have.
#[derive(Clone, Default)]
pub struct Weights(BTreeMap<String, Array>);

impl FromIterator<(String, Array)> for Weights {
    fn from_iter<I: IntoIterator<Item = (String, Array)>>(named: I) -> Self {
        let current = |name: String| {
            let renamed = RENAMED.iter().find_map(|(old, new)| Some(format!("{}{new}", name.strip_suffix(old)?)));
            renamed.unwrap_or(name)
        };
        Self(named.into_iter().map(|(name, array)| (current(name), array)).collect())
    }
}

impl Weights {
    pub(crate) fn get(&self, name: &str) -> Option<&Array> {
        self.0.get(name)
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = (&String, &Array)> {
        self.0.iter()
    }
}

/// A weight in a trace, as it is stored. Families use it only in these ways, so a packed format needs only these.
#[derive(Clone)]
pub(crate) struct Weight(pub(crate) Tensor);

impl Weight {
    /// All of it in f32.
    pub(crate) fn dense(&self) -> Tensor {
        self.0.cast(DType::F32)
    }

    /// `x · selfᵀ`. The compiler sees through the cast, and keeps halves at 16 bits.
    pub(crate) fn project(&self, x: &Tensor) -> Tensor {
        x.matmul(&self.dense().transpose())
    }

    /// Only the rows that are taken are widened.
    pub(crate) fn rows(&self, indices: &Tensor) -> Tensor {
        self.0.take(0, indices).cast(DType::F32)
    }
}
