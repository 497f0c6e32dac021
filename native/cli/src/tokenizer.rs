//! A model's tokenizer, and what its side files say of its texts.

use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

use serde_json::Value;
use tensorweft::{Error, ErrorKind, Model, Result};

use crate::model::read_json;

pub struct Tokenizer {
    pub inner: tokenizers::Tokenizer,
    path: PathBuf,
}

impl Tokenizer {
    /// The one at `path`, or else the model's own. `flag` is what needs it.
    pub fn open(path: Option<&Path>, model: &Model, flag: &str) -> Result<Self> {
        let path = match path {
            Some(path) => path.to_owned(),
            None => model.side_file("tokenizer.json")?.ok_or_else(|| {
                Error::invalid(format!("{flag} needs a tokenizer.json, and {} comes without one", model.name()))
                    .with_help("put it beside the model, or name it with --tokenizer FILE")
            })?,
        };
        let description: Value = read_json(&path)?;
        Ok(Self { inner: contained(&path, || tokenizers::Tokenizer::from_bytes(description.to_string()))?, path })
    }

    /// Does `work`, and explains its failure.
    pub fn with<T>(&mut self, work: impl FnOnce(&mut tokenizers::Tokenizer) -> tokenizers::Result<T>) -> Result<T> {
        contained(&self.path, || work(&mut self.inner))
    }

    /// Decodes ids as they come. A piece is empty until its character is whole.
    pub fn pieces(&self) -> impl FnMut(u32) -> Result<String> {
        let mut stream = self.inner.decode_stream(true);
        move |token| contained(&self.path, || stream.step(token)).map(Option::unwrap_or_default)
    }
}

/// A token as tokenizer_config.json names one.
pub fn named_token(entry: &Value) -> Option<&str> {
    entry.as_str().or(entry["content"].as_str())
}

/// The tokenizers crate panics on some files that it cannot use.
fn contained<T>(path: &Path, work: impl FnOnce() -> tokenizers::Result<T>) -> Result<T> {
    let hook = panic::take_hook();
    panic::set_hook(Box::new(|_| {}));
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    panic::set_hook(hook);
    result.unwrap_or_else(|_| Err("a part of it is missing or does not fit the rest".into())).map_err(|cause| {
        Error::new(ErrorKind::InvalidFile, format!("cannot tokenise with {}: {cause}", path.display()))
            .with_help("use the tokenizer.json that was published with the model")
    })
}
