//! Where a family gets its weights.

use std::collections::BTreeMap;

use tensorweft_formats::gguf::StoredTensor;
use tensorweft_graph::{Array, BlockFormat, DType};
use tensorweft_runtime::{Size, Tensor, tensor};

/// Endings in old checkpoints, and what transformers calls them now.
const RENAMED: [(&str, &str); 4] = [
    ("LayerNorm.gamma", "LayerNorm.weight"),
    ("LayerNorm.beta", "LayerNorm.bias"),
    (".weight_g", ".parametrizations.weight.original0"),
    (".weight_v", ".parametrizations.weight.original1"),
];

/// A checkpoint's tensors, under transformers' names. They stay where they are, in the dtype that they have.
#[derive(Clone, Default)]
pub struct Weights(BTreeMap<String, StoredTensor>);

impl FromIterator<(String, Array)> for Weights {
    fn from_iter<I: IntoIterator<Item = (String, Array)>>(named: I) -> Self {
        let current = |name: String| {
            let renamed = RENAMED.iter().find_map(|(old, new)| Some(format!("{}{new}", name.strip_suffix(old)?)));
            renamed.unwrap_or(name)
        };
        Self(named.into_iter().map(|(name, array)| (current(name), StoredTensor { array, format: None })).collect())
    }
}

impl Weights {
    pub(crate) fn get(&self, name: &str) -> Option<&StoredTensor> {
        self.0.get(name)
    }

    pub(crate) fn insert(&mut self, name: String, tensor: StoredTensor) {
        self.0.insert(name, tensor);
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = (&String, &Array)> {
        self.0.iter().map(|(name, tensor)| (name, &tensor.array))
    }

    pub(crate) fn has_blocks(&self) -> bool {
        self.0.values().any(|tensor| tensor.format.is_some())
    }
}

/// A weight in a trace, as it is stored: floats, or rows of blocks.
#[derive(Clone)]
pub(crate) struct Weight {
    pub(crate) stored: Tensor,
    pub(crate) format: Option<BlockFormat>,
}

impl Weight {
    /// All of it in f32.
    pub(crate) fn dense(&self) -> Tensor {
        self.widened(&self.stored)
    }

    /// `x · selfᵀ`. The compiler sees through the widening, and keeps the weights as they are stored.
    pub(crate) fn project(&self, x: &Tensor) -> Tensor {
        x.matmul(&self.dense().transpose())
    }

    /// Only the rows that are taken are widened.
    pub(crate) fn rows(&self, indices: &Tensor) -> Tensor {
        self.widened(&self.stored.take(0, indices))
    }

    /// Likewise for `len` rows from `first` on.
    pub(crate) fn leading_rows(&self, first: usize, len: Size) -> Tensor {
        self.widened(&self.stored.narrow(0, first, len))
    }

    fn widened(&self, rows: &Tensor) -> Tensor {
        match self.format {
            Some(format) => tensor::record(&[rows], |graph, rows| graph.dequantise_blocks(rows[0], format)),
            None => rows.cast(DType::F32),
        }
    }
}
