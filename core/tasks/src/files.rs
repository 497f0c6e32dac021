//! The side files of a model, wherever they lie.

use std::pin::Pin;

use tensorweft_graph::{Bytes, Error, ErrorKind, Result};

use crate::settings::Settings;
use crate::{Value, json};

/// Work of the host's, for which a browser has to wait.
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + 'a>>;

pub trait Files {
    /// What messages call the model.
    fn name(&self) -> &str;

    /// The content of a side file, such as `1_Pooling/config.json`, if the model has it.
    fn read<'a>(&'a self, path: &'a str) -> Pending<'a, Option<Bytes>>;
}

impl dyn Files + '_ {
    /// A file that is absent has no settings.
    pub async fn settings(&self, path: &str) -> Result<Settings> {
        let Some(bytes) = self.read(path).await? else { return Ok(Settings::of_file(path, Value::Null)) };
        let value = json::parse(&bytes).map_err(|cause| {
            Error::new(ErrorKind::InvalidFile, format!("cannot use {path} of {}: {cause}", self.name()))
                .with_help("correct the file, which must be JSON in UTF-8, or download it again")
        })?;
        Ok(Settings::of_file(path, value))
    }

    /// With Unix's line ends, as Python reads a text.
    pub async fn text(&self, path: &str) -> Result<Option<String>> {
        let Some(bytes) = self.read(path).await? else { return Ok(None) };
        let text = str::from_utf8(json::without_bom(&bytes)).map_err(|cause| {
            Error::new(ErrorKind::InvalidFile, format!("cannot use {path} of {}: {cause}", self.name()))
                .with_help("save the file as UTF-8, or download it again")
        })?;
        Ok(Some(text.replace("\r\n", "\n")))
    }

    /// The settings of the image processor or the feature extractor. `section` is their key in a processor's file, which
    /// comes first.
    pub async fn processor(&self, sections: &[&str]) -> Result<Settings> {
        let processor = self.settings("processor_config.json").await?;
        match sections.iter().map(|key| processor.section(key)).find(|section| section.value().as_map().is_some()) {
            Some(section) => Ok(section),
            None => self.settings("preprocessor_config.json").await,
        }
    }
}
