//! The named results of a run.

use std::ops::Index;

use tensorweft_graph::Result;

use crate::{Tensor, tensor};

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

    /// Brings them all to the host, with one wait for the device. Those that are there already are not copied. Like
    /// tensors that were never moved, they then belong to no device.
    ///
    /// # Errors
    /// If the device fails.
    #[cfg(not(target_family = "wasm"))]
    pub fn into_host(self) -> Result<Self> {
        pollster::block_on(self.into_host_async())
    }

    /// [`Outputs::into_host`] without blocking.
    ///
    /// # Errors
    /// As for [`Outputs::into_host`].
    pub async fn into_host_async(self) -> Result<Self> {
        let (names, tensors): (Vec<String>, Vec<Tensor>) = self.0.into_iter().unzip();
        let arrays = tensor::to_arrays(&tensors).await?;
        Ok(Self(names.into_iter().zip(arrays.into_iter().map(tensor::from_array)).collect()))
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
