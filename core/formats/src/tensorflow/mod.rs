//! TensorFlow's own files: SavedModel, frozen graphs, TFLite, Keras and TF.js.
//!
//! Each is translated to standard ONNX ops (`onnx::builder`), so it gets all that an ONNX model does: symbolic shapes,
//! control flow, quantised kernels, training and export. What an op means is written once, in `ops`; `graph` reads the
//! GraphDefs of three of the formats, and `keras` the layers of three. Nothing in a file is run as code.

// Each format uses its own share.
#![cfg_attr(
    not(all(feature = "keras", feature = "saved-model", feature = "tfjs", feature = "tflite")),
    allow(dead_code, unused_imports, unused_variables)
)]

mod call;
#[cfg(feature = "graph-def")]
mod graph;
mod harmless;
#[cfg(any(feature = "keras", feature = "tfjs"))]
mod keras;
mod ops;
#[cfg(feature = "saved-model")]
mod saved_model;
#[cfg(feature = "tfjs")]
mod tfjs;
#[cfg(feature = "tflite")]
mod tflite;

use std::path::Path;

use tensorweft_graph::{Bytes, Error, Result};

use crate::diagnose::{damaged, explain};
use crate::load_options::LoadOptions;
pub use crate::onnx::builder::Translation;
use crate::onnx::wire::varint;

/// Opens a file, given its path from the model's folder.
pub type Open<'a> = &'a dyn Fn(&Path) -> Result<Bytes>;

const HDF5: &[u8] = b"\x89HDF\r\n\x1a\n";
/// The last bytes of a checkpoint's index.
const TABLE: [u8; 8] = 0xdb47_7524_8b80_fb57_u64.to_le_bytes();
const MAX_JSON_BYTES: usize = 1 << 26;
const DEFAULT_SIGNATURE: &str = "serving_default";

#[derive(Clone, Copy)]
enum Format {
    SavedModel,
    GraphDef,
    Lite,
    KerasArchive,
    /// The `config.json` of an archive that is a folder.
    KerasFolder,
    Hdf5,
    Js,
}

impl Format {
    fn of(bytes: &[u8]) -> Result<Option<Self>> {
        let holds = |part: &[u8], text: &str| part.windows(text.len()).any(|window| window == text.as_bytes());
        let text = without_mark(bytes).trim_ascii_start();
        // A message's first field is a message that opens with its own field 1.
        let opens_message = |mut rest: &[u8]| varint(&mut rest).is_ok() && rest.first() == Some(&0x0a);
        Ok(Some(match bytes {
            [_, _, _, _, b'T', b'F', b'L', b'3', ..] => Self::Lite,
            _ if bytes.starts_with(HDF5) => Self::Hdf5,
            [b'P', b'K', 3, 4, ..] => {
                let (head, tail) = (&bytes[..bytes.len().min(4096)], &bytes[bytes.len().saturating_sub(4096)..]);
                if !holds(head, "keras_version") && !holds(tail, "model.weights.") {
                    return Ok(None);
                }
                Self::KerasArchive
            }
            [0x08, 1, 0x12, rest @ ..] if opens_message(rest) => Self::SavedModel,
            // Text may open so too, but has no byte for the field of the first node's op.
            [0x0a, rest @ ..] if opens_message(rest) && rest.iter().take(512).any(|&byte| byte == 0x12) => {
                Self::GraphDef
            }
            _ if bytes.ends_with(&TABLE) => return Err(only_weights("a checkpoint")),
            _ if text.starts_with(b"{") && holds(text, "\"modelTopology\"") => Self::Js,
            _ if text.starts_with(b"{") && holds(text, "\"class_name\"") => Self::KerasFolder,
            [b'{' | b'[', ..] if holds(text, "\"paths\"") && holds(text, "\"weights\"") => {
                return Err(only_weights("a TF.js manifest"));
            }
            _ if text.starts_with(b"node {") || text.starts_with(b"saved_model_schema_version") => {
                return Err(Error::unsupported("this is a graph in protobuf's text form, which is not supported")
                    .with_help("save it again with as_text=False"));
            }
            _ => return Ok(None),
        }))
    }

