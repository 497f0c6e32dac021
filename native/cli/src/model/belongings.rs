//! The files that belong to a model, whether or not this run reads them.

use std::path::{Path, PathBuf};

use super::{Model, entries};
use crate::overwrite::{self, Named};

/// What Hugging Face, Keras and TensorFlow keep beside a model.
const SIDE_FILES: [&str; 14] = [
    "added_tokens.json",
    "chat_template.jinja",
    "config.json",
    "fingerprint.pb",
    "generation_config.json",
    "keras_metadata.pb",
    "merges.txt",
    "metadata.json",
    "preprocessor_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
];
/// The folders of a SavedModel.
const SIDE_FOLDERS: [&str; 2] = ["assets", "variables"];

impl Model {
    /// The files that no output may replace. Nothing is downloaded.
    pub fn belongings(&self) -> Vec<Named> {
        let Some((main, weights)) = self.files.split_first() else { return Vec::new() };
        let beside = Path::new(".").join(main).with_file_name("");
        let mut side_files: Vec<PathBuf> = SIDE_FILES.iter().map(|name| beside.join(name)).collect();
        if let Some(above) = super::local::above_onnx_folder(&beside) {
            side_files.extend(SIDE_FILES.iter().map(|name| above.join(name)));
        }
        if main.file_stem().is_some_and(|stem| stem == "saved_model") {
            for folder in SIDE_FOLDERS.map(|name| beside.join(name)) {
                side_files.extend(entries(&folder).unwrap_or_default().iter().map(|name| folder.join(name)));
            }
        }
        side_files.retain(|path| path.is_file());
        [
            overwrite::named("the model", [main]),
            overwrite::named("the model's weights", weights),
            overwrite::named("a side file of the model", &side_files),
        ]
        .concat()
    }
}
