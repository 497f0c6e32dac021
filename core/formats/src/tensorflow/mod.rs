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
mod files;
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

use tensorweft_graph::{Bytes, Error, Result};

pub use self::files::Open;
use self::files::{TABLE, only_weights, without_mark};
use crate::diagnose::explain;
use crate::load_options::LoadOptions;
pub use crate::onnx::builder::Translation;
use crate::onnx::wire::varint;

const HDF5: &[u8] = b"\x89HDF\r\n\x1a\n";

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
