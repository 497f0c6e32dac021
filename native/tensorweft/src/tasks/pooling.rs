//! From the vectors of a text's tokens to one for the text.

use std::fmt;

use pollster::block_on;

use super::SideFiles;
use crate::{Error, Model, Result};

/// The pooling, dense layers and normalisation that sentence-transformers puts after an encoder. It displays as its
/// kind of pooling, such as `mean` or `cls`.
pub struct Pooling(tensorweft_tasks::Pooling);

impl Pooling {
    /// From the model's `modules.json`. Without one it is the mean, or the last token of a causal language model.
    ///
    /// # Errors
    /// If a file is damaged, or names a module that is not supported.
    pub fn for_model(model: &Model) -> Result<Self> {
        block_on(tensorweft_tasks::pooling_of(&SideFiles(model))).map(Self)
    }

    /// The embedding of one text. `tokens` has a vector of this `width` for each of its tokens, and no padding.
    ///
    /// # Errors
    /// Unless there is a whole number of vectors, at least one, of the width that the layers take.
    pub fn apply(&self, tokens: &[f32], width: usize) -> Result<Vec<f32>> {
        if tokens.is_empty() || !tokens.len().is_multiple_of(width) {
            return Err(Error::invalid(format!("{} values are not vectors of {width}", tokens.len()))
                .with_help("give one vector for each token"));
        }
        self.0.apply(tokens, width, 0)
    }
}

impl fmt::Display for Pooling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.name())
    }
}

impl fmt::Debug for Pooling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pooling({self})")
    }
}