    /// What to call it, and its cargo feature.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::SavedModel => ("a SavedModel", "saved-model"),
            Self::GraphDef => ("a frozen graph", "graph-def"),
            Self::Lite => ("a TFLite model", "tflite"),
            Self::KerasArchive | Self::KerasFolder | Self::Hdf5 => ("a Keras model", "keras"),
            Self::Js => ("a TF.js model", "tfjs"),
        }
    }
}

/// `None` if the content is in none of TensorFlow's formats. `name` is for messages.
pub fn translate(name: &str, bytes: &Bytes, open: Open, options: &LoadOptions) -> Result<Option<Translation>> {
    let Some(format) = Format::of(bytes).map_err(|error| error.at(name))? else { return Ok(None) };
    let (what, feature) = format.names();
    let (signatures, tensors) =
        (matches!(format, Format::SavedModel | Format::Lite), matches!(format, Format::GraphDef | Format::Js));
    let translation = options.admit(what, signatures, tensors).and_then(|()| match format {
        #[cfg(feature = "saved-model")]
        Format::SavedModel => saved_model::translate(bytes, open, options),
        #[cfg(feature = "graph-def")]
        Format::GraphDef => graph::translate(bytes, options),
        #[cfg(feature = "tflite")]
        Format::Lite => tflite::translate(bytes, options),
        #[cfg(feature = "keras")]
        Format::KerasArchive => keras::files::archive(bytes),
        #[cfg(feature = "keras")]
        Format::KerasFolder => keras::files::folder(bytes, open),
        #[cfg(feature = "keras")]
        Format::Hdf5 => keras::files::hdf5(bytes),
        #[cfg(feature = "tfjs")]
        Format::Js => tfjs::translate(bytes, open, options),
        #[allow(unreachable_patterns)]
        _ => Err(Error::unsupported(format!("this is {what}, which this build does not read"))
            .with_help(format!("build with the cargo feature `{feature}`"))),
    });
    bytes.release();
    // What the file is has been settled, so its first bytes have nothing to add.
    translation.map(|translated| Some(translated.of(what))).map_err(|cause| explain(what, b"?", cause).at(name))
}

/// The ops of a graph that are supported, apart from those of control flow and variables.
pub fn graph_ops() -> impl Iterator<Item = &'static str> {
    ops::names()
}

fn without_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

#[cfg(any(feature = "keras", feature = "tfjs"))]
fn json(text: &[u8]) -> Result<serde_json::Value> {
    if text.len() > MAX_JSON_BYTES {
        return Err(damaged(format!("its JSON is past the limit of {} MiB", MAX_JSON_BYTES >> 20)));
    }
    // A value takes many times its text.
    tensorweft_graph::ensure_room(16 * text.len())?;
    serde_json::from_slice(without_mark(text)).map_err(|cause| damaged(format!("its JSON is not valid: {cause}")))
}

/// One that is left out is empty.
#[cfg(any(feature = "keras", feature = "tfjs"))]
fn list(json: &serde_json::Value) -> &[serde_json::Value] {
    json.as_array().map_or(&[], Vec::as_slice)
}

fn only_weights(what: &str) -> Error {
    damaged(format!("this is {what}, which holds weights but no model")).with_help(
        "load them into the model that they belong to, and save the whole of it with model.save or model.export",
    )
}

/// A file of the model beside its main one. Any bytes pass for weights, so the usual stand-ins are looked for.
fn open_part(open: Open, path: &str, help: &str) -> Result<Bytes> {
    let bytes = open(Path::new(path)).map_err(|error| crate::diagnose::if_unreadable(error, help))?;
    if bytes.starts_with(b"version https://git-lfs") {
        return Err(damaged(format!("{path} is a Git LFS pointer")).with_help("fetch it with `git lfs pull`"));
    }
    Ok(bytes)
}

/// The position among `names` of the signature to run.
fn choose_signature(names: &[&str], options: &LoadOptions) -> Result<usize> {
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
