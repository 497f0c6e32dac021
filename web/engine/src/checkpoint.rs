//! GGUF files, and checkpoints of transformers. They are a chunk of their own.

use std::cell::RefCell;

use tensorweft::bindings::models::{self, INDEX_FILE, Pretrained, WEIGHTS_FILE};
use wasm_bindgen::prelude::*;

use crate::host::Throws;
use crate::model::{Files, Parsed};

#[wasm_bindgen]
pub struct Checkpoint(Pretrained);

#[wasm_bindgen]
impl Checkpoint {
    /// The path of a file that must be added first, or else a `Checkpoint`. Unless the main file `is_gguf`, it is
    /// safetensors, or the index of those if it `is_index`.
    pub fn open(files: &Files, is_gguf: bool, is_index: bool, bits: Option<u32>) -> Throws<JsValue> {
        let wanted = RefCell::new(None);
        let beside = |path: &str| files.beside(path, &wanted);
        let opened = match is_gguf {
            true => Pretrained::from_gguf(&files.name, &files.main, &beside),
            false => Pretrained::open(&files.name, &|path| match path {
                WEIGHTS_FILE | INDEX_FILE => Ok((is_index == (path == INDEX_FILE)).then(|| files.main.clone())),
                _ => beside(path).map(Some),
            }),
        };
        if let Some(path) = wanted.take() {
            return Ok(path.into());
        }
        let opened = opened?;
        Ok(Self(bits.map_or(Ok(opened.clone()), |bits| opened.quantised(bits))?).into())
    }

    /// By default it has the head that it was saved with.
    pub fn model(&self, head: Option<String>) -> Throws<Parsed> {
        let head = head.map_or(Ok(self.0.head()), |name| name.parse())?;
        Ok(Parsed(models::from_definition(self.0.model(head)?)))
    }

    pub fn has_own_side_files(&self) -> bool {
        self.0.has_own_side_files()
    }

    pub fn side_file(&self, name: &str) -> Throws<Option<Vec<u8>>> {
        Ok(self.0.side_file(name)?)
    }
}
