//! A folder, on disk or on the hub, from which a pipeline chooses models and side files.

use std::path::{Path, PathBuf};

use tensorweft_models::{CONFIG_FILE, Head, INDEX_FILE, WEIGHTS_FILE};

use super::local;
use super::source::{Content, Source};
use crate::{Model, Result};

/// Files are named by their paths from the folder, which is that of the named file if there is one.
pub trait Repository {
    /// What the user called it.
    fn name(&self) -> &str;

    /// The model's file, if the user named one.
    fn named_file(&self) -> Option<&str>;

    /// Whether [`Model::load`] would choose a GGUF file.
    fn is_gguf(&self) -> bool;

    fn has(&self, file: &str) -> bool;

    /// Fetched if need be.
    fn side_file(&self, name: &str) -> Result<Option<PathBuf>>;

    /// `None` is the named file, or else what [`Model::load`] would choose.
    fn source(&self, file: Option<&str>) -> Result<Source>;
}

impl dyn Repository + '_ {
    pub fn load(&self, file: Option<&str>) -> Result<Model> {
        Model::from_source(self.source(file)?, Path::new(self.name()))
    }

    /// `None` if there are no safetensors, or the user named another file.
    pub fn checkpoint(&self, head: Head, bits: Option<u32>) -> Result<Option<Model>> {
        let is_wanted = self.named_file().is_none_or(|file| [CONFIG_FILE, WEIGHTS_FILE, INDEX_FILE].contains(&file));
        if !(is_wanted && self.has(CONFIG_FILE) && (self.has(WEIGHTS_FILE) || self.has(INDEX_FILE))) {
            return Ok(None);
        }
        match self.source(Some(CONFIG_FILE))?.content {
            Content::Pretrained(pretrained) => {
                let pretrained = bits.map_or(Ok(pretrained.clone()), |bits| pretrained.quantised(bits))?;
                Ok(Some(Model::of(pretrained.model(head)?)))
            }
            Content::Onnx(_) => Ok(None),
        }
    }
}

/// Does `work` with the repository of this name. On the hub it may be done again, with what the cache has.
pub fn with<T>(name: &Path, work: &dyn Fn(&dyn Repository) -> Result<T>) -> Result<T> {
    match hub_name(name) {
        #[cfg(feature = "hub")]
        Some(name) => super::hub::with_repository(name, work),
        #[cfg(not(feature = "hub"))]
        Some(_) => Err(super::source::no_hub()),
        None => work(&local::Folder::new(name)?),
    }
}

/// Without `hf:`, it is a name on the hub if it has that form, and not even its first part is a folder here.
fn hub_name(name: &Path) -> Option<&str> {
    let text = name.to_str()?;
    let could_be_one = || {
        let (owner, _) = text.split_once('/')?;
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
        let is_owner = owner.starts_with(|first: char| first.is_ascii_alphanumeric()) && owner.chars().all(is_plain);
        (is_owner && !Path::new(owner).exists()).then_some(text)
    };
    text.strip_prefix("hf:").or_else(could_be_one)
}
