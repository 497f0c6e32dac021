//! NumPy's `.npz`: a zip archive of `.npy` files.

use std::fmt::Display;
use std::io::Cursor;

use tensorweft_graph::{Array, Bytes, Error, Result, ensure_room};
use zip::ZipArchive;

use super::npy;
use crate::diagnose::damaged;
use crate::growth::{Growth, unpack};

pub fn decode(bytes: &[u8]) -> Result<Vec<(Option<String>, Array)>> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(unreadable)?;
    // Entries may overlap, so it is their sum that counts.
    let (growth, mut lens, mut arrays) = (Growth::of(bytes.len()), Vec::new(), Vec::new());
    for index in 0..archive.len() {
        lens.push(growth.take(archive.by_index_raw(index).map_err(unreadable)?.size())?);
    }
    for (index, len) in lens.into_iter().enumerate() {
        ensure_room(len)?;
        let entry = archive.by_index(index).map_err(unreadable)?;
        let name = entry.name().map_err(unreadable)?.into_owned();
        let array = unpack(entry, len).and_then(|content| npy::decode(&Bytes::new(content)));
        let array = array.map_err(|error| error.at(format_args!("entry {name:?}")))?;
        arrays.push((Some(name.strip_suffix(".npy").unwrap_or(&name).to_owned()), array));
    }
    Ok(arrays)
}

fn unreadable(cause: impl Display) -> Error {
    damaged(format!("the npz archive cannot be read: {cause}"))
}

/// Writes each name's npy header and elements, uncompressed.
#[cfg(not(target_family = "wasm"))]
pub fn encode(
    writer: impl std::io::Write + std::io::Seek,
    arrays: &[(String, Array)],
    headers: &[Vec<u8>],
) -> std::io::Result<()> {
    use std::io::Write;

    let mut archive = zip::ZipWriter::new(writer);
    for ((name, array), header) in arrays.iter().zip(headers) {
        let options = zip::write::SimpleFileOptions::default()
            .compression_method(zip::CompressionMethod::Stored)
            .large_file(header.len() + array.bytes().len() >= u32::MAX as usize);
        archive.start_file(format!("{name}.npy"), options)?;
        archive.write_all(header)?;
        archive.write_all(array.bytes())?;
    }
    archive.finish()?;
    Ok(())
}
