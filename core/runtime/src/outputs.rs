//! The named results of a run.

use std::ops::Index;

use crate::Tensor;

/// A model's outputs, in the model's order. Index by name or by position.
#[derive(Clone, Debug)]
pub struct Outputs(pub(crate) Vec<(String, Tensor)>);

impl Outputs {
    /// The output called `name`, if the model has one.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.iter().find(|(key, _)| *key == name).map(|(_, tensor)| tensor)
    }

    /// Names and tensors, in the model's order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.0.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }
}

impl Index<&str> for Outputs {
    type Output = Tensor;

    /// # Panics
    /// If the model has no such output; [`Outputs::get`] does not.
    fn index(&self, name: &str) -> &Tensor {
        let names = || self.iter().map(|(name, _)| name).collect::<Vec<_>>();
        self.get(name).unwrap_or_else(|| panic!("the model has no output named {name:?}, only {:?}", names()))
    }
}

impl Index<usize> for Outputs {
    type Output = Tensor;

    fn index(&self, position: usize) -> &Tensor {
        &self.0[position].1
    }
}

impl IntoIterator for Outputs {
    type Item = (String, Tensor);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
