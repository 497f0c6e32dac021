//! Errors for files that cannot be read, are damaged, or are not what they were taken for.

use tensorweft_graph::{Error, ErrorKind};

use crate::magic;

pub fn damaged(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidFile, message)
}

/// How many of a file's first bytes [`explain`] looks at.
pub const RECOGNISED_BY: usize = 256;

/// Explains why `bytes` could not be read as `expected`, naming what they are instead where that shows.
pub fn explain(expected: &str, bytes: &[u8], cause: Error) -> Error {
    if cause.kind() != ErrorKind::InvalidFile || cause.help().is_some() {
        return cause;
    }
    match recognise(bytes) {
        Some((what, remedy)) => damaged(format!("this is {what}, not {expected}")).with_help(remedy),
        None => damaged(format!("cannot be read as {expected}: {}", cause.message())).with_help(FETCH_AGAIN),
    }
}

pub const FETCH_AGAIN: &str = "check that this is the right file; if it was cut off, download or save it again";

fn recognise(bytes: &[u8]) -> Option<(&'static str, &'static str)> {
    const FROM_PYTORCH: &str = "export a model with torch.onnx.export, and save tensors as .npz or .safetensors";
    const TO_ONNX: &str = "give the model's .onnx file, exporting one if need be";
    let head = &bytes[..bytes.len().min(RECOGNISED_BY)];
    Some(match head {
        [] => ("an empty file", "download or save it again"),
        _ if head.starts_with(b"version https://git-lfs") => ("a Git LFS pointer", "fetch it with `git lfs pull`"),
        _ if head.trim_ascii_start().starts_with(b"<") => {
            ("a web page", "download the file itself rather than the page that shows it")
        }
        [0x80, 2..=5, ..] => ("a Python pickle, such as PyTorch saves", FROM_PYTORCH),
        _ if magic::is_pytorch(head) => ("a PyTorch file", FROM_PYTORCH),
        [b'P', b'K', 3, 4, ..] => ("a zip archive", "unpack it and give the file inside"),
        [0x1f, 0x8b, ..] => ("a gzip archive", "unpack it and give the file inside"),
        _ if magic::is_safetensors(head) => ("a safetensors file, which holds weights but no graph", TO_ONNX),
        _ if magic::is_npy(head) => ("a NumPy array", TO_ONNX),
        _ if head.starts_with(magic::GGUF_MAGIC) => ("a GGUF file", "give it as the model"),
        _ if head.get(4..8) == Some(b"TFL3") => ("a TensorFlow Lite file", TO_ONNX),
        _ => return None,
    })
}

/// Gives `help` for a file that cannot be read. One that is refused keeps its own.
#[cfg(any(feature = "translate", not(target_family = "wasm")))]
pub fn if_unreadable(error: Error, help: &str) -> Error {
    if error.kind() == ErrorKind::Io { error.with_help(help) } else { error }
}

#[cfg(not(target_family = "wasm"))]
pub fn io_error(verb: &str, path: &std::path::Path, cause: &std::io::Error) -> Error {
    use std::io;

    let error = Error::new(ErrorKind::Io, format!("cannot {verb} {}: {cause}", path.display()));
    match cause.kind() {
        io::ErrorKind::NotFound => error.with_help("check the path, and that each folder in it exists"),
        io::ErrorKind::IsADirectory => error.with_help("name a file inside the folder"),
        io::ErrorKind::PermissionDenied => error.with_help("check the permissions of the file and its folder"),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            error.with_help("free some space; what the file held before is unchanged")
        }
        _ => error,
    }
}
