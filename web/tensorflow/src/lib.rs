//! Turns TensorFlow's files into an ONNX file, which the engine then reads. It is a module apart, so that only a page
//! that loads such a model downloads it. It runs nothing.
//!
//! Each load has an instance of its own, so that its memory is freed afterwards. wasm-bindgen's bindings keep their one
//! instance for ever, so this module has plain exports. `web/src/tensorflow.ts` is their other side.

#![cfg(target_family = "wasm")]
// For the names of the exports.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::path::Path;

use serde_json::{Value as Json, json};
use tensorweft_formats::{LoadOptions, tensorflow};
use tensorweft_graph::{Bytes, Error, ErrorKind, Result};

thread_local! {
    /// What the caller is filling, and then the answer.
    static BUFFER: RefCell<Vec<u8>> = RefCell::default();
    /// The request, the main file, and then the path and the content of each further file.
    static GIVEN: RefCell<Vec<Bytes>> = RefCell::default();
}

/// Makes room for the next thing that is given, or returns null.
#[unsafe(no_mangle)]
extern "C" fn reserve(len: usize) -> *mut u8 {
    BUFFER.with_borrow_mut(|buffer| {
        *buffer = Vec::new();
        if buffer.try_reserve_exact(len).is_err() {
            return std::ptr::null_mut();
        }
        buffer.resize(len, 0);
        buffer.as_mut_ptr()
    })
}

/// Takes what has been written there.
#[unsafe(no_mangle)]
extern "C" fn give() {
    GIVEN.with_borrow_mut(|given| given.push(Bytes::new(BUFFER.take())));
}

#[unsafe(no_mangle)]
extern "C" fn answer_start() -> *const u8 {
    BUFFER.with_borrow(|buffer| buffer.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn answer_length() -> usize {
    BUFFER.with_borrow(Vec::len)
}

/// Whether the answer is the ONNX file. Otherwise it is JSON: the path of a file that must be given first, an error's
/// kind, message and help, or null if the model is in none of TensorFlow's formats.
#[unsafe(no_mangle)]
extern "C" fn translate() -> bool {
    let wanted = RefCell::new(None);
    let outcome = GIVEN.with_borrow(|given| to_onnx(given, &wanted));
    let other = match (wanted.take(), outcome) {
        (Some(path), _) => path.into(),
        (None, Ok(Some(file))) => {
            BUFFER.set(file);
            return true;
        }
        (None, Ok(None)) => Json::Null,
        (None, Err(error)) => {
            let kind = match error.kind() {
                ErrorKind::InvalidFile => "invalid-file",
                ErrorKind::InvalidInput => "invalid-input",
                _ => "unsupported",
            };
            json!([kind, error.message(), error.help()])
        }
    };
    BUFFER.set(other.to_string().into_bytes());
    false
}

fn to_onnx(given: &[Bytes], wanted: &RefCell<Option<String>>) -> Result<Option<Vec<u8>>> {
    let [request, main, others @ ..] = given else { return Err(Error::invalid("no model was given")) };
    let request: Json = serde_json::from_slice(request).map_err(|cause| Error::invalid(cause.to_string()))?;
    let names = |key: &str| request[key].as_array().into_iter().flatten().filter_map(Json::as_str);
    let options = LoadOptions::default().inputs(names("inputs")).outputs(names("outputs"));
    let options = request["signature"].as_str().into_iter().fold(options, LoadOptions::signature);
    let open = |path: &Path| {
        let path = path.display().to_string();
        let found = others.as_chunks().0.iter().find(|[other_path, _]| **other_path == *path.as_bytes());
        found.map(|[_, content]| content.clone()).ok_or_else(|| {
            wanted.borrow_mut().get_or_insert(path);
            Error::new(ErrorKind::Io, "it has not been fetched")
        })
    };
    let name = request["name"].as_str().unwrap_or_default();
    let translation = tensorflow::translate(name, main, &open, &options)?;
    translation.map(|translated| translated.to_onnx().map_err(|error| error.at(name))).transpose()
}
