//! The files that belong to a model, whether or not this run reads them.

use std::path::{Path, PathBuf};

use super::local::{above_onnx_folder, entries};

/// What Hugging Face, Keras and TensorFlow keep beside a model.
pub const SIDE_FILES: [&str; 21] = [
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "config.json",
    "config_sentence_transformers.json",
    "fingerprint.pb",
    "genai_config.json",
    "generation_config.json",
    "keras_metadata.pb",
    "merges.txt",
    "metadata.json",
    "modules.json",
    "preprocessor_config.json",
    "processor_config.json",
    "sentence_bert_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
    "vocab.txt",
];
/// The folders of a SavedModel.
const SIDE_FOLDERS: [&str; 2] = ["assets", "variables"];

/// Those that are on disk now, given the main file. Nothing is downloaded.
pub fn side_files_on_disk(main: &Path) -> Vec<PathBuf> {
    let beside = Path::new(".").join(main).with_file_name("");
    let mut side_files: Vec<PathBuf> = SIDE_FILES.iter().map(|name| beside.join(name)).collect();
    if let Some(above) = above_onnx_folder(&beside) {
        side_files.extend(SIDE_FILES.iter().map(|name| above.join(name)));
    }
    if main.file_stem().is_some_and(|stem| stem == "saved_model") {
        for folder in SIDE_FOLDERS.map(|name| beside.join(name)) {
            side_files.extend(entries(&folder).unwrap_or_default().iter().map(|name| folder.join(name)));
        }
    }
    side_files.retain(|path| path.is_file());
    side_files
}
