//! Tensor files: NumPy's `.npy` and `.npz`, `.safetensors`, and ONNX's `.pb`.

pub mod idx;
mod npy;
mod npz;
pub mod safetensors;
#[cfg(not(target_family = "wasm"))]
mod write;

use tensorweft_graph::{Array, Bytes, Error, Result};

#[cfg(not(target_family = "wasm"))]
pub use self::write::write;
use crate::diagnose::{FETCH_AGAIN, explain};
use crate::magic::{is_npy, is_pytorch, is_safetensors, is_zip};

/// The arrays in a file, in its order, each with its name if it has one. The content tells the format; `name` is for
/// messages.
pub fn decode(name: &str, bytes: Bytes) -> Result<Vec<(Option<String>, Array)>> {
    let head = bytes.peek(0, 1024);
    let decoded = if is_npy(&head) {
        npy::decode(&bytes).map(|array| vec![(None, array)])
    } else if is_zip(&head) && !is_pytorch(&head) {
        npz::decode(&bytes)
    } else if is_safetensors(&head) {
        safetensors::decode(&bytes)
    } else {
        let expected = "a tensor file (.npy, .npz, .safetensors or ONNX .pb)";
        crate::onnx::decode_tensor(&bytes).map(|entry| vec![entry]).map_err(|cause| explain(expected, &bytes, cause))
    };
    decoded.map_err(|error| in_file(name, error))
}

/// [`decode`] for a file that can only be safetensors. It keeps zip's tables, 28 KB gzipped, out of the wasm module.
pub fn decode_safetensors(name: &str, bytes: Bytes) -> Result<Vec<(Option<String>, Array)>> {
    let is_another_kind = !is_safetensors(&bytes.peek(0, 1024));
    let explained = |cause| if is_another_kind { explain("a .safetensors file", &bytes, cause) } else { cause };
    safetensors::decode(&bytes).map_err(|cause| in_file(name, explained(cause)))
}

fn in_file(name: &str, error: Error) -> Error {
    if error.help().is_none() { error.with_help(FETCH_AGAIN) } else { error }.at(name)
}

/// [`decode`] for a file. It is copied, since NumPy saves over a file in place. The copy of a large one, such as a data
/// set, is mapped, so it need not fit in memory.
#[cfg(not(target_family = "wasm"))]
pub fn read(path: &std::path::Path) -> Result<Vec<(Option<String>, Array)>> {
    const LARGE_BYTES: u64 = 64 << 20;
    let is_large = path.metadata().is_ok_and(|found| found.len() >= LARGE_BYTES);
    let bytes = if is_large { crate::file::read_file(path) } else { crate::file::copy_of_file(path) };
    decode(&path.display().to_string(), bytes?)
}
