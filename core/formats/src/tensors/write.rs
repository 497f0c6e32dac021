//! Writes arrays in the format that a path's extension names.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;

use tensorweft_graph::{Array, Error, Result};

use super::{npy, npz, safetensors};
use crate::file::write_file;

/// Writes `.npz`, `.safetensors`, or `.npy` for a single array. The file appears whole or not at all.
pub fn write(path: &Path, arrays: &[(String, Array)]) -> Result<()> {
    let locate = |error: Error| error.at(format_args!("cannot write {}", path.display()));
    let mut names = HashSet::new();
    if let Some((name, _)) = arrays.iter().find(|(name, _)| !names.insert(name)) {
        return Err(locate(Error::invalid(format!("two arrays are named {name:?}")).with_help("rename one")));
    }
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    match (&extension[..], arrays) {
        ("npy", [entry]) => {
            let header = npy_header(entry).map_err(locate)?;
            write_file(path, |file| file.write_all(&header).and_then(|()| file.write_all(entry.1.bytes())))
        }
        ("npy", _) => Err(locate(
            Error::invalid(format!("an .npy file holds one array, and there are {}", arrays.len()))
                .with_help("write .npz or .safetensors"),
        )),
        ("npz", _) => {
            // Python cuts a zip entry's name at a NUL, and the name's length is stored in 16 bits.
            if let Some((name, _)) = arrays.iter().find(|(name, _)| name.contains('\0') || name.len() > 65_531) {
                let error = Error::invalid(format!("an .npz file cannot hold the name {name:?}"));
                return Err(locate(error.with_help("write .safetensors")));
            }
            let headers = arrays.iter().map(npy_header).collect::<Result<Vec<_>>>().map_err(locate)?;
            write_file(path, |file| npz::encode(file, arrays, &headers))
        }
        ("safetensors", _) => {
            let content = safetensors::encode(arrays, None).map_err(locate)?;
            write_file(path, |file| file.write_all(&content))
        }
        _ => Err(locate(
            Error::invalid("the extension names no tensor format")
                .with_help("end the name with .npz, .safetensors or .npy"),
        )),
    }
}

fn npy_header((name, array): &(String, Array)) -> Result<Vec<u8>> {
    npy::header(array).ok_or_else(|| {
        Error::unsupported(format!("{name:?} is {}, which NumPy lacks", array.dtype())).with_help("write .safetensors")
    })
}
