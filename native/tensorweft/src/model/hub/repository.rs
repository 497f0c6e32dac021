//! A repository on the hub, for a pipeline to choose from.

use std::path::PathBuf;
use std::sync::Arc;

use tensorweft_models::CONFIG_FILE;

use super::{Name, Snapshot, folder_of, model_among, with_snapshot};
use crate::model::repository::Repository;
use crate::model::source::{Source, has_gguf_name};
use crate::{LoadOptions, Result};

struct Remote<'a> {
    name: &'a Name,
    shown: String,
    snapshot: &'a Arc<Snapshot>,
}

pub fn with_repository<T>(name: &str, work: &dyn Fn(&dyn Repository) -> Result<T>) -> Result<T> {
    let shown = format!("hf:{name}");
    let name = &Name::parse(name)?;
    with_snapshot(name, anchor, &|snapshot| work(&Remote { name, shown: shown.clone(), snapshot }))
}

/// Which model is wanted is not known yet, so a folder is held by its `config.json`.
fn anchor(name: &Name, files: &[String]) -> Result<String> {
    let config = name.file.as_ref().map_or(CONFIG_FILE.into(), |folder| format!("{folder}/{CONFIG_FILE}"));
    if files.contains(&config) { Ok(config) } else { model_among(name, files) }
}

impl Remote<'_> {
    fn path(&self, file: &str) -> String {
        format!("{}{file}", folder_of(&self.snapshot.model))
    }
}

impl Repository for Remote<'_> {
    fn name(&self) -> &str {
        &self.shown
    }

    fn named_file(&self) -> Option<&str> {
        let named = self.name.file.as_ref().filter(|named| **named == self.snapshot.model)?;
        Some(&named[folder_of(named).len()..])
    }

    fn is_gguf(&self) -> bool {
        model_among(self.name, &self.snapshot.listing.files).is_ok_and(|main| has_gguf_name(&main))
    }

    fn has(&self, file: &str) -> bool {
        self.snapshot.listing.files.contains(&self.path(file))
    }

    fn side_file(&self, name: &str) -> Result<Option<PathBuf>> {
        self.snapshot.side_file(name)
    }

    fn source(&self, file: Option<&str>) -> Result<Source> {
        let main = || model_among(self.name, &self.snapshot.listing.files);
        self.snapshot.load(&file.map_or_else(main, |file| Ok(self.path(file)))?, &LoadOptions::default())
    }
}
