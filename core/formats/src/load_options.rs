//! The choices that a file may leave to whoever loads it.

use tensorweft_graph::{Error, Result};

/// Which part of a file is the model, where the file leaves a choice.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct LoadOptions {
    pub(crate) signature: Option<String>,
    pub(crate) inputs: Vec<String>,
    pub(crate) outputs: Vec<String>,
}

impl LoadOptions {
    /// The signature of a SavedModel or a TFLite file. By default it is `serving_default`, or the only one.
    #[must_use]
    pub fn signature(mut self, name: impl Into<String>) -> Self {
        self.signature = Some(name.into());
        self
    }

    /// Tensors of a frozen graph that a run gives, as `node` or `node:1`, beside the placeholders that are still read.
    #[must_use]
    pub fn inputs(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.inputs = names.into_iter().map(Into::into).collect();
        self
    }

    /// The tensors of a frozen graph that a run returns. By default they are those that nothing reads.
    #[must_use]
    pub fn outputs(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.outputs = names.into_iter().map(Into::into).collect();
        self
    }

    /// Refuses the choices that a `format` does not offer.
    #[doc(hidden)]
    pub fn admit(&self, format: &str, signatures: bool, tensors: bool) -> Result<()> {
        if self.signature.is_some() && !signatures {
            return Err(Error::invalid(format!("a signature is named, but {format} has none"))
                .with_help("name a signature only for a SavedModel or a TFLite file"));
        }
        if self.inputs.len() + self.outputs.len() > 0 && !tensors {
            return Err(Error::invalid(format!("inputs or outputs are named, but {format} has its own"))
                .with_help("name them only for a frozen graph or a TF.js graph model"));
        }
        Ok(())
    }
}
