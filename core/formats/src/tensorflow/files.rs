//! What the formats share in opening their files.

use std::path::Path;

use tensorweft_graph::{Bytes, Error, Result};

use crate::diagnose::damaged;
use crate::load_options::LoadOptions;

/// Opens a file, given its path from the model's folder.
pub type Open<'a> = &'a dyn Fn(&Path) -> Result<Bytes>;

/// The last bytes of a checkpoint's index.
pub const TABLE: [u8; 8] = 0xdb47_7524_8b80_fb57_u64.to_le_bytes();
const MAX_JSON_BYTES: usize = 1 << 26;
const DEFAULT_SIGNATURE: &str = "serving_default";

pub fn without_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

#[cfg(any(feature = "keras", feature = "tfjs"))]
pub fn json(text: &[u8]) -> Result<serde_json::Value> {
    if text.len() > MAX_JSON_BYTES {
        return Err(damaged(format!("its JSON is past the limit of {} MiB", MAX_JSON_BYTES >> 20)));
    }
    // A value takes many times its text.
    tensorweft_graph::ensure_room(16 * text.len())?;
    let json = serde_json::from_slice(without_mark(text));
    let mut json: serde_json::Value = json.map_err(|cause| damaged(format!("its JSON is not valid: {cause}")))?;
    // Keras flattens a dict in the order of its keys, and another crate may make serde_json keep the file's.
    json.sort_all_objects();
    Ok(json)
}

/// One that is left out is empty.
#[cfg(any(feature = "keras", feature = "tfjs"))]
pub fn list(json: &serde_json::Value) -> &[serde_json::Value] {
    json.as_array().map_or(&[], Vec::as_slice)
}

pub fn only_weights(what: &str) -> Error {
    damaged(format!("this is {what}, which holds weights but no model")).with_help(
        "load them into the model that they belong to, and save the whole of it with model.save or model.export",
    )
}

/// A file of the model beside its main one. Any bytes pass for weights, so the usual stand-ins are looked for.
pub fn open_part(open: Open, path: &str, help: &str) -> Result<Bytes> {
    let bytes = open(Path::new(path)).map_err(|error| crate::diagnose::if_unreadable(error, help))?;
    if bytes.starts_with(b"version https://git-lfs") {
        return Err(damaged(format!("{path} is a Git LFS pointer")).with_help("fetch it with `git lfs pull`"));
    }
    Ok(bytes)
}

/// The position among `names` of the signature to run.
pub fn choose_signature(names: &[&str], options: &LoadOptions) -> Result<usize> {
    let wanted = options.signature.as_deref();
    let found = names.iter().position(|&name| name == wanted.unwrap_or(DEFAULT_SIGNATURE));
    found.or((names.len() == 1 && wanted.is_none()).then_some(0)).ok_or_else(|| {
        let error = Error::invalid(format!("it has no signature {:?}", wanted.unwrap_or(DEFAULT_SIGNATURE)));
        match names {
            [] => error.with_help("save it with one, as model.export does, or tf.saved_model.save with `signatures`"),
            _ => error.with_help(format!("name one of its signatures: {}", names.join(", "))),
        }
    })
}
