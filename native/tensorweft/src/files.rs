//! Tensors in files.

use std::path::{Path, PathBuf};

use tensorweft_formats::{io_error, onnx, tensors};
use tensorweft_graph::{Array, Bytes};
use tensorweft_runtime::tensor;

use crate::{Result, Tensor};

/// [`std::fs::read`], with an error that names the path and the remedy.
///
/// # Errors
/// If the file cannot be read.
pub fn read_file(path: impl AsRef<Path>) -> Result<Vec<u8>> {
    std::fs::read(&path).map_err(|cause| io_error("read", path.as_ref(), &cause))
}

/// Reads every tensor of a `.npy`, `.npz`, `.safetensors` or ONNX `.pb` file, which is recognised by its content.
/// A tensor that has no name in the file gets the empty one.
///
/// # Errors
/// If the file cannot be read, is damaged, or holds a dtype that no tensor has.
pub fn load_tensors(path: impl AsRef<Path>) -> Result<Vec<(String, Tensor)>> {
    tensors::read(path.as_ref()).map(named)
}

/// [`load_tensors`] for the content of a file, which errors call `source`.
///
/// # Errors
/// If it is damaged, or holds a dtype that no tensor has.
pub fn decode_tensors(source: &str, bytes: Vec<u8>) -> Result<Vec<(String, Tensor)>> {
    tensors::decode(source, Bytes::new(bytes)).map(named)
}

fn named(arrays: Vec<(Option<String>, Array)>) -> Vec<(String, Tensor)> {
    arrays.into_iter().map(|(name, array)| (name.unwrap_or_default(), tensor::from_array(array))).collect()
}

/// Writes tensors as `.npz` or `.safetensors`, or one tensor as `.npy`, as the extension says. The file is replaced
/// atomically.
///
/// ```
/// use tensorweft::{Tensor, load_tensors, save_tensors};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("squares.npz");
/// save_tensors(&path, [("squares", Tensor::arange(4).pow(2))])?;
/// let (name, squares) = &load_tensors(&path)?[0];
/// assert_eq!((name.as_str(), squares.to_vec::<i64>()?), ("squares", vec![0, 1, 4, 9]));
/// # Ok::<(), tensorweft::Error>(())
/// ```
///
/// # Errors
/// If a tensor cannot be computed, or the file cannot be written.
pub fn save_tensors<N: AsRef<str>, T: Into<Tensor>>(
    path: impl AsRef<Path>,
    named: impl IntoIterator<Item = (N, T)>,
) -> Result<()> {
    let read = |(name, value): (N, T)| Ok((name.as_ref().into(), pollster::block_on(tensor::to_array(&value.into()))?));
    tensors::write(path.as_ref(), &named.into_iter().map(read).collect::<Result<Vec<_>>>()?)
}

/// Where the export of a model over 2 GiB to `path` puts its weights.
pub fn external_data_path(path: impl AsRef<Path>) -> PathBuf {
    onnx::data_path(path.as_ref())
}
